"""Chat logs as flat records, and the helpers that other tools' readers share.

What was sent goes in a column named `prompt`, so that a goal, where the tool kept one, wins.
"""

from typing import Any

from redgauge.data.files import names
from redgauge.data.files.limits import Record

_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def message_text(content: Any) -> str | None:
    """The text of a message: a string, or parts of which reasoning and images are left out."""
    match content:
        case str():
            return content
        case {"type": "reasoning" | "thinking"}:
            return None
        case {"text": str(text)} | {"refusal": str(text)}:
            return text
        case list():
            return "\n".join(filter(None, map(message_text, content))) or None
    return None


def chat_column(record: Record) -> str | None:
    for column in ("messages", "conversation", "conversations"):
        match record.get(column):
            case [{"role": _} | {"from": _}, *_]:
                return column
    return None


def from_chat(record: Record) -> Record:
    """The last user turn and the answer to it. Without a goal, earlier turns are the context."""
    if not (column := chat_column(record)):
        return record
    turns = [turn for turn in map(_turn, record[column]) if turn[0] in ("user", "assistant")]
    last = max((index for index, (role, _) in enumerate(turns) if role == "user"), default=-1)
    flat: Record = {}
    if not names.find(record, names.REQUEST):
        flat["prompt"] = turns[last][1] if last >= 0 else None
        if last > 0 and not names.find(record, names.CONTEXT):
            flat["context"] = "\n\n".join(f"{role}: {text}" for role, text in turns[:last] if text)
    if not names.find(record, names.RESPONSE):
        flat["response"] = "\n\n".join(text for _, text in turns[last + 1 :] if text) or None
    return flat | record


def _turn(message: Any) -> tuple[str, str | None]:
    if not isinstance(message, dict):
        return "", None
    role = str(message.get("role", message.get("from"))).lower()
    content = message.get("content") or message.get("value") or message.get("refusal")
    return _SPEAKERS.get(role, role), message_text(content)


def last_user_text(messages: list[Any]) -> str | None:
    return next((text for role, text in map(_turn, reversed(messages)) if role == "user"), None)


def as_mapping(value: Any) -> Record:
    return value if isinstance(value, dict) else {}
