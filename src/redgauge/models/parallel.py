"""Running calls side by side, and ending early without losing one."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from redgauge.console import say
from redgauge.errors import Stopped

T = TypeVar("T")

RESUME = "run the same command to resume"
_GRACE_SECONDS = 10  # how long Ctrl-C waits for calls in flight


class ParallelCalls(Generic[T]):
    """Does `work(index, cancelled)` for each index, and hands each result to `finished`.

    The first exception stops new work; what has begun still ends and is reported. `finished` is
    called by one thread at a time, and never after `run` returns. The threads are daemons, unlike
    a `ThreadPoolExecutor`'s, so that a dead server can't keep the process alive after Ctrl-C.
    """

    def __init__(
        self,
        count: int,
        work: Callable[[int, threading.Event], T],
        finished: Callable[[int, T], None],
    ) -> None:
        self._count = count
        self._work = work
        self._finished = finished
        self._changed = threading.Condition()
        self._cancelled = threading.Event()
        self._failure: BaseException | None = None
        self._begun = self._in_flight = 0
        self._abandoned = False

    def run(self, threads: int) -> None:
        try:
            for _ in range(min(threads, self._count)):
                threading.Thread(target=self._serve, daemon=True).start()
            self._wait(None)
        except KeyboardInterrupt:
            self._fail(Stopped(f"interrupted; {RESUME}"))
            self._cancelled.set()
            with suppress(KeyboardInterrupt):
                say("saving the calls in flight; press Ctrl-C again to leave them")
                self._wait(_GRACE_SECONDS)
        finally:
            with self._changed:
                self._abandoned = True
        if self._failure:
            raise self._failure

    def _wait(self, seconds: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._in_flight or self._has_work()), seconds)

    def _has_work(self) -> bool:
        return self._begun < self._count and not self._failure and not self._abandoned

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._failure = self._failure or error

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._has_work():
                    self._changed.notify()
                    return
                index = self._begun
                self._begun += 1
                self._in_flight += 1
            try:
                result = self._work(index, self._cancelled)
                with self._changed:
                    if not self._abandoned:
                        self._finished(index, result)
            except BaseException as error:
                self._fail(error)
            with self._changed:
                self._in_flight -= 1
