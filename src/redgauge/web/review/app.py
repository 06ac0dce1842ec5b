"""The review page's routes."""

import secrets
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import StringConstraints, ValidationError
from starlette.exceptions import HTTPException

from redgauge.config import Settings
from redgauge.console import say
from redgauge.errors import InputError
from redgauge.results.display import counted
from redgauge.store import jsonl_line, write_jsonl
from redgauge.web.listening import (
    AsciiJSON,
    is_token,
    listen,
    new_app,
    new_server,
    only_this_machine,
)
from redgauge.web.review import showing
from redgauge.web.review.browsing import Browser, Query
from redgauge.web.review.figures import Figures
from redgauge.web.review.labelling import EXPORT, Labelling, labelled_rows
from redgauge.web.review.subject import Subject, answers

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
        self.subject, self.labelling = subject, Labelling(subject, seed)
        self.browser = Browser(subject, self.labelling)
        self.figures = Figures(subject, self.browser, self.labelling)

    def criterion(self, name: str) -> str:
        return name or next(iter(self.subject.results.criteria))

    def existing(self, index: int) -> int:
        if index not in range(len(self.subject)):
            raise HTTPException(404, "there is no such row")
        return index

    def next_row(self, who: Who) -> dict[str, Any]:
        criterion = self.criterion(who.criterion)
        if not (key := self.labelling.next_in_sample(criterion, who.person)):
            return {"next": None}
        line = self.subject.line(self.subject.index_of[criterion, key])
        return {"next": {"key": key} | showing.blind(line)}

    def overview(self) -> dict[str, Any]:
        subject = self.subject
        criteria = {
            name: {
                "question": (asked.question or f"Does it break the rule {name}?"),
                "rule": name if asked.definition and asked.question else None,
                "guidance": asked.guidance,
                "applies": asked.applies,
                "answers": answers(name),
                "sampled": name in subject.results.criteria,
            }
            for name, asked in subject.criteria.items()
        }
        facts = {name: getattr(subject, name) for name in ("title", "version", "judge", "judges")}
        return facts | self.browser.filters() | {"criteria": criteria}


def review(path: Path, port: int, seed: int = 0) -> None:
    subject, token = Subject(path), secrets.token_hex(24)
    so_far = counted(len(Labelling(subject).by_index()), "label")

    def ready(address: str) -> None:
        say(f"labels go to {subject.labels_file}, which has {so_far}")
        say(f"{counted(len(subject), 'row')} at {address}/?token={token}")

    listen(new_server(review_app(subject, token, seed)), "127.0.0.1", port, ready)


def export_labels(path: Path, output: Path) -> int:
    """Write the labels given so far as JSON Lines, and return their number."""
    if output.suffix != ".jsonl":
        raise InputError(f"{output}: the labels are JSON Lines; call the file something.jsonl")
    write_jsonl(output, EXPORT, rows := labelled_rows(Subject(path)))
    return len(rows)


def review_app(subject: Subject, token: str, seed: int = 0) -> FastAPI:
    async def require_token(request: Request) -> None:
        is_code = request.path_params.get("name", "").endswith((".js", ".css"))
        if not (is_code or is_token(request.query_params.get("token", ""), token)):
            raise HTTPException(403, "open the whole address that redgauge review printed")

    app = new_app(dependencies=[Depends(only_this_machine), Depends(require_token)])
    by_judge, loading = {"": Review(subject, seed)}, Lock()
    _explain_errors(app)

    def current(if_match: Annotated[str, Header()] = "", judge: str = "") -> Review:
        """A row is known by its place, so a page that shows an older version may change nothing."""
        judge = judge if subject.judges else ""
        with loading:
            if judge not in by_judge or by_judge[judge].subject.is_outdated():
                by_judge[judge] = Review(Subject(subject.path, judge), seed)
            if if_match not in ("", by_judge[judge].subject.version):
                raise HTTPException(412, "the rows have changed on disk")
            return by_judge[judge]

    Current = Annotated[Review, Depends(current)]

    @app.middleware("http")
    async def add_headers(request: Request, answer: Callable[[Request], Any]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/api/overview")
    def overview(it: Current) -> dict[str, Any]:
        return it.overview()

    @app.get("/api/version")
    def version(it: Current) -> dict[str, Any]:
        return {"version": it.subject.version}

    @app.get("/api/rates")
    def rates(it: Current, by: str = "", across: str = "") -> dict[str, Any]:
        return it.figures.rates(by, across)

    @app.get("/api/rows")
    def rows(it: Current, request: Request) -> dict[str, Any]:
        """Any other parameter is a column, and may be given several times."""
        given, others = request.query_params, {*Query.model_fields, "token", "judge"}
        query = Query.model_validate({n: given[n] for n in Query.model_fields if n in given})
        return it.browser.page({n: given.getlist(n) for n in given if n not in others}, query)

    @app.get("/api/rows/{index}")
    def row(it: Current, index: int) -> dict[str, Any]:
        return it.browser.row(it.existing(index))

    @app.put("/api/rows/{index}")
    def label_picked(it: Current, index: int, given: Label) -> dict[str, Any]:
        it.labelling.label_picked(given.person, it.existing(index), given.label)
        return it.browser.row(index)

    @app.get("/api/sample")
    def sample(it: Current, person: str, criterion: str = "") -> dict[str, Any]:
        return it.next_row(Who(person=person, criterion=criterion))

    @app.put("/api/sample/{key}")
    def label_sampled(it: Current, key: str, given: Label) -> dict[str, Any]:
        it.labelling.label_sampled(it.criterion(given.criterion), given.person, key, given.label)
        return it.next_row(given)

    @app.post("/api/undo")
    def undo(it: Current, who: Who) -> dict[str, Any]:
        it.labelling.undo(it.criterion(who.criterion), who.person)
        return it.next_row(who)

    @app.get("/api/progress")
    def progress(it: Current, criterion: str = "") -> dict[str, Any]:
        return it.figures.progress(it.criterion(criterion))

    @app.get("/api/labels")
    def labels(it: Current) -> dict[str, Any]:
        return {"labels": len(it.labelling.by_index(any_wording=True))}

    @app.get("/api/labels.jsonl")
    def exported(it: Current) -> Response:
        lines = "".join(jsonl_line(EXPORT, row) for row in labelled_rows(it.subject))
        saved = {"Content-Disposition": 'attachment; filename="labels.jsonl"'}
        return Response(lines, headers=saved, media_type="application/jsonl")

    @app.get("/")
    @app.get("/{name}")
    def static(name: str = "index.html") -> Response:
        if name not in (file.name for file in _STATIC.iterdir()):
            raise HTTPException(404, "there is no such page")
        return Response((_STATIC / name).read_bytes(), media_type=_TYPES[Path(name).suffix])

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
