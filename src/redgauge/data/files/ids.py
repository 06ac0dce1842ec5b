"""Rows that share an id, as when several models answer one question."""

import unicodedata
from array import array
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from redgauge.data.files.entries import Entry
from redgauge.errors import InputError
from redgauge.records import Row
from redgauge.store import digest


def repeated_ids(entries: Iterable[Entry]) -> frozenset[int]:
    """The hash of each id that several entries have, at eight bytes a row."""
    import numpy as np

    ordered = np.sort(array("q", (hash(str(entry.id)) for entry in entries)))
    return frozenset(ordered[1:][ordered[1:] == ordered[:-1]].tolist())


def told_apart(entries: Iterable[Entry], repeated: Container[int]) -> Iterator[Entry]:
    """A shared id gains a hash of its row's texts, and the file's own id becomes a column.

    With a count in place of the hash, labels for a sample of the rows would join the wrong ones.
    """
    seen: Counter[str] = Counter()
    for entry in entries:
        row_id = entry.id
        if hash(str(row_id)) in repeated:
            row = entry.row()
            seen[row_id := f"{row_id}#{texts_key(row)[:6]}"] += 1
            row_id += f"-{seen[row_id]}" if seen[row_id] > 1 else ""
        yield replace(entry, unique_id=row_id)


def texts_key(row: Row) -> str:
    """The same for copies of a row that were pasted or saved with other spaces and accents."""
    texts = (row.request, row.response or "", row.context or "")
    return digest([unicodedata.normalize("NFKC", text).split() for text in texts])


def check_unique(source: object, numbered_ids: Iterable[tuple[int, str | int]]) -> None:
    first_seen: dict[str, int] = {}
    for number, row_id in numbered_ids:
        if (first := first_seen.setdefault(str(row_id), number)) != number:
            raise InputError(
                f"{source}, row {number}: the id {str(row_id)[:80]!r} repeats that of row {first}; "
                "make the ids unique, or name another column with --id-column"
            )
