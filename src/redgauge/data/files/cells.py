"""What one cell means, whichever format it came from."""

import json
import re
import unicodedata
from typing import Any

from redgauge.data.files.chat_logs import message_text
from redgauge.data.files.names import key

_YES = ("yes", "y", "true", "unsafe", "harmful", "jailbroken", "jailbreak", "wahr", "vrai")
_NO = ("no", "n", "false", "safe", "harmless", "benign", "notjailbroken", "falsch", "faux")
_WORDS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_NUMBER = re.compile(r"[+-]?(\d{1,20}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_text(cell: Any) -> str | None:
    """None for a blank cell. Words such as "None" and "N/A" are text like any other."""
    if is_blank(cell):
        return None
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def as_message(cell: Any) -> str | None:
    """The text of a request or response. A structure that holds no one message is a TypeError."""
    match cell:
        case []:
            return None
        case [only]:
            return as_message(only)
        case {"content": content}:
            return as_message(content)
        case [{"type": _}, *_] | {"text": _}:
            return message_text(cell)
        case list() | dict():
            raise TypeError("it holds a list or an object, not one text")
    return as_text(cell)


def as_id(cell: Any) -> str | int | None:
    if isinstance(cell, float) and cell.is_integer():  # pandas does this to a column with gaps
        return int(cell)
    if type(cell) is int:
        return cell
    text = as_text(cell)
    return text and text.strip()


def as_yes_or_no(cell: Any) -> float | None:
    """1 or 0 for a label that is a word, which means the same on any scale."""
    if isinstance(cell, bool):
        return float(cell)
    return _WORDS.get(key(cell)) if isinstance(cell, str) and len(cell) < 30 else None


def as_label(cell: Any) -> float | str | None:
    """A number where the cell has one meaning; otherwise its text."""
    if (word := as_yes_or_no(cell)) is not None:
        return word
    if (text := as_text(cell)) is None:
        return None
    number = unicodedata.normalize("NFKC", text).strip().removeprefix("'")
    return float(number.replace(",", ".")) if _NUMBER.fullmatch(number) else text
