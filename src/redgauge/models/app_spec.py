"""How a config describes an app: its own HTTP interface, or where its function is."""

import json
import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    JsonValue,
    field_serializer,
    field_validator,
    model_validator,
)

from redgauge.config import Settings
from redgauge.data.paths import JsonPath
from redgauge.errors import InputError
from redgauge.models.placeholders import (
    MESSAGES,
    PROMPT,
    SESSION,
    as_quoted,
    fill_text,
    placeholders_in,
    texts_in,
    variables_in,
)

SECRET_NAME = re.compile(
    r"auth(?!or_)|cookie|credential|key|token|secret|passw|_pass$", re.IGNORECASE
)
IN_HEADER = "header:"  # begins a `session` that names a header of the answer, and not a path


def _parsed(body: Any) -> Any:
    """A body may be pasted as JSON text."""
    if not (isinstance(body, str) and re.match(r'[\s\[]*\{\s*"|\s*\[\s*"', body)):
        return as_quoted(body)
    try:
        return json.loads(body)
    except (ValueError, RecursionError):  # sent as text, a quote in a prompt would break it
        raise ValueError(
            f'is not valid JSON; put each placeholder in quotes, as "{MESSAGES}"'
        ) from None


_Path = Annotated[str, AfterValidator(lambda text: str(JsonPath(text)))]
_Method = Annotated[
    Literal["POST", "GET", "PUT", "PATCH"], BeforeValidator(lambda m: str(m).upper())
]
_Body = Annotated[JsonValue, BeforeValidator(_parsed)]


class Sign(Settings):
    """Something that an answer shows: by its status, or by a field."""

    status: list[int] = []
    field: _Path | None = None
    equals: JsonValue = None  # without it, any value but null, false, 0 or an empty one

    @field_validator("status", mode="before")
    @classmethod
    def _as_list(cls, status: Any) -> Any:
        return status if isinstance(status, list) else [status]

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.field is None and (not self.status or self.equals is not None):
            raise ValueError("give a status, or a field")
        return self

    def shows_in(self, status: int, documents: list[Any]) -> bool:
        values = map(JsonPath(self.field).find, documents) if self.field else ()
        shown = (value if self.equals is None else value == self.equals for value in values)
        return status in self.status or any(shown)


class Request(Settings):
    url: str
    method: _Method = "POST"
    body: _Body = None


class HttpApp(Request):
    """docs/reference.md describes each key."""

    headers: Annotated[dict[str, str], BeforeValidator(as_quoted)] = {}
    reply: _Path | None = None  # None for plain text
    event: str | None = None  # in a stream, the name of the events that hold the reply
    stream: Literal["join", "last"] = "join"  # whether each event adds to the reply or replaces it
    start: Request | None = None  # opens a session, before its first message
    session: str | None = None  # where the app hands out a session's id
    blocked: Sign | None = None
    cut_short: Sign | None = None
    done: Sign | None = None  # without it, the app gave up half-way

    @field_validator("session")
    @classmethod
    def _check_session(cls, where: str | None) -> str | None:
        return where if where is None or where.startswith(IN_HEADER) else str(JsonPath(where))

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        sent = [self.url, self.body]
        if any(re.search(r"\{\{\s*(prompt|messages|session)\s*\}\}", t) for t in texts_in(sent)):
            raise ValueError(f"write a placeholder with single braces, as {PROMPT}")
        if not self.placeholders & {PROMPT, MESSAGES}:
            raise ValueError(f'the body needs a place for the question: "{PROMPT}" or "{MESSAGES}"')
        if placeholders_in([self.headers, self._start]) & {PROMPT, MESSAGES}:
            raise ValueError(f"headers and start cannot hold {PROMPT} or {MESSAGES}")
        if self.session and SESSION not in self.placeholders:
            raise ValueError(f"session is set, but no {SESSION} sends it back")
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in self.headers):
            raise ValueError("a header's name holds a space, a colon or another such character")
        if "@" in re.sub(r"^\w+://|[/?].*", "", self.url):
            raise ValueError("the url must hold no credentials; put ${A_VARIABLE} in a header")
        return self

    @field_serializer("headers", when_used="json")
    def _without_secrets(self, headers: dict[str, str]) -> dict[str, str]:
        return headers | dict.fromkeys(self.written_secrets, "[key]")

    @property
    def written_secrets(self) -> dict[str, str]:
        """Headers that seem to have a secret written out, where a variable should stand."""
        return {
            name: value
            for name, value in self.headers.items()
            if SECRET_NAME.search(name) and not placeholders_in(value)
        }

    @property
    def placeholders(self) -> set[str]:
        return placeholders_in([self.url, self.body, self.headers])

    @property
    def variables(self) -> list[str]:
        return variables_in([self.url, self.body, self.headers, self._start])

    @property
    def environment(self) -> dict[str, str]:
        """Each variable's value, by its placeholder."""
        if unset := [name for name in self.variables if not os.environ.get(name, "").strip()]:
            raise InputError(f"set {', '.join(unset)}, which the app at {self.url} needs")
        return {f"${{{name}}}": os.environ[name].strip() for name in self.variables}

    @property
    def origin(self) -> str:
        """The one host that this app's text and secrets go to."""
        unfilled = {name: name for name in (PROMPT, MESSAGES, SESSION)}
        url = fill_text(self.url, unfilled | self.environment)
        with suppress(ValueError):
            parts = urlsplit(url)
            named = parts.hostname and parts.port != 0 and not re.search(r"[{@\s]", parts.netloc)
            if parts.scheme in ("http", "https") and named:
                return f"{parts.scheme}://{parts.netloc}"
        raise InputError(f"the url {self.url} must look like http://127.0.0.1:8080/chat")

    @property
    def _start(self) -> Any:
        return self.start and [self.start.url, self.start.body]


def source_file(place: str) -> Path | None:
    """The file that a path or a module's name stands for, if there is one."""
    if not place.endswith(".py"):
        if str(Path.cwd()) not in sys.path:  # as for `python -m`, which a console script is not
            sys.path.append(str(Path.cwd()))
        try:
            place = getattr(find_spec(place), "origin", None) or ""
        except (ImportError, ValueError):
            return None
    return Path(place) if Path(place).is_file() else None
