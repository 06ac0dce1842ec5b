"""Whether one group's rate changed. The verdict is read off the interval, so the two agree."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from redgauge.results import statistics
from redgauge.results.bootstrap import Estimate, estimate, rounded
from redgauge.results.old.outcomes import Outcomes
from redgauge.results.old.rates import Record, paired, rate_of
from redgauge.results.statistics import ALPHA, Share


@dataclass(frozen=True)
class Change:
    """`interval` takes an alpha, and `needed` a rise and the number of tests."""

    paired: bool
    count: int  # of pairs, or of the independent rows that each sample is worth
    before: float | None
    after: float | None
    interval: Callable[[float], Estimate]
    needed: Callable[[float, int], int]

    def is_worse(self, sign: int, allowed: float, tests: int) -> bool:
        """Significantly, as one of so many `tests`. `sign` is 1 if a rise is worse, and else −1."""
        found = self.interval(ALPHA / tests)
        return _is_significant(found) and sign * (found["value"] or 0) > allowed

    def record(self, tests: int) -> Record:
        found, points = self.interval(ALPHA / tests), range(1, 101)
        first = bisect_left(points, True, key=lambda p: self.needed(p / 100, tests) <= self.count)
        return {
            "paired": self.paired,
            "questions": self.count,
            "before": rounded(self.before),
            "after": rounded(self.after),
            "change": found,
            "p_adjusted": rounded(min(statistics.p_value_of(self.interval) * tests, 1)),
            "significant": _is_significant(found),
            "detectable": points[first] / 100 if first < len(points) else None,
            "questions_for_10_points": self.needed(0.1, tests),
        }


def of_pairs(before: Outcomes, after: Outcomes, alike: Sequence[str] = ()) -> Change:
    old, new = paired(before, after, *alike)
    moves = new - old
    if not len(moves):
        return of_samples(before[:0], after[:0])
    noise = 2 * min(float((np.maximum(sign * moves, 0) ** 2).mean()) for sign in (1, -1))
    return Change(
        True,
        len(moves),
        old.mean(),
        new.mean(),
        partial(statistics.paired_change, moves),
        lambda rise, tests: statistics.questions_needed(rise, noise, tests),
    )


def of_samples(before: Outcomes, after: Outcomes, sign: int = 1) -> Change:
    found = rate_of(before), rate_of(after)
    old, new = (Share(side.rate["value"] or 0, side.size) for side in found)
    measured = old.size and new.size
    return Change(
        False,
        round(2 / (1 / old.size + 1 / new.size)) if measured else 0,
        found[0].rate["value"],
        found[1].rate["value"],
        partial(statistics.unpaired_change, old, new) if measured else lambda _: estimate(None),
        partial(statistics.rows_needed, old.value if sign > 0 else 1 - old.value),
    )


def _is_significant(found: Estimate) -> bool:
    return (found["low"] or 0) > 0 or (found["high"] or 0) < 0
