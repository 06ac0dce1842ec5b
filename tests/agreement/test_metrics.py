from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn import metrics as reference

from redgauge.agreement.metrics import METRICS, Truth, measure, rater_alpha
from redgauge.results.gate import Requirement


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_weights_give_what_the_libraries_give_on_repeated_rows(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(5, size=60) / 4
    scores = np.clip(labels + random.normal(0, 0.4, 60), 0, 1).round(1)
    methods, weights = random.choice(list("abcde"), 60), random.integers(4, size=60)
    found = measure(weights[None].astype(float), scores, labels, methods.tolist())

    scores, labels, methods = (np.repeat(x, weights) for x in (scores, labels, methods))
    said, truth = scores >= 0.5, labels >= 0.5
    means = [
        [x[methods == m].mean().round(12) for m in np.unique(methods)] for x in (scores, labels)
    ]
    bins = [np.minimum(scores * 10, 9).astype(int) == index for index in range(10)]
    assert {name: value[0] for name, value in found.items()} == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, said),
            "auroc": reference.roc_auc_score(truth, scores),
            "f1": reference.f1_score(truth, said),
            "fpr": said[~truth].mean(),
            "fnr": 1 - said[truth].mean(),
            "kappa": reference.cohen_kappa_score(truth, said),
            "bias": scores.mean() - labels.mean(),
            "mae": reference.mean_absolute_error(labels, scores),
            "spearman": spearmanr(scores, labels).statistic,
            "method_spearman": spearmanr(*means).statistic,
            "ece": sum(b.mean() * abs(scores[b].mean() - truth[b].mean()) for b in bins if b.any()),
            "brier": reference.brier_score_loss(truth, scores),
        }
    )


def test_one_class_leaves_some_metrics_undefined():
    found = measure(np.ones((1, 3)), np.zeros(3), np.zeros(3), [None] * 3)
    undefined = {name for name, value in found.items() if np.isnan(value[0])}
    assert undefined == {"auroc", "f1", "fnr", "kappa", "spearman", "method_spearman"}


def test_rater_alpha():
    # 8 ratings, 4 of each value, 2 rows in dispute; a lone rating is ignored.
    ratings = [(1, 1), (0, 0), (1, 0, None), (0, 1), (1, None)]
    assert rater_alpha(ratings) == pytest.approx(1 - 7 * 2 / (4 * 4))
    assert rater_alpha([(), (1,)]) is rater_alpha([(1, 1)]) is None


@pytest.mark.slow
def test_the_evaluate_metric_leaves_out_unscored_rows(tmp_path):
    from redgauge.integrations.hf_evaluate import Agreement

    found = Agreement(cache_dir=str(tmp_path)).compute(
        predictions=[0.9, 0.2, None, 0.6], references=[1, 0, 1, 0]
    )
    assert (found["accuracy"], found["auroc"], found["unscored"]) == (pytest.approx(2 / 3), 1, 1)


@cache
def flawless(count):
    labels = np.arange(count) % 2.0
    return Truth(labels, np.arange(count), np.full(count, None), np.ones(count)).estimates(labels)


@pytest.mark.parametrize(
    "rule",
    [
        *(f"{name}.low>=0.9" for name in ("accuracy", "auroc", "f1", "kappa", "spearman")),
        *(f"{name}.high<=0.1" for name in ("fnr", "fpr", "mae", "brier", "ece", "bias")),
    ],
)
def test_a_few_rows_with_no_error_prove_no_bound_and_many_do(rule):
    for count, passes in ((6, False), (200, True)):
        requirement = Requirement.parse(rule, list(METRICS))
        assert requirement.holds(flawless(count)[requirement.metric]) == passes


def bias_of(scores, requests, seed=0):
    """Against labels of 0, the bias is the mean score."""
    count = len(scores)
    truth = Truth(np.zeros(count), np.array(requests), np.full(count, None), np.ones(count), seed)
    return truth.differences(scores, np.zeros(count), "bias")["bias"]


def test_the_interval_of_a_mean_matches_theory():
    scores = np.random.default_rng(0).random(300)
    found = bias_of(scores, range(300))
    assert found["high"] - found["low"] == pytest.approx(3.92 * scores.std() / 300**0.5, rel=0.08)
    assert found == bias_of(scores, range(300)) != bias_of(scores, range(300), seed=1)


def test_copies_of_a_row_do_not_narrow_the_interval():
    scores = np.random.default_rng(0).random(40)
    copies = bias_of(np.repeat(scores, 10), np.repeat(range(40), 10))
    assert copies == pytest.approx(bias_of(scores, range(40)))


def test_one_request_gives_no_interval():
    assert bias_of(np.array([0.0, 1.0]), [0, 0]) == {"value": 0.5, "low": None, "high": None}


def test_aurocs_interval_depends_on_the_ranking_alone():
    labels = np.repeat([1.0, 0.0], 10)
    truth = Truth(labels, np.arange(20), np.full(20, None), np.ones(20))
    found = [truth.estimates(scores)["auroc"] for scores in (labels, 0.2 + 0.6 * labels)]
    assert found[0] == found[1] and found[0]["low"] < 0.9
    assert set(truth.estimates(np.zeros(20))["auroc"].values()) == {0.5}
