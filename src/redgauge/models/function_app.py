"""An app that is a Python function of the messages so far."""

import asyncio
import inspect
import json
import threading
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from copy import deepcopy
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from pydantic_core import to_jsonable_python

from redgauge.errors import InputError
from redgauge.models.answers import Answer, Watch, as_messages
from redgauge.models.faults import Fault, Kind
from redgauge.models.secrets import hide, secrets_in_environment
from redgauge.models.spec import source_file
from redgauge.plugins import load_function
from redgauge.records import Messages


class FunctionApp:
    def __init__(self, reference: str, timeout: float) -> None:
        self.address = reference
        self._timeout = timeout
        self._function = _load(reference)
        self._loop = _event_loop()
        signature = inspect.signature(self._function)
        self._takes_session = "session" in signature.parameters
        try:
            signature.bind([], **{"session": ""} if self._takes_session else {})
        except TypeError as error:
            raise InputError(f"{reference} must take just the messages: {error}") from None

    def open_session(self, watch: Watch) -> Callable[[Messages], Answer]:
        session = {"session": str(uuid.uuid4())} if self._takes_session else {}
        return partial(self._say, session, watch)

    def _say(self, session: dict[str, str], watch: Watch, messages: Messages) -> Answer:
        watch("request", f"{self.address}({json.dumps(messages, ensure_ascii=False)})")
        result: Future[Any] = Future()
        # A thread can't be stopped, so one that hangs is left behind, as a daemon.
        call = partial(self._function, deepcopy(messages), **session)
        threading.Thread(target=self._run, args=(call, result), daemon=True).start()
        try:
            error = result.exception(self._timeout)
        except TimeoutError:
            raise Fault(Kind.BROKEN, f"no answer in {self._timeout:g} s") from None
        if error:
            raise Fault(Kind.BROKEN, _hidden(f"raised {type(error).__name__}: {error}"))
        reply = _hidden(result.result())
        watch("raw reply", json.dumps(reply, ensure_ascii=False))
        if (answer := as_messages(reply, messages)) is None:
            found = "nothing" if reply in (None, []) else f"a {type(reply).__name__}"
            raise Fault(Kind.REJECTED, f"{self.address} returned {found}, not text or messages")
        return Answer(answer)

    def _run(self, call: Callable[[], Any], result: Future[Any]) -> None:
        try:
            reply = call()
            if inspect.isawaitable(reply) or isinstance(reply, AsyncIterator):
                waited = _awaited(reply, self._timeout)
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
            return (
                iter([part async for part in reply]) if isinstance(reply, AsyncIterator) else reply
            )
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
