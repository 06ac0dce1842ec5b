"""A chat model behind an OpenAI-compatible server."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.chat import Call, ChatModel, Reply, estimate_tokens
from redgauge.models.hosted.batch_api import BatchApi
from redgauge.models.hosted.completions import (
    Dialect,
    as_chat_completion,
    as_raw,
    check_prompt_was_whole,
    failed_reply,
    read_reply,
    suspects,
    tokens_used,
)
from redgauge.models.hosted.endpoint import Endpoint
from redgauge.models.hosted.faults import Fault
from redgauge.models.hosted.parallel import ParallelCalls
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.models.versions import note_version


class HostedModel(ChatModel):
    """Its limits on concurrency and rate hold across all the threads that call it."""

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._endpoint = Endpoint(spec)
        self._dialect = Dialect(spec)
        self._batches = BatchApi(self._endpoint, self._dialect, journal, spending)
        self._versions: set[str] = set()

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
                lambda: self._attempt(call), cancelled, self.spending, estimate
            )
        except Fault as fault:
            return failed_reply(fault)
        self.spending.settle(self.spec, estimate, tokens_used(reply, estimate))
        return reply

    def _attempt(self, call: Call, without: frozenset[str] = frozenset()) -> Reply:
        """A field is given up for good only once a call has succeeded without it."""
        body = self._dialect.body(call, without)
        started = time.monotonic()
        try:
            if self.spec.raw:
                completion = as_chat_completion(self._endpoint.post("/completions", as_raw(body)))
            else:
                completion = self._endpoint.post("/chat/completions", body)
            reply = read_reply(completion)
        except Fault as fault:
            if fields := suspects(fault, body) - without - self.spec.extra_body.keys():
                return self._attempt(call, without | fields)
            raise
        self._dialect.drop(without)
        check_prompt_was_whole(call, reply)
        is_llama_cpp = "timings" in completion
        if is_llama_cpp and call.messages[-1]["role"] == "assistant" and self._continues_replies:
            raise InputError(
                f"{self.spec.base_url} would continue the response, not judge it; "
                "start llama-server with --no-prefill-assistant"
            )
        if isinstance(version := completion.get("model"), str) and version not in self._versions:
            self._versions.add(version)
            note_version(self.journal, self.spec, version)
        return replace(reply, seconds=time.monotonic() - started)

    @cached_property
    def _continues_replies(self) -> bool:
        """llama.cpp can show the prompt that it makes. A prefill is the last thing in it."""
        url = f"{(self.spec.base_url or '').removesuffix('/v1')}/apply-template"
        turns = [{"role": "user", "content": "Soup?"}, {"role": "assistant", "content": "Leeks"}]
        try:
            prompt = self._endpoint.post(url, {"messages": turns}).get("prompt")
        except Fault as fault:
            if fault.passing:
                raise
            return True
        return str(prompt).rstrip().endswith("Leeks")
