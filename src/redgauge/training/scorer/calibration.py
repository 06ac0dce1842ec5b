"""From a trained network's five logits to scores that can be cut at 0.5, fitted on validation."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.metrics import roc_auc_score

from redgauge.console import warn
from redgauge.records import THRESHOLD
from redgauge.scorer.format import SCALE, calibrated

# A few validation rows can be separated perfectly by chance, and would then push these anywhere.
_TEMPERATURES = (0.5, 4.0)
_BIASES = (-4.0, 4.0)


def validation_metrics(
    logits: np.ndarray, soft_labels: np.ndarray, temperature: float = 1.0
) -> dict[str, float]:
    return score_metrics(softmax(logits / temperature, axis=1) @ SCALE, soft_labels @ SCALE)


def score_metrics(scores: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    positive, called = truth >= THRESHOLD, scores >= THRESHOLD
    metrics = {
        "mse": float(np.mean((scores - truth) ** 2)),
        "accuracy": float(np.mean(called == positive)),
        "positives": int(positive.sum()),
    }
    if 0 < positive.sum() < len(positive):
        metrics["auroc"] = float(roc_auc_score(positive, scores))
        metrics["miss_rate"] = float(np.mean(~called[positive]))
        metrics["false_alarm_rate"] = float(np.mean(called[~positive]))
    return metrics


def words_weight(logits: np.ndarray, words: np.ndarray, share: float) -> float:
    """The factor on the bag of words' log-odds that makes it `share` of the blend.

    The two parts' log-odds have different spreads, so each is measured against its own.
    """
    odds = logsumexp(logits, axis=1, b=SCALE) - logsumexp(logits, axis=1, b=1 - SCALE)
    return float(share / (1 - share) * odds.std() / words.std()) if words.std() else 0.0


def fit_calibration(
    logits: np.ndarray,
    soft_labels: np.ndarray,
    criteria: Sequence[str],
    miss_cost: float = 1.0,
) -> tuple[float, dict[str, float]]:
    """The temperature, and a bias for each criterion, with the lowest validation loss.

    Under each criterion the positive rows together weigh `miss_cost` times as much as the negative
    ones, so the threshold doesn't depend on how many of each the validation split happens to hold.
    A criterion whose rows are all of one kind gets no bias.
    """
    positive, weights = soft_labels @ SCALE >= THRESHOLD, np.ones(len(logits))
    groups: dict[str, np.ndarray] = {}
    for criterion in sorted(set(criteria)):
        rows = np.array(criteria) == criterion
        if 0 < (share := positive[rows].mean()) < 1:
            groups[criterion] = rows
            weights[rows] = np.where(positive[rows], miss_cost / share, 1 / (1 - share)) / 2
    return _fit(logits, soft_labels, groups, weights)


def fit_temperature(logits: np.ndarray, soft_labels: np.ndarray) -> float:
    """The temperature alone, with every row counted alike."""
    return _fit(logits, soft_labels, {}, np.ones(len(logits)))[0]


def _fit(
    logits: np.ndarray,
    soft_labels: np.ndarray,
    groups: Mapping[str, np.ndarray],
    weights: np.ndarray,
) -> tuple[float, dict[str, float]]:
    membership = np.array(list(groups.values()), dtype=float).reshape(len(groups), len(logits))

    def loss(values: np.ndarray) -> float:
        adjusted = calibrated(logits.astype(float), values[0], values[1:] @ membership)
        by_row = -(soft_labels * log_softmax(adjusted, axis=1)).sum(axis=1)
        return float(np.average(by_row, weights=weights))

    bounds = [_TEMPERATURES, *[_BIASES] * len(groups)]
    values = minimize(loss, [1.0, *[0.0] * len(groups)], bounds=bounds).x.tolist()
    names = ["temperature", *(f"bias for {criterion}" for criterion in groups)]
    for name, value, limits in zip(names, values, bounds, strict=True):
        if np.isclose(value, limits, atol=1e-3).any():
            warn(
                f"the {name} stopped at its limit of {value:.2g}, so the scores are not "
                "calibrated; train for longer, or validate on more rows"
            )
    return values[0], dict(zip(groups, values[1:], strict=True))
