"""Column flags that are paths: what each one finds becomes a column of that name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from redgauge.data.files import names
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.files.failures import failure_among
from redgauge.data.files.limits import Record
from redgauge.data.messages import read_messages
from redgauge.data.paths import JsonPath
from redgauge.errors import InputError


class PathColumns:
    def __init__(self, chosen: Mapping[str, str], source: str) -> None:
        """`chosen` has the user's name or path for each role."""
        self._source = source
        self._paths: dict[str, JsonPath] = {}
        for role, name in chosen.items():
            with suppress(InputError):  # it can still be a column's name
                self._paths[role] = JsonPath(name)

    def added(self, original: Record, records: Iterable[Record]) -> Iterator[Record]:
        """A path may lead into the row as its file has it, or into the records made of that row."""
        for record in records:
            names_the_response = False
            for role, path in self._paths.items():
                is_a_name = "." not in path.text and "[" not in path.text
                if record.get(path.text) is not None or (
                    is_a_name and names.find(record, [path.text])
                ):
                    continue
                found = self._follow(role, path, original)
                if role == "response" and found:
                    names_the_response = True
                    found |= {path.text: None} if record.get(names.UNSCORED_BECAUSE) else {}
                elif not found and record is not original:
                    found = self._follow(role, path, record)
                record = record | found
            yield record
            if names_the_response:  # the row's other records would only repeat it
                return

    def _follow(self, role: str, path: JsonPath, row: Record) -> Record:
        first = path.text.partition(".")[0].partition("[")[0]
        if first not in row and (column := names.find(row, [first])):  # in another case, say
            row = row | {first: row[column]}
        value, around = path.find(row), path.around(row)
        holders = [holder for holder in around if isinstance(holder, dict)]
        for holder in holders:
            for each in (holder, *(inner for inner in holder.values() if isinstance(inner, dict))):
                refuse_excluded(each, self._source)
        if role == "response" and (cause := failure_among(holders[1:])):
            return {path.text: None, names.UNSCORED_BECAUSE: cause}
        if role in ("request", "response") and path.last_key in ("content", "text"):
            value = _with_its_turn(value, around, role)
        is_null = isinstance(around[-1], dict) and path.last_key in around[-1]
        return {path.text: value} if value is not None or is_null else {}


def _with_its_turn(text: Any, around: list[Any], role: str) -> Any:
    """A path to a message's text keeps a reply's tool calls, and the turns before a request."""
    for depth, holder in reversed(list(enumerate(around))):
        if not (depth and isinstance(holder, dict) and "role" in holder):
            continue
        speaker = [message.role for message in read_messages(holder, "user") or []]
        if role == "response":
            return holder if speaker == ["assistant"] else text
        chat = around[depth - 1]
        roles = [message.role for message in read_messages(chat, "user") or []]
        if isinstance(chat, list) and speaker == ["user"] and len(roles) == len(chat):
            end = next(n for n, message in enumerate(chat, 1) if message is holder)
            if "assistant" in roles[:end] and "user" not in roles[end:]:
                return chat[:end]
    return text
