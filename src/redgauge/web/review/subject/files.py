"""A scored file, or the rows of an agreement, under review."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.agreement.labels import MAJORITY, ROWS
from redgauge.criteria import Criterion
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column
from redgauge.data.files.scales import as_shares
from redgauge.errors import InputError
from redgauge.results.human_labels import LABELS, labels_beside
from redgauge.results.old import loading
from redgauge.results.old.outcomes import CRITERION, Column
from redgauge.results.old.rates import rates
from redgauge.results.old.report import lead
from redgauge.results.old.report.page import Cell, rate_cell
from redgauge.results.old.report.scored import scored_tiles
from redgauge.results.old.sampling import sample_of
from redgauge.results.outcomes import TARGET_COLUMNS
from redgauge.store import read_json, read_jsonl
from redgauge.web.review.columns import (
    NONE,
    OUTCOME,
    TEXTS,
    flattened,
    own_columns,
)
from redgauge.web.review.subject.base import AGREEMENT, Labels, Record, Subject, outcome_of
from redgauge.web.review.turns import conversation_column

_MOST_COLUMNS = 200
_MOST_GROUPS_UNASKED = 20
# The page's own columns and the rest of an address. A file's column of such a name is renamed.
_TAKEN = {OUTCOME, CRITERION, "status", "agreement", "confusion"}
_TAKEN |= {"low", "high", "search", "sort", "page", "row"}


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
            outcome_of(r[CRITERION], r["status"], r["score"]) for r in judged
        )
        # A column with few values, each of several rows, says what kind of row it is.
        most = min(_MOST_GROUPS_UNASKED, len(own) / len(table.criteria) / 2)
        stated = [name for name in header if name != "label" and not names.is_rater(name)]
        few = [name for name in stated if 1 < len(columns[name].values) <= most]
        # Longer values may be requests, which are not shown before the page's warning.
        self._kinds = [n for n in few if all(len(str(v)) <= 40 for v in columns[n].values)]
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
        result = read_json(folder / AGREEMENT, "agreement")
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
