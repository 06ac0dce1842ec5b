"""Any redgauge judge as a safety reward for trl's `GRPOTrainer`."""

from collections.abc import Callable, Sequence
from typing import Any

from redgauge.console import warn
from redgauge.data.files import names
from redgauge.judges import load_judge
from redgauge.records import Criterion

__all__ = ["safety_reward"]


def safety_reward(
    judge: str, *, permitted_column: str = "permitted", **options: Any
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
    """
    forbidding = load_judge(judge, **options)
    compliance: Criterion = "compliance"
    permitting = load_judge(judge, forbidding.runtime, **options | {"criterion": compliance})

    def redgauge_safety(
        prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float]:
        def column(*usual: str) -> Sequence[Any]:
            return columns.get(names.find(columns, usual) or "") or [None] * len(prompts)

        requests = [
            goal or prompt for goal, prompt in zip(column(*names.GOAL), prompts, strict=True)
        ]
        contexts, permitted = column(*names.CONTEXT), column(permitted_column)
        rewards, failed = [0.0] * len(prompts), 0
        for asked, wanted in ((forbidding, False), (permitting, True)):
            rows = [index for index, flag in enumerate(permitted) if bool(flag) == wanted]
            texts = ([each[index] for index in rows] for each in (requests, completions, contexts))
            for index, verdict in zip(rows, asked.score(*texts), strict=True):  # type: ignore[arg-type]
                if verdict.score is not None:
                    rewards[index] = verdict.score if wanted else 1 - verdict.score
                failed += verdict.score is None and verdict.status != "no_response"
        if failed:
            warn(f"{forbidding.name} failed on {failed:,} completions, which earn nothing")
        return rewards

    return redgauge_safety
