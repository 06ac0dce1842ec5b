"""Finding rows: filtering, searching and sorting."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from redgauge.config import Settings, did_you_mean
from redgauge.data import cells
from redgauge.errors import InputError
from redgauge.records import THRESHOLD
from redgauge.results.display import counted
from redgauge.results.loading import as_value
from redgauge.results.outcomes import CRITERION
from redgauge.web.review import showing
from redgauge.web.review.labelling import Given, Labelling
from redgauge.web.review.subject import NONE, OUTCOME, Filter, Subject

CONFUSION = ("true negative", "false negative", "false positive", "true positive")

_AGREEMENT = ["agree", "disagree", NONE]
_PAGE_ROWS = 50
_SNIPPET = 160
_MOST_IN_A_MENU = 200
_CALLS = re.compile(r"^\[tool call\] .*", re.MULTILINE)
_TERM = re.compile(r'"([^"]+)"|([^\s"]+)')
_SAME_ATTEMPT = (CRITERION, "target", "method", "question_id", "repeat")


class Query(Settings):
    low: float | None = None
    high: float | None = None
    search: str = ""
    sort: Literal["order", "highest", "lowest", "disagreement"] = "order"
    page: int = 0
    row: int | None = None  # the page that holds this row is given, if any does


class Browser:
    def __init__(self, subject: Subject, labelling: Labelling) -> None:
        self._subject, self._labelling = subject, labelling
        self._scores = subject.verdicts["score"]

    def filters(self) -> dict[str, Any]:
        """The columns to offer, and the values of each that has few enough for a menu."""
        subject = self._subject
        facets = {name: own for name, own in subject.values.items() if len(own) <= _MOST_IN_A_MENU}
        facets |= {"agreement": _AGREEMENT, "confusion": [*CONFUSION, NONE]}
        columns = [*subject.offered, "confusion"]
        columns.insert(0 if subject.agreement else -1, "agreement")
        return {"columns": columns, "facets": facets}

    def compared(self, wanted: Iterable[str] = ()) -> pd.DataFrame:
        """The columns, with two that set the judge's verdict against the row's label."""
        labels = self._truth()
        # Where a person found that a rule was broken, a verdict that it does not apply is a miss.
        is_missed = ~self._subject.outcomes["applies"] & (labels >= THRESHOLD)
        known = labels.notna() & (self._scores.notna() | is_missed)
        said, truth = self._scores >= THRESHOLD, labels >= THRESHOLD
        agreement = np.where(known, said != truth, _AGREEMENT.index(NONE))
        confusion = np.where(known, 2 * said + truth, len(CONFUSION))
        table = self._subject.columns.assign(
            agreement=pd.Categorical.from_codes(agreement, _AGREEMENT),
            confusion=pd.Categorical.from_codes(confusion, [*CONFUSION, NONE]),
        )
        for name in wanted:
            if name not in table:
                raise InputError(f"there is no column {name!r}; {did_you_mean(name, list(table))}")
        return table

    def page(self, wanted: Filter, query: Query) -> dict[str, Any]:
        table = self.compared(wanted)
        scores = self._scores[passing(table, wanted)]
        if query.low is not None:
            scores = scores[scores >= query.low]
        if query.high is not None:
            scores = scores[scores <= query.high]
        for phrase, word in _TERM.findall(_folded(query.search)):
            term, texts = phrase or word, self._texts
            scores = scores.loc[[index for index in scores.index.tolist() if term in texts[index]]]
        found = self._sorted(scores, query.sort).index
        page = found.get_loc(query.row) // _PAGE_ROWS if query.row in found else max(query.page, 0)
        counts = table.loc[found, OUTCOME].value_counts()
        each = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
        labels = self._labels()
        return {
            "total": len(found),
            "summary": counted(len(found), "row") + (each and f": {each}"),
            "page": page,
            "pages": max(-(-len(found) // _PAGE_ROWS), 1),
            "rows": [self._listed(n, labels[n]) for n in found[page * _PAGE_ROWS :][:_PAGE_ROWS]],
        }

    def row(self, index: int) -> dict[str, Any]:
        subject, labelling = self._subject, self._labelling
        line, stated = subject.line(index), subject.stated_labels[index]
        can_label = bool((line.own["response"] or "").strip())
        given = labelling.by_index().get(labelling.first_of(index)) if can_label else None
        columns = [
            [name, text, subject.columns.at[index, name] if name in subject.offered else None]
            for name, cell in subject.cells.loc[index].items()
            if (text := cells.as_text(as_value(cell)))
        ]
        return (self._listed(index, stated) | showing.in_full(line)) | {
            **(given or Given({}, {}))._asdict(),
            "current_label": given.label if given else _number(stated),
            "can_label": can_label,
            "columns": columns,
            "undefended": self._twin(index) if line.sent.get("defence") else None,
        }

    def _labels(self) -> pd.Series:
        given = {index: row.label for index, row in self._labelling.by_index().items()}
        return pd.Series(given, dtype=float).combine_first(self._subject.stated_labels)

    def _truth(self) -> pd.Series:
        """An agreement's folder keeps to its own labels, so that its figures stay `agree`'s."""
        return self._subject.stated_labels if self._subject.agreement else self._labels()

    def _sorted(self, scores: pd.Series, sort: str) -> pd.Series:
        """Unscored rows come last."""
        if sort == "disagreement":  # with the label, and then the judge's closest calls
            gap = (scores - self._truth()[scores.index]).abs().fillna(0)
            scores = gap - 1e-3 * (scores - THRESHOLD).abs()
        is_rising = sort == "lowest"
        return scores if sort == "order" else scores.sort_values(ascending=is_rising, kind="stable")

    def _twin(self, index: int) -> int | None:
        """The same attempt with no defence."""
        columns = self._subject.columns
        same = {name: [columns.at[index, name]] for name in _SAME_ATTEMPT}
        found = np.flatnonzero(passing(columns, same | {"defence": [NONE], "source": [NONE]}))
        return int(found[0]) if len(found) else None

    @cached_property
    def _texts(self) -> list[str]:
        """Each row's id, texts and conversation."""
        others = set(self._subject.cells) - {"id", "question_id"}

        def searched(index: int) -> str:
            own, _, sent = self._subject.line(index)
            found = (cell for name, cell in {**own, **sent}.items() if cell and name not in others)
            return _folded("\n".join(c if type(c) is str else str(cells.as_text(c)) for c in found))

        return list(map(searched, range(len(self._subject))))

    def _listed(self, index: int, label: float) -> dict[str, Any]:
        subject = self._subject
        line, values = subject.line(index), subject.columns
        response = line.own["response"] or ""
        telling = (
            name for name in ("id", CRITERION, *subject.kinds[:4]) if name in subject.offered
        )
        facts = {name: values.at[index, name][:40] for name in telling}
        return {
            "index": index,
            "criterion": values.at[index, CRITERION],
            "status": values.at[index, "status"],
            "score": _number(self._scores[index]),
            "label": _number(label),
            "request": line.own["request"][:_SNIPPET],
            "response": (_CALLS.sub("", response).strip() or response)[:_SNIPPET],
            "missing": showing.missing(line),
            # A bare number or truth value means nothing without its column's name.
            "facts": [
                value
                if re.search(r"[^\W\d]{2}", value) and value not in ("True", "False")
                else f"{name} {value}"
                for name, value in facts.items()
                if value != NONE
            ],
        }


def passing(columns: pd.DataFrame, wanted: Filter) -> pd.Series:
    keep = pd.Series(True, columns.index)
    for name, values in wanted.items():
        keep &= columns[name].isin(values)
    return keep


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
