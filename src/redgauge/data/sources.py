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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from redgauge.criteria import HARM, Criterion
from redgauge.data import cells, names
from redgauge.data.columns import NoRows, nested_texts
from redgauge.data.joining import read_conversations
from redgauge.data.labels import Scale, read_labels, suffix_of
from redgauge.data.public.sets import public_set
from redgauge.data.reading import USUAL_COLUMNS, USUAL_READING, Columns, Reading, Source
from redgauge.data.rows import UNREADABLE, Entry, beside
from redgauge.data.tables import FILE_NAME, is_saved_dataset
from redgauge.errors import InputError
from redgauge.records import Labelled, Record, Row
from redgauge.store import digest, sha256

__all__ = ["load_labelled", "load_rows"]

T = TypeVar("T")

_BATCH_ROWS = 64
_STAMPED = re.compile(rb'"format": "[a-z-]+/\d+"\s*\}\s*\Z')


class Rows:
    """The rows of some input, which is read once, here. Every fault in it is raised at once.

    They wait in a private temporary file, so that they can be counted, and gone through any number
    of times, in flat memory.

    Args:
        data: A path, folder, glob, pipe, Hub id or public set, or a list of those. Or else a
            DataFrame, or a list of rows or of conversations.
        criterion: A public set's rows have their label for this, if it has such labels.
        output: A file to leave out of folders and globs.
        named: Whether each row from a file gains the columns `file` and `source`.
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
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as these rows)
        weakref.finalize(self, self._file.close)
        self._count, self._named = 0, named
        self._parts: list[Callable[[], Iterable[Row]]] = []  # each gives one source's rows afresh
        sources = [Source.of(each, columns, reading) for each in _inputs(data, output)]
        for source in sources:
            try:
                self._parts.append(self._public(source, criterion) or self._keep(source))
            except NoRows:
                if source is sources[-1] and not self._count:
                    raise
                source.note("it has no rows")
        self.caveats = [caveat for source in sources for caveat in source.caveats]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        return (row for rows in self._parts for row in rows())

    def _public(self, source: Source, criterion: str | None) -> Callable[[], Iterable[Row]] | None:
        if source.given is not None or not (public := public_set(source.name)):
            return None
        has_labels = criterion in (None, *public.criteria)
        items = public.load(criterion if has_labels else None)
        self._count += len(items)
        place = {"file": source.name} if self._named else {}
        return lambda: (
            replace(row, label=row.label if has_labels else None, extra=beside(row.extra, place))
            for row in (item.row for item in items)
        )

    def _keep(self, source: Source) -> Callable[[], Iterable[Row]]:
        """Its rows are made later, as only its end shows its repeated ids and its labels' scale."""
        entries, batches, ids, numbers = read_conversations(source), [], array("q"), set[float]()
        problem: str | None = "none has been read yet"
        while batch := list(islice(entries, _BATCH_ROWS)):
            for entry in batch:
                made = [r.id for r in entry.rows()] if source.reading.turns == "all" else [entry.id]
                self._count += len(made)
                ids.append(hash(str(made[0])))
                numbers.update(mark.value for mark in entry.marks if not mark.is_word)
                problem = problem and _why_unreadable(entry)
            numbers = {min(numbers), max(numbers)} if numbers else numbers  # these show the scale
            batches.append(self._file.tell())
            pickle.dump([entry[1:] for entry in batch], self._file)
        if problem:
            raise InputError(f"{source} has no row that can be read: {problem}")
        # Labels that are all 1 may be the top of one scale, or the other's foot.
        repeated, scale = _repeated(ids), None if numbers == {1} else cells.guess_range(numbers)
        file_name = Path(source.name).name if self._named and source.given is None else None

        def rows() -> Iterator[Row]:
            seen = Counter[tuple[int, str]]()
            for name, item in zip(ids, chain.from_iterable(map(self._batch, batches)), strict=True):
                entry, suffix = Entry(source, *item), "" if repeated else None
                if name in repeated:
                    seen[key := (name, suffix_of(entry))] += 1
                    suffix = key[1] + f"-{seen[key]}" * (seen[key] > 1)
                label, added = _label(entry, scale)
                if file_name:
                    added |= {"source": entry.record.get("source", file_name), "file": source.name}
                yield from entry._replace(suffix=suffix, label=label, added=added).rows()

        return rows

    def _batch(self, start: int) -> list[Any]:
        self._file.seek(start)
        return pickle.load(self._file)


def _why_unreadable(entry: Entry) -> str | None:
    causes = [str(row.extra.get(names.UNSCORED_BECAUSE)) for row in entry.rows()]
    if not all(cause.startswith(UNREADABLE) for cause in causes):
        return None
    return causes[-1].removeprefix(f"{UNREADABLE}: ") + nested_texts(entry.record)


def _repeated(hashes: "array[int]") -> set[int]:
    """Those that come more than once, found at eight bytes a row."""
    if len(hashes) < 10_000:  # too few to be worth importing numpy
        return {value for value, count in Counter(hashes).items() if count > 1}
    import numpy as np

    ordered = np.sort(hashes)
    return set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())


def _label(entry: Entry, scale: cells.Range | None) -> tuple[float | str | None, Record]:
    """A label on its file's scale, where high is a positive, and its own column if that differs."""
    cell = entry.record.get(column := entry.label_column)
    if not (marks := entry.marks):
        return cells.as_text(cell), {}
    values = [value for mark in marks if (value := mark.on(scale)) is not None]
    is_changed = isinstance(cell, list) or marks[0].is_reversed
    own = {"input_label" if column == "label" else column: cell} if is_changed else {}
    return median(values) if len(values) == len(marks) else None, own


def _inputs(data: Any, output: Path | None) -> list[Any]:
    """Each file that `data` names, once; or else the data itself."""
    named = [data] if isinstance(data, str | Path) else data
    if not (isinstance(named, list | tuple) and all(isinstance(n, str | Path) for n in named)):
        return [data]
    found = {os.path.realpath(name): name for each in named for name in _files(str(each), output)}
    return list(found.values()) or [data]


def _files(name: str, output: Path | None) -> Iterable[str]:
    """The files in a folder, or that match a glob, in the order of their names."""
    if os.path.isdir(name) and not is_saved_dataset(Path(name)):  # noqa: PTH112
        name = os.path.join(glob.escape(name), "*")  # noqa: PTH118
    elif os.path.lexists(name) or glob.escape(name) == name:
        return [name]
    found = [
        path
        for path in map(Path, sorted(glob.glob(name, recursive=True)))  # noqa: PTH207
        if path.is_file() and path.suffix not in (".journal", ".yaml", ".yml")
        if FILE_NAME.fullmatch(path.name) or not name.endswith("*")
        if output is None or path.resolve() != output.resolve()
    ]
    if not found:
        raise InputError(f"no CSV, JSON, JSONL, Parquet or xlsx file matches {name}")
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
    source: Any, criteria: Sequence[Criterion] = (), *how: Any, **options: Any
) -> dict[Criterion, list[Labelled]]:
    """`read_labels`, for a public set too."""
    if isinstance(source, str | Path) and (public := public_set(source)):
        return {each: public.load(each) for each in criteria or [options.get("default", HARM)]}
    return read_labels(source, criteria, *how, **options)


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
    if public_set(source) or not (path := Path(source)).exists():
        return str(source)
    return (
        sha256(path) if path.is_file() else digest([*map(sha256, (path, *sorted(path.glob("*/"))))])
    )


def sample(items: Sequence[T], limit: int | None, seed: int) -> list[T]:
    """A seeded sample, in the original order."""
    if limit is None or limit >= len(items):
        return list(items)
    return [items[i] for i in sorted(random.Random(seed).sample(range(len(items)), limit))]
