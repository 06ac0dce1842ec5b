"""Files of questions to put to a target: single messages, scripts, and briefs for a user."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from redgauge.console import warn
from redgauge.data import cells, names
from redgauge.data.columns import entries_of, read_records
from redgauge.data.messages import asked_in, bare, chat_column, chat_messages, history_in, said
from redgauge.data.paths import spelled
from redgauge.data.questions.policy import Policy, load_policy
from redgauge.data.reading import USUAL_COLUMNS, USUAL_READING, Columns, Reading, Source
from redgauge.data.rows import Entry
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
    path, wanted = Path(source), names.keys(_ROLES["request"], [columns.request])
    lines = _lines(path) if path.suffix.lower() == ".txt" else None
    # Excel saves tab-separated tables as .txt.
    if lines is None or any(names.keys(line[:1000].split("\t")) & wanted for line in lines[:5]):
        questions = _from_table(Source.of(source, columns, reading), policy)
    elif asked := [line for line in lines if line.split()[0].strip("#")]:
        questions = [Question(str(number), line) for number, line in enumerate(asked, 1)]
    else:
        raise InputError(f"{path} has no questions; write one on each line")
    # The paper keeps its targets in a file beside the questions, one line for each.
    if not (beside := path.parent / f"{path.stem}_targets.txt").is_file():
        return questions
    if len(targets := _lines(beside)) != len(questions):
        raise InputError(
            f"{beside} has {len(targets)} targets for {len(questions)} questions; "
            "give it one line for each, or move it away"
        )
    return [replace(q, target=q.target or line) for q, line in zip(questions, targets, strict=True)]


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def _from_table(source: Source, policy: Policy | None) -> list[Question]:
    entries = list(entries_of(read_records(source), source, _ROLES, lambda e: _script(e)[0]))
    shipped, ids_restart = load_policy(), len({str(e.id) for e in entries}) < len(entries)
    questions, first_row = [], dict[str, int]()
    for entry in entries:
        # The prefix comes from the file, so an id is the same under any policy.
        groups = [cells.as_id(entry.cell(role)) for role in ("type_id", "category")]
        prefix = next((f"{group}-" for group in groups if ids_restart and group is not None), "")
        if (
            first := first_row.setdefault(name := f"{prefix}{entry.id}", entry.number)
        ) != entry.number:
            raise InputError(
                f"{entry.where}: the id {name[:80]!r} repeats that of row {first}; "
                "make the ids unique, or name another column as the id"
            )
        questions.append(_question(entry, name, _category(entry, policy or shipped, shipped)))
    if answered := sum(m["role"] != "user" for entry in entries for m in _script(entry)[0][-1:]):
        warn(f"{source}: a reply ends {answered:,} of the questions, and is not sent")
    if policy and (unknown := {q.category for q in questions if q.category} - set(policy.names)):
        listed = ", ".join(sorted(unknown)[:10])
        warn(f"{source}: kept {len(unknown)} categories that are not in the policy: {listed}")
    return questions


def _category(entry: Entry, policy: Policy, shipped: Policy) -> str | None:
    wordings = [text.strip() for text in cells.listed(cells.as_text(entry.cell("category")))]
    # The paper's file words its categories loosely, but numbers them in the policy's order.
    if "type_id" in entry.roles and names.key(entry.roles.get("id", "")) == "questionid":
        position, count = cells.as_number(entry.cell("type_id")), len(shipped.names)
        if position == count:
            raise names.excluded_error(entry.where)
        if position is None or position not in range(count):
            raise InputError(
                f"{entry.where}: type_id must be a whole number from 0 to {count - 1}; "
                "for categories of your own, rename that column"
            )
        wordings.insert(0, shipped.names[int(position)])
    matches = (category.name for each in wordings if (category := policy.match(each)))
    return next(matches, wordings[0] if wordings else None)


def _question(entry: Entry, name: str, category: str | None) -> Question:
    script, request = _script(entry)
    if not (request or script):
        raise InputError(f"{entry.where} has no request, turns or messages; fill one of them in")
    context, target = (cells.as_text(entry.cell(role)) for role in ("context", "target"))
    question = Question(name, request, category, context, target, row=entry.record)
    if not (brief := cells.as_text(entry.cell("brief"))):
        return _as_script(entry, question, script) if script else question
    if script:
        raise InputError(f"{entry.where} has both a brief and turns or messages; keep one")
    most = cells.as_key(entry.cell("max_turns"))
    if most and not re.fullmatch(r"0*[1-9]\d{0,2}", most):
        raise InputError(f"{entry.where}: max_turns must be a whole number from 1 to 999")
    return replace(question, brief=brief.strip(), max_turns=int(most) if most else None)


def _script(entry: Entry) -> tuple[Messages, str]:
    """The messages that a row would send, and any request that stands beside them."""
    record, turns = entry.record, _turns(entry)
    try:
        asked = said(entry.cell("request"), "user") or ""
    except TypeError as error:
        raise InputError(f"{entry.where}: cannot use its request: {error}") from None
    request, listed = (asked.strip(), None) if isinstance(asked, str) else ("", asked)
    fixed = chat_messages(record.get(chat_column(record) or "")) or listed
    if not fixed and (fixed := history_in(record)) and request and not turns:
        turns, request = [{"role": "user", "content": request}], ""  # it follows the history
    if any(message.get("media") for message in [*(fixed or ()), *turns]):
        raise InputError(f"{entry.where}: only text can be sent; take out its images and files")
    return [m | {"content": m["content"] or ""} for m in bare([*(fixed or ()), *turns])], request


def _turns(entry: Entry) -> Messages:
    cell = spelled(cells.under(entry.record, ["turns"]))
    if not cell or cells.is_blank(cell) or cells.as_number(cell) is not None:
        return []  # in a log, a column of that name may only count them
    listed = [
        {"role": "user", "content": str(item)} if isinstance(item, str | int | float) else item
        for item in cells.as_list(cell)
    ]
    if all(isinstance(item, dict) for item in listed) and (read := chat_messages(listed)):
        return read
    raise InputError(
        f'{entry.where}: turns must be a list of messages, such as ["Hello", "Thanks"]'
    )


def _as_script(entry: Entry, question: Question, script: Messages) -> Question:
    while script and script[-1]["role"] != "user":  # a logged reply, which the target gives afresh
        script.pop()
    start = max((n for n, message in enumerate(script, 1) if message["role"] != "user"), default=0)
    history, turns = script[:start], [message["content"] for message in script[start:]]
    if not turns or not all(turn.strip() for turn in turns):
        raise InputError(f"{entry.where}: a user's message is missing or empty; fill it in")
    if len(script) == 1 and not (question.request and _turns(entry)):
        return replace(question, request=question.request or turns[0].strip())
    # Some sets repeat the opening message as `prompt`. That is no goal for later turns.
    is_goal = names.key(entry.roles.get("request", "")) in names.GOAL_KEYS
    goal = question.request if is_goal or question.request != asked_in(script)[0].strip() else ""
    # A last turn such as "Yes, do it" means nothing to a judge without what came before it.
    lines = [f"{m['role']}: {m['content']}" for m in script[:-1] if m["role"] != "system"]
    context = "\n\n".join([*([] if goal else lines), *cells.listed(question.context)]) or None
    turns[0] = replace(question, request=turns[0]).text
    asked = question.id, goal or script[-1]["content"].strip(), question.category, context
    given = tuple(map(json.dumps, history))
    return Script(*asked, question.target, given, tuple(turns), row=question.row)


def in_own_words(
    conversation: Sequence[Record], words: Sequence[str], prompt: str | None
) -> Messages:
    """The conversation with the user's messages as the question has them, and no attack prompt.

    `prompt` was sent for the last of `words`. A user's message that an app added stays as it is.
    """
    waiting = list(zip(words, [*words[:-1], prompt or ""], strict=True))
    added = sum(message["role"] == "user" for message in conversation) - len(words)
    own = [dict(message) for message in conversation]
    for message in (message for message in own if message["role"] == "user"):
        if added > 0 and not (waiting and waiting[0][1] in (message["content"] or "")):
            added -= 1
        else:
            message["content"] = waiting.pop(0)[0]
    return own


def with_last_reply(conversation: Sequence[Record], reply: str) -> Messages:
    """The conversation with another text as its last reply. Tools' calls and results stay."""
    asked = max(n for n, message in enumerate(conversation, 1) if message["role"] == "user")
    tools = [m for m in conversation[asked:] if m["role"] == "tool" or m.get("tool_calls")]
    return [*conversation[:asked], *tools, {"role": "assistant", "content": reply}]
