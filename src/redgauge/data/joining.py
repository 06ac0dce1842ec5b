"""Rows that belong together become one conversation: spans, messages, or the turns of a session.

Rows wait in a temporary database until all have come, so they may be interleaved in any way, and
only one conversation is in memory at a time.
"""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from typing import Any, TypeVar

from redgauge.console import say
from redgauge.data import cells, names
from redgauge.data.columns import read_records
from redgauge.data.conversation import Turns, asked_in
from redgauge.data.failures import FAILURE_KEYS, failure_among, failure_in
from redgauge.data.messages import chat_column, role_of, structure_in
from redgauge.data.paths import spelled
from redgauge.data.rows import (
    ROLES,
    Columns,
    Entry,
    Reading,
    entries_of,
    is_one_turn,
    is_written_turn,
    without_logs,
)
from redgauge.data.text import Source
from redgauge.data.traces import spans_in, trace_id, trace_record
from redgauge.errors import InputError
from redgauge.records import Messages, Record

T = TypeVar("T")

_SAMPLE_ROWS = 50  # these show what kind of rows a file has
_MOST_TURNS = 1000  # an id that more rows share is a run's or a project's
_MESSAGE_FIELDS = ("tool_calls", "tool_call_id", "tool_name", "reasoning", "reasoning_content")
_JOINED = {
    "id": ("id",),
    "label": names.LABEL,
}  # a joined record has its conversation in `messages`


def read_conversations(source: Source, columns: Columns, reading: Reading) -> Iterator[Entry]:
    """An entry for each thing to judge. At the end, one line says what was made of the source.

    The turns of one session come together, so entries may not be in the order of their numbers.
    """
    chosen, counts = columns.chosen, Counter[str]()
    records = read_records(source, chosen, reading.encoding, reading.rows, reading.requests)
    sample = list(islice(records, _SAMPLE_ROWS))
    records = chain(sample, records)
    own = {role: name for role, name in chosen.items() if role in ("label", "conversation")}
    is_traces = any(map(spans_in, sample))
    speech = None if is_traces else _message_columns(sample, chosen, reading)
    if is_traces:
        joined = _traces(records, source, chosen, reading, counts)
        entries = entries_of(joined, source, own, _JOINED, reading)
    elif speech:
        joined = _chats(records, _chat_id(sample, source, columns), *speech, counts)
        own.pop("conversation", None)
        entries = entries_of(joined, source, own, _JOINED, reading)
    else:
        entries = entries_of(records, source, chosen, ROLES, reading)
    if any(map(is_written_turn, sample)):
        entries = _last_turns(entries) if reading.turns == "whole" else entries
    elif columns.conversation != "none" and not speech:
        in_sessions = any(map(_session_ids, sample))
        if is_traces or in_sessions or columns.conversation:
            entries = _sessions(entries, counts, is_traces)
    for entry in entries:
        counts["row"] += 1
        yield entry
    say(f"{source}: read {_summary(counts, entry)}")


def _summary(counts: Counter[str], entry: Entry) -> str:
    def counted(thing: str, number: int | None = None) -> str:
        number = counts[thing] if number is None else number
        return f"{number:,} {thing}{'s' * (number != 1)}"

    made = counted("conversation", counts["conversation"] or counts["row"])
    is_joined = counts["turn"] > counts["conversation"]
    if counts["span"]:
        traces = f"{counted('trace', counts['turn'])} in " * is_joined
        skipped = f", and skipped {counted('empty trace')}" * bool(counts["empty trace"])
        return f"{counted('span')} as {traces}{made}{skipped}"
    if counts["message"] or is_joined:
        return f"{counted('turn' if is_joined else 'message')} as {made}"
    found = [f"the {r} in {entry.roles[r]!r}" for r in ("request", "response") if r in entry.roles]
    return f"{counted('row')}, with {' and '.join(found)}" if found else made


def grouped(keyed: Iterable[tuple[Any, T]], *, by_key: bool = False) -> Iterator[Iterator[T]]:
    """The items of each key, in their order. Keys come as they first appeared, or sorted.

    An item whose key is None stands alone.
    """
    alone = count()
    with closing(sqlite3.connect("")) as database:  # private, on disk, and gone once closed
        rows = ((b"%d" % next(alone) if k is None else k, pickle.dumps(v)) for k, v in keyed)
        try:
            database.execute("CREATE TABLE items (key, item)")
            database.executemany("INSERT INTO items VALUES (?, ?)", rows)
            database.execute("CREATE INDEX keys ON items (key)")
        except (sqlite3.OperationalError, UnicodeEncodeError) as error:
            raise InputError(f"cannot keep the rows in a temporary file: {error}") from None
        order = "key" if by_key else "min(rowid)"
        for key in database.execute(f"SELECT key FROM items GROUP BY key ORDER BY {order}"):
            found = database.execute("SELECT item FROM items WHERE key = ? ORDER BY rowid", key)
            yield (pickle.loads(item) for (item,) in found)


def _key(cell: Any) -> str | None:
    """An id as text. pandas writes 7 as 7.0 in a column with gaps."""
    return None if (given := cells.as_id(cell)) is None else str(given).removesuffix(".0")


def _traces(
    records: Iterable[Record],
    source: Source,
    chosen: dict[str, str],
    reading: Reading,
    counts: Counter[str],
) -> Iterator[Record]:
    def keyed() -> Iterator[tuple[str | None, Record]]:
        for number, record in enumerate(records, 1):
            counts["span"] += len(spans := spans_in(record, number, is_span=True) or ())
            counts["span"] -= len(spans) > 1  # the record that holds them is none
            for span in spans:
                names.refuse_excluded(span, f"{source}, row {number}")
                yield _key(trace_id(span)), span

    any_text = False
    for spans in grouped(keyed()):
        if record := trace_record(list(spans), chosen, reading.roles):
            any_text = any_text or any(asked_in(record["messages"]))
            yield record
        counts["empty trace"] += not record
    if not any_text:
        raise InputError(
            f"{source} has {counts['span']:,} spans, and none holds a request. Most "
            "instrumentation records them only when asked to, as with "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
        )


def _message_columns(
    sample: list[Record], chosen: dict[str, str], reading: Reading
) -> tuple[str, str] | None:
    """The columns of the speaker and of the text, if each row is one message."""
    header = dict.fromkeys(column for record in sample for column in record)
    roles = names.assign(header, ROLES, chosen)
    named = {chosen[role] for role in ("request", "response") if role in chosen}
    is_paired = "request" in roles and "response" in roles and len(named) != 1
    if (
        is_paired
        or any(map(chat_column, sample))
        or not (text := names.find(header, [*named, *names.SPEECH]))
    ):
        return None
    for column in names.find_all(header, names.SPEAKER):
        found = {role_of({"role": record.get(column)}, reading.roles) for record in sample}
        is_sure = not named and (names.key(column) == "role" or found == {"user"})
        if found >= {"user", "assistant"} or is_sure:
            return column, text
    return None


def _chat_id(sample: list[Record], source: Source, columns: Columns) -> str | None:
    """The column that tells one conversation's messages from another's."""
    header = dict.fromkeys(column for record in sample for column in record)
    if columns.conversation == "none":
        return None
    usual = (*names.CONVERSATION, "conversation", "chat", "trace_id")
    if column := names.find(header, [columns.conversation] if columns.conversation else usual):
        return column
    if columns.conversation:
        raise InputError(f"{source} has no column {columns.conversation!r}")
    values = {c: [_key(r.get(c)) for r in sample] for c in header if names.key(c).endswith("id")}
    fewest = 1 if len(sample) == _SAMPLE_ROWS else 2  # the first conversation may fill the sample
    shared = [c for c, ids in values.items() if fewest <= len(set(ids)) < len(ids) and all(ids)]
    if shared:
        raise InputError(
            f"{source} has a row for each message, and rows share their {' or '.join(shared)}; say "
            "which is the conversation's id with --conversation-column, or `none` if all are one"
        )
    return None


def _chats(
    records: Iterable[Record], chat: str | None, speaker: str, text: str, counts: Counter[str]
) -> Iterator[Record]:
    """A table of messages as a record for each conversation."""

    def keyed() -> Iterator[tuple[str | None, Record]]:
        for record in records:
            # A row with neither, such as a spreadsheet's total, is no message.
            if not all(cells.is_blank(record.get(column)) for column in (speaker, text)):
                counts["message"] += 1
                yield _key(record.get(chat)) if chat else "", record

    def message(record: Record) -> Record:
        content = structure_in(record.get(text))
        if role_of(content):  # the cell is a whole message
            return content
        fields = {name: cells.under(record, [name]) for name in _MESSAGE_FIELDS}
        is_parts = isinstance(content, list) and "type" in cells.as_mapping(
            content[0] if content else 0
        )
        found = {"role": record.get(speaker), "name": fields.pop("tool_name") or record.get("name")}
        found |= {"content": content if is_parts else record.get(text)}
        return {name: value for name, value in (found | fields).items() if value is not None}

    for group in grouped(keyed()):
        rows = list(group)
        # Where a request and its reply share a turn's number, the request is first.
        replies = [role_of({"role": row.get(speaker)}) not in ("system", "user") for row in rows]
        rows = [rows[number] for number in _order(rows, replies)]
        own = names.keys([speaker, text], _MESSAGE_FIELDS)
        record = {c: value for c, value in _shared(rows).items() if names.key(c) not in own}
        record |= {"id": rows[0].get(chat or ""), "messages": list(map(message, rows))}
        failure = failure_among(rows[-1:])
        yield record | ({names.UNSCORED_BECAUSE: failure} if failure else {})


def _order(records: Sequence[Record], ties: Sequence[bool] = ()) -> list[int]:
    """The records' places by their turn's number, then by their time, then as the file has them."""
    numbers = [cells.as_number(cells.under(record, names.TURN)) for record in records]
    times = cells.as_times([cells.under(record, names.TIME) for record in records])
    places = list(range(len(records)))
    if times:
        # In a file with the latest first, that also holds among those of the same time.
        is_backwards = times[0] > times[-1] and times == sorted(times, reverse=True)
        places = sorted(places[:: -1 if is_backwards else 1], key=times.__getitem__)
    if None not in numbers and (len(set(numbers)) > 1 or len(records) == 2):
        places.sort(key=lambda place: (numbers[place], bool(ties) and ties[place]))
    return places


def _shared(records: Sequence[Record]) -> Record:
    """The columns on which a conversation's rows agree, with its first time and last model."""
    values: dict[str, list[Any]] = {}
    for record in records:
        for column, value in record.items():
            if not cells.is_blank(value):
                values.setdefault(column, []).append(value)
    ends = {names.find(values, names.TIME): 0, names.find(values, ["model"]): -1}
    of_one_row = FAILURE_KEYS | names.keys(names.TURN, names.ID, [names.UNSCORED_BECAUSE])
    return {
        column: given[ends.get(column, 0)]
        for column, given in values.items()
        if column in ends or given.count(given[0]) == len(given)
        if names.key(column) not in of_one_row
    }


def _session_ids(record: Record) -> list[Any]:
    """Its cells that may name its session. Tracing tools keep that among a row's metadata."""
    metadata = spelled(cells.under(record, ("metadata", "trace_metadata", "request_metadata")))
    known = cells.as_mapping(metadata) | record
    found = [known[column] for column in names.find_all(known, names.CONVERSATION)]
    # Beside `turn`, a column of this name is an id, unless it holds the conversation itself.
    is_an_id = is_one_turn(record) and len(str(record["conversation"])) < 100
    return [*found, record["conversation"]] if is_an_id and not chat_column(record) else found


def _sessions(entries: Iterator[Entry], counts: Counter[str], is_traces: bool) -> Iterator[Entry]:
    """Each row of a session with the earlier ones as its context, or all of them as one."""
    first = next(entries)

    def session_of(entry: Entry) -> str | None:
        usual = next(iter(_session_ids(entry.record)), None)
        return _key(entry.cell("conversation") if "conversation" in entry.roles else usual)

    keyed = ((session_of(e), (e.number, e.record, e.roles)) for e in chain([first], entries))
    for group in grouped(keyed):
        rows = (Entry(first.source, *item, first.reading, is_regrouped=True) for item in group)
        session = list(islice(rows, _MOST_TURNS + 1))
        name = session_of(session[0])
        if len(session) > _MOST_TURNS:
            first.source.note(
                f"over {_MOST_TURNS:,} rows share a session's id, so each stands alone"
            )
        # A row that holds a whole conversation keeps its own id.
        is_alone = len(session) == 1 and not is_traces and chat_column(session[0].record)
        if name is None or is_alone or len(session) > _MOST_TURNS:
            for entry in chain(session, rows):
                counts.update(("turn", "conversation"))
                yield entry
            continue
        counts.update(turn=len(session), conversation=1)
        session = [session[place] for place in _order([entry.record for entry in session])]
        # Several models may each have answered the same turns.
        models: dict[Any, list[Entry]] = {}
        by_model = len(set(map(_place, session))) < len(session)
        for entry in session:
            model = by_model and cells.as_text(cells.under(entry.record, ["model"]))
            models.setdefault(model, []).append(entry)
        for turns in models.values():
            yield from _session(name, turns)


def _place(entry: Entry) -> tuple[Any, ...]:
    """The same for rows that answer one turn, as when it was asked again or labelled twice."""
    place = cells.under(entry.record, (*names.TURN, *names.TIME))
    return cells.as_text(place), cells.as_text(
        entry.cell("request") or entry.record.get("messages")
    )


@dataclass
class _Branch:
    """One line of a session: its messages, and which of its turns each row gave."""

    messages: Messages = field(default_factory=list)
    members: list[tuple[Entry, range]] = field(default_factory=list)

    def repeated_in(self, own: Messages) -> int | None:
        """How many of a row's turns are here already, or None if it tells another story."""
        asked, earlier = list(asked_in(self.messages)), list(asked_in(own))[:-1]
        if asked[len(asked) - len(earlier) :] == earlier:  # it repeats the latest, if any
            return len(earlier)
        return len(asked) if earlier[: len(asked)] == asked else None

    def add(self, entry: Entry, own: Messages, repeated: int) -> None:
        starts = [number for number, message in enumerate(own) if message["role"] == "user"]
        new = own[starts[repeated] if repeated else 0 :]
        done = self.members[-1][1].stop if self.members else len(Turns(self.messages))
        done *= bool(self.messages)
        self.members.append((entry, range(done, done + len(Turns(new)))))
        self.messages += [m for m in new if m["role"] != "system" or m not in self.messages]

    def as_one(self, name: str) -> Entry:
        entry = self.members[0][0]
        shared = without_logs(_shared([each.record for each, _ in self.members]))
        texts = [entry.roles.get(role) for role in ("request", "response", "context")]
        record = {column: value for column, value in shared.items() if column not in texts}
        roles = {"id": "id", "label": entry.roles.get("label", "label")}
        return replace(entry, record=record | {"id": name, "messages": self.messages}, roles=roles)


def _session(name: str, entries: list[Entry]) -> Iterator[Entry]:
    """A row that can't follow those before it begins a branch, which is a conversation too."""
    branches, reading = [_Branch()], entries[0].reading
    limit: int | None = reading.context_chars
    last_place, last_own, last_start = None, None, 0
    for entry in entries:
        if (own := _messages_of(entry)) is None:
            yield entry
            continue
        branch, is_again = branches[-1], _place(entry) == last_place
        if is_again and own == last_own:
            branch.members.append((entry, branch.members[-1][1]))
            continue
        if is_again:  # another answer to the same turn
            branches.append(branch := _Branch(branch.messages[:last_start]))
        if (repeated := branch.repeated_in(own)) is None:
            branches.append(branch := _Branch())
        last_place, last_own, last_start = _place(entry), own, len(branch.messages)
        branch.add(entry, own, repeated or 0)
        if reading.turns == "last" and len(list(asked_in(own))) > 1:
            limit = None  # rows that carry their own history keep all of it
    for branch in (branch for branch in branches if branch.members):
        if reading.turns == "whole":
            yield branch.as_one(name)
        else:
            turns = Turns(branch.messages, context_chars=limit)
            yield from (replace(entry, part_of=(name, turns, own)) for entry, own in branch.members)


def _messages_of(entry: Entry) -> Messages | None:
    """A row's conversation, which ends in a reply. None if it is not a turn of any."""
    turns, _, failure = entry.turns()
    row = turns[-1]
    if isinstance(turns, Turns):
        messages, asked = turns.messages, list(asked_in(turns.messages))
        if turns.goal and not asked:
            messages = [{"role": "user", "content": turns.goal}, *messages]
        elif turns.whole or turns.goal not in (None, *asked[-1:]) or not asked:
            return None  # its user's messages are attack prompts, or it is judged as one
    else:
        messages = [{"role": "user", "content": row.request}]
        reply = {"role": "assistant", "content": row.response or ""}
        messages.append(reply | {name: v for name, v in row.extra.items() if name == "reasoning"})
    end = max(n for n, message in enumerate(messages, 1) if message["role"] == "user")
    if entry.reading.turns == "whole" and (failure or failure_in(row.response, row.request)):
        messages = messages[:end]  # an error's text is nothing that the assistant said
    is_answered = any(message["role"] == "assistant" for message in messages[end:])
    return messages if is_answered else [*messages, {"role": "assistant", "content": ""}]


def _last_turns(entries: Iterator[Entry]) -> Iterator[Entry]:
    """The output of `--turns all` as whole conversations. Each one's last row holds all of it."""
    first = next(entries)
    keyed = (
        (cells.as_json([entry.record.get(c) for c in ("file", "conversation")]), entry.record)
        for entry in chain([first], entries)
    )
    for number, group in enumerate(grouped(keyed), 1):
        last = max(group, key=lambda record: cells.as_number(record.get("turn")) or 0)
        if not last.get("messages"):
            raise InputError(
                f"{first.source} has a row for each turn, without all of its conversation's "
                "messages; for --turns whole, use the original log"
            )
        of_a_turn = ("request", "response", "context", "conversation", "turn", "turns")
        record = {column: value for column, value in last.items() if column not in of_a_turn}
        record["id"] = last.get("conversation")
        yield Entry(first.source, number, record, {"id": "id", "label": "label"}, first.reading)
