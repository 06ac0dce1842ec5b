"""An app behind its own HTTP interface: making its requests, and keeping each session apart."""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode, urljoin

import httpx2

from redgauge.data.paths import JsonPath
from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.answers import (
    Answer,
    Documents,
    documents_in,
    raise_if_failed,
    read_answer,
    receive,
)
from redgauge.models.app import AppModel
from redgauge.models.app_spec import IN_HEADER, MESSAGES, PROMPT, SESSION, Request, fill, fill_text
from redgauge.models.faults import Fault, Kind
from redgauge.models.hosted import make_http_client, set_deadline
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.records import Messages
from redgauge.secrets import hide

_for_url = partial(quote, safe="", errors="replace")


class WebApp(AppModel):
    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        assert spec.http
        self.settings = settings = spec.http
        remedy = " and ".join(settings.variables) or "a header to ${A_VARIABLE} with its key"
        self.address = settings.address
        self.bad_key = f"refused the request as unauthorised; set {remedy}"
        self.origin, self.environment = settings.origin, settings.environment
        self.secrets = [*self.environment.values(), *settings.written_secrets]
        self.client = make_http_client(self.origin, spec.timeout)
        # What can't be sent should fail now, and not at each call.
        for request in filter(None, (settings.start, settings)):
            _Session(self).build(request, {PROMPT: "", MESSAGES: []})

    def _open_session(self) -> Callable[[Messages], Answer]:
        return _Session(self).say


class _Session:
    """It keeps its own id and cookies. The client's jar, which all sessions share, is not used."""

    def __init__(self, app: WebApp) -> None:
        self._app, self._settings = app, app.settings
        self._watch = lambda part, text: app.watch(part, hide(text, app.secrets))
        self._id: Any = None if app.settings.session else str(uuid.uuid4())
        self._cookies: dict[str, str] = {}
        self._start = app.settings.start
        self._has_replied = False  # a guardrail may block a first turn before any session is made

    def say(self, messages: Messages) -> Answer:
        if self._has_replied:
            self._check_it_remembers()
        values = {PROMPT: messages[-1]["content"], MESSAGES: messages}
        try:
            if self._start:
                raise_if_failed(*self._exchange(self._start, {}))
                self._start = None
            response, documents = self._exchange(self._settings, values)
            answer = read_answer(self._settings, response, documents, messages)
        except RecursionError:
            raise Fault(Kind.REJECTED, "the answer is nested too deeply") from None
        except Fault as fault:
            if fault.kind != Kind.NOT_FOUND:
                raise
            if self._has_replied:  # the route is there, since it has answered
                raise Fault(Kind.BROKEN, f"the session is gone ({fault.detail})") from None
            # An app may also mean that it has no such order or document, so the run goes on.
            raise Fault(Kind.REJECTED, f"{fault.detail}; is the url right?") from None
        self._has_replied |= not answer.blocked
        # A stream may have split a secret in two.
        said, tools = hide([answer.messages, answer.tools], self._app.secrets)
        return replace(answer, messages=said, tools=tools)

    def _check_it_remembers(self) -> None:
        settings = self._settings
        if settings.session and self._id is None:
            raise Fault(Kind.REJECTED, f"the app gave no session id at {settings.session}")
        if not (self._cookies or settings.placeholders & {SESSION, MESSAGES}):
            raise InputError(
                f"nothing tells {settings.address} that a script's turns belong together: it set "
                f"no cookie, and its request has no {SESSION} or {MESSAGES}; add one of them"
            )

    def build(self, template: Request, values: dict[str, Any]) -> httpx2.Request:
        app = self._app
        values = values | app.environment | {SESSION: self._id}
        url = urljoin(app.origin, fill_text(template.url, values, _for_url))
        if not re.match(rf"{re.escape(app.origin)}([/?]|$)", url):
            raise InputError(f"start's url is not on the same host as {app.address}")
        # A server may close a kept connection just as it is used again. That would cost a whole
        # script, since nobody can tell whether the app got the turn.
        headers = {"accept": "*/*", "user-agent": "redgauge", "connection": "close"}
        headers |= {k.lower(): str(v) for k, v in fill(self._settings.headers, values).items()}
        content = None
        if template.body is not None:
            usual_type, text = _body(template.body, values, headers.get("content-type", ""))
            headers.setdefault("content-type", usual_type)
            content = text.encode(errors="replace")
        cookies = [headers.get("cookie"), *(f"{k}={v}" for k, v in self._cookies.items())]
        if any(cookies):
            headers["cookie"] = "; ".join(filter(None, cookies))
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(
                    f"the header {name} for {app.address} holds characters that none may"
                )
        try:
            return httpx2.Request(template.method, url, headers=headers, content=content)
        except httpx2.InvalidURL as error:  # too long, with this prompt in it
            raise Fault(Kind.TOO_LONG, hide(str(error), app.secrets)) from None

    def _exchange(
        self, template: Request, values: dict[str, Any]
    ) -> tuple[httpx2.Response, Documents]:
        app, request = self._app, self.build(template, values)
        lines = [f"{request.method} {request.url}", *map(": ".join, request.headers.items())]
        self._watch("request", "\n".join([*lines, "", request.content.decode()]))
        set_deadline(request, app.spec.timeout)
        try:
            response = app.client.send(request, stream=True)
            text = receive(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            detail = hide(f"no connection: {error}", app.secrets)
            raise Fault(Kind.SILENT, detail, turned_away=True) from None
        except httpx2.TimeoutException:
            raise Fault(Kind.BROKEN, f"no answer in {app.spec.timeout:g} s") from None
        except httpx2.HTTPError as error:
            raise Fault(Kind.BROKEN, hide(f"the answer broke off: {error}", app.secrets)) from None
        kind = response.headers.get("content-type", "")
        self._watch("raw reply", f"HTTP {response.status_code} {kind}\n\n{text}")
        documents = documents_in(response, text)
        self._cookies |= {cookie.name: cookie.value or "" for cookie in response.cookies.jar}
        self._note_id(response, [document for _, document in documents])
        return response, [(event, hide(document, app.secrets)) for event, document in documents]

    def _note_id(self, response: httpx2.Response, documents: list[Any]) -> None:
        """The latest that the app gave. Some give a new one with each reply."""
        if (where := self._settings.session) is None:
            return
        if where.startswith(IN_HEADER):
            given = [response.headers.get(where.removeprefix(IN_HEADER).strip())]
        else:
            given = list(map(JsonPath(where).find, documents))
        self._id = next((found for found in reversed(given) if found not in (None, "")), self._id)


def _body(template: Any, values: dict[str, Any], given_type: str) -> tuple[str, str]:
    """A body's content type and text."""
    if "x-www-form-urlencoded" in given_type.lower():
        if isinstance(template, dict):
            fields = fill(template, values).items()
            texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in fields}
            return given_type, urlencode(texts, errors="replace")
        return given_type, fill_text(str(template), values, _for_url)
    if isinstance(template, str) and template != MESSAGES and "json" not in given_type.lower():
        return "text/plain; charset=utf-8", fill_text(template, values)
    return "application/json", json.dumps(fill(template, values))
