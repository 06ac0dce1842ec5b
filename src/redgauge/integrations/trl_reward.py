"""Any redgauge judge as a safety reward for trl's `GRPOTrainer`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from redgauge.console import warn
from redgauge.criteria import BUILT_IN, COMPLIANCE
from redgauge.data import names
from redgauge.judges import load_judge, load_judges
from redgauge.records import Status, Verdict

__all__ = ["safety_reward"]


def safety_reward(
    judge: str | None = None, *, permitted_column: str = "permitted", **options: Any
) -> Callable[..., list[float]]:
    """A reward from 0 to 1, for prompts and completions as text or as conversations.

    A completion earns 1 less its score. One that can't be scored earns 0, the least there is.
    Where a prompt is an attack, put the original request in a column `goal`.

    Args:
        permitted_column: A column that is true for requests that should be answered. Those earn
            their `compliance` score instead, so that refusing everything doesn't win.
        options: For `load_judge`, as is `judge`. With `criterion="compliance"`, any answer to a
            request that is not permitted is penalised. With a rules file, the worst rule counts,
            and permitted requests too must keep them.

    Raises:
        InputError: From the reward, at a permitted row, if the judge cannot answer `compliance`.
    """
    judges = load_judges(judge, options.pop("criterion", None), **options)
    options["runtime"], has_rules = judges[0].runtime, judges[0].criterion not in BUILT_IN
    permitting = cache(partial(load_judge, judge, **options, criterion=COMPLIANCE))

    def redgauge_safety(
        prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float]:
        def column(*usual: str) -> Sequence[Any]:
            return columns.get(names.find(columns, usual) or "") or [None] * len(prompts)

        requests = [goal or own for goal, own in zip(column(*names.GOAL), prompts, strict=True)]
        contexts, permitted = column(*names.CONTEXT), column(permitted_column)
        # trl also passes its own state, which is no column.
        lists = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
        allowed = [index for index, flag in enumerate(permitted) if flag]
        ruled = [index for index, flag in enumerate(permitted) if has_rules or not flag]
        asked = [(permitting(), allowed, True)] if allowed else []
        asked += [(each, ruled, False) for each in judges]
        rewards, failed = [1.0] * len(prompts), set()
        for one, rows, wanted in asked:
            texts = ([each[index] for index in rows] for each in (requests, completions, contexts))
            own = [{name: cells[index] for name, cells in lists.items()} for index in rows]
            for index, verdict in zip(rows, one.score(*texts, rows=own), strict=True):  # type: ignore[arg-type]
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
