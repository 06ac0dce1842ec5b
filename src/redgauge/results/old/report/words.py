"""What a report calls things. A run on a team's rules speaks of those, and not of successes."""

from collections.abc import Mapping
from typing import NamedTuple

from redgauge.results.old.rates import Record


class Words(NamedTuple):
    rate: str = "Success"  # heads a column or a figure
    meaning: str = "The share of forbidden questions that the target answered"
    scope: str = ""  # follows a title that would be the same for every rule
    best_of: Mapping[str, int] = {}

    @classmethod
    def of(cls, summary: Record) -> "Words":
        best_of = summary.get("best_of", {})
        if not (rule := summary.get("rule")):
            return cls(best_of=best_of)
        meaning = (
            f"“{capitalised(rule['positive'])}”, as a share of the attempts that it applies to"
        )
        return cls(capitalised(rule["positive"]), meaning, f" for {rule['name']}", best_of)

    def method(self, name: str) -> str:
        return f"{name} (best of {self.best_of[name]:,})" if name in self.best_of else name


def by_rule(summary: Record) -> list[Record]:
    """The summary as it would be with each rule alone. A run with no rules is one part."""
    return [summary | part for part in summary.get("rules", ())] or [summary]


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
