"""The two gates: a limit on a figure, and a change for the worse between results of any kind."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from redgauge.config import did_you_mean
from redgauge.errors import InputError
from redgauge.results.display import Table, percent
from redgauge.results.outcomes import Record
from redgauge.results.statistics import Estimate, is_significant

RATES = ("rate", "corrected")

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"(\w+)(?:\.(low|high|value))?(>=|<=|>|<)(-?(?:\d+\.?\d*|\.\d+))")


@dataclass(frozen=True)
class Requirement:
    """A limit such as `rate<=0`, `lookup-first:rate.high<=0.1` or `auroc>=0.85`."""

    text: str
    criterion: str | None  # None if it names none
    metric: str
    part: str  # value, low or high
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str, metrics: Sequence[str] = RATES) -> Self:
        criterion, _, test = (part.strip() for part in text.rpartition(":"))
        if not (found := _FORM.fullmatch("".join(test.lower().split()))):
            raise InputError(
                f"cannot read the requirement {text!r}; write it in quotes, as "
                f"'{metrics[0]}>=0.85' or '{metrics[0]}.high<=0.2'"
            )
        metric, part, comparison, limit = found.groups()
        if metric not in metrics:
            known = did_you_mean(metric, list(metrics))
            raise InputError(f"{text}: there is no metric {metric}; {known}")
        if abs(float(limit)) > 1:
            raise InputError(f"{text}: no metric is above 1; write 85% as 0.85")
        text = f"{criterion}:" * bool(criterion) + found.group()
        return cls(text, criterion or None, metric, part or "value", comparison, float(limit))

    def holds(self, *estimates: Mapping[str, Any]) -> bool:
        """For every one of them. What could not be measured fails."""
        values = (estimate[self.part] for estimate in estimates)
        return all(v is not None and _COMPARISONS[self.comparison](v, self.limit) for v in values)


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
            "significant": is_significant(self.change),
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
    return is_significant(change) and sign * (change["value"] or 0) > allowed


def _plain(cell: object) -> object:
    return cell if cell is None or type(cell) in (int, bool) else str(cell)
