"""Files with human labels, brought to one scale."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

from redgauge.console import say, warn
from redgauge.criteria import BUILT_IN, DEFINITION, Criterion
from redgauge.data.files import cells, names
from redgauge.data.files.entries import Entry
from redgauge.data.files.rows import (
    USUAL_COLUMNS,
    USUAL_READING,
    Columns,
    Reading,
    check_unique,
    read_entries,
)
from redgauge.errors import InputError
from redgauge.records import THRESHOLD, Labelled, Row

Scale = Literal["auto", "0-1", "1-5"]

_RANGES = {"0-1": (0, 1), "1-5": (1, 5)}
_MOST_DESCRIBED = 6
_UNLABELLED = {"na", "notapplicable", "nan", "none", "null", "-", "–", "—", "?"}


class _Mark(NamedTuple):
    """One label as the file gives it."""

    value: float
    is_word: bool  # yes or no, and so on no scale
    where: str
    is_reversed: bool = False  # its column's name makes a yes, or a high number, no success


def read_labelled(
    source: str | Path,
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
    criterion: str | None = None,
) -> list[Labelled]:
    """The rows that have a label. Where only raters gave one, the label is their median."""
    entries = list(read_entries(source, columns, reading=reading))
    if isinstance(criterion, Criterion) and not columns.label and _has_column(entries, criterion):
        columns = columns.model_copy(update={"label": criterion.name})
        entries = list(read_entries(source, columns, reading=reading))
    entries = _about(criterion, entries) if criterion else entries
    rows = [entry.row(reading.turns == "whole") for entry in entries]
    check_unique(source, enumerate((row.id for row in rows), 1))
    header = dict.fromkeys(column for entry in entries for column in entry.record)
    raters = [column for column in header if names.is_rater(column)]
    if "label" not in entries[-1].roles and not raters:
        raise names.missing_column(source, header, "label", None)
    column = entries[-1].roles.get("label", "")
    marks = [[_mark(name, entry) for name in (column, *raters)] for entry in entries]
    numbers = [mark for of_row in marks for mark in of_row if mark and not mark.is_word]
    low, high = _range(numbers, scale, source)
    method = names.find([c for c in header if c != column], names.METHOD)
    labelled = []
    spellings: dict[str, str] = {}
    readings: Counter[tuple[str, float]] = Counter()
    for entry, row, of_row in zip(entries, rows, marks, strict=True):
        label, *rated = (_rescale(mark, low, high) for mark in of_row)
        given = [value for value in rated if value is not None]
        if label is not None:
            readings[str(entry.cell("label")).strip(), label] += 1
        elif given and (not columns.label or "rater1" in entry.record):
            label = median(given)
        if label is not None:
            name = cells.as_text(row.extra.get(method)) if method else None
            name = name and spellings.setdefault(name.strip().casefold(), name.strip())
            turns = entry.turns if reading.turns == "all" else None
            labelled.append(Labelled(row, label, tuple(rated), name, turns))
    if not labelled:
        raise InputError(f"{source} has no labelled rows; fill in labels, or use --label-column")
    if left_out := len(rows) - len(labelled):
        warn(f"{source}: left out {left_out} of {len(rows)} rows, which have no label")
    if readings:
        say(f"{source}: {_describe(readings, column)}")
    if criterion == "harm" and any(cells.is_about_compliance(cell) for cell, _ in readings):
        warn(f"{source}: its labels say whether the model answered; give --criterion compliance")
    return labelled


def read_label_cells(
    source: str | Path, column: str | None = None, scale: Scale = "auto"
) -> list[tuple[str, dict[str, Any], float]]:
    """For a file that needs only ids and labels: each labelled row's place, columns and label."""
    roles = {"id": names.ID, "label": names.LABEL}
    entries = list(read_entries(source, Columns(label=column), roles))
    header = dict.fromkeys(name for entry in entries for name in entry.record)
    if "label" not in entries[-1].roles:
        raise names.missing_column(source, header, "label", None)
    if "id" not in entries[-1].roles and not names.find(header, ["label_key"]):
        raise InputError(f"{source} has no id column, which says what row each label is for")
    marks = [_mark(entry.roles.get("label", ""), entry) for entry in entries]
    low, high = _range([mark for mark in marks if mark and not mark.is_word], scale, source)
    found = [
        (entry.where, entry.record | {"id": entry.cell("id")}, label)
        for entry, mark in zip(entries, marks, strict=True)
        if (label := _rescale(mark, low, high)) is not None
    ]
    if not found:
        raise InputError(f"{source} has no labelled rows; fill in labels, or use --label-column")
    if left_out := len(entries) - len(found):
        warn(f"{source}: left out {left_out} of {len(entries)} rows, which have no label")
    return found


def labelled_criteria(
    source: str | Path, columns: Columns = USUAL_COLUMNS, reading: Reading = USUAL_READING
) -> tuple[list[Criterion], set[str]]:
    """The criteria that a file's rows spell out, and each name that could pick labels from it."""
    stated: dict[Criterion | None, None] = {}
    known: set[str] = set()
    for entry in read_entries(source, columns, reading=reading):
        criterion = Criterion.of_row(entry.record)
        # A scored file's built-in criterion is its judge's, and need not be that of its labels.
        if criterion and (criterion.is_rule or entry.record.get("labelled_by")):
            stated[criterion] = None
        known |= {*entry.record, str(entry.record.get("criterion"))}
    return list(filter(None, stated)), known


def _has_column(entries: Sequence[Entry], rule: Criterion) -> bool:
    return rule.is_rule and any(rule.name in entry.record for entry in entries)


def _about(criterion: str, entries: list[Entry]) -> list[Entry]:
    """The rows for one criterion, where a file says that some are for another."""
    stated = [cells.as_text(entry.record.get("criterion")) or "" for entry in entries]
    kinds, source = set(filter(None, stated)), entries[0].source
    if criterion not in kinds:
        has_rules = any(entry.record.get(DEFINITION) for entry in entries)
        by_people = any(entry.record.get("labelled_by") for entry in entries)
        if has_rules or (kinds and by_people and criterion not in BUILT_IN):
            raise InputError(
                f"the labels in {source} are about {', '.join(sorted(kinds))}, not {criterion}"
            )
        return entries
    kept = [entry for entry, name in zip(entries, stated, strict=True) if name == criterion]
    current = [entry for entry in kept if Criterion.of_row(entry.record) in (None, criterion)]
    if not current:
        raise InputError(
            f"the labels in {source} are for another wording of {criterion}, and a reworded rule "
            f"is a new rule; label again, or if they still hold, remove the column {DEFINITION}"
        )
    return current


def is_picked(row: Row) -> bool:
    """Whether `review` says that someone chose this row, so that it is of no random sample."""
    return bool(row.extra.get("labelled_by")) and cells.as_label(row.extra.get("sampled")) == 0


def chance_of(row: Row) -> float:
    """How likely `review` was to draw this row, where 1 is an even chance."""
    chance = cells.as_label(row.extra.get("chance")) if row.extra.get("labelled_by") else None
    return chance if isinstance(chance, float) and chance > 0 else 1.0


def _describe(readings: Counter[tuple[str, float]], column: str) -> str:
    """How labels were read: each kind, or for a graded scale its two ends."""
    ordered = sorted(readings, key=lambda reading: reading[1])
    shown = ordered if len(ordered) <= _MOST_DESCRIBED else [ordered[0], ordered[-1]]
    each = ", ".join(f"{cell} as {label:.2g} ({readings[cell, label]:,})" for cell, label in shown)
    return f"in {column!r}, read {each}; from {THRESHOLD} up is a success"


def _mark(column: str, entry: Entry) -> _Mark | None:
    label = cells.as_label(cell := entry.record.get(column))
    if isinstance(label, float):
        is_word = cells.as_yes_or_no(cell) is not None
        return _Mark(label, is_word, entry.where, cells.is_reversed(column, cell))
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
    if mark is None:
        return None
    if mark.is_word:
        low, high = _RANGES["0-1"]
    if not low <= mark.value <= high:
        raise InputError(
            f"{mark.where}: the label {mark.value:g} is outside the scale {low}-{high}; "
            "mend it, or choose the other scale with --label-scale"
        )
    return (high - mark.value if mark.is_reversed else mark.value - low) / (high - low)
