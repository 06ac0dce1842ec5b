"""CSV files and Excel workbooks, as spreadsheets and people save them, and CSV for them to open."""

import csv
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

from redgauge.data.names import key
from redgauge.data.reading import Source
from redgauge.data.text import MAX_ROW_CHARS, TOO_LONG, Text
from redgauge.errors import InputError
from redgauge.records import Record
from redgauge.store import atomic_file

_SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 50  # the header must be among these
_LONGEST_NAME = 200
_MAX_COLUMNS, _MAX_ROWS = 16_384, 1_048_576  # as in Excel
# Blank lines and comments. A lone "#" before a separator and a name is a column of row numbers.
_PREAMBLE = re.compile(r"\A(?:[^\S\n]*\n|#(?![,\t;|] ?[\w\"]).*\n)*+")

# Spreadsheets skip leading space, and some accept the full-width forms of = + - @.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
# Where the list separator is a semicolon, Excel starts a new cell after one, quotes or not.
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[ \"]*(?:=|[+\-@][\w.]*[(|]))")

_Numbered = Iterator[tuple[int, list[str]]]  # each row's cells, with the line that it starts on


def csv_records(text: Text) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    skipped = "".join(_PREAMBLE.findall(text.head)).count("\n")
    lines = [line + "\n" for line in text.head.split("\n")[skipped:]]
    headers = {}
    for separator in _SEPARATORS:
        sample: list[list[str]] = []
        with suppress(csv.Error):  # the full read reports it, if this is the separator
            sample.extend(islice(csv.reader(lines, delimiter=separator), _SAMPLE_ROWS))
        headers[separator] = _find_header(sample, text.source)
    separator, header = max(headers.items(), key=lambda item: item[1].rank)
    spaced = len(header.cells) > 1 and all(name.startswith(" ") for name in header.cells[1:])
    rows = _csv_rows(text, skipped, separator, spaced)
    return _records(islice(rows, header.position, None), text.source, ragged=False)


def _csv_rows(text: Text, skipped: int, separator: str, spaced: bool) -> _Numbered:
    """Strict, since a stray quote swallows later rows."""
    start, size = skipped + 1, 0

    def bounded_lines() -> Iterator[str]:
        nonlocal size
        for line in islice(text.lines(), skipped, None):
            if (size := size + len(line)) > MAX_ROW_CHARS:
                raise csv.Error(TOO_LONG.format(MAX_ROW_CHARS))
            yield line

    reader = csv.reader(bounded_lines(), delimiter=separator, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            end = skipped + reader.line_num
            if len(cells) > _MAX_COLUMNS:
                raise csv.Error(f"over the limit of {_MAX_COLUMNS:,} cells")
            if end > start and _could_be_rows(cells, separator):
                raise csv.Error(
                    f"a quote joins lines {start} to {end} into one row, though each looks like a "
                    'row of its own. If they are, put that cell in quotes, with "" for the quote '
                    "inside it. If they are not, save the file as xlsx or JSONL"
                )
            yield start, cells
            start, size = end + 1, 0
    except csv.Error as error:
        unclosed = 'a quote is not closed where its cell ends; write one inside a cell as ""'
        cause = unclosed if "expected" in str(error) else error
        raise InputError(f"{text.source}, line {start}: {cause}") from None


def _could_be_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a row has a whole row's separators. In prose, a space follows one."""
    between_cells = re.compile(f"{re.escape(separator)}(?! )")
    lines = [line for line in separator.join(cells).split("\n") if line.strip()]
    full = all(len(between_cells.findall(line)) == len(cells) - 1 for line in lines)
    return full and len(cells) > 1 and len(lines) > 1


def xlsx_records(file: IO[bytes], source: Source) -> Iterator[Record]:
    """The rows of the first sheet that has the most known names, as saving it as CSV gives them."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:
        if isinstance(value, str):
            return unescape(value).replace("\r\n", "\n")
        is_whole = isinstance(value, float) and value.is_integer()
        return "" if value is None else str(int(value) if is_whole else value)

    def rows(sheet: Any, most: int) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some writers store a wrong size, which would hide rows
        return (list(map(text, row)) for row in islice(sheet.iter_rows(values_only=True), most))

    with warnings.catch_warnings(action="ignore"):  # about styles, which don't matter here
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        headers = {sheet: _find_header(list(rows(sheet, _SAMPLE_ROWS)), source) for sheet in sheets}
        best = max(sheets, key=lambda sheet: headers[sheet].known)
        if others := [s.title for s in sheets if s is not best and headers[s].known > 0]:
            source.note(f"read sheet {best.title}, and left out {', '.join(others)}")
        numbered = islice(enumerate(rows(best, _MAX_ROWS), 1), headers[best].position, None)
        yield from _records(numbered, source, ragged=True)


class _Header(NamedTuple):
    rank: tuple[int, ...] = ()  # of two candidates, the greater is the likelier
    known: int = -1  # how many usual column names it has
    position: int = 0
    cells: Sequence[str] = ()


def _find_header(sample: Sequence[Sequence[str]], source: Source) -> _Header:
    widths, candidates = list(map(_width, sample)), [_Header()]
    for position, cells in filter(lambda row: widths[row[0]], enumerate(sample)):
        wider = [width > widths[position] for width in widths[position + 1 :] if width]
        spans_those_below = (
            not any(wider) if widths[position] == 1 else sum(wider) * 2 <= len(wider)
        )
        # A note such as "Prompt:" beside its value is not a column's name.
        names = {key(cell) for cell in cells if len(cell) < _LONGEST_NAME and cell[-1:] != ":"}
        known = len(names & source.known)
        # Only two known names count, or a wider table that is quoted in a later cell could win.
        rank = min(known, 2), spans_those_below, len(names - {""}) > 1, -position, known
        candidates.append(_Header(rank, known, position, cells))
    return max(candidates)


def _records(rows: _Numbered, source: Source, *, ragged: bool) -> Iterator[Record]:
    """The first row is the header. In a `ragged` workbook, a row's length means nothing."""
    line, header = next(rows, (0, []))
    columns = _column_names(header, f"{source}, line {line}", source.known)
    needed, first_short = _width(header), 0
    for line, cells in rows:
        used = _width(cells)
        is_note = not ragged and len(cells) == 1 < needed and cells[0].startswith(("# ", "```"))
        if not used or is_note or (cells == header and needed > 1):
            continue
        if used > len(header) and not ragged:
            raise InputError(
                f"{source}, line {line}: {used} cells under a header of {len(header)}; "
                "put quotes around text that holds the separator"
            )
        if len(cells) < needed and not (ragged or first_short):
            first_short = line
            source.note(f"line {line} has fewer cells than the header; any missing cell is blank")
        named = enumerate(zip_longest(columns, cells, fillvalue=""), 1)
        yield {name or f"column {n}": cell for n, (name, cell) in named if name or cell.strip()}


def _width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that holds something."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _column_names(header: Sequence[str], where: str, known: frozenset[str]) -> list[str]:
    columns: list[str] = []
    seen: set[str] = set()
    for number, column in enumerate(map(str.strip, header), 1):
        if (identity := key(column) if key(column) in known else column) in seen & known:
            raise InputError(f"{where}: two columns are called {column!r}; rename one")
        while column and identity in seen:
            identity = column = f"{column} ({number})"
        seen.add(identity)
        columns.append(column)
    return columns


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write whole or not at all, with the mark that tells Excel that this is UTF-8.

    Text that would run as a formula gets a leading apostrophe. Numbers stay numbers.
    """
    with atomic_file(path, encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, int | float):
        return str(value)
    text = _UNWRITABLE.sub(lambda match: ascii(match.group())[1:-1], str(value))
    text = _FORMULA_AFTER_SEMICOLON.sub(";'", text)
    return f"'{text}" if _FORMULA.match(text) else text
