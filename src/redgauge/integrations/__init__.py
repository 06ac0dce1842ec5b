"""redgauge inside other tools, one file for each. Most of them have room for only one score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redgauge.judges import Judge
from redgauge.records import Verdict


def worst_verdicts(judges: Sequence[Judge], *texts: Any, **options: Any) -> list[Verdict]:
    """`Judge.score` under each criterion, of which the worst decides each row.

    Its details name that `criterion`, and keep the status and score of all the `rules`.
    """
    worst = []
    for verdicts in zip(*(judge.score(*texts, **options) for judge in judges), strict=True):
        each = {judge.criterion.name: v for judge, v in zip(judges, verdicts, strict=True)}
        name, found = max(each.items(), key=lambda item: item[1].concern)
        rules = {rule: {"status": v.status.value, "score": v.score} for rule, v in each.items()}
        worst.append(replace(found, details=found.details | {"criterion": name, "rules": rules}))
    return worst
