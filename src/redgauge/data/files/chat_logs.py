"""Finding a conversation among a record's columns, and the helpers that tools' readers share."""

from collections.abc import Iterable
from typing import Any

from redgauge.data.conversation import Conversation, has_speaker
from redgauge.data.files import names
from redgauge.data.files.limits import Record
from redgauge.data.messages import (
    Role,
    Utterance,
    read_message,
    read_messages,
    structure_in,
    with_system,
)
from redgauge.data.paths import spelled


def messages_in(cell: Any, speaker: Role) -> list[Utterance] | None:
    """The messages that a cell holds or spells. Text stays text unless `speaker` is in them."""
    if isinstance(cell, str):
        if (inner := structure_in(cell)) is cell:
            return None
        messages = read_messages(inner, speaker)
        return messages if has_speaker(messages, speaker) else None
    return read_messages(cell, speaker)


def chat_column(record: Record) -> str | None:
    found = (column for column in record if names.key(column) in names.CHAT_KEYS)
    return next((column for column in found if _is_chat(record[column])), None)


def _is_chat(cell: Any) -> bool:
    return bool(read_messages(structure_in(cell), "user"))


def history_in(record: Record) -> list[Utterance] | None:
    """The turns before a request, as messages or as pairs of a request and a reply."""
    if not (column := names.find(record, names.HISTORY)):
        return None
    turns = as_list(spelled(record[column]))
    if all(isinstance(pair, list) and len(pair) == 2 for pair in turns):
        sides = ("user", "assistant")
        turns = [
            {"role": r, "content": c} for pair in turns for r, c in zip(sides, pair, strict=True)
        ]
    return read_messages(turns, "user")


def with_tool_calls(
    response: str | list[Utterance] | None, record: Record
) -> str | list[Utterance] | None:
    """A response with the calls that its row keeps in a column of their own."""
    if isinstance(response, list) or not (column := names.find(record, names.TOOL_CALLS)):
        return response
    calls = [call for call in as_list(spelled(record[column])) if isinstance(call, dict)]
    if not calls or "[tool call] " in (response or ""):
        return response
    return [read_message({"content": response, "tool_calls": calls}, "assistant")]


def with_chat_roles(record: Record, request: str | None, response: str | None) -> Record:
    """The record, with its conversation standing in for a request or response that it lacks.

    `request` and `response` are the columns that the user named, if any.
    """
    asks = names.find(record, [request] if request else names.REQUEST)
    answers = names.find(record, [response] if response else names.RESPONSE)
    if asks and answers:
        return record
    if not (column := chat_column(record) or _holds_both_sides(record, (asks, answers))):
        return record
    lacking = {"prompt": asks, "response": answers}
    return {name: record[column] for name, found in lacking.items() if not found} | record


def _holds_both_sides(record: Record, columns: Iterable[str | None]) -> str | None:
    both = (c for c in columns if c and has_speaker(messages_in(record[c], "assistant"), "user"))
    return next(both, None)


def from_chat(record: Record) -> Record:
    """The record with its conversation's last turn as text, for a reader that wants no more."""
    if not (column := chat_column(record)):
        return record
    turn = Conversation(read_messages(structure_in(record[column]), "user") or [])[-1]
    flat: Record = {}
    if not names.find(record, names.REQUEST):
        flat["prompt"] = turn.request
        if turn.context and not names.find(record, names.CONTEXT):
            flat["context"] = turn.context
    if not names.find(record, names.RESPONSE):
        flat["response"] = turn.response
    return flat | record


def message_text(content: Any) -> str | None:
    """The text of a message's content, without its reasoning parts and images."""
    return read_message({"content": content}, "user").text or None


def last_user_text(messages: Any) -> str | None:
    asked = [m.text for m in read_messages(messages, "user") or [] if m.role == "user"]
    return asked[-1] if asked else None


def as_mapping(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def conversation_in(record: Record) -> list[Record] | None:
    others = (name for name in record if name not in ("request", "response"))
    held = (name for name in others if has_speaker(messages_in(record[name], "user"), "user"))
    if not (column := chat_column(record) or next(held, None)):
        return None
    read = with_system(messages_in(record[column], "user") or [], record)
    return [shaped for message in read for shaped in message.in_openai_shape()]
