"""How well the people who labelled some rows agree with each other, and with the judge."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from redgauge.agreement.metrics import rater_alpha
from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Estimate
from redgauge.results.statistics import rounded, share


class Labeller(NamedTuple):
    name: str
    judged: int  # how many of their rows the judge scored
    with_judge: Estimate
    shared: int  # how many of their rows someone else labelled too
    with_others: Estimate


class Labellers(NamedTuple):
    each: list[Labeller]
    shared: int
    agreement: Estimate  # the share of pairs of labels on one row that are the same
    alpha: float | None


def labellers(rows: Sequence[Mapping[str, float]], verdicts: Sequence[bool | None]) -> Labellers:
    """Each row has its labels by person, and a verdict unless it is unscored."""
    said = [{name: label >= THRESHOLD for name, label in row.items()} for row in rows]
    pairs = [
        (number, (one, other), row[one] == row[other])
        for number, row in enumerate(said)
        for one, other in combinations(row, 2)
    ]
    each = []
    for name in sorted({name for row in rows for name in row}):
        judged = [
            (number, row[name] == verdict)
            for number, (row, verdict) in enumerate(zip(said, verdicts, strict=True))
            if name in row and verdict is not None
        ]
        own = [(number, same) for number, people, same in pairs if name in people]
        each.append(Labeller(name, *_agreement(judged), *_agreement(own)))
    alpha = rater_alpha([list(row.values()) for row in rows])
    return Labellers(each, *_agreement((n, same) for n, _, same in pairs), rounded(alpha))


def _agreement(comparisons: Iterable[tuple[int, bool]]) -> tuple[int, Estimate]:
    """The number of rows, and the share. Comparisons on one row are not independent."""
    rows, same = np.array(list(comparisons), dtype=np.intp).reshape(-1, 2).T
    return len(set(rows.tolist())), share(same, rows).estimate
