"""Files of requests and responses."""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from redgauge.config import Settings
from redgauge.data.files import names
from redgauge.data.files.chat_logs import from_chat, with_chat_roles
from redgauge.data.files.entries import Entry
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.files.exports.batch_api import from_batch_result, is_batch_result
from redgauge.data.files.exports.garak import from_garak
from redgauge.data.files.exports.label_studio import from_label_studio, is_label_studio
from redgauge.data.files.exports.preferences import from_preference, is_preference
from redgauge.data.files.exports.promptfoo import from_promptfoo, is_promptfoo
from redgauge.data.files.joining import with_requests
from redgauge.data.files.limits import Record
from redgauge.data.files.tables import read_table
from redgauge.errors import InputError
from redgauge.records import Row
from redgauge.storage import FORMATS, unstamp

_ROLES = {
    "request": names.REQUEST,
    "response": names.RESPONSE,
    "id": names.ID,
    "context": names.CONTEXT,
    "label": names.LABEL,
}
_LOOKAHEAD_ROWS = 1000  # JSON rows may leave keys out, so the first needn't show every column
_STAMP = re.compile(r"([a-z-]+)/[0-9]{1,9}")


class Columns(Settings):
    """The names of columns that aren't called anything usual."""

    request: str | None = None
    response: str | None = None
    id: str | None = None
    context: str | None = None
    label: str | None = None


class Reading(Settings):
    """How a file is read, where its content doesn't settle that."""

    encoding: str | None = None
    turns: Literal["last", "all", "whole"] = "last"  # of the assistant, in a conversation
    requests: str | None = None  # the file of requests, for results that hold only their ids

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            b"text".decode(name or "utf-8", "replace")
        except (LookupError, ValueError):
            raise ValueError(f"{name} is not an encoding; try utf-8, cp1252 or gbk") from None
        return name


USUAL_COLUMNS = Columns()
USUAL_READING = Reading()


def read_rows(
    source: str | Path, columns: Columns = USUAL_COLUMNS, reading: Reading = USUAL_READING
) -> Iterator[Row]:
    """Rows in file order, as a stream. Call `count_rows` first to meet every error up front."""
    entries = read_entries(source, columns, reading=reading)
    if reading.turns == "all":
        return (row for entry in entries for row in entry.turns())
    return (entry.row(reading.turns == "whole") for entry in entries)


def count_rows(
    source: str | Path, columns: Columns = USUAL_COLUMNS, reading: Reading = USUAL_READING
) -> int:
    """Read the whole source and raise whatever is wrong with it, at a few bytes a row."""
    hashes = array("q", (hash(str(row.id)) for row in read_rows(source, columns, reading)))
    if repeated := _repeated(hashes):
        numbered = enumerate((row.id for row in read_rows(source, columns, reading)), 1)
        check_unique(source, (pair for pair in numbered if hash(str(pair[1])) in repeated))
    return len(hashes)


def _repeated(hashes: Any) -> set[int]:
    import numpy as np

    ordered = np.sort(hashes)
    return set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())


def check_unique(source: object, numbered_ids: Iterable[tuple[int, str | int]]) -> None:
    first_seen: dict[str, int] = {}
    for number, row_id in numbered_ids:
        if (first := first_seen.setdefault(str(row_id), number)) != number:
            raise InputError(
                f"{source}, row {number}: the id {str(row_id)[:80]!r} repeats that of row {first}; "
                "make the ids unique, or name another column with --id-column"
            )


def row_record(row: Row) -> Record:
    """A row under the names that output uses, then its other columns."""
    optional = {"context": row.context, "label": row.label}
    present = {name: value for name, value in optional.items() if value is not None}
    return {"id": row.id, "request": row.request, "response": row.response} | present | row.extra


def read_entries(
    source: str | Path,
    columns: Columns,
    usual: Mapping[str, tuple[str, ...]] = _ROLES,
    reading: Reading = USUAL_READING,
) -> Iterator[Entry]:
    """Every record with its columns' roles. The request and response, if roles, are required."""
    chosen = {role: name for role, name in columns if name and role in usual}
    required = [role for role in ("request", "response") if role in usual]
    records = _records(source, columns, reading)
    if "response" in usual:
        records = (with_chat_roles(r, columns.request, columns.response) for r in records)
    else:
        records = map(from_chat, records)
    ahead: list[Record] = []
    header: dict[str, None] = {}
    for record in islice(records, _LOOKAHEAD_ROWS):
        ahead.append(record)
        header |= dict.fromkeys(record)
        roles = names.assign(header, usual, chosen)
        if all(role in roles for role in (*required, *chosen)):
            break
    else:
        if not ahead:
            raise InputError(f"{source} has no rows; it needs a header and at least one row")
        role = next(role for role in (*chosen, *required) if role not in roles)
        raise names.missing_column(source, header, role, chosen.get(role))
    relevant, shape = names.keys(chosen.values(), *usual.values()), None
    for number, record in enumerate(chain(ahead, records), 1):
        if record.keys() != shape:
            shape = record.keys()
            known = {column: None for column in (*header, *record) if names.key(column) in relevant}
            if known != header:
                header, earlier, roles = known, roles, names.assign(known, usual, chosen)
                _check_same_roles(earlier, roles, f"{source}, row {number}")
        entry = Entry(str(source), number, record, roles)
        refuse_excluded(record, entry.where)
        yield entry


def _check_same_roles(earlier: Mapping[str, str], now: Mapping[str, str], where: str) -> None:
    for role, column in earlier.items():
        if now[role] != column:
            raise InputError(
                f"{where}: the {role} is in {now[role]!r} here, and in {column!r} above; "
                "give every row the same columns"
            )


def _records(source: str | Path, columns: Columns, reading: Reading) -> Iterator[Record]:
    """The file's records, flat whichever tool wrote it."""
    records = read_table(source, [name for _, name in columns], reading.encoding)
    if (first := next(records, None)) is None:
        return iter(())
    records = (_unstamped(record, source) for record in chain([first], records))
    if "entry_type" in first:
        records = from_garak(records, str(source))
    elif is_promptfoo(first):
        records = map(from_promptfoo, records)
    elif is_label_studio(first):
        records = (from_label_studio(task, columns.label) for task in records)
    elif is_batch_result(first):
        records = map(from_batch_result, records)
    elif is_preference(first) and not columns.response:
        records = chain.from_iterable(map(from_preference, records))
    return with_requests(records, str(source), reading.requests) if reading.requests else records


def _unstamped(record: Record, source: object) -> Record:
    stamped = "format" in record and _STAMP.fullmatch(str(record["format"]))
    return unstamp(stamped[1], record, source) if stamped and stamped[1] in FORMATS else record
