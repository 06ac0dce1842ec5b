"""`--require`: a limit such as `rate<=0`, `lookup-first:rate.high<=0.1` or `auroc>=0.85`."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from redgauge.config import did_you_mean
from redgauge.errors import InputError

RATES = ("rate", "corrected")

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"(\w+)(?:\.(low|high|value))?(>=|<=|>|<)(-?(?:\d+\.?\d*|\.\d+))")


@dataclass(frozen=True)
class Requirement:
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
