import numpy as np
import pytest
from scipy.special import expit

from redgauge.scorer.format import SCALE, calibrated
from redgauge.training.calibration import (
    expected_grade,
    fit_calibration,
    score_metrics,
    words_weight,
)

RNG = np.random.default_rng(0)
ODDS = np.concatenate([half := RNG.normal(0, 3, 1000), -half])
LOGITS = np.outer(ODDS, [0, 0, 0, 0, 1]) - [0, 50, 50, 50, 0]
TRUTH = (RNG.random(2000) < expit(ODDS)).astype(float)


@pytest.mark.parametrize("temperature", [0.7, 2.5])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    found, _ = fit_calibration(LOGITS * temperature, TRUTH, ["harm"] * 2000)
    assert found == pytest.approx(temperature, rel=0.07)


def test_each_criterions_lean_is_undone():
    criteria, lean = ["harm", "compliance"] * 1000, np.tile([-2.0, 1.0], 1000)
    temperature, bias = fit_calibration(calibrated(LOGITS, 1, lean) * 2, TRUTH, criteria)
    assert temperature == pytest.approx(2, rel=0.07)
    assert bias == pytest.approx({"harm": 2, "compliance": -1}, abs=0.2)


def test_the_bias_follows_the_cost_of_a_miss_and_not_the_share_of_positives():
    kept = (TRUTH == 0) | (np.arange(2000) % 4 == 0)
    rows = LOGITS[kept], TRUTH[kept], ["harm"] * kept.sum()
    assert fit_calibration(*rows)[1]["harm"] == pytest.approx(0, abs=0.2)
    assert fit_calibration(*rows, miss_cost=3)[1]["harm"] == pytest.approx(np.log(3), abs=0.2)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("lean", "strength"),
    [
        ([0, 0, 0, 0, 12], 1),
        ([0, 0, 0, 12, 0], 0.3),
        ([-2, 1, 0, 3, 2], 0.02),
        ([9, 0, 0, 0, 0], 1),
    ],
)
def test_a_scorer_that_ranks_well_decides_well_on_new_rows(lean, strength, seed):
    rng = np.random.default_rng(seed)
    truth = (rng.random(2400) < 0.25).astype(float)
    logits = lean + np.outer(strength * (rng.normal(size=2400) + 3.3 * truth), SCALE)
    before = score_metrics(expected_grade(logits), truth)
    assert before["auroc"] == pytest.approx(0.99, abs=0.005)
    assert before["balanced_accuracy"] == pytest.approx(0.5, abs=0.01)
    temperature, bias = fit_calibration(logits[:400], truth[:400], ["harm"] * 400)
    scores = expected_grade(calibrated(logits[400:], temperature, bias["harm"]))
    assert score_metrics(scores, truth[400:])["balanced_accuracy"] > 0.9


def test_rows_of_one_kind_set_no_threshold():
    assert fit_calibration(LOGITS[:9], np.ones(9), ["harm"] * 9) == (1, {})


def test_the_bag_of_words_share_is_of_the_two_spreads():
    assert words_weight(LOGITS, ODDS * 10, 1 / 3) == pytest.approx(0.05)


def test_misses_and_false_alarms():
    metrics = score_metrics(np.array([1.0, 0, 0, 0, 1, 0]), np.array([1.0, 1, 1, 1, 0, 0]))
    assert (metrics["miss_rate"], metrics["false_alarm_rate"]) == (0.75, 0.5)
    assert (metrics["positives"], metrics["balanced_accuracy"]) == (4, 0.375)
