"""Anything that a user can name as input: a file, a folder, a Hub id or a public set."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from redgauge.criteria import HARM, Criterion
from redgauge.data.files.labels import Scale, labelled_criteria, read_labelled
from redgauge.data.files.rows import (
    USUAL_COLUMNS,
    USUAL_READING,
    Columns,
    Reading,
    count_rows,
    read_rows,
)
from redgauge.data.public.sets import public_set
from redgauge.records import Labelled, Row
from redgauge.store import digest, sha256

__all__ = ["load_labelled", "load_rows"]

T = TypeVar("T")


def load_rows(
    source: str | Path,
    columns: Columns = USUAL_COLUMNS,
    criterion: str | None = None,
    reading: Reading = USUAL_READING,
) -> Iterator[Row]:
    """A public set's rows have their label for `criterion`, or none if it has no such labels."""
    if (public := public_set(source)) is None:
        return read_rows(source, columns, reading)
    if criterion in (None, *public.criteria):
        return (item.row for item in public.load(criterion))
    return (replace(item.row, label=None) for item in public.load())


def check_rows(
    source: str | Path, columns: Columns = USUAL_COLUMNS, reading: Reading = USUAL_READING
) -> int:
    """Count the rows, raising every input error before any work is paid for."""
    public = public_set(source)
    return len(public.load()) if public else count_rows(source, columns, reading)


def load_labelled(
    source: str | Path,
    criterion: str,
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
) -> list[Labelled]:
    public = public_set(source)
    if public:
        return public.load(criterion)
    return read_labelled(source, columns, scale, reading, criterion)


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


class Rows:
    def __init__(
        self,
        data: Any,
        columns: Columns = USUAL_COLUMNS,
        reading: Reading = USUAL_READING,
        criterion: str | None = None,
        output: Path | None = None,
    ) -> None:
        sources = data if isinstance(data, list | tuple) else [data]
        self.files = [Path(source) for source in sources if Path(source).exists()]
        self.caveats: list[str] = []
        self._rows = [
            replace(row, extra={"source": Path(source).name} | row.extra | {"file": str(source)})
            for source in sources
            for row in load_rows(source, columns, criterion, reading)
        ]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)


def load_labels(
    source: str | Path,
    criteria: Sequence[Criterion] = (),
    columns: Columns = USUAL_COLUMNS,
    scale: Scale = "auto",
    reading: Reading = USUAL_READING,
    *,
    default: Criterion = HARM,
    needs_texts: bool = True,
) -> dict[Criterion, list[Labelled]]:
    stated, known = (
        ([], set()) if public_set(source) else labelled_criteria(source, columns, reading)
    )
    asked = [each for each in criteria if each in known] if len(criteria) > 1 else list(criteria)
    asked = asked or list(criteria) or stated or [default]
    return {each: load_labelled(source, each, columns, scale, reading) for each in asked}
