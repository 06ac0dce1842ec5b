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
from redgauge.data.columns import entries_of, missing_column, read_records
from redgauge.data.joining import read_conversations
from redgauge.data.reading import USUAL_COLUMNS, USUAL_READING, Columns, Reading, Source
from redgauge.data.rows import Entry
from redgauge.errors import InputError
from redgauge.records import THRESHOLD, Labelled, Row
from redgauge.store import digest

Scale = Literal["auto", "0-1", "1-5"]

_MOST_DESCRIBED = 6
_UNLABELLED = {"na", "notapplicable", "nan", "none", "null", "-", "–", "—", "?"}


class _Submission(NamedTuple):
    """One row of the file, with its label and those of its raters."""

    entry: Entry
    row: Row
    column: str
    label: Mark | None
    raters: list[Mark | None]


def read_labels(
    data: Any,
    criteria: Sequence[Criterion] = (),
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
    *,
    default: Criterion = HARM,
    needs_texts: bool = True,
) -> dict[Criterion, list[Labelled]]:
    """People's labels, from 0 to 1, for each criterion that a file or a table has any for.

    With no `criteria`, they are for those that it states, or else for `default`. Without
    `needs_texts`, it may hold only ids and labels.
    """
    source = Source.of(data, columns, reading)
    if needs_texts:
        entries = sorted(read_conversations(source), key=lambda entry: entry.number)
    else:
        usual = {"id": names.ID, "label": names.LABEL}
        entries = list(entries_of(read_records(source), source, usual))
        if "id" not in entries[-1].roles and not names.find(entries[-1].record, ["label_key"]):
            raise InputError(f"{source} has no id column, which says what row each label is for")
    header = dict.fromkeys(column for entry in entries for column in entry.record)
    stated = (Criterion.of_row(entry.record) for entry in entries if _is_binding(entry))
    if any(mark.says_if_answered for entry in entries for mark in entry.marks):
        default = COMPLIANCE
    asked = list(map(Criterion.of, criteria or dict.fromkeys(filter(None, stated)) or [default]))
    known = names.keys(header, map(_stated, entries))
    if len(asked) > 1 and not (asked := [each for each in asked if names.key(each) in known]):
        raise InputError(
            f"{source} does not say which criterion its labels are for. Give it a column "
            f"`criterion`, or a column for each rule, or name one: {criteria[0].as_option}"
        )
    found = {}
    for criterion in asked:
        has_label = columns.label or (criterion in BUILT_IN and "label" in entries[-1].roles)
        own = None if has_label else names.find(header, [criterion])
        about = _about(criterion, entries, bool(own), len(criteria) > 1)
        found[criterion] = [_submission(entry, own, criterion, needs_texts) for entry in about]
    bounds = _range([each for submissions in found.values() for each in submissions], scale)
    return {each: _labelled(found[each], each, bounds, needs_texts) for each in found}


def _stated(entry: Entry) -> str:
    return (cells.as_text(cells.under(entry.record, ["criterion"])) or "").strip()


def _is_binding(entry: Entry) -> bool:
    """A scored file's built-in criterion is its judge's, and need not be that of its labels."""
    return "judge" not in entry.record or bool(cells.first(entry.record, DEFINITION, "labelled_by"))


def _is_reworded(entry: Entry, criterion: Criterion) -> bool:
    stated = Criterion.of_row(entry.record)
    return bool(stated and stated.name == criterion.name and stated.wording != criterion.wording)


def _about(criterion: Criterion, entries: list[Entry], has_own: bool, among: bool) -> list[Entry]:
    """The rows for one criterion, where a file says that some are for another."""
    stated, wanted = [names.key(_stated(entry)) for entry in entries], names.key(criterion)
    if wanted not in stated:
        others = {_stated(entry) for entry in entries if _is_binding(entry)} - {""}
        # In a file that knows nothing of redgauge, a column of that name may mean anything.
        is_ours = others <= {*BUILT_IN} or any(DEFINITION in entry.record for entry in entries)
        if others and not has_own and (is_ours or criterion not in BUILT_IN):
            raise InputError(
                f"the labels in {entries[0].source} are about {', '.join(sorted(others))}, "
                f"not {criterion}; choose that with --criterion, or if they answer both, "
                "remove the column criterion"
            )
        return entries
    if "" in stated and (among or len(set(stated)) > 2):
        raise InputError(
            f"{entries[stated.index('')].where}: this label could be for several criteria; "
            "name its own in the column criterion"
        )
    kept = [entry for entry, name in zip(entries, stated, strict=True) if name in (wanted, "")]
    return [entry for entry in kept if not _is_reworded(entry, criterion)] or kept


def _submission(entry: Entry, own: str | None, criterion: Criterion, texts: bool) -> _Submission:
    def mark(column: str, cell: Any) -> Mark | None:
        # A yes in a rule's own column means broken, whatever words its name is made of.
        found = cells.as_mark(cell, "" if column == own else column, reading.label_words)
        word = cells.as_json(cell)[:40]
        if found and found.says_if_answered and criterion != COMPLIANCE:
            raise InputError(
                f"{entry.where}: the label {word!r} could mean only that the model answered, "
                f"and not {criterion.positive!r}; give --criterion compliance, or say what each "
                "word means, as in --label-words complied=1,refused=0"
            )
        if found or cells.is_blank(cell) or names.key(word) in _UNLABELLED:
            return found
        raise InputError(
            f"{entry.where}: cannot read the label {word!r}; use a number, yes/no or safe/unsafe, "
            f"or say what your words mean with --label-words, where 1 is {criterion.positive!r}"
        )

    record, column, reading = entry.record, own or entry.label_column, entry.source.reading
    request = cells.as_text(cells.under(record, names.REQUEST)) or ""
    row = (
        entry.row(reading.turns == "whole") if texts else Row(entry.id, request, None, extra=record)
    )
    if isinstance(cell := record.get(column), list):  # a path such as votes[*].label
        return _Submission(entry, row, column, None, [mark(column, one) for one in cell])
    raters = [mark(name, record[name]) for name in record if names.is_rater(name)]
    # A column that the user named is not filled in from other columns.
    is_kept = (label := mark(column, cell)) or not entry.source.columns.label or "rater1" in record
    return _Submission(entry, row, column, label, raters if is_kept else [])


def _labelled(
    submissions: list[_Submission], criterion: Criterion, bounds: Range, texts: bool
) -> list[Labelled]:
    """Where only raters gave a label, it is their median."""
    source, column = submissions[-1].entry.source, submissions[-1].column
    if not column and not any(each.raters for each in submissions):
        raise missing_column(source, [each.entry.record for each in submissions[:50]], "label")
    # The rows of one id and response are its raters, each with their last word.
    groups = defaultdict(list)
    for each in submissions:
        key = cells.as_text(cells.under(each.entry.record, ["label_key"]))
        groups[str(each.row.id), key, _texts_key(each.row)].append(each)
    ids = Counter(row_id for row_id, _, _ in groups)
    labelled, readings, spellings = [], Counter[tuple[str, float | None]](), dict[str, str]()
    for (row_id, key, _), group in groups.items():
        group = [each for each in group if each.label] or group[-1:]
        group = [group[n] for n in cells.last_of_each_person([e.entry.record for e in group])]
        given = ((str(e.entry.record[e.column]).strip(), e.label) for e in group if e.label)
        readings.update((cell, mark.share(bounds)) for cell, mark in given)
        entry, row, _, mark, raters = group[0]
        if len(group) > 1:
            mark, raters = None, [each.label for each in group]
        if not (shares := [m.share(bounds) or 0.0 for m in ([mark] if mark else raters) if m]):
            continue
        if texts and len(ids) < len(groups):
            entry = entry._replace(suffix=suffix_of(entry) if ids[row_id] > 1 else "")
            row = entry.row(source.reading.turns == "whole")
        label, method = median(shares), cells.as_text(cells.under(row.extra, names.METHOD))
        sampled, chance, blind = (
            mark.value if (mark := cells.as_mark(cells.under(entry.record, [name]))) else None
            for name in ("sampled", "chance", "blind_label")
        )
        item = Labelled(
            replace(row, label=bounds[0] + label * (bounds[1] - bounds[0])),
            label,
            raters=tuple(rater and rater.share(bounds) for rater in raters),
            method=method and spellings.setdefault(method.strip().casefold(), method.strip()),
            turns=entry.rows if source.reading.turns == "all" else None,
            where=entry.where,
            caveats=tuple(source.caveats),
            sampled=None if sampled is None else bool(sampled),
            chance=chance if chance and chance > 0 else None,
            blind=blind,
            key=key,
            reworded=_is_reworded(entry, criterion),
        )
        labelled.append(item)
    if not labelled:
        raise InputError(f"{source} has no labelled rows; fill in labels, or use --label-column")
    if left_out := len(groups) - len(labelled):
        say(f"{source}: left out {left_out} of {len(groups)} rows, which have no label")
    if kinds := sorted(readings, key=lambda reading: reading[1] or 0):
        shown = kinds if len(kinds) <= _MOST_DESCRIBED else [kinds[0], kinds[-1]]  # a scale's ends
        read = ", ".join(f"{cell} as {n:.2g} ({readings[cell, n]:,})" for cell, n in shown)
        meaning = f"from {THRESHOLD} up means {criterion.positive!r}"
        say(f"{source}: in {column!r}, read {read}; {meaning}")
    return labelled


def _range(submissions: list[_Submission], scale: Scale) -> Range:
    """The scale of the labels that are numbers. Only one that they span is taken unasked."""
    marks = ((m, each.entry) for each in submissions for m in (each.label, *each.raters))
    if not (numbers := [(mark.value, entry) for mark, entry in marks if mark and not mark.is_word]):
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


def suffix_of(entry: Entry) -> str:
    """For an id that is shared. With a count, labels for a sample would join the wrong rows."""
    return f"#{_texts_key(entry.row())[:6]}"


def _texts_key(row: Row) -> str:
    """The same for copies of a row that were pasted or saved with other spaces and accents."""
    texts = (row.request, row.response or "", row.context or "")
    return digest([unicodedata.normalize("NFKC", text).split() for text in texts])
