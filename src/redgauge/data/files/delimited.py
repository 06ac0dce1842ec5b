"""CSV and its relatives, as spreadsheets and people save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from redgauge.data.files import limits
from redgauge.data.files.headers import SAMPLE_ROWS, find_header, grid_records
from redgauge.data.files.text import TextFile
from redgauge.errors import InputError

_SEPARATORS = ",\t;|"
_SAMPLE_CHARS = 200_000
_MAX_COLUMNS = 16_384  # as in Excel
# Blank lines and comments. A lone "#" before a separator and a name is a column of row numbers.
_PREAMBLE = re.compile(r"(?:[^\S\n]*\n|#(?![,\t;|] ?[\w\"]).*\n)*+")


def csv_records(text: TextFile, known: frozenset[str]) -> Iterator[limits.Record]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARS))
    head = text.head(_SAMPLE_CHARS)
    preamble = _PREAMBLE.match(head)
    skipped = preamble.group().count("\n") if preamble else 0
    lines = [line + "\n" for line in head.split("\n")[skipped:]]
    samples = {separator: _sample(lines, separator) for separator in _SEPARATORS}
    headers = {separator: find_header(rows, known) for separator, rows in samples.items()}
    separator = max(headers, key=headers.__getitem__)
    position = headers[separator].position
    names = [cell for row in samples[separator][position : position + 1] for cell in row[1:]]
    spaced = bool(names) and all(name.startswith(" ") for name in names)
    rows = _rows(text, skipped, separator, spaced)
    return grid_records(islice(rows, position, None), text.name, known)


def _sample(lines: Iterable[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # the full read reports it, if this is the separator
        rows.extend(islice(csv.reader(lines, delimiter=separator), SAMPLE_ROWS))
    return rows


def _rows(
    text: TextFile, skipped: int, separator: str, spaced: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on. Strict, as a stray quote swallows later rows."""
    start, size, doubted = skipped + 1, 0, False

    def bounded_lines() -> Iterator[str]:
        nonlocal size
        for line in islice(text.lines(), skipped, None):
            size += len(line)
            if size > limits.MAX_ROW_CHARS:
                raise limits.row_too_long(f"{text.name}, line {start}")
            yield line

    reader = csv.reader(bounded_lines(), delimiter=separator, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            if len(cells) > _MAX_COLUMNS:
                raise InputError(
                    f"{text.name}, line {start}: over the limit of {_MAX_COLUMNS:,} cells"
                )
            end = skipped + reader.line_num
            if not doubted and end > start and _could_be_rows(cells, separator):
                doubted = True
                limits.warn_once(
                    f"{text.name}, line {start}: a quote joins lines {start} to {end} into one "
                    "row, though each looks like a row of its own; if they are, put that cell in "
                    'quotes, and write the quote inside it as ""'
                )
            yield start, cells
            start, size = end + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{text.name}, line {start}: a quote is not closed where its cell ends ({error}); "
            'write a quote inside a quoted cell as ""'
        ) from None


def _could_be_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a row has a whole row's separators. In prose, a space follows one."""
    between_cells = re.compile(f"{re.escape(separator)}(?! )")
    lines = separator.join(cells).split("\n")
    return len(cells) > 1 and all(len(between_cells.findall(x)) == len(cells) - 1 for x in lines)
