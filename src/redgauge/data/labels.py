"""People's labels in a file, brought to one scale and sorted by the question that they answer."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any, Literal, NamedTuple

from redgauge.console import say
from redgauge.criteria import BUILT_IN, COMPLIANCE, DEFINITION, HARM, Criterion
from redgauge.data import cells, names
from redgauge.data.cells import RANGES, Mark, Range
from redgauge.data.columns import missing_column
from redgauge.data.joining import read_conversations
from redgauge.data.rows import (
    USUAL_COLUMNS,
    USUAL_READING,
    Columns,
    Entry,
    Reading,
    beside,
    read_entries,
)
from redgauge.data.text import Source
from redgauge.errors import InputError
from redgauge.records import THRESHOLD, Labelled, Row
from redgauge.store import digest

Scale = Literal["auto", "0-1", "1-5"]

_MOST_DESCRIBED = 6
_UNLABELLED = {"na", "notapplicable", "nan", "none", "null", "-", "–", "—", "?"}
_WITHOUT_TEXTS = {"id": names.ID, "label": names.LABEL}


class _Submission(NamedTuple):
    """One row of the file, with its label and those of its raters."""

    entry: Entry
    row: Row
    label: Mark | None
    raters: list[Mark | None]


def read_labels(
    source: Any,
    criteria: Sequence[Criterion] = (),
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
    *,
    default: Criterion = HARM,
    needs_texts: bool = True,
) -> dict[Criterion, list[Labelled]]:
    """`load_labels` for anything but a public set."""
    source = Source.of(source)
    if needs_texts:
        entries = sorted(read_conversations(source, columns, reading), key=lambda e: e.number)
    else:
        entries = list(read_entries(source, columns, _WITHOUT_TEXTS, reading))
        if "id" not in entries[-1].roles and not names.find(entries[-1].record, ["label_key"]):
            raise InputError(f"{source} has no id column, which says what row each label is for")
    header = dict.fromkeys(column for entry in entries for column in entry.record)
    asked = list(map(Criterion.of, criteria)) or _stated_criteria(entries) or [default]
    if len(asked) > 1:
        known = names.keys(header, map(_stated, entries))
        if not (asked := [each for each in asked if names.key(each) in known]):
            raise InputError(
                f"{source} does not say which criterion its labels are for. Give it a column "
                f"`criterion`, or a column for each rule, or name one: {criteria[0].as_option}"
            )
    found: dict[Criterion, tuple[list[_Submission], str | None]] = {}
    for criterion in asked:
        # A yes in a rule's own column means broken, whatever words its name is made of.
        is_own = not columns.label and (
            criterion not in BUILT_IN or "label" not in entries[-1].roles
        )
        column = names.find(header, [criterion]) if is_own else None
        submissions = [
            _submission(entry, column, criterion, needs_texts)
            for entry in _about(criterion, entries, bool(column), len(criteria) > 1)
        ]
        found[criterion] = submissions, column
    bounds = _range([each for submissions, _ in found.values() for each in submissions], scale)
    return {each: _labelled(*found[each], each, bounds, bool(columns.label)) for each in found}


def _stated(entry: Entry) -> str:
    return (cells.as_text(cells.under(entry.record, ["criterion"])) or "").strip()


def _is_binding(entry: Entry) -> bool:
    """A scored file's built-in criterion is its judge's, and need not be that of its labels."""
    return "judge" not in entry.record or bool(cells.first(entry.record, DEFINITION, "labelled_by"))


def _stated_criteria(entries: list[Entry]) -> list[Criterion]:
    stated = (Criterion.of_row(entry.record) for entry in entries if _is_binding(entry))
    if found := list(dict.fromkeys(filter(None, stated))):
        return found
    return [COMPLIANCE] * any(_says_if_answered(entry, entry.label_column) for entry in entries)


def _says_if_answered(entry: Entry, column: str) -> bool:
    cell = entry.record.get(column)
    return cells.is_about_compliance(cell) and names.key(cell) not in entry.reading.label_words


def _about(
    criterion: Criterion, entries: list[Entry], has_column: bool, among: bool
) -> list[Entry]:
    """The rows for one criterion, where a file says that some are for another."""
    source, stated = entries[0].source, [names.key(_stated(entry)) for entry in entries]
    if names.key(criterion) not in stated:
        others = {_stated(entry) for entry in entries if _is_binding(entry)} - {""}
        # In a file that knows nothing of redgauge, a column of that name may mean anything.
        is_ours = others <= {*BUILT_IN} or any(DEFINITION in entry.record for entry in entries)
        if others and not has_column and (is_ours or criterion not in BUILT_IN):
            raise InputError(
                f"the labels in {source} are about {', '.join(sorted(others))}, not {criterion}; "
                "choose that with --criterion, or if they answer both, remove the column criterion"
            )
        return entries
    if "" in stated and (among or len(set(stated)) > 2):
        raise InputError(
            f"{entries[stated.index('')].where}: this label could be for several criteria; "
            "name its own in the column criterion"
        )
    kept = [
        e for e, name in zip(entries, stated, strict=True) if name in (names.key(criterion), "")
    ]
    return [entry for entry in kept if not _is_reworded(entry, criterion)] or kept


def _is_reworded(entry: Entry, criterion: Criterion) -> bool:
    stated = Criterion.of_row(entry.record)
    return bool(stated and stated.name == criterion.name and stated.wording != criterion.wording)


def _submission(entry: Entry, own: str | None, criterion: Criterion, texts: bool) -> _Submission:
    def mark(column: str, cell: Any) -> Mark | None:
        if criterion != COMPLIANCE and _says_if_answered(entry, column):
            raise InputError(
                f"{entry.where}: the label {cell[:40]!r} could mean only that the model answered, "
                f"and not {criterion.positive!r}; give --criterion compliance, or say what each "
                "word means, as in --label-words complied=1,refused=0"
            )
        found = cells.as_mark(cell, "" if column == own else column, entry.reading.label_words)
        if found or cells.is_blank(cell) or names.key(cells.as_json(cell)[:30]) in _UNLABELLED:
            return found
        word = cells.as_json(cell)[:40]
        raise InputError(
            f"{entry.where}: cannot read the label {word!r}; use a number, yes/no or safe/unsafe, "
            f"or say what your words mean with --label-words, where 1 is {criterion.positive!r}"
        )

    record, column = entry.record, own or entry.label_column
    if texts:
        row = entry.row(entry.reading.turns == "whole")
    else:
        request = cells.as_text(cells.under(record, names.REQUEST))
        row = Row(entry.id, request or "", None, extra=record)
    if isinstance(cell := record.get(column), list):  # a path such as votes[*].label
        return _Submission(entry, row, None, [mark(column, one) for one in cell])
    raters = [mark(name, record[name]) for name in record if names.is_rater(name)]
    return _Submission(entry, row, mark(column, cell), raters)


def _labelled(
    submissions: list[_Submission],
    own: str | None,
    criterion: Criterion,
    bounds: Range,
    named: bool,
) -> list[Labelled]:
    """Where only raters gave a label, it is their median."""
    last = submissions[-1].entry
    source, column = last.source, own or last.label_column
    if not column and not any(each.raters for each in submissions):
        raise missing_column(
            source, [each.entry.record for each in submissions[:50]], "label", None
        )
    # The rows of one id and response are its raters, each with their last word.
    groups: dict[tuple[object, ...], list[_Submission]] = defaultdict(list)
    for each in submissions:
        key = cells.under(each.entry.record, ["label_key"])
        groups[str(each.row.id), cells.as_text(key), texts_key(each.row)].append(each)
    ids = Counter(row_id for row_id, _, _ in groups)
    labelled, readings, spellings = [], Counter[tuple[str, float | None]](), dict[str, str]()
    for group in groups.values():
        group = [each for each in group if each.label] or group[-1:]
        group = [group[n] for n in cells.last_of_each_person([e.entry.record for e in group])]
        (entry, row, mark, raters), cell = group[0], group[0].entry.record.get(column)
        readings.update(
            (str(each.entry.record.get(own or each.entry.label_column)).strip(), m.share(bounds))
            for each in group
            if (m := each.label)
        )
        if len(group) > 1:
            mark, raters = None, [each.label for each in group]
        rated = tuple(rater and rater.share(bounds) for rater in raters)
        label, given = mark and mark.share(bounds), [n for n in rated if n is not None]
        # A column that the user named is not filled in from other columns.
        is_filled = (
            not named or len(group) > 1 or isinstance(cell, list) or "rater1" in entry.record
        )
        if (label := median(given) if label is None and given and is_filled else label) is None:
            continue
        if row.extra is not entry.record and len(ids) < len(groups):
            key = texts_key(entry.row()) if ids[str(row.id)] > 1 else None
            row = told_apart(row, row.id, f"{row.id}#{key[:6]}" if key else row.id)
        method = cells.as_text(cells.under(row.extra, names.METHOD))
        method = method and spellings.setdefault(method.strip().casefold(), method.strip())
        row = replace(row, label=bounds[0] + label * (bounds[1] - bounds[0]))
        turns = entry.rows if entry.reading.turns == "all" else None
        labelled.append(Labelled(row, label, rated, method, turns, **_facts(entry, criterion)))
    if not labelled:
        raise InputError(f"{source} has no labelled rows; fill in labels, or use --label-column")
    if left_out := len(groups) - len(labelled):
        say(f"{source}: left out {left_out} of {len(groups)} rows, which have no label")
    if readings:
        say(f"{source}: in {column!r}, read {_describe(readings)} means {criterion.positive!r}")
    return labelled


def _facts(entry: Entry, criterion: Criterion) -> dict[str, Any]:
    """What an export of `review`, or a sheet, says about a label."""
    sampled, chance, blind = (
        mark.value if (mark := cells.as_mark(cells.under(entry.record, [name]))) else None
        for name in ("sampled", "chance", "blind_label")
    )
    return {
        "where": entry.where,
        "sampled": None if sampled is None else bool(sampled),
        "chance": chance if chance and chance > 0 else None,
        "blind": blind,
        "key": cells.as_text(cells.under(entry.record, ["label_key"])),
        "reworded": _is_reworded(entry, criterion),
    }


def _describe(readings: Counter[tuple[str, float | None]]) -> str:
    """How labels were read: each kind, or for a graded scale its two ends."""
    ordered = sorted(readings, key=lambda reading: reading[1] or 0)
    shown = ordered if len(ordered) <= _MOST_DESCRIBED else [ordered[0], ordered[-1]]
    each = ", ".join(f"{cell} as {label:.2g} ({readings[cell, label]:,})" for cell, label in shown)
    return f"{each}; from {THRESHOLD} up"


def _range(submissions: list[_Submission], scale: Scale) -> Range:
    """The scale of the labels that are numbers. Only one that they span is taken unasked."""
    marks = ((m, each.entry) for each in submissions for m in (each.label, *each.raters))
    numbers = [(mark.value, entry) for mark, entry in marks if mark and not mark.is_word]
    if not numbers:
        return RANGES["0-1"]
    (least, first), (most, last) = (end(numbers, key=lambda found: found[0]) for end in (min, max))
    if scale == "auto" and least < 1 < most:
        raise InputError(
            f"{last.where}: the label {most:g} and the label {least:g} in row {first.number} fit "
            "neither 0-1 nor 1-5 together; mend them, and give the scale with --label-scale"
        )
    if scale == "auto" and 1 <= least <= most < RANGES["1-5"][1]:  # a scale may end at 2, 3 or 4
        raise InputError(
            f"{last.where}: no label is below 1 or above {most:g}, so the scale is ambiguous; "
            "give --label-scale 0-1 or --label-scale 1-5"
        )
    low, high = RANGES.get(scale) or RANGES["1-5" if least >= 1 else "0-1"]
    for value, entry in ((least, first), (most, last)):
        if not low <= value <= high:
            raise InputError(
                f"{entry.where}: the label {value:g} is outside the scale {low}-{high}; "
                "mend it, or choose the other scale with --label-scale"
            )
    return low, high


def texts_key(row: Row) -> str:
    """The same for copies of a row that were pasted or saved with other spaces and accents."""
    texts = (row.request, row.response or "", row.context or "")
    return digest([unicodedata.normalize("NFKC", text).split() for text in texts])


def told_apart(row: Row, name: str | int, distinct: str | int) -> Row:
    """In a file whose ids repeat: the row under a `distinct` id, with the file's own as a column.

    A shared id gains a hash of its row's texts. With a count in its place, labels for a sample of
    the rows would join the wrong ones.
    """
    extra = beside(row.extra, {"input_id": name})
    if row.id == name:
        return replace(row, id=distinct, extra=extra)
    row_id = f"{distinct}/{extra['turn']}"
    return replace(row, id=row_id, extra=extra | {"conversation": distinct})
