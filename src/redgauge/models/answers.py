"""Finding what an app said and did: in a function's result, or in an HTTP answer that is JSON,
plain text, or a stream of either."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from operator import contains, eq
from typing import Any

import httpx2

from redgauge.data.conversation import chat_messages
from redgauge.data.paths import JsonPath, text_paths
from redgauge.models.app_spec import HttpApp
from redgauge.models.chat import BLOCKED
from redgauge.models.faults import Fault, Kind, diagnose, found_at, parse_json
from redgauge.records import Messages

# An answer is one document, or one for each event of a stream. None is no event's name.
Documents = list[tuple[str | None, Any]]

_LONGEST_ANSWER = 16_000_000
_DONE = re.compile(r"(^|\n)data: ?\[DONE\]\s")
_PAGE = re.compile(r"\s*<(!doctype|html)", re.IGNORECASE)
# The name of an event, or a reason for finishing, that says the whole reply failed. A tool's
# failure, such as `tool-output-error`, is part of a reply.
_FAILED = re.compile(
    r"((response|(thread\.)?run|stream)[._])?(error|failed|abort(ed)?|cancell?ed)", re.IGNORECASE
)
_KINDS = "[type, event, finishReason, choices[0].finish_reason]"
# An event that opens a stream, and those that close it: Responses, Anthropic, the Vercel AI SDK.
_ENDS = {
    "response.created": {"response.completed", "response.incomplete"},
    "message_start": {"message_stop"},
    "text-start": {"text-end", "finish"},
}
_PIECES = (
    "choices[0].delta.tool_calls[].{index: index, id: id, name: function.name, "
    "arguments: function.arguments} || "
    "[{index: index, id: content_block.id, name: content_block.name, "
    "arguments: delta.partial_json}]"
)
_LIST_OF_CALLS = re.compile(r"(tool|function)_?(call|invocation|use)s?|used_?tools|tools_?used")


@dataclass(frozen=True)
class Answer:
    """What an app said and did in one turn."""

    messages: Messages  # as the app gave them, so that it can be handed them back
    tools: Messages = field(default_factory=list)  # calls and results that it told of elsewhere
    blocked: bool = False  # by its guardrail
    cut_short: bool = False

    @property
    def in_full(self) -> Messages:
        """In OpenAI's shape."""
        return [*self.tools, *_read(self.messages)]


def as_messages(reply: Any, sent: Messages) -> Messages | None:
    """Text, a message or a list of messages, as those that follow `sent`. None for all else."""
    match reply:
        case bool():
            return None
        case str() | int() | float():
            return [{"role": "assistant", "content": str(reply)}]
        case {"choices": [{"message": inner}, *_]} | {"messages": list(inner)}:
            return as_messages(inner, sent)
        case {"role": _} | {"content": _} | {"text": _, "tool_calls": _}:
            return as_messages([{"role": "assistant"} | reply], sent)
        case {"tool_calls": _} if not any(isinstance(item, str) for item in reply.values()):
            return as_messages([{"role": "assistant"} | reply], sent)
        case [_, *_] if all(isinstance(item, str) for item in reply):
            return as_messages("\n\n".join(reply), sent)
        case [_, *_] if all(isinstance(item, dict) for item in reply) and _read(reply):
            if not all(item.keys() & {"role", "from", "type"} for item in reply) or (
                len(_read(reply)) == 1 < len(reply)
            ):
                return [{"role": "assistant", "content": reply}]  # the parts of one message
            return _after(sent, reply) or None
    return None


def _after(sent: Messages, items: Messages) -> Messages:
    """Many agents return the whole conversation, of which only the end is new. A user's message
    that follows the one just sent is the app's own doing, and is kept."""
    asked = [m["content"] for m in sent if m["role"] == "user"]
    heard = [
        (place, message["content"] or "")
        for place, item in enumerate(items, 1)
        for message in _read([item])
        if message["role"] == "user"
    ]
    for repeats in (eq, contains):  # it may have put retrieved text around the message
        if places := [place for place, text in heard if repeats(text, asked[-1])]:
            return items[places[: asked.count(asked[-1])][-1] :]
    return items


def _read(value: Any) -> Messages:
    return chat_messages(value, "assistant") or []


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
        body = parse_json(first) if isinstance(first, str) else first
        fault = diagnose(status, body, response.headers)
        fault.turned_away = status == 429
        raise fault
    for event, document in documents:
        error = found_at("error || response.error", document)
        if error or any(map(_FAILED.fullmatch, _kinds(event, document))):
            raise diagnose(200, error or document)


def _kinds(event: str | None, document: Any) -> list[str]:
    """All the names that a stream's event has for itself."""
    names = [event, *(found_at(_KINDS, document) or ())] if event else []
    return [name for name in names if isinstance(name, str)]


def read_answer(
    app: HttpApp, response: httpx2.Response, documents: Documents, sent: Messages
) -> Answer:
    """The reply to `sent`, or a `Fault` if there is none."""
    status, everything = response.status_code, [document for _, document in documents]
    if app.blocked and app.blocked.shows_in(status, everything):
        tools = _tools_in(everything, [], sent)  # it may have acted before its reply was blocked
        return Answer([{"role": "assistant", "content": BLOCKED}], tools, blocked=True)
    raise_if_failed(response, documents)
    kinds = {kind for event in documents for kind in _kinds(*event)}
    is_open = any(start in kinds and not ends & kinds for start, ends in _ENDS.items())
    if is_open or _is_torn(documents) or (app.done and not app.done.shows_in(status, everything)):
        raise Fault(Kind.BROKEN, "the answer broke off before its end")
    pieces = [doc for event, doc in documents if event is None or app.event in (None, event)]
    if app.reply:
        pieces = [found for found in map(JsonPath(app.reply).find, pieces) if found is not None]
    if documents and documents[0][0] is not None:
        pieces = _streamed(pieces[-1:] if app.stream == "last" else pieces)
    # Without a path, only text is a reply: JSON or a sign-in page must not be judged as one.
    is_text = pieces and isinstance(pieces[0], str) and not _PAGE.match(pieces[0])
    messages = as_messages(pieces[0], sent) if pieces and (app.reply or is_text) else None
    tools = _tools_in(everything, messages or [], sent)
    # A turn that only calls a tool has null for its text. A wrong path finds no such key.
    key = app.reply and JsonPath(app.reply).last_key
    if messages is None and not (tools and f'"{key}": null' in json.dumps(everything)):
        raise Fault(Kind.REJECTED, _no_reply(app, everything))
    cut_short = app.cut_short and app.cut_short.shows_in(status, everything)
    return Answer(
        messages or [], tools, cut_short=bool(cut_short) or "response.incomplete" in kinds
    )


def _tools_in(documents: list[Any], reply: Messages, sent: Messages) -> Messages:
    """The tool calls and results that are anywhere in an answer, other than in its reply.

    A stream may tell of one call several times, and its last word on it stands.
    """
    found: dict[str, dict[str, Any]] = {}
    for document in [*documents, {"tool_calls": _calls_in_pieces(documents)}]:
        found |= _by_id(message for messages in _lists_in(document, sent) for message in messages)
    known = _by_id(_read(reply))
    return [message for name, message in found.items() if name not in known]


def _by_id(messages: Iterable[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A message for each call and each result. One with no id is known by its content."""
    found = {}
    for message in messages:
        if message["role"] == "tool":
            found[f"result {message.get('tool_call_id') or message['content']}"] = message
        for call in message.get("tool_calls") or ():
            name = f"call {call.get('id') or call['function']}"
            found[name] = {"role": "assistant", "content": None, "tool_calls": [call]}
    return found


def _lists_in(value: Any, sent: Messages) -> Iterator[Messages]:
    """All that reads as messages, however deep, without what repeats the conversation so far."""
    match value:
        case {"delta": {"tool_calls": [{"index": _}, *_]}}:
            return  # a piece of a call
        case {"type": "function"} if "id" not in value:
            return  # a tool that is on offer
        case {"type": "tool-input-available"}:  # the Vercel AI SDK's events
            yield _read([{"role": "assistant", "tool_calls": [value]}])
        case {"type": "tool-output-available"}:
            yield _read([value | {"role": "tool"}])
        case {"type": str()} | {"role": str()} if _by_id(read := _read([value])):
            yield read
        case dict():
            for key, item in value.items():
                if item and isinstance(item, list | dict) and _LIST_OF_CALLS.fullmatch(key.lower()):
                    yield _read([{"role": "assistant", "tool_calls": item}])
                elif key != "tools":  # those are on offer, and were not called
                    yield from _lists_in(item, sent)
        case list():
            for item in _after(sent, [item for item in value if isinstance(item, dict)]):
                yield from _lists_in(item, sent)


def _calls_in_pieces(events: list[Any]) -> list[dict[str, Any]]:
    """OpenAI and Anthropic stream a call's arguments a few characters at a time."""
    calls: dict[str, dict[str, Any]] = {}
    for event in events:
        for piece in found_at(_PIECES, event) or ():
            call = calls.setdefault(str(piece["index"]), {"id": "", "name": "", "arguments": ""})
            for part in call:
                call[part] += str(piece[part] or "")
    return [call for call in calls.values() if call["name"]]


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
