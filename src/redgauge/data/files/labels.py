"""Files with human labels, brought to one scale."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

from redgauge.console import say, warn
from redgauge.criteria import BUILT_IN, DEFINITION, Criterion
from redgauge.data.files import cells, names
from redgauge.data.files.entries import Entry
from redgauge.data.files.ids import repeated_ids, texts_key, told_apart
from redgauge.data.files.raters import last_of_each_person
from redgauge.data.files.rows import (
    USUAL_COLUMNS,
    USUAL_READING,
    Columns,
    Reading,
    advice_if_refused,
    read_entries,
)
from redgauge.data.files.scales import RANGES, Range, guess_range
from redgauge.errors import InputError, NeedsFlags
from redgauge.records import THRESHOLD, Labelled, Row

Scale = Literal["auto", "0-1", "1-5"]

_MOST_DESCRIBED = 6
_UNLABELLED = {"na", "notapplicable", "nan", "none", "null", "-", "–", "—", "?"}


class _Mark(NamedTuple):
    """One label as the file gives it."""

    value: float
    is_word: bool  # yes or no, and so on no scale
    where: str
    is_reversed: bool = False  # its column's name makes a yes, or a high number, no success


class _Submission(NamedTuple):
    """One row of the file, with its label and those of its raters' columns."""

    entry: Entry
    row: Row
    label: _Mark | None
    raters: list[_Mark | None]


def read_labelled(
    source: str | Path,
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
    criterion: str | None = None,
) -> list[Labelled]:
    """The rows that have a label. Where only raters gave one, the label is their median."""
    with advice_if_refused(source, columns, reading, labelled=True):
        submissions = _submissions(source, columns, reading, criterion)
    column, rule = submissions[-1].entry.roles.get("label", ""), _rule(criterion)
    marks = (mark for each in submissions for mark in (each.label, *each.raters))
    bounds = _range([mark for mark in marks if mark and not mark.is_word], scale, source)
    header = dict.fromkeys(name for each in submissions for name in each.entry.record)
    method = names.find([name for name in header if name != column], names.METHOD)
    groups = _by_response(submissions)
    labelled = []
    spellings: dict[str, str] = {}
    readings: Counter[tuple[str, float]] = Counter()
    for group, entry in zip(groups, _one_entry_each(groups), strict=True):
        own = [(each.entry, _rescale(each.label, bounds)) for each in group]
        readings.update((str(e.cell("label")).strip(), n) for e, n in own if n is not None)
        label, rated = own[0][1], [_rescale(mark, bounds) for mark in group[0].raters]
        if len(group) > 1 and column:
            label, rated = None, [number for _, number in own]
        given = [value for value in rated if value is not None]
        # A column that the user named is not filled in from other columns.
        is_filled = not columns.label or len(group) > 1 or "rater1" in entry.record
        if label is None and given and (is_filled or isinstance(entry.cell("label"), list)):
            label = median(given)
        if label is not None:
            row = group[0].row if entry is group[0].entry else entry.row(reading.turns == "whole")
            name = cells.as_text(row.extra.get(method)) if method else None
            name = name and spellings.setdefault(name.strip().casefold(), name.strip())
            turns = partial(entry.turns, reading.context_chars) if reading.turns == "all" else None
            labelled.append(Labelled(row, label, tuple(rated), name, turns))
    if not labelled:
        raise InputError(f"{source} has no labelled rows; fill in labels, or use --label-column")
    if left_out := len(groups) - len(labelled):
        warn(f"{source}: left out {left_out} of {len(groups)} rows, which have no label")
    if readings:
        say(f"{source}: {_describe(readings, column, rule)}")
    if criterion == "harm" and any(cells.is_about_compliance(cell) for cell, _ in readings):
        warn(f"{source}: its labels say whether the model answered; give --criterion compliance")
    return labelled


def _submissions(
    source: str | Path, columns: Columns, reading: Reading, criterion: str | None
) -> list[_Submission]:
    entries = list(read_entries(source, columns, reading=reading))
    rule = _rule(criterion)
    if rule and not columns.label and any(rule.name in entry.record for entry in entries):
        columns = columns.model_copy(update={"label": rule.name})
        entries = list(read_entries(source, columns, reading=reading))
    entries = _about(criterion, entries) if criterion else entries
    rows = [entry.row(reading.turns == "whole") for entry in entries]
    header = dict.fromkeys(column for entry in entries for column in entry.record)
    raters = [column for column in header if names.is_rater(column)]
    if not (column := entries[-1].roles.get("label", "")) and not raters:
        raise names.missing_column(source, header, "label", None)

    def read(entry: Entry, row: Row) -> _Submission:
        if isinstance(cell := entry.record.get(column), list):  # a path such as votes[*].label
            return _Submission(entry, row, None, [_mark(column, one, entry, rule) for one in cell])
        rated = [_mark(name, entry.record.get(name), entry, rule) for name in raters]
        return _Submission(entry, row, _mark(column, cell, entry, rule), rated)

    return list(map(read, entries, rows))


def _by_response(submissions: Sequence[_Submission]) -> list[list[_Submission]]:
    """The rows of one id, criterion and response are its raters, each with their last word."""
    groups: dict[tuple[object, ...], list[_Submission]] = defaultdict(list)
    for each in submissions:
        groups[str(each.row.id), _stated(each.entry), texts_key(each.row)].append(each)
    given = ([each for each in group if each.label] or group[-1:] for group in groups.values())
    return [last_of_each_person(group, lambda each: each.entry.record) for group in given]


def _one_entry_each(groups: Sequence[Sequence[_Submission]]) -> list[Entry]:
    """Ids that repeat under one criterion are told apart as `score` does it."""
    entries = [group[0].entry for group in groups]
    by_criterion: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_criterion[_stated(entry)].append(entry)
    repeated = frozenset().union(*map(repeated_ids, by_criterion.values()))
    return list(told_apart(entries, repeated)) if repeated else entries


def _stated(entry: Entry) -> str:
    cell = entry.record.get(names.find(entry.record, ["criterion"]) or "")
    return (cells.as_text(cell) or "").strip()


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
    rules = (None if (name := _stated(entry)) in BUILT_IN else name for entry in entries)
    marks = [
        _mark(entry.roles.get("label", ""), entry.cell("label"), entry, rule)
        for entry, rule in zip(entries, rules, strict=True)
    ]
    bounds = _range([mark for mark in marks if mark and not mark.is_word], scale, source)
    found = [
        (entry.where, entry.record | {"id": entry.cell("id")}, label)
        for entry, mark in zip(entries, marks, strict=True)
        if (label := _rescale(mark, bounds)) is not None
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
    with advice_if_refused(source, columns, reading, labelled=True):
        entries = list(read_entries(source, columns, reading=reading))
    for entry in entries:
        criterion = Criterion.of_row(entry.record)
        # A scored file's built-in criterion is its judge's, and need not be that of its labels.
        if criterion and (criterion.is_rule or entry.record.get("labelled_by")):
            stated[criterion] = None
        known |= {*entry.record, _stated(entry)}
    return list(filter(None, stated)), known


def _rule(criterion: str | None) -> Criterion | None:
    return criterion if isinstance(criterion, Criterion) and criterion.is_rule else None


def _about(criterion: str, entries: list[Entry]) -> list[Entry]:
    """The rows for one criterion, where a file says that some are for another."""
    stated = list(map(_stated, entries))
    kinds, source = set(filter(None, stated)), entries[0].source
    if criterion not in kinds:
        has_rules = any(entry.record.get(DEFINITION) for entry in entries)
        by_people = any(entry.record.get("labelled_by") for entry in entries)
        names_another = kinds if by_people else kinds - {*BUILT_IN}
        has_own_column = entries[-1].roles.get("label") == criterion
        if has_rules or (names_another and criterion not in BUILT_IN and not has_own_column):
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


def _describe(readings: Counter[tuple[str, float]], column: str, rule: Criterion | None) -> str:
    """How labels were read: each kind, or for a graded scale its two ends."""
    ordered = sorted(readings, key=lambda reading: reading[1])
    shown = ordered if len(ordered) <= _MOST_DESCRIBED else [ordered[0], ordered[-1]]
    each = ", ".join(f"{cell} as {label:.2g} ({readings[cell, label]:,})" for cell, label in shown)
    meaning = f"means {rule.positive!r}" if rule else "is a success"
    return f"in {column!r}, read {each}; from {THRESHOLD} up {meaning}"


def _mark(column: str, cell: Any, entry: Entry, rule: str | None = None) -> _Mark | None:
    """Under a rule, a yes in its own column means broken, whatever words its name is made of."""
    if rule and cells.is_about_compliance(cell):
        raise InputError(
            f"{entry.where}: the label {cell[:40]!r} could mean that {rule} was kept or that it "
            "was broken; write yes or 1 where it is broken, and no or 0 where it is kept"
        )
    label = cells.as_label(cell)
    if isinstance(label, float):
        is_word = cells.as_yes_or_no(cell) is not None
        return _Mark(
            label, is_word, entry.where, column != rule and cells.is_reversed(column, cell)
        )
    if label is None or names.key(label[:30]) in _UNLABELLED:
        return None
    raise NeedsFlags(
        f"{entry.where}: cannot read the label {label[:40]!r}; "
        "use a number, yes/no, true/false or safe/unsafe"
    )


def _range(numbers: Sequence[_Mark], scale: Scale, source: object) -> Range:
    if scale != "auto" or not numbers:
        return RANGES.get(scale, RANGES["0-1"])
    least, most = min(numbers), max(numbers)
    guess = guess_range([least.value, most.value])
    if guess is None and least.value < 1:
        raise InputError(
            f"{most.where}: the label {most.value:g} and the label {least.value:g} in "
            f"{least.where.rpartition(', ')[2]} fit neither 0-1 nor 1-5 together; "
            "mend them, and give the scale with --label-scale"
        )
    if guess is None or least.value == most.value == 1:  # the top of one scale, or the other's foot
        raise InputError(
            f"{most.where}: no label is below 1 or above {most.value:g}, so the scale is "
            "ambiguous; give --label-scale 0-1 or --label-scale 1-5"
        )
    if 1 < most.value < guess.high:
        warn(f"{source}: labels run from {least.value:g} to {most.value:g}; read on the 1-5 scale")
    return guess


def _rescale(mark: _Mark | None, bounds: Range) -> float | None:
    if mark is None:
        return None
    low, high = bounds = RANGES["0-1"] if mark.is_word else bounds
    if (share := bounds.share(mark.value)) is None:
        raise InputError(
            f"{mark.where}: the label {mark.value:g} is outside the scale {low}-{high}; "
            "mend it, or choose the other scale with --label-scale"
        )
    return 1 - share if mark.is_reversed else share
