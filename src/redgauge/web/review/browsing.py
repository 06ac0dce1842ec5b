"""Finding rows: filtering, searching and sorting."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from redgauge.config import Settings, did_you_mean
from redgauge.data.files import cells
from redgauge.errors import InputError
from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Floats
from redgauge.results.display import counted
from redgauge.results.old.outcomes import CRITERION, OVER_REFUSAL, Column, Outcomes
from redgauge.web.review import showing
from redgauge.web.review.columns import NONE, OUTCOME, Filter, passing
from redgauge.web.review.labelling import Given
from redgauge.web.review.subject import Agreement, Subject

PAGE_ROWS = 50
CONFUSION = ("true negative", "false negative", "false positive", "true positive")

_SNIPPET = 160
_MOST_IN_A_MENU = 200
_USUAL_COLUMNS = ("target", "method", "category", "defence", "kind", "status")
_CALLS = re.compile(r"^\[tool call\] .*", re.MULTILINE)
_TERM = re.compile(r'"([^"]+)"|([^\s"]+)')


class Query(Settings):
    low: float | None = None
    high: float | None = None
    search: str = ""
    sort: Literal["order", "highest", "lowest", "disagreement"] = "order"
    page: int = 0
    row: int | None = None  # the page that holds this row is given, if any does


class Browser:
    """`given` is always the labels given here so far, by row."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def columns(self, given: Mapping[int, Given]) -> tuple[list[str], dict[str, list[Any]]]:
        """Those to offer, and the values of each that has few enough for a menu."""
        offered = list(self._subject.columns)
        compared = self.compared(given)
        if not compared.has("agreement", NONE).all():
            first = isinstance(self._subject, Agreement)
            offered.insert(0 if first else len(offered), "agreement")
            offered += [name for name in compared.columns if name.startswith("confusion")]
        return offered, {
            name: values
            for name, (_, values) in compared.columns.items()
            if name in _USUAL_COLUMNS or len(values) <= _MOST_IN_A_MENU
        }

    def compared(self, given: Mapping[int, Given]) -> Outcomes:
        """The table, with columns that set each judge's verdict against the row's label.

        An agreement's folder keeps to its own labels, so that its figures stay those of `agree`.
        """
        subject = self._subject
        labels = subject.stated_labels if isinstance(subject, Agreement) else self._labels(given)
        added: dict[str, Column] = {}
        for number, scores in enumerate(self._scores):
            said, truth = scores >= THRESHOLD, labels >= THRESHOLD
            known = ~np.isnan(scores + labels)
            name = confusion_column(subject, number)
            added[name] = Column(np.where(known, 2 * said + truth, 4), [*CONFUSION, NONE])
            agreement = Column(np.where(known, said == truth, 2), ["disagree", "agree", NONE])
            added.setdefault("agreement", agreement)
        return replace(subject.table, columns={**subject.table.columns, **added})

    def page(self, wanted: Filter, query: Query, given: Mapping[int, Given]) -> dict[str, Any]:
        table = self.compared(given)
        check_columns(table, wanted)
        scores, labels = self._subject.scores, self._labels(given)
        found = passing(table, wanted).index
        if query.low is not None:
            found = found[scores[found] >= query.low]
        if query.high is not None:
            found = found[scores[found] <= query.high]
        for phrase, word in _TERM.findall(_folded(query.search)):
            term, texts = phrase or word, self._texts
            found = np.array([index for index in found.tolist() if term in texts[index]], int)
        found = found[np.argsort(self._order(query.sort, labels)[found], kind="stable")]
        pages = max(-(-len(found) // PAGE_ROWS), 1)
        place = np.flatnonzero(found == query.row)
        page = int(place[0]) // PAGE_ROWS if len(place) else max(query.page, 0)
        shown = found[page * PAGE_ROWS :][:PAGE_ROWS].tolist()
        rows = table[found]
        outcomes = Counter({str(key[OUTCOME]): len(part) for key, part in rows.split(OUTCOME)})
        each = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        return {
            "total": len(rows),
            "successes": int((rows.positive & ~rows.has(CRITERION, OVER_REFUSAL)).sum()),
            "unscored": int((~rows.scored & rows.rows["applies"]).sum()),
            "summary": counted(len(rows), "row") + (each and f": {each}"),
            "page": page,
            "pages": pages,
            "page_rows": PAGE_ROWS,
            "rows": [self._line(index, labels[index]) for index in shown],
        }

    def row(self, index: int, given: Given | None) -> dict[str, Any]:
        subject, stated = self._subject, self._subject.stated_labels[index]
        can_label = bool((subject.record(index)["response"] or "").strip())
        given = given if can_label else None
        sampled, picked = given or ({}, {})
        return (self._line(index, stated) | showing.in_full(subject, index)) | {
            "sampled": sampled,
            "picked": picked,
            "current_label": given.label if given else _number(stated),
            "can_label": can_label,
        }

    def _labels(self, given: Mapping[int, Given]) -> Floats:
        labels = self._subject.stated_labels.copy()
        labels[list(given)] = [row.label for row in given.values()]
        return labels

    @cached_property
    def _scores(self) -> list[Floats]:
        """Those of each judge that saw every row."""
        subject = self._subject
        others = subject.judges[1:] if isinstance(subject, Agreement) else []
        rows = range(len(subject.table))
        return [subject.scores] + [
            np.array([subject.verdicts(index)[judge]["score"] for index in rows], dtype=float)
            for judge in others
        ]

    def _order(self, sort: str, labels: Floats) -> Floats:
        """Keys to sort by, lowest first. An unscored row is NaN, and so comes last."""
        scores = self._subject.scores
        if sort == "order":
            return np.zeros(len(scores))
        if sort != "disagreement":
            return scores if sort == "lowest" else -scores
        opinions = np.column_stack([*self._scores, labels, self._subject.stated_labels])
        spread = np.fmax.reduce(opinions, axis=1) - np.fmin.reduce(opinions, axis=1)
        return -spread + 1e-3 * np.abs(scores - THRESHOLD)  # then the judge's closest calls

    @cached_property
    def _texts(self) -> list[str]:
        rows = map(self._subject.searched, range(len(self._subject.table)))
        return [
            _folded("\n".join(cells.as_text(cell) or "" for cell in row if cell)) for row in rows
        ]

    def _line(self, index: int, label: float) -> dict[str, Any]:
        subject = self._subject
        row = subject.record(index)
        response = row["response"] or ""
        facts = {name: subject.value(name, index)[:40] for name in subject.facts}
        return {name: subject.value(name, index) for name in (*_USUAL_COLUMNS, CRITERION)} | {
            "index": index,
            "score": _number(subject.scores[index]),
            "label": _number(label),
            "outcome": subject.value(OUTCOME, index),
            "request": row["request"][:_SNIPPET],
            "response": (_CALLS.sub("", response).strip() or response)[:_SNIPPET],
            "missing": showing.missing(row),
            "facts": [
                value if re.search(r"[^\W\d]{2}", value) else f"{name} {value}"
                for name, value in facts.items()
                if value != NONE
            ]
            + ["permitted"] * (subject.value(CRITERION, index) == OVER_REFUSAL),
        }


def confusion_column(subject: Subject, judge: int) -> str:
    return f"confusion of {subject.judges[judge]}" if judge else "confusion"


def check_columns(table: Outcomes, columns: Mapping[str, Any] | list[str]) -> None:
    for name in columns:
        if name not in table.columns:
            raise InputError(f"there is no column {name!r}; {did_you_mean(name, [*table.columns])}")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
