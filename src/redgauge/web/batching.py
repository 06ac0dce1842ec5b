"""Many callers' rows, gathered into batches for one judge."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from redgauge.console import warn
from redgauge.data.conversation import Turn
from redgauge.errors import RedgaugeError
from redgauge.judges import Judge
from redgauge.records import Status, Verdict

_BATCH_ROWS = 256
_LINGER_SECONDS = 0.003  # callers that were answered together come back together


@dataclass(eq=False)
class Job:
    criterion: str
    turns: Sequence[Turn]
    verdicts: asyncio.Future[list[Verdict]]


class Batcher:
    """The judge runs on one thread at a time. Everything else here runs on the event loop."""

    def __init__(self, judges: Mapping[str, Judge]) -> None:
        self._judges = judges
        self._waiting: deque[Job] = deque()
        self._worker: asyncio.Task[None] | None = None
        self.queued_rows = 0

    def submit(self, criterion: str, turns: Sequence[Turn]) -> Job:
        self._waiting.append(job := Job(criterion, turns, asyncio.Future()))
        self.queued_rows += len(turns)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return job

    def withdraw(self, job: Job) -> None:
        """Its caller has gone, or its batch has begun."""
        if job in self._waiting:
            self._waiting.remove(job)
            self.queued_rows -= len(job.turns)

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(_LINGER_SECONDS)
            if batch := self._next_batch():
                results = await asyncio.to_thread(self._judge, batch)
                for job, verdicts in zip(batch, results, strict=True):
                    job.verdicts.set_result(verdicts)

    def _next_batch(self) -> list[Job]:
        """The oldest job, and as many more of its criterion as fit."""
        batch: list[Job] = []
        rows = 0
        for job in list(self._waiting):
            if rows < _BATCH_ROWS and (not batch or job.criterion == batch[0].criterion):
                self.withdraw(job)
                batch.append(job)
                rows += len(job.turns)
        return batch

    def _judge(self, batch: Sequence[Job]) -> list[list[Verdict]]:
        turns = [turn for job in batch for turn in job.turns]
        try:
            judge = self._judges[batch[0].criterion]
            verdicts = iter(judge.score_turns(turns))
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, RedgaugeError):
                return [self._judge([job])[0] for job in batch]  # one row must not fail the rest
            # Only the kind of error is logged, since its message can quote a row.
            warn(f"{len(turns):,} rows were not scored: {type(error).__name__}")
            detail = str(error) if isinstance(error, RedgaugeError) else type(error).__name__
            verdicts = iter([Verdict(Status.ERROR, details={"detail": detail})] * len(turns))
        return [[next(verdicts) for _ in job.turns] for job in batch]
