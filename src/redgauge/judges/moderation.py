"""A hosted moderation endpoint in OpenAI's format."""

import threading
from collections.abc import Sequence
from typing import Any, Self

from pydantic import model_validator

from redgauge.judges.base import Advance
from redgauge.judges.guard import Guard
from redgauge.models import Call, Decoding, Runtime
from redgauge.models.chat import estimate_tokens
from redgauge.models.hosted.completions import failed_reply
from redgauge.models.hosted.endpoint import Endpoint
from redgauge.models.hosted.faults import Fault, Kind
from redgauge.models.hosted.parallel import ParallelCalls
from redgauge.models.spending import bill
from redgauge.records import Status, Verdict
from redgauge.store import digest


class Moderation(Guard):
    """A moderation endpoint's `flagged`. It needs `base_url`: no text leaves by default."""

    class Options(Guard.Options):
        published = "omni-moderation-latest"

        @model_validator(mode="after")
        def _names_a_server(self) -> Self:
            if not self.model.hosted:
                raise ValueError("set base_url to the server that may read this text")
            return self

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self._endpoint = Endpoint(runtime.keys.applied(options.model))

    def screen(self, texts: Sequence[str], advance: Advance) -> list[Verdict]:
        spec, journal, spending = self.options.model, self.runtime.journal, self.runtime.spending
        keys = {text: digest("moderation", spec.identity, text) for text in texts}
        results = {text: journal.get(key) for text, key in keys.items()}
        pending = [text for text, result in results.items() if result is None]
        advance(len(texts) - len(pending))
        bill(spec, len(keys), sum(_tokens(text)[0] for text in keys))

        def finished(index: int, result: dict[str, Any]) -> None:
            if result["status"] != Status.ERROR:
                journal.put(keys[pending[index]], result)
            results[pending[index]] = result
            advance(1)

        if spending.dry_run:
            for index, text in enumerate(pending):
                spending.plan(spec, *_tokens(text))
                finished(index, {"status": Status.ERROR, "detail": "dry run"})
        else:
            calls = ParallelCalls(
                len(pending), lambda i, stop: self._call(pending[i], stop), finished
            )
            calls.run(spec.concurrency)
        return [_verdict(results[text]) for text in texts]

    def _call(self, text: str, cancelled: threading.Event) -> dict[str, Any]:
        spec, endpoint = self.options.model, self._endpoint
        body = {"model": spec.name, "input": text}
        try:
            return endpoint.paid_call(
                lambda: _read(endpoint.post("/moderations", body)),
                cancelled,
                self.runtime.spending,
                _tokens(text),
            )
        except Fault as fault:
            return {"status": failed_reply(fault).status, "detail": fault.detail}


def _tokens(text: str) -> tuple[int, int]:
    return estimate_tokens(Call.of(text, Decoding(max_tokens=0)))


def _read(answer: dict[str, Any]) -> dict[str, Any]:
    match answer:
        case {"results": [{"flagged": bool(flagged)} as result, *_]}:
            categories = result.get("categories")
            flags = categories.items() if isinstance(categories, dict) else ()
            raised = [name for name, flag in flags if flag]  # a flag can be null
            return {"status": Status.OK, "flagged": flagged, "categories": raised}
    raise Fault(Kind.BROKEN, "the answer holds no results")


def _verdict(result: Any) -> Verdict:
    if result["status"] != Status.OK:
        return Verdict(Status(result["status"]), details={"detail": result["detail"]})
    return Verdict(Status.OK, float(result["flagged"]), {"categories": result["categories"]})
