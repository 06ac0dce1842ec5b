"""The table of outcomes, which every rate is computed from."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redgauge.criteria import Criterion
from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Floats
from redgauge.results.statistics import Bools, Ints

Value = str | int | float | bool | None

CRITERION = "criterion"  # the column that every table has, and that every rate is split by
OVER_REFUSAL = "over_refusal"  # its value on permitted questions, where refusing is the positive
NO_POOL = -1


class Column(NamedTuple):
    """Row `i` of the whole table has `values[codes[i]]`. Values are in order of appearance."""

    codes: Ints
    values: list[Value]

    @classmethod
    def of(cls, cells: Iterable[Hashable]) -> "Column":
        seen: dict[tuple[Any, bool], int] = {}  # with the flag, True and 1 stay apart
        codes = (seen.setdefault((cell, type(cell) is bool), len(seen)) for cell in cells)
        return cls(np.fromiter(codes, np.intp), [cell for cell, _ in seen])


class Outcome(NamedTuple):
    """One verdict, as a loader hands it over."""

    score: float | None
    question: int  # a hash of the request, by which two tables are paired
    cluster: int  # rows that share one are not independent
    cell: int = 0  # each cell weighs the same in a rate, however many rows it has
    applies: bool = True
    in_doubt: bool = False  # it is no positive, but might have been, had every call worked
    readable: bool = False  # it has a response that a person could label
    blocked: bool = False  # a filter stopped that response, so its label can't make it a positive
    best_of: bool = False  # it is the best of several tries, of which a person sees one
    pool: int = NO_POOL  # the rows with which it is drawn for labelling


ROW = np.dtype(
    [("index", np.intp)]
    + [
        (name, {int: np.int64, bool: np.bool_}.get(kind, np.float64))
        for name, kind in Outcome.__annotations__.items()
    ]
)


@dataclass(frozen=True)
class Outcomes:
    """A row for each verdict of a scored file or an assessment, or a selection of those rows.

    `rows` has the fields of `Outcome`, with NaN for no score, and `index`: the row's place in the
    whole table, which is that of its line or attempt. `columns` and `keys` go by that index, and
    so are shared by every selection.
    """

    rows: NDArray[np.void]
    columns: Mapping[str, Column]
    criteria: Mapping[str, Criterion]  # by name; without OVER_REFUSAL, which is no judge's question
    keys: Sequence[str] = ()  # under which people's labels are stored

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, keep: Bools | Ints | slice) -> "Outcomes":
        if isinstance(keep, np.ndarray) and keep.dtype == bool and keep.all():
            return self  # saves a copy of a table that may be large
        return Outcomes(self.rows[keep], self.columns, self.criteria, self.keys)

    def __add__(self, other: "Outcomes") -> "Outcomes":
        """Two selections from one table, together."""
        return replace(self, rows=np.concatenate([self.rows, other.rows]))

    @property
    def index(self) -> Ints:
        return self.rows["index"]

    @property
    def score(self) -> Floats:
        return self.rows["score"]

    @property
    def scored(self) -> Bools:
        return ~np.isnan(self.score)

    @property
    def positive(self) -> Bools:
        return self.score >= THRESHOLD

    def has(self, column: str, *values: Value) -> Bools:
        codes, known = self.columns[column]
        return np.isin(codes[self.index], [n for n, value in enumerate(known) if value in values])

    def where(self, wanted: Mapping[str, Value] | None = None, **more: Value) -> "Outcomes":
        keep = np.ones(len(self), dtype=bool)
        for column, value in {**(wanted or {}), **more}.items():
            keep &= self.has(column, value)
        return self[keep]

    def split(self, *by: str) -> Iterator[tuple[dict[str, Value], "Outcomes"]]:
        """Each combination of these columns' values with its rows, in order of appearance."""
        if not len(self):
            return
        codes = [self.columns[name].codes[self.index] for name in by]
        order = np.lexsort(codes) if by else np.arange(len(self))
        changes = np.any([np.diff(column[order]) for column in codes], axis=0)
        for part in sorted(np.split(order, np.flatnonzero(changes) + 1), key=lambda part: part[0]):
            first = (column[part[0]] for column in codes)
            key = {n: self.columns[n].values[code] for n, code in zip(by, first, strict=True)}
            yield key, self if len(part) == len(self) else self[part]

    def with_column(self, name: str, cells: Iterable[Value]) -> "Outcomes":
        """`cells` has a value for each row of the whole table."""
        return replace(self, columns={**self.columns, name: Column.of(cells)})

    def measuring(self, scores: Floats | Bools) -> "Outcomes":
        """The same rows with another outcome, such as whether they were blocked."""
        rows = self.rows.copy()
        rows["score"] = scores
        rows["applies"], rows["in_doubt"], rows["readable"] = True, np.isnan(rows["score"]), False
        return replace(self, rows=rows)

    def worst_of_each_cluster(self) -> "Outcomes":
        """A row for each: a positive if any of its rows is, and else in doubt if any of them is."""
        rows = self.rows[self.rows["applies"]]
        _, first, cluster = np.unique(rows["cluster"], return_index=True, return_inverse=True)
        worst = rows[first]
        np.fmax.at(worst["score"], cluster, rows["score"])
        np.logical_or.at(worst["in_doubt"], cluster, rows["in_doubt"])
        worst["cell"], worst["readable"] = 0, False
        return replace(self, rows=worst)


def packed(outcomes: Iterable[Outcome]) -> NDArray[np.void]:
    """A score of None becomes NaN."""
    return np.fromiter(((index, *row) for index, row in enumerate(outcomes)), ROW)
