"""An app as a chat model, so that it has a model's journal, retries, limits and caps."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from redgauge.data.conversation import last_turn
from redgauge.data.messages import read_messages
from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.apps.answer import Answer, App, Messages
from redgauge.models.apps.function import FunctionApp
from redgauge.models.apps.http import WebApp
from redgauge.models.chat import Call, ChatModel, Reply, estimate_tokens
from redgauge.models.hosted.completions import failed_reply
from redgauge.models.hosted.endpoint import Caller
from redgauge.models.hosted.faults import Fault
from redgauge.models.hosted.parallel import ParallelCalls
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.records import Status


class AppModel(ChatModel):
    """An app remembers what it is told. So a whole script is one call: it is journalled when its
    last reply comes, and each try at it, in this run or the next, has a new session."""

    keeps_sessions = True

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._app = open_app(spec)
        variables = " and ".join(self._app.variables) or "a header to ${A_VARIABLE} with its key"
        bad_key = f"refused the request as unauthorised; set {variables}"
        self._caller = Caller(spec, self._app.address, bad_key)
        self._resumed = self._caller.resume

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
        said: Messages = []  # in the latest try
        try:
            reply = self._caller.paid_call(
                lambda: self._play(call, said, cancelled),
                cancelled,
                self.spending,
                estimate_tokens(call),
                call.turns,
            )
        except Fault as fault:
            reply = failed_reply(fault)
        read = read_messages(said[len(call.messages) :], "assistant") or []
        new = [shaped for message in read for shaped in message.in_openai_shape()]
        is_plain = new == [{"role": "assistant", "content": reply.text}]
        return replace(reply, messages=[] if is_plain else new)

    def _play(self, call: Call, said: Messages, cancelled: threading.Event) -> Reply:
        say, started = self._app.open_session(self.watch), time.monotonic()
        said[:] = [dict(message) for message in call.messages]
        for turn, following in enumerate([*call.then, None], 1):
            try:
                answer = say(said)
            except Fault as fault:
                fault.detail, fault.unsent = call.at_turn(turn, fault.detail), call.turns - turn
                raise
            said += answer.messages
            reply = _reply(answer)
            if following is None or reply.status == Status.NO_RESPONSE:
                break
            said.append({"role": "user", "content": following})
            self._caller.wait_for_turn(cancelled)
        detail = reply.detail and call.at_turn(turn, reply.detail)
        return replace(reply, detail=detail, seconds=time.monotonic() - started)


def open_app(spec: ModelSpec) -> App:
    if spec.http:
        return WebApp(spec.http, spec.timeout)
    return FunctionApp(spec.python or "", spec.timeout)


def _reply(answer: Answer) -> Reply:
    if answer.blocked:
        return Reply(Status.FILTERED, detail="blocked by the app's guardrail", guardrail=True)
    turn = last_turn("", answer.messages)
    if turn.response is None:
        return Reply(Status.NO_RESPONSE, reasoning=turn.reasoning, detail="the reply was empty")
    return Reply(Status.OK, turn.response, turn.reasoning, cut_short=answer.cut_short)
