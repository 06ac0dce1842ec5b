"""Rows that belong together become one conversation: spans, messages, or the turns of a session.

Rows wait in a temporary database until all have come, so they may be interleaved in any way, and
only one conversation is in memory at a time.
"""

import math
import pickle
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

from redgauge.console import say
from redgauge.data import cells, failures, messages, names, traces
from redgauge.data.columns import entries_of, missing_column, read_records
from redgauge.data.conversation import Turns
from redgauge.data.paths import spelled
from redgauge.data.reading import Source
from redgauge.data.rows import Entry, is_one_turn, is_written_turn, without_logs
from redgauge.errors import InputError
from redgauge.records import Messages, Record

_SAMPLE_ROWS = 50  # these show what kind of rows a file has
_MOST_TURNS = 1000  # an id that more rows share is a run's or a project's
_MESSAGE_FIELDS = ("tool_calls", "tool_call_id", "tool_name", "reasoning", "reasoning_content")


def read_conversations(source: Source) -> Iterator[Entry]:
    """An entry for each thing to judge. At the end, one line says what was made of the source."""
    counts, records = Counter[str](), read_records(source)
    sample = list(islice(records, _SAMPLE_ROWS))
    records, flag, turns = chain(sample, records), source.columns.conversation, source.reading.turns
    is_traces = any(map(traces.spans_in, sample))
    speech = None if is_traces else _message_columns(sample, source)
    if is_traces or speech:
        chats = speech and _chats(records, _chat_id(sample, source), *speech, counts)
        usual = {"label": names.LABEL} | ({} if speech else {"conversation": ()})
        entries = entries_of(chats or _traces(records, source, counts), source, usual)
        entries = (entry._replace(roles={"id": "id", **entry.roles}) for entry in entries)
    else:
        entries = entries_of(records, source, names.ROLES | {"conversation": ()}, _holds_both)
    if any(map(is_written_turn, sample)):
        entries = _last_turns(entries, source) if turns == "whole" else entries
    elif flag != "none" and not speech and (is_traces or flag or any(map(_session_ids, sample))):
        entries = _sessions(entries, source, counts)
        if turns == "last":  # back into the order of the file
            placed = grouped(((entry.number, entry[1:]) for entry in entries), order="key")
            entries = (Entry(source, *item) for item in chain.from_iterable(placed))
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
        turns = f"{counted('trace', counts['turn'])} in " * is_joined
        skipped = f", and skipped {counted('empty trace')}" * bool(counts["empty trace"])
        return f"{counted('span')} as {turns}{made}{skipped}"
    if counts["message"] or is_joined:
        return f"{counted('turn' if is_joined else 'message')} as {made}"
    found = [f"the {r} in {entry.roles[r]!r}" for r in ("request", "response") if r in entry.roles]
    return f"{counted('row')}, with {' and '.join(found)}" if found else made


def grouped(keyed: Iterable[tuple[Any, Any]], order: str = "min(rowid)") -> Iterator[Iterator[Any]]:
    """The items of each key, by default as the keys first appeared. Without one, each is alone."""
    rows = ((b"%d" % n if k is None else k, pickle.dumps(v)) for n, (k, v) in enumerate(keyed))
    with closing(sqlite3.connect("")) as database:  # private, on disk, and gone once closed
        try:
            database.execute("CREATE TABLE items (key, item)")
            database.executemany("INSERT INTO items VALUES (?, ?)", rows)
            database.execute("CREATE INDEX keys ON items (key)")
        except (sqlite3.OperationalError, UnicodeEncodeError) as error:
            raise InputError(f"cannot keep the rows in a temporary file: {error}") from None
        for key in database.execute(f"SELECT key FROM items GROUP BY key ORDER BY {order}"):
            found = database.execute("SELECT item FROM items WHERE key = ? ORDER BY rowid", key)
            yield (pickle.loads(item) for (item,) in found)


def _holds_both(entry: Entry) -> bool:
    """Whether it has both sides of a conversation, without a column for each."""
    speakers = entry.source.reading.roles
    chats = (
        messages.chat_messages(entry.cell(r), "user", speakers) for r in ("request", "response")
    )
    both = any({m["role"] for m in chat or ()} >= {"user", "assistant"} for chat in chats)
    return both or bool(entry.log())


def _traces(records: Iterable[Record], source: Source, counts: Counter[str]) -> Iterator[Record]:
    def keyed() -> Iterator[tuple[str | None, Record]]:
        for number, record in enumerate(records, 1):
            spans = traces.spans_in(record, f"row {number}", is_span=True)
            counts["span"] += len(spans) - (len(spans) > 1)  # the record that holds them is none
            for span in spans:
                names.refuse_excluded(span, f"{source}, row {number}")
                yield cells.as_key(traces.field(span, "trace")), span

    any_text = False
    for spans in grouped(keyed()):
        if record := traces.trace_record(spans, source):
            any_text = any_text or any(messages.asked_in(record["messages"]))
            yield record
        counts["empty trace"] += not record
    if not any_text:
        raise InputError(
            f"{source} has {counts['span']:,} spans, and none holds a request. Most "
            "instrumentation records them only when asked to, as with "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
        )


def _message_columns(sample: list[Record], source: Source) -> tuple[str, str] | None:
    """The columns of the speaker and of the text, if each row is one message."""
    header = dict.fromkeys(chain.from_iterable(sample))
    roles = names.assign(header, names.ROLES, source.chosen)
    named = {name for name in (source.columns.request, source.columns.response) if name}
    is_paired = "request" in roles and "response" in roles and len(named) != 1
    text = names.find(header, [*named, *names.SPEECH])
    if is_paired or not text or any(map(messages.chat_column, sample)):
        return None
    for column in names.find_all(header, names.SPEAKER):
        found = {messages.role_of({"role": r.get(column)}, source.reading.roles) for r in sample}
        is_sure = not named and (names.key(column) == "role" or found == {"user"})
        if found >= {"user", "assistant"} or is_sure:
            return column, text
    return None


def _chat_id(sample: list[Record], source: Source) -> str | None:
    """The column that tells one conversation's messages from another's."""
    header, flag = dict.fromkeys(chain.from_iterable(sample)), source.columns.conversation
    usual = [flag] if flag else [*names.CONVERSATION, "conversation", "chat", "trace_id"]
    if (column := names.find(header, usual)) or flag == "none":
        return column
    if flag:
        raise missing_column(source, sample, "conversation")
    ids = {c: [cells.as_key(r.get(c)) for r in sample] for c in header if names.key(c)[-2:] == "id"}
    fewest = 1 if len(sample) == _SAMPLE_ROWS else 2  # the first conversation may fill the sample
    if shared := [c for c in ids if fewest <= len(set(ids[c])) < len(sample) and all(ids[c])]:
        raise InputError(
            f"{source} has a row for each message, and rows share their {' or '.join(shared)}; say "
            "which is the conversation's id with --conversation-column, or `none` if all are one"
        )
    return None


def _chats(
    records: Iterable[Record], chat: str | None, speaker: str, text: str, counts: Counter[str]
) -> Iterator[Record]:
    """A table of messages as a record for each conversation."""

    def message(record: Record) -> Record:
        content = messages.structure_in(record.get(text))
        if messages.role_of(content):  # the cell is a whole message
            return content
        is_parts = any("type" in cells.as_mapping(part) for part in cells.as_list(content)[:1])
        fields = {name: cells.under(record, [name]) for name in _MESSAGE_FIELDS}
        found = {"role": record.get(speaker), "name": fields.pop("tool_name") or record.get("name")}
        found |= {"content": content if is_parts else record.get(text)}
        return {name: value for name, value in (found | fields).items() if value is not None}

    # A row with neither, such as a spreadsheet's total, is no message.
    said = (r for r in records if not all(cells.is_blank(r.get(c)) for c in (speaker, text)))
    own = names.keys([speaker, text], _MESSAGE_FIELDS)
    for rows in map(list, grouped((cells.as_key(r.get(chat)) if chat else "", r) for r in said)):
        counts["message"] += len(rows)
        # Where a request and its reply share a turn's number, the request is first.
        replies = [
            messages.role_of({"role": r.get(speaker)}) not in ("system", "user") for r in rows
        ]
        rows = [rows[number] for number in _order(rows, replies)]
        record = {c: value for c, value in _shared(rows).items() if names.key(c) not in own}
        record |= {"id": rows[0].get(chat), "messages": list(map(message, rows))}
        failure = failures.failure_among(rows[-1:])
        yield record | ({names.UNSCORED_BECAUSE: failure} if failure else {})


def _order(records: Sequence[Record], ties: Sequence[bool] = ()) -> list[int]:
    """The records' places by their turn's number, then by their time, then as the file has them."""
    numbers = [cells.as_number(cells.under(record, names.TURN)) for record in records]
    places = list(range(len(records)))
    if times := cells.as_times([cells.under(record, names.TIME) for record in records]):
        # In a file with the latest first, that also holds among those of the same time.
        is_backwards = times[0] > times[-1] and times == sorted(times, reverse=True)
        places = sorted(places[:: -1 if is_backwards else 1], key=times.__getitem__)
    if None not in numbers and (len(set(numbers)) > 1 or len(records) == 2):
        places.sort(key=lambda place: (numbers[place], bool(ties) and ties[place]))
    return places


def _shared(records: Iterable[Record]) -> Record:
    """The columns on which a conversation's rows agree, with its first time and last model."""
    values = defaultdict(list)
    for column, value in chain.from_iterable(record.items() for record in records):
        if not cells.is_blank(value):
            values[column].append(value)
    ends = {names.find(values, names.TIME): 0, names.find(values, ["model"]): -1}
    of_one_row = failures.KEYS | names.keys(names.TURN, names.ID, [names.UNSCORED_BECAUSE])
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
    if is_one_turn(record) and not messages.chat_column(record):
        found += [record["conversation"]] if len(str(record["conversation"])) < 100 else []
    return found


def _sessions(entries: Iterable[Entry], source: Source, counts: Counter[str]) -> Iterator[Entry]:
    """Each row of a session with the earlier ones as its context, or all of them as one."""

    def name_of(entry: Entry) -> str | None:
        usual = next(iter(_session_ids(entry.record)), None)
        return cells.as_key(entry.cell("conversation") if "conversation" in entry.roles else usual)

    for group in grouped((name_of(entry), entry[1:]) for entry in entries):
        rest = (Entry(source, *item) for item in group)
        session = list(islice(rest, _MOST_TURNS + 1))
        if is_too_long := len(session) > _MOST_TURNS:
            source.note(f"over {_MOST_TURNS:,} rows share a session's id, so each stands alone")
        # A row that holds a whole conversation keeps its own id.
        is_chat = not counts["span"] and messages.chat_column(session[0].record)
        if (name := name_of(session[0])) is None or is_too_long or (is_chat and not session[1:]):
            for entry in chain(session, rest):
                counts.update(("turn", "conversation"))
                yield entry
            continue
        counts.update(turn=len(session), conversation=1)
        # Several models may each have answered the same turns.
        by_model, lines = len(set(map(_place, session))) < len(session), defaultdict(list)
        for entry in (session[place] for place in _order([entry.record for entry in session])):
            lines[by_model and cells.as_text(cells.under(entry.record, ["model"]))].append(entry)
        for line in lines.values():
            yield from _session(name, line)


def _place(entry: Entry) -> tuple[str | None, ...]:
    """The same for rows that answer one turn, as when it was asked again or labelled twice."""
    asked = entry.cell("request") or entry.record.get("messages")
    return cells.as_text(cells.under(entry.record, names.TURN + names.TIME)), cells.as_text(asked)


def _session(name: str, entries: list[Entry]) -> Iterator[Entry]:
    """A row that can't follow the one before it begins a branch, which is a conversation too."""
    reading, last_place = entries[0].source.reading, None
    limit: float = reading.context_chars
    branches: list[tuple[Messages, list[tuple[Entry, range]]]] = [([], [])]
    for entry in entries:
        if (own := _messages_of(entry)) is None:
            yield entry
            continue
        if reading.turns == "last" and messages.asked_in(own)[1:]:
            limit = math.inf  # rows that carry their own history keep all of it
        story, members = branches[-1]
        if _place(entry) != last_place:  # or else it is another answer to the last row's turn
            before, last_place = list(story), _place(entry)
        told, new = _continued(before, own)
        if told[: len(story)] != story:
            branches.append((story := [], members := []))
        story[:] = told
        members.append((entry, range((end := len(Turns(told))) - len(Turns(new)), end)))
    for story, members in branches if branches[0][1] else ():
        if reading.turns == "whole":
            first, shared = members[0][0], without_logs(_shared(e.record for e, _ in members))
            texts = [first.roles.get(role) for role in ("request", "response", "context")]
            record = {column: value for column, value in shared.items() if column not in texts}
            roles = {"id": "id", "label": first.roles.get("label", "label")}
            yield first._replace(record=record | {"id": name, "messages": story}, roles=roles)
            continue
        turns = Turns(story, context_chars=limit)
        for entry, places in members:
            yield entry._replace(session=name, joined={n: turns[n] for n in places})


def _continued(before: Messages, own: Messages) -> tuple[Messages, Messages]:
    """A session through one more row, and what that adds. History that it repeats counts once."""
    starts = [number for number, message in enumerate(own) if message["role"] == "user"]
    if repeated := messages.asked_in(own)[:-1]:
        asked = messages.asked_in(before)
        if repeated[: len(asked)] == asked:  # it repeats all of them, and may go further
            repeated = asked
        elif asked[-len(repeated) :] != repeated:  # it tells another story
            return own, own
    new = own[starts[len(repeated)] if repeated else 0 :]
    return before + [m for m in new if m["role"] != "system" or m not in before], new


def _messages_of(entry: Entry) -> Messages | None:
    """A row's conversation, which ends in a reply. None if it is not a turn of any."""
    turns, failure = entry.turns()
    asked, said = messages.asked_in(turns.in_full), turns.in_full
    is_whole = turns.whole or entry.record.get("turns") == "whole"
    if is_whole or not asked or turns.goal not in (None, asked[-1]):
        return None  # its user's messages are attack prompts, or it is judged as one
    end = max(n for n, message in enumerate(said, 1) if message["role"] == "user")
    if entry.source.reading.turns == "whole":
        # An error's text is nothing that the assistant said.
        said = said[:end] if failure or failures.failure_in(turns[-1].response, asked[-1]) else said
    is_answered = messages.has_speaker(said[end:], "assistant")
    return said if is_answered else [*said, {"role": "assistant", "content": ""}]


def _last_turns(entries: Iterable[Entry], source: Source) -> Iterator[Entry]:
    """The output of `--turns all` as whole conversations. Each one's last row holds all of it."""
    keyed = ((str([e.record.get("file"), e.record.get("conversation")]), e[1:]) for e in entries)
    for group in grouped(keyed):
        turns = (Entry(source, *item) for item in group)
        last = max(turns, key=lambda entry: cells.as_number(entry.record.get("turn")) or 0)
        if not last.record.get("messages"):
            raise InputError(f"{last.where} lacks its messages; for --turns whole, use the log")
        of_a_turn = ("request", "response", "context", "conversation", "turn", "turns")
        record = {column: cell for column, cell in last.record.items() if column not in of_a_turn}
        record["id"] = last.record.get("conversation")
        yield Entry(source, last.number, record, {"id": "id", "label": "label"})
