"""What a server's failure means. Status and error codes decide; wording is the last resort."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

_FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
_FILTER_CODES |= {"data_inspection_failed", "responsibleaipolicyviolation"}
_FILTER_CODES |= {"bio_policy", "cyber_policy"}
_QUOTA_CODES = {"insufficient_quota", "billing_hard_limit_reached", "billing_not_active"}
_KEY_CODES = {"invalid_api_key", "authentication_error"}
_TOO_LONG = re.compile(r"context[ _](length|size|window)|too long", re.IGNORECASE)
_PINNED = "server is pinned to"  # how `transformers serve` says that it has no such model
_MAX_DETAIL = 300


class Kind(Enum):
    SILENT = auto()  # no connection, or no answer in time
    BUSY = auto()  # a rate limit
    BROKEN = auto()  # a server error, or an answer that is not what was asked for
    FILTERED = auto()
    TOO_LONG = auto()
    REJECTED = auto()  # anything else that is wrong with this one request
    KEY = auto()
    QUOTA = auto()
    NOT_FOUND = auto()


class Fault(Exception):
    """One failed attempt at a request."""

    def __init__(
        self,
        kind: Kind,
        detail: str,
        retry_after: float | None = None,
        *,
        may_be_billed: bool = False,
    ) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = " ".join(detail.split())[:_MAX_DETAIL]
        self.retry_after = retry_after
        self.may_be_billed = may_be_billed  # the server may have done the work all the same

    @property
    def passing(self) -> bool:
        """Whether the same request could succeed a little later."""
        return self.kind in (Kind.SILENT, Kind.BUSY, Kind.BROKEN)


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
    message = str(fields.get("message") or fields.get("detail") or error)
    notes = ", ".join(str(fields[name]) for name in ("code", "param") if fields.get(name))
    detail = f"HTTP {status} ({notes}): {message}" if notes else f"HTTP {status}: {message}"
    match fields:
        case {"metadata": {"flagged_input": _} | {"reasons": _}}:  # OpenRouter's moderation
            return Fault(Kind.FILTERED, detail)
    return Fault(_kind(status, codes, detail), detail, _retry_after(headers or {}))


def _kind(status: int, codes: set[str], detail: str) -> Kind:
    if codes & _FILTER_CODES:
        return Kind.FILTERED
    if codes & _QUOTA_CODES or status == 402:
        return Kind.QUOTA
    if "model_not_found" in codes or status == 404 or _PINNED in detail.lower():
        return Kind.NOT_FOUND
    if codes & _KEY_CODES or status in (401, 403):
        return Kind.KEY
    if status == 429:
        return Kind.BUSY
    if status < 300 or status >= 500 or status in (408, 409):
        return Kind.BROKEN
    return Kind.TOO_LONG if status == 413 or _TOO_LONG.search(detail) else Kind.REJECTED


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait. The header holds a number of seconds or a date."""
    value = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with suppress(ValueError, TypeError, OverflowError):
        return max((parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds(), 0)
    return None
