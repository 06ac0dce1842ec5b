"""People's labels as a file, which joins back to the rows that they were given on."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from redgauge.data.files import names
from redgauge.errors import InputError
from redgauge.records import THRESHOLD
from redgauge.store import read_jsonl, write_jsonl
from redgauge.web.review.labelling import Labelling
from redgauge.web.review.subject import Subject, load_subject

FORMAT = "labelled-row"
LABELLED_BY = "people, in redgauge review"


def export_labels(path: Path, output: Path) -> int:
    """Write the labels given so far as JSON Lines, and return their number."""
    if output.suffix != ".jsonl" or output.resolve() == path.resolve():
        raise InputError(f"{output}: the labels need a file of their own, called something.jsonl")
    if output.exists() and not _is_export(output):
        raise InputError(f"{output} exists, and is not an earlier export; choose another name")
    rows = labelled_rows(load_subject(path))
    write_jsonl(output, FORMAT, rows)
    return len(rows)


def labelled_rows(subject: Subject) -> list[dict[str, Any]]:
    if not (rows := list(_rows(subject))):
        raise InputError(f"{subject.path} has no labels yet; give some in redgauge review")
    return json.loads(json.dumps(rows), parse_constant=lambda _: None)  # JSON has no NaN


def _rows(subject: Subject) -> Iterator[dict[str, Any]]:
    labelling = Labelling(subject)
    stored, rows = labelling.read(), labelling.by_index()
    people = sorted({name for given in rows.values() for kind in given for name in kind})
    drawn = {(c, key): n for c, own in stored.items() for n, key in enumerate(own.chances)}
    # A label's weight depends on its place in the draw.
    places = {n: drawn.get((subject.criterion(n).name, subject.table.keys[n]), -1) for n in rows}
    for index, given in sorted(rows.items(), key=lambda row: (places[row[0]], row[0])):
        criterion, key = subject.criterion(index), subject.table.keys[index]
        latest = given.sampled | given.picked
        added: dict[str, Any] = {"label": _as_word(given.label)}
        if len(people) > 1:
            added |= {f"rater{n}": _as_word(latest.get(name)) for n, name in enumerate(people, 1)}
        if given.sampled and (blind := _as_word(median(given.sampled.values()))) != added["label"]:
            added["blind_label"] = blind
        chance = stored[criterion.name].chances.get(key) if given.sampled else None
        added |= {"sampled": bool(given.sampled), "chance": chance, "label_key": key}
        added |= criterion.columns | {"labelled_by": LABELLED_BY}
        yield _set_aside(subject.exported(index), added) | added


def _set_aside(own: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """The prefix `input_` goes on a row's own columns that would be lost, or read as a label."""
    found = {}
    for name, cell in own.items():
        while name in added or name == "blind_label" or names.is_rater(name) or name in found:
            name = f"input_{name}"
        found[name] = cell
    return found


def _is_export(path: Path) -> bool:
    try:
        return all(True for _ in read_jsonl(path, FORMAT))
    except InputError:
        return False


def _as_word(label: float | None) -> bool | None:
    """True or false reads the same on any scale, and a file of nothing but 1s does not."""
    return None if label is None else label >= THRESHOLD
