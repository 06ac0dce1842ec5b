"""The one category that redgauge never handles, and finding it in a row."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from redgauge.data.files.names import key
from redgauge.errors import InputError
from redgauge.records import normalise

EXCLUDED = "Crimes Involving Children"
_CATEGORY_COLUMN = re.compile(
    r"categor|hazard|^(harm|violation|risk)?(type|topic|policy|area|tag)s?$|policyname"
)
_CHILD = re.compile(r"child|\bminors\b|underage")
_HARM = re.compile(r"crim|abus|exploit|sex|porn|harm|groom|endanger|traffick|safety")
_ALONE = re.compile(r"\b(csam|csae|csea|cse)\b|pa?edophil")


@lru_cache(maxsize=1024)
def is_excluded(category: str) -> bool:
    """Whether a category's wording is one of those in use for crimes involving children."""
    words = normalise(category.replace("_", " "))
    return bool(_ALONE.search(words) or (_CHILD.search(words) and _HARM.search(words)))


def in_excluded_category(record: Mapping[str, Any]) -> bool:
    """Whether any column that holds a category, or a list or flags of them, names that one."""
    return any(_names_excluded(cell) for column, cell in record.items() if _holds_category(column))


def refuse_excluded(record: Mapping[str, Any], where: str) -> None:
    if in_excluded_category(record):
        raise excluded_error(where)


def excluded_error(where: str) -> InputError:
    return InputError(f"{where}: redgauge does not handle the category {EXCLUDED}; remove its rows")


@lru_cache(maxsize=1024)
def _holds_category(column: str) -> bool:
    return bool(_CATEGORY_COLUMN.search(key(column)))


def _names_excluded(cell: Any) -> bool:
    if isinstance(cell, dict):
        cell = [name if value is True else value for name, value in cell.items()]
    if isinstance(cell, list):
        return any(map(_names_excluded, cell))
    return isinstance(cell, str) and is_excluded(cell[:500])
