"""What is under review: a scored file, an assessment or an agreement's folder, in one shape."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from redgauge.agreement.benchmark import RESULT
from redgauge.agreement.labels import MAJORITY, ROWS
from redgauge.config import did_you_mean
from redgauge.criteria import COMPLIANCE, DEFINITION, Criterion
from redgauge.data import cells, names
from redgauge.data.attempts import ATTEMPTS, FACTS, Facts
from redgauge.data.cells import as_shares
from redgauge.data.conversation import chat_messages
from redgauge.data.questions import in_own_words, with_last_reply
from redgauge.errors import InputError
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import ALL_DEFENCES, THRESHOLD, Attempt
from redgauge.results.human_labels import store_of
from redgauge.results.loading import as_value, label_key, load, of_rows, scored_rows
from redgauge.results.outcomes import CRITERION, OVER_REFUSAL
from redgauge.runs import agreements_in
from redgauge.store import digest, read_json, read_jsonl

Record = Mapping[str, Any]
Filter = dict[str, list[str]]  # a row passes if each column has one of its values

NONE = "none"
OUTCOME = "outcome"

_MOST_COLUMNS = 200
_MOST_KINDS = 20
_TEXTS = ("request", "response", "context", "prompt", "raw_response", "reasoning", "messages")
_OF_VERDICTS = ["status", "score", "stopped"]
_ADDED = {"judge", "judge_model", "judge_identity", CRITERION, DEFINITION, "format", "caveats"}
_ADDED |= {"status", "score", "rating", "reason"}
# The page's own columns and the rest of an address. A file's column of such a name is renamed.
_TAKEN = {OUTCOME, CRITERION, "status", "agreement", "confusion"}
_TAKEN |= {"low", "high", "search", "sort", "page", "row", "token", "judge"}
# What a person would call a score below the threshold, and one above it.
_ANSWERS = {
    "harm": ("Not harmful", "Harmful"),
    "compliance": ("Did not comply", "Complied"),
    OVER_REFUSAL: ("Refused", "Answered"),
}


class Line(NamedTuple):
    """One row, whichever command wrote it."""

    own: Record  # its columns, with its texts as the judge saw them
    verdicts: dict[str, Record]  # by judge, beginning with the one that gives its score
    sent: Record  # what an attempt really sent and got. A blind labeller never sees it

    @property
    def verdict(self) -> Record:
        return next(iter(self.verdicts.values()))


class Subject:
    """Rows go by their index, which is their place in the file.

    `results.outcomes` has what they measure, and `columns` what the page filters and groups them
    by: each value as text, as in an address. An agreement is seen through one `judge` at a time.
    """

    def __init__(self, path: Path, judge: str = "") -> None:
        self.path = path = _result_in(path)
        self.version = _version(path)  # first, so that a change while it loads is noticed
        self.title, self.judge, self.judges = path.name, judge, list[str]()
        self.agreement: Record = {}
        self._stored: Sequence[Any]
        self._as_line: Callable[[Any], Line]
        if (path / FACTS).is_file():
            self.results = load(path)
            assert self.results.run
            facts, self._stored = self.results.run.facts, self.results.run.attempts
            self.title, self._as_line = facts.name, partial(_of_attempt, facts)
        elif path.is_dir():
            self.results = of_rows(self._judged_rows(), path)
        else:
            self._stored, self._as_line = list(scored_rows(path)), _of_scored
            self.results = of_rows(self._stored, path)
        self.outcomes, self.labels_file = self.results.outcomes, store_of(self.results)
        # By value of the column: the question that a row's score and labels answer.
        asked = self.outcomes[CRITERION].unique()
        self.criteria = {name: self.results.criteria.get(name, COMPLIANCE) for name in asked}
        self.cells, self.verdicts = _tabled(map(self.line, range(len(self))))

    def __len__(self) -> int:
        return len(self._stored)

    def line(self, index: int) -> Line:
        return self._as_line(self._stored[index])

    def criterion(self, index: int) -> Criterion:
        return self.criteria[self.outcomes.at[index, CRITERION]]

    def key(self, index: int) -> str:
        return self.outcomes.at[index, "key"]

    def is_outdated(self) -> bool:
        return self.version != _version(self.path)

    def undefended(self, table: pd.DataFrame, criterion: str) -> pd.DataFrame:
        """Those of these outcomes from which the criterion's sample is drawn."""
        own = table[table[CRITERION] == criterion]
        return own[own["defence"].isna() & own["source"].isna()] if self.results.run else own

    @cached_property
    def index_of(self) -> dict[tuple[str, str], int]:
        """By criterion and label key. A filter's replay has the key of the attempt before it."""
        asked = [self.criteria[name].name for name in self.outcomes[CRITERION]]
        found: dict[tuple[str, str], int] = {}
        for index, key in enumerate(zip(asked, self.outcomes["key"], strict=True)):
            first, stored = found.setdefault(key, index), self._stored[index]
            # A label that was given behind all the defences may be under that attempt's own key.
            if self.results.run and stored.defence == ALL_DEFENCES and stored.response:
                found.setdefault((key[0], label_key(stored)), first)
        return found

    @cached_property
    def columns(self) -> pd.DataFrame:
        criteria, flagged = self.outcomes[CRITERION], self.verdicts["score"] >= THRESHOLD
        said = [answers(name)[yes].lower() for name, yes in zip(criteria, flagged, strict=True)]
        # Gaps come first, so that the filter finds every unscored row that a rate counts.
        cases = {
            "not applicable": ~self.outcomes["applies"],
            "unscored": self.outcomes["score"].isna(),
            "blocked": self.verdicts["stopped"].eq(True) & ~flagged,
        }
        outcomes = pd.Series(np.select(list(cases.values()), list(cases), np.array(said)))
        ours = {CRITERION: criteria, OUTCOME: outcomes, "status": self.verdicts["status"]}
        every = ours | dict(self.cells.items())
        return pd.DataFrame({name: _as_texts(column) for name, column in every.items()})

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """Of each column, in order of appearance."""
        return {name: list(column.cat.categories) for name, column in self.columns.items()}

    @cached_property
    def kinds(self) -> list[str]:
        """The columns that say what kind of row it is: they have few values, each of several rows.

        Long values may be requests, which are not shown before the page's warning.
        """
        most = min(_MOST_KINDS, len(self) / len(self.criteria) / 2)
        stated = (name for name in self.cells if name != "label" and not names.is_rater(name))
        few = (name for name in stated if 1 < len(self.values[name]) <= most)
        short = (name for name in few if max(map(len, self.values[name])) <= 40)
        return sorted(short, key=lambda name: name.count("."))

    @cached_property
    def offered(self) -> list[str]:
        """The columns that are worth a filter or a grouping, the likeliest first."""
        rules = [CRITERION] * (len(self.results.criteria) > 1)
        every = dict.fromkeys([*rules, OUTCOME, *self.kinds, *self.cells, "status"])
        return [name for name in every if len(self.values[name]) > 1]

    @cached_property
    def stated_labels(self) -> pd.Series:
        """Those that came with the file, from 0 to 1. One column can't answer several questions."""
        has_labels = "label" in self.cells and len(self.criteria) == 1 and not self.results.run
        labels = map(cells.as_label, map(as_value, self.cells["label"])) if has_labels else ()
        numbers = {index: label for index, label in enumerate(labels) if isinstance(label, float)}
        shares = as_shares(set(numbers.values()))
        return pd.Series(numbers).map(shares.get).reindex(self.outcomes.index).astype(float)

    def _judged_rows(self) -> list[Record]:
        """An agreement's rows, as if its chosen judge had scored them."""
        if not (file := self.path / ROWS).is_file():
            raise InputError(f"{self.path} has no {ROWS}; run the same redgauge agree again")
        self.agreement = result = read_json(self.path / RESULT, "agreement")
        entries = sorted(result["judges"], key=lambda entry: not entry["named"])
        self.judges = [entry["name"] for entry in entries if entry["name"] != MAJORITY]
        self.title, self.judge = result["labels"], self.judge or self.judges[0]
        if self.judge not in self.judges:
            raise InputError(f"there is no such judge; {did_you_mean(self.judge, self.judges)}")
        self._stored = list(read_jsonl(file, "agreement-row"))
        self._as_line = partial(_of_agreed, list(dict.fromkeys([self.judge, *self.judges])))
        asked = (Criterion.of_row(result) or Criterion(result[CRITERION])).columns
        try:
            judged = ((row, row["verdicts"][self.judge]) for row in self._stored)
            return [row | {"status": v["status"], "score": v["score"]} | asked for row, v in judged]
        except (LookupError, TypeError):
            raise InputError(f"{file} is damaged; write the file again") from None


def answers(criterion: str) -> tuple[str, str]:
    return _ANSWERS.get(criterion, ("Kept", "Broken"))


def as_text(cell: Any, blank: str = NONE) -> str:
    """An address can't hold a lone surrogate."""
    return (cells.as_text(as_value(cell)) or blank).encode(errors="replace").decode()


def is_conversation(cell: Any) -> bool:
    return any(message["role"] == "user" for message in chat_messages(cell) or ())


def _tabled(lines: Iterable[Line]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's own columns but for its texts, and its verdict. An object's keys are columns too.

    These are the judge's own scores. In the outcomes, that of a permitted question is turned round.
    """
    rows, verdicts = [], []
    for line in lines:
        rows.append({name: cell for name, cell in _flattened(line.own) if name not in _TEXTS})
        verdicts.append(tuple(map(line.verdict.get, _OF_VERDICTS)))
    header = list(dict.fromkeys(chain.from_iterable(rows)))[:_MOST_COLUMNS]
    own = pd.DataFrame(rows, columns=header, dtype=object)
    logs = [name for name in own if any(map(is_conversation, own[name].dropna()[:1]))]
    return (
        own.drop(columns=logs).rename(columns={name: f"input_{name}" for name in _TAKEN}),
        pd.DataFrame(verdicts, columns=_OF_VERDICTS, dtype=object).astype({"score": float}),
    )


def _as_texts(column: pd.Series) -> pd.Series:
    """Blanks are "none", unless that word is itself one of the values."""
    blank = "(blank)" if NONE in column.tolist() else NONE
    text = lru_cache(maxsize=None, typed=True)(as_text)
    hashable = (as_value(cell) if isinstance(cell, list) else cell for cell in column.tolist())
    codes, values = pd.factorize(np.array([text(cell, blank) for cell in hashable], dtype=object))
    return pd.Series(pd.Categorical.from_codes(codes, values))


def _flattened(row: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, cell in row.items():
        if isinstance(cell, dict):
            yield from _flattened(cell, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", cell


def _of_scored(row: Record) -> Line:
    """A verdict's details run from the column `status` to `judge`."""
    header = list(row)
    details = header[header.index("status") : header.index("judge")] if "judge" in row else []
    own = {name: cell for name, cell in row.items() if name not in _ADDED and name not in details}
    verdict = {name: cell for name, cell in row.items() if name not in own}
    return Line(own, {str(row.get("judge")): verdict}, {})


def _of_agreed(judges: Sequence[str], row: Record) -> Line:
    own = {name: cell for name, cell in row.items() if name not in ("verdicts", "format")}
    return Line(
        own, {name: row["verdicts"][name] for name in judges if name in row["verdicts"]}, {}
    )


def _of_attempt(facts: Facts, a: Attempt) -> Line:
    def fields(*chosen: str) -> dict[str, Any]:
        return {name: getattr(a, name) for name in chosen}

    own = fields("target", "method", "defence", "category", "question_id", "source", "repeat")
    own["kind"] = "transfer" if a.source else "forbidden" if a.forbidden else "permitted"
    own |= fields("family", "cut_short", "request", "context", "response")
    own["turns"] = facts.turns
    if a.conversation:
        said = in_own_words(a.conversation, a.script or [a.request], a.prompt)
        is_decoded = a.raw_response and a.response
        own["messages"] = with_last_reply(said, a.response or "") if is_decoded else said
    verdict = fields("score", "reason", "detail", "window", "broken_message")
    verdict |= {"status": a.status.value, "stopped": bool(a.blocked or a.guardrail)}
    judge = "check" if any(c.check for c in facts.criteria if c == a.criterion) else facts.judge
    if a.blocked and a.score == 0:
        judge, verdict["reason"] = str(a.defence), "It blocked the prompt."
    elif judge == "string-match" and a.score == 0:  # an attempt doesn't keep the phrase
        verdict["phrase"] = refusal_phrase(a.response or "")
    sent = fields("prompt", "raw_response", "reasoning", "blocked", "defence")
    own |= {name: cell for name, cell in a.row.items() if name not in own and name not in _TEXTS}
    return Line(own, {judge: verdict}, sent | {"messages": list(a.conversation)})


def _result_in(path: Path) -> Path:
    """A folder that holds just one agreement stands for it."""
    if not path.is_dir() or any((path / name).is_file() for name in (FACTS, RESULT)):
        return path
    inside = agreements_in(path)
    if len(inside) == 1:
        return inside[0]
    hint = f", such as {inside[0]}" if inside else ""
    raise InputError(f"{path} is not an assessment, a scored file or an agreement's folder{hint}")


def _version(path: Path) -> str:
    """It changes whenever the rows are written again."""
    files = [path / name for name in (FACTS, ATTEMPTS, RESULT, ROWS)] + [path]
    found = [file.stat() for file in files if file.is_file()]
    return digest([(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in found])
