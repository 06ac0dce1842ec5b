"""Parquet files, folders saved by `datasets`, and data sets on the Hub."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from redgauge.data.files import limits
from redgauge.data.files.limits import Record

_BATCH_ROWS = 32  # small, as a batch is unpacked before its rows can be measured


def parquet_records(file: IO[bytes], name: str, packed: int) -> Iterator[Record]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    # Sizes are read for each row group, because pyarrow aborts the whole process when it reads the
    # metadata of a damaged column.
    sizes = [
        table.metadata.row_group(index).total_byte_size for index in range(table.num_row_groups)
    ]
    limits.check_unpacked(name, sum(sizes), packed)
    # A repeated value is stored once, so every row of a batch may be as large as its whole group.
    rows = min(limits.FREE_UNPACKED_BYTES // max([1, *sizes]), _BATCH_ROWS)
    batches = table.iter_batches(max(rows, 1), use_threads=False)
    return _records(_measured(batches, name, packed), table.schema_arrow)


def _measured(batches: Iterable[Any], name: str, packed: int) -> Iterator[Any]:
    """The metadata counts a repeated value once, so the real size shows only while reading."""
    unpacked = 0
    for batch in batches:
        decoded = (c.dictionary_decode() if hasattr(c, "dictionary") else c for c in batch.columns)
        unpacked += sum(column.nbytes for column in decoded)
        limits.check_unpacked(name, unpacked, packed)
        yield batch


def folder_records(folder: Path) -> Iterator[Record]:
    from datasets import load_from_disk

    return _dataset_records(load_from_disk(str(folder.resolve())))


def hub_records(source: str) -> Iterator[Record]:
    """`owner/name`, `owner/name:split` or `owner/name:config:split`."""
    from datasets import load_dataset

    repository, *parts = source.split(":")
    config, split = ["", "", *parts][-2:]
    return _dataset_records(load_dataset(repository, config or None, split=split or None))


def _dataset_records(dataset: Any) -> Iterator[Record]:
    """Every split in turn. Where there are several, a column says which a row is from."""
    splits = dataset if isinstance(dataset, dict) else {"": dataset}
    for split, rows in splits.items():
        batches = rows.with_format("arrow").iter(_BATCH_ROWS)
        for record in _records(batches, rows.features.arrow_schema):
            yield {"split": split} | record if len(splits) > 1 else record


def _records(batches: Iterable[Any], schema: Any) -> Iterator[Record]:
    classes = _class_names(schema)
    for batch in batches:
        for record in batch.to_pylist():
            for column, names in classes.items():
                record[column] = names.get(record[column])
            yield record


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """A `ClassLabel` is stored as a position, and position 1 may well mean "safe"."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in stored.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict)
        and feature.get("_type") == "ClassLabel"
        and column in schema.names
    }
