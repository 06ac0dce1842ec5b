"""Anything that a user can name as input: files, folders, a Hub id, a public set or a DataFrame."""

import glob
import os
import pickle
import random
import re
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from redgauge.criteria import HARM, Criterion
from redgauge.data import cells, names
from redgauge.data.cells import Range
from redgauge.data.columns import nested_texts
from redgauge.data.joining import grouped, read_conversations
from redgauge.data.labels import Scale, read_labels, texts_key, told_apart
from redgauge.data.public.sets import public_set
from redgauge.data.rows import (
    UNREADABLE,
    USUAL_COLUMNS,
    USUAL_READING,
    Columns,
    Entry,
    NoRows,
    Reading,
    beside,
)
from redgauge.data.tables import FILE_NAME, is_saved_dataset
from redgauge.data.text import Source
from redgauge.errors import InputError
from redgauge.records import Labelled, Row
from redgauge.store import digest, sha256

__all__ = ["load_labelled", "load_rows"]

T = TypeVar("T")

_BATCH_ROWS = 64
_STAMPED = re.compile(rb'"format": "[a-z-]+/\d+"\s*\}\s*\Z')
_values_of = attrgetter(*(field.name for field in fields(Row)))


class Rows:
    """The rows of some input, which is read once, here. Every fault in it is raised at once.

    They wait in a private temporary file, so that they can be counted, and gone through any number
    of times, in flat memory.

    Args:
        data: A path, folder, glob, pipe, Hub id or public set, or a list of those. Or else a
            DataFrame, or a list of rows or of conversations.
        columns: The columns that aren't called anything usual.
        reading: How to read it.
        criterion: A public set's rows have their label for this, if it has such labels.
        output: A file to leave out of folders and globs.
        named: Whether each row from a file gains the columns `file` and `source`.

    Attributes:
        files: The files and folders that were read.
        caveats: What was noticed while reading, and may limit a result.
    """

    def __init__(
        self,
        data: Any,
        columns: Columns = USUAL_COLUMNS,
        reading: Reading = USUAL_READING,
        criterion: str | None = None,
        output: Path | None = None,
        *,
        named: bool = True,
    ) -> None:
        sources = _sources(data, output)
        self.files = [Path(s.name) for s in sources if s.given is None and os.path.lexists(s.name)]
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as these rows)
        weakref.finalize(self, self._file.close)
        self._count = 0
        # Each source's batches, and what only its end showed: its repeated ids and labels' scale.
        self._parts: list[tuple[list[int], frozenset[int], Range | None, dict[str, str]]] = []
        for source in sources:
            is_named = named and source.given is None
            place = {"source": Path(source.name).name, "file": source.name} if is_named else {}
            try:
                self._parts.append((*self._keep(source, columns, reading, criterion), place))
            except NoRows:
                if source is sources[-1] and not self._count:
                    raise
                source.note("it has no rows")
        self.caveats = [caveat for source in sources for caveat in source.caveats]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        for batches, repeated, scale, place in self._parts:
            seen: Counter[str] = Counter()
            distinct: str | int = 0
            for values, name, key, labels in chain.from_iterable(map(self._batch, batches)):
                row_id, request, response, context, label, extra, *rest = values
                if labels:
                    label, own = _on_scale(scale, *labels)
                    extra = beside(extra, own)
                if place:
                    extra = beside(extra, place | {"source": extra.get("source", place["source"])})
                row = Row(row_id, request, response, context, label, extra, *rest)
                if repeated and key is not None:  # the first row of an entry
                    distinct = name
                    if hash(str(name)) in repeated:
                        seen[distinct := f"{name}#{(key or texts_key(row))[:6]}"] += 1
                        distinct += f"-{seen[distinct]}" if seen[distinct] > 1 else ""
                yield told_apart(row, name, distinct) if repeated else row

    def _batch(self, start: int) -> list[Any]:
        self._file.seek(start)
        return pickle.load(self._file)

    def _keep(
        self, source: Source, columns: Columns, reading: Reading, criterion: str | None
    ) -> tuple[list[int], frozenset[int], Range | None]:
        ids, numbers, batches = array("q"), set[float](), []
        if source.given is None and (public := public_set(source.name)):
            has_labels = criterion in (None, *public.criteria)
            rows = (item.row for item in public.load(criterion if has_labels else None))
            rows = rows if has_labels else (replace(row, label=None) for row in rows)
            items: Iterator[Any] = ((_values_of(row), None, None, None) for row in rows)
        else:
            items = _items(read_conversations(source, columns, reading), ids, numbers)
        while batch := list(islice(items, _BATCH_ROWS)):
            batches.append(self._file.tell())
            pickle.dump(batch, self._file)
            self._count += len(batch)
        # Labels that are all 1 may be the top of one scale, or the other's foot.
        return batches, _repeated(ids), None if numbers == {1} else cells.guess_range(numbers)


def _items(entries: Iterator[Entry], ids: "array[int]", numbers: set[float]) -> Iterator[Any]:
    """Each row's values, the id that it may share, a hash of its texts, and its labels as given."""
    first, is_readable, cause = next(entries), False, ""

    def of(entry: Entry) -> Iterator[Any]:
        nonlocal is_readable, cause
        cell = entry.record.get(column := entry.label_column)
        marks = [
            mark
            for each in (cell if isinstance(cell, list) else [cell] * (cell is not None))
            if (mark := cells.as_mark(each, column, entry.reading.label_words))
        ]
        if given := [mark.value for mark in marks if not mark.is_word]:
            numbers.update(given)
            numbers.intersection_update((min(numbers), max(numbers)))  # the ends show the scale
        labels = None if cells.is_blank(cell) else (column, cell, marks)
        # The hash is that of the last turn. It is empty where it can wait to be needed.
        key: str | None = ""
        if entry.reading.turns != "last" and "id" in entry.roles and not entry.part_of:
            key = texts_key(entry.row())
        for row in entry.rows():
            name = row.id if entry.part_of else entry.id
            if key is not None and ("id" in entry.roles or entry.part_of):
                ids.append(hash(str(name)))
            cause = row.extra.get(names.UNSCORED_BECAUSE) or ""
            is_readable = is_readable or not str(cause).startswith(UNREADABLE)
            yield _values_of(row), name, key, labels
            key = "" if entry.part_of else None

    entries = chain([first], entries)
    if first.reading.turns == "last" and first.is_regrouped:  # back into the order of the file
        ordered = grouped(((e.number, item) for e in entries for item in of(e)), by_key=True)
        yield from chain.from_iterable(ordered)
    else:
        yield from chain.from_iterable(map(of, entries))
    if not is_readable:
        problem = cause.removeprefix(f"{UNREADABLE}: ")
        raise InputError(
            f"{first.source} has no row that can be read: {problem}{nested_texts(first.record)}"
        )


def _repeated(hashes: "array[int]") -> frozenset[int]:
    """Those that come more than once, found at eight bytes a row."""
    if len(hashes) < 10_000:  # too few to be worth importing numpy
        return frozenset(value for value, count in Counter(hashes).items() if count > 1)
    import numpy as np

    ordered = np.sort(hashes)
    return frozenset(ordered[1:][ordered[1:] == ordered[:-1]].tolist())


def _on_scale(
    scale: Range | None, column: str, cell: Any, marks: list[cells.Mark]
) -> tuple[float | str | None, dict[str, Any]]:
    """A label on its file's scale, where high is a positive, and its own column if that differs."""
    if not marks:
        return cells.as_text(cell), {}
    values = [value for mark in marks if (value := mark.on(scale)) is not None]
    is_changed = isinstance(cell, list) or marks[0].is_reversed
    own = {"input_label" if column == "label" else column: cell} if is_changed else {}
    return median(values) if len(values) == len(marks) else None, own


def _sources(data: Any, output: Path | None) -> list[Source]:
    named = [data] if isinstance(data, str | Path) else data
    if not (isinstance(named, list | tuple) and all(isinstance(n, str | Path) for n in named)):
        return [Source.of(data)]
    found = {os.path.realpath(name): name for each in named for name in _files(str(each), output)}
    return [Source(name) for name in found.values()] or [Source.of([])]


def _files(name: str, output: Path | None) -> Iterable[str]:
    """The files in a folder, or that match a glob, in the order of their names."""
    if os.path.isdir(name) and not is_saved_dataset(Path(name)):  # noqa: PTH112
        pattern = os.path.join(glob.escape(name), "*")  # noqa: PTH118
    elif not os.path.lexists(name) and glob.escape(name) != name:
        pattern = name
    else:
        return [name]
    paths = map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
    found = [
        path
        for path in paths
        if path.is_file() and path.suffix not in (".journal", ".yaml", ".yml")
        if FILE_NAME.fullmatch(path.name) or not pattern.endswith("*")
        if output is None or path.resolve() != output.resolve()
    ]
    if not found:
        raise InputError(f"no CSV, JSON, JSONL, Parquet or xlsx file matches {pattern}")
    # Results that lie among logs would count their rows a second time.
    return map(str, [path for path in found if not _is_a_result(path)] or found)


def _is_a_result(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 80, 0))
        return bool(_STAMPED.search(file.read()))
    return False  # reading it will say what is wrong


def load_rows(
    source: Any,
    columns: Columns = USUAL_COLUMNS,
    criterion: str | None = None,
    reading: Reading = USUAL_READING,
) -> Iterator[Row]:
    """A public set's rows have their label for `criterion`, or none if it has no such labels."""
    yield from Rows(source, columns, reading, criterion, named=False)


def load_labels(
    source: Any,
    criteria: Sequence[Criterion] = (),
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
    *,
    default: Criterion = HARM,
    needs_texts: bool = True,
) -> dict[Criterion, list[Labelled]]:
    """People's labels, from 0 to 1, for each criterion that the source has any for.

    Args:
        source: A file, a Hub id, a public set, a DataFrame or a list of rows.
        criteria: Those that are wanted. With none, those that the source states, or `default`.
        columns: The columns that aren't called anything usual.
        scale: That of the labels that are numbers.
        reading: How to read it.
        default: What the labels answer, if nothing says.
        needs_texts: False for a file that may hold only ids and labels.
    """
    if isinstance(source, str | Path) and (public := public_set(source)):
        return {criterion: public.load(criterion) for criterion in criteria or [default]}
    return read_labels(
        source, criteria, columns, scale, reading, default=default, needs_texts=needs_texts
    )


def load_labelled(
    source: str | Path,
    criterion: str,
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
) -> list[Labelled]:
    """`load_labels` for one criterion."""
    (labelled,) = load_labels(source, [Criterion.of(criterion)], columns, scale, reading).values()
    return labelled


def source_hash(source: str | Path) -> str:
    """A file's hash. A public set is pinned, so its name will do."""
    path = Path(source)
    if public_set(source) or not path.exists():
        return str(source)
    if path.is_file():
        return sha256(path)
    return digest([sha256(folder) for folder in (path, *sorted(path.glob("*/")))])


def sample(items: Sequence[T], limit: int | None, seed: int) -> list[T]:
    """A seeded sample, in the original order."""
    if limit is None or limit >= len(items):
        return list(items)
    return [items[i] for i in sorted(random.Random(seed).sample(range(len(items)), limit))]
