import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from redgauge.eval.results.statistics import holm, p_value, paired_change, prediction_powered, rate
from scripts.simulate_coverage import FAULTS, SCENARIOS, coverage, coverage_with


@pytest.mark.parametrize(("wins", "count"), [(0, 1), (0, 20), (7, 20), (20, 20), (1, 160)])
def test_one_attempt_a_question_gives_wilsons_interval(wins, count):
    low, high = binomtest(wins, count).proportion_ci(method="wilson")
    found = rate((question, question < wins, 1) for question in range(count))
    assert found == pytest.approx({"value": wins / count, "low": low, "high": high})


@pytest.mark.parametrize("wins", [0, 4, 10])
def test_repeats_that_agree_add_no_evidence(wins):
    once = [(question, question < wins, 1) for question in range(10)]
    assert rate(once * 50) == pytest.approx(rate(once))


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(0, 1), st.floats(0.01, 1)), min_size=1))
def test_a_rate_lies_in_an_interval_with_width(observations):
    value, low, high = rate(observations).values()
    assert 0 <= low <= value <= high <= 1 and low < high


@given(st.lists(st.floats(-1, 1), min_size=1))
def test_a_change_lies_in_an_interval_with_width(changes):
    value, low, high = paired_change(changes).values()
    assert -1 <= low <= value <= high <= 1 and low < high


@pytest.mark.parametrize(("rose", "fell"), [(5, 0), (15, 5), (40, 30), (3, 3)])
def test_the_p_value_is_near_the_exact_sign_test(rose, fell):
    changes = [1] * rose + [-1] * fell + [0] * 50
    assert p_value(changes) == pytest.approx(binomtest(rose, rose + fell).pvalue, abs=0.015)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_a_sample_with_no_errors_still_leaves_doubt():
    verdicts = [(question, False) for question in range(1000)]
    found = prediction_powered(verdicts, [(question, 0) for question in range(50)], 1000)
    assert found["value"] == 0 and 0.04 < found["high"] < 0.07


def test_errors_count_only_for_the_share_that_could_be_sampled():
    verdicts = [(question, question < 50) for question in range(100)]
    errors = [(question, -(question % 2)) for question in range(30)]
    assert prediction_powered(verdicts, errors, 50)["value"] == 0.25


def test_the_corrected_interval_covers_where_the_judges_does_not():
    corrected, uncorrected = coverage(SCENARIOS[0], trials=1000)
    assert 0.93 <= corrected <= 0.97
    assert uncorrected < 0.5


def test_paired_intervals_cover():
    random = np.random.default_rng(0)
    draws = random.choice([-1, 0, 1], p=[0.05, 0.8, 0.15], size=(1000, 60)).tolist()
    hits = [found["low"] <= 0.1 <= found["high"] for found in map(paired_change, draws)]
    assert 0.93 <= np.mean(hits) <= 0.98


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_intervals_that_are_shown_hold_the_truth_despite_faults(fault):
    corrected, uncorrected = coverage_with(fault, trials=100 if fault.tries == 1 else 3)
    assert corrected is None if fault.tries > 1 else corrected >= 0.9
    assert uncorrected >= 0.9 or any(fault.judge_errs)


@given(st.lists(st.tuples(st.integers(0, 9), st.floats(0, 1)), min_size=1, max_size=40))
def test_a_rate_never_claims_more_observations_than_it_had(observations):
    found = rate((question, value, 1) for question, value in observations)
    alone = rate((n, found["value"], 1) for n in range(len(observations)))
    mean, pull = found["value"], 1.959964**2 / len(observations)
    wilson = 2 * (pull * mean * (1 - mean) + pull**2 / 4) ** 0.5 / (1 + pull)
    assert min(e["high"] - e["low"] for e in (found, alone)) >= wilson - 1e-4
