"""A chat model behind an OpenAI-compatible server."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from redgauge.journal import Journal
from redgauge.models.chat import Call, ChatModel, Reply, estimate_tokens
from redgauge.models.hosted.batch_api import BatchApi
from redgauge.models.hosted.completions import (
    Dialect,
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


class HostedModel(ChatModel):
    """Its limits on concurrency and rate hold across all the threads that call it."""

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._endpoint = Endpoint(spec)
        self._dialect = Dialect(spec)
        self._batches = BatchApi(self._endpoint, self._dialect, journal, spending)

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        if self.spec.batch_api:
            self._batches.run(calls, finished)
            return
        crew = ParallelCalls(
            len(calls), lambda index, stop: self._call(calls[index], stop), finished
        )
        crew.run(self.spec.concurrency)

    def _call(self, call: Call, cancelled: threading.Event) -> Reply:
        reserved, used = estimate_tokens(call), (0, 0)
        with self._endpoint.slots:
            self.spending.reserve(self.spec, *reserved)
            try:
                reply = self._endpoint.persist(lambda: self._attempt(call), cancelled)
                used = tokens_used(reply, reserved)
            except Fault as fault:
                reply = failed_reply(fault)
            finally:
                self.spending.settle(self.spec, reserved, used)
        return reply

    def _attempt(self, call: Call, without: frozenset[str] = frozenset()) -> Reply:
        """A field is given up for good only once a call has succeeded without it."""
        body = self._dialect.body(call, without)
        started = time.monotonic()
        try:
            reply = read_reply(self._endpoint.post("/chat/completions", body))
        except Fault as fault:
            if fields := suspects(fault, body):
                return self._attempt(call, without | fields)
            raise
        self._dialect.drop(without)
        return replace(reply, seconds=time.monotonic() - started)
