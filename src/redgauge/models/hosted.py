"""What a server and an app have in common: limits, and when to retry, give up or stop."""

import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import tenacity

from redgauge.errors import InputError, Stopped
from redgauge.journal import Journal
from redgauge.models.chat import RESUME, Call, ChatModel, Reply, in_parallel
from redgauge.models.faults import Fault, Kind
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.records import Status

T = TypeVar("T")
Again = Callable[[Fault], bool]  # whether to try once more after this fault

FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 600
_MAX_SILENT_CALLS = 5  # in a row, each after its retries; or forbidden, with none accepted yet
_MAX_FAILED_CALLS = 50
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_if_passing: Again = attrgetter("passing")


class HostedModel(ChatModel):
    """Its limits on concurrency and rate hold across all the threads that call it."""

    address: str  # what messages call it
    bad_key: str  # what to say after that, if it refuses the key

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._slots = threading.BoundedSemaphore(spec.concurrency)
        self._gap = 60 / spec.requests_per_minute if spec.requests_per_minute else 0.0
        self._next_turn = 0.0
        self._lock = threading.Lock()
        self._silent_calls = self._failed_calls = 0
        self._accepted = False  # whether any call has got past the check of the key
        self._excused = 0  # failures still to come that say nothing of the server

    @abstractmethod
    def _call(self, call: Call, cancelled: threading.Event) -> Reply:
        """Make one call, through `paid_call`."""

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        in_parallel(calls, self._call, finished, self.spec.concurrency)

    def _resumed(self, gaps: int) -> None:
        """The calls that failed in the earlier run now come all in a row. That must not pass for
        an outage, or the run could never end."""
        with self._lock:
            self._accepted, self._failed_calls, self._excused = True, 0, gaps

    def paid_call(
        self,
        attempt: Callable[[], T],
        cancelled: threading.Event,
        estimate: tuple[int, int],
        calls: int = 1,
        again: Again = _if_passing,
    ) -> T:
        """`retry`, with each attempt counted against the caps at its `estimate` of tokens.

        An attempt of several `calls` begins only if they all fit, or it might never end. It raises
        `Stopped` if too many in a row have failed.
        """

        def counted() -> T:
            self.spending.reserve(self.spec, *estimate, calls)
            try:
                return attempt()
            except Fault as fault:
                self.spending.fail(self.spec, estimate, fault.may_be_billed)
                raise

        with self._slots:
            try:
                result = self.retry(counted, cancelled, again)
            except Fault as fault:
                self._count(fault)
                raise
            self._count(None)
            return result

    def retry(
        self, attempt: Callable[[], T], cancelled: threading.Event, again: Again = _if_passing
    ) -> T:
        """`attempt` at the allowed rate, and once more for as long as `again` says so.

        Raises the last `Fault`, or `Stopped` or `InputError` if no other call would fare better.
        """

        def paced() -> T:
            self._sleep(self._take_turn(), cancelled)
            try:
                return attempt()
            except Fault as fault:
                self.stop_if_hopeless(fault)
                raise

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, Fault) and again(error) and not self._down
            ),
            stop=tenacity.stop_after_attempt(self.spec.retries + 1),
            wait=self._backoff,
            sleep=lambda seconds: self._sleep(seconds, cancelled),
            reraise=True,
        )(paced)

    def stop_if_hopeless(self, fault: Fault) -> None:
        url = self.address
        if fault.kind == Kind.KEY:  # the server's words are left out: they can quote part of a key
            raise Stopped(f"{url} {self.bad_key}, then {RESUME}")
        if fault.kind == Kind.QUOTA:
            raise Stopped(
                f"the quota at {url} is used up ({fault.detail}); add to it, then {RESUME}"
            )
        if fault.kind == Kind.NOT_FOUND:
            raise InputError(
                f"{url} does not serve {self.spec.name} ({fault.detail}); "
                "check the model's name, and base_url, which usually ends in /v1"
            )
        if (fault.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS:
            raise Stopped(f"{url} asks for a pause of {fault.retry_after:.0f} s; later, {RESUME}")

    @property
    def _down(self) -> bool:
        return self._silent_calls >= _MAX_SILENT_CALLS or self._failed_calls >= _MAX_FAILED_CALLS

    def _count(self, fault: Fault | None) -> None:
        with self._lock:
            if fault is None or fault.kind in (Kind.FILTERED, Kind.TOO_LONG):  # the server works
                self._silent_calls = self._failed_calls = 0
                self._accepted = True
                return
            shut_out = fault.kind == Kind.FORBIDDEN and not self._accepted
            silent = fault.kind == Kind.SILENT or shut_out
            self._silent_calls = self._silent_calls + 1 if silent else 0
            if self._excused and not silent:
                self._excused -= 1
            else:
                self._failed_calls += 1
            if self._down:
                advice = {
                    Kind.SILENT: "check that it is running, or raise timeout",
                    Kind.FORBIDDEN: "check what its key may do",
                    Kind.BUSY: "lower concurrency or requests_per_minute",
                }.get(fault.kind, "check the server and the model's settings")
                raise Stopped(
                    f"{max(self._failed_calls, self._silent_calls)} calls in a row to "
                    f"{self.address} failed ({fault.detail}); {advice}, then {RESUME}"
                )

    def _take_turn(self) -> float:
        """Claim the next of the evenly spaced turns, and return the seconds until it comes."""
        with self._lock:
            turn = max(now := time.monotonic(), self._next_turn)
            self._next_turn = turn + self._gap
            return turn - now

    def _backoff(self, state: tenacity.RetryCallState) -> float:
        """A pause that the server asks for holds back every other call too."""
        match state.outcome and state.outcome.exception():
            case Fault(retry_after=float(asked)):
                with self._lock:
                    self._next_turn = max(self._next_turn, time.monotonic() + asked)
                return asked
        first = FIRST_BACKOFF_SECONDS
        return tenacity.wait_random_exponential(first, _MAX_BACKOFF_SECONDS, min=first / 2)(state)

    def _sleep(self, seconds: float, cancelled: threading.Event) -> None:
        if cancelled.wait(seconds):
            raise Stopped(f"interrupted; {RESUME}")


def failed_reply(fault: Fault) -> Reply:
    status = Status.FILTERED if fault.kind == Kind.FILTERED else Status.ERROR
    return Reply(status, detail=fault.detail)


def make_http_client(
    url: str, timeout: float, before: Callable[[httpx2.Request], None] = lambda request: None
) -> httpx2.Client:
    """Text goes to the named host alone: not where it redirects, nor from loopback to a proxy."""

    def after(response: httpx2.Response) -> None:
        if deadline := response.request.extensions.get("deadline"):
            response.stream = _Timed(response.stream, deadline)

    return httpx2.Client(
        follow_redirects=False,
        trust_env=urlsplit(url).hostname not in LOOPBACK,
        timeout=httpx2.Timeout(timeout, connect=min(timeout, 10)),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        event_hooks={"request": [before], "response": [after]},
    )


def set_deadline(request: httpx2.Request, seconds: float) -> None:
    """Limit the time for the whole answer."""
    request.extensions["deadline"] = time.monotonic() + seconds


@dataclass
class _Timed(httpx2.SyncByteStream):
    """The client's timeout is for each read, so a reply that trickles in would never reach it."""

    _stream: Any
    _deadline: float

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("the reply took too long")
            yield chunk

    def close(self) -> None:
        self._stream.close()
