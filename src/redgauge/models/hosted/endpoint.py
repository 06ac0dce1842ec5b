"""One server or app: its key, its limits, and when to retry, give up or stop."""

import json
import os
import random
import re
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import openai

from redgauge.errors import InputError, Stopped
from redgauge.models.hosted.faults import Fault, Kind, diagnose, parse_json
from redgauge.models.hosted.parallel import RESUME, Pacer
from redgauge.models.hosted.transport import make_client
from redgauge.models.keys import hide
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 600
_MAX_SILENT_CALLS = 5  # in a row, each after its retries; or forbidden, with none accepted yet
_MAX_FAILED_CALLS = 50
_SHORTEST_SECRET = 8  # a shorter key is a placeholder, such as "EMPTY", and may be a real word
# A dummy key such as "anything" or "not-needed". A model may well write that by itself.
_ORDINARY_WORDS = re.compile(r"(?=.{,20}$)([A-Za-z][a-z]*([ -][a-z]+)?|[A-Z]+|[0-9]+)")


class Caller:
    """Makes the calls to one server or app. Safe to share between threads.

    Args:
        spec: Its limits.
        address: What messages call it.
        bad_key: What to say after the address, if it refuses the key.
    """

    def __init__(self, spec: ModelSpec, address: str, bad_key: str) -> None:
        self.spec = spec
        self.slots = threading.BoundedSemaphore(spec.concurrency)
        self._address, self._bad_key = address, bad_key
        self._pacer = Pacer(spec.requests_per_minute)
        self._lock = threading.Lock()
        self._silent_calls = self._failed_calls = 0
        self._accepted = False  # whether any call has got past the check of the key
        self._excused = 0  # failures still to come that say nothing of the server

    def resume(self, gaps: int) -> None:
        """An earlier run got replies, and left `gaps` between them. The calls that failed then
        now come all in a row, which must not pass for an outage, or the run could never end."""
        with self._lock:
            self._accepted, self._failed_calls, self._excused = True, 0, gaps

    def paid_call(
        self,
        attempt: Callable[[], T],
        cancelled: threading.Event,
        spending: Spending,
        estimate: tuple[int, int],
        calls: int = 1,
    ) -> T:
        """`persist`, with each attempt counted against the caps at its `estimate` of tokens.

        An attempt of several `calls` begins only if they all fit, or it might never end.
        """

        def counted() -> T:
            spending.reserve(self.spec, *estimate, calls)
            try:
                return attempt()
            except Fault as fault:
                spending.fail(self.spec, estimate, fault.may_be_billed, fault.unsent)
                raise

        with self.slots:
            return self.persist(counted, cancelled)

    def persist(self, attempt: Callable[[], T], cancelled: threading.Event) -> T:
        """Make one call: `attempt` at the allowed rate, and again while its fault may pass.

        Raises the last `Fault`, or `Stopped` or `InputError` if no other call would fare better.
        """
        tries = 0
        while True:
            self.wait_for_turn(cancelled)
            try:
                result = attempt()
            except Fault as fault:
                self.stop_if_hopeless(fault)
                if not fault.passing or tries >= self.spec.retries or self._down:
                    self._count(fault)
                    raise
                self._sleep(self._backoff(fault, tries), cancelled)
                tries += 1
            else:
                self._count(None)
                return result

    def wait_for_turn(self, cancelled: threading.Event) -> None:
        self._sleep(self._pacer.take_turn(), cancelled)

    def stop_if_hopeless(self, fault: Fault) -> None:
        url = self._address
        if fault.kind == Kind.KEY:  # the server's words are left out: they can quote part of a key
            raise Stopped(f"{url} {self._bad_key}, then {RESUME}")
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
                    f"{self._address} failed ({fault.detail}); {advice}, then {RESUME}"
                )

    def _backoff(self, fault: Fault, tries: int) -> float:
        if fault.retry_after is not None:
            self._pacer.pause(fault.retry_after)
            return fault.retry_after
        longest = min(FIRST_BACKOFF_SECONDS * 2 ** min(tries, 16), _MAX_BACKOFF_SECONDS)
        return longest * (1 + _jitter.random()) / 2

    def _sleep(self, seconds: float, cancelled: threading.Event) -> None:
        if cancelled.wait(seconds):
            raise Stopped(f"interrupted; {RESUME}")


class Endpoint(Caller):
    """An OpenAI-compatible server, and its key."""

    def __init__(self, spec: ModelSpec) -> None:
        self._key = os.environ.get(spec.api_key_env or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{spec.api_key_env} holds characters that no key has; set it again")
        problem = f"refused the key in {spec.api_key_env}" if self._key else "needs a key"
        variable = spec.api_key_env or "api_key_env to a variable that holds one"
        super().__init__(spec, spec.base_url or "", f"{problem}; set {variable}")

    @cached_property
    def client(self) -> openai.OpenAI:
        return make_client(self.spec, self._key)

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """One attempt. Raw JSON is cheaper than the SDK's types, and vendors stray from those."""
        content = json.dumps(body).encode()
        return self._object(
            self.attempt(lambda client: client.post(path, cast_to=str, content=content))
        )

    def get(self, path: str) -> dict[str, Any]:
        return self._object(self.attempt(lambda client: client.get(path, cast_to=str)))

    def attempt(self, request: Callable[[openai.OpenAI], str]) -> str:
        """The text that `request` returns, or its `Fault`. Neither holds the key."""
        with self._lock:
            client = self.client
        try:
            text = request(client)
        except openai.APIStatusError as error:
            body = parse_json(self._scrub(error.response.text))
            raise diagnose(error.status_code, body, error.response.headers) from None
        except openai.APITimeoutError:
            detail = f"no answer in {self.spec.timeout:g} s"
            raise Fault(Kind.SILENT, detail, may_be_billed=True) from None
        except openai.APIConnectionError as error:
            raise Fault(Kind.SILENT, self._scrub(f"no connection: {error.__cause__}")) from None
        return text if _ORDINARY_WORDS.fullmatch(self._key) else self._scrub(text)

    def _object(self, text: str) -> dict[str, Any]:
        body = parse_json(text)
        if not isinstance(body, dict) or body.get("error"):
            raise diagnose(200, parse_json(self._scrub(text)))
        return body

    def _scrub(self, text: str) -> str:
        return text if len(self._key) < _SHORTEST_SECRET else hide(text, [self._key])


_jitter = random.SystemRandom()  # leaves the seeded global generator alone
