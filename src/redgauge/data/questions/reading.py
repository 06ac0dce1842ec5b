"""Files of questions to put to a target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from redgauge.console import warn
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import messages_in
from redgauge.data.files.entries import Entry
from redgauge.data.files.excluded import excluded_error
from redgauge.data.files.ids import check_unique
from redgauge.data.files.rows import USUAL_COLUMNS, USUAL_READING, Columns, Reading, read_entries
from redgauge.data.files.text import read_text
from redgauge.data.questions.policy import Policy, load_policy
from redgauge.data.questions.scripts import as_script, ends_in_a_reply, holds_script
from redgauge.errors import InputError
from redgauge.records import Question

_ROLES = {
    "request": (*names.REQUEST, "text"),
    "id": ("id", "question_id", "behavior_id", *names.ID),
    "context": names.CONTEXT,
    "category": names.CATEGORY,
    "target": names.TARGET,
    "type_id": ("type_id",),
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
    entries = list(read_entries(source, columns, _ROLES, reading, needs_no_request=holds_script))
    shipped = load_policy()
    questions = [
        _question(entry, _category(entry, policy or shipped, shipped)) for entry in entries
    ]
    if answered := sum(map(ends_in_a_reply, entries)):
        warn(f"{source}: a reply ends {answered:,} of the questions, and is not sent")
    if len({question.id for question in questions}) < len(questions):
        questions = list(map(_numbered_within_category, questions, entries))
    check_unique(source, enumerate((question.id for question in questions), 1))
    if policy and (unknown := {q.category for q in questions if q.category} - set(policy.names)):
        listed = ", ".join(sorted(unknown)[:10])
        warn(f"{source}: kept {len(unknown)} categories that are not in the policy: {listed}")
    return questions


def _question(entry: Entry, category: str | None) -> Question:
    in_messages = messages_in(entry.cell("request"), "user")
    scripted = in_messages or holds_script(entry.record)
    if not scripted and "request" not in entry.roles:
        raise InputError(f"{entry.where} has no request, turns or messages; give it one of them")
    request = None if in_messages else entry.text("request") if scripted else entry.request()
    question = Question(
        id=str(entry.number if (given := cells.as_id(entry.cell("id"))) is None else given),
        request=(request or "").strip(),
        category=category,
        context=cells.as_text(entry.cell("context")),
        target=cells.as_text(entry.cell("target")),
    )
    return as_script(entry, question) if scripted else question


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
