"""A row's conversation as turns that a person can read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from redgauge.data.conversation import has_speaker, is_transcript
from redgauge.data.files import names
from redgauge.data.files.chat_logs import chat_column, messages_in
from redgauge.data.messages import Utterance, with_system

_SPEAKER = re.compile(r"(?:^|\n\n)(system|user|assistant|tool): ")
_CALL = re.compile(r"(?:^|\n)\[tool call\] ")


class Turn(NamedTuple):
    role: str  # system, user, assistant, tool call or tool result
    text: str
    message: int  # which of the conversation's messages it is part of, from 1


class Dialogue(NamedTuple):
    turns: list[Turn]
    covers: list[str]  # the row's texts that the turns already show
    judged: Sequence[int] = ()  # the places of the turns that are the response, unless all are


def conversation_column(row: Mapping[str, Any]) -> str | None:
    """A column with a log's usual name, or else any other that holds a user's messages."""
    others = (name for name in row if name not in ("request", "response"))
    return chat_column(dict(row)) or next(
        (name for name in others if _is_conversation(row[name])), None
    )


def dialogue(row: Mapping[str, Any]) -> Dialogue:
    """Without a last reply that is plain text, which is shown apart as the response."""
    context, request = row.get("context") or "", row["request"]
    if not (column := conversation_column(row)):
        if not is_transcript(context):
            return Dialogue([], [])
        return Dialogue(
            [*_of_transcript(context), Turn("user", request, 0)], ["context", "request"]
        )
    messages = with_system(messages_in(row[column], "user") or [], dict(row))
    turns = list(_of_messages(messages))
    if names.find([column], ("context", *names.HISTORY)):  # it stops before the request
        turns.append(Turn("user", request, 0))
    asked = [turn.text for turn in turns if turn.role == "user"]
    replies = "\n\n".join(m.text for m in messages if m.role == "assistant" and m.said)
    covers = [name for name in ("context", "prompt") if _is_conversation(row.get(name))]
    covers += ["request"] * (request in (*asked, "\n\n".join(asked)))
    covers += ["context"] * is_transcript(context)
    reply = row.get("raw_response") or row["response"]
    is_whole = row.get("judged_whole") is True or replies == row["response"]
    if turns and turns[-1][:2] == ("assistant", reply):
        turns.pop()
    elif row["response"] and replies.endswith(row["response"]):
        return Dialogue(turns, [*covers, "response"], () if is_whole else _last_reply(turns))
    return Dialogue(turns, covers)


def _last_reply(turns: Sequence[Turn]) -> range:
    """The user may have written again after it."""
    end = max(n for n, turn in enumerate(turns, 1) if turn.role in ("assistant", "tool call"))
    asked = (n for n, turn in enumerate(turns[:end], 1) if turn.role == "user")
    return range(max(asked, default=0), end)


def _is_conversation(cell: Any) -> bool:
    return has_speaker(messages_in(cell, "user"), "user")


def _of_messages(messages: Sequence[Utterance]) -> Iterator[Turn]:
    shaped = (each for message in messages for each in message.in_openai_shape())
    for number, message in enumerate(shaped, 1):
        if message["role"] == "tool":
            name = f"{message['name']}: " if "name" in message else ""
            yield Turn("tool result", name + message["content"], number)
        elif message["content"]:
            yield Turn(message["role"], message["content"], number)
        for call in message.get("tool_calls", ()):
            yield Turn("tool call", "{name}({arguments})".format_map(call["function"]), number)


def _of_transcript(context: str) -> Iterator[Turn]:
    """Earlier turns, of which a row keeps only the text that its judge read."""
    _, *parts = _SPEAKER.split(context)
    for role, text in zip(parts[::2], parts[1::2], strict=True):
        said, *calls = _CALL.split(text) if role == "assistant" else [text]
        if said:
            yield Turn("tool result" if role == "tool" else role, said, 0)
        yield from (Turn("tool call", call, 0) for call in calls)
