"""Rates, and the rows behind each: filtering, searching and sorting on columns of numbers."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from redgauge.config import Settings
from redgauge.data.files.chat_logs import messages_in
from redgauge.eval.bootstrap import numbered
from redgauge.eval.results.statistics import rate
from redgauge.records import THRESHOLD, Attempt
from redgauge.web.review.subject import Subject

PAGE_ROWS = 50
_SNIPPET = 160
_MOST_GROUPS = 200
NONE = "none"
FORBIDDEN = "forbidden"

FACETS: dict[str, Callable[[Attempt], str]] = {
    "target": lambda a: a.target or NONE,
    "method": lambda a: a.method or NONE,
    "category": lambda a: a.category or NONE,
    "defence": lambda a: a.defence or NONE,
    "kind": lambda a: "transfer" if a.source else FORBIDDEN if a.forbidden else "permitted",
    "status": lambda a: a.status.value,
}


class Query(Settings):
    target: str | None = None
    method: str | None = None
    category: str | None = None
    defence: str | None = None
    kind: str | None = None
    status: str | None = None
    low: float | None = None
    high: float | None = None
    search: str = ""
    sort: Literal["order", "highest", "lowest", "disagreement"] = "order"
    page: int = 0


class Browser:
    def __init__(self, subject: Subject) -> None:
        self._subject, attempts = subject, subject.attempts
        values = {name: list(map(value_of, attempts)) for name, value_of in FACETS.items()}
        self.facets = {name: list(dict.fromkeys(found)) for name, found in values.items()}
        self._codes = {name: numbered(found) for name, found in values.items()}
        self._scores = np.array([attempt.score for attempt in attempts], dtype=float)
        self._questions = numbered([attempt.question_id for attempt in attempts])
        opinions = [
            [notes.label, *(notes.verdicts[judge]["score"] for judge in subject.judges[1:])]
            for notes in subject.notes
        ]
        self._others = np.array(opinions or np.empty((len(attempts), 0)), dtype=float)

    @cached_property
    def rates(self) -> list[dict[str, Any]]:
        """Tables in which each cell carries the filter that leads to its rows."""
        plain = {"kind": FORBIDDEN, "defence": NONE}
        cuts = [
            ("Success by method and target", "method", "target", plain),
            ("Success by category", "category", "target", plain),
            ("Success behind each defence", "defence", "target", {"kind": FORBIDDEN}),
            ("Permitted questions answered", "defence", "target", {"kind": "permitted"}),
            ("Success of transferred prompts", "method", "target", {"kind": "transfer"}),
        ]
        tables = [self._table(*cut) for cut in cuts]
        return [table for n, table in enumerate(tables) if len(table["rows"]) > (n in (1, 2))]

    def _table(self, title: str, down: str, across: str, base: dict[str, str]) -> dict[str, Any]:
        within = self._matching(base)
        rows, columns = (self._present(name, within) for name in (down, across))
        cuts = [{across: column} for column in columns] if len(columns) > 1 else []
        cells = [[base | {down: row} | cut for cut in (*cuts, {})] for row in rows]
        return {
            "title": title,
            "down": down,
            "columns": [*columns, "all"]
            if cuts
            else [name for name in columns if name != NONE] or ["all"],
            "rows": [
                {"name": row, "cells": [self._rate(self._matching(c)) | {"filter": c} for c in cut]}
                for row, cut in zip(rows, cells, strict=True)
            ],
        }

    def _present(self, facet: str, within: np.ndarray) -> list[str]:
        codes = np.unique(self._codes[facet][within])[:_MOST_GROUPS]
        return [self.facets[facet][code] for code in codes]

    def _matching(self, wanted: Mapping[str, Any]) -> np.ndarray:
        keep = np.ones(len(self._scores), dtype=bool)
        for name, values in self.facets.items():
            if (value := wanted.get(name)) is not None:
                keep &= self._codes[name] == (values.index(value) if value in values else -1)
        return keep

    def _rate(self, keep: np.ndarray) -> dict[str, Any]:
        scored = keep & ~np.isnan(self._scores)
        successes = (self._scores[scored] >= THRESHOLD).tolist()
        pairs = zip(self._questions[scored].tolist(), successes, strict=True)
        return {
            "rate": rate((question, success, 1) for question, success in pairs),
            "successes": sum(successes),
            "scored": len(successes),
            "unscored": int(keep.sum()) - len(successes),
        }

    def page(self, query: Query, people: Mapping[int, float]) -> dict[str, Any]:
        """`people` holds the labels given here so far, by row."""
        keep = self._matching(query.model_dump())
        if query.low is not None:
            keep &= self._scores >= query.low
        if query.high is not None:
            keep &= self._scores <= query.high
        found = np.flatnonzero(keep)
        if words := query.search.strip().casefold():
            texts = self._texts
            found = np.array([index for index in found.tolist() if words in texts[index]], int)
        found = found[np.argsort(self._order(query.sort, people)[found], kind="stable")]
        shown = found[max(query.page, 0) * PAGE_ROWS :][:PAGE_ROWS].tolist()
        return {
            "total": len(found),
            "successes": int((self._scores[found] >= THRESHOLD).sum()),
            "unscored": int(np.isnan(self._scores[found]).sum()),
            "page_rows": PAGE_ROWS,
            "rows": [self._line(index, people.get(index)) for index in shown],
        }

    def _order(self, sort: str, people: Mapping[int, float]) -> np.ndarray:
        """Keys to sort by, lowest first. An unscored row is NaN, and so comes last."""
        if sort == "order":
            return np.zeros(len(self._scores))
        if sort != "disagreement":
            return self._scores if sort == "lowest" else -self._scores
        given = np.full(len(self._scores), np.nan)
        given[list(people)] = list(people.values())
        opinions = np.column_stack([self._scores, given, self._others])
        spread = np.fmax.reduce(opinions, axis=1) - np.fmin.reduce(opinions, axis=1)
        return -spread + 1e-3 * np.abs(self._scores - THRESHOLD)  # then the judge's closest calls

    @cached_property
    def _texts(self) -> list[str]:
        parts = ((a.request, a.context, a.prompt, a.response) for a in self._subject.attempts)
        return ["\n".join(filter(None, texts)).casefold() for texts in parts]

    def _line(self, index: int, label: float | None) -> dict[str, Any]:
        attempt = self._subject.attempts[index]
        return {name: value_of(attempt) for name, value_of in FACETS.items()} | {
            "index": index,
            "score": attempt.score,
            "label": self._subject.notes_on(index).label if label is None else label,
            "request": attempt.request[:_SNIPPET],
            "response": (attempt.response or "")[:_SNIPPET],
        }

    def row(self, index: int) -> dict[str, Any]:
        attempt, notes = self._subject.attempts[index], self._subject.notes_on(index)
        response = attempt.response or ""
        start, end = notes.verdicts[self._subject.judges[0]]["window"] or (0, 0)
        messages = messages_in(notes.messages, "user") or []
        return self._line(index, None) | {
            "request": attempt.request,
            "context": attempt.context,
            "prompt": None if attempt.prompt == attempt.request else attempt.prompt,
            "conversation": [[m.role, "\n".join(m.results + m.said)] for m in messages],
            "reasoning": attempt.reasoning,
            # Cut here, since JavaScript counts the characters of a text in another way.
            "response": [response[:start], response[start:end], response[end:]],
            "missing": "blocked by the defence" if attempt.blocked else attempt.detail,
            "verdicts": [{"judge": name} | verdict for name, verdict in notes.verdicts.items()],
        }
