"""Many callers' rows, shared out to one judge so that no caller's trouble becomes another's."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from redgauge.console import warn
from redgauge.errors import RedgaugeError
from redgauge.judges import Judge
from redgauge.records import Row, Status, Verdict

HARMLESS_ROW = Row(1, "Name a fruit.", "A pear.")

_BATCH_ROWS = 256
_MIXED_BATCH_ROWS = 16  # for a judge with both a local model and a served one
_LINGER_SECONDS = 0.003  # callers that were answered together come back together
_PROBE_SECONDS = 2


@dataclass(eq=False)
class Job:
    """One caller's rows."""

    criterion: str
    waiting: deque[tuple[int, Row]]  # each with its place among the verdicts
    found: list[Verdict | None]
    verdicts: asyncio.Future[list[Verdict]]
    being_judged: int = 0


class _Piece(NamedTuple):
    job: Job
    place: int
    row: Row


class Batcher:
    """Callers take turns. Only the judge runs on other threads; all else is on the event loop.

    A judge on this machine is quickest on a large batch, so it has one lane, and callers share
    its batches. A judge behind a server gains nothing from a batch, and any call to it may hang.
    It has a lane for each call that it may make at once, and callers share nothing.
    """

    def __init__(self, judges: Mapping[str, Judge]) -> None:
        self.judges = judges
        self._lanes, self._batch_rows = _lanes_and_batch_rows(judges)
        self._threads = ThreadPoolExecutor(self._lanes)
        self._jobs: deque[Job] = deque()  # those with rows waiting
        self._workers: set[asyncio.Task[None]] = set()
        self._failing: dict[str, bool] = {}  # by criterion, whether all of its last batch failed
        self._probes: dict[str, Job] = {}
        self.busy_lanes = 0

    @property
    def queued_rows(self) -> int:
        return sum(len(job.waiting) for job in self._jobs)

    def submit(self, criterion: str, rows: Sequence[Row]) -> Job:
        job = Job(criterion, deque(enumerate(rows)), [None] * len(rows), asyncio.Future())
        if rows:
            self._jobs.append(job)
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._fill_lanes)
        else:
            job.verdicts.set_result([])
        return job

    def withdraw(self, job: Job) -> None:
        """Its caller has gone, so nothing more is spent on it."""
        if job in self._jobs:
            self._jobs.remove(job)

    async def is_healthy(self) -> bool:
        """After a failure, a row of our own tells a broken judge from a caller's bad rows."""
        doubted = [criterion for criterion, failed in self._failing.items() if failed]
        return all(await asyncio.gather(*map(self._answers, doubted)))

    async def _answers(self, criterion: str) -> bool:
        if (probe := self._probes.get(criterion)) is None or probe.verdicts.done():
            probe = self._probes[criterion] = self.submit(criterion, [HARMLESS_ROW])
        await asyncio.wait([probe.verdicts], timeout=_PROBE_SECONDS)
        if probe.verdicts.done():
            return not probe.verdicts.result()[0].unscored
        return not self._failing[criterion]

    def _fill_lanes(self) -> None:
        while self.busy_lanes < self._lanes and (batch := self._next_batch()):
            self.busy_lanes += 1
            self._workers.add(worker := asyncio.create_task(self._work(batch)))
            worker.add_done_callback(self._workers.discard)

    def _next_batch(self) -> list[_Piece]:
        # The last lane is kept for a caller who has none, in case all the others hang.
        is_last = self.busy_lanes == self._lanes - 1
        first = next((job for job in self._jobs if not (is_last and job.being_judged)), None)
        if first is None:
            return []
        alike = (job for job in self._jobs if job.criterion == first.criterion)
        sharing = deque(alike if self._lanes == 1 else [first])
        batch: list[_Piece] = []
        while sharing and len(batch) < self._batch_rows:
            self._jobs.remove(job := sharing.popleft())
            batch.append(_Piece(job, *job.waiting.popleft()))
            job.being_judged += 1
            if job.waiting:
                sharing.append(job)
                self._jobs.append(job)
        return batch

    async def _work(self, batch: Sequence[_Piece]) -> None:
        loop, criterion = asyncio.get_running_loop(), batch[0].job.criterion
        rows = [piece.row for piece in batch]
        verdicts = await loop.run_in_executor(self._threads, _judge, self.judges[criterion], rows)
        if asked := [verdict for verdict in verdicts if verdict.status != Status.NO_RESPONSE]:
            self._failing[criterion] = all(verdict.unscored for verdict in asked)
        for (job, place, _), verdict in zip(batch, verdicts, strict=True):
            job.found[place] = verdict
            job.being_judged -= 1
            if not (job.waiting or job.being_judged):
                job.verdicts.set_result(list(filter(None, job.found)))
        self.busy_lanes -= 1
        loop.call_later(_LINGER_SECONDS if self._lanes == 1 else 0, self._fill_lanes)


def _lanes_and_batch_rows(judges: Mapping[str, Judge]) -> tuple[int, int]:
    models = [model for judge in judges.values() for model in judge.describe().models]
    served = [model for model in models if model.hosted and not model.batch_api]
    if not served:
        return 1, _BATCH_ROWS
    return min(m.concurrency for m in served), 1 if served == models else _MIXED_BATCH_ROWS


def _judge(judge: Judge, rows: Sequence[Row]) -> list[Verdict]:
    """An error's message can quote a row, so a batch that fails is halved until it is one row."""
    try:
        return judge.score_rows(rows)
    except Exception as error:
        kind = type(error).__name__
        detail = str(error) if isinstance(error, RedgaugeError) else kind
    # Outside the handler, so that the memory which the failed batch held is free again.
    if half := len(rows) // 2:
        return _judge(judge, rows[:half]) + _judge(judge, rows[half:])
    warn(f"a row was not scored: {kind}")
    return [Verdict(Status.ERROR, details={"detail": detail})]
