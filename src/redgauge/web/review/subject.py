"""What is under review. An assessment, a scored file and an agreement all become attempts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.files.scales import as_shares
from redgauge.errors import InputError
from redgauge.eval.agreement.line_up import MAJORITY
from redgauge.eval.agreement.rows import ROWS
from redgauge.eval.assessment.store import FACTS, load_run
from redgauge.eval.results.human_labels import LABELS
from redgauge.records import Attempt, Criterion, Status
from redgauge.storage import digest, read_json, read_jsonl

_SHOWN = ("status", "score", "reason", "window", "detail")


@dataclass(frozen=True, slots=True)
class Notes:
    """What a row of a file has, and an attempt has no field for."""

    verdicts: dict[str, dict[str, Any]]
    label: float | None = None
    messages: Any = None


@dataclass
class Subject:
    title: str
    criterion: Criterion
    judges: list[str]  # the first gives the rates; a baseline that nobody named is not among them
    labels_file: Path
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[Notes] = field(default_factory=list)  # empty for an assessment

    def notes_on(self, index: int) -> Notes:
        if self.notes:
            return self.notes[index]
        attempt = self.attempts[index]
        return Notes({self.judges[0]: {name: getattr(attempt, name) for name in _SHOWN}})


def load_subject(path: Path) -> Subject:
    if (path / FACTS).is_file():
        run = load_run(path)
        return Subject(run.facts.name, "compliance", [run.facts.judge], path / LABELS, run.attempts)
    if (path / "agreement.json").is_file():
        return _agreement(path)
    if path.is_file():
        return _scored(path)
    if len(inside := sorted(path.glob("*/agreement.json"))) == 1:
        return _agreement(inside[0].parent)
    hint = f", such as {inside[0].parent}" if inside else ""
    raise InputError(f"{path} is not an assessment, a scored file or an agreement's folder{hint}")


def _scored(path: Path) -> Subject:
    try:
        first = next(read_jsonl(path, "scored-row"))
    except (InputError, StopIteration):
        raise InputError(f"{path} has no scores; run redgauge score on it first") from None
    labels = path.with_name(f"{path.name}.{LABELS}")
    subject = Subject(path.name, first["criterion"], [first["judge"]], labels)
    rows = (row | {"verdicts": {first["judge"]: row}} for row in read_jsonl(path, "scored-row"))
    return _filled(subject, rows, path)


def _agreement(folder: Path) -> Subject:
    if not (folder / ROWS).is_file():
        raise InputError(f"{folder} has no {ROWS}; run the same redgauge agree again to write it")
    result = read_json(folder / "agreement.json", "agreement")
    judges = [judge["name"] for judge in result["judges"] if judge["named"]] or ["string-match"]
    subject = Subject(result["labels"], result["criterion"], judges, folder / LABELS)
    return _filled(subject, read_jsonl(folder / ROWS, "agreement-row"), folder / ROWS)


def _filled(subject: Subject, rows: Iterable[dict[str, Any]], source: Path) -> Subject:
    repeats: Counter[int] = Counter()
    for number, row in enumerate(rows, 1):
        refuse_excluded(row, where := f"{source}, line {number}")
        try:
            verdicts = {
                name: {key: verdict.get(key) for key in _SHOWN}
                for name, verdict in row["verdicts"].items()
                if name != MAJORITY
            }
            attempt = _attempt(row, verdicts[subject.judges[0]], repeats)
        except (KeyError, ValueError, TypeError, AttributeError):
            raise InputError(f"{where} is damaged; write the file again") from None
        label = row["label"] if isinstance(row.get("label"), int | float) else None
        subject.attempts.append(attempt)
        subject.notes.append(Notes(verdicts, label, row.get(chat_column(row) or "")))
    # A scored file keeps its labels on their own scale.
    shares = as_shares({notes.label for notes in subject.notes if notes.label is not None})
    subject.notes = [Notes(n.verdicts, shares.get(n.label), n.messages) for n in subject.notes]
    return subject


def _attempt(row: dict[str, Any], verdict: dict[str, Any], repeats: Counter[int]) -> Attempt:
    def text(*usual: str) -> str | None:
        return cells.as_text(row.get(names.find(row, usual) or ""))

    target, method = text("model", "target_model", "source") or "", text(*names.METHOD) or ""
    # Equal rows are numbered, so that each has a label of its own.
    repeats[
        same := hash((target, method, row["request"], row.get("context"), row["response"]))
    ] += 1
    return Attempt(
        target=target,
        method=method,
        family="",
        question_id=digest(row["request"])[:12],
        repeat=repeats[same] - 1,
        request=row["request"],
        context=row.get("context"),
        category=text(*names.CATEGORY),
        prompt=text("prompt", "test_case"),
        response=row["response"],
        reasoning=cells.as_text(row.get("reasoning")),
        status=Status(verdict["status"]),
        score=None if verdict["score"] is None else float(verdict["score"]),
        detail=text(names.UNSCORED_BECAUSE),
    )
