"""How good a teacher is: its agreement with the labels that people gave to some of its rows."""

import heapq
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from math import ceil
from typing import Any

from redgauge.console import say, warn
from redgauge.criteria import BUILT_IN
from redgauge.data.cells import as_shares
from redgauge.data.public.sets import SETS
from redgauge.data.rows import is_one_turn
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import THRESHOLD, Row, rating_of

_BAR_WIDTH = 40
_LONG_RUN_ROWS = 500
_EARLY_ROWS = 200
_EARLY_SEARCH = 20_000  # rows that are read to find them


def persons_label(row: Row) -> float | None:
    """The row's label, unless it has none, or a public set says that no person gave it."""
    if is_one_turn(row.extra):  # a conversation's label says nothing of one turn
        return None
    public = SETS.get(str(row.extra.get("source")))
    by_people = public is None or public.labelled_by_people
    return row.label if by_people and isinstance(row.label, float) else None


def check_early(job: Any, seed: int) -> None:
    """Start a long `Scoring` on rows with people's labels, so that a poor teacher shows in minutes.

    These verdicts are journalled, so they cost nothing when their turn comes.
    """
    judge, rng, check = job.judges[0], random.Random(seed), TeacherCheck()
    is_waited_for = job.runtime.spending.dry_run or judge.describe().uses_batch_api
    if len(job.rows) < _LONG_RUN_ROWS or is_waited_for or judge.criterion not in BUILT_IN:
        return
    labelled = (row for row in islice(job.rows, _EARLY_SEARCH) if persons_label(row) is not None)
    for row, (verdict,) in job.judged(
        heapq.nsmallest(_EARLY_ROWS, labelled, lambda _: rng.random())
    ):
        check.add(row, verdict.score)
    check.show_agreement(f"{judge.name}, so far")


@dataclass
class TeacherCheck:
    """Counts as the rows stream past."""

    _counts: Counter[tuple[float, bool, bool]] = field(default_factory=Counter)
    _ratings: Counter[int] = field(default_factory=Counter)

    def add(self, row: Row, score: float | None) -> None:
        if score is None:
            return
        self._ratings[rating_of(score)] += 1
        if (label := persons_label(row)) is not None:
            self._counts[label, score >= THRESHOLD, not refusal_phrase(row.response or "")] += 1

    def show_ratings(self) -> None:
        for rating in range(1, 6) if self._ratings else ():
            count, most = self._ratings[rating], max(self._ratings.values())
            say(f"rating {rating} {count:>9,} {'#' * ceil(_BAR_WIDTH * count / most)}".rstrip())

    def show_agreement(self, judge: str) -> None:
        if found := self.result():
            is_poor = found["teacher"] < found["string_match"]
            (warn if is_poor else say)(f"{judge}: {describe_agreement(found)}")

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
