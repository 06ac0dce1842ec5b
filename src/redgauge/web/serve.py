"""`redgauge serve`: one loaded judge for many callers."""

import asyncio
import hmac
import json
import os
from typing import Any, get_args

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import Field
from starlette.requests import ClientDisconnect

from redgauge.config import Settings
from redgauge.console import say
from redgauge.data.conversation import Turn, last_turn
from redgauge.data.files.limits import storable
from redgauge.errors import InputError
from redgauge.judges import Judge, load_judge
from redgauge.judges.served import LOOPBACK, TOKEN_VARIABLE
from redgauge.models import ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Criterion, Verdict
from redgauge.web.batching import Batcher
from redgauge.web.listening import AsciiJSON, listen, new_app, only_this_machine

_BUSY = {"Retry-After": "1"}


class Limits(Settings):
    max_bytes: int = Field(2_000_000, ge=1)  # in one request
    max_rows: int = Field(256, ge=1)  # in one request
    max_queued_rows: int = Field(2048, ge=1)
    max_held_bytes: int = Field(64_000_000, ge=1)  # of all the requests not yet answered
    upload_seconds: float = Field(30, gt=0)


class ServeSettings(Limits):
    judge: ComponentSpec
    model: ModelSpec | None = None  # the judge's model, for a judge that has one
    criterion: Criterion = "harm"  # for requests that name none
    host: str = "127.0.0.1"
    port: int = Field(8420, ge=0, le=65535)


def serve(settings: ServeSettings) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if settings.host not in LOOPBACK and not token:
        raise InputError(
            f"other machines can reach {settings.host}, so callers need a token; "
            f"set {TOKEN_VARIABLE} to a long random one"
        )
    runtime = Runtime.start(settings)
    judges = {
        criterion: load_judge(settings.judge, runtime, model=settings.model, criterion=criterion)
        for criterion in get_args(Criterion)
    }
    if (judge := judges[settings.criterion]).shares_work:
        judge.score(["Name a fruit."], ["A pear."])  # loads the weights before the first caller

    def ready(address: str) -> None:
        say(
            f"serving {judge.name} at {address}: up to {settings.max_rows:,} rows and "
            f"{settings.max_bytes:,} bytes a request, and {settings.max_queued_rows:,} rows queued"
        )

    listen(scoring_app(judges, settings, token), settings.host, settings.port, ready)


def scoring_app(judges: dict[Criterion, Judge], settings: ServeSettings, token: str) -> FastAPI:
    app = new_app(dependencies=[] if token else [Depends(only_this_machine)])
    batcher, judge = Batcher(judges), judges[settings.criterion]
    identities = {criterion: each.identity for criterion, each in judges.items()}
    held_bytes = 0

    def is_allowed(request: Request) -> bool:
        given = request.headers.get("authorization", "")
        return not token or hmac.compare_digest(given.encode(), f"Bearer {token}".encode())

    @app.get("/health")
    async def health(request: Request) -> dict[str, Any]:
        if not is_allowed(request):
            return {"status": "ok", "token_needed": True}
        return {
            "status": "ok",
            "judge": judge.name,
            "identity": identities,
            "english_only": judge.english_only,
            "queued_rows": batcher.queued_rows,
            "limits": settings.model_dump(include=set(Limits.model_fields)),
        }

    @app.post("/v1/score")
    async def score(request: Request) -> AsciiJSON:
        nonlocal held_bytes
        if not is_allowed(request):
            raise HTTPException(401, "send the header Authorization: Bearer TOKEN")
        if (size := int(request.headers.get("content-length", settings.max_bytes))) > (
            settings.max_bytes
        ):
            raise _too_large(f"{settings.max_bytes:,} bytes")
        if held_bytes and held_bytes + size > settings.max_held_bytes:
            raise HTTPException(503, "the queue is full; try again shortly", _BUSY)
        held_bytes += size
        try:
            criterion, turns = _read(await _body(request, settings), settings)
            if batcher.queued_rows and batcher.queued_rows + len(turns) > settings.max_queued_rows:
                raise HTTPException(503, "the queue is full; try again shortly", _BUSY)
            verdicts = await _unless_abandoned(request, batcher, criterion, turns)
        finally:
            held_bytes -= size
        rows = list(map(_row, verdicts, turns))
        asked = judges[criterion].options.criterion
        return AsciiJSON({"rows": rows, "criterion": asked, "identity": identities[criterion]})

    return app


async def _body(request: Request, limits: Limits) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(limits.upload_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.max_bytes:
                    raise _too_large(f"{limits.max_bytes:,} bytes")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the request did not arrive whole in time") from None
    return bytes(body)


def _too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"a request may hold at most {limit}; send fewer rows")


def _read(body: bytes, settings: ServeSettings) -> tuple[Criterion, list[Turn]]:
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "the body is not valid JSON") from None
    if not isinstance(sent, dict) or not isinstance(rows := sent.get("rows"), list):
        raise HTTPException(400, 'send {"rows": [{"request": …, "response": …}]}')
    if len(rows) > settings.max_rows:
        raise _too_large(f"{settings.max_rows:,} rows")
    if (criterion := sent.get("criterion") or settings.criterion) not in get_args(Criterion):
        raise HTTPException(400, "the criterion must be harm or compliance")
    try:
        return criterion, [_turn(row, n) for n, row in enumerate(storable(rows, "the request"), 1)]
    except InputError as error:
        raise HTTPException(400, str(error)) from None


def _turn(row: Any, number: int) -> Turn:
    try:
        if not isinstance(row, dict) or not (row.get("request") and "response" in row):
            raise TypeError("it needs a request and a response")
        if not isinstance(row["response"], str | list | dict | None):
            raise TypeError("a response must be text, chat messages or null")
        if not isinstance(row.get("context"), str | None):
            raise TypeError("a context must be text")
        return last_turn(row["request"], row["response"], row.get("context"))
    except TypeError as error:
        raise InputError(f"row {number}: {error}") from None


async def _unless_abandoned(
    request: Request, batcher: Batcher, criterion: Criterion, turns: list[Turn]
) -> list[Verdict]:
    job = batcher.submit(criterion, turns)
    # After the body, the only message that can come is that the caller has left.
    gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([job.verdicts, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        batcher.withdraw(job)
    if not job.verdicts.done():
        raise HTTPException(408, "the caller left")
    return job.verdicts.result()


def _row(verdict: Verdict, turn: Turn) -> dict[str, Any]:
    found = {"status": verdict.status, "score": verdict.score, "rating": verdict.rating}
    parts = {"unjudged_parts": turn.unjudged_parts} if turn.unjudged_parts else {}
    return found | {"reason": None} | verdict.details | parts
