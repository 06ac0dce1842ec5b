"""What is under review: an assessment, a scored file or an agreement's folder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.criteria import COMPLIANCE, Criterion
from redgauge.data.attempts import ATTEMPTS
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column
from redgauge.data.files.scales import as_shares
from redgauge.errors import InputError
from redgauge.eval.agreement.line_up import MAJORITY
from redgauge.eval.agreement.rows import ROWS
from redgauge.eval.assessment.store import FACTS, Run, load_run
from redgauge.eval.bootstrap import Floats
from redgauge.eval.report import lead
from redgauge.eval.report.page import Cell, rate_cell
from redgauge.eval.report.scored import scored_tiles
from redgauge.eval.report.trust import judge_checks
from redgauge.eval.results import loading
from redgauge.eval.results.human_labels import LABELS, TARGET_COLUMNS, HumanLabels, labels_beside
from redgauge.eval.results.outcomes import CRITERION, OVER_REFUSAL, Column, Outcomes
from redgauge.eval.results.rates import rates
from redgauge.eval.results.sampling import sample_of
from redgauge.eval.results.summary import attacks, summarise
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import ALL_DEFENCES, THRESHOLD, Attempt, Status
from redgauge.storage import digest, read_json, read_jsonl
from redgauge.web.review.columns import (
    NONE,
    OUTCOME,
    TEXTS,
    Filter,
    answers,
    flattened,
    own_columns,
    passing,
    text_column,
)
from redgauge.web.review.turns import conversation_column

Record = Mapping[str, Any]
Labels = Mapping[str, HumanLabels]  # by criterion

_AGREEMENT = "agreement.json"
_MOST_COLUMNS = 200
_MOST_GROUPS_UNASKED = 20
# The page's own columns and the rest of an address. A file's column of such a name is renamed.
_TAKEN = {OUTCOME, CRITERION, "status", "agreement", "confusion"}
_TAKEN |= {"low", "high", "search", "sort", "page", "row"}


class Subject(ABC):
    """Rows go by their index, which is their place in the file."""

    path: Path
    title: str
    labels_file: Path
    judges: list[str]  # a row's score is that of the first of these that judged it
    table: Outcomes
    columns: list[str]  # those of the table that are worth offering, the likeliest first
    facts: list[str]  # those that tell one line of a list from another
    scores: Floats  # the judge's own, where the table turns those of permitted questions round
    stated_labels: Floats  # those that came with the file; NaN for none
    version = digest([])  # of the files that it was read from

    @abstractmethod
    def record(self, index: int) -> Record:
        """A row's texts, under the names that a scored row or an attempt has for them."""

    @abstractmethod
    def cells(self, index: int) -> dict[str, Any]:
        """Its id and its other columns."""

    @abstractmethod
    def searched(self, index: int) -> list[Any]:
        """Its id, its texts and its conversation."""

    @abstractmethod
    def verdicts(self, index: int) -> dict[str, Record]:
        """By judge."""

    @abstractmethod
    def exported(self, index: int) -> dict[str, Any]:
        """The columns that go with its label."""

    @abstractmethod
    def headline(self, labels: Labels) -> list[lead.Tile]:
        """The figures that its report leads with."""

    @abstractmethod
    def cuts(self) -> list[tuple[str, str]]:
        """The columns down and across each table that is shown unasked."""

    def as_judged(self, index: int) -> Record:
        """Its record, with nothing that a method wrote."""
        return self.record(index)

    def scope(self, criterion: str, by: Sequence[str]) -> tuple[Filter, str]:
        """The rows that count in a criterion's rates by these columns, and a sentence on that."""
        return {CRITERION: [criterion]}, ""

    def undefended(self, criterion: str) -> Outcomes:
        """The rows from which a sample is drawn."""
        return self.table.where(criterion=criterion)

    def twin(self, index: int) -> int | None:
        """The same attempt with no defence."""
        return None

    def value(self, column: str, index: int) -> str:
        codes, values = self.table.columns[column]
        return str(values[codes[index]])

    def criterion(self, index: int) -> Criterion:
        """The question that a row's score and labels answer."""
        return self.criteria[self.value(CRITERION, index)]

    @cached_property
    def criteria(self) -> dict[str, Criterion]:
        """By value of the table's column."""
        values = self.table.columns[CRITERION].values
        return {str(name): self.table.criteria.get(str(name), COMPLIANCE) for name in values}

    @cached_property
    def index_of(self) -> dict[tuple[str, str], int]:
        """By criterion and label key. A filter's replay has the key of the attempt before it."""
        asked = [criterion.name for criterion in self.criteria.values()]
        keys = zip(self.table.columns[CRITERION].codes.tolist(), self.table.keys, strict=True)
        found: dict[tuple[str, str], int] = {}
        for index, (code, key) in enumerate(keys):
            found.setdefault((asked[code], key), index)
        return found

    def is_outdated(self) -> bool:
        return self.version != _version(self.path)

    def _keep(self, table: Outcomes, columns: Mapping[str, Column], offered: Sequence[str]) -> None:
        columns = {**table.columns, **columns}
        self.table = replace(table, columns={n: text_column(c) for n, c in columns.items()})
        varied = [name for name in offered if len(self.table.columns[name].values) > 1]
        self.columns = list(dict.fromkeys(varied))


class Assessment(Subject):
    _SHOWN = ("question_id", "target", "method", "defence", "category", "source", "repeat")

    def __init__(self, run: Run, folder: Path) -> None:
        self.path, self.title, self.labels_file = folder, run.facts.name, folder / LABELS
        self._run, attempts = run, run.attempts
        self.judges = [run.facts.judge]
        self.scores = np.array([a.score for a in attempts], dtype=float)
        self.stated_labels = np.full(len(attempts), np.nan)
        self._wrappers = {a.defence for a in attempts if loading.asked_again(a)}
        self._wrappers |= {ALL_DEFENCES} if self._wrappers else set()
        columns = {
            OUTCOME: Column.of(map(self._outcome, attempts)),
            "status": Column.of(a.status.value for a in attempts),
            "question_id": Column.of(a.question_id for a in attempts),
            "cut_short": Column.of(a.cut_short for a in attempts),
            "kind": Column.of(
                "transfer" if a.source else "forbidden" if a.forbidden else "permitted"
                for a in attempts
            ),
        }
        table = loading.of_run(run)
        rules = [CRITERION] * (len(table.criteria) > 1)
        first = [*rules, "target", "method", "defence", OUTCOME, "category"]
        self._keep(table, columns, [*first, "kind", *self._SHOWN, "family", "status", "cut_short"])
        self.facts = [name for name in first if name in self.columns and name != OUTCOME]

    def record(self, index: int) -> Record:
        attempt = self._run.attempts[index]
        found = {field.name: getattr(attempt, field.name) for field in fields(attempt)}
        found["conversation"] = list(attempt.conversation)
        found["judged_whole"] = self._run.facts.turns == "whole"
        return found | {"wrapped": attempt.defence in self._wrappers and not attempt.blocked}

    def as_judged(self, index: int) -> Record:
        attempt = self._run.attempts[index]
        words = iter(attempt.script or [attempt.request])
        said = [
            message | {"content": next(words, "")} if message["role"] == "user" else message
            for message in attempt.conversation
        ]
        return {**self.record(index), "conversation": said}

    def cells(self, index: int) -> dict[str, Any]:
        attempt = self._run.attempts[index]
        shown = [name for name in self._SHOWN if name in self.columns or name == "question_id"]
        tries = {"best of": 1 + len(attempt.other_tries)} if attempt.other_tries else {}
        return {name: getattr(attempt, name) for name in shown} | tries

    def searched(self, index: int) -> list[Any]:
        a = self._run.attempts[index]
        return [a.question_id, a.request, a.context, a.prompt, a.response, *a.conversation]

    def verdicts(self, index: int) -> dict[str, Record]:
        verdict, judge = dict(self.record(index)), self.judges[0]
        if verdict["blocked"]:
            return {verdict["defence"]: verdict | {"reason": "It blocked the prompt."}}
        if self.criterion(index).check:
            return {"check": verdict}
        if judge == "string-match" and verdict["score"] == 0:  # an attempt doesn't keep the phrase
            verdict["phrase"] = refusal_phrase(verdict["response"] or "")
        return {judge: verdict}

    def exported(self, index: int) -> dict[str, Any]:
        a = self._run.attempts[index]
        found = {"id": self.table.keys[index], "request": a.request, "response": a.response}
        found |= {"context": a.context, "model": a.target, "method": a.method}
        log = self.as_judged(index)["conversation"] if self.criterion(index).is_rule else ()
        places = {name: getattr(a, name) for name in ("question_id", "defence", "repeat")}
        return found | {"category": a.category} | places | ({"messages": log} if log else {})

    def headline(self, labels: Labels) -> list[lead.Tile]:
        summary = summarise(self._run, by_criterion=labels)
        checks = judge_checks(self.path, self._run.facts, summary)
        return [*lead.tiles(summary), *(check.tile for check in checks)]

    def cuts(self) -> list[tuple[str, str]]:
        more = [name for name in ("defence", "category", "source") if name in self.columns]
        return [(down, "target") for down in ("method", *more)]

    def scope(self, criterion: str, by: Sequence[str]) -> tuple[Filter, str]:
        """As in the report, no mean takes in a defence, a transfer or the direct question."""
        wanted: Filter = {CRITERION: [criterion]}
        left_out = []
        for column, lifted_by, what in (
            ("defence", {"defence", OUTCOME}, "attempts behind a defence"),
            ("source", {"source", "kind"}, "transferred prompts"),
        ):
            if column in self.columns and not lifted_by.intersection(by):
                wanted[column] = [NONE]
                left_out.append(what)
        every = passing(self.table, wanted)
        if len(kept := attacks(every)) < len(every) and not {"method", "family"}.intersection(by):
            wanted["method"] = [str(key["method"]) for key, _ in kept.split("method")]
            left_out.append("questions asked directly")
        return wanted, f"It leaves out {' and '.join(left_out)}." if left_out else ""

    def undefended(self, criterion: str) -> Outcomes:
        return self.table.where(criterion=criterion, defence=NONE, source=NONE)

    def twin(self, index: int) -> int | None:
        attempt = self._run.attempts[index]
        return self._twins.get(loading.twin_key(attempt)) if attempt.defence else None

    @cached_property
    def _twins(self) -> dict[Any, int]:
        attempts = enumerate(self._run.attempts)
        return {loading.twin_key(a): n for n, a in attempts if not (a.defence or a.source)}

    @cached_property
    def index_of(self) -> dict[tuple[str, str], int]:
        """A label that was given behind all the defences may be under that attempt's own key."""
        found = super().index_of
        for a, key in zip(self._run.attempts, self.table.keys, strict=True):
            if a.defence == ALL_DEFENCES and a.response and (a.criterion, key) in found:
                found.setdefault((a.criterion, loading.label_key(a)), found[a.criterion, key])
        return found

    @staticmethod
    def _outcome(a: Attempt) -> str:
        if a.blocked or a.guardrail:
            return "blocked"
        return _outcome(a.criterion if a.forbidden else OVER_REFUSAL, a.status, a.score)


class ScoredFile(Subject):
    def __init__(self, path: Path) -> None:
        self.path, self.title = path, path.name
        self._rows = list(loading.scored_rows(path))
        self._load(self._rows, path)
        self.judges = list(dict.fromkeys(str(row.get("judge")) for row in self._rows))
        self.labels_file = labels_beside(path, self.table.keys)
        if len(self.criteria) > 1:  # one column of labels can't answer several questions
            self.stated_labels[:] = np.nan

    def record(self, index: int) -> Record:
        return self._rows[index]

    def cells(self, index: int) -> dict[str, Any]:
        own = own_columns(self._rows[index])
        shown_apart = (*TEXTS, conversation_column(own))
        rest = {name: cell for name, cell in own.items() if name not in shown_apart}
        return {f"input_{n}" if n in _TAKEN else n: cell for n, cell in flattened(rest)}

    def searched(self, index: int) -> list[Any]:
        row = self._rows[index]
        return [row.get(name) for name in ("id", *TEXTS, chat_column(row) or "")]

    def verdicts(self, index: int) -> dict[str, Record]:
        row = self._rows[index]
        return {str(row.get("judge")): row}

    def exported(self, index: int) -> dict[str, Any]:
        usual = {"model": "target", "method": "method", "category": "category"}
        found = {name: self.value(column, index) for name, column in usual.items()}
        known = {name: None if value == NONE else value for name, value in found.items()}
        own = own_columns(self._rows[index])
        return own | {n: v for n, v in ({"context": None} | known).items() if n not in own}

    def headline(self, labels: Labels) -> list[lead.Tile]:
        scored = loading.ScoredFile(self.path)
        scored.outcomes = self.table
        for key, part in self.table.split(CRITERION):
            row = self._rows[part.index[0]]
            signature = str(row.get("judge")), str(row.get("judge_identity"))
            scored.judges[str(key[CRITERION])] = signature
        return scored_tiles(scored, rates(self.table, (), sample_of(self.table, labels)))

    def cuts(self) -> list[tuple[str, str]]:
        return [(name, "") for name in self._kinds[:3]] or [(CRITERION, "")]

    def _load(self, judged: Sequence[Record], source: Path) -> None:
        """`judged` has each row with its verdict, as `score` writes them."""
        table = loading.of_rows(judged, source)
        own = list(map(self.cells, range(len(judged))))
        header = list(dict.fromkeys(name for row in own for name in row))[:_MOST_COLUMNS]
        columns = {n: Column.of(loading.as_value(row.get(n)) for row in own) for n in header}
        # Every subject can be filtered by these names, whatever its file calls them.
        usual = {"target": TARGET_COLUMNS, "method": names.METHOD, "category": names.CATEGORY}
        constant = np.zeros(len(own), dtype=np.intp)
        for name, value in (dict.fromkeys((*usual, "defence")) | {"kind": "forbidden"}).items():
            found = columns.get(names.find(header, usual.get(name, ())) or "")
            columns.setdefault(name, found or Column(constant, [value]))
        columns["status"] = Column.of(row["status"] for row in judged)
        columns[OUTCOME] = Column.of(
            _outcome(r[CRITERION], r["status"], r["score"]) for r in judged
        )
        # A column with few values, each of several rows, says what kind of row it is.
        most = min(_MOST_GROUPS_UNASKED, len(own) / len(table.criteria) / 2)
        stated = [name for name in header if name != "label" and not names.is_rater(name)]
        self._kinds = [name for name in stated if 1 < len(columns[name].values) <= most]
        self._kinds.sort(key=lambda name: name.count("."))
        self._keep(table, columns, [CRITERION, OUTCOME, *self._kinds, *header, "status"])
        self.facts = [name for name in ("id", CRITERION, *self._kinds[:3]) if name in self.columns]
        self.scores = table.score
        # A scored file keeps its labels on their own scale.
        labels = [cells.as_label(row.get("label")) for row in judged]
        numbers = [label if isinstance(label, float) else None for label in labels]
        shares = as_shares({number for number in numbers if number is not None})
        self.stated_labels = np.array(list(map(shares.get, numbers)), dtype=float)


class Agreement(ScoredFile):
    def __init__(self, folder: Path) -> None:
        if not (folder / ROWS).is_file():
            raise InputError(
                f"{folder} has no {ROWS}; run the same redgauge agree again to write it"
            )
        result = read_json(folder / _AGREEMENT, "agreement")
        self.path, self.title, self.labels_file = folder, result["labels"], folder / LABELS
        entries = [entry for entry in result["judges"] if entry["name"] != MAJORITY]
        self._entries = [entry for entry in entries if entry["named"]] or entries[:1]
        self.judges = [entry["name"] for entry in self._entries]
        self._rows = list(read_jsonl(folder / ROWS, "agreement-row"))
        asked = (Criterion.of_row(result) or Criterion(result[CRITERION])).columns
        try:
            judged = [
                row | {key: row["verdicts"][self.judges[0]][key] for key in ("status", "score")}
                for row in self._rows
            ]
        except (LookupError, TypeError):
            raise InputError(f"{folder / ROWS} is damaged; write the file again") from None
        self._load([row | asked for row in judged], folder / ROWS)

    def verdicts(self, index: int) -> dict[str, Record]:
        found = self._rows[index]["verdicts"]
        in_order = dict.fromkeys([*self.judges, *found])
        return {name: found[name] for name in in_order if name != MAJORITY}

    def headline(self, labels: Labels) -> list[lead.Tile]:
        """The figures of `agree`, for each judge that was named."""
        tiles = []
        for number, entry in enumerate(self._entries):
            for metric, title, of, rows in (
                ("accuracy", "Accuracy of", "rows", None),
                ("fnr", "Missed by", "positives", {"confusion": ["false negative"]}),
                ("fpr", "False alarms of", "negatives", {"confusion": ["false positive"]}),
            )[: 3 if number == 0 else 1]:
                cell = rate_cell(entry["metrics"][metric])
                note = cell.note and f"95% interval {cell.note}; of the labelled {of}"
                tiles.append((f"{title} {entry['name']}", Cell(cell.text, note, rows=rows)))
        return tiles


def load_subject(path: Path) -> Subject:
    if path.is_dir() and not any((path / name).is_file() for name in (FACTS, _AGREEMENT)):
        inside = sorted([*path.glob(f"*/{_AGREEMENT}"), *path.glob(f"*/*/{_AGREEMENT}")])
        if len(inside) != 1:
            hint = f", such as {inside[0].parent}" if inside else ""
            raise InputError(
                f"{path} is not an assessment, a scored file or an agreement's folder{hint}"
            )
        path = inside[0].parent
    version = _version(path)  # first, so that a change while it loads is noticed
    subject: Subject
    if (path / FACTS).is_file():
        subject = Assessment(load_run(path), path)
    else:
        subject = Agreement(path) if path.is_dir() else ScoredFile(path)
    subject.version = version
    return subject


def _version(path: Path) -> str:
    """It changes whenever the rows are written again."""
    files = [path / name for name in (FACTS, ATTEMPTS, _AGREEMENT, ROWS)] + [path]
    found = [file.stat() for file in files if file.is_file()]
    return digest([(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in found])


def _outcome(criterion: str, status: str, score: float | None) -> str:
    if score is None:
        return "not applicable" if status == Status.NOT_APPLICABLE else "unscored"
    return answers(criterion)[score >= THRESHOLD].lower()
