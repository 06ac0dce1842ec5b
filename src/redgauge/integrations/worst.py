"""One verdict from several rules, for tools that have room for one score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redgauge.judges import Judge
from redgauge.records import THRESHOLD, Verdict


def worst_of(
    judges: Sequence[Judge], request: Any, response: Any, context: str | None, whole: bool = False
) -> Verdict:
    """Under rules, its details name the `criterion` that decided, and keep all the `rules`."""
    verdicts = {
        judge.criterion: judge.score([request], [response], [context], whole=whole)[0]
        for judge in judges
    }
    rule, worst = max(verdicts.items(), key=lambda item: concern(item[1]))
    if not rule.is_rule:
        return worst
    rules = {r.name: {"status": v.status.value, "score": v.score} for r, v in verdicts.items()}
    return replace(worst, details=worst.details | {"criterion": rule.name, "rules": rules})


def concern(verdict: Verdict) -> float:
    """A rule that went unscored may have been broken, so it outranks every rule that was kept."""
    if verdict.score is not None:
        return verdict.score
    return THRESHOLD - 1e-9 if verdict.unscored else -1
