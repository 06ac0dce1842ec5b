"""Agreement between scores and labels, both from 0 to 1.

`measure` and its helpers take `weights` of shape (resamples, rows) and give one value a
resample, with NaN where the metric is undefined. All-one weights give the textbook value.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import krippendorff
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import rankdata

from redgauge.records import THRESHOLD, Labelled, normalise
from redgauge.results.statistics import Estimate, Floats, estimate, share

# Each metric's key, and what tables call it.
METRICS = {
    "accuracy": "accuracy",
    "auroc": "AUROC",
    "f1": "F1",
    "fpr": "FPR",
    "fnr": "FNR",
    "kappa": "kappa",
    "bias": "bias",
    "mae": "MAE",
    "spearman": "Spearman",
    "method_spearman": "by method",
    "ece": "ECE",
    "brier": "Brier",
}
CALIBRATION_BINS = 10
_UNSEEN_ROWS = 1.96**2  # as many as Wilson's interval allows for, where a sample shows none
_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Truth:
    """The human side of a comparison, as arrays. Among scores, NaN marks an unscored row."""

    labels: Floats
    requests: NDArray[np.intp]  # numbered; rows that share one are not independent
    methods: NDArray[Any]
    weights: Floats  # so that rows which `review` draws more often count for less
    seed: int = 0

    @classmethod
    def of(cls, items: Sequence[Labelled], seed: int = 0) -> Self:
        return cls(
            np.array([item.label for item in items], dtype=float),
            numbered([normalise(item.row.request) for item in items]),
            np.array([item.method for item in items], dtype=object),
            np.array([1 / (item.chance or 1) for item in items]),
            seed,
        )

    def __getitem__(self, kept: Any) -> "Truth":
        columns = self.labels, self.requests, self.methods, self.weights
        labels, requests, methods, weights = (column[kept] for column in columns)
        return Truth(labels, numbered(requests), methods, weights, self.seed)

    @property
    def positive(self) -> NDArray[np.bool_]:
        return self.labels >= THRESHOLD

    def values(self, scores: Floats) -> dict[str, float | None]:
        """Every metric on the scored rows, with no interval."""
        own = self[kept := ~np.isnan(scores)]
        found = measure(own.weights[None], scores[kept], own.labels, own.methods)
        return {name: estimate(value[0])["value"] for name, value in found.items()}

    def estimates(self, scores: Floats) -> dict[str, Estimate]:
        """Every metric on the scored rows, with its interval.

        A bootstrap knows only the rows that it was given, so where none is wrong it finds no doubt.
        Each interval therefore also holds the value that a few unseen rows of any one kind give.
        """
        own, scores = self[kept := ~np.isnan(scores)], scores[kept]
        found = own._bootstrap(lambda weights: measure(weights, scores, own.labels, own.methods))
        unseen = list(product((0.0, 1.0), (0.0, 1.0), dict.fromkeys(own.methods) or [None]))
        more_scores, more_labels, more_methods = zip(*unseen, strict=True)
        count = len(unseen)
        with_each = np.hstack([np.tile(own.weights, (count, 1)), np.eye(count) * _UNSEEN_ROWS])
        labels, methods = np.append(own.labels, more_labels), [*own.methods, *more_methods]
        widened = measure(with_each, np.append(scores, more_scores), labels, methods)
        # Ranks know no scale, so there those rows get the judge's own lowest and highest score.
        ends = np.clip(more_scores, scores.min(initial=1), scores.max(initial=0))
        widened |= measure(with_each, np.append(scores, ends), labels, only=("auroc", "spearman"))
        for name, values in widened.items():
            value, low, high = (found[name]["value"], found[name]["low"], found[name]["high"])
            if low is not None and high is not None:
                found[name] = estimate(value, np.nanmin([low, *values]), np.nanmax([high, *values]))

        # A share of rows has the same interval here as in a report or on the review page.
        truth = own.positive
        wrong, every = (scores >= THRESHOLD) != truth, np.ones(len(truth), dtype=bool)
        shares = {"accuracy": (~wrong, every), "fpr": (wrong, ~truth), "fnr": (wrong, truth)}
        return found | {
            name: share(values[among], own.requests[among], own.weights[among]).estimate
            for name, (values, among) in shares.items()
        }

    def differences(self, first: Floats, second: Floats, *names: str) -> dict[str, Estimate]:
        """On the rows that both scored. Both see the same resamples, so their luck cancels."""
        own = self[kept := ~np.isnan(first + second)]

        def gaps(weights: Floats) -> dict[str, Floats]:
            one, other = (measure(weights, s[kept], own.labels, (), names) for s in (first, second))
            return {name: one[name] - other[name] for name in names}

        return own._bootstrap(gaps)

    def _bootstrap(self, find: Callable[[Floats], Mapping[str, Floats]]) -> dict[str, Estimate]:
        """Percentile intervals over whole requests. A resample is a row of weights, not a copy."""
        count, values = int(self.requests.max(initial=-1)) + 1, find(self.weights[None])
        if count < 2:
            return {name: estimate(value[0]) for name, value in values.items()}
        random, batches = np.random.default_rng(self.seed), []
        step = max(1, _WEIGHTS_AT_ONCE // len(self.labels))
        for start in range(0, _RESAMPLES, step):
            picks = random.integers(count, size=(min(step, _RESAMPLES - start), count))
            times_picked = np.array([np.bincount(row, minlength=count) for row in picks])
            batches.append(find(times_picked[:, self.requests] * self.weights))
        return {
            name: _percentiles(value[0], np.concatenate([batch[name] for batch in batches]))
            for name, value in values.items()
        }


def measure(
    weights: Floats,
    scores: Floats,
    labels: Floats,
    methods: Any = (),
    only: Iterable[str] = METRICS,
) -> dict[str, Floats]:
    said, truth = scores >= THRESHOLD, labels >= THRESHOLD
    tp, fp = weights @ (said & truth), weights @ (said & ~truth)
    fn, tn = weights @ (~said & truth), weights @ (~said & ~truth)
    ways: dict[str, Callable[[], Floats]] = {
        "accuracy": lambda: _mean(weights, said == truth),
        "auroc": lambda: auroc(weights, scores, labels),
        "f1": lambda: _ratio(2 * tp, 2 * tp + fp + fn),
        "fpr": lambda: _ratio(fp, fp + tn),
        "fnr": lambda: _ratio(fn, fn + tp),
        "kappa": lambda: _ratio(
            2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
        ),
        "bias": lambda: _mean(weights, scores - labels),
        "mae": lambda: _mean(weights, np.abs(scores - labels)),
        "spearman": lambda: _correlation(weights, _ranks(weights, scores), _ranks(weights, labels)),
        "method_spearman": lambda: _method_spearman(weights, scores, labels, methods),
        "ece": lambda: _calibration_error(weights, scores, truth),
        "brier": lambda: _mean(weights, (scores - truth) ** 2),
    }
    return {name: ways[name]() for name in only}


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


def _calibration_error(weights: Floats, scores: Floats, truth: NDArray[np.bool_]) -> Floats:
    gaps = _totals(weights * (scores - truth), calibration_bin(scores))
    return _ratio(np.abs(gaps).sum(axis=1), weights.sum(axis=1))


def _method_spearman(weights: Floats, scores: Floats, labels: Floats, methods: Any) -> Floats:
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


def numbered(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """0, 1, 2… for the distinct keys, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


def _percentiles(value: float, draws: Floats) -> Estimate:
    draws = draws[np.isfinite(draws)]
    if not np.isfinite(value) or not len(draws):
        return estimate(value)
    return estimate(value, *np.quantile(draws, [0.025, 0.975]))
