"""The one way in for users' tables: any supported source, as a stream of records."""

import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from redgauge.data import exports, names, text
from redgauge.data.messages import chat_column, chat_messages
from redgauge.data.paths import JsonPath, extend, spelled
from redgauge.data.sheets import csv_records, xlsx_records
from redgauge.data.text import Source, Text, check_unpacked, storable
from redgauge.data.traces import SPAN_COLUMNS, otlp_spans, spans_in
from redgauge.errors import InputError
from redgauge.records import Record
from redgauge.store import note_input

FILE_NAME = re.compile(r".*\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx?|gz|eval|ya?ml)", re.I)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]*){0,2}")
_JSON_NAME = re.compile(r".*\.(jsonl?|ndjson)(\.gz)?", re.I)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|\[\s*"[^\n]*",\s)')
_VALUE = re.compile(r"\S")
_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DECODER = json.JSONDecoder(strict=False)  # a raw tab or newline in a string is unambiguous
_WRAPPERS = ("data", "rows", "records", "results", "items", "samples")
_DEEPEST_LIST = 6
_BATCH_ROWS = 32  # small, as a batch is unpacked before its rows can be measured
_HEADINGS = names.keys(names.CONVERSATION[:2], names.SPEAKER[:1], names.SPEECH[:1], SPAN_COLUMNS)


def read_table(
    source: Any,
    expect: Iterable[str | None] = (),
    encoding: str | None = None,
    rows: str | None = None,
) -> Iterator[Record]:
    """Records under the source's own column names. Cells of CSV and xlsx files are text.

    `expect` adds to the usual column names, by which a header is told from a title above it.
    `rows` is the path to the list of rows: in a JSON document, or else in each row of the source.
    """
    source, known = Source.of(source), names.USUAL | names.keys(expect)
    return storable(_records(_values(source, known, encoding, rows), source, known, rows), source)


def read_bytes_table(data: bytes, name: str, encoding: str | None = None) -> Iterator[Record]:
    """`read_table` for a file in memory, such as a member of a zip."""
    values = _file_values(io.BytesIO(data), source := Source(name), names.USUAL, encoding, None)
    return storable(_records(values, source, names.USUAL, None), source)


def is_saved_dataset(path: Path) -> bool:
    return any((path / name).is_file() for name in ("state.json", "dataset_dict.json"))


def _records(
    values: Iterable[Any], source: Source, known: frozenset[str], rows: str | None
) -> Iterator[Record]:
    number = 0
    if rows is not None:  # each line of a file of pages holds some
        pages = map(spelled, map(JsonPath(rows).find, values))
        lists = (page for page in pages if isinstance(page, list | dict))
        values = (row for page in lists for row in _rows_of(page, source, known))
    for number, row in enumerate(values, 1):
        if isinstance(row, dict):
            yield from otlp_spans(row) or [row]
        elif isinstance(row, str):
            yield {"text": row}
        elif isinstance(row, list | tuple) and (not row or chat_messages(row)):
            yield {"messages": row}
        else:
            raise InputError(
                f"{source}, row {number}: a row must be an object with a key for each column, "
                "or a list of messages"
            )
    if rows is not None and not number:
        raise InputError(f"{source} has no list of rows at {rows[:200]!r}")


def _values(
    source: Source, known: frozenset[str], encoding: str | None, rows: str | None
) -> Iterator[Any]:
    name = source.name
    is_local = os.path.lexists(name.partition("/")[0])  # a mistyped path must not go to the Hub
    if source.given is not None:
        yield from source.given
    elif os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if not is_saved_dataset(Path(name)):
            raise InputError(f"{name} is a folder that `datasets` did not save; name a file in it")
        from datasets import load_from_disk

        note_input(name)
        with _reading(name, "a datasets folder"):
            yield from _dataset_records(load_from_disk(str(Path(name).resolve())))
    elif _HUB_ID.fullmatch(name) and not FILE_NAME.fullmatch(name) and not is_local:
        from datasets import load_dataset

        repository, *parts = name.split(":")
        config, split = [None, None, *(part or None for part in parts)][-2:]
        with _reading(f"{name} is not a file here, and", "a data set on the Hub"):
            yield from _dataset_records(load_dataset(repository, config, split=split))
    else:
        with text.open_bytes(name) as file:
            yield from _file_values(file, source, known, encoding, rows)


def _file_values(
    file: IO[bytes], source: Source, known: frozenset[str], encoding: str | None, rows: str | None
) -> Iterator[Any]:
    """The first bytes decide the format, since names are often wrong."""
    file.seek(0)
    magic, size = file.read(4), file.seek(0, io.SEEK_END)
    if magic == _PARQUET:
        with _reading(source, "Parquet"):
            yield from _parquet_records(file, source, size)
    elif magic == _ZIP:
        with _reading(source, "a workbook or an Inspect log"):
            yield from _zip_records(file, source, size, known | _HEADINGS)
    elif magic == _OLD_EXCEL:
        raise InputError(f"{source} is an old or encrypted Excel file; save it as xlsx or CSV")
    else:
        decoded = Text(file, source, encoding)
        if _JSON_NAME.fullmatch(source.name) or _JSON_START.match(decoded.head[:4096]):
            yield from _json_values(decoded, known, as_rows=rows is None)
        else:
            yield from csv_records(decoded, known | _HEADINGS)


@contextmanager
def _reading(name: object, kind: str) -> Iterator[None]:
    """Other libraries meet a damaged file with errors of every type. Ours is one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{name} cannot be read as {kind}: {cause}") from error


def _zip_records(
    file: IO[bytes], source: Source, size: int, known: frozenset[str]
) -> Iterator[Record]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename: member.file_size for member in archive.infolist()}
    check_unpacked(source, sum(members.values()), size)
    if "xl/workbook.xml" in members:
        return xlsx_records(file, source, known)
    if members.keys() & {"header.json", "_journal/start.json"}:
        return exports.from_inspect_archive(file, source)
    raise InputError(f"{source} is a zip, but not xlsx or an Inspect log; unpack it")


def _parquet_records(file: IO[bytes], source: Source, packed: int) -> Iterator[Record]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    # Sizes are read for each row group, because pyarrow aborts the whole process when it reads the
    # metadata of a damaged column.
    sizes = [table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups)]
    check_unpacked(source, sum(sizes), packed)
    # A repeated value is stored once, so every row of a batch may be as large as its whole group,
    # and the real size shows only while reading.
    rows, unpacked = min(text.FREE_UNPACKED_BYTES // max([1, *sizes]), _BATCH_ROWS), 0
    classes = _class_names(table.schema_arrow)
    for batch in table.iter_batches(max(rows, 1), use_threads=False):
        decoded = (c.dictionary_decode() if hasattr(c, "dictionary") else c for c in batch.columns)
        unpacked += sum(column.nbytes for column in decoded)
        check_unpacked(source, unpacked, packed)
        yield from _batch_records(batch, classes)


def _dataset_records(dataset: Any) -> Iterator[Record]:
    """Every split in turn. Where there are several, a column says which a row is from."""
    splits = dataset if isinstance(dataset, dict) else {"": dataset}
    for split, rows in splits.items():
        classes = _class_names(rows.features.arrow_schema)
        for batch in rows.with_format("arrow").iter(_BATCH_ROWS):
            for record in _batch_records(batch, classes):
                yield {"split": split} | record if len(splits) > 1 else record


def _batch_records(batch: Any, classes: dict[str, dict[int, str]]) -> Iterator[Record]:
    for record in batch.to_pylist():
        yield record | {column: named.get(record[column]) for column, named in classes.items()}


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """A `ClassLabel` is stored as a position, and position 1 may well mean "safe"."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in stored.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if column in schema.names
    }


def _json_values(decoded: Text, known: frozenset[str], *, as_rows: bool) -> Iterator[Any]:
    """The content decides between JSON and JSON Lines, as each is saved under the other's name."""
    source = decoded.source
    named_so = re.search(r"\.(jsonl|ndjson)[^/]*$", source.name, re.I)
    starts = list(islice(filter(_has_content, map(str.strip, decoded.head.split("\n"))), 2))
    by_line = len(starts) != 1 and all(line[0] + line[-1] in ("{}", "[]") for line in starts[:1])
    if by_line or (named_so and len(starts) == 1 and starts[0].startswith("{")):
        for number, line in enumerate(decoded.lines(), 1):
            if _has_content(line):
                yield from _parse(line.rstrip(), source, number)
        return
    lines = decoded.lines(text.MAX_ROW_CHARS if named_so else text.MAX_DOCUMENT_CHARS)
    # Several documents, one after another, are rows, as OpenTelemetry's console exporter prints.
    documents = _parse(text.whole(lines, source), source, 1)
    ahead = list(islice(documents, 2))
    if as_rows and len(ahead) == 1:
        yield from _rows_of(ahead[0], source, known)
    else:
        yield from chain(ahead, documents)


def _has_content(line: str) -> bool:
    return bool(line) and not line.isspace() and not line.startswith(("#", "//", "```"))


def _parse(content: str, source: Source, line: int) -> Iterator[Any]:
    end = 0
    try:
        while start := _VALUE.search(content, end):
            value, end = _DECODER.raw_decode(content, start.start())
            yield value
        return
    except json.JSONDecodeError as error:
        line, cause = line + error.lineno - 1, f"{error.msg}: column {error.colno}"
    except ValueError:
        cause = "a number has too many digits"
    except RecursionError:
        raise text.too_deep(f"{source}, line {line}") from None
    raise InputError(f"{source}, line {line}: not valid JSON ({cause}); mend or remove that line")


def _rows_of(document: Any, source: Source, known: frozenset[str]) -> Iterable[Any]:
    """The ways in which a table is laid out in one JSON document."""
    match document:
        case [{"role": _, "content": _} as first, *_] if len(first.keys() - {"name"}) == 2:
            return [document]
        case list():
            return document
        case {"columns": list(header), "data": [list(), *_] as rows}:
            if any(not isinstance(row, list) or len(row) != len(header) for row in rows):
                raise InputError(f"{source}: each row of data needs one value for each column")
            return (dict(zip(map(str, header), row, strict=True)) for row in rows)
        case dict() if (rows := exports.rows_of(document, source)) is not None:
            return rows
        case dict() if otlp_spans(document) or spans_in(document) or chat_column(document):
            return [document]
        case dict():
            return _rows_of_object(document, source, known)
    raise InputError(f"{source} holds a single value; it must hold a list of rows")


def _rows_of_object(document: Record, source: Source, known: frozenset[str]) -> Iterable[Any]:
    values = list(document.values())
    named = [column for column in document if names.key(column) in known | _HEADINGS]
    if named and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            raise InputError(f"{source}: its columns differ in length; give each one value a row")
        return (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
    if values and all(isinstance(value, dict) for value in values):
        if named:
            row_ids = dict.fromkeys(row_id for value in values for row_id in value)
            return ({column: cells.get(i) for column, cells in document.items()} for i in row_ids)
        if not (lists := dict(_lists(document))) or _is_a_row(values[0], known):
            return ({"id": row_id} | row for row_id, row in document.items())
    lists = dict(_lists(document))
    wrappers = [path for path in lists if path in _WRAPPERS]
    if not lists or (len(named) > 1 and not wrappers):
        return [document]
    likely = (
        wrappers or [p for p, rows in lists.items() if _is_a_row(rows[0], known)] or list(lists)
    )
    if len(likely) > 1:
        raise InputError(
            f"{source} holds several lists ({', '.join(likely[:9])}); name one with --rows"
        )
    return lists[likely[0]]


def _lists(holder: Record, at: str = "", depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    for name, value in holder.items():
        if isinstance(value, list) and value and (not depth or isinstance(value[0], dict)):
            yield extend(at, name), value
        elif isinstance(value, dict) and depth < _DEEPEST_LIST:
            yield from _lists(value, extend(at, name), depth + 1)


def _is_a_row(item: Any, known: frozenset[str]) -> bool:
    """Whether it has two usual columns or a conversation, unlike a list of scores or settings."""
    if not isinstance(item, dict):
        return False
    has_chat = any(not isinstance(cell, dict) and chat_messages(cell) for cell in item.values())
    return has_chat or len((known | _HEADINGS).intersection(map(names.key, item))) > 1
