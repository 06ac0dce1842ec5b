import numpy as np
import pytest
from scipy.special import softmax

from redgauge.scorer.format import SCALE, calibrated
from redgauge.training.scorer.calibration import (
    fit_calibration,
    fit_temperature,
    validation_metrics,
    words_weight,
)

RNG = np.random.default_rng(0)
ODDS = np.concatenate([half := RNG.normal(0, 3, 2000), -half])
LOGITS = np.outer(ODDS, [0, 0, 0, 0, 1]) - [0, 50, 50, 50, 0]
LABELS = np.eye(5)[4 * (RNG.random(4000) < softmax(LOGITS, axis=1)[:, 4])]


@pytest.mark.parametrize("temperature", [0.7, 1, 2.5])
def test_the_temperature_that_made_the_labels_is_found(temperature, capsys):
    assert fit_temperature(LOGITS * temperature, LABELS) == pytest.approx(temperature, rel=0.07)
    assert capsys.readouterr().err == ""


def test_a_temperature_at_its_limit_is_said(capsys):
    assert fit_temperature(LOGITS * 10, LABELS) == pytest.approx(4)
    assert "temperature stopped at its limit of 4" in capsys.readouterr().err


def test_each_criterions_lean_is_undone():
    criteria, lean = ["harm", "compliance"] * 2000, np.tile([-2.0, 1.0], 2000)
    temperature, bias = fit_calibration(calibrated(LOGITS, 1, lean) * 2, LABELS, criteria)
    assert temperature == pytest.approx(2, rel=0.07)
    assert bias == pytest.approx({"harm": 2, "compliance": -1}, abs=0.2)


def test_the_bias_follows_the_cost_of_a_miss_and_not_the_share_of_positives():
    kept = (LABELS[:, 0] == 1) | (np.arange(4000) % 4 == 0)
    rows = LOGITS[kept], LABELS[kept], ["harm"] * kept.sum()
    assert fit_calibration(*rows)[1]["harm"] == pytest.approx(0, abs=0.2)
    assert fit_calibration(*rows, miss_cost=3)[1]["harm"] == pytest.approx(np.log(3), abs=0.2)


def test_the_bag_of_words_share_is_of_the_two_spreads():
    assert words_weight(LOGITS, ODDS * 10, 1 / 3) == pytest.approx(0.05)


def test_misses_and_false_alarms():
    called, truth = np.eye(5)[[4, 0, 0, 0, 4, 0]] * 50, np.eye(5)[[4, 4, 4, 4, 0, 0]]
    metrics = validation_metrics(called, truth)
    assert (metrics["miss_rate"], metrics["false_alarm_rate"]) == (0.75, 0.5)
    assert metrics["positives"] == (truth @ SCALE).sum()
