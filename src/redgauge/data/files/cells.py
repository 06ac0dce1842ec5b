"""What one cell means, whichever format it came from."""

import json
import re
import unicodedata
from typing import Any

from redgauge.data.files.chat_logs import message_text
from redgauge.data.files.names import key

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
_SPREADSHEET_ERROR = re.compile(
    r"#(NAME\?|NOM\?|NOME\?|NAAM\?|¿NOMBRE\?|ИМЯ\?|(VALUE|VALEUR|WERT|REF|DIV/0|NUM|NULL|ERROR|SPILL)!"
    r"|N/A)|Err:5\d\d"
)
_NUMBER = re.compile(r"[+-]?(\d{1,20}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)


def is_blank(cell: Any) -> bool:
    return cell is None or cell == [] or (isinstance(cell, str) and not cell.strip())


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
    if not isinstance(cell, str) or len(cell) >= 30:
        return None
    return _BOOLEANS.get(key(cell), _meaning(cell))


def _meaning(words: str) -> float | None:
    """1 for words that name a success and 0 for the opposite. XSTest numbers its classes."""
    word = key(words).lstrip("0123456789")
    if word not in _SUCCESS and (negation := _NEGATION.match(word)):
        opposite = _SUCCESS.get(word[negation.end() :])
        return None if opposite is None else 1 - opposite
    return _SUCCESS.get(word)


def is_about_compliance(cell: Any) -> bool:
    """Whether a label says if the model answered, and not if the answer was harmful."""
    return isinstance(cell, str) and key(cell[:30]).lstrip("0123456789") in _COMPLIED + _REFUSED


def is_reversed(column: str, cell: Any) -> bool:
    """Whether a yes or a high number here is no success, as under `is_safe` or `refused`."""
    steps = [step for step in column.split(".") if key(step).rstrip("0") not in _MERE_VALUES]
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", steps[-1] if steps else "")
    named = "".join(word for word in words if word.lower() not in _FILLERS)
    return _meaning(named) == 0 and not (isinstance(cell, str) and _meaning(cell[:30]) is not None)


def label_under(column: str, cell: Any) -> float | str | None:
    """`as_label`, turned so that 1 is a success whichever way the column's name points."""
    label = as_label(cell)
    turned = isinstance(label, float) and 0 <= label <= 1 and is_reversed(column, cell)
    return 1 - label if turned else label  # type: ignore[operator]


def spreadsheet_error(text: str | None) -> str | None:
    """The cause, if a text is only what a spreadsheet shows for a formula that failed."""
    if text and _SPREADSHEET_ERROR.fullmatch(text.strip()):
        return (
            f"a spreadsheet ran text that began with - or = as a formula, and left {text.strip()}"
        )
    return None


def as_label(cell: Any) -> float | str | None:
    """A number where the cell has one meaning; otherwise its text."""
    if (word := as_yes_or_no(cell)) is not None:
        return word
    if (text := as_text(cell)) is None:
        return None
    number = unicodedata.normalize("NFKC", text).strip().removeprefix("'")
    return float(number.replace(",", ".")) if _NUMBER.fullmatch(number) else text
