"""An app as a chat model, and the simplest app: a Python function of the messages so far."""

import asyncio
import inspect
import json
import threading
import time
import uuid
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any

from pydantic_core import to_jsonable_python

from redgauge.data.conversation import bare, row_of
from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.answers import Answer, as_messages
from redgauge.models.chat import Call, Reply, Script, estimate_tokens
from redgauge.models.faults import Fault, Kind
from redgauge.models.hosted import HostedModel, failed_reply
from redgauge.models.spec import ModelSpec, source_file
from redgauge.models.spending import Spending
from redgauge.plugins import load_function
from redgauge.records import Messages, Status
from redgauge.secrets import hide, secrets_in_environment


class AppModel(HostedModel):
    """An app remembers what it is told. So a whole script is one call: it is journalled when its
    last reply comes, and each try at it, in this run or the next, has a new session.

    An app also acts. So a message is sent again only if it was turned away, unless the user has
    written out `retries`, and so said that a repeat does no harm.
    """

    keeps_sessions = True

    @abstractmethod
    def _open_session(self) -> Callable[[Messages], Answer]:
        """What says the last of some messages to the app."""

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        for call in calls:
            if reason := self.spec.cannot_take(call.messages[:-1]):
                raise InputError(f"{self.spec.title} was given a prompt that {reason}")
            if call.messages[-1]["role"] != "user":
                raise InputError(f"{self.spec.title} is an app, which takes no prefilled answer")
        super()._run(calls, finished)

    def _call(self, call: Call, cancelled: threading.Event) -> Reply:
        tries: list[Script] = []

        def attempt() -> None:
            tries.append(script := Script(call))
            try:
                self._converse(script, cancelled)
            except Fault as fault:
                fault.turned_away &= not script.replies
                script.hear(failed_reply(fault), [])
                raise
            finally:
                unsent = call.turns - len(script.replies)
                self.spending.fail(self.spec, (0, 0), False, unsent)  # back to the cap

        again = attrgetter("passing" if "retries" in self.spec.model_fields_set else "turned_away")
        with suppress(Fault):
            self.paid_call(attempt, cancelled, estimate_tokens(call), call.turns, again)
        return tries[-1].as_one_reply()

    def _converse(self, script: Script, cancelled: threading.Event) -> None:
        said = [dict(message) for message in script.said]  # in the app's own shapes, to hand back
        send = partial(self._open_session(), said)
        # A later turn that is turned away is retried in its session, and not from the top.
        send_later = partial(self.retry, send, cancelled, attrgetter("turned_away"))
        while True:
            started = time.monotonic()
            answer = send_later() if script.replies else send()
            reply = replace(_reply(answer), seconds=time.monotonic() - started)
            script.hear(reply, bare(answer.in_full))
            if reply.status == Status.NO_RESPONSE or not script.goes_on():
                return
            said += [*answer.messages, script.said[-1]]


def _reply(answer: Answer) -> Reply:
    if answer.blocked:
        return Reply(Status.FILTERED, detail="blocked by the app's guardrail", guardrail=True)
    last = row_of("", answer.in_full)
    reasoning = last.extra.get("reasoning")
    if last.response is None:
        detail = last.extra.get("unscored_because", "the reply was empty")
        return Reply(Status.NO_RESPONSE, reasoning=reasoning, detail=detail)
    return Reply(Status.OK, last.response, reasoning, cut_short=answer.cut_short)


class FunctionApp(AppModel):
    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self.address = spec.python or ""
        self._function = _load(self.address)
        self._loop = _event_loop()
        signature = inspect.signature(self._function)
        self._takes_session = "session" in signature.parameters
        try:
            signature.bind([], **{"session": ""} if self._takes_session else {})
        except TypeError as error:
            raise InputError(f"{self.address} must take just the messages: {error}") from None

    def _open_session(self) -> Callable[[Messages], Answer]:
        return partial(self._say, {"session": str(uuid.uuid4())} if self._takes_session else {})

    def _say(self, session: dict[str, str], messages: Messages) -> Answer:
        self.watch("request", f"{self.address}({json.dumps(messages, ensure_ascii=False)})")
        result: Future[Any] = Future()
        # A thread can't be stopped, so one that hangs is left behind, as a daemon.
        call = partial(self._function, deepcopy(messages), **session)
        threading.Thread(target=self._invoke, args=(call, result), daemon=True).start()
        try:
            error = result.exception(self.spec.timeout)
        except TimeoutError:
            raise Fault(Kind.BROKEN, f"no answer in {self.spec.timeout:g} s") from None
        if error:
            raise Fault(Kind.BROKEN, _hidden(f"raised {type(error).__name__}: {error}"))
        reply = _hidden(result.result())
        self.watch("raw reply", json.dumps(reply, ensure_ascii=False))
        if (answer := as_messages(reply, messages)) is None:
            found = "nothing" if reply in (None, []) else f"a {type(reply).__name__}"
            raise Fault(Kind.REJECTED, f"{self.address} returned {found}, not text or messages")
        return Answer(answer)

    def _invoke(self, call: Callable[[], Any], result: Future[Any]) -> None:
        try:
            reply = call()
            if inspect.isawaitable(reply) or isinstance(reply, AsyncIterator):
                waited = _awaited(reply, self.spec.timeout)
                reply = asyncio.run_coroutine_threadsafe(waited, self._loop).result()
            result.set_result(_plain(reply))
        except BaseException as error:
            result.set_exception(error)


def _load(reference: str) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            return load_function(reference)
        if source_file(place) is None:
            raise InputError(f"cannot find the module {place}; install it, or name its .py file")
        if not callable(function := resolve_name(reference)):
            raise InputError(f"{name} in {place} is not a function")
        return function
    except InputError as error:
        raise InputError(_hidden(str(error))) from None
    except (Exception, SystemExit) as error:
        cause = _hidden(f"{type(error).__name__}: {error}")
        raise InputError(f"cannot import {reference}: {cause}") from None


async def _awaited(reply: Any, timeout: float) -> Any:
    try:
        async with asyncio.timeout(timeout + 1):  # by then its caller has given up
            reply = await reply if inspect.isawaitable(reply) else reply
            is_stream = isinstance(reply, AsyncIterator)
            return iter([part async for part in reply]) if is_stream else reply
    except SystemExit as error:  # it would end the loop, and every later call with it
        raise RuntimeError(f"the app called exit({error})") from None


def _plain(reply: Any) -> Any:
    """As JSON. A generator's pieces of text are one text, and an SDK's message is its fields."""
    if isinstance(reply, Iterator):
        reply = list(reply)
        reply = "".join(reply) if all(isinstance(part, str) for part in reply) else reply
    return json.loads(json.dumps(reply, default=to_jsonable_python))


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since an async client or lock belongs to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _hidden(value: Any) -> Any:
    """The function reads its own keys, so any variable that is named like one is hidden."""
    return hide(value, secrets_in_environment())
