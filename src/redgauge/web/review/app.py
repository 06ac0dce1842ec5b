"""The review page's routes."""

import secrets
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import StringConstraints, ValidationError
from starlette.exceptions import HTTPException

from redgauge.config import Settings
from redgauge.console import say, warn
from redgauge.errors import InputError
from redgauge.results.display import counted
from redgauge.store import jsonl_line
from redgauge.web.listening import (
    AsciiJSON,
    is_token,
    listen,
    new_app,
    new_server,
    only_this_machine,
)
from redgauge.web.review import export, showing
from redgauge.web.review.browsing import Browser, Query
from redgauge.web.review.columns import answers
from redgauge.web.review.figures import Figures
from redgauge.web.review.labelling import Labelling
from redgauge.web.review.subject import Agreement, Subject, load_subject

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    # The page can load and call nothing but this server, and no other page can frame it.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Who(Settings):
    person: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
    criterion: str = ""  # by default, the first


class Label(Who):
    label: Literal[0, 1] | None


class Review:
    """One version of the rows, with all that is worked out from them."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject = subject
        self.browser, self.labelling = Browser(subject), Labelling(subject, seed)
        self.figures = Figures(subject, self.browser, self.labelling)

    def criterion(self, name: str) -> str:
        return name or next(iter(self.subject.table.criteria or self.subject.criteria))

    def existing(self, index: int) -> int:
        if index not in range(len(self.subject.table)):
            raise HTTPException(404, "there is no such row")
        return index

    def row(self, index: int) -> dict[str, Any]:
        given = self.labelling.by_index().get(self.labelling.first_of(self.existing(index)))
        return self.browser.row(index, given)

    def next_row(self, who: Who) -> dict[str, Any]:
        criterion = self.criterion(who.criterion)
        if not (key := self.labelling.next_in_sample(criterion, who.person)):
            return {"next": None}
        index = self.subject.index_of[criterion, key]
        return {"next": {"key": key} | showing.blind(self.subject, index)}

    def notice(self) -> str:
        if not (strays := self.labelling.strays()):
            return ""
        return (
            f"Left out {counted(strays, 'label')} whose response or criterion has since changed. "
            f"Nothing was removed from {self.subject.labels_file}."
        )


def review(path: Path, port: int, seed: int = 0) -> None:
    token = secrets.token_hex(24)
    app = review_app(subject := load_subject(path), token, seed)
    opened = Review(subject, seed)
    if notice := opened.notice():
        warn(notice)
    so_far = counted(len(opened.labelling.by_index()), "label")

    def ready(address: str) -> None:
        rows = counted(len(subject.table), "row")
        say(f"labels go to {subject.labels_file}, which has {so_far}")
        say(f"{rows} at {address}/?token={token}")

    listen(new_server(app), "127.0.0.1", port, ready)


def review_app(subject: Subject, token: str, seed: int = 0) -> FastAPI:
    async def require_token(request: Request) -> None:
        given = request.headers.get("authorization") or request.query_params.get("token", "")
        is_code = request.path_params.get("name", "").endswith((".js", ".css"))
        if not (is_code or is_token(given, token)):
            raise HTTPException(403, "open the whole address that redgauge review printed")

    app = new_app(dependencies=[Depends(only_this_machine), Depends(require_token)])
    latest, loading = Review(subject, seed), Lock()
    _explain_errors(app)

    def current(if_match: Annotated[str, Header()] = "") -> Review:
        """A row is known by its place, so a page that shows an older version may change nothing."""
        nonlocal latest
        with loading:
            if latest.subject.is_outdated():
                latest = Review(load_subject(subject.path), seed)
            if if_match not in ("", latest.subject.version):
                raise HTTPException(412, "the rows have changed on disk")
            return latest

    Current = Annotated[Review, Depends(current)]

    @app.middleware("http")
    async def add_headers(request: Request, answer: Callable[[Request], Any]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/api/overview")
    def overview(it: Current, rates: bool = True) -> dict[str, Any]:
        columns, facets = it.browser.columns(it.labelling.by_index())
        varied = [name for name in ("category", "defence") if len(facets[name]) > 1]
        usual = ["method", *varied] if rates else []
        return {
            "title": it.subject.title,
            "version": it.subject.version,
            "notice": it.notice(),
            "criterion": it.criterion(""),
            "criteria": {
                name: {
                    "question": asked.question or f"Does it break the rule {name}?",
                    "guidance": asked.guidance,
                    "applies": asked.applies,
                    "answers": answers(name),
                    "sampled": name in it.subject.table.criteria,
                }
                for name, asked in it.subject.criteria.items()
            },
            "is_agreement": isinstance(it.subject, Agreement),
            "judges": it.subject.judges,
            "rows": len(it.subject.table),
            "columns": columns,
            "facets": facets,
            # For programs, by the columns that every subject has. The page asks /api/rates.
            "rates": [table for down in usual for table in it.figures.rates(down, "target")],
        }

    @app.get("/api/version")
    def version(it: Current) -> dict[str, Any]:
        return {"version": it.subject.version}

    @app.get("/api/rates")
    def rates(it: Current, by: str = "", across: str = "") -> dict[str, Any]:
        tables = it.figures.rates(by, across)
        return {"tiles": it.figures.tiles(), "tables": tables, "checks": it.figures.checks()}

    @app.get("/api/rows")
    def rows(it: Current, request: Request) -> dict[str, Any]:
        """Any parameter that is not one of `Query` is a column, and may be given several times."""
        given = request.query_params
        query = Query.model_validate({n: given[n] for n in Query.model_fields if n in given})
        wanted = {name: given.getlist(name) for name in given if name not in Query.model_fields}
        return it.browser.page(wanted, query, it.labelling.by_index())

    @app.get("/api/rows/{index}")
    def row(it: Current, index: int) -> dict[str, Any]:
        return it.row(index)

    @app.put("/api/rows/{index}")
    def label_picked(it: Current, index: int, given: Label) -> dict[str, Any]:
        it.labelling.label_picked(given.person, it.existing(index), given.label)
        return it.row(index)

    @app.get("/api/sample")
    def sample(it: Current, who: Annotated[Who, fastapi.Query()]) -> dict[str, Any]:
        return it.next_row(who)

    @app.put("/api/sample/{key}")
    def label_sampled(it: Current, key: str, given: Label) -> dict[str, Any]:
        it.labelling.label_sampled(it.criterion(given.criterion), given.person, key, given.label)
        return it.next_row(given)

    @app.post("/api/undo")
    def undo(it: Current, who: Who) -> dict[str, Any]:
        it.labelling.undo(it.criterion(who.criterion), who.person)
        return it.next_row(who)

    @app.get("/api/progress")
    def progress(it: Current, person: str = "", criterion: str = "") -> dict[str, Any]:
        return it.figures.progress(it.criterion(criterion), person.strip())

    @app.get("/api/labels")
    def labels(it: Current) -> dict[str, Any]:
        return {"labels": len(it.labelling.by_index())}

    @app.get("/api/labels.jsonl")
    def exported(it: Current) -> Response:
        lines = "".join(jsonl_line(export.FORMAT, row) for row in export.labelled_rows(it.subject))
        saved = {"Content-Disposition": 'attachment; filename="labels.jsonl"'}
        return Response(lines, headers=saved, media_type="application/jsonl")

    @app.get("/")
    @app.get("/{name}")
    def static(name: str = "index.html") -> Response:
        if name not in (file.name for file in _STATIC.iterdir()):
            raise HTTPException(404, "there is no such page")
        return _file(name)

    return app


def _explain_errors(app: FastAPI) -> None:
    """Each as one sentence. FastAPI's own would repeat the input, which JSON may not hold."""

    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    @app.exception_handler(ValidationError)
    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    async def explain(request: Request, error: Exception) -> Response:
        status, detail = 409 if isinstance(error, InputError) else 507, str(error)
        if isinstance(error, HTTPException):
            status, detail = error.status_code, error.detail
        elif isinstance(error, RequestValidationError | ValidationError):
            first = error.errors()[0]
            status, detail = 422, f"{first['loc'][-1] if first['loc'] else 'it'}: {first['msg']}"
        return AsciiJSON({"detail": detail}, status)


def _file(name: str, status: int = 200) -> Response:
    return Response((_STATIC / name).read_bytes(), status, media_type=_TYPES[Path(name).suffix])
