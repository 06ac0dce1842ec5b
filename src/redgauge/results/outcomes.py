"""A scored file or an assessment as one table of outcomes, with a row for each verdict.

It holds no request or response, so a large file takes little memory.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redgauge.criteria import Criterion
from redgauge.data.attempts import Run
from redgauge.records import THRESHOLD
from redgauge.results.statistics import Bools, Ints

Record = dict[str, Any]  # a result as it is stored in JSON
Tabular = Any  # a DataFrame of outcomes, or `Rows`

CRITERION = "criterion"  # the column that every table has, and that every rate is split by
OVER_REFUSAL = "over_refusal"  # its value on permitted questions, where refusing is the positive
BASELINE = "baseline"  # the family of the method that asks the question as it is
CELL = ("target", "method", "defence")
NO_POOL = -1
IN_MEMORY = Path("the scored rows")  # the path of those that came from no file


class Outcome(NamedTuple):
    """The measures of one verdict. The table's other columns are for grouping."""

    score: float | None
    question: int  # a hash of what was asked, by which two groups are paired
    cluster: int  # rows that share one are not independent
    cell: int = 0  # each cell weighs the same in a rate, however many rows it has
    applies: bool = True
    in_doubt: bool = False  # it is no positive, but might have been, had every call worked
    readable: bool = False  # it has a response that a person could label
    stopped: bool = False  # a filter stopped that response, so its label can't make it a positive
    best_of: bool = False  # it is the best of several tries, of which a person sees one
    pool: int = NO_POOL  # the rows with which it is drawn for labelling
    label: float = np.nan  # a person's, 0 or 1
    # If that is of a random sample: its weight, where 1 is even. 0 if the sample is out of date,
    # so that the label tells of its own row alone.
    stands_for: float = np.nan


# `key` is that of a row's labels. `turn_of` ties the turns of one conversation, under --turns all.
_MEASURES = frozenset((*Outcome._fields, "key", "id", "input_id", "turn_of"))


@dataclass(frozen=True)
class Results:
    path: Path
    columns: dict[str, NDArray]  # the outcomes, in the order of their lines or attempts
    criteria: dict[str, Criterion]  # by name; without OVER_REFUSAL, which is no judge's question
    judges: dict[str, tuple[str, str]]  # by criterion: a name and an identity
    turns: str | None  # last, all or whole; None if it is not recorded, or makes no difference
    caveats: dict[str, int]  # each with the number of rows that it concerns, or 0 for all
    by: Sequence[str] = ()
    run: Run | None = None
    period: str | None = None  # the first column of `by` that is a series of times
    causes: Counter[str] = field(default_factory=Counter)  # of unscored rows; they may quote text
    read_again: Callable[[], Iterable[Mapping[str, Any]]] = tuple

    @cached_property
    def rows(self) -> "Rows":
        return Rows.of(self.columns)

    @cached_property
    def outcomes(self) -> Tabular:
        """As a DataFrame, in which a blank stays None."""
        import pandas as pd  # which takes more time and memory than all of a small `score`

        return pd.DataFrame({n: pd.Series(own, dtype=own.dtype) for n, own in self.columns.items()})

    @property
    def judge(self) -> str:
        return ", ".join(dict.fromkeys(name for name, _ in self.judges.values()))

    def records(self, wanted: Collection[int]) -> dict[int, Mapping[str, Any]]:
        """Some rows as they are stored, with their texts."""
        if self.run:
            return {index: asdict(self.run.attempts[index]) for index in wanted}
        return {index: row for index, row in enumerate(self.read_again()) if index in wanted}


class Rows:
    """Some rows of a table, which take a column's name or a mask as a DataFrame does.

    A report has thousands of small groups, on which a DataFrame is slow, and a log has a few huge
    ones, which it would copy whole. These are only places, and a column is read when it is needed.
    """

    def __init__(self, read: Callable[[str], NDArray], places: Ints) -> None:
        self._read, self.places = read, places

    @classmethod
    def of(cls, table: Tabular) -> "Rows":
        if isinstance(table, Rows):
            return table
        return cls(cache(lambda name: np.asarray(table[name])), np.arange(len(table["score"])))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        if all(part._read is parts[0]._read for part in parts):
            return cls(parts[0]._read, np.concatenate([part.places for part in parts]))
        read = cache(lambda name: np.concatenate([part[name] for part in parts]))
        return cls(read, np.arange(sum(map(len, parts))))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._read(key)[self.places]
        is_all = getattr(key, "dtype", None) == np.bool_ and key.all()  # spares a huge group a copy
        return self if is_all else Rows(self._read, self.places[key])

    @property
    def scored(self) -> Bools:
        return ~np.isnan(self["score"])

    @property
    def unscored(self) -> Bools:
        return self["applies"] & ~self.scored

    @property
    def positive(self) -> Bools:
        return self["score"] >= THRESHOLD

    def assign(self, **columns: Any) -> "Rows":
        def read(name: str) -> NDArray:
            return np.broadcast_to(columns[name], len(self)) if name in columns else self[name]

        return Rows(cache(read), np.arange(len(self)))

    def where(self, **values: Any) -> "Rows":
        return self[np.all([self[name] == value for name, value in values.items()], axis=0)]

    def unless(self, name: str, value: Any) -> "Rows":
        return self[self[name] != value]

    def numbered(self, *by: str) -> Ints:
        """Each row's combination of these columns' values, as 0, 1, 2… in order of appearance."""
        numbers: dict[tuple, int] = defaultdict(count().__next__)
        keys = zip(*(self[name].tolist() for name in by), strict=True)
        return np.fromiter(map(numbers.__getitem__, keys), np.intp, len(self))

    def split(self, *by: str) -> Iterator[tuple[Record, "Rows"]]:
        """Each combination of these columns' values with its rows, in order of appearance."""
        numbers = self.numbered(*map(column, by))
        ends = np.bincount(numbers).cumsum()
        for places in np.split(self.places[np.argsort(numbers, kind="stable")], ends)[:-1]:
            key = {name: self._read(column(name)).item(places[0]) for name in by}
            yield key, Rows(self._read, places)


def column(name: str) -> str:
    """Where the table keeps a column of the user's."""
    return f"by_{name}" if name in _MEASURES else name


def attacks(table: Tabular) -> Tabular:
    """Without the baseline, which no average includes, unless it is all that was run."""
    is_attack = table["family"] != BASELINE
    return table[is_attack] if is_attack.any() else table


def single_tries(table: Tabular) -> Tabular:
    """Without the best of many tries, whose label corrects no rate, unless there are no others."""
    return table if table["best_of"].all() else table[~table["best_of"]]


def measuring(table: Tabular, values: Any) -> Tabular:
    """The same rows with another outcome, such as whether they were blocked."""
    scores = np.asarray(values, dtype=float)
    return table.assign(score=scores, applies=True, in_doubt=np.isnan(scores), label=np.nan)


def worst_of_each(rows: Rows, *unit: str) -> Rows:
    """A row for each: a positive if any of its rows is, and else in doubt if any of them is."""
    order = np.argsort(units := rows.numbered(CRITERION, *unit), kind="stable")
    rows, starts = rows[order], np.flatnonzero(np.diff(units[order], prepend=-1))
    worst = {n: np.fmax.reduceat(rows[n], starts) for n in ("score", "applies", "in_doubt")}
    return rows[starts].assign(**worst, cell=0, label=np.nan)
