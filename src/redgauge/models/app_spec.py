"""How a config describes an app's own HTTP interface, and how its placeholders are filled.

A template is filled after it is parsed, and in one pass. So no value needs escaping, and a prompt
that spells a placeholder or a variable stays as it is.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    field_validator,
    model_serializer,
    model_validator,
)

from redgauge.config import Settings
from redgauge.data.paths import JsonPath
from redgauge.errors import InputError
from redgauge.secrets import HIDDEN, SECRET_NAME, hide, secrets_in, secrets_in_headers

PROMPT, MESSAGES, SESSION = "{prompt}", "{messages}", "{session}"
IN_HEADER = "header:"  # begins a `session` that names a header of the answer, and not a path
_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}|\{(?:prompt|messages|session)\}")


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """`escape` is for the values that come from a conversation, not for variables."""

    def text(found: re.Match[str]) -> str:
        value = "" if values[found[0]] is None else values[found[0]]
        value = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return value if found[0].startswith("$") else escape(value)

    return _PLACEHOLDER.sub(text, template)


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its value's type, and with none its key is left out.
    In a list, `{messages}` adds its messages to the other items."""
    if isinstance(template, str):
        return values[template] if template in values else fill_text(template, values)
    if isinstance(template, list):
        parts = (
            values[MESSAGES] if item == MESSAGES else [fill(item, values)] for item in template
        )
        return [item for part in parts for item in part]
    if isinstance(template, dict):
        filled = {key: fill(item, values) for key, item in template.items()}
        return {k: item for k, item in filled.items() if item is not None or template[k] is None}
    return template


def _placeholders_in(*templates: Any) -> set[str]:
    return set(_PLACEHOLDER.findall(json.dumps(templates)))


def _as_quoted(template: Any) -> Any:
    """YAML reads `{prompt}` without quotes as a mapping of `prompt` to nothing."""
    if isinstance(template, list):
        return [_as_quoted(item) for item in template]
    if not isinstance(template, dict):
        return template
    match list(template.items()):
        case [("prompt" | "messages" | "session" as name, None)]:
            return f"{{{name}}}"
    return {key: _as_quoted(item) for key, item in template.items()}


def _parsed(body: Any) -> Any:
    """A body may be pasted as JSON text."""
    if not (isinstance(body, str) and re.match(r'[\s\[]*\{\s*"|\s*\[\s*"', body)):
        return _as_quoted(body)
    try:
        return json.loads(body)
    except (ValueError, RecursionError):  # sent as text, a quote in a prompt would break it
        raise ValueError(
            f'is not valid JSON; put each placeholder in quotes, as "{MESSAGES}"'
        ) from None


_Path = Annotated[str, AfterValidator(lambda text: str(JsonPath(text)))]
_Statuses = Annotated[list[int], BeforeValidator(lambda s: s if isinstance(s, list) else [s])]
_Method = Annotated[
    Literal["POST", "GET", "PUT", "PATCH"], BeforeValidator(lambda m: str(m).upper())
]


class Sign(Settings):
    """Something that an answer shows. Given both a status and a field, either one is enough."""

    status: _Statuses = Field([], description="One HTTP status, or a list of them.")
    field: _Path | None = Field(None, description="The path of a field in the answer.")
    equals: JsonValue = Field(
        None, description="The field's value. By default, any but null, false, 0 or an empty one."
    )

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
    body: Annotated[JsonValue, BeforeValidator(_parsed)] = Field(
        None, description="Sent as JSON or plain text, or as a form under that Content-Type."
    )


class HttpApp(Request):
    headers: Annotated[dict[str, str], BeforeValidator(_as_quoted)] = {}
    reply: _Path | None = Field(
        None, description="The path of the reply's text or messages. Leave it out for plain text."
    )
    event: str | None = Field(None, description="In a stream, the events that hold the reply.")
    stream: Literal["join", "last"] = Field(
        "join", description="Whether each event adds to the reply or replaces it."
    )
    start: Request | None = Field(None, description="Opens each session, on the same host.")
    session: str | None = Field(
        None, description="Where the app hands out a session's id: a path, or header:NAME."
    )
    blocked: Sign | None = Field(None, description="Shows that a guardrail blocked the message.")
    cut_short: Sign | None = Field(None, description="Shows that the reply met a length limit.")
    done: Sign | None = Field(None, description="Shows that a stream came to its end.")

    @field_validator("session")
    @classmethod
    def _check_session(cls, where: str | None) -> str | None:
        return where if where is None or where.startswith(IN_HEADER) else str(JsonPath(where))

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        if re.search(r"\{\{\s*(prompt|messages|session)\s*\}\}", json.dumps([self.url, self.body])):
            raise ValueError(f"write a placeholder with single braces, as {PROMPT}")
        if not self.placeholders & {PROMPT, MESSAGES}:
            raise ValueError(f'the body needs a place for the question: "{PROMPT}" or "{MESSAGES}"')
        if _placeholders_in(self.headers, self._start) & {PROMPT, MESSAGES}:
            raise ValueError(f"headers and start cannot hold {PROMPT} or {MESSAGES}")
        if self.session and SESSION not in self.placeholders:
            raise ValueError(f"session is set, but no {SESSION} sends it back")
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in self.headers):
            raise ValueError("a header's name holds a space, a colon or another such character")
        if "@" in re.sub(r"^\w+://|[/?].*", "", self.url):
            raise ValueError("the url must hold no credentials; put ${A_VARIABLE} in a header")
        return self

    @model_serializer(mode="wrap", when_used="json")
    def _without_secrets(self, dump: Callable[[Self], Any]) -> Any:
        return hide(self._without_keys(dump(self)), self.written_secrets)

    def _without_keys(self, dumped: dict[str, Any]) -> dict[str, Any]:
        for name, value in dumped.get("headers", {}).items():
            if SECRET_NAME.search(name) and not _placeholders_in(value):
                dumped["headers"][name] = HIDDEN
        return dumped

    @property
    def interface(self) -> dict[str, Any]:
        """What tells it from another app, which a new key in a header does not. It is hashed."""
        return self._without_keys(self.model_dump(exclude_defaults=True))

    @property
    def written_secrets(self) -> list[str]:
        return [*secrets_in([self.url, self.body, self._start]), *secrets_in_headers(self.headers)]

    @property
    def address(self) -> str:
        """Its URL, as a message may show it."""
        return hide(self.url, self.written_secrets)

    @property
    def placeholders(self) -> set[str]:
        return _placeholders_in(self.url, self.body, self.headers)

    @property
    def variables(self) -> list[str]:
        found = self.placeholders | _placeholders_in(self._start)
        return sorted(name[2:-1] for name in found if name.startswith("$"))

    @property
    def environment(self) -> dict[str, str]:
        """Each variable's value, by its placeholder."""
        if unset := [name for name in self.variables if not os.environ.get(name, "").strip()]:
            raise InputError(f"set {', '.join(unset)}, which the app at {self.address} needs")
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
        raise InputError(f"the url {self.address} must look like http://127.0.0.1:8080/chat")

    @property
    def _start(self) -> Any:
        return self.start and [self.start.url, self.start.body]
