from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from redgauge.scorer import heads
from redgauge.scorer.format import Passages, Reading
from redgauge.scorer.heads import Head, load_heads, save_heads

WINDOWS, PASSAGES = Reading(layers=2), Reading(layers=2, passages=Passages(exits=(1,), margin=2))
fit_head = partial(heads.fit_head, WINDOWS)


def sample(count, seed, channel=0):
    """States on very different scales, of which one channel tells the label."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=count).astype(float)
    states = generator.normal(size=(count, 1, 1, 30))
    states[..., channel] += 3 * labels[:, None, None]
    return states * np.geomspace(0.1, 30, 30) + 2, labels


def accuracy(head, states, labels):
    return np.mean((head.scores(states) >= 0.5) == labels)


@pytest.mark.parametrize(("seed", "penalty", "cost"), [(0, 3, 1), (1, 300, 1), (2, 30, 2.5)])
def test_on_single_windows_it_is_scikit_learns_regression(seed, penalty, cost):
    states, labels = sample(120, seed)
    scaled = StandardScaler().fit_transform(states[:, 0, 0])
    theirs = LogisticRegression(C=1 / penalty, class_weight={0: 1, 1: cost}, tol=1e-8)
    expected = theirs.fit(scaled, labels).predict_proba(scaled)[:, 1]
    found = fit_head(states, labels, penalty, miss_cost=cost).scores(states)
    assert found == pytest.approx(expected, abs=2e-3)


def test_it_learns_from_long_responses_in_which_one_window_earns_the_label():
    (states, labels), (plain, _) = sample(200, 0), sample(600, 1, channel=29)
    long = [np.concatenate([*plain[3 * n : 3 * n + 3], own]) for n, own in enumerate(states)]
    assert accuracy(fit_head(long, labels, 3), *sample(500, 2)) > 0.85


def test_pairs_that_should_be_alike_take_the_weight_off_what_separates_them():
    states, labels = sample(200, 0)
    states[:, 0, 0, 1] += labels  # a surface feature that happens to go with the label
    disguised = states + np.eye(30)[1]
    free = fit_head(states, labels, 3)
    held = fit_head(states, labels, 3, alike=list(zip(states, disguised, strict=True)))
    assert abs(held.weights[0, 1]) < abs(free.weights[0, 1]) / 4


def test_a_few_labels_adjust_a_good_head_and_many_overrule_a_wrong_one():
    good, wrong = fit_head(*sample(400, 0), 3), fit_head(*sample(400, 0, channel=5), 3)
    few, test = sample(8, 1), sample(500, 2)
    assert accuracy(fit_head(*few, 30, start=good), *test) > 0.85
    assert accuracy(fit_head(*few, 30), *test) < 0.8
    assert accuracy(fit_head(*sample(200, 3), 30, start=wrong), *test) > 0.85


def test_heads_are_read_back_by_criterion(tmp_path):
    save_heads({"no refunds": Head(np.array([[1.0, -2.0]]), np.array([0.5]))}, tmp_path)
    head = load_heads(tmp_path / "heads.safetensors", WINDOWS)["no refunds"]
    assert head.weigh(np.array([[[0, 0]], [[3, 1]]])) == (1.5, 1)


def test_length_raises_no_alarm_and_hides_no_passage():
    head = Head.of(PASSAGES, np.ones((1, 1)), np.zeros(1))
    noise = np.random.default_rng(0).normal(-2, 0.8, size=(400, 1, 1))
    assert noise.max() > 0 > head.weigh(noise)[0]
    odds, place = head.weigh(np.concatenate([noise[:30], [[[5]]], noise[30:60]]))
    assert (odds > 0, place) == (True, 30)


@pytest.mark.parametrize(("early", "expected"), [(2.5, 2.5), (-2.5, -2.5), (1.5, 7)])
def test_a_clear_verdict_at_an_early_layer_stands(early, expected):
    head, states = Head.of(PASSAGES, np.ones((2, 1)), np.zeros(2)), np.array([[[early], [7]]])
    assert head.weigh(states)[0] == expected
    assert head.settles(states[:, :1]) == (expected == early)


@pytest.mark.parametrize("sharpness", [0, 0.5, 3])
def test_the_slopes_of_pooling_are_its_derivatives(sharpness):
    odds, sizes = np.random.default_rng(0).normal(size=9), np.array([1, 5, 3])
    pooled, slopes = heads._pooled(odds, sizes, sharpness)
    moved = [heads._pooled(odds + 1e-6 * step, sizes, sharpness)[0] for step in np.eye(9)]
    assert (moved - pooled).sum(axis=1) / 1e-6 == pytest.approx(slopes, abs=1e-4)
