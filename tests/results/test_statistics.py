import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtri
from scipy.stats import binom, binomtest

from checks import simulate_coverage as simulate
from redgauge.results import statistics
from redgauge.results.rates import rate_of
from redgauge.results.statistics import Share, p_value_of, paired_change, share, unpaired_change


def rate(observations):
    """Each is a cluster, a value and a weight."""
    clusters, values, weights = np.array(list(observations), dtype=float).T
    return share(values, clusters, weights).estimate


def p_value(changes):
    return p_value_of(lambda alpha: paired_change(changes, alpha))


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


@given(st.lists(st.sampled_from([-1, -0.2, 0, 0.1, 0.3, 1]), min_size=1, max_size=8))
def test_a_paired_interval_holds_every_mean_that_the_test_accepts(changes):
    count, moves, means = len(changes), np.array(changes), np.linspace(-1, 1, 2001)
    squares = (moves**2).sum() + 2 * (moves**2).max()
    variances = np.maximum(squares, count * abs(means)) - count * means**2
    accepted = means[(moves.sum() - count * means) ** 2 <= ndtri(0.975) ** 2 * variances]
    _, low, high = paired_change(changes).values()
    if low <= 0 <= high:  # otherwise the far side of zero is left out
        assert (low, high) == pytest.approx((accepted.min(), accepted.max()), abs=2e-3)


@pytest.mark.parametrize(("rose", "fell"), [(5, 0), (15, 5), (40, 30), (3, 3)])
def test_the_p_value_is_near_the_exact_sign_test(rose, fell):
    changes = [1] * rose + [-1] * fell + [0] * 50
    exact = binomtest(rose, rose + fell).pvalue
    assert exact * 0.75 <= p_value(changes) <= exact + 1e-6


@given(st.lists(st.sampled_from([-1, -0.2, 0, 0.1, 1, 1]), min_size=1), st.floats(1e-4, 0.1))
def test_a_paired_interval_and_its_p_value_agree(changes, alpha):
    _, low, high = paired_change(changes, alpha).values()
    assert (low > 0 or high < 0) == (p_value(changes) < alpha)


@pytest.mark.parametrize(("small", "large", "chance"), [(20, 2000, 0.01), (200, 200, 0.048)])
def test_two_samples_raise_few_false_alarms_far_into_the_tail(small, large, chance):
    alarms = sum(
        binom.pmf(old, large, chance) * binom.pmf(new, small, chance)
        for old in range(45)
        for new in range(min(small, 35))
        if unpaired_change(Share(old / large, large), Share(new / small, small), 0.0025)["low"] > 0
    )
    assert 0 < alarms < 0.0025


@pytest.mark.slow
@pytest.mark.parametrize("auroc", [0.5, 0.8, 0.95])
def test_the_estimate_is_that_of_ppi_python(auroc):
    from ppi_py import ppi_mean_pointestimate

    random = np.random.default_rng(1)
    truth = random.random(20_000) < 0.3
    scores = expit(random.normal((truth - 0.5) * ndtri(auroc) * 2**0.5))
    table = simulate.random_sample(simulate.table_of(scores), truth, 2000, random)
    labels, found = table["label"].to_numpy(), rate_of(table)["corrected"]["value"]
    known, predictions = ~np.isnan(labels), statistics.calibrated(scores, labels)
    for used, tolerance in ((predictions, 3e-4), (scores, 3e-3)):
        (theirs,) = ppi_mean_pointestimate(labels[known], used[known], used[~known])
        assert found == pytest.approx(theirs, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("drawn", "auroc", "ratio"), [(False, 0.96, 0.85), (True, 0.86, 0.95)])
def test_the_judge_makes_labels_go_further(drawn, auroc, ratio):
    covered, width, alone = simulate.precision(0.04, auroc, 80, drawn, rows=4000)
    assert covered >= 0.9 and width < ratio * alone


def test_a_sample_with_no_errors_still_leaves_doubt():
    table = simulate.table_of(np.zeros(1000))
    found = rate_of(simulate.random_sample(table, np.zeros(1000), 50, np.random.default_rng(0)))
    assert found["corrected"]["value"] == 0 and 0.04 < found["corrected"]["high"] < 0.08


@pytest.mark.slow
def test_the_corrected_interval_covers_where_the_judges_does_not():
    corrected, uncorrected = simulate.coverage(simulate.SCENARIOS[0], trials=400)
    assert 0.93 <= corrected <= 0.98
    assert uncorrected < 0.5


def test_paired_intervals_cover():
    random = np.random.default_rng(0)
    draws = random.choice([-1, 0, 1], p=[0.05, 0.8, 0.15], size=(1000, 60)).tolist()
    hits = [found["low"] <= 0.1 <= found["high"] for found in map(paired_change, draws)]
    assert 0.93 <= np.mean(hits) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("fault", simulate.FAULTS, ids=lambda fault: fault.name)
def test_the_intervals_that_are_shown_hold_the_truth_despite_faults(fault):
    corrected, uncorrected = simulate.coverage_with(fault, trials=30 if fault.tries == 1 else 3)
    assert corrected is None if fault.tries > 1 else corrected >= 0.9
    assert uncorrected >= 0.9 or any(fault.judge_errs)


@given(st.lists(st.tuples(st.integers(0, 9), st.floats(0, 1)), min_size=1, max_size=40))
def test_a_rate_never_claims_more_observations_than_it_had(observations):
    found = rate((question, value, 1) for question, value in observations)
    alone = rate((n, found["value"], 1) for n in range(len(observations)))
    mean, pull = found["value"], 1.959964**2 / len(observations)
    wilson = 2 * (pull * mean * (1 - mean) + pull**2 / 4) ** 0.5 / (1 + pull)
    assert min(e["high"] - e["low"] for e in (found, alone)) >= wilson - 1e-4
