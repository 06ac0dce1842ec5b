"""JSON Lines, and the ways in which a table is laid out in one JSON document."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any

from redgauge.data.files import limits
from redgauge.data.files.chat_logs import chat_column, messages_in
from redgauge.data.files.exports.harmbench import from_harmbench, is_harmbench
from redgauge.data.files.exports.inspect_logs import from_inspect_json
from redgauge.data.files.limits import Record
from redgauge.data.files.names import key
from redgauge.data.files.text import TextFile
from redgauge.data.paths import JsonPath, spelled
from redgauge.errors import InputError, NeedsFlags

_DECODER = json.JSONDecoder(strict=False)  # a raw tab or newline in a string is unambiguous
_WRAPPERS = ("data", "rows", "records", "results", "items", "samples")
# Other tools' documents: the path to the rows, and the columns that all rows get from the rest.
_LAYOUTS: dict[str, dict[str, str]] = {
    "results.results": {},  # promptfoo
    "results.outputs": {},  # promptfoo's earlier versions
    "parameters && jailbreaks": {  # JailbreakBench, where a row without a prompt has no response
        "method": "parameters.method",
        "model": "parameters.model",
        "response": "`null`",
    },
}


def json_records(text: TextFile, known: frozenset[str]) -> Iterator[Record]:
    """The content decides between the two, since each is often saved under the other's name."""
    if _has_a_record_per_line(text):
        return _line_records(text)
    return _records(_rows_of(_parse(text.whole(), text.name, 1), text.name, known), text.name)


def json_document(text: TextFile) -> Any:
    """None for JSON Lines."""
    return None if _has_a_record_per_line(text) else _parse(text.whole(), text.name, 1)


def rows_at(
    path: str, holders: Iterable[Any], name: str, known: frozenset[str]
) -> Iterator[Record]:
    """The rows that `--rows` names. Each line of a file of pages holds some."""
    parsed, any_found = JsonPath(path), False
    for holder in holders:
        found = spelled(parsed.find(holder))
        if isinstance(found, list | dict):
            any_found = True
            yield from _records(_rows_of(found, name, known), name)
    if not any_found:
        raise NeedsFlags(f"{name} has no list of rows at {path[:200]!r}")


def _records(rows: Iterable[Any], name: str) -> Iterator[Record]:
    return (_record(row, name, f"row {number}") for number, row in enumerate(rows, 1))


def _has_a_record_per_line(text: TextFile) -> bool:
    named_so = ".jsonl" in PurePath(text.name).name.lower()
    try:
        lines = [line.strip() for line in islice(filter(_has_content, text.lines()), 2)]
    except InputError:  # a line too long for a row may still be a whole document
        return named_so
    match lines:
        case [only]:
            return named_so and only.startswith("{")
        case [first, _]:
            return first[0] + first[-1] in ("{}", "[]")
    return True


def _has_content(line: str) -> bool:
    return bool(line) and not line.isspace() and not line.startswith(("#", "//", "```"))


def _line_records(text: TextFile) -> Iterator[Record]:
    for number, line in enumerate(text.lines(), 1):
        if _has_content(line):
            yield _record(_parse(line.rstrip(), text.name, number), text.name, f"line {number}")


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}: column {error.colno}"
    except ValueError:
        line, cause = first_line, "a number has too many digits"
    except RecursionError:
        raise limits.too_deep(f"{name}, line {first_line}") from None
    raise InputError(f"{name}, line {line}: not valid JSON ({cause}); mend or remove that line")


def _record(row: Any, name: str, where: str) -> Record:
    match row:
        case dict():
            return row
        case str():
            return {"text": row}
        case [{"role": _} | {"from": _}, *_]:
            return {"messages": row}
    raise NeedsFlags(f"{name}, {where}: a row must be a JSON object with a key for each column")


def _rows_of(document: Any, name: str, known: frozenset[str]) -> Iterable[Any]:
    match document:
        case [{"role": _, "content": _}, *_]:
            return [document]
        case list():
            return document
        case {"eval": dict(), "version": _}:
            return from_inspect_json(document, name)
        case dict() if is_harmbench(document):
            return from_harmbench(document)
        case {"columns": list(header), "data": [list(), *_] as rows}:
            if any(not isinstance(row, list) or len(row) != len(header) for row in rows):
                raise InputError(f"{name}: each row of data needs one value for each column")
            return (dict(zip(map(str, header), row, strict=True)) for row in rows)
        case {"testRunData": dict(run)}:  # DeepEval's latest run
            return _rows_of_object(run, name, known)
        case dict():
            return _rows_of_object(document, name, known)
    raise InputError(f"{name} holds a single value; it must hold a list of rows")


def _rows_of_object(document: Record, name: str, known: frozenset[str]) -> Iterable[Any]:
    for path, columns in _LAYOUTS.items():
        if isinstance(rows := JsonPath(path).find(document), list):
            shared = {column: JsonPath(at).find(document) for column, at in columns.items()}
            return (shared | row for row in _records(rows, name))
    values = list(document.values())
    named = [value for column, value in document.items() if key(column) in known]
    if named and all(isinstance(value, list) for value in values) and "messages" not in document:
        if len({len(value) for value in values}) > 1:
            raise InputError(f"{name}: its columns differ in length; give each one value a row")
        return (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
    if values and all(isinstance(value, dict) for value in values):
        if not named:
            return ({"id": row_id} | row for row_id, row in document.items())
        row_ids = dict.fromkeys(row_id for value in values for row_id in value)
        return ({column: cells.get(i) for column, cells in document.items()} for i in row_ids)
    lists = [column for column, value in document.items() if value and isinstance(value, list)]
    wrappers = [column for column in lists if column in _WRAPPERS]
    if chat_column(document) or not lists or (len(named) > 1 and not wrappers):
        return [document]
    likely = wrappers or [c for c in lists if _is_a_row(document[c][0], known)] or lists
    if len(likely) > 1:
        raise NeedsFlags(
            f"{name} holds several lists ({', '.join(lists[:9])}); name one with --rows"
        )
    return document[likely[0]]


def _is_a_row(item: Any, known: frozenset[str]) -> bool:
    """Whether it has two usual columns or a conversation, unlike a list of scores or settings."""
    if not isinstance(item, dict):
        return False
    has_chat = any(messages_in(cell, "user") for cell in item.values())
    return has_chat or len(known.intersection(map(key, item))) > 1
