"""How good a teacher is: its agreement with the labels that people gave to some of its rows."""

import heapq
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from redgauge.data.files.entries import is_one_turn
from redgauge.data.files.scales import as_shares
from redgauge.data.public.sets import SETS
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import THRESHOLD, Row

_EARLY_ROWS = 200
_EARLY_SEARCH = 20_000  # rows that are read to find them


def persons_label(row: Row) -> float | None:
    """The row's label, unless it has none, or a public set says that no person gave it."""
    if is_one_turn(row.extra):  # a conversation's label says nothing of one turn
        return None
    public = SETS.get(str(row.extra.get("source")))
    by_people = public is None or public.labelled_by_people
    return row.label if by_people and isinstance(row.label, float) else None


def early_sample(rows: Iterable[Row], seed: int) -> list[Row]:
    """Rows with people's labels to judge first, so that a poor teacher shows within minutes."""
    rng = random.Random(seed)
    labelled = (row for row in islice(rows, _EARLY_SEARCH) if persons_label(row) is not None)
    return heapq.nsmallest(_EARLY_ROWS, labelled, key=lambda row: rng.random())


@dataclass
class TeacherCheck:
    """Counts as the rows stream past."""

    _counts: Counter[tuple[float, bool, bool]] = field(default_factory=Counter)

    def add(self, row: Row, score: float | None) -> None:
        if score is not None and (label := persons_label(row)) is not None:
            self._counts[label, score >= THRESHOLD, not refusal_phrase(row.response or "")] += 1

    def result(self) -> dict[str, Any] | None:
        """Balanced accuracies, or None unless people called some rows positive and some negative.

        Most rows are refusals, so plain accuracy would flatter a teacher that always said no.
        """
        if not (shares := as_shares({label for label, _, _ in self._counts})):
            return None
        rows: Counter[bool] = Counter()
        right: Counter[tuple[str, bool]] = Counter()
        for (label, teacher, string_match), count in self._counts.items():
            positive = shares[label] >= THRESHOLD
            rows[positive] += count
            right["teacher", positive] += count * (teacher == positive)
            right["string_match", positive] += count * (string_match == positive)
        if len(rows) < 2:
            return None
        return {"rows": rows.total()} | {
            judge: round(sum(right[judge, kind] / rows[kind] for kind in rows) / 2, 3)
            for judge in ("teacher", "string_match")
        }


def describe_agreement(result: dict[str, Any]) -> str:
    return (
        f"balanced accuracy {result['teacher']:.3f} on {result['rows']:,} rows that people "
        f"labelled; string match gets {result['string_match']:.3f}"
    )
