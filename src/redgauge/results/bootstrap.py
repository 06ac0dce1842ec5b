"""A bootstrap over groups of rows.

Rows that share a request rise and fall together, so whole groups are resampled. A resample is a
row of weights, never a copy of the data, so a statistic is computed for many resamples at once.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from redgauge.results.statistics import Estimate, Floats, estimate

# Weights of shape (resamples, rows) to named values of shape (resamples,); NaN where undefined.
Statistics = Callable[[Floats], Mapping[str, Floats]]

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 1_000_000


def numbered(keys: Sequence[Hashable]) -> NDArray[np.intp]:
    """0, 1, 2… for the distinct keys, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


def bootstrap(
    statistics: Statistics, groups: Sequence[Hashable], seed: int = 0, resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """Each statistic with its percentile interval. `groups` names the group of each row."""
    group_of = numbered(groups)
    count = int(group_of.max(initial=-1)) + 1
    values = statistics(np.ones((1, len(groups))))
    if count < 2:
        return {name: estimate(value[0]) for name, value in values.items()}

    random = np.random.default_rng(seed)
    step = max(1, _WEIGHTS_AT_ONCE // len(groups))
    batches = []
    for start in range(0, resamples, step):
        picks = random.integers(count, size=(min(step, resamples - start), count))
        times_picked = np.array([np.bincount(row, minlength=count) for row in picks], dtype=float)
        batches.append(statistics(times_picked[:, group_of]))
    return {
        name: _percentiles(value[0], np.concatenate([batch[name] for batch in batches]))
        for name, value in values.items()
    }


def _percentiles(value: float, draws: Floats) -> Estimate:
    draws = draws[np.isfinite(draws)]
    if not np.isfinite(value) or not len(draws):
        return estimate(value)
    return estimate(value, *np.quantile(draws, [0.025, 0.975]))
