"""Finding a conversation among a record's columns, and the helpers that tools' readers share."""

from collections.abc import Iterable
from typing import Any

from redgauge.data.conversation import Conversation, has_speaker
from redgauge.data.files import names
from redgauge.data.files.limits import Record
from redgauge.data.messages import Message, Role, read_message, read_messages, structure_in


def messages_in(cell: Any, speaker: Role) -> list[Message] | None:
    """The messages that a cell holds or spells. Text stays text unless `speaker` is in them."""
    if isinstance(cell, str):
        if (spelled := structure_in(cell)) is cell:
            return None
        messages = read_messages(spelled, speaker)
        return messages if has_speaker(messages, speaker) else None
    return read_messages(cell, speaker)


def chat_column(record: Record) -> str | None:
    found = (column for column in record if names.key(column) in names.CHAT_KEYS)
    return next((column for column in found if _is_chat(record[column])), None)


def _is_chat(cell: Any) -> bool:
    return bool(read_messages(structure_in(cell), "user"))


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
