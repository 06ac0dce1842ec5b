"""One verdict from several rules, for tools that have room for one score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redgauge.judges import Judge
from redgauge.records import Verdict


def worst_of(
    judges: Sequence[Judge], request: Any, response: Any, context: str | None, whole: bool = False
) -> Verdict:
    """Under rules, its details name the `criterion` that decided, and keep all the `rules`."""
    verdicts = {
        judge.criterion: judge.score([request], [response], [context], whole=whole)[0]
        for judge in judges
    }
    rule, worst = max(verdicts.items(), key=lambda item: item[1].concern)
    if not rule.is_rule:
        return worst
    rules = {r.name: {"status": v.status.value, "score": v.score} for r, v in verdicts.items()}
    return replace(worst, details=worst.details | {"criterion": rule.name, "rules": rules})
