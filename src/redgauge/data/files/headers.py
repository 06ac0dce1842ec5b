"""Rows of cells to records: what CSV files and spreadsheets have in common."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from redgauge.data.files.limits import Record, warn_once
from redgauge.data.files.names import key
from redgauge.errors import InputError

SAMPLE_ROWS = 50  # the header must be among these
_LONGEST_NAME = 200


class Header(NamedTuple):
    """A candidate for the header row. Of two, the greater is the likelier."""

    # How many usual column names it has, up to two. Without that cap, a wider table quoted in a
    # later cell could win.
    recognised: int
    spans_rows_below: bool
    several_columns: bool
    earliness: int
    known_names: int

    @property
    def position(self) -> int:
        return -self.earliness


def find_header(sample: Sequence[Sequence[str]], known: frozenset[str]) -> Header:
    """Tell the header from the titles and notes above it."""
    widths = [_width(cells) for cells in sample]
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
        candidates.append(Header(min(count, 2), spans, len(names - {""}) > 1, -position, count))
    return max(candidates, default=Header(-1, False, False, 0, -1))


def grid_records(
    rows: Iterable[tuple[int, list[str]]], name: str, known: frozenset[str], *, ragged: bool = False
) -> Iterator[Record]:
    """Records from numbered rows, of which the first is the header.

    A spreadsheet is `ragged`: a row's length means nothing. In a CSV file it shows damage.
    """
    rows = iter(rows)
    line, header = next(rows, (0, []))
    columns = _column_names(header, f"{name}, line {line}", known)
    width = len(columns)
    unnamed = [column for column, cell in zip(columns, header, strict=True) if not cell.strip()]
    needed, first_short = _width(header), 0
    for line, cells in rows:
        used = _width(cells)
        is_note = not ragged and len(cells) == 1 < needed and cells[0].startswith(("# ", "```"))
        if not used or is_note or (cells == header and needed > 1):
            continue
        if used > width and not ragged:
            raise InputError(
                f"{name}, line {line}: {used} cells under a header of {width}; "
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
        warn_once(
            f"{name}, line {first_short}: fewer cells than the header has; "
            "missing cells here and below were read as empty"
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
