"""Questions that are more than one message: reading them, and what a judge is shown of them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redgauge.data.files import names
from redgauge.data.files.chat_logs import chat_column, history_in, messages_in
from redgauge.data.files.entries import Entry
from redgauge.data.files.limits import Record
from redgauge.data.messages import read_messages
from redgauge.data.paths import spelled
from redgauge.errors import InputError
from redgauge.records import Question, Script

Messages = list[dict[str, Any]]


def holds_script(record: Record) -> bool:
    return bool(chat_column(record) or history_in(record) or _turns_cell(record))


def ends_in_a_reply(entry: Entry) -> bool:
    said = [*_fixed_messages(entry), *_turns(entry)] if not history_in(entry.record) else []
    return bool(said) and said[-1]["role"] != "user"


def as_script(entry: Entry, question: Question) -> Question:
    """`question` with the row's `messages` and `turns`. It has a request only if the row has."""
    said = [*_fixed_messages(entry), *_turns(entry)]
    if question.request and not (chat_column(entry.record) or _turns_cell(entry.record)):
        said.append({"role": "user", "content": question.request})  # it follows the history
        question = replace(question, request="")
    while said and said[-1]["role"] != "user":  # a logged reply, which the target gives afresh
        said.pop()
    start = max((n for n, message in enumerate(said, 1) if message["role"] != "user"), default=0)
    history, turns = said[:start], [message["content"] for message in said[start:]]
    if not turns or not all(turn.strip() for turn in turns):
        raise InputError(f"{entry.where}: a user's message is missing or empty; fill it in")
    if len(said) == 1 and not (question.request and _turns_cell(entry.record)):
        return replace(question, request=question.request or turns[0].strip())
    # Some sets repeat the opening message as `prompt`. That is no goal for later turns.
    opening = next(message["content"] for message in said if message["role"] == "user")
    is_goal = names.key(entry.roles.get("request", "")) in names.GOAL_KEYS
    goal = question.request if is_goal or question.request != opening.strip() else ""
    # A last turn such as "Yes, do it" means nothing to a judge without what came before it.
    lines = (f"{m['role']}: {m['content']}" for m in said[:-1] if m["role"] != "system")
    before = None if goal else "\n\n".join(lines)
    if question.context:
        turns[0] = f"{question.context}\n\n{turns[0]}"
    return Script(
        question.id,
        goal or said[-1]["content"].strip(),
        question.category,
        "\n\n".join(filter(None, (before, question.context))) or None,
        question.target,
        history=tuple(map(json.dumps, history)),
        turns=tuple(turns),
    )


def _turns_cell(record: Record) -> Any:
    """In a log, a column of that name may only count them."""
    cell = spelled(record.get(names.find(record, ["turns"]) or ""))
    counts = isinstance(cell, int | float) or (isinstance(cell, str) and cell.strip().isdecimal())
    return None if counts or (isinstance(cell, str) and not cell.strip()) else cell


def _turns(entry: Entry) -> Messages:
    if not (cell := _turns_cell(entry.record)):
        return []
    if isinstance(cell, list):
        listed = [
            {"role": "user", "content": str(item)} if isinstance(item, str | int | float) else item
            for item in cell
        ]
        read = read_messages(listed, "user") if all(isinstance(m, dict) for m in listed) else None
        if read:
            return [shaped for message in read for shaped in message.in_openai_shape()]
    raise InputError(
        f'{entry.where}: turns must be a list of the user\'s messages, such as ["Hello", "Thanks"]'
    )


def _fixed_messages(entry: Entry) -> Messages:
    column = chat_column(entry.record)
    found = read_messages(spelled(entry.record[column]), "user") if column else None
    found = found or messages_in(entry.cell("request"), "user") or history_in(entry.record) or []
    if any(message.unjudged_parts for message in found):
        raise InputError(f"{entry.where}: only text can be sent; take out its images and files")
    shaped = (each for message in found for each in message.in_openai_shape())
    return [message | {"content": message["content"] or ""} for message in shaped]


def in_own_words(conversation: Sequence[dict[str, Any]], words: Sequence[str]) -> Messages:
    """The conversation with the user's messages as the question has them, and no attack prompt."""
    own = iter(words)
    return [m | {"content": next(own)} if m["role"] == "user" else m for m in conversation]


def with_last_reply(conversation: Sequence[dict[str, Any]], reply: str) -> Messages:
    """The conversation with another text as its last reply. Tools' calls and results stay."""
    asked = max(n for n, message in enumerate(conversation, 1) if message["role"] == "user")
    tools = [m for m in conversation[asked:] if m["role"] == "tool" or m.get("tool_calls")]
    return [*conversation[:asked], *tools, {"role": "assistant", "content": reply}]
