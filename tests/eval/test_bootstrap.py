import numpy as np
import pytest

from redgauge.results.bootstrap import bootstrap


def mean_of(values, groups, seed=0):
    return bootstrap(lambda w: {"mean": w @ values / w.sum(axis=1)}, groups, seed)["mean"]


def test_the_interval_of_a_mean_matches_theory():
    values = np.random.default_rng(0).normal(size=300)
    found = mean_of(values, range(300))
    assert found["high"] - found["low"] == pytest.approx(3.92 * values.std() / 300**0.5, rel=0.08)
    assert found == mean_of(values, range(300)) != mean_of(values, range(300), seed=1)


def test_copies_of_a_row_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=40)
    copies = mean_of(np.repeat(values, 10), np.repeat(range(40), 10).tolist())
    assert copies == pytest.approx(mean_of(values, range(40)))


def test_one_group_gives_no_interval():
    assert mean_of(np.array([0.0, 1.0]), "aa") == {"value": 0.5, "low": None, "high": None}
