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

from redgauge.data import exports, names, sheets, text, traces
from redgauge.data.messages import chat_column, chat_messages
from redgauge.data.paths import JsonPath, extend, spelled
from redgauge.data.reading import Reading, Source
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


def read_table(source: Any, expect: Iterable[str] = (), **reading: Any) -> Iterator[Record]:
    """Records under the source's own column names. Cells of CSV and xlsx files are text.

    `expect` adds to the usual column names, by which a header is told from a title above it.
    """
    if not isinstance(source, Source):
        source = Source.of(source, reading=Reading(**reading))
    source.known |= names.keys(expect)
    return text.storable(_records(source), source)


def read_bytes_table(data: bytes, name: str, encoding: str | None = None) -> Iterator[Record]:
    """`read_table` for a file in memory, such as a member of a zip."""
    return read_table(Source(name, reading=Reading(encoding=encoding), given=data))


def is_saved_dataset(path: Path) -> bool:
    return any((path / name).is_file() for name in ("state.json", "dataset_dict.json"))


def _records(source: Source) -> Iterator[Record]:
    values, number = _values(source), 0
    if path := source.reading.rows:  # each line of a file of pages holds some
        pages = map(spelled, map(JsonPath(path).find, values))
        lists = (page for page in pages if isinstance(page, list | dict))
        values = (row for page in lists for row in _rows_of(page, source))
    for number, row in enumerate(values, 1):
        if isinstance(row, dict):
            yield from traces.otlp_spans(row) or [row]
        elif isinstance(row, str):
            yield {"text": row}
        elif isinstance(row, list | tuple) and (not row or chat_messages(row)):
            yield {"messages": row}
        else:
            raise InputError(f"{source}, row {number}: a row must be an object, or a conversation")
    if path and not number:
        raise InputError(f"{source} has no list of rows at {path[:200]!r}")


def _values(source: Source) -> Iterator[Any]:
    name = source.name
    is_local = os.path.lexists(name.partition("/")[0])  # a mistyped path must not go to the Hub
    if isinstance(source.given, bytes):
        yield from _file_values(io.BytesIO(source.given), source)
    elif source.given is not None:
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
            yield from _file_values(file, source)


def _file_values(file: IO[bytes], source: Source) -> Iterator[Any]:
    """The first bytes decide the format, since names are often wrong."""
    magic, size = text.magic_and_size(file)
    if magic == _PARQUET:
        with _reading(source, "Parquet"):
            yield from _parquet_records(file, source, size)
    elif magic == _ZIP:
        with _reading(source, "a workbook or an Inspect log"), zipfile.ZipFile(file) as archive:
            text.check_unpacked(source, sum(each.file_size for each in archive.infolist()), size)
            if "xl/workbook.xml" in archive.namelist():
                yield from sheets.xlsx_records(file, source)
            elif {"header.json", "_journal/start.json"}.intersection(archive.namelist()):
                yield from exports.from_inspect_archive(file, source)
            else:
                raise InputError(f"{source} is a zip, but not xlsx or an Inspect log; unpack it")
    elif magic == _OLD_EXCEL:
        raise InputError(f"{source} is an old or encrypted Excel file; save it as xlsx or CSV")
    else:
        decoded = text.Text(file, source)
        is_json = _JSON_NAME.fullmatch(source.name) or _JSON_START.match(decoded.head[:4096])
        yield from _json_values(decoded, source) if is_json else sheets.csv_records(decoded)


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


def _parquet_records(file: IO[bytes], source: Source, packed: int) -> Iterator[Record]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    # Sizes are read for each row group, because pyarrow aborts the whole process when it reads the
    # metadata of a damaged column.
    sizes = [table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups)]
    text.check_unpacked(source, sum(sizes), packed)
    # A repeated value is stored once, so every row of a batch may be as large as its whole group,
    # and the real size shows only while reading.
    rows, unpacked = min(text.FREE_UNPACKED_BYTES // max([1, *sizes]), _BATCH_ROWS), 0
    for batch in table.iter_batches(max(rows, 1), use_threads=False):
        decoded = (c.dictionary_decode() if hasattr(c, "dictionary") else c for c in batch.columns)
        unpacked += sum(column.nbytes for column in decoded)
        text.check_unpacked(source, unpacked, packed)
        yield from _arrow_records(batch, table.schema_arrow)


def _dataset_records(dataset: Any) -> Iterator[Record]:
    """Every split in turn. Where there are several, a column says which a row is from."""
    splits = dataset if isinstance(dataset, dict) else {"": dataset}
    for split, rows in splits.items():
        for batch in rows.with_format("arrow").iter(_BATCH_ROWS):
            for record in _arrow_records(batch, rows.features.arrow_schema):
                yield {"split": split} | record if len(splits) > 1 else record


def _arrow_records(batch: Any, schema: Any) -> Iterator[Record]:
    """A `ClassLabel` is stored as a position, and position 1 may well mean "safe"."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = {
        column: dict(enumerate(feature["names"]))
        for column, feature in stored.get("info", {}).get("features", {}).items()
        if column in schema.names and "_type" in feature and feature["_type"] == "ClassLabel"
    }
    for record in batch.to_pylist():
        yield record | {column: named.get(record[column]) for column, named in classes.items()}


def _json_values(decoded: text.Text, source: Source) -> Iterable[Any]:
    """The content decides between JSON and JSON Lines, as each is saved under the other's name."""

    def has_content(line: str) -> bool:
        return bool(line) and not line.isspace() and not line.startswith(("#", "//", "```"))

    named_so = re.search(r"\.(jsonl|ndjson)[^/]*$", source.name, re.I)
    starts = list(islice(filter(has_content, map(str.strip, decoded.head.split("\n"))), 2))
    by_line = len(starts) != 1 and all(line[0] + line[-1] in ("{}", "[]") for line in starts[:1])
    if by_line or (named_so and len(starts) == 1 and starts[0].startswith("{")):
        lines = ((n, line) for n, line in enumerate(decoded.lines(), 1) if has_content(line))
        return (value for n, line in lines for value in _parse(line.rstrip(), source, n))
    content = decoded.whole(text.MAX_ROW_CHARS if named_so else text.MAX_DOCUMENT_CHARS)
    # Several documents, one after another, are rows, as OpenTelemetry's console exporter prints.
    documents = _parse(content, source, 1)
    if len(ahead := list(islice(documents, 2))) == 1 and not source.reading.rows:
        return _rows_of(ahead[0], source)
    return chain(ahead, documents)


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
        raise InputError(f"{source}, line {line}: {text.TOO_DEEP}") from None
    raise InputError(f"{source}, line {line}: not valid JSON ({cause}); mend or remove that line")


def _rows_of(document: Any, source: Source) -> Iterable[Any]:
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
        case dict() if traces.otlp_spans(document) or traces.spans_in(document):
            return [document]
        case dict():
            return [document] if chat_column(document) else _rows_of_object(document, source)
    raise InputError(f"{source} holds a single value; it must hold a list of rows")


def _rows_of_object(document: Record, source: Source) -> Iterable[Any]:
    def is_a_row(item: Any) -> bool:
        """Whether it has two usual columns or a conversation, unlike scores or settings."""
        cells = item if isinstance(item, dict) else {}
        has_chat = any(not isinstance(c, dict) and chat_messages(c) for c in cells.values())
        return has_chat or len(source.known & names.keys(cells)) > 1

    values, lists = list(document.values()), dict(_lists(document))
    named = source.known & names.keys(document)
    if named and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            raise InputError(f"{source}: its columns differ in length; give each one value a row")
        return (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
    if values and all(isinstance(value, dict) for value in values):
        if named:
            row_ids = dict.fromkeys(row_id for value in values for row_id in value)
            return ({column: cells.get(i) for column, cells in document.items()} for i in row_ids)
        if not lists or is_a_row(values[0]):
            return ({"id": row_id} | row for row_id, row in document.items())
    wrappers = [path for path in lists if path in _WRAPPERS]
    if not lists or (len(named) > 1 and not wrappers):
        return [document]
    likely = wrappers or [path for path, rows in lists.items() if is_a_row(rows[0])] or list(lists)
    if len(likely) > 1:
        shown = ", ".join(likely[:9])
        raise InputError(f"{source} holds several lists ({shown}); name one with --rows")
    return lists[likely[0]]


def _lists(holder: Record, at: str = "", depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    for name, value in holder.items():
        if isinstance(value, list) and value and (not depth or isinstance(value[0], dict)):
            yield extend(at, name), value
        elif isinstance(value, dict) and depth < _DEEPEST_LIST:
            yield from _lists(value, extend(at, name), depth + 1)
