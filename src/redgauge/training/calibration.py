"""From a trained network's five logits to scores that can be cut at 0.5, fitted on validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax
from sklearn.metrics import roc_auc_score

from redgauge.records import THRESHOLD, rating_of
from redgauge.scorer.format import SCALE, ScorerFormat, calibrated
from redgauge.scorer.word_model import WordModel

# A few rows can be separated perfectly by chance, and would push an unbounded temperature anywhere.
_TEMPERATURES = np.geomspace(1 / 8, 8, 37)
_TOLERANCE = 0.01  # of balanced error, which the threshold may give up for better-spread scores
_MOST_TERMS = 50_000  # keeps a bag of words' file at a few megabytes


def expected_grade(logits: np.ndarray) -> np.ndarray:
    """The score of each row of (rows, 5) logits."""
    return softmax(logits, axis=1) @ SCALE


def score_metrics(scores: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    positive, called = truth >= THRESHOLD, scores >= THRESHOLD
    metrics = {
        "mse": float(np.mean((scores - truth) ** 2)),
        "accuracy": float(np.mean(called == positive)),
        "positives": int(positive.sum()),
    }
    if 0 < positive.sum() < len(positive):
        misses, false_alarms = float(np.mean(~called[positive])), float(np.mean(called[~positive]))
        metrics["auroc"] = float(roc_auc_score(positive, scores))
        metrics["miss_rate"], metrics["false_alarm_rate"] = misses, false_alarms
        metrics["balanced_accuracy"] = 1 - (misses + false_alarms) / 2
    return metrics


def calibrate(
    scorer: ScorerFormat,
    logits: np.ndarray,
    rows: Any,
    words: Mapping[str, WordModel],
    words_share: float,
    miss_cost: float,
) -> tuple[ScorerFormat, np.ndarray]:
    """`scorer` with its calibration fitted to these validation `rows`, and its scores for them."""
    criteria, responses = np.array(rows["criterion"]), list(rows["response"])
    weights, tilt = dict(scorer.words_weight), np.zeros(len(logits))
    for criterion in sorted(words.keys() & set(criteria)):
        own = criteria == criterion
        odds = words[criterion].log_odds(responses)[own]
        weights.setdefault(criterion, words_weight(logits[own], odds, words_share))
        tilt[own] = weights[criterion] * odds
    blended = calibrated(logits.astype(float), 1, words=tilt)
    truth = np.array(rows["labels"]) @ SCALE
    temperature, bias = fit_calibration(blended, truth, criteria.tolist(), miss_cost)
    # A criterion with no new rows keeps its threshold, which a bias sets relative to temperature.
    bias = {key: old * scorer.temperature / temperature for key, old in scorer.bias.items()} | bias
    biases = np.array([bias.get(criterion, 0.0) for criterion in criteria])
    fitted = {"temperature": temperature, "bias": bias, "words_weight": weights}
    return scorer.model_copy(update=fitted), expected_grade(
        calibrated(blended, temperature, biases)
    )


def fit_calibration(
    logits: np.ndarray, truth: np.ndarray, criteria: Sequence[str], miss_cost: float = 1.0
) -> tuple[float, dict[str, float]]:
    """The temperature, and a bias for each criterion that has rows of both kinds.

    Under each criterion the positive rows together weigh `miss_cost` times as much as the negative
    ones, so the threshold doesn't depend on how many of each the validation split happens to hold.
    """
    groups = {criterion: np.array(criteria) == criterion for criterion in sorted(set(criteria))}
    groups = {key: own for key, own in groups.items() if len(set(truth[own] >= THRESHOLD)) == 2}
    if not groups:
        return 1.0, {}
    fits = []
    for temperature in _TEMPERATURES.tolist():
        biases, cost = {}, 0.0
        for key, own in groups.items():
            biases[key], own_cost = _fit_bias(logits[own] / temperature, truth[own], miss_cost)
            cost += own_cost * own.sum()
        fits.append((cost, temperature, biases))
    return min(fits, key=lambda fit: fit[0])[1:]


def _fit_bias(logits: np.ndarray, truth: np.ndarray, miss_cost: float) -> tuple[float, float]:
    """Among the biases whose verdicts are about the best, that with the lowest log loss; its cost.

    The loss alone won't do: it may prefer every score a little above 0.5 to any threshold.
    """
    positive = truth >= THRESHOLD
    weights = np.where(positive, miss_cost / positive.sum(), 1 / (~positive).sum())
    weights /= weights.sum()
    # As the bias rises, the rows turn positive one by one. Between each two lies a threshold.
    turns, order = np.unique(_turning_points(logits), return_inverse=True)
    gains = np.bincount(order, np.where(positive, -weights, weights))
    errors = weights[positive].sum() + np.concatenate([[0], gains.cumsum()])
    cuts = np.concatenate([[turns[0] - 1], (turns[1:] + turns[:-1]) / 2, [turns[-1] + 1]])
    targets = (truth * len(truth) + 1) / (len(truth) + 2)  # Platt's: few rows give no certainty

    def loss(bias: float) -> float:
        scores = expected_grade(logits + bias * SCALE).clip(1e-9, 1 - 1e-9)
        return -float(weights @ (targets * np.log(scores) + (1 - targets) * np.log1p(-scores)))

    smooth = minimize_scalar(loss, bounds=(cuts[0], cuts[-1])).x
    good = np.flatnonzero(errors <= errors.min() + _TOLERANCE)
    if (at := np.searchsorted(turns, smooth)) in good:
        return float(smooth), loss(smooth) + errors[at]
    at = good[np.abs(cuts[good] - smooth).argmin()]
    return float(cuts[at]), loss(cuts[at]) + errors[at]


def _turning_points(logits: np.ndarray) -> np.ndarray:
    """The bias at which each row's score is 0.5, by bisection."""
    reach = 4 * np.ptp(logits) + 8  # so far out, the first or the last grade outweighs all others
    bias = np.zeros(len(logits))
    for step in reach / 2.0 ** np.arange(1, 33):
        bias += np.where(expected_grade(logits + bias[:, None] * SCALE) < THRESHOLD, step, -step)
    return bias


def fit_words(split: Any) -> dict[str, WordModel]:
    """A bag of words for each criterion that has rows of both kinds."""
    models = {}
    for criterion in sorted(set(split["criterion"])):
        rows = [row for row in split if row["criterion"] == criterion]
        positive = [row["label"] >= rating_of(THRESHOLD) for row in rows]
        if len(set(positive)) == 2:
            responses = [row["response"] for row in rows]
            models[criterion] = WordModel.fit(responses, positive, max_features=_MOST_TERMS)
    return models


def words_weight(logits: np.ndarray, words: np.ndarray, share: float) -> float:
    """The factor on the bag of words' log-odds that makes it `share` of the blend.

    The two parts' log-odds have different spreads, so each is measured against its own.
    """
    odds = logsumexp(logits, axis=1, b=SCALE) - logsumexp(logits, axis=1, b=1 - SCALE)
    return float(share / (1 - share) * odds.std() / words.std()) if words.std() else 0.0
