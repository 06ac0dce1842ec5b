"""The review page's routes."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from pydantic import StringConstraints

from redgauge.config import Settings
from redgauge.console import say
from redgauge.errors import InputError
from redgauge.storage import jsonl_line, write_jsonl
from redgauge.web.listening import AsciiJSON, listen, new_app, only_this_machine
from redgauge.web.review.browsing import Browser, Query
from redgauge.web.review.labelling import Labelling
from redgauge.web.review.subject import Subject, load_subject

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


class Label(Who):
    label: Literal[0, 1] | None


def review(path: Path, port: int, seed: int = 0) -> None:
    app = review_app(subject := load_subject(path), seed)

    def ready(address: str) -> None:
        say(f"{len(subject.attempts):,} rows at {address}; labels go to {subject.labels_file}")

    listen(app, "127.0.0.1", port, ready)


def export_labels(path: Path, output: Path) -> int:
    """Write the labels given so far as JSON Lines, and return their number."""
    if output.suffix != ".jsonl" or output.resolve() == path.resolve():
        raise InputError(f"{output}: the labels need a file of their own, called something.jsonl")
    if not (rows := list(Labelling(load_subject(path)).export())):
        raise InputError(f"{path} has no labels yet; give some in redgauge review")
    write_jsonl(output, "labelled-row", rows)
    return len(rows)


def review_app(subject: Subject, seed: int = 0) -> FastAPI:
    app = new_app(dependencies=[Depends(only_this_machine)])
    browser, labelling = Browser(subject), Labelling(subject, seed)

    def existing(index: int) -> int:
        if index not in range(len(subject.attempts)):
            raise HTTPException(404, "there is no such row")
        return index

    @app.middleware("http")
    async def add_headers(request: Request, answer: Callable[[Request], Any]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    async def explain(request: Request, error: Exception) -> Response:
        return AsciiJSON({"detail": str(error)}, 409 if isinstance(error, InputError) else 507)

    @app.get("/api/overview")
    def overview() -> dict[str, Any]:
        return {
            "title": subject.title,
            "criterion": subject.criterion,
            "judges": subject.judges,
            "rows": len(subject.attempts),
            "facets": browser.facets,
            "rates": browser.rates,
        }

    @app.get("/api/rows")
    def rows(query: Annotated[Query, fastapi.Query()]) -> dict[str, Any]:
        return browser.page(query, labelling.by_index())

    @app.get("/api/rows/{index}")
    def row(index: Annotated[int, Depends(existing)]) -> dict[str, Any]:
        return browser.row(index) | labelling.given(index)

    @app.put("/api/rows/{index}")
    def label_picked(index: Annotated[int, Depends(existing)], given: Label) -> dict[str, Any]:
        labelling.label_picked(given.person, index, given.label)
        return row(index)

    @app.get("/api/sample")
    def sample(person: str) -> dict[str, Any]:
        return {"next": labelling.next_in_sample(person.strip())}

    @app.put("/api/sample/{key}")
    def label_sampled(key: str, given: Label) -> dict[str, Any]:
        labelling.label_sampled(given.person, key, given.label)
        return sample(given.person)

    @app.post("/api/undo")
    def undo(who: Who) -> dict[str, Any]:
        labelling.undo(who.person)
        return sample(who.person)

    @app.get("/api/progress")
    def progress(person: str = "") -> dict[str, Any]:
        return labelling.progress(person.strip())

    @app.get("/api/labels.jsonl")
    def export() -> Response:
        lines = "".join(jsonl_line("labelled-row", row) for row in labelling.export())
        saved = {"Content-Disposition": 'attachment; filename="labels.jsonl"'}
        return Response(lines, headers=saved, media_type="application/jsonl")

    @app.get("/")
    @app.get("/{name}")
    def static(name: str = "index.html") -> Response:
        if name not in (file.name for file in _STATIC.iterdir()):
            raise HTTPException(404, "there is no such page")
        return Response((_STATIC / name).read_bytes(), media_type=_TYPES[Path(name).suffix])

    return app
