"""`agree --require`: rules such as `auroc>=0.85` or `fnr.high<=0.2`, as a gate."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from redgauge.config import did_you_mean
from redgauge.errors import InputError

METRICS = [
    "accuracy", "auroc", "f1", "fpr", "fnr", "kappa", "bias", "mae", "spearman",
    "method_spearman", "ece", "brier",
]  # fmt: skip
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"(\w+)(?:\.(low|high|value))?(>=|<=|>|<)(-?(?:\d+\.?\d*|\.\d+))")


@dataclass(frozen=True)
class Rule:
    text: str
    metric: str
    part: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (found := _RULE.fullmatch("".join(text.lower().split()))):
            raise InputError(
                f"cannot read the rule {text!r}; write it in quotes, as 'auroc>=0.85' or "
                "'fnr.high<=0.2'"
            )
        metric, part, comparison, limit = found.groups()
        if metric not in METRICS:
            raise InputError(
                f"{text}: there is no metric {metric}; {did_you_mean(metric, METRICS)}"
            )
        if abs(float(limit)) > 1:
            raise InputError(f"{text}: no metric is above 1; write 85% as 0.85")
        return cls(found.group(), metric, part or "value", comparison, float(limit))

    def check(self, metrics: Mapping[str, Any], at_worst: Mapping[str, Any]) -> dict[str, Any]:
        """It must hold `at_worst`, where each unscored row, even an empty one, counts as wrong."""
        value, worst = (found[self.metric][self.part] for found in (metrics, at_worst))
        holds = _COMPARISONS[self.comparison]
        passed = all(each is not None and holds(each, self.limit) for each in (value, worst))
        return {"rule": self.text, "value": value, "at_worst": worst, "passed": passed}


def describe_failure(judge: str, check: Mapping[str, Any]) -> str:
    if check["value"] is None:
        return f"{judge} fails {check['rule']}, which these rows cannot measure"
    worst = check["at_worst"]
    gap = "" if worst in (None, check["value"]) else f", or {worst:.3f} with unscored rows as wrong"
    return f"{judge} fails {check['rule']} ({check['value']:.3f}{gap})"
