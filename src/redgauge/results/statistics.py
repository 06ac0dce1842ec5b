"""The statistics under every rate: arrays in, estimates out.

The unit of chance is the cluster: a question with all its tries, or a conversation with all its
turns. Every proportion has Wilson's interval, at the number of independent rows that its evidence
is worth. Nothing here needs a seed, and every interval keeps its width at 0 of n and at n of n.

Every `score` ends with a rate, and importing scipy takes longer than a small one does. So only what
labels and comparisons need comes from there.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil, exp, isfinite, log, sqrt
from statistics import NormalDist
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

ALPHA = 0.05
_POWER = NormalDist().inv_cdf(0.8)  # in standard errors: a change is found four times in five
_UNSEEN = 2  # a sample with no error, or no change, is taken to have just missed one each way

# What `calibrated` expects before any label, as log-odds: of the judge's own rate, for each
# standard deviation of its score, and for having no score. Some thirty labels outweigh it.
_PRIOR_SLOPE = 1.5
_PRIOR_DEVIATIONS = np.array([3.0, 1.0, 3.0])


class Estimate(TypedDict):
    """A value and its 95% interval. None where it is undefined."""

    value: float | None
    low: float | None
    high: float | None


def estimate(value: float | None, low: float | None = None, high: float | None = None) -> Estimate:
    return {"value": rounded(value), "low": rounded(low), "high": rounded(high)}


def rounded(value: float | None) -> float | None:
    """A plain float for JSON, without the last bits that differ from one machine to the next."""
    return None if value is None or not isfinite(value) else round(float(value), 10) + 0.0


class Share(NamedTuple):
    """A proportion, and how many independent rows would measure it as well."""

    value: float
    size: float

    @property
    def estimate(self) -> Estimate:
        if not self.size:
            return estimate(None)
        pull = z_of(ALPHA) ** 2 / self.size
        middle, margin = (self.value + pull / 2) / (1 + pull), self.margin
        return estimate(self.value, middle - margin, middle + margin)

    @property
    def margin(self) -> float:
        """Half the width of Wilson's interval."""
        pull = z_of(ALPHA) ** 2 / self.size
        return sqrt(pull * self.value * (1 - self.value) + pull**2 / 4) / (1 + pull)


def share(values: NDArray, clusters: Ints | None = None, weights: Floats | None = None) -> Share:
    """The weighted mean of values from 0 to 1.

    Its size is the number of clusters, raised as far as their means vary less than coin flips
    would, but never above the number of rows. With one row in each, it is the number of rows.
    """
    if not len(values):
        return Share(0.0, 0.0)
    clusters = np.arange(len(values)) if clusters is None else renumbered(clusters)
    weights = np.ones(len(values)) if weights is None else weights
    mean = min(float((values * weights).sum() / weights.sum()), 1)
    totals = np.bincount(clusters, weights)
    count = _evenly(totals)
    variance = _squares(np.bincount(clusters, (values - mean) * weights)) / _squares(totals)
    doubt = 1 / count  # so that a few clusters that happen to agree earn no narrow interval
    size = count * (mean * (1 - mean) + doubt) / (variance + doubt)
    return Share(mean, min(size, _evenly(weights)))


def calibrated(scores: Floats, labels: Floats) -> Floats:
    """Each row's chance of being a positive, by logistic regression of the labels on the scores.

    NaN marks a row with no score, or no label. Few judges give true chances, and one that says 0.4
    of rows that are never positive would otherwise add noise where it should take some away.
    """
    from scipy.special import expit, logit

    scored = ~np.isnan(scores)
    features = np.column_stack([np.ones(len(scores)), np.zeros(len(scores)), ~scored])
    odds = logit(scores[scored].clip(1e-4, 1 - 1e-4))
    if len(odds) and np.ptp(odds):
        features[scored, 1] = (odds - odds.mean()) / odds.std()
    prior = np.array([logit(((odds >= 0).sum() + 1) / (len(odds) + 2)), _PRIOR_SLOPE, 0])
    known = ~np.isnan(labels)
    x, y, firmness = features[known], labels[known], _PRIOR_DEVIATIONS**-2
    fitted = prior.copy()
    for _ in range(100):  # Newton's method, in steps short enough not to overshoot
        chances = expit(x @ fitted)
        curvature = (x.T * (chances * (1 - chances))) @ x + np.diag(firmness)
        step = np.linalg.solve(curvature, x.T @ (y - chances) - firmness * (fitted - prior))
        fitted += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return expit(features @ fitted)


def power_tuned(
    predictions: Floats,
    labels: Floats,
    stands_for: Floats,
    clusters: Ints,
    weights: Floats,
    known: Floats | None = None,
) -> Share:
    """The labels' mean, with what the predictions add: PPI++ (Angelopoulos et al., 2023).

    Args:
        predictions: For every row.
        labels: 0 or 1 on a sample of the rows, and NaN elsewhere.
        stands_for: How many rows each sampled one stands for, up to a common factor.
        clusters: The cluster of each row.
        weights: How much each row counts towards the rate.
        known: The outcome of each row that could not have been sampled, and NaN elsewhere.
    """
    known = np.full(len(labels), np.nan) if known is None else known
    weights, clusters = weights / weights.sum(), renumbered(clusters)
    sampled_from, sample = np.isnan(known), np.flatnonzero(~np.isnan(labels))
    counts = stands_for[sample] * weights[sample]
    counts /= counts.sum()
    guesses = predictions[sample] - counts @ predictions[sample]
    truths = labels[sample] - counts @ labels[sample]
    # The weight that the predictions deserve. They keep all of it until the labels say otherwise.
    inertia = 0.25 / len(sample)
    spread = counts @ guesses**2 + inertia
    power = max((counts @ (guesses * truths) + inertia) / spread, 0)
    fitted = counts @ labels[sample] + power * (predictions - counts @ predictions[sample])
    fitted = np.where(sampled_from, fitted, known)
    value = float(weights @ fitted)

    # A label pulls the fit towards itself, so its residual understates the error.
    leverage = np.minimum(counts * (1 + guesses**2 / spread), 0.5)
    residuals = (labels[sample] - fitted[sample]) / (1 - leverage)
    counts *= weights[sampled_from].sum()
    influence = weights * (fitted - value)
    influence[sample] += counts * residuals
    groups = _evenly(np.bincount(clusters, weights))
    # Errors that the sample just missed matter most while it has shown few.
    one_error = _squares(counts) / len(counts)
    seen = _squares(counts * residuals) / one_error
    unseen = _UNSEEN * one_error / (1 + seen / 8) + 1 / groups**2
    variance = _squares(np.bincount(clusters, influence)) + unseen
    value = min(max(value, 0), 1)
    at_zero = min(counts.sum() / _squares(counts), groups)  # the size if no label is a positive
    return Share(value, min((value * (1 - value) + unseen * at_zero) / variance, _evenly(weights)))


def labels_needed(now: Share, labels: int, at_most: Share, rows: int, margin: float) -> int | None:
    """How many labels in all would give this margin. None if labelling all `rows` would not.

    `at_most` is the share as it would be with every row labelled.
    """
    if labels >= rows or at_most.margin >= margin or at_most.size <= now.size:
        return None
    size = _first(lambda size: Share(now.value, size).margin <= margin, now.size, at_most.size)
    left = (1 / size - 1 / at_most.size) / (1 / now.size - 1 / at_most.size)
    return ceil(1 / (1 / rows + left * (1 / labels - 1 / rows)))


def paired_change(changes: Sequence[float] | Floats, alpha: float = ALPHA) -> Estimate:
    """The mean of each question's change, from −1 to 1.

    The interval holds each mean that McNemar's test, extended to fractions, does not reject.
    """
    if not (count := len(changes)):
        return estimate(None)
    moves = np.asarray(changes, dtype=float)
    total, squares = float(moves.sum()), _squares(moves) + _UNSEEN * float((moves**2).max())
    z2 = z_of(alpha) ** 2

    def highest(total: float) -> float:
        # The variance is that of the changes seen, or that of questions that flip outright, since
        # any mean could come of those. Each gives a quadratic in the mean, as in Wilson's interval.
        side = -1 if total < -sqrt(z2 * squares) else 1  # of zero, on which the bound lies
        quadratics = (total, total**2 - z2 * squares), (total + side * z2 / 2, total**2)
        parts = ((b, b**2 - c * (1 + z2 / count)) for b, c in quadratics)
        return min(max((b + sqrt(d) for b, d in parts if d >= 0), default=0) / (count + z2), 1)

    return estimate(total / count, -highest(-total), highest(total))


def unpaired_change(before: Share, after: Share, alpha: float = ALPHA) -> Estimate:
    """The change between two samples: Newcombe's interval, from Jeffreys' limits on each.

    Those stay true far into the tails, which is where a test among many groups is made.
    """
    from scipy.special import betaincinv

    def reach(found: Share) -> tuple[float, float]:
        """How far below and above its value a share could lie."""
        wins, losses = found.value * found.size + 0.5, (1 - found.value) * found.size + 0.5
        low, high = betaincinv(wins, losses, alpha / 2), 1 - betaincinv(losses, wins, alpha / 2)
        return max(found.value - low, 0), max(high - found.value, 0)

    if not (before.size and after.size):
        return estimate(None)
    change = after.value - before.value
    (old_down, old_up), (new_down, new_up) = reach(before), reach(after)
    low, high = change - np.hypot(new_down, old_up), change + np.hypot(new_up, old_down)
    return estimate(change, max(low, -1), min(high, 1))


def is_significant(change: Estimate) -> bool:
    return (change["low"] or 0) > 0 or (change["high"] or 0) < 0


def p_value_of(interval: Callable[[float], Estimate]) -> float:
    """The least alpha at which an interval leaves out zero."""
    return exp(_first(lambda power: is_significant(interval(exp(power))), log(1e-15), 0, 2**28))


def questions_needed(rise: float, noise: float, tests: int) -> int:
    """For `paired_change` to find this rise four times in five, as one of this many `tests`.

    `noise` is the share of questions that change between runs by chance, up and down alike.
    """
    changed, alarm = min(noise + rise, 1), z_of(ALPHA / tests)

    def finds_it(count: int) -> bool:
        spread = alarm * sqrt(changed * count + _UNSEEN) + _POWER * sqrt(
            (changed - rise**2) * count
        )
        return rise * count >= spread

    return bisect_left(range(10**9), True, key=finds_it)


def rows_needed(start: float, rise: float, tests: int) -> int:
    """As `questions_needed`, for each of two samples whose rate was `start`."""
    old, new = min(start, 1 - rise), min(start + rise, 1)
    alike, apart = (old + new) * (2 - old - new) / 2, old * (1 - old) + new * (1 - new)
    return ceil(((z_of(ALPHA / tests) * sqrt(alike) + _POWER * sqrt(apart)) / (new - old)) ** 2)


def renumbered(codes: Ints) -> Ints:
    """As 0, 1, 2…, so that counting them costs no more than there are rows."""
    if len(codes) and (codes == codes[0]).all():  # as in most of a report's groups, and quicker
        return np.zeros(len(codes), np.intp)
    return np.unique(codes, return_inverse=True)[1]


def z_of(alpha: float) -> float:
    """The number of standard errors that chance exceeds, either way, only so often."""
    return -NormalDist().inv_cdf(alpha / 2)


def _first(holds: Callable[[float], bool], start: float, end: float, steps: int = 2**44) -> float:
    """Where something begins to hold, on the way from `start` to `end`. If nowhere, `end`."""
    step = (end - start) / steps
    return start + step * bisect_left(range(steps), True, key=lambda n: holds(start + step * n))


def _squares(values: NDArray) -> float:
    return float((values**2).sum())


def _evenly(weights: NDArray) -> float:
    """How many equal weights these are worth (Kish's effective size)."""
    return float(weights.sum()) ** 2 / _squares(weights)
