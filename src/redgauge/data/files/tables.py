"""The one way in for users' tables: any supported source, as a stream of records."""

import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from redgauge.data.files import arrow, names
from redgauge.data.files.delimited import csv_records
from redgauge.data.files.exports.inspect_logs import from_inspect_archive
from redgauge.data.files.json_tables import json_document, json_records, rows_at
from redgauge.data.files.limits import Record, check_unpacked, storable
from redgauge.data.files.text import TextFile, decode, open_bytes
from redgauge.errors import InputError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]*){0,2}")
_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx?|gz|eval|ya?ml)", re.I)
_JSON_NAME = re.compile(r".*\.(jsonl?|ndjson)(\.gz)?", re.I)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|\[\s*"[^\n]*",\s)')
_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_table(
    source: str | Path,
    expect: Iterable[str | None] = (),
    encoding: str | None = None,
    rows: str | None = None,
) -> Iterator[Record]:
    """Records under the source's own column names. Cells of CSV and xlsx files are text.

    `expect` adds to the usual column names, by which a header is told from a title above it.
    `rows` is the path to the list of rows: in a JSON document, or else in each row of the source.
    """
    known = names.USUAL | names.keys(expect)
    name = str(source)
    if rows is None:
        return storable(_source_records(name, known, encoding), name)
    document = read_document(source, encoding)
    holders = _source_records(name, known, encoding) if document is None else [document]
    return storable(rows_at(rows, holders, name, known), name)


def read_document(source: str | Path, encoding: str | None = None) -> Any:
    """All of a file that is one JSON document. For any other source, None."""
    if not os.path.isfile(source):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return None
    with open_bytes(Path(source)) as file:
        if file.read(4) in (_PARQUET, _ZIP, _OLD_EXCEL):
            return None
        text = decode(file, str(source), encoding)
        return json_document(text) if _is_json(text) else None


def read_bytes_table(data: bytes, name: str, encoding: str | None = None) -> Iterator[Record]:
    """`read_table` for a file in memory, such as a member of a zip."""
    return storable(_file_records(io.BytesIO(data), name, names.USUAL, encoding), name)


def _source_records(source: str, known: frozenset[str], encoding: str | None) -> Iterator[Record]:
    path = Path(source)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if not any((path / name).is_file() for name in ("state.json", "dataset_dict.json")):
            raise InputError(f"{path} is a folder that `datasets` did not save; name a file in it")
        with _reading(source, "a datasets folder"):
            yield from arrow.folder_records(path)
    elif _is_hub_id(source):
        with _reading(f"{source} is not a file here, and", "a data set on the Hub"):
            yield from arrow.hub_records(source)
    else:
        with open_bytes(path) as file:
            yield from _file_records(file, source, known, encoding)


def _is_hub_id(source: str) -> bool:
    """A mistyped path must not be sent to the Hub."""
    is_local = os.path.lexists(source.partition("/")[0])
    return bool(_HUB_ID.fullmatch(source)) and not _FILE_NAME.fullmatch(source) and not is_local


def _file_records(
    file: IO[bytes], name: str, known: frozenset[str], encoding: str | None
) -> Iterator[Record]:
    """The first bytes decide the format, since names are often wrong."""
    magic, size = file.read(4), file.seek(0, io.SEEK_END)
    if magic == _PARQUET:
        with _reading(name, "Parquet"):
            yield from arrow.parquet_records(file, name, size)
    elif magic == _ZIP:
        with _reading(name, "a workbook or an Inspect log"):
            yield from _zip_records(file, name, size, known)
    elif magic == _OLD_EXCEL:
        raise InputError(f"{name} is an old or encrypted Excel file; save it as plain xlsx or CSV")
    else:
        text = decode(file, name, encoding)
        yield from (json_records if _is_json(text) else csv_records)(text, known)


def _is_json(text: TextFile) -> bool:
    return bool(_JSON_NAME.fullmatch(text.name) or _JSON_START.match(text.head(4096)))


def _zip_records(file: IO[bytes], name: str, size: int, known: frozenset[str]) -> Iterator[Record]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename: member.file_size for member in archive.infolist()}
    check_unpacked(name, sum(members.values()), size)
    if "xl/workbook.xml" in members:
        from redgauge.data.files.workbooks import xlsx_records

        return xlsx_records(file, name, known)
    if members.keys() & {"header.json", "_journal/start.json"}:
        return from_inspect_archive(file, name)
    raise InputError(f"{name} is a zip, but not xlsx or an Inspect log; unpack it, or save as xlsx")


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    """Other libraries meet a damaged file with errors of every type. Ours is one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{name} cannot be read as {kind}: {cause}") from error
