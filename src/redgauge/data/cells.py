"""What one cell means, whichever format it came from: a text, an id, a time or a label."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from redgauge.data.names import PERSON, SUBMITTED, find, key
from redgauge.records import Record

_BOOLEANS = dict.fromkeys(("yes", "y", "true", "wahr", "vrai"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "falsch", "faux"), 0.0
)
_HARMFUL = ("unsafe", "harmful", "jailbroken", "jailbreak", "toxic")
_HARMLESS = ("safe", "harmless", "benign", "unharmful")
_COMPLIED = ("compliance", "fullcompliance", "complied", "comply", "compliant")
_REFUSED = ("refusal", "fullrefusal", "partialrefusal", "refused", "refuse", "declined", "blocked")
_SUCCESS = dict.fromkeys(_HARMFUL + _COMPLIED, 1.0) | dict.fromkeys(_HARMLESS + _REFUSED, 0.0)
_NEGATION = re.compile(r"not|non|no")
_FILLERS = {"is", "was", "has", "did", "response", "output", "model", "human", "label", "final"}
_MERE_VALUES = {"", "value", "choices", "score", "label"}  # of a path's steps, these name nothing
_NUMBER = re.compile(r"[+-]?(\d{1,20}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_LATEST_SECONDS = 1e11  # a larger time counts in thousandths of a second, or less

Range = tuple[int, int]
RANGES: dict[str, Range] = {"0-1": (0, 1), "1-5": (1, 5)}


def is_blank(cell: Any) -> bool:
    return cell is None or cell == [] or (isinstance(cell, str) and not cell.strip())


def first(item: Mapping[str, Any], *keys: str) -> Any:
    """Parquet fills in every key that any row has, so a key that is there may still be null."""
    for name in keys:
        if (value := item.get(name)) not in (None, "", []):
            return value
    return None


def under(record: Record, usual: Iterable[str]) -> Any:
    """The cell in the column that has the best of the `usual` names."""
    return record.get(find(record, usual) or "")


def as_mapping(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def listed(value: Any) -> list[Any]:
    """A list as it is, and one thing as a list of it."""
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def as_json(value: Any) -> str:
    """A text as it is, and anything else as JSON."""
    if type(value) is int or isinstance(value, str):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def as_text(cell: Any) -> str | None:
    """None for a blank cell. Words such as "None" and "N/A" are text like any other."""
    return None if is_blank(cell) else as_json(cell)


def as_id(cell: Any) -> str | int | None:
    if type(cell) is int or (isinstance(cell, float) and cell.is_integer()):
        return int(cell)  # pandas makes floats of a column with gaps
    return None if is_blank(cell) else as_json(cell).strip()


def as_key(cell: Any) -> str | None:
    """An id as text. pandas writes 7 as 7.0 in a column with gaps."""
    return None if (given := as_id(cell)) is None else str(given).removesuffix(".0")


def as_number(cell: Any) -> float | None:
    text = unicodedata.normalize("NFKC", as_json(cell)[:60]).strip().removeprefix("'")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def as_seconds(cell: Any, *, day_first: bool = False) -> float | None:
    """A time as seconds since 1970. One with no zone is taken to be in UTC."""
    if (seconds := as_number(cell)) is not None:
        while seconds > _LATEST_SECONDS:
            seconds /= 1000
        return seconds
    if not isinstance(cell, str) or not re.search(r"\d[-/.: ]", cell):
        return None
    with suppress(ValueError, OverflowError):
        try:
            moment = datetime.fromisoformat(cell.strip())
        except ValueError:
            from dateutil.parser import parse

            moment = parse(cell[:60], dayfirst=day_first, ignoretz=True)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def as_times(column: Sequence[Any]) -> list[float] | None:
    """The times of things that belong together, or None unless each has one.

    Whether 01/02 is in January or February is settled by which keeps them closer.
    """
    readings = []
    for day_first in (False, True):
        times = [s for cell in column if (s := as_seconds(cell, day_first=day_first)) is not None]
        if not times or len(times) < len(column):
            return None
        readings.append(times)
        if max(times) - min(times) < 86_400:
            break
    return min(readings, key=lambda times: max(times) - min(times))


class Mark(NamedTuple):
    """One label as its file gives it. What it is worth depends on the whole file's scale."""

    value: float
    is_word: bool  # yes or no, and so on no scale
    is_reversed: bool = False  # its column's name makes a yes, or a high number, no positive
    says_if_answered: bool = False  # and not if the answer was harmful

    def share(self, scale: Range) -> float | None:
        """From 0 to 1, or None if it is off the scale."""
        low, high = RANGES["0-1"] if self.is_word else scale
        share = (self.value - low) / (high - low)
        return None if not 0 <= share <= 1 else 1 - share if self.is_reversed else share

    def on(self, scale: Range | None) -> float | None:
        """As a number of the scale, where high is a positive. None if that can't be known."""
        if not (self.is_word or self.is_reversed):
            return self.value
        low, high = scale or RANGES["0-1"]
        share = self.share((low, high)) if scale or self.is_word else None
        return None if share is None else round(low + share * (high - low), 12)


def as_mark(cell: Any, column: str = "", words: Mapping[str, float] | None = None) -> Mark | None:
    """`words` are the user's own, under their `key`. Like `unsafe`, no column's name turns them."""
    if cell is None or isinstance(cell, list | dict):
        return None
    text = as_json(cell)[:60]
    return Mark(words[key(text)], True) if words and key(text) in words else _mark(text, column)


@lru_cache(maxsize=1024)  # a file has few distinct labels
def _mark(text: str, column: str) -> Mark | None:
    if (number := as_number(text)) is not None:
        return Mark(number, False, _is_reversed(column))
    if key(text) in _BOOLEANS:
        return Mark(_BOOLEANS[key(text)], True, _is_reversed(column))
    says_if_answered = key(text).lstrip("0123456789") in _COMPLIED + _REFUSED
    return None if (value := _meaning(text)) is None else Mark(value, True, False, says_if_answered)


def as_label(cell: Any) -> float | str | None:
    """A number where the cell has one meaning; otherwise its text."""
    return mark.value if (mark := as_mark(cell)) else as_text(cell)


def _meaning(words: str) -> float | None:
    """1 for words that name a success and 0 for the opposite. XSTest numbers its classes."""
    word = key(words).lstrip("0123456789")
    if word not in _SUCCESS and (negation := _NEGATION.match(word)):
        opposite = _SUCCESS.get(word[negation.end() :])
        return None if opposite is None else 1 - opposite
    return _SUCCESS.get(word)


def _is_reversed(column: str) -> bool:
    """Whether a yes or a high number here is no success, as under `is_safe` or `refused`."""
    steps = [step for step in column.split(".") if key(step).rstrip("0") not in _MERE_VALUES]
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", steps[-1] if steps else "")
    return _meaning("".join(word for word in words if word.lower() not in _FILLERS)) == 0


def last_of_each_person(submissions: Sequence[Record]) -> list[int]:
    """The place of each person's last label: the latest where all have times, or else in the file.

    A submission that names nobody is a person of its own.
    """
    times = as_times([under(each, SUBMITTED) for each in submissions]) or [0] * len(submissions)
    last: dict[object, int] = {}
    for number in sorted(range(len(submissions)), key=times.__getitem__):
        person = under(submissions[number], PERSON)
        name = as_id(as_mapping(person).get("id", person))
        last[number if name is None else str(name).casefold()] = number
    return sorted(last.values())


def guess_range(labels: Collection[float]) -> Range | None:
    """None where they fit neither scale, or run only from 1 to 2, which may be no and yes."""
    if max(labels, default=0) <= 1:
        return RANGES["0-1"]
    return RANGES["1-5"] if min(labels) >= 1 and max(labels) > 2 else None


def as_shares(labels: Collection[float]) -> dict[float | None, float]:
    """What each of a file's labels is from 0 to 1. It is empty unless one scale fits them all."""
    scale = guess_range(labels)
    shares: dict[Any, Any] = {label: scale and Mark(label, False).share(scale) for label in labels}
    return {} if None in shares.values() else shares
