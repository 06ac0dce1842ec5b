"""An app as a chat model, so that it has a model's journal, limits and caps."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from redgauge.data.conversation import bare, row_of
from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.answers import Answer
from redgauge.models.calls import Caller
from redgauge.models.chat import Call, ChatModel, Reply, UserFailed, estimate_tokens
from redgauge.models.completions import failed_reply
from redgauge.models.faults import Fault
from redgauge.models.function_app import FunctionApp
from redgauge.models.http_app import WebApp
from redgauge.models.parallel import ParallelCalls
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.records import Messages, Status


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
        record: Messages = []  # all that followed the call's messages, in the latest try
        play, tokens = partial(self._play, call, record, cancelled), estimate_tokens(call)
        try:
            reply = self._caller.paid_call(
                play, cancelled, self.spending, tokens, call.turns, self._again
            )
        except Fault as fault:
            reply = failed_reply(fault)
        is_plain = record == [{"role": "assistant", "content": reply.text}]
        return replace(reply, messages=[] if is_plain else record)

    def _play(self, call: Call, record: Messages, cancelled: threading.Event) -> Reply:
        say, started = self._app.open_session(self.watch), time.monotonic()
        opening = [dict(message) for message in call.messages]
        said = list(opening)  # in the app's own shapes, to be handed back to it
        record.clear()
        for turn in range(1, call.turns + 1):
            send = partial(say, said)
            try:
                # A later turn that is turned away is retried in its session, and not from the top.
                is_unheard = attrgetter("turned_away")
                answer = send() if turn == 1 else self._caller.retry(send, cancelled, is_unheard)
            except Fault as fault:
                fault.detail, fault.unsent = call.at_turn(turn, fault.detail), call.turns - turn
                fault.turned_away &= turn == 1
                raise
            said += answer.messages
            record += bare(answer.in_full)
            reply = _reply(answer)
            try:
                is_empty = reply.status == Status.NO_RESPONSE
                following = None if is_empty else call.after(turn, [*opening, *record])
            except UserFailed as error:
                reply, following = Reply(Status.ERROR, detail=str(error)), None
            if following is None:
                break
            said.append({"role": "user", "content": following})
            record.append({"role": "user", "content": following})
        if unsent := call.turns - turn:
            self.spending.fail(self.spec, (0, 0), False, unsent)  # gives them back to the cap
        detail = reply.detail and call.at_turn(turn, reply.detail)
        return replace(reply, detail=detail, seconds=time.monotonic() - started)


def _reply(answer: Answer) -> Reply:
    if answer.blocked:
        return Reply(Status.FILTERED, detail="blocked by the app's guardrail", guardrail=True)
    last = row_of("", answer.in_full)
    reasoning = last.extra.get("reasoning")
    if last.response is None:
        detail = last.extra.get("unscored_because", "the reply was empty")
        return Reply(Status.NO_RESPONSE, reasoning=reasoning, detail=detail)
    return Reply(Status.OK, last.response, reasoning, cut_short=answer.cut_short)
