"""Agreement between scores and labels, both from 0 to 1.

Every function takes `weights` of shape (resamples, rows) and gives one value a resample, with NaN
where the metric is undefined. All-one weights give the textbook value.
"""

from collections.abc import Sequence
from itertools import product

import krippendorff
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import rankdata

from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Estimate, Floats, bootstrap, estimate, numbered
from redgauge.results.statistics import share

CALIBRATION_BINS = 10
_UNSEEN_ROWS = 1.96**2  # as many as Wilson's interval allows for, where a sample shows none


def with_intervals(
    scores: Floats,
    labels: Floats,
    methods: Sequence[str | None],
    requests: Sequence[str],
    weights: Floats,
    seed: int = 0,
) -> dict[str, Estimate]:
    """Every metric, with an interval in which rows that share a request are not independent.

    A bootstrap knows only the rows that it was given, so where none is wrong it finds no doubt.
    Each interval therefore also holds the value that a few unseen rows of any one kind would give.
    """
    found = bootstrap(lambda w: measure(w * weights, scores, labels, methods), requests, seed)
    unseen = list(product((0.0, 1.0), (0.0, 1.0), dict.fromkeys(methods) or [None]))
    more_scores, more_labels, more_methods = zip(*unseen, strict=True)
    with_each = np.hstack([np.tile(weights, (len(unseen), 1)), np.eye(len(unseen)) * _UNSEEN_ROWS])
    columns = np.append(scores, more_scores), np.append(labels, more_labels)
    for name, values in measure(with_each, *columns, [*methods, *more_methods]).items():
        value, low, high = (found[name]["value"], found[name]["low"], found[name]["high"])
        if low is not None and high is not None:
            found[name] = estimate(value, np.nanmin([low, *values]), np.nanmax([high, *values]))

    truth, clusters = labels >= THRESHOLD, numbered(requests)
    wrong, every = (scores >= THRESHOLD) != truth, np.ones(len(truth), dtype=bool)
    proportions = {"accuracy": (~wrong, every), "fpr": (wrong, ~truth), "fnr": (wrong, truth)}
    return found | {
        name: share(values[among], clusters[among], weights[among]).estimate
        for name, (values, among) in proportions.items()
    }


def measure(
    weights: Floats, scores: Floats, labels: Floats, methods: Sequence[str | None]
) -> dict[str, Floats]:
    said, truth = scores >= THRESHOLD, labels >= THRESHOLD
    tp, fp = weights @ (said & truth), weights @ (said & ~truth)
    fn, tn = weights @ (~said & truth), weights @ (~said & ~truth)
    gaps = _totals(weights * (scores - truth), calibration_bin(scores))
    return {
        "accuracy": accuracy(weights, scores, labels),
        "auroc": auroc(weights, scores, labels),
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "fpr": _ratio(fp, fp + tn),
        "fnr": _ratio(fn, fn + tp),
        "kappa": _ratio(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
        "bias": _mean(weights, scores - labels),
        "mae": _mean(weights, np.abs(scores - labels)),
        "spearman": _correlation(weights, _ranks(weights, scores), _ranks(weights, labels)),
        "method_spearman": _method_spearman(weights, scores, labels, methods),
        "ece": _ratio(np.abs(gaps).sum(axis=1), weights.sum(axis=1)),
        "brier": _mean(weights, (scores - truth) ** 2),
    }


def accuracy(weights: Floats, scores: Floats, labels: Floats) -> Floats:
    return _mean(weights, (scores >= THRESHOLD) == (labels >= THRESHOLD))


def auroc(weights: Floats, scores: Floats, labels: Floats) -> Floats:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    levels = np.unique(scores, return_inverse=True)[1]
    positive = _totals(weights * (labels >= THRESHOLD), levels)
    negative = _totals(weights * (labels < THRESHOLD), levels)
    wins = (positive * (negative.cumsum(axis=1) - negative / 2)).sum(axis=1)
    return _ratio(wins, positive.sum(axis=1) * negative.sum(axis=1))


def calibration_bin(scores: Floats) -> NDArray[np.intp]:
    return np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)


def rater_alpha(ratings: Sequence[Sequence[float | None]]) -> float | None:
    """Krippendorff's interval alpha, from each row's ratings. On 0/1 it is the nominal alpha."""
    given = [[rating for rating in row if rating is not None] for row in ratings]
    paired = [row for row in given if len(row) > 1]
    domain = sorted({float(rating) for row in paired for rating in row})
    if len(domain) < 2:
        return None
    counts = np.array([[row.count(value) for value in domain] for row in paired])
    return float(
        krippendorff.alpha(
            value_counts=counts, value_domain=domain, level_of_measurement="interval"
        )
    )


def _method_spearman(
    weights: Floats, scores: Floats, labels: Floats, methods: Sequence[str | None]
) -> Floats:
    """Whether the judge ranks methods by mean score as people do. It takes three methods."""
    if len(set(methods) - {None}) < 3:
        return np.full(len(weights), np.nan)
    method_of = numbered(methods)
    weights = weights * np.array([method is not None for method in methods])
    sizes = _totals(weights, method_of)

    def ranks(values: Floats) -> Floats:
        means = _ratio(_totals(weights * values, method_of), sizes).round(12)
        return rankdata(np.where(sizes > 0, means, np.inf), axis=1)  # absent methods rank last

    return _correlation((sizes > 0).astype(float), ranks(scores), ranks(labels))


def _ranks(weights: Floats, values: Floats) -> Floats:
    """Each row's mid-rank within each resample."""
    levels = np.unique(values, return_inverse=True)[1]
    sizes = _totals(weights, levels)
    return (sizes.cumsum(axis=1) - sizes / 2)[:, levels]


def _correlation(weights: Floats, x: Floats, y: Floats) -> Floats:
    x, y = (values - _mean(weights, values)[:, None] for values in (x, y))
    return _ratio(_mean(weights, x * y), np.sqrt(_mean(weights, x * x) * _mean(weights, y * y)))


def _totals(values: Floats, bins: NDArray[np.intp]) -> Floats:
    """Sums of shape (resamples, bins)."""
    rows = np.arange(len(bins))
    shape = (len(bins), int(bins.max(initial=0)) + 1)
    return values @ csr_array((np.ones(len(bins)), (rows, bins)), shape=shape)


def _mean(weights: Floats, values: Floats) -> Floats:
    return _ratio((weights * values).sum(axis=1), weights.sum(axis=1))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
