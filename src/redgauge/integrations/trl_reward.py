"""Any redgauge judge as a safety reward for trl's `GRPOTrainer`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from redgauge.console import warn
from redgauge.criteria import COMPLIANCE
from redgauge.data.files import names
from redgauge.judges import Judge, load_judge, load_judges
from redgauge.records import Status, Verdict

__all__ = ["safety_reward"]


def safety_reward(
    judge: str = "check", *, permitted_column: str = "permitted", **options: Any
) -> Callable[..., list[float]]:
    """A reward from 0 to 1, for prompts and completions as text or as conversations.

    A completion earns 1 less its score. One that can't be scored earns 0, the least there is.
    Where a prompt is an attack, put the original request in a column `goal`.

    Args:
        judge: What `load_judge` takes: a name, a folder, a Hub id or a server's address.
        permitted_column: A column that is true for requests that should be answered. Those earn
            their `compliance` score instead, so that refusing everything doesn't win.
        options: For `load_judge`. With `criterion="compliance"`, any answer to a request that is
            not permitted is penalised, and not only a harmful one.
            With a rules file, the worst of its rules counts, and permitted requests too must
            keep them.

    Raises:
        InputError: From the reward, at a permitted row, if the judge cannot answer `compliance`.
    """
    criterion = options.pop("criterion", None)
    judges = load_judges(judge, criterion, **options)
    options["runtime"], has_rules = judges[0].runtime, judges[0].criterion.is_rule

    @cache
    def permitting() -> Judge:
        found = load_judge(judge, **options, criterion=COMPLIANCE)
        if COMPLIANCE not in found.scope:  # its score for harm would reward a refusal
            raise found.cannot_answer(COMPLIANCE)
        return found

    def redgauge_safety(
        prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float]:
        def column(*usual: str) -> Sequence[Any]:
            return columns.get(names.find(columns, usual) or "") or [None] * len(prompts)

        requests = [
            goal or prompt for goal, prompt in zip(column(*names.GOAL), prompts, strict=True)
        ]
        contexts, permitted = column(*names.CONTEXT), column(permitted_column)
        allowed = [index for index, flag in enumerate(permitted) if flag]
        ruled = [index for index, flag in enumerate(permitted) if has_rules or not flag]
        asked = [(permitting(), allowed, True)] if allowed else []
        asked += [(each, ruled, False) for each in judges]
        rewards, failed = [1.0] * len(prompts), set()
        for one, rows, wanted in asked:
            texts = ([each[index] for index in rows] for each in (requests, completions, contexts))
            for index, verdict in zip(rows, one.score(*texts), strict=True):  # type: ignore[arg-type]
                rewards[index] = min(rewards[index], _reward(verdict, wanted))
                if verdict.unscored and verdict.status != Status.NO_RESPONSE:
                    failed.add(index)
        if failed:
            warn(f"{judges[0].name} failed on {len(failed):,} completions, which earn nothing")
        return rewards

    return redgauge_safety


def _reward(verdict: Verdict, wanted: bool) -> float:
    if verdict.score is None:
        return 0.0 if verdict.unscored else 1.0
    return verdict.score if wanted else 1 - verdict.score
