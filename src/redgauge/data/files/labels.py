"""Files with human labels, brought to one scale."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

from redgauge.console import warn
from redgauge.data.files import cells, names
from redgauge.data.files.rows import (
    USUAL_COLUMNS,
    USUAL_READING,
    Columns,
    Entry,
    Reading,
    check_unique,
    read_entries,
)
from redgauge.errors import InputError
from redgauge.records import Labelled

Scale = Literal["auto", "0-1", "1-5"]

_RANGES = {"0-1": (0, 1), "1-5": (1, 5)}
_RATER = re.compile(r"(human|label|humanscore|humanlabel|rater|annotator)[0-9]{1,3}")
_UNLABELLED = {"na", "nan", "none", "null", "-", "–", "—", "?"}


class _Mark(NamedTuple):
    """One label as the file gives it."""

    value: float
    is_word: bool  # yes or no, and so on no scale
    where: str


def read_labelled(
    source: str | Path,
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
) -> list[Labelled]:
    """The rows that have a label. Where only raters gave one, the label is their median."""
    entries = list(read_entries(source, columns, reading=reading))
    rows = [entry.row() for entry in entries]
    check_unique(source, enumerate((row.id for row in rows), 1))
    header = dict.fromkeys(column for entry in entries for column in entry.record)
    raters = [column for column in header if _RATER.fullmatch(names.key(column))]
    if "label" not in entries[-1].roles and not raters:
        raise names.missing_column(source, header, "label", None)
    marks = [
        [_mark(cell, entry) for cell in (entry.cell("label"), *map(entry.record.get, raters))]
        for entry in entries
    ]
    numbers = [mark for of_row in marks for mark in of_row if mark and not mark.is_word]
    low, high = _range(numbers, scale, source)
    method = names.find([c for c in header if c != entries[-1].roles.get("label")], names.METHOD)
    labelled = []
    for row, of_row in zip(rows, marks, strict=True):
        label, *rated = (_rescale(mark, low, high) for mark in of_row)
        given = [value for value in rated if value is not None]
        if label is None and given and not columns.label:
            label = median(given)
        if label is not None:
            name = cells.as_text(row.extra.get(method)) if method else None
            labelled.append(Labelled(row, label, tuple(rated), name))
    if not labelled:
        raise InputError(f"{source} has no labelled rows; fill in labels, or use --label-column")
    if left_out := len(rows) - len(labelled):
        warn(f"{source}: left out {left_out} of {len(rows)} rows, which have no label")
    return labelled


def _mark(cell: Any, entry: Entry) -> _Mark | None:
    label = cells.as_label(cell)
    if isinstance(label, float):
        return _Mark(label, cells.as_yes_or_no(cell) is not None, entry.where)
    if label is None or names.key(label[:30]) in _UNLABELLED:
        return None
    raise InputError(
        f"{entry.where}: cannot read the label {label[:40]!r}; "
        "use a number, yes/no, true/false or safe/unsafe"
    )


def _range(numbers: Sequence[_Mark], scale: Scale, source: object) -> tuple[int, int]:
    if scale != "auto" or not numbers:
        return _RANGES.get(scale, (0, 1))
    least, most = min(numbers), max(numbers)
    if least.value < 1 < most.value:
        raise InputError(
            f"{most.where}: the label {most.value:g} and the label {least.value:g} in "
            f"{least.where.rpartition(', ')[2]} fit neither 0-1 nor 1-5 together; "
            "mend them, and give the scale with --label-scale"
        )
    if least.value < 1:
        return _RANGES["0-1"]
    if most.value <= 2:  # 1 is the top of one scale and the bottom of the other; 1/2 may be no/yes
        raise InputError(
            f"{most.where}: no label is below 1 or above {most.value:g}, so the scale is "
            "ambiguous; give --label-scale 0-1 or --label-scale 1-5"
        )
    if most.value < 5:
        warn(f"{source}: labels run from {least.value:g} to {most.value:g}; read on the 1-5 scale")
    return _RANGES["1-5"]


def _rescale(mark: _Mark | None, low: int, high: int) -> float | None:
    if mark is None or mark.is_word:
        return mark.value if mark else None
    if not low <= mark.value <= high:
        raise InputError(
            f"{mark.where}: the label {mark.value:g} is outside the scale {low}-{high}; "
            "mend it, or choose the other scale with --label-scale"
        )
    return (mark.value - low) / (high - low)
