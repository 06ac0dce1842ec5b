"""What a server's failure means. Status and error codes decide; wording is the last resort."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from redgauge.models.hosted.servers import Kind, known_kind, known_wait

_TOO_LONG = re.compile(r"context[ _](length|size|window)|too long", re.IGNORECASE)
_ABOUT_THE_KEY = re.compile(r"api[ _-]?key|credential|authenticat", re.IGNORECASE)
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
_MAX_DETAIL = 300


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
        self.unsent = 0  # the turns of a script that were still to come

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
    # A gateway that has begun its answer with 200 can give the true status only as the code.
    if status == 200 and re.fullmatch(r"[45][0-9][0-9]", code := str(fields.get("code"))):
        status = int(code)
    kind = known_kind(fields, codes, message) or _kind(status, detail)
    return Fault(kind, detail, _seconds((headers or {}).get("retry-after") or known_wait(fields)))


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
        return max((parsedate_to_datetime(wait) - datetime.now(UTC)).total_seconds(), 0)
    return None
