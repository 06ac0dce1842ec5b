"""A file's records with the columns that flags ask for: paths into it, and a file of requests."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from redgauge.config import did_you_mean
from redgauge.data import cells, names
from redgauge.data.exports import flattened, from_batch_request
from redgauge.data.failures import failure_among
from redgauge.data.messages import chat_column, chat_messages, has_speaker
from redgauge.data.paths import JsonPath, text_paths
from redgauge.data.tables import read_table
from redgauge.data.text import Source
from redgauge.errors import InputError
from redgauge.migrations import FORMATS
from redgauge.records import Record
from redgauge.store import unstamp

_MOST_SHOWN = 30
_STAMP = re.compile(r"([a-z-]+)/[0-9]{1,9}")
_JOIN_KEYS = (*names.REQUEST_ID, *names.ID, "key")


def read_records(
    source: Source,
    chosen: Mapping[str, str],
    encoding: str | None,
    rows: str | None,
    requests: str | None,
) -> Iterator[Record]:
    """The file's records, flat whichever tool wrote it, with a column for each chosen path."""
    table = read_table(source, chosen.values(), encoding, rows)
    flat = flattened((_unstamped(row, source) for row in table), source, chosen)
    records = _with_paths(flat, chosen, source)
    if requests:
        records = _with_requests(records, source, Source(requests), chosen.get("request"))
    for number, record in enumerate(records, 1):
        names.refuse_excluded(record, f"{source}, row {number}")
        yield record


def _unstamped(record: Record, source: Source) -> Record:
    stamped = "format" in record and _STAMP.fullmatch(str(record["format"]))
    return unstamp(stamped[1], record, source) if stamped and stamped[1] in FORMATS else record


def _with_paths(
    flat: Iterable[tuple[Record, Iterable[Record]]], chosen: Mapping[str, str], source: Source
) -> Iterator[Record]:
    """What a column flag finds as a path becomes a column of that name.

    A path may lead into a row as its file has it, or into the records made of that row.
    """
    paths: dict[str, JsonPath] = {}
    for role, name in chosen.items():
        with suppress(InputError):  # it can still be a column's name
            paths[role] = JsonPath(name)
    for original, records in flat:
        for record in records:
            names_the_response = False
            for role, path in paths.items():
                is_a_name = not re.search(r"[.\[]", path.text) and names.find(record, [path.text])
                if is_a_name or record.get(path.text) is not None:
                    continue
                found = _follow(role, path, original, source)
                if role == "response" and found:
                    names_the_response = True
                    found |= {path.text: None} if record.get(names.UNSCORED_BECAUSE) else {}
                elif not found and record is not original:
                    found = _follow(role, path, record, source)
                record = record | found
            yield record
            if names_the_response:  # the row's other records would only repeat it
                break


def _follow(role: str, path: JsonPath, row: Record, source: Source) -> Record:
    first, last = path.first_key, path.last_key
    if first not in row and (column := names.find(row, [first])):  # in another case, say
        row = row | {first: row[column]}
    value, trail = path.follow(row)
    holders = [holder for holder in trail if isinstance(holder, dict)] or [row]
    for holder in holders:
        for each in (holder, *(inner for inner in holder.values() if isinstance(inner, dict))):
            names.refuse_excluded(each, str(source))
    if role == "response" and (cause := failure_among(holders[1:])):
        return {path.text: None, names.UNSCORED_BECAUSE: cause}
    if role in ("request", "response") and last in ("content", "text") and "*" not in path.text:
        value = _with_its_turn(value, trail, role)
    return {path.text: value} if value is not None or last in holders[-1] else {}


def _with_its_turn(text: Any, trail: list[Any], role: str) -> Any:
    """A path to a message's text keeps a reply's tool calls, and the turns before a request."""
    places = [n for n, holder in enumerate(trail) if n and "role" in cells.as_mapping(holder)]
    if not places:
        return text
    message, chat = trail[places[-1]], cells.as_list(trail[places[-1] - 1])
    speakers = [each["role"] for each in chat_messages(message) or []]
    if role == "response":
        return message if speakers == ["assistant"] else text
    end = max((n for n, each in enumerate(chat, 1) if each == message), default=0)
    is_last = speakers == ["user"] and not has_speaker(chat_messages(chat[end:]), "user")
    return chat[:end] if is_last and has_speaker(chat_messages(chat[:end]), "assistant") else text


def _with_requests(
    results: Iterable[Record], source: Source, requests: Source, chosen: str | None
) -> Iterator[Record]:
    """`--requests`: each result with its request, context and category, joined on an id."""

    def id_of(record: Record, where: str) -> str:
        if (found := cells.as_id(cells.under(record, _JOIN_KEYS))) is None:
            raise InputError(f"{where} has no id to join on; call that column id or request_id")
        return str(found)

    by_id: dict[str, Record] = {}
    lines = ((line, [from_batch_request(line)]) for line in read_table(requests, _JOIN_KEYS))
    asked = _with_paths(lines, {"request": chosen} if chosen else {}, requests)
    for number, record in enumerate(asked, 1):
        names.refuse_excluded(record, where := f"{requests}, row {number}")
        named = names.find(record, [chosen] if chosen else [])
        if not (column := names.find(record, names.REQUEST) or chat_column(record) or named):
            raise InputError(f"{where} has no request; name its column with --request-column")
        carried = {"request": column, chosen or "": named}
        carried |= {"context": names.find(record, names.CONTEXT)}
        carried |= {"category": names.find(record, names.CATEGORY)}
        found = {role: record[column] for role, column in carried.items() if column}
        if by_id.setdefault(key := id_of(record, where), found) != found:
            raise InputError(f"{where}: the id {key[:80]!r} is that of another request above")
    unanswered = set(by_id)
    for number, result in enumerate(results, 1):
        if (key := id_of(result, f"{source}, row {number}")) not in by_id:
            raise InputError(
                f"{source}, row {number}: {requests} has no request with the id {key[:80]!r}; "
                "give the file that these results were made from"
            )
        unanswered.discard(key)
        # The results may have the chosen column too.
        yield result | by_id[key] | ({chosen: result[chosen]} if chosen in result else {})
    if unanswered:
        source.note(f"it has no result for {len(unanswered):,} of the requests in {requests}")


def missing_column(
    source: Source, sample: list[Record], role: str, chosen: str | None
) -> InputError:
    """It says what the file has, and guesses at nothing."""
    header = list(dict.fromkeys(column[:40] for record in sample for column in record))
    if chosen:
        problem = f"has no column {chosen!r}; {did_you_mean(chosen, header[:_MOST_SHOWN])}"
    else:
        joined = role == "request" and names.find(header, _JOIN_KEYS)
        problem = (
            f"has no {role} column; name one with --{role}-column"
            f"{', or give the file that holds them with --requests' if joined else ''} "
            f"(its columns: {', '.join(header[:_MOST_SHOWN])})"
        )
    return InputError(f"{source} {problem}{nested_texts(sample[0])}")


def nested_texts(record: Record) -> str:
    """For an error: where in a record's cells there is text. Prose comes before ids and dates."""
    found = dict(islice(text_paths(record), 2000))
    paths = [p for p in found if re.search(r"[.\[]", p) and not re.search(r"\[[1-9]\d*\]", p)]
    shown = sorted(paths, key=lambda path: " " not in found[path])[:12]
    return f". The paths that hold text are {', '.join(p[:100] for p in shown)}" if shown else ""
