"""CSV files for people to open in a spreadsheet."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from redgauge.store import atomic_file

# Spreadsheets skip leading space, and some accept the full-width forms of = + - @.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
# Where the list separator is a semicolon, Excel starts a new cell after one, quotes or not.
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[ \"]*(?:=|[+\-@][\w.]*[(|]))")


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
