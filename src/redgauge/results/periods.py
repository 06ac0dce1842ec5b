"""Columns of times: `--by COLUMN:day`, and the order of periods."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from redgauge.errors import InputError

PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}

_DATE = re.compile(r"\d{4}[-/.]?W?\d\d?(?:[-/.]?\d\d?)?(?P<clock>[T ]\d\d:\d\d.*)?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_UNIX_TIME = re.compile(r"\d{9,19}(\.\d*)?")
# As in "week" or "iso_week_number", but not in "day_of_week" or "birthday".
_TIME_WORD = re.compile(r"(?<![a-z])(?<!of.)(date|day|week|month|quarter|year)(.?n\w*)?$", re.I)


def column_and_period(name: str) -> tuple[str, str | None]:
    column, _, period = name.rpartition(":")
    return (column, period) if column and period in PERIODS else (name, None)


def period_of(cell: Any, period: str, by: str) -> str | None:
    """Of an ISO 8601 or a Unix time, in UTC. Any other is refused: 03/04 is ambiguous."""
    if cell is None:
        return None
    if _UNIX_TIME.fullmatch(text := str(cell).strip()):
        seconds = float(text)
        while seconds > 1e11:  # it counts thousandths of a second, or less
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC).strftime(PERIODS[period])
    text = _YEAR_FIRST.sub(lambda date: "{}-{:0>2}-{:0>2}".format(*date.groups()), text)
    try:
        time = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        raise InputError(
            f"--by {by} cannot read {str(cell)[:40]!r} as a time; "
            "write it as 2026-03-04, 2026-03-04T09:30:00Z or a Unix time"
        ) from None
    return (time.astimezone(UTC) if time.tzinfo else time).strftime(PERIODS[period])


def are_instants(values: Collection[Any]) -> bool:
    """Whether all have a time of day."""
    dates = (_DATE.fullmatch(str(value)) for value in values if value is not None)
    return any(values) and all(date and date["clock"] for date in dates)


def are_periods(column: str, values: Collection[Any]) -> bool:
    """Dates and weeks in ISO's order are, as are names that differ only in a date, and anything
    numbered under a name such as "week"."""
    texts = [str(value) for value in values if value is not None]
    return len(texts) > 1 and (
        all(_DATE.fullmatch(text) and not text.isdecimal() for text in texts)
        or len({re.sub(r"\d{4}-\d\d-\d\d", "", text) for text in texts}) == 1
        or bool(_TIME_WORD.search(column) and all(re.search(r"\d", text) for text in texts))
    )


def natural(value: Any) -> tuple:
    """A key by which week 9 comes before week 10, and no value comes last."""
    parts = re.split(r"(\d{1,18})", str(value).casefold())
    return value is None, [int(part) if n % 2 else part for n, part in enumerate(parts)]
