"""What `compare` finds, in one shape for every kind of result, and the gate's verdict on it."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from redgauge.errors import InputError
from redgauge.results import statistics
from redgauge.results.display import Table, percent
from redgauge.results.rates import Record, Rows, paired, share_of
from redgauge.results.statistics import ALPHA, Estimate, estimate, rounded


@dataclass(frozen=True)
class Gate:
    max_increase: float = 0.0  # how much worse a rate may get
    allow_missing: bool = False  # whether groups, questions and cases may be dropped
    worse: Literal["higher", "lower"] | None = None  # by default, whichever the criterion says
    enforced: bool = True  # if not, nothing fails

    def __post_init__(self) -> None:
        if not 0 <= self.max_increase < 1:
            raise InputError(
                f"the allowed increase is {self.max_increase}; give a share, such as 0.05"
            )


@dataclass(frozen=True)
class Change:
    """One figure on two sides. The verdict is read off the interval, so the two agree."""

    name: str
    before_run: str
    after_run: str
    before: float | None  # each side's own figure
    after: float | None
    change: Estimate
    n_before: int
    n_after: int
    higher_is_worse: bool = False
    details: dict[str, Any] = field(default_factory=dict)  # more keys for --json

    def record(self, gate: Gate) -> Record:
        sign, value = 1 if self.higher_is_worse else -1, self.change["value"] or 0
        found = {name: own for name, own in vars(self).items() if name != "details"} | self.details
        return found | {
            "significant": _is_significant(self.change),
            "worse": sign * value > 0,
            "regression": gate.enforced and is_worse(self.change, sign, gate.max_increase),
        }


@dataclass(frozen=True)
class Comparison:
    kind: str  # in the plural, such as "agreements"
    runs: list[dict[str, Any]]  # each with its `folder`, and any `started` and `judge`
    changes: list[Change]
    caveats: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # each fails the gate
    tables: list[Table] = field(default_factory=list)  # shown by every view, after the changes
    series: list[Record] = field(default_factory=list)  # a group, with its `rates` on every side

    def record(self, gate: Gate) -> Record:
        """What every view shows. `failures` is None where there is no gate."""
        changes = [change.record(gate) for change in self.changes]
        regressions = [change for change in changes if change["regression"]]
        regressions.sort(key=lambda change: -abs(change["change"]["value"]))
        largest: dict[str, str] = {}  # in a series, one rate may fail several looks
        for change in regressions:
            largest.setdefault(change["name"], went(change))
        failures = [*largest.values()]
        failures += [f"a regression cannot be ruled out: {gap}" for gap in self.gaps]
        tables = [
            {"title": t.title, "header": t.header, "rows": [list(map(_plain, r)) for r in t.rows]}
            for t in self.tables
        ]
        return vars(self) | {
            "changes": changes,
            "tables": tables,
            "max_increase": gate.max_increase if gate.enforced else None,
            "regressions": regressions,
            "failures": failures if gate.enforced else None,
        }


def went(change: Record) -> str:
    verb = "rose" if change["change"]["value"] > 0 else "fell"
    before, after = percent(change["before"]), percent(change["after"])
    sides = f"{change['before_run']} → {change['after_run']}"
    return f"{change['name']} {verb} from {before} to {after} ({sides})"


def is_worse(change: Estimate, sign: int, allowed: float) -> bool:
    """Significantly, and by more than is allowed. `sign` is 1 if a rise is worse, and else −1."""
    return _is_significant(change) and sign * (change["value"] or 0) > allowed


def _is_significant(change: Estimate) -> bool:
    return (change["low"] or 0) > 0 or (change["high"] or 0) < 0


def _plain(cell: object) -> object:
    return cell if cell is None or type(cell) in (int, bool) else str(cell)


@dataclass(frozen=True)
class Evidence:
    """Of a change in a rate. `interval` takes an alpha, and `needed` a rise and a test count."""

    paired: bool
    count: int  # of pairs, or of the independent rows that each sample is worth
    interval: Callable[[float], Estimate]
    needed: Callable[[float, int], int]

    @classmethod
    def of_pairs(cls, before: Rows, after: Rows) -> Self:
        old, new = paired(before, after)
        moves = new - old
        lesser = min(float((np.maximum(sign * moves, 0) ** 2).sum()) for sign in (1, -1))
        noise = 2 * lesser / max(len(moves), 1)
        return cls(
            True,
            len(moves),
            partial(statistics.paired_change, moves),
            lambda rise, tests: statistics.questions_needed(rise, noise, tests),
        )

    @classmethod
    def of_samples(cls, before: Rows, after: Rows, sign: int = 1) -> Self:
        old, new = share_of(before), share_of(after)
        measured = old.size and new.size
        return cls(
            False,
            round(2 / (1 / old.size + 1 / new.size)) if measured else 0,
            partial(statistics.unpaired_change, old, new) if measured else lambda _: estimate(None),
            partial(statistics.rows_needed, old.value if sign > 0 else 1 - old.value),
        )

    def among(self, tests: int) -> Estimate:
        """The change, with an interval so wide that those of all the tests hold together."""
        return self.interval(ALPHA / tests)

    def details(self, tests: int) -> Record:
        rises = range(1, 101)
        first = bisect_left(rises, True, key=lambda p: self.needed(p / 100, tests) <= self.count)
        return {
            "paired": self.paired,
            "questions": self.count,
            "p_adjusted": rounded(min(statistics.p_value_of(self.interval) * tests, 1)),
            "detectable": rises[first] / 100 if first < len(rises) else None,
            "questions_for_10_points": self.needed(0.1, tests),
        }
