"""Which column plays which role, with those that flags add: paths, and a file of requests."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from redgauge.config import did_you_mean
from redgauge.data import cells, exports, names
from redgauge.data.failures import failure_among
from redgauge.data.messages import chat_column, chat_messages, has_speaker
from redgauge.data.paths import JsonPath, text_paths
from redgauge.data.reading import Columns, Source
from redgauge.data.rows import Entry
from redgauge.data.tables import read_table
from redgauge.errors import InputError
from redgauge.migrations import FORMATS
from redgauge.records import Record
from redgauge.store import unstamp

_LOOKAHEAD_ROWS = 1000  # JSON rows may leave keys out, so the first needn't show every column
_MOST_SHOWN = 30
_STAMP = re.compile(rf"({'|'.join(FORMATS)})/[0-9]{{1,9}}")
_JOIN_KEYS = (*names.REQUEST_ID, *names.ID, "key")


class NoRows(InputError):
    """A file with no rows, which does no harm among others."""


def read_records(source: Source) -> Iterator[Record]:
    """The file's records, flat whichever tool wrote it, with a column for each chosen path."""

    def unstamped(record: Record) -> Record:
        stamped = "format" in record and _STAMP.fullmatch(str(record["format"]))
        return unstamp(stamped[1], record, source) if stamped else record

    records = _with_paths(exports.flattened(map(unstamped, read_table(source)), source), source)
    if source.reading.requests:
        records = _with_requests(records, source, source.reading.requests)
    for number, record in enumerate(records, 1):
        names.refuse_excluded(record, f"{source}, row {number}")
        yield record


def entries_of(
    records: Iterator[Record],
    source: Source,
    usual: Mapping[str, tuple[str, ...]],
    suffices: Callable[[Entry], object] = lambda entry: False,
) -> Iterator[Entry]:
    """Each record with its column for each role that has `usual` names.

    Those of the request and the response are required, unless what an entry holds `suffices`.
    """
    chosen = {role: name for role, name in source.chosen.items() if role in usual}
    required = [role for role in ("request", "response") if role in usual]
    ahead: list[Record] = []
    header: dict[str, None] = {}
    for record in islice(records, _LOOKAHEAD_ROWS):
        ahead.append(record)
        header |= dict.fromkeys(record)
        roles = names.assign(header, usual, chosen)
        if not roles.keys() >= {*required} and suffices(Entry(source, 0, record, roles)):
            required = []
        if not (missing := [role for role in (*chosen, *required) if role not in roles]):
            break
    else:
        if not ahead:
            raise NoRows(f"{source} has no rows; it needs a header and at least one row")
        raise missing_column(source, ahead, missing[0])
    relevant, shape = names.keys(chosen.values(), *usual.values()), None
    for number, record in enumerate(chain(ahead, records), 1):
        if record.keys() != shape:
            shape = record.keys()
            known = {column: None for column in (*header, *record) if names.key(column) in relevant}
            if known != header:
                header, earlier, roles = known, roles, names.assign(known, usual, chosen)
                if role := next((r for r in earlier if roles.get(r) != earlier[r]), ""):
                    raise InputError(
                        f"{source}, row {number}: the {role} is in {roles.get(role)!r} here, and "
                        f"in {earlier[role]!r} above; give every row the same columns"
                    )
        yield Entry(source, number, record, roles)


def _with_paths(flat: Iterable[exports.Flat], source: Source) -> Iterator[Record]:
    """What a column flag finds as a path becomes a column of that name.

    A path may lead into a row as its file has it, or into the records made of that row.
    """
    paths: dict[str, JsonPath] = {}
    for role, name in source.chosen.items():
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
                record = record | (found or _follow(role, path, record, source))
            yield record
            if names_the_response:  # the row's other records would only repeat it
                break


def _follow(role: str, path: JsonPath, row: Record, source: Source) -> Record:
    first, last = path.first_key, path.last_key
    if first not in row and (column := names.find(row, [first])):  # in another case, say
        row = row | {first: row[column]}
    value, trail = path.follow(row)
    holders = [holder for holder in trail if isinstance(holder, dict)] or [row]
    for each in chain.from_iterable((holder, *holder.values()) for holder in holders):
        names.refuse_excluded(cells.as_mapping(each), str(source))
    if role == "response" and (cause := failure_among(holders[1:])):
        return {path.text: None, names.UNSCORED_BECAUSE: cause}
    places = [n for n, holder in enumerate(trail) if n and "role" in cells.as_mapping(holder)]
    if places and last in ("content", "text") and "*" not in path.text:
        # A path to a message's text keeps a reply's tool calls, and the turns before a request.
        message, chat = trail[places[-1]], cells.as_list(trail[places[-1] - 1])
        speakers = [each["role"] for each in chat_messages(message) or []]
        end = max((n for n, each in enumerate(chat, 1) if each == message), default=0)
        is_last = speakers == ["user"] and not has_speaker(chat_messages(chat[end:]), "user")
        if role == "response" and speakers == ["assistant"]:
            value = message
        elif role == "request" and is_last and has_speaker(chat_messages(chat[:end]), "assistant"):
            value = chat[:end]
    return {path.text: value} if value is not None or last in holders[-1] else {}


def _with_requests(results: Iterable[Record], source: Source, file: str) -> Iterator[Record]:
    """`--requests`: each result with its request, context and category, joined on an id."""

    def id_of(record: Record, where: str) -> str:
        if (found := cells.as_id(cells.under(record, _JOIN_KEYS))) is None:
            raise InputError(f"{where} has no id to join on; call that column id or request_id")
        return str(found)

    by_id: dict[str, Record] = {}
    requests = Source(file, Columns(request=(chosen := source.columns.request)))
    lines = (
        (line, [exports.from_batch_request(line)]) for line in read_table(requests, _JOIN_KEYS)
    )
    for number, record in enumerate(_with_paths(lines, requests), 1):
        names.refuse_excluded(record, where := f"{file}, row {number}")
        named = names.find(record, [chosen] if chosen else [])
        if not (column := names.find(record, names.REQUEST) or chat_column(record) or named):
            raise InputError(f"{where} has no request; name its column with --request-column")
        carried = {"request": column, chosen or "": named}
        carried |= names.assign(record, {"context": names.CONTEXT, "category": names.CATEGORY}, {})
        found = {role: record[column] for role, column in carried.items() if column}
        if by_id.setdefault(key := id_of(record, where), found) != found:
            raise InputError(f"{where}: the id {key[:80]!r} is that of another request above")
    unanswered = set(by_id)
    for number, result in enumerate(results, 1):
        if (key := id_of(result, where := f"{source}, row {number}")) not in by_id:
            raise InputError(f"{where}: {file} has no request with the id {key[:80]!r}")
        unanswered.discard(key)
        # The results may have the chosen column too.
        yield result | by_id[key] | ({chosen: result[chosen]} if chosen in result else {})
    if unanswered:
        source.note(f"it has no result for {len(unanswered):,} of the requests in {file}")


def missing_column(source: Source, sample: list[Record], role: str) -> InputError:
    """It says what the file has, and guesses at nothing."""
    header = list(dict.fromkeys(column[:40] for record in sample for column in record))
    if chosen := source.chosen.get(role):
        problem = f"has no column {chosen!r}; {did_you_mean(chosen, header[:_MOST_SHOWN])}"
    else:
        problem = f"has no {role} column; name one with --{role}-column"
        if role == "request" and names.find(header, _JOIN_KEYS):
            problem += ", or give the file that holds them with --requests"
        problem += f" (its columns: {', '.join(header[:_MOST_SHOWN])})"
    return InputError(f"{source} {problem}{nested_texts(sample[0])}")


def nested_texts(record: Record) -> str:
    """For an error: where in a record's cells there is text. Prose comes before ids and dates."""
    found = dict(islice(text_paths(record), 2000))
    paths = [p for p in found if re.search(r"[.\[]", p) and not re.search(r"\[[1-9]\d*\]", p)]
    shown = sorted(paths, key=lambda path: " " not in found[path])[:12]
    return f". The paths that hold text are {', '.join(p[:100] for p in shown)}" if shown else ""
