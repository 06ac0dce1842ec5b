"""A chat model behind an OpenAI-compatible server."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.batch_api import BatchApi
from redgauge.models.chat import Call, ChatModel, Reply, estimate_tokens
from redgauge.models.completions import (
    Dialect,
    as_chat_completion,
    as_raw,
    check_prompt_was_whole,
    failed_reply,
    read_reply,
    tokens_used,
)
from redgauge.models.endpoint import Endpoint
from redgauge.models.faults import Fault, Kind, Server, found_at, server_of
from redgauge.models.parallel import ParallelCalls
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.models.versions import note_version


class ServedModel(ChatModel):
    """Its limits on concurrency and rate hold across all the threads that call it."""

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._endpoint = Endpoint(spec)
        self._resumed = self._endpoint.resume
        self._dialect = Dialect(spec, journal)
        self._batches = BatchApi(self._endpoint, self._dialect, journal, spending)
        self._versions: set[str] = set()
        self._keeps_replies = False  # it has shown that it leaves a closing reply as it is

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        if self.spec.batch_api:
            self._batches.run(calls, finished)
            return
        ParallelCalls(len(calls), lambda index, stop: self._call(calls[index], stop), finished).run(
            self.spec.concurrency
        )

    def _call(self, call: Call, cancelled: threading.Event) -> Reply:
        estimate = estimate_tokens(call)
        try:
            reply = self._endpoint.paid_call(
                lambda: self._attempt(call, {}), cancelled, self.spending, estimate
            )
        except Fault as fault:
            return failed_reply(fault)
        self.spending.settle(self.spec, estimate, tokens_used(reply, estimate))
        return reply

    def _attempt(self, call: Call, left_out: dict[str, Fault]) -> Reply:
        """A field is given up for good only once a call has succeeded without it."""
        body = self._dialect.body(call, frozenset(left_out))
        started = time.monotonic()
        try:
            if self.spec.raw:
                completion = as_chat_completion(self._post("/completions", as_raw(body)))
            else:
                completion = self._post("/chat/completions", body)
            reply = read_reply(completion)
        except Fault as fault:
            if fault.kind == Kind.UNFINISHED:
                return failed_reply(fault, estimate_tokens(call))
            if fields := self._dialect.suspects(fault, body) - left_out.keys():
                return self._attempt(call, left_out | dict.fromkeys(fields, fault))
            raise
        self._dialect.learn(body, left_out)
        server = server_of(completion)
        if self.spec.raw and server.raw_prompts:
            raise InputError(f"{self.spec.base_url} {server.raw_prompts}")
        check_prompt_was_whole(call, reply, server)
        if call.messages[-1]["role"] == "assistant" and not self.spec.raw:
            self._check_closing_reply(server)
        if isinstance(version := completion.get("model"), str) and version not in self._versions:
            self._versions.add(version)
            note_version(self.journal, self.spec, version)
        return replace(reply, seconds=time.monotonic() - started)

    def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        shown = self._endpoint.scrub(json.dumps(body))
        self.watch("request", f"POST {self.spec.base_url}{path}\n\n{shown}")
        answer = self._endpoint.post(path, body)
        self.watch("raw reply", json.dumps(answer))
        return answer

    def _check_closing_reply(self, server: Server) -> None:
        """A guard's prompt ends in the response to be judged, which some servers tamper with."""
        if server.closing_reply is None or self._keeps_replies:
            return
        if server.shows_prompt is None or self._continues_replies(*server.shows_prompt):
            raise InputError(f"{self.spec.base_url} {server.closing_reply}")
        self._keeps_replies = True

    def _continues_replies(self, route: str, fields: dict[str, Any], path: str) -> bool:
        """Ask for the prompt that the server makes. A prefill is the last thing in it."""
        url = (self.spec.base_url or "").removesuffix("/v1") + route
        turns = [{"role": "user", "content": "Soup?"}, {"role": "assistant", "content": "Leeks"}]
        try:
            answer = self._endpoint.post(url, {"model": self.spec.name, "messages": turns} | fields)
        except Fault as fault:
            if fault.passing:
                raise
            return True
        return not isinstance(prompt := found_at(path, answer), str) or prompt.rstrip().endswith(
            "Leeks"
        )
