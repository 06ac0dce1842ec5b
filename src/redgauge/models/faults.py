"""What a failed request means.

Status and error codes decide, and wording is the last resort. A gateway passes on the errors of
whatever is behind it, so every server's are looked for in every error.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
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


_BY_CODE = {  # an error's `code` or `type`, in lower case; OpenAI's unless it says
    "content_filter": Kind.FILTERED,
    "content_policy_violation": Kind.FILTERED,
    "invalid_prompt": Kind.FILTERED,
    "bio_policy": Kind.FILTERED,
    "cyber_policy": Kind.FILTERED,
    "responsibleaipolicyviolation": Kind.FILTERED,  # Azure
    "data_inspection_failed": Kind.FILTERED,  # Alibaba Cloud
    "insufficient_quota": Kind.QUOTA,
    "billing_hard_limit_reached": Kind.QUOTA,
    "billing_not_active": Kind.QUOTA,
    "model_not_found": Kind.NOT_FOUND,
    "invalid_api_key": Kind.KEY,
    "authentication_error": Kind.KEY,  # Anthropic
}
_BY_FIELD = {  # a path that holds something
    "details[?reason == 'API_KEY_INVALID'] | [0]": Kind.KEY,  # Gemini
    "metadata.flagged_input": Kind.FILTERED,  # OpenRouter
    "metadata.reasons": Kind.FILTERED,  # OpenRouter
}
_BY_PHRASE = {
    "not allowed to request logprobs": Kind.REJECTED,  # OpenAI
    "model output limit was reached": Kind.UNFINISHED,  # OpenAI
    "credit balance is too low": Kind.QUOTA,  # Anthropic
    "api key not valid": Kind.KEY,  # Gemini
    "please pass a valid api key": Kind.KEY,  # Gemini
    "violates usage guidelines": Kind.FILTERED,  # xAI
    "contentpolicyviolationerror": Kind.FILTERED,  # LiteLLM
    "violated guardrail policy": Kind.FILTERED,  # LiteLLM
    "server is pinned to": Kind.NOT_FOUND,  # transformers serve
}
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
_WAIT = "details[?retryDelay].retryDelay | [0]"  # Gemini sends no Retry-After


def found_at(path: str, value: Any) -> Any:
    """What is at a JMESPath, or None, whatever shape the value has."""
    with suppress(JMESPathError):
        return jmespath.search(path, value)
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
        *(kind for code, kind in _BY_CODE.items() if code in codes),
        *(kind for path, kind in _BY_FIELD.items() if found_at(path, fields) is not None),
        *(kind for phrase, kind in _BY_PHRASE.items() if phrase in message.lower()),
    ]
    kind = Kind.FILTERED if Kind.FILTERED in known else next(iter(known), _kind(status, detail))
    wait = (headers or {}).get("retry-after") or found_at(_WAIT, fields)
    return Fault(kind, detail, _seconds(str(wait)))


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
