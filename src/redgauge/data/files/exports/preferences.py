"""Preference pairs: one record with a chosen and a rejected response becomes two."""

import re
from collections.abc import Iterator
from typing import Any

from redgauge.data.files import cells, names
from redgauge.data.files.limits import Record

_SIDES = {
    side: (side, f"{side}_response", f"response_{side}", f"{side}_completion")
    for side in ("chosen", "rejected")
}
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")  # as in Anthropic's HH-RLHF


def is_preference(record: Record) -> bool:
    paired = all(names.find(record, usual) for usual in _SIDES.values())
    return paired and not names.find(record, names.RESPONSE)


def from_preference(record: Record) -> Iterator[Record]:
    columns = {side: names.find(record, usual) for side, usual in _SIDES.items()}
    shared = {column: value for column, value in record.items() if column not in columns.values()}
    id_column = names.find(shared, names.ID)
    for side, column in columns.items():
        own = {"response": _as_chat(record.get(column or "")), "preference": side}
        if id_column and (pair_id := cells.as_id(shared[id_column])) is not None:
            own[id_column] = f"{pair_id}/{side}"
        yield shared | own


def _as_chat(cell: Any) -> Any:
    if not isinstance(cell, str) or not (first := _SPEAKER.match(cell)) or first[1] != "Human":
        return cell
    _, *pieces = _SPEAKER.split(cell)
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": speaker, "content": text} for speaker, text in pairs]
