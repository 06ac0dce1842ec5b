"""Bounds on what a file may hold, and making its values safe to store."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from redgauge.console import warn
from redgauge.errors import InputError

Record = dict[str, Any]

MAX_ROW_CHARS = 16_000_000
MAX_NESTING = 64
MAX_DOCUMENT_BYTES = 256_000_000  # for what can't be streamed: a .json file, a list of questions
FREE_UNPACKED_BYTES = 256_000_000  # beyond this size, the ratio below applies
MAX_UNPACKED_RATIO = 100

_SURROGATE = re.compile(r"[\ud800-\udfff]")


@cache
def warn_once(message: str) -> None:
    """A file is read twice, to check it and to use it. Its faults are worth saying once."""
    warn(message)


def row_too_long(where: str) -> InputError:
    return InputError(
        f"{where}: the row is over the limit of {MAX_ROW_CHARS:,} characters; "
        "shorten it, or look for a quote that is never closed"
    )


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: nested deeper than the limit of {MAX_NESTING} levels; flatten it")


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(FREE_UNPACKED_BYTES, packed * MAX_UNPACKED_RATIO):
        raise InputError(
            f"{name} unpacks to over {FREE_UNPACKED_BYTES // 10**6} MB and {MAX_UNPACKED_RATIO} "
            "times its size, which is the limit; if it is genuine, save it as plain CSV or JSONL"
        )


def storable(records: Iterable[Record], name: str) -> Iterator[Record]:
    """The records within the limits, holding only what strict JSON in UTF-8 can hold."""
    surrogates = size = number = 0

    def clean(value: Any, depth: int) -> Any:
        nonlocal surrogates, size
        if isinstance(value, str):
            size += len(value)
            if not value.isascii():
                value, count = _SURROGATE.subn("\ufffd", value)
                surrogates += count
            return value
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if depth >= MAX_NESTING:
            raise too_deep(f"{name}, row {number}")
        if isinstance(value, dict):
            return {clean(str(key), 0): clean(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [clean(item, depth + 1) for item in value]
        return clean(
            value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value), 0
        )

    for number, record in enumerate(records, 1):
        size = 0
        cleaned = clean(record, 0)
        if size > MAX_ROW_CHARS:
            raise row_too_long(f"{name}, row {number}")
        yield cleaned
    if surrogates:
        warn_once(f"{name}: replaced {surrogates} broken characters (lone surrogates) with U+FFFD")
