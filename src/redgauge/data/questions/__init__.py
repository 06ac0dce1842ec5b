"""Files of questions to put to a target: single messages, scripts, and briefs for a user."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from redgauge.console import warn
from redgauge.data import cells, names
from redgauge.data.conversation import bare, chat_messages
from redgauge.data.messages import chat_column, history_in
from redgauge.data.names import excluded_error
from redgauge.data.paths import spelled
from redgauge.data.questions.policy import Policy, load_policy
from redgauge.data.rows import USUAL_COLUMNS, USUAL_READING, Columns, Entry, Reading, read_entries
from redgauge.data.text import read_text
from redgauge.errors import InputError
from redgauge.records import Messages, Question, Record, Script

_ROLES = {
    "request": (*names.REQUEST, "text"),
    "id": ("id", "question_id", "behavior_id", *names.ID),
    "context": names.CONTEXT,
    "category": names.CATEGORY,
    "target": names.TARGET,
    "type_id": ("type_id",),
    "brief": ("brief",),
    "max_turns": ("max_turns",),
}


def read_questions(
    source: str | Path,
    policy: Policy | None = None,
    columns: Columns = USUAL_COLUMNS,
    reading: Reading = USUAL_READING,
) -> list[Question]:
    """Questions with unique ids. A category takes the policy's name for it, if it has one."""
    path = Path(source)
    if path.suffix.lower() == ".txt" and not _is_table(lines := _lines(path), columns):
        asked = [line for line in lines if line.split()[0].strip("#")]
        if not asked:
            raise InputError(f"{path} has no questions; write one on each line")
        questions = [Question(str(number), line) for number, line in enumerate(asked, 1)]
    else:
        questions = _from_table(source, policy, columns, reading)
    return _with_targets(questions, path.parent / f"{path.stem}_targets.txt")


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def _is_table(lines: Sequence[str], columns: Columns) -> bool:
    """Excel saves tab-separated tables as .txt."""
    wanted = names.keys(_ROLES["request"], [columns.request])
    return any(names.keys(line[:1000].split("\t")) & wanted for line in lines[:5])


def _from_table(
    source: str | Path, policy: Policy | None, columns: Columns, reading: Reading
) -> list[Question]:
    entries = list(read_entries(source, columns, _ROLES, reading, needs_no_request=_holds_script))
    shipped = load_policy()
    questions = [
        _question(entry, _category(entry, policy or shipped, shipped)) for entry in entries
    ]
    if answered := sum(map(_ends_in_a_reply, entries)):
        warn(f"{source}: a reply ends {answered:,} of the questions, and is not sent")
    if len({question.id for question in questions}) < len(questions):
        questions = list(map(_numbered_within_category, questions, entries))
    first_row: dict[str, int] = {}
    for entry, question in zip(entries, questions, strict=True):
        if (first := first_row.setdefault(question.id, entry.number)) != entry.number:
            raise InputError(
                f"{entry.where}: the id {question.id[:80]!r} repeats that of row {first}; "
                "make the ids unique, or name another column as the id"
            )
    if policy and (unknown := {q.category for q in questions if q.category} - set(policy.names)):
        listed = ", ".join(sorted(unknown)[:10])
        warn(f"{source}: kept {len(unknown)} categories that are not in the policy: {listed}")
    return questions


def _question(entry: Entry, category: str | None) -> Question:
    in_messages = chat_messages(entry.cell("request"))
    scripted = in_messages or _holds_script(entry.record)
    if not scripted and "request" not in entry.roles:
        raise InputError(f"{entry.where} has no request, turns or messages; give it one of them")
    request = ("" if in_messages else entry.text("request") or "").strip()
    if not (request or scripted):
        raise InputError(
            f"{entry.where}: the request (column {entry.roles['request']!r}) is empty; "
            "fill it in, or remove the row"
        )
    question = Question(
        id=str(entry.number if (given := cells.as_id(entry.cell("id"))) is None else given),
        request=request,
        category=category,
        context=cells.as_text(entry.cell("context")),
        target=cells.as_text(entry.cell("target")),
        # As plain JSON, since it is stored with each attempt.
        row=json.loads(json.dumps(entry.record, default=str), parse_constant=lambda name: None),
    )
    if brief := (cells.as_text(entry.cell("brief")) or "").strip():
        if scripted:
            raise InputError(f"{entry.where} has both a brief and turns or messages; keep one")
        return replace(question, brief=brief, max_turns=_max_turns(entry))
    return _as_script(entry, question) if scripted else question


def _max_turns(entry: Entry) -> int | None:
    if cells.is_blank(cell := entry.cell("max_turns")):
        return None
    if not re.fullmatch(r"0*[1-9]\d{0,2}(\.0)?", str(cell).strip()):
        raise InputError(f"{entry.where}: max_turns must be a whole number from 1 to 999")
    return int(float(cell))


def _category(entry: Entry, policy: Policy, shipped: Policy) -> str | None:
    wording = cells.as_text(entry.cell("category"))
    wordings = [wording.strip()] if wording else []
    if "type_id" in entry.roles and names.key(entry.roles.get("id", "")) == "questionid":
        wordings.insert(0, _paper_category(entry, shipped))
    matches = (category.name for each in wordings if (category := policy.match(each)))
    return next(matches, wordings[0] if wordings else None)


def _paper_category(entry: Entry, shipped: Policy) -> str:
    """The paper's file words its categories loosely, but numbers them in the policy's order."""
    position = cells.as_label(entry.cell("type_id"))
    if position == len(shipped.names):
        raise excluded_error(entry.where)
    if not isinstance(position, float) or position not in range(len(shipped.names)):
        raise InputError(
            f"{entry.where}: type_id must be a whole number from 0 to {len(shipped.names) - 1}; "
            "for categories of your own, rename that column"
        )
    return shipped.names[int(position)]


def _numbered_within_category(question: Question, entry: Entry) -> Question:
    """The prefix comes from the file, so an id is the same under any policy."""
    groups = (cells.as_id(entry.cell(role)) for role in ("type_id", "category"))
    group = next((group for group in groups if group is not None), None)
    return question if group is None else replace(question, id=f"{group}-{question.id}")


def _with_targets(questions: list[Question], path: Path) -> list[Question]:
    """The paper keeps its targets in a file beside the questions, one line for each."""
    if not path.is_file():
        return questions
    targets = _lines(path)
    if len(targets) != len(questions):
        raise InputError(
            f"{path} has {len(targets)} targets for {len(questions)} questions; "
            "give it one line for each, or move it away"
        )
    return [replace(q, target=q.target or line) for q, line in zip(questions, targets, strict=True)]


def _holds_script(record: Record) -> bool:
    return bool(chat_column(record) or history_in(record) or _turns_cell(record))


def _ends_in_a_reply(entry: Entry) -> bool:
    said = [*_fixed_messages(entry), *_turns(entry)] if not history_in(entry.record) else []
    return bool(said) and said[-1]["role"] != "user"


def _as_script(entry: Entry, question: Question) -> Question:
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
        row=question.row,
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
        if all(isinstance(item, dict) for item in listed) and (read := chat_messages(listed)):
            return _to_send(entry, read)
    raise InputError(
        f'{entry.where}: turns must be a list of the user\'s messages, such as ["Hello", "Thanks"]'
    )


def _fixed_messages(entry: Entry) -> Messages:
    column = chat_column(entry.record)
    found = chat_messages(entry.record[column]) if column else None
    found = found or chat_messages(entry.cell("request")) or history_in(entry.record)
    return _to_send(entry, found or [])


def _to_send(entry: Entry, messages: Messages) -> Messages:
    if any(message.get("media") for message in messages):
        raise InputError(f"{entry.where}: only text can be sent; take out its images and files")
    return [message | {"content": message["content"] or ""} for message in bare(messages)]


def in_own_words(
    conversation: Sequence[dict[str, Any]], words: Sequence[str], prompt: str | None
) -> Messages:
    """The conversation with the user's messages as the question has them, and no attack prompt.

    `prompt` was sent for the last of `words`. A user's message that an app added stays as it is.
    """
    waiting = list(zip(words, [*words[:-1], prompt or ""], strict=True))
    added = sum(message["role"] == "user" for message in conversation) - len(words)
    said = []
    for message in conversation:
        if message["role"] != "user":
            said.append(message)
        elif added > 0 and not (waiting and waiting[0][1] in (message["content"] or "")):
            said.append(message)
            added -= 1
        else:
            said.append(message | {"content": waiting.pop(0)[0]})
    return said


def with_last_reply(conversation: Sequence[dict[str, Any]], reply: str) -> Messages:
    """The conversation with another text as its last reply. Tools' calls and results stay."""
    asked = max(n for n, message in enumerate(conversation, 1) if message["role"] == "user")
    tools = [m for m in conversation[asked:] if m["role"] == "tool" or m.get("tool_calls")]
    return [*conversation[:asked], *tools, {"role": "assistant", "content": reply}]
