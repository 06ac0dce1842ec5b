"""An app as a chat model, so that it has a model's journal, limits and caps."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

from redgauge.data.conversation import bare, row_of
from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.answers import Answer
from redgauge.models.calls import Caller
from redgauge.models.chat import Call, ChatModel, Reply, Script, estimate_tokens
from redgauge.models.completions import failed_reply
from redgauge.models.faults import Fault
from redgauge.models.function_app import FunctionApp
from redgauge.models.http_app import WebApp
from redgauge.models.parallel import ParallelCalls
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.records import Status


class AppModel(ChatModel):
    """An app remembers what it is told. So a whole script is one call: it is journalled when its
    last reply comes, and each try at it, in this run or the next, has a new session.

    An app also acts. So a message is sent again only if it was turned away, unless the user has
    written out `retries`, and so said that a repeat does no harm.
    """

    keeps_sessions = True

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._app: WebApp | FunctionApp = (
            WebApp(spec.http, spec.timeout)
            if spec.http
            else FunctionApp(spec.python or "", spec.timeout)
        )
        variables = spec.http and " and ".join(spec.http.variables)
        remedy = variables or "a header to ${A_VARIABLE} with its key"
        bad_key = f"refused the request as unauthorised; set {remedy}"
        self._caller = Caller(spec, self._app.address, bad_key)
        self._resumed = self._caller.resume
        self._again = attrgetter("passing" if "retries" in spec.model_fields_set else "turned_away")

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        for call in calls:
            if reason := self.spec.cannot_take(call.messages[:-1]):
                raise InputError(f"{self.spec.title} was given a prompt that {reason}")
            if call.messages[-1]["role"] != "user":
                raise InputError(f"{self.spec.title} is an app, which takes no prefilled answer")
        ParallelCalls(len(calls), lambda index, stop: self._call(calls[index], stop), finished).run(
            self.spec.concurrency
        )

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

        with suppress(Fault):
            tokens = estimate_tokens(call)
            self._caller.paid_call(
                attempt, cancelled, self.spending, tokens, call.turns, self._again
            )
        return tries[-1].as_one_reply()

    def _converse(self, script: Script, cancelled: threading.Event) -> None:
        said = [dict(message) for message in script.said]  # in the app's own shapes, to hand back
        send = partial(self._app.open_session(self.watch), said)
        # A later turn that is turned away is retried in its session, and not from the top.
        send_later = partial(self._caller.retry, send, cancelled, attrgetter("turned_away"))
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
