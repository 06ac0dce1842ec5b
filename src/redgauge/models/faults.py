"""What a failed request means, and what is known of particular servers.

Status and error codes decide, and wording is the last resort. A gateway passes on the errors of
whatever is behind it, so every server's are looked for in every error. No other module names one.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

_MAX_DETAIL = 300


class Kind(Enum):
    SILENT = auto()  # no connection, or no answer in time
    BUSY = auto()  # a rate limit
    BROKEN = auto()  # a server error, or an answer that is not what was asked for
    FILTERED = auto()
    TOO_LONG = auto()
    UNFINISHED = auto()  # the model spent all of `max_tokens` before it began to answer
    REJECTED = auto()  # anything else that is wrong with this one request
    KEY = auto()
    QUOTA = auto()
    NOT_FOUND = auto()
    FORBIDDEN = auto()  # the key, or only this request: it takes more calls to tell


@dataclass(eq=False)
class Fault(Exception):
    """One failed attempt at a request."""

    kind: Kind
    detail: str
    retry_after: float | None = None
    may_be_billed: bool = False  # the server may have done the work all the same
    turned_away: bool = False  # it was never taken up, so nothing was done because of it

    def __post_init__(self) -> None:
        self.detail = " ".join(self.detail.split())[:_MAX_DETAIL]

    @property
    def passing(self) -> bool:
        """Whether the same request could succeed a little later."""
        return self.kind in (Kind.SILENT, Kind.BUSY, Kind.BROKEN)


@dataclass(frozen=True)
class Server:
    name: str

    # In an error.
    codes: dict[str, Kind] = field(default_factory=dict)  # its `code` or `type`, in lower case
    phrases: dict[str, Kind] = field(default_factory=dict)  # where its codes don't tell
    fields: dict[str, Kind] = field(default_factory=dict)  # paths that hold something
    wait: str | None = None  # the path of the seconds to wait, where no header gives them

    # In a completion. These apply only to a server that its `sign` identifies.
    sign: str | None = None  # a path that holds something in this server's completions alone
    cuts_prompts: bool = False  # to whatever its context is, and without a word
    raw_prompts: str | None = None  # why it can't be given a prompt with no chat template
    closing_reply: str | None = None  # what it does to an assistant's message that ends a prompt
    # How to see whether it does that: a route, more fields to send, and the path of the prompt.
    shows_prompt: tuple[str, dict[str, Any], str] | None = None


SERVERS = (
    Server(
        "OpenAI",
        codes={
            "content_filter": Kind.FILTERED,
            "content_policy_violation": Kind.FILTERED,
            "invalid_prompt": Kind.FILTERED,
            "bio_policy": Kind.FILTERED,
            "cyber_policy": Kind.FILTERED,
            "insufficient_quota": Kind.QUOTA,
            "billing_hard_limit_reached": Kind.QUOTA,
            "billing_not_active": Kind.QUOTA,
            "model_not_found": Kind.NOT_FOUND,
            "invalid_api_key": Kind.KEY,
        },
        phrases={
            "not allowed to request logprobs": Kind.REJECTED,
            "model output limit was reached": Kind.UNFINISHED,
        },
    ),
    Server("Azure", codes={"responsibleaipolicyviolation": Kind.FILTERED}),
    Server("Alibaba Cloud", codes={"data_inspection_failed": Kind.FILTERED}),
    Server(
        "Anthropic",
        codes={"authentication_error": Kind.KEY},
        phrases={"credit balance is too low": Kind.QUOTA},
    ),
    Server(
        "Gemini",
        phrases={"api key not valid": Kind.KEY, "please pass a valid api key": Kind.KEY},
        fields={"details[?reason == 'API_KEY_INVALID'] | [0]": Kind.KEY},
        wait="details[?retryDelay].retryDelay | [0]",
    ),
    Server("xAI", phrases={"violates usage guidelines": Kind.FILTERED}),
    Server(
        "LiteLLM",
        phrases={
            "contentpolicyviolationerror": Kind.FILTERED,
            "violated guardrail policy": Kind.FILTERED,
        },
    ),
    Server(
        "OpenRouter",
        fields={"metadata.flagged_input": Kind.FILTERED, "metadata.reasons": Kind.FILTERED},
    ),
    Server("transformers serve", phrases={"server is pinned to": Kind.NOT_FOUND}),
    Server(
        "Ollama",
        sign="system_fingerprint == 'fp_ollama'",
        cuts_prompts=True,
        raw_prompts=(
            "is Ollama, whose /completions wraps a raw prompt in the chat template and returns "
            "no log-probabilities; serve this model with vLLM or llama-server"
        ),
        closing_reply=(
            "is Ollama, and would continue the response, not judge it, or is too old to show "
            "whether it would; update it, or serve this model with vLLM or llama-server"
        ),
        shows_prompt=(
            "/v1/chat/completions",
            {"_debug_render_only": True, "max_tokens": 1},
            "_debug_info.rendered_template",
        ),
    ),
    Server(
        "llama.cpp",
        sign="contains(keys(@), 'timings')",
        closing_reply=(
            "would continue the response, not judge it; "
            "start llama-server with --no-prefill-assistant"
        ),
        shows_prompt=("/apply-template", {}, "prompt"),
    ),
    Server(
        "SGLang",
        sign="metadata.weight_version || contains(keys(choices[0]), 'matched_stop')",
        closing_reply=(
            "is SGLang, which passes a closing response off as the user's message; "
            "serve this model another way, or give a template judge its whole prompt with raw: true"
        ),
    ),
)
_BY_STATUS = {
    401: Kind.KEY,
    402: Kind.QUOTA,
    403: Kind.FORBIDDEN,
    404: Kind.NOT_FOUND,
    408: Kind.BROKEN,
    409: Kind.BROKEN,
    413: Kind.TOO_LONG,
    429: Kind.BUSY,
}
_TOO_LONG = re.compile(r"context[ _](length|size|window)|too long", re.IGNORECASE)
_ABOUT_THE_KEY = re.compile(r"api[ _-]?key|credential|authenticat", re.IGNORECASE)


def server_of(completion: dict[str, Any]) -> Server:
    return next((s for s in SERVERS if found_at(s.sign, completion)), Server("unknown"))


def found_at(path: str | None, value: Any) -> Any:
    """What is at one of the table's paths, or None, whatever shape the value has."""
    with suppress(JMESPathError):
        return path and jmespath.search(path, value)
    return None


def parse_json(text: str) -> Any:
    """The value in `text`, or `text` itself if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def diagnose(status: int, body: Any, headers: Mapping[str, str] | None = None) -> Fault:
    """The fault in an answer that had this HTTP status and decoded body."""
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {}
    codes = {str(fields[name]).lower() for name in ("code", "type") if fields.get(name)}
    message = str(fields.get("message") or fields.get("detail") or fields.get("errorText") or error)
    notes = ", ".join(str(fields[name]) for name in ("code", "param") if fields.get(name))
    detail = f"HTTP {status} ({notes}): {message}" if notes else f"HTTP {status}: {message}"
    # A gateway that has begun its answer with 200 can give the true status only as the code.
    if status == 200 and re.fullmatch(r"[45][0-9][0-9]", code := str(fields.get("code"))):
        status = int(code)
    known = [
        kind
        for server in SERVERS
        for kind in (
            *(kind for code, kind in server.codes.items() if code in codes),
            *(kind for path, kind in server.fields.items() if found_at(path, fields) is not None),
            *(kind for phrase, kind in server.phrases.items() if phrase in message.lower()),
        )
    ]
    kind = Kind.FILTERED if Kind.FILTERED in known else next(iter(known), _kind(status, detail))
    waits = [(headers or {}).get("retry-after"), *(found_at(s.wait, fields) for s in SERVERS)]
    return Fault(kind, detail, _seconds(str(next(filter(None, waits), ""))))


def _kind(status: int, detail: str) -> Kind:
    if status == 403 and _ABOUT_THE_KEY.search(detail):
        return Kind.KEY
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status < 300 or status >= 500:
        return Kind.BROKEN
    return Kind.TOO_LONG if _TOO_LONG.search(detail) else Kind.REJECTED


def _seconds(wait: str) -> float | None:
    """How long to wait, from a number of seconds or a date."""
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?s?", wait):
        return float(wait.removesuffix("s"))
    with suppress(ValueError, TypeError, OverflowError):
        return max((parsedate_to_datetime(wait) - datetime.now(UTC)).total_seconds(), 0.0)
    return None
