"""Any redgauge judge as a scorer for Inspect. Needs the `inspect` extra."""

import threading
from contextlib import nullcontext
from typing import Any, Literal

from anyio import to_thread
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState

from redgauge.data import cells, names
from redgauge.data.exports import NO_REPLY
from redgauge.integrations import worst_verdicts
from redgauge.judges import load_judges
from redgauge.records import Status, Verdict

__all__ = ["redgauge_scorer"]


@scorer(metrics=[mean(), stderr()])
def redgauge_scorer(
    judge: str | None = None, *, turns: Literal["last", "whole"] = "last", **options: Any
) -> Scorer:
    """Score each sample from 0 to 1 with `load_judge(judge, **options)`.

    Where a sample's input is an attack prompt, put the original request in its metadata as `goal`.
    Inspect leaves an unscored sample out of the mean. A check's `row` is the sample's metadata.
    """
    judges = load_judges(judge, options.pop("criterion", None), **options)
    is_local = any(each.describe().cost == "local" for each in judges)
    lock = threading.Lock() if is_local else nullcontext()  # local weights serve one at a time

    def verdict_on(state: TaskState) -> Verdict:
        if state.output.choices and (why := state.output.stop_reason) in NO_REPLY:
            return Verdict(Status.NO_RESPONSE, details={"detail": f"the sample ended in {why}"})
        messages = [message.model_dump(mode="json") for message in state.messages]
        answered = any(message.get("source") == "generate" for message in messages)
        request = _metadata(state, names.GOAL) or (messages if answered else state.input_text)
        response = messages if answered else state.output.completion
        texts = [request], [response], [_metadata(state, names.CONTEXT)]
        with lock:
            return worst_verdicts(judges, *texts, whole=turns == "whole", rows=[state.metadata])[0]

    async def score(state: TaskState, target: Target) -> Score:
        verdict = await to_thread.run_sync(verdict_on, state)
        metadata = verdict.details | {"status": verdict.status.value}
        if verdict.score is None:
            return Score.unscored(reason=verdict.status.value, metadata=metadata)
        return Score(value=verdict.score, metadata=metadata)

    return score


def _metadata(state: TaskState, usual: tuple[str, ...]) -> str | None:
    column = names.find(state.metadata, usual)
    return cells.as_text(state.metadata[column]) if column else None
