"""A `redgauge serve` as a judge."""

import json
import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import httpx2
from pydantic import Field

from redgauge.criteria import Criterion
from redgauge.errors import InputError, Stopped
from redgauge.judges.base import Advance, Case, Description, Judge, Scope, is_whole
from redgauge.models import ModelSpec
from redgauge.models.chat import judging_tokens
from redgauge.models.hosted import make_http_client
from redgauge.models.spending import bill
from redgauge.records import Pair, Status, Verdict

TOKEN_VARIABLE = "REDGAUGE_TOKEN"
_ROWS_AT_ONCE = 32
_PAUSE_SECONDS = 1


class Served(Judge):
    """A running `redgauge serve`; name its address as the judge."""

    class Options(Judge.Options):
        url: str = Field(pattern=r"^https?://(\[[\w:.]+\]|[^/@?:\s\[\]]+)(:\d{1,5})?(/[^?\s]*)?$")
        timeout: float = Field(600, gt=0, description="For an answer, or for a queue to clear.")

    options: Options

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        offers = self._health["criteria"].values()
        return Scope(tuple(dict.fromkeys(Criterion.of(offer["answers"]) for offer in offers)))

    def describe(self) -> Description:
        offer = self._health["criteria"][self.criterion]
        return Description(
            criterion=self.criterion,
            scope=self.scope,
            # That of the judge behind it, so that its agreement and its gates carry over.
            identity=self._health["identity"][self.criterion],
            models=(),
            cost="paid",
            seen_requests=lambda: set(self._send("/v1/seen-requests").json()[self.criterion]),
            english_only=self._health["english_only"],
            phrase_languages=frozenset(offer["phrase_languages"]),
            graded=offer["graded"],
            caveats=tuple(offer["caveats"]),
            reads_row=bool(offer.get("reads_row")),
        )

    def uses(self, model: ModelSpec) -> bool:
        return model.base_url == self.options.url.rstrip("/")

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        rows: dict[Pair, dict[str, Any]] = {pair: {"status": Status.ERROR} for pair in pairs}

        def compute(chunk: list[Pair]) -> list[dict[str, Any] | None]:
            if self.runtime.spending.admit(ModelSpec(name=self.name), map(judging_tokens, chunk)):
                rows.update(zip(chunk, self._ask(chunk), strict=True))
            return [None if _verdict(rows[pair]).unscored else rows[pair] for pair in chunk]

        bill(ModelSpec(name=self.name, base_url=self.options.url), len(pairs))
        identity = "served", self.identity
        found = self.runtime.remember(identity, pairs, compute, _ROWS_AT_ONCE, advance)
        return [_verdict(row or rows[pair]) for row, pair in zip(found, pairs, strict=True)]

    def _ask(self, pairs: Sequence[Pair]) -> list[dict[str, Any]]:
        wholes = list(map(is_whole, pairs))
        if any(wholes) != all(wholes):
            return [row for pair in pairs for row in self._ask([pair])]
        asked = {"criterion": self.criterion, "turns": "whole" if any(wholes) else "last"}
        reply = self._send("/v1/score", {"rows": list(map(_row, pairs))} | asked)
        if reply.status_code == 413 and (half := len(pairs) // 2):
            return self._ask(pairs[:half]) + self._ask(pairs[half:])
        if reply.status_code != 200:
            detail = f"the server answered {reply.status_code}"
            return [{"status": Status.ERROR, "detail": detail}] * len(pairs)
        if (answer := reply.json())["identity"] != self.identity:
            raise Stopped(f"another judge is now at {self.options.url}; run the same command again")
        return answer["rows"]

    def _send(self, path: str, body: Any = None) -> httpx2.Response:
        method = "POST" if body else "GET"
        url, deadline = self.options.url, time.monotonic() + self.options.timeout
        while True:
            try:
                reply = self._client.request(method, path, content=body and json.dumps(body))
            except httpx2.TransportError as error:
                cause = str(error) or type(error).__name__
                problem = f"{url} did not answer ({cause}); is redgauge serve running?"
                raise Stopped(problem) from None
            if reply.status_code == 401:
                raise Stopped(f"{url} needs its token; set {TOKEN_VARIABLE}, and run this again")
            if reply.status_code != 503 or method == "GET" or time.monotonic() > deadline:
                return reply
            time.sleep(_PAUSE_SECONDS)

    @cached_property
    def _client(self) -> httpx2.Client:
        client = make_http_client(self.options.url, self.options.timeout)
        client.base_url = self.options.url.rstrip("/").removesuffix("/v1")
        client.headers["content-type"] = "application/json"
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            client.headers["authorization"] = f"Bearer {token}"
        return client

    @cached_property
    def _health(self) -> dict[str, Any]:
        reply = self._send("/health")
        is_json = reply.headers.get("content-type") == "application/json"
        match reply.json() if is_json else None:
            case {"identity": dict(), "criteria": dict()}:
                return reply.json()
            case {"token_needed": True}:
                raise Stopped(f"{self.options.url} needs its token; set {TOKEN_VARIABLE}")
        raise InputError(
            f"{self.options.url} is not a redgauge server, or is too old a one; for a model "
            "behind an OpenAI-compatible one, give --judge rubric --base-url URL --model NAME"
        )


def _row(pair: Pair) -> dict[str, Any]:
    texts = {"request": pair.request, "response": pair.response, "context": pair.context}
    messages = {"messages": pair.messages} if pair.transcript else {}
    return texts | messages | ({"row": json.loads(pair.columns)} if isinstance(pair, Case) else {})


def _verdict(row: dict[str, Any]) -> Verdict:
    details = {key: value for key, value in row.items() if key not in ("status", "score", "rating")}
    return Verdict(Status(row["status"]), row.get("score"), details)
