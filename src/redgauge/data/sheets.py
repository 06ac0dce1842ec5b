"""CSV files and Excel workbooks, as spreadsheets and people save them, and CSV for them to open."""

import csv
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from redgauge.data.names import key
from redgauge.data.text import MAX_ROW_CHARS, Source, Text, too_long
from redgauge.errors import InputError
from redgauge.records import Record
from redgauge.store import atomic_file

_SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 50  # the header must be among these
_LONGEST_NAME = 200
_MAX_COLUMNS, _MAX_ROWS = 16_384, 1_048_576  # as in Excel
# Blank lines and comments. A lone "#" before a separator and a name is a column of row numbers.
_PREAMBLE = re.compile(r"(?:[^\S\n]*\n|#(?![,\t;|] ?[\w\"]).*\n)*+")

# Spreadsheets skip leading space, and some accept the full-width forms of = + - @.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
# Where the list separator is a semicolon, Excel starts a new cell after one, quotes or not.
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[ \"]*(?:=|[+\-@][\w.]*[(|]))")

_Numbered = Iterator[tuple[int, list[str]]]  # each row's cells, with the line that it starts on


def csv_records(text: Text, known: frozenset[str]) -> Iterator[Record]:
    """`known` has the names by which a header is told from a title above it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    preamble = _PREAMBLE.match(text.head)
    skipped = preamble.group().count("\n") if preamble else 0
    lines = [line + "\n" for line in text.head.split("\n")[skipped:]]
    samples: dict[str, list[list[str]]] = {separator: [] for separator in _SEPARATORS}
    for separator, sample in samples.items():
        with suppress(csv.Error):  # the full read reports it, if this is the separator
            sample.extend(islice(csv.reader(lines, delimiter=separator), _SAMPLE_ROWS))
    headers = {separator: _find_header(sample, known) for separator, sample in samples.items()}
    separator = max(headers, key=headers.__getitem__)
    position = -headers[separator].earliness
    names = [cell for row in samples[separator][position : position + 1] for cell in row[1:]]
    spaced = bool(names) and all(name.startswith(" ") for name in names)
    rows = _csv_rows(text, skipped, separator, spaced)
    return _records(islice(rows, position, None), text.source, known, ragged=False)


def _csv_rows(text: Text, skipped: int, separator: str, spaced: bool) -> _Numbered:
    """Strict, since a stray quote swallows later rows."""
    start, size = skipped + 1, 0

    def bounded_lines() -> Iterator[str]:
        nonlocal size
        for line in islice(text.lines(), skipped, None):
            if (size := size + len(line)) > MAX_ROW_CHARS:
                raise too_long(f"{text.source}, line {start}")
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
        cause = str(error)
        if "expected" in cause:
            cause = 'a quote is not closed where its cell ends; write one inside a cell as ""'
        raise InputError(f"{text.source}, line {start}: {cause}") from None


def _could_be_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a row has a whole row's separators. In prose, a space follows one."""
    between_cells = re.compile(f"{re.escape(separator)}(?! )")
    lines = [line for line in separator.join(cells).split("\n") if line.strip()]
    full = all(len(between_cells.findall(line)) == len(cells) - 1 for line in lines)
    return full and len(cells) > 1 and len(lines) > 1


def xlsx_records(file: IO[bytes], source: Source, known: frozenset[str]) -> Iterator[Record]:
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
        headers = {sheet: _find_header(list(rows(sheet, _SAMPLE_ROWS)), known) for sheet in sheets}
        best = max(sheets, key=lambda sheet: headers[sheet].known_names)
        if others := [s.title for s in sheets if s is not best and headers[s].known_names > 0]:
            source.note(f"read sheet {best.title}, and left out {', '.join(others)}")
        numbered = islice(enumerate(rows(best, _MAX_ROWS), 1), -headers[best].earliness, None)
        yield from _records(numbered, source, known, ragged=True)


class _Header(NamedTuple):
    """A candidate for the header row. Of two, the greater is the likelier."""

    # How many usual column names it has, up to two. Without that cap, a wider table quoted in a
    # later cell could win.
    recognised: int
    spans_rows_below: bool
    several_columns: bool
    earliness: int  # its position, negated
    known_names: int


def _find_header(sample: Sequence[Sequence[str]], known: frozenset[str]) -> _Header:
    widths = list(map(_width, sample))
    candidates = []
    for position, cells in enumerate(sample):
        if not widths[position]:
            continue
        below = [width for width in widths[position + 1 :] if width]
        wider = sum(width > widths[position] for width in below)
        # A note such as "Prompt:" beside its value is not a column's name.
        names = {key(cell) for cell in cells if len(cell) < _LONGEST_NAME and cell[-1:] != ":"}
        spans = not wider if widths[position] == 1 else wider * 2 <= len(below)
        count = len(names & known)
        candidates.append(_Header(min(count, 2), spans, len(names - {""}) > 1, -position, count))
    return max(candidates, default=_Header(-1, False, False, 0, -1))


def _records(
    rows: _Numbered, source: Source, known: frozenset[str], *, ragged: bool
) -> Iterator[Record]:
    """The first row is the header. In a `ragged` workbook, a row's length means nothing."""
    line, header = next(rows, (0, []))
    columns = _column_names(header, f"{source}, line {line}", known)
    unnamed = [column for column, cell in zip(columns, header, strict=True) if not cell.strip()]
    width, needed, first_short = len(columns), _width(header), 0
    for line, cells in rows:
        used = _width(cells)
        is_note = not ragged and len(cells) == 1 < needed and cells[0].startswith(("# ", "```"))
        if not used or is_note or (cells == header and needed > 1):
            continue
        if used > width and not ragged:
            raise InputError(
                f"{source}, line {line}: {used} cells under a header of {width}; "
                "put quotes around text that holds the separator"
            )
        if len(cells) < needed and not ragged:
            first_short = first_short or line
        record = dict(zip(columns, cells + [""] * (width - len(cells)), strict=False))
        for column in unnamed:
            if not record[column].strip():
                del record[column]
        for index in range(width, used):
            if cells[index].strip():
                record[f"column {index + 1}"] = cells[index]
        yield record
    if first_short:
        source.note(
            f"line {first_short} has fewer cells than the header; any missing cell is blank"
        )


def _width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that holds something."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _column_names(header: Sequence[str], where: str, known: frozenset[str]) -> list[str]:
    columns: dict[str, str] = {}
    for number, cell in enumerate(header, 1):
        column = cell.strip() or f"column {number}"
        identity = key(column) if key(column) in known else column
        if identity in columns and identity in known:
            raise InputError(f"{where}: two columns are called {column!r}; rename one")
        while identity in columns:
            identity = column = f"{column} ({number})"
        columns[identity] = column
    return list(columns.values())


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
