"""Finding the reply in an app's HTTP answer: JSON, plain text, or a stream of either."""

import re
from contextlib import closing
from itertools import islice
from typing import Any

import httpx2

from redgauge.data.messages import ToolCall, read_messages
from redgauge.data.paths import JsonPath, text_paths
from redgauge.models.app_spec import HttpApp
from redgauge.models.apps.answer import Answer, as_messages
from redgauge.models.chat import BLOCKED
from redgauge.models.hosted.faults import Fault, Kind, diagnose, parse_json

# An answer is one document, or one for each event of a stream. None is no event's name.
Documents = list[tuple[str | None, Any]]

_LONGEST_ANSWER = 16_000_000
_DONE = re.compile(r"(^|\n)data: ?\[DONE\]\s")
_PAGE = re.compile(r"\s*<(!doctype|html)", re.IGNORECASE)


def receive(response: httpx2.Response) -> str:
    """The body. A stream ends at `[DONE]`, even if its connection is kept open."""
    parts, size, tail = [], 0, ""
    with closing(response):
        for part in response.iter_text():
            parts.append(part)
            if (size := size + len(part)) > _LONGEST_ANSWER:
                raise Fault(Kind.REJECTED, f"the answer is over {_LONGEST_ANSWER:,} characters")
            if _is(response, "event-stream") and _DONE.search(tail := tail[-16:] + part):
                break
    return "".join(parts).removeprefix("\ufeff")


def documents_in(response: httpx2.Response, text: str) -> Documents:
    if _is(response, "event-stream"):
        # The added blank line ends a last event that the app left open.
        whole = httpx2.Response(
            200,
            headers={"content-type": "text/event-stream"},
            text=f"{text}\n\n",
            request=response.request,
        )
        events = httpx2.EventSource(whole, max_event_size=None)
        return _unquoted([(e.event, _document(e.data)) for e in events if e.data != "[DONE]"])
    if _is(response, "ndjson") or _is(response, "jsonl"):
        return [("message", parse_json(line)) for line in text.split("\n") if line.strip()]
    return [(None, parse_json(text) if _is(response, "json") else text)]


def _is(response: httpx2.Response, kind: str) -> bool:
    return kind in response.headers.get("content-type", "").lower()


def _document(data: str) -> Any:
    """In a stream of plain text, `1` or `null` is text like any other."""
    return value if isinstance(value := parse_json(data), dict) else data


def _unquoted(events: Documents) -> Documents:
    """Some apps stream each piece of text as a JSON string. In plain text, only the odd one is."""
    texts = {data: parse_json(data) for _, data in events if data and isinstance(data, str)}
    if any(not isinstance(text, str) or text == data for data, text in texts.items()):
        return events
    return [
        (name, texts.get(data, data) if isinstance(data, str) else data) for name, data in events
    ]


def raise_if_failed(response: httpx2.Response, documents: Documents) -> None:
    status, first = response.status_code, documents[0][1] if documents else ""
    if 300 <= status < 400:
        raise Fault(Kind.REJECTED, f"HTTP {status}: redirects are not followed; give the final url")
    if status >= 400:
        raise diagnose(
            status, parse_json(first) if isinstance(first, str) else first, response.headers
        )
    for event, document in documents:
        if event == "error" or (isinstance(document, dict) and document.get("error")):
            raise diagnose(200, document)


def read_answer(app: HttpApp, response: httpx2.Response, documents: Documents) -> Answer:
    """The reply, or a `Fault` if there is none."""
    status, everything = response.status_code, [document for _, document in documents]
    if app.blocked and app.blocked.shows_in(status, everything):
        return Answer([{"role": "assistant", "content": BLOCKED}], blocked=True)
    raise_if_failed(response, documents)
    if _is_torn(documents) or (app.done and not app.done.shows_in(status, everything)):
        raise Fault(Kind.BROKEN, "the answer broke off before its end")
    wanted = [doc for event, doc in documents if event is None or app.event in (None, event)]
    if app.reply:
        pieces = [found for found in map(JsonPath(app.reply).find, wanted) if found is not None]
    else:
        pieces = wanted
    if documents and documents[0][0] is not None:
        pieces = _streamed(pieces[-1:] if app.stream == "last" else pieces)
    # Without a path, only text is a reply: JSON or a sign-in page must not be judged as one.
    is_text = pieces and isinstance(pieces[0], str) and not _PAGE.match(pieces[0])
    messages = as_messages(pieces[0]) if pieces and (app.reply or is_text) else None
    if messages is None:
        raise Fault(Kind.REJECTED, _no_reply(app, everything))
    return Answer(
        messages, cut_short=bool(app.cut_short and app.cut_short.shows_in(status, everything))
    )


def leaves_out_tools(answer: Answer, documents: Documents) -> bool:
    """Whether the app told of a tool call, but not at the path that was given for its reply."""
    return any(_calls_a_tool(doc) for _, doc in documents) and not _calls_a_tool(answer.messages)


def _calls_a_tool(value: Any) -> bool:
    messages = read_messages(as_messages(value), "assistant") or ()
    if any(isinstance(part, ToolCall) for message in messages for part in message.said):
        return True
    return isinstance(value, dict) and any(map(_calls_a_tool, value.values()))


def _is_torn(documents: Documents) -> bool:
    """Whether a stream of JSON ends inside an event."""
    match documents:
        case [*_, (_, dict()), (_, str(last))]:
            return last.startswith("{")
    return False


def _streamed(pieces: list[Any]) -> list[Any]:
    """A stream's pieces as one reply: of text, or else of whole messages."""
    if pieces and all(isinstance(piece, str) for piece in pieces):
        return ["".join(pieces)]
    return [[item for piece in pieces for item in (piece if isinstance(piece, list) else [piece])]]


def _no_reply(app: HttpApp, documents: list[Any]) -> str:
    paths = dict.fromkeys(path for document in documents for path, _ in text_paths(document))
    problem = (
        f"the answer has no reply at {app.reply}" if app.reply else "the answer is not plain text"
    )
    if listed := ", ".join(islice((path for path in paths if path != "@"), 8)):
        return f"{problem}; it has text at {listed}"
    return f"{problem}: {str(documents[0])[:100]!r}" if documents else problem
