"""A report's CSV tables, in a folder that may hold the user's own categories.csv or groups.csv."""

from collections.abc import Sequence
from pathlib import Path

from redgauge.console import warn
from redgauge.data.files.csv_writer import write_csv
from redgauge.results.old.rates import Record

_OWN_COLUMNS = b"asr_low", b"rate_low", b"target_queries"  # each table has one of these


def write_table(path: Path, rows: Sequence[Record]) -> None:
    """Replace an earlier report's table, or remove it if there are no rows for it now."""
    if path.exists() and not _is_a_table(path):
        if rows:
            warn(f"{path} is not from a report, so it was kept; move it to get that table")
    elif rows:
        write_csv(path, list(rows[0]), (list(row.values()) for row in rows))
    else:
        path.unlink(missing_ok=True)


def _is_a_table(path: Path) -> bool:
    header = path.read_bytes().partition(b"\n")[0] if path.is_file() else b""
    return any(column in header for column in _OWN_COLUMNS)
