"""Excel workbooks. Cells become the text that saving the sheet as CSV would give."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import IO, Any

import openpyxl
from openpyxl.utils.escape import unescape

from redgauge.data.files.headers import SAMPLE_ROWS, find_header, grid_records
from redgauge.data.files.limits import Record, warn_once

_LAST_ROW = 1_048_576


def xlsx_records(file: IO[bytes], name: str, known: frozenset[str]) -> Iterator[Record]:
    """The rows of the first sheet that has the most column names we know."""
    with warnings.catch_warnings(action="ignore"):  # about styles, which don't matter here
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        headers = {
            sheet: find_header(list(islice(_cells(sheet), SAMPLE_ROWS)), known) for sheet in sheets
        }
        best = max(sheets, key=lambda sheet: headers[sheet].known_names)
        if others := [s.title for s in sheets if s is not best and headers[s].known_names > 0]:
            warn_once(f"{name}: read sheet {best.title}, and left out {', '.join(others)}")
        rows = islice(enumerate(_cells(best), 1), headers[best].position, None)
        yield from grid_records(rows, name, known, ragged=True)


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers store a wrong size, which would hide rows
    for row in islice(sheet.iter_rows(values_only=True), _LAST_ROW):
        yield [_text(value) for value in row]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
