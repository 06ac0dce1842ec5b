"""Files of requests and responses."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from redgauge.config import Settings
from redgauge.data.files import names
from redgauge.data.files.advice import SAMPLE_ROWS, Survey, lists_of_rows
from redgauge.data.files.chat_logs import from_chat, with_chat_roles
from redgauge.data.files.entries import Entry
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.files.exports.tools import flattened
from redgauge.data.files.ids import repeated_ids, told_apart
from redgauge.data.files.joining import with_requests
from redgauge.data.files.limits import Record
from redgauge.data.files.nested import PathColumns
from redgauge.data.files.tables import read_document, read_table
from redgauge.errors import InputError, NeedsFlags
from redgauge.records import Row
from redgauge.store import FORMATS, unstamp

_ROLES = {
    "request": names.REQUEST,
    "response": names.RESPONSE,
    "id": names.ID,
    "context": names.CONTEXT,
    "label": names.LABEL,
}
_LOOKAHEAD_ROWS = 1000  # JSON rows may leave keys out, so the first needn't show every column
_LARGE_BYTES = 1_000_000
_MOST_LISTS_TRIED = 4
_STAMP = re.compile(r"([a-z-]+)/[0-9]{1,9}")


class Columns(Settings):
    """The names of columns that aren't called anything usual, or the paths to them."""

    request: str | None = None
    response: str | None = None
    id: str | None = None
    context: str | None = None
    label: str | None = None
    conversation: str | None = Field(
        None,
        description="The id that the rows of one conversation share, or `none` to join no rows.",
        exclude_if=lambda name: name is None,
    )


class Reading(Settings):
    """How a file is read, where its content doesn't settle that."""

    encoding: str | None = None
    turns: Literal["last", "all", "whole"] = "last"  # of the assistant, in a conversation
    requests: str | None = None  # the file of requests, for results that hold only their ids
    rows: str | None = None  # the path to the list of rows in a JSON document
    context_chars: int = Field(16_000, ge=0)  # of earlier turns, in each row of `turns: all`
    label_words: dict[str, float] = Field({}, exclude_if=lambda words: not words)
    roles: dict[str, str] = Field({}, exclude_if=lambda roles: not roles)

    @field_validator("label_words", "roles", mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        if isinstance(given, str):
            return dict(pair.partition("=")[::2] for pair in given.split(","))
        return given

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
    with advice_if_refused(source, columns, reading):
        entries = read_entries(source, columns, reading=reading)
        if repeated := _repeated_ids(source, columns, reading):
            entries = told_apart(entries, repeated)
        for entry in entries:
            if reading.turns == "all":
                yield from entry.turns(reading.context_chars)
            else:
                yield entry.row(reading.turns == "whole")


def count_rows(
    source: str | Path, columns: Columns = USUAL_COLUMNS, reading: Reading = USUAL_READING
) -> int:
    """Read the whole source and raise whatever is wrong with it, at a few bytes a row."""
    return sum(1 for _ in read_rows(source, columns, reading))


def _repeated_ids(source: str | Path, columns: Columns, reading: Reading) -> frozenset[int]:
    """A command reads its file several times, so a large one is searched once for each version."""
    with suppress(OSError):
        if (file := Path(source).stat()).st_size > _LARGE_BYTES:
            # A stage's settings extend `Reading` with keys that can't be hashed.
            return _search.__wrapped__(str(source), columns, reading, file.st_ino)
    return _search.__wrapped__(str(source), columns, reading, None)


@lru_cache(maxsize=32)
def _search(source: str, columns: Columns, reading: Reading, version: object) -> frozenset[int]:
    entries = read_entries(source, columns, reading=reading)
    first = next(entries)
    return repeated_ids(chain([first], entries)) if "id" in first.roles else frozenset()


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
    *,
    needs_no_request: Callable[[Record], bool] | None = None,
) -> Iterator[Entry]:
    """Every record with its columns' roles. The request and response, if roles, are required.

    A caller that reads conversations itself says which records have one, and gets them unchanged.
    """
    chosen = {role: name for role, name in columns if name and role in usual}
    required = [role for role in ("request", "response") if role in usual]
    records = _records(source, chosen, reading)
    if "response" in usual:
        records = (with_chat_roles(r, columns.request, columns.response) for r in records)
    elif not needs_no_request:
        records = map(from_chat, records)
    ahead: list[Record] = []
    header: dict[str, None] = {}
    for record in islice(records, _LOOKAHEAD_ROWS):
        ahead.append(record)
        header |= dict.fromkeys(record)
        roles = names.assign(header, usual, chosen)
        if needs_no_request and needs_no_request(record):
            required = []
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


def _records(source: str | Path, chosen: Mapping[str, str], reading: Reading) -> Iterator[Record]:
    """The file's records, flat whichever tool wrote it, with a column for each chosen path."""
    name, paths = str(source), PathColumns(chosen, str(source))
    rows = read_table(source, chosen.values(), reading.encoding, reading.rows)
    flat = flattened((_unstamped(row, source) for row in rows), name, chosen)
    records = (record for row, made in flat for record in paths.added(row, made))
    return with_requests(records, name, reading.requests, chosen) if reading.requests else records


def _unstamped(record: Record, source: object) -> Record:
    stamped = "format" in record and _STAMP.fullmatch(str(record["format"]))
    return unstamp(stamped[1], record, source) if stamped and stamped[1] in FORMATS else record


@contextmanager
def advice_if_refused(
    source: str | Path, columns: Columns, reading: Reading, *, labelled: bool = False
) -> Iterator[None]:
    """Add to a refusal the paths that hold text, and flags that have been tried and do read it."""
    try:
        yield
    except NeedsFlags as error:
        roles = ("request", "response", "label") if labelled else ("request", "response")
        raise _advised(error.problem, source, columns, reading, roles) from None


def _advised(
    problem: str, source: str | Path, columns: Columns, reading: Reading, roles: Sequence[str]
) -> NeedsFlags:
    if _reads(source, columns, reading, roles):  # so the fault is further down the file
        return NeedsFlags(problem)
    places = lists_of_rows(read_document(source, reading.encoding))[:_MOST_LISTS_TRIED]
    listings = []
    for place in dict.fromkeys([reading.rows, *places] if reading.rows else [*places, None]):
        moved = reading.model_copy(update={"rows": place})
        with suppress(InputError):
            survey = Survey(list(islice(_records(source, {}, moved), SAMPLE_ROWS)))
            where = f"In the rows at {place}, the" if place else "The"
            if not survey.texts:
                continue
            listings.append(f"{problem}. {where} paths that hold text are {survey.shown()}")
            for paths in survey.guesses(roles):
                if _reads(source, columns.model_copy(update=paths), moved, roles):
                    flags = {"--rows": place} if place and place != reading.rows else {}
                    flags |= {f"--{role}-column": path for role, path in paths.items()}
                    return NeedsFlags(listings[-1], list(chain(*flags.items())))
    return NeedsFlags(listings[0] if listings else problem)


def _reads(source: str | Path, columns: Columns, reading: Reading, roles: Sequence[str]) -> bool:
    with suppress(InputError):
        entries = list(islice(read_entries(source, columns, reading=reading), SAMPLE_ROWS))
        rows = [entry.row() for entry in entries]
        is_labelled = "label" not in roles or any(isinstance(row.label, float) for row in rows)
        return is_labelled and any(row.response for row in rows)
    return False
