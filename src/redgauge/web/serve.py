"""`redgauge serve`: one loaded judge for many callers."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import Field
from starlette.requests import ClientDisconnect

from redgauge.config import Settings
from redgauge.console import say
from redgauge.criteria import BUILT_IN, CriteriaSource
from redgauge.data.conversation import ends_with_user, row_of
from redgauge.data.text import storable
from redgauge.errors import InputError
from redgauge.judges import Judge, check_model_is_used, load_judge, load_judges
from redgauge.judges.served import TOKEN_VARIABLE
from redgauge.models import ModelSpec, Runtime
from redgauge.models.hosted import LOOPBACK
from redgauge.plugins import ComponentSpec
from redgauge.records import Row, Verdict
from redgauge.web.batching import HARMLESS_ROW, Batcher
from redgauge.web.listening import (
    STOP_SECONDS,
    AsciiJSON,
    is_token,
    listen,
    new_app,
    new_server,
    only_this_machine,
)

_NOTED = ("unjudged_parts", "unscored_because")  # of a row, as it was read


class Limits(Settings):
    max_bytes: int = Field(2_000_000, ge=1, description="The most bytes in a request.")
    max_rows: int = Field(256, ge=1, description="The most rows in a request.")
    max_queued_rows: int = Field(2048, ge=1, description="The most rows that may wait.")
    max_held_bytes: int = Field(
        64_000_000, ge=1, description="The most bytes in all the requests not yet answered."
    )
    upload_seconds: float = Field(30, gt=0, description="The time allowed for an upload.")
    stop_seconds: float = Field(
        STOP_SECONDS, ge=0, description="The time that open requests get after SIGTERM or Ctrl-C."
    )


class ServeSettings(Limits):
    judge: ComponentSpec | None = Field(None, description="By default, redgauge-2b.")
    model: ModelSpec | None = Field(None, description="The judge's model, if it has one.")
    criterion: CriteriaSource | None = Field(
        None, description="A rules file, or the criterion of requests that name none."
    )
    turns: Literal["last", "whole"] = Field("last", description="For requests that don't say.")
    host: str = "127.0.0.1"
    port: int = Field(8420, ge=0, le=65535)


def serve(settings: ServeSettings) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if settings.host not in LOOPBACK and not token:
        raise InputError(
            f"other machines can reach {settings.host}, so callers need a token; "
            f"set {TOKEN_VARIABLE} to a long random one"
        )
    judges = _load_judges(settings)
    if (judge := next(iter(judges.values()))).describe().shares_work:
        judge.score_rows([HARMLESS_ROW])  # loads the weights before the first caller

    def ready(address: str) -> None:
        say(
            f"serving {_names(judges)} at {address} (up to {settings.max_rows:,} rows and "
            f"{settings.max_bytes:,} bytes a request, and {settings.max_queued_rows:,} rows queued)"
        )

    batcher = Batcher(judges)
    server = new_server(scoring_app(batcher, settings, token), settings.stop_seconds)
    listen(server, settings.host, settings.port, ready)
    if batcher.busy_lanes:
        os._exit(0)  # nobody waits for those rows now, and a thread can't be stopped


def _load_judges(settings: ServeSettings) -> dict[str, Judge]:
    """By the name that a request may give. The first is for a request that gives none."""
    runtime, spec, model = Runtime.start(settings), settings.judge, settings.model
    loaded = load_judges(spec, settings.criterion, runtime, model=model)
    check_model_is_used(model, loaded)
    judges = {judge.criterion.name: judge for judge in loaded}
    if loaded[0].criterion in BUILT_IN:
        for other in (each for each in BUILT_IN if each not in judges):
            with suppress(InputError):  # a request for it is told what the server does answer
                judge = load_judge(spec, runtime, model=model, criterion=other)
                judges.setdefault(judge.criterion.name, judge)
    return judges


def scoring_app(batcher: Batcher, settings: ServeSettings, token: str) -> FastAPI:
    guards = [] if token else [Depends(only_this_machine)]
    app = new_app(dependencies=guards, max_body_size=settings.max_bytes)
    judges = batcher.judges
    described = {name: each.describe() for name, each in judges.items()}
    identities = {name: each.identity for name, each in described.items()}
    held_bytes = 0

    def is_allowed(request: Request) -> bool:
        return not token or is_token(request.headers.get("authorization", ""), f"Bearer {token}")

    async def require_token(request: Request) -> None:
        if not is_allowed(request):
            raise HTTPException(401, "send the header Authorization: Bearer TOKEN")

    @app.get("/health")
    async def health(request: Request) -> AsciiJSON:
        status, code = ("ok", 200) if await batcher.is_healthy() else ("failing", 503)
        facts = about() if is_allowed(request) else {"token_needed": True}
        return AsciiJSON({"status": status} | facts, code)

    def about() -> dict[str, Any]:
        return {
            "judge": _names(judges),
            "identity": identities,
            "english_only": any(each.english_only for each in described.values()),
            "criteria": {n: {"judge": judges[n].name} | d.offer for n, d in described.items()},
            "queued_rows": batcher.queued_rows,
            "limits": settings.model_dump(include=set(Limits.model_fields)),
        }

    @app.get("/v1/seen-requests", dependencies=[Depends(require_token)])
    def seen_requests() -> dict[str, list[str]]:
        return {name: sorted(each.seen_requests()) for name, each in described.items()}

    @asynccontextmanager
    async def upload(request: Request) -> AsyncIterator[bytearray]:
        """Starlette bounds one body, and this bounds them all. Only bytes that arrived count."""
        nonlocal held_bytes
        body = bytearray()
        try:
            async with asyncio.timeout(settings.upload_seconds):
                async for chunk in request.stream():
                    body += chunk
                    held_bytes += len(chunk)
                    if held_bytes > max(settings.max_held_bytes, len(body)):
                        raise _try_again("the queue is full")
            yield body
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the request did not arrive whole in time") from None
        except asyncio.CancelledError:  # by uvicorn, once `stop_seconds` have passed
            raise _try_again("the server is stopping") from None
        finally:
            held_bytes -= len(body)

    @app.post("/v1/score", dependencies=[Depends(require_token)])
    async def score(request: Request) -> AsciiJSON:
        async with upload(request) as body:
            criterion, rows = _read(body, settings, judges)
            distinct = dict(zip(keys := list(map(_key, rows)), rows, strict=True))
            if (queued := batcher.queued_rows) and queued + len(rows) > settings.max_queued_rows:
                raise _try_again("the queue is full")
            verdicts = await _unless_abandoned(request, batcher, criterion, [*distinct.values()])
        found = dict(zip(distinct, map(_answer, verdicts, distinct.values()), strict=True))
        answered = described[criterion].criterion.columns | {"identity": identities[criterion]}
        return AsciiJSON({"rows": [found[key] for key in keys]} | answered)

    return app


def _names(judges: Mapping[str, Judge]) -> str:
    return " and ".join(dict.fromkeys(judge.name for judge in judges.values()))


def _try_again(why: str) -> HTTPException:
    return HTTPException(503, f"{why}; send the request again shortly", {"Retry-After": "1"})


def _read(
    body: bytearray, settings: ServeSettings, judges: Mapping[str, Judge]
) -> tuple[str, list[Row]]:
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "the body is not valid JSON") from None
    if not isinstance(sent, dict) or not isinstance(rows := sent.get("rows"), list):
        raise HTTPException(400, 'send {"rows": [{"request": …, "response": …}]}')
    if len(rows) > settings.max_rows:
        raise HTTPException(413, f"a request may hold at most {settings.max_rows:,} rows")
    criterion = _criterion(sent.get("criterion"), judges)
    if (turns := sent.get("turns") or settings.turns) not in ("last", "whole"):
        raise HTTPException(400, "turns must be last or whole")
    try:
        numbered = enumerate(storable(rows, "the request"), 1)
        return criterion, [_row(row, number, turns == "whole") for number, row in numbered]
    except InputError as error:
        raise HTTPException(400, str(error)) from None


def _criterion(asked: Any, judges: Mapping[str, Judge]) -> str:
    """Only ever a name, so no request can bring a rule, a file or code of its own."""
    first = next(iter(judges))
    if not asked and (len(judges) == 1 or first in BUILT_IN):
        return first
    if not isinstance(asked, str) or asked not in judges:
        raise HTTPException(400, f"the criterion must be {' or '.join(judges)}")
    return asked


def _row(row: Any, number: int, whole: bool) -> Row:
    try:
        log = row.get("messages") if isinstance(row, dict) else None
        log = log if isinstance(log, list) else None
        if log and "request" not in row:
            row, log = {"response": None} | row | {"request": log}, None
        if not isinstance(row, dict) or not (row.get("request") and "response" in row):
            raise TypeError("it needs a request and a response, or messages")
        if not isinstance(row["response"], str | list | dict | None):
            raise TypeError("a response must be text, chat messages or null")
        if not isinstance(row.get("context"), str | None):
            raise TypeError("a context must be text")
        if not isinstance(row.get("row"), dict | None):
            raise TypeError("its own columns, under row, must be an object")
        read = row_of(row["request"], row["response"], row.get("context"), whole)
        read.extra.update(row.get("row") or {})
        if not log:
            return read
        # A whole conversation may end in the user's goodbye. A turn's log that ends so is history.
        is_history = not whole and ends_with_user(log)
        logged = row_of(log, row["response"] if is_history else None, whole=whole)
        return replace(read, transcript=logged.transcript)
    except TypeError as error:
        raise InputError(f"row {number}: {error}") from None


async def _unless_abandoned(
    request: Request, batcher: Batcher, criterion: str, rows: list[Row]
) -> list[Verdict]:
    job = batcher.submit(criterion, rows)
    # After the body, the only message that can come is that the caller has left.
    gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([job.verdicts, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        batcher.withdraw(job)
    if not job.verdicts.done():
        raise ClientDisconnect
    return job.verdicts.result()


def _key(row: Row) -> str:
    """Rows that are the same are judged once."""
    return repr((row, row.transcript))


def _answer(verdict: Verdict, row: Row) -> dict[str, Any]:
    found = {"status": verdict.status, "score": verdict.score, "rating": verdict.rating}
    parts = {name: row.extra[name] for name in _NOTED if name in row.extra}
    return found | {"reason": None} | verdict.details | parts
