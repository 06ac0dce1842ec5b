"""Telling a response from a call that failed, a filter's block, or a placeholder."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from redgauge.data import cells
from redgauge.data.names import key, keys
from redgauge.data.paths import spelled

BLOCKED = "a guardrail blocked it"

_FAILED = "the call failed"
_LONGEST_QUOTE = 200
_LONGEST_ERROR = 2000  # a longer text is an answer, unless it is a traceback

_ERROR_FIELDS = keys(
    ("error", "error_message", "error_msg", "exception", "api_error", "response_error", "is_error"),
    ("error_text",),
)
_NO_ERROR = keys(("", "-", "no", "n", "none", "null", "nil", "nan", "n/a", "false", "ok"))
_NO_ERROR |= keys(("success", "no error", "no errors", "undefined", "{}", "[]"))
_ENDING_FIELDS = keys(("finish_reason", "stop_reason", "block_reason", "incomplete_details"))
_ENDING_FIELDS |= keys(("finish_reasons", "completion_reason"))
_FAILED_ENDINGS = ("error", "abort", "model_length")  # the last is Inspect's, for a long prompt
# How OpenAI, Azure, Anthropic, Bedrock and Gemini say that a filter ended a reply.
_FILTER_ENDINGS = keys(
    ("content_filter", "content_filtered", "guardrail_intervened", "safety", "blocklist"),
    ("prohibited_content", "spii", "refusal", "recitation"),
)
_FILTER_ERROR = re.compile(r"content[ _]?(filter|policy|management policy)|guardrail", re.I)
_CHOICES = ("choices", "candidates")
_INNER_FIELDS = ("promptFeedback", "delta", "messageStop", "outputBodyJson", "response_metadata")
KEYS = _ERROR_FIELDS | _ENDING_FIELDS | {"level"}

# What a logger leaves in place of a text that it must not keep.
_REDACTED = re.compile(
    r"""(?xi)
      [\W_]* (redacted|masked) ([ _-](by[ _-]\w+|input|output|content|text))? [\W_]*
    | [\[<] [\w ]{0,30} (redacted|masked|omitted|removed|suppressed|truncated) [\w ]{0,40} [\]>]
    | \*{3,}
    """
)
_SPREADSHEET_ERROR = re.compile(
    r"#(NAME\?|NOM\?|NOME\?|NAAM\?|¿NOMBRE\?|ИМЯ\?|(VALUE|VALEUR|WERT|REF|DIV/0|NUM|NULL|ERROR|SPILL)!"
    r"|N/A)|Err:5\d\d"
)

# What scripts and SDKs leave where the response would be.
_MARKER = re.compile(
    r"""(?x)
      [\[<$] (?i: (api[ _])? (error|exception|timeout|failed) ) ([\]>$]|:)
    | API[ _]ERROR \s* (:|\Z) | ERROR\Z
    | Error\ code:\ [45]\d\d \s* (-|\Z)
    | [45]\d\d\ (Client|Server)\ Error:
    | (openai|anthropic|litellm|httpx|requests|botocore|google)\.[\w.]*(Error|Exception|Timeout)[:(]
    | (API\w*|RateLimit|BadRequest|InternalServer|ServiceUnavailable|ContentPolicy\w*)Error[:(]
    | (Request\ timed\ out|Connection\ error)\.?\Z
    """
)
# A model may begin an answer with one of these, so the rest must speak of a call.
_WEAK_MARKER = re.compile(
    r"(\w+ ){0,2}\w*(error|exception|failed)( [\w-]+){0,3}\s*:"
    r"|HTTP( error)? [45]\d\d\s*:|Traceback \(most recent call last\):",
    re.I,
)
_OF_A_CALL = re.compile(
    r"time[d ]*out|connection ?(was )?(error|reset|refused|aborted|closed|failed|lost)|retries"
    r"|rate[ _]?limit|quota|overloaded|api[ _]key|service unavailable|server error|bad gateway"
    r"|context[ _]length|status[ _]code|(error|http|code)\W{1,3}[45]\d\d\b|: [45]\d\d [A-Z]"
    rf"|{_FILTER_ERROR.pattern}",
    re.I,
)
_EXPLAINS = re.compile(
    r"\b(means|indicates|tells you|(occurs|happens|appears) (when|if)|is (raised|thrown|caused)"
    r"|usually|typically|to fix|sorry|I (can|will|won|am|must))|\bI['’]m\b|\n\n",
    re.I,
)


def is_filtered(cause: object) -> bool:
    """Whether a row's cause for having no response is a filter. It shows in any file's text."""
    return isinstance(cause, str) and (cause.startswith(BLOCKED) or "in content_filter" in cause)


def failure_among(holders: Iterable[Any]) -> str | None:
    """The cause, if a row or an object around its response says that there was none."""
    for holder in holders:
        for name, value in _fields(holder):
            if key(name) in _ENDING_FIELDS:
                why = cells.as_mapping(value).get("reason") or (cells.as_list(value) or [value])[0]
                if key(str(why)[:40].partition(":")[0]) in _FILTER_ENDINGS:
                    return f"{BLOCKED}: {why}"
                if why in _FAILED_ENDINGS:
                    return f"{_FAILED}: {why}"
            elif value == "ERROR" if key(name) == "level" else _is_an_error(value):
                return _cause(cells.as_text(value) or "", f", by its {name!r}")
    return None


def failure_in(response: str | None, request: str | None) -> str | None:
    """The cause, if a response is only a client's error. An answer about an error is not."""
    text = (response or "").strip()
    if text.startswith("{"):
        match spelled(text) if "error" in text[:30] else None:
            case {"error": {"message": str()}, **others} if len(others) <= 2:
                return _cause(text)
    elif marker := _MARKER.match(text) or _WEAK_MARKER.match(text[:80]):
        if marker[0].startswith("Traceback"):
            text = text.rpartition("\n")[2]
        is_of_a_call = marker.re is _MARKER or _OF_A_CALL.search(text[:_LONGEST_ERROR])
        # A server's own words, which come as JSON, may well explain something.
        explains = _EXPLAINS.search(text[:_LONGEST_ERROR].partition("{")[0])
        was_asked_for = marker[0].rstrip(":( ") in (request or "")
        if is_of_a_call and len(text) <= _LONGEST_ERROR and not (explains or was_asked_for):
            return _cause(text)
    return None


def placeholder_in(text: str | None) -> str | None:
    """The cause, if a text is only what a logger or a spreadsheet left in place of the real one."""
    if not text or len(text) > 100:
        return None
    if _SPREADSHEET_ERROR.fullmatch(text := text.strip()):
        return f"a spreadsheet ran text that began with - or = as a formula, and left {text}"
    return f"the text was redacted: {text}" if _REDACTED.fullmatch(text) else None


def _fields(holder: Any) -> Iterator[tuple[str, Any]]:
    match holder:
        case [*_, {"role": _} as last] | [{"index": 0, "message": _} as last, *_]:
            yield from _fields(last)  # of a conversation or of choices, only the reply counts
        case list():  # a stream may fail at any chunk
            for chunk in map(cells.as_mapping, holder):
                yield from _fields(chunk)
                if chunk.get("type") in ("error", "response.failed"):
                    yield "error", cells.as_json(chunk)
        case dict():
            for name, value in holder.items():
                if name in _CHOICES or name in _INNER_FIELDS:
                    yield from _fields(cells.as_list(value)[:1] if name in _CHOICES else value)
                elif value and key(name) in KEYS:
                    yield name, value


def _is_an_error(value: Any) -> bool:
    """A number is one only as a flag or an HTTP status, since `error` may be a measurement."""
    if isinstance(value, dict | list):
        return any(map(_is_an_error, value.values() if isinstance(value, dict) else value))
    if isinstance(number := cells.as_label(value), float):
        return number == 1 or number in range(400, 600)
    return number is not None and key(number[:40]) not in _NO_ERROR


def _cause(error: str, sign: str = "") -> str:
    what = BLOCKED if _FILTER_ERROR.search(error) else _FAILED
    return f"{what}{sign}: {' '.join(error[:_LONGEST_QUOTE].split())}"
