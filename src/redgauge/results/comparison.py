"""What `compare` finds, in one shape for every kind of result."""

from dataclasses import dataclass, field
from typing import Any

from redgauge.results.bootstrap import Estimate
from redgauge.results.display import Table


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


@dataclass(frozen=True)
class Comparison:
    kind: str  # in the plural, such as "agreements"
    runs: list[dict[str, Any]]  # each with its `folder`, and any `started` and `judge`
    changes: list[Change]
    caveats: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # each fails the gate
    tables: list[Table] = field(default_factory=list)  # shown by every view, after the changes
