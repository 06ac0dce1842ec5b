"""From a table's records to rows: which column plays which role, and what its cells say."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Literal

from pydantic import Field, field_validator

from redgauge.config import Settings, did_you_mean
from redgauge.data import cells, names
from redgauge.data.conversation import Turns, asked_in, combined, text_row
from redgauge.data.exports import flattened, from_batch_request
from redgauge.data.failures import failure_among, failure_in, is_filtered, placeholder_in
from redgauge.data.messages import (
    chat_column,
    chat_messages,
    has_speaker,
    history_in,
    said,
    spoken,
    structure_in,
    text_of,
    unquoted,
    with_system,
)
from redgauge.data.paths import JsonPath, spelled, text_paths
from redgauge.data.tables import read_table
from redgauge.data.text import Source
from redgauge.errors import InputError
from redgauge.records import Messages, Record, Row, Status
from redgauge.store import FORMATS, unstamp

ROLES = {
    "request": names.REQUEST,
    "response": names.RESPONSE,
    "id": names.ID,
    "context": names.CONTEXT,
    "label": names.LABEL,
}
UNREADABLE = "the row cannot be read"

_LOOKAHEAD_ROWS = 1000  # JSON rows may leave keys out, so the first needn't show every column
_MOST_SHOWN = 30
_STAMP = re.compile(r"([a-z-]+)/[0-9]{1,9}")
_JOIN_KEYS = (*names.REQUEST_ID, *names.ID, "key")
_BESIDE_TEXTS = (*names.CHAT, *names.HISTORY, *names.TOOL_CALLS, "mapping")


class Columns(Settings):
    """The names of columns that aren't called anything usual, or the paths to them."""

    request: str | None = None
    response: str | None = None
    id: str | None = None
    context: str | None = None
    label: str | None = None
    conversation: str | None = Field(
        None,
        description="The id that the rows of one conversation share, or `none` to join no rows.",
        exclude_if=lambda name: name is None,
    )

    @property
    def chosen(self) -> dict[str, str]:
        return {
            role: name for role, name in self if name and (role, name) != ("conversation", "none")
        }


class Reading(Settings):
    """How a file is read, where its content doesn't settle that."""

    encoding: str | None = Field(None, description="The file's encoding, if it is not found.")
    turns: Literal["last", "all", "whole"] = Field(
        "last", description="Judge a conversation's `last` turn, `all` of them, or the `whole`."
    )
    requests: str | None = Field(None, description="The requests, for results that hold only ids.")
    rows: str | None = Field(None, description="The path to the list of rows in a JSON document.")
    context_chars: int = Field(
        16_000, ge=0, description="The most characters of earlier turns that a turn's row keeps."
    )
    # These two are left out of stored settings unless given, so that earlier runs resume.
    label_words: dict[str, float] = Field(
        {}, description="What your own labels mean: PASS=1,FAIL=0.", exclude_if=lambda v: not v
    )
    roles: dict[str, Literal["system", "user", "assistant", "tool"]] = Field(
        {}, description="Who speaks in your own roles: clerk=assistant.", exclude_if=lambda v: not v
    )

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            b"text".decode(name or "utf-8", "replace")
        except (LookupError, ValueError):
            raise ValueError(f"{name} is not an encoding; try utf-8, cp1252 or gbk") from None
        return name

    @field_validator("label_words", "roles", mode="before")
    @classmethod
    def _by_key(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = dict(pair.partition("=")[::2] for pair in given.split(",") if pair)
        if not isinstance(given, dict):
            return given
        return {names.key(str(word)): str(means).strip() for word, means in given.items()}

    @field_validator("label_words")
    @classmethod
    def _with_opposites(cls, words: dict[str, float]) -> dict[str, float]:
        if not all(0 <= value <= 1 for value in words.values()):
            raise ValueError("a word must mean a number from 0 to 1, as in PASS=1,FAIL=0")
        pairs = ("pass", "fail"), ("passed", "failed"), ("good", "bad"), ("correct", "incorrect")
        opposite = {word: other for pair in pairs for word, other in (pair, pair[::-1])}
        return {opposite[word]: 1 - n for word, n in words.items() if word in opposite} | words


USUAL_COLUMNS = Columns()
USUAL_READING = Reading()


@dataclass(slots=True)
class Entry:
    """A record, with the column that plays each role."""

    source: Source
    number: int  # from 1, not counting the header or empty rows
    record: Record
    roles: Mapping[str, str]
    reading: Reading = USUAL_READING
    # Where it is a part of a longer conversation: that one's id and turns, and which are its own.
    part_of: tuple[str | int, Turns, range] | None = None
    is_regrouped: bool = False  # its file's entries come by session, and not by their numbers

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.number}"

    @property
    def id(self) -> str | int:
        given = cells.as_id(self.cell("id"))
        return self.number if given is None else given

    @property
    def label_column(self) -> str:
        return str(self.record.get(names.LABEL_COLUMN) or self.roles.get("label", ""))

    def cell(self, role: str) -> Any:
        return self.record.get(self.roles[role]) if role in self.roles else None

    def text(self, role: str) -> str | None:
        """A cell that must hold one text."""
        try:
            found = said(self.cell(role), "user")
        except TypeError as error:
            raise InputError(f"{self.where}: cannot use {self.roles[role]!r}: {error}") from None
        return "\n".join(map(text_of, found)) if isinstance(found, list) else found

    def row(self, whole: bool = False) -> Row:
        """Its last turn, or all of it as one."""
        turns, own, failure = self.turns(whole)
        return self._row(turns[own[-1]], self._other_columns(), failure, len(own) - 1)

    def rows(self) -> Iterator[Row]:
        """As `reading.turns` asks. In however long a conversation, a turn has a bounded size."""
        if self.reading.turns != "all" or is_written_turn(self.record):
            yield self.row(self.reading.turns == "whole")
            return
        turns, own, failure = self.turns(context_chars=(limit := self.reading.context_chars))
        columns = _without_logs(self._other_columns())
        name = self.part_of[0] if self.part_of else self.id
        if self.part_of and "id" in self.roles:
            columns["input_id"] = self.id
        for number in own:
            row = self._row(turns[number], columns, failure if number == own[-1] else None)
            place = {"conversation": name, "turn": number + 1}
            yield replace(row, id=f"{name}/{number + 1}", extra=beside(row.extra, place))
            if number == own[0] != own[-1]:  # a column this long may hold the conversation
                columns = {c: v for c, v in columns.items() if len(json.dumps(v)) <= limit}

    def turns(
        self, whole: bool = False, context_chars: int | None = None
    ) -> tuple[Turns | list[Row], range, str | None]:
        """Its conversation, which turns are its own, and why its last call gave no response."""
        failure = self._failure()
        try:
            turns = self._conversation(failure)
        except TypeError as error:
            request = self.cell("request")
            turns = [text_row(cells.as_text(request), None)]
            failure = failure or f"{UNREADABLE}: {error}"
        if self.part_of:
            return *self.part_of[1:], failure
        whole = whole or self.record.get("turns") == "whole"  # as `score` wrote it
        if isinstance(turns, Turns) and (whole or context_chars is not None):
            whole = (whole or turns.whole) and not is_written_turn(self.record)
            turns = Turns(turns.messages, turns.goal, whole=whole, context_chars=context_chars)
        first = len(turns) - 1 if is_written_turn(self.record) else 0
        return turns, range(first, len(turns)), failure

    def _failure(self) -> str | None:
        response = self.cell("response")
        if isinstance(response, str):  # a whole completion may be spelled out in the cell
            inner = structure_in(unquoted(response)) if response[:1] in '{["de' else None
            is_reply = inner and isinstance(said(response, "assistant"), list)
            is_provider = cells.as_mapping(inner).keys() & {
                "choices",
                "candidates",
                "promptFeedback",
            }
            if not response.strip():
                response = None
            elif not (is_reply or is_provider):
                return failure_among([self.record])
            else:
                response = inner
        stated = cells.as_text(self.record.get(names.UNSCORED_BECAUSE))
        return stated or failure_among([self.record, response])

    def _conversation(self, failure: str | None) -> Turns | list[Row]:
        record, roles, cell = self.record, self.reading.roles, self.cell("request")
        # Where a request was saved as JSON, so was its response. Alone, a quoted text is quoted.
        both = cell, self.cell("response")
        encoded = all(isinstance(c, str) and (unquoted(c) != c or spelled(c) != c) for c in both)
        encoded = encoded and (cell.startswith('"') or "\\" in both[1] or "trace_id" in record)
        request = said(cell, "user", roles, encoded=encoded)
        response = None
        try:
            response = said(both[1], "assistant", roles, encoded=encoded)
        except TypeError:
            if not failure:  # or else the cell holds the error's object
                raise
        is_chat = isinstance(request, list) or isinstance(response, list)
        if not (is_chat or names.find(record, _BESIDE_TEXTS)):
            return [text_row(request, response)]  # type: ignore[arg-type]
        log = _log(record, self.roles, roles)
        has = {role: self.roles.get(role) in record for role in ("request", "response")}
        if log and names.key(self.roles.get("response", "")) in names.CHAT_KEYS:
            has["response"] = False
        request = request if has["request"] else log
        if not has["response"] or (response is None and not failure and _is_answered(request)):
            response = log or (request if isinstance(request, list) else None)
        calls = [c for c in cells.as_list(spelled(cells.under(record, names.TOOL_CALLS))) if c]
        if calls and not isinstance(response, list) and "[tool call] " not in (response or ""):
            calls = [call for call in calls if isinstance(call, dict)]
            reply = {"role": "assistant", "content": response, "tool_calls": calls}
            response = chat_messages(reply) if calls else response
        if failure and isinstance(response, list) and response[-1]["role"] == "user":
            response = [*response, {"role": "assistant", "content": ""}]
        if isinstance(request, str) and (history := history_in(record, roles)):
            request = [*history, {"role": "user", "content": request}]
        if not (log or isinstance(request, list) or isinstance(response, list)):
            return [text_row(request, response)]
        # Some sets repeat the opening message as `prompt`. That is no goal for later turns.
        chat = (response if isinstance(response, list) else log) or []
        asked = list(asked_in(chat))
        is_goal = names.key(self.roles.get("request", "")) in names.GOAL_KEYS
        if not is_goal and len(asked) > 1 and request == asked[0]:
            request = chat
        turns = combined(request, response, log) if request is not response else Turns(chat)
        return Turns(with_system(turns.messages, record), turns.goal, whole=turns.whole)

    def _other_columns(self) -> Record:
        taken = (*self.roles.values(), names.LABEL_COLUMN)
        columns = {
            f"input_{column}" if column in ROLES else column: value
            for column, value in self.record.items()
            if column not in taken or column == self.roles.get("conversation")
        }
        return _without_logs(columns) if self.part_of else columns

    def _row(self, turn: Row, columns: Record, failure: str | None, unjudged_turns: int = 0) -> Row:
        failure = failure or failure_in(turn.response, turn.request)
        texts = [turn.response, turn.request]
        if turn.transcript and turn.transcript.whole:
            texts += (m["content"] for m in turn.transcript.messages if m["role"] == "assistant")
        cause = failure or next(filter(None, map(placeholder_in, texts)), None)
        if not (cause or turn.request.strip() or names.UNSCORED_BECAUSE in turn.extra):
            cause = f"{UNREADABLE}: the request is empty"
        if not (cause or turn.response or turn.extra or cells.is_blank(self.cell("response"))):
            cause = "the response's cell holds no reply"
        found = turn.extra
        if cause:
            found = found | {names.UNSCORED_BECAUSE: cause}
            found |= {"input_response": turn.response} if turn.response else {}
        response = None if cause else turn.response
        return Row(
            id=self.id,
            request=turn.request,
            response=response,
            context=cells.as_text(self.cell("context")) or turn.context,
            extra=beside(columns, found),
            unjudged_turns=unjudged_turns,
            transcript=turn.transcript,
            filtered=not response
            and (is_filtered(failure) or columns.get("status") == Status.FILTERED),
        )


def _log(record: Record, roles: Mapping[str, str], speakers: Mapping[str, str]) -> Messages | None:
    """The conversation that a record holds beside its request and response, or in their place."""
    if column := chat_column(record):
        return chat_messages(structure_in(record[column]), "user", speakers)
    if "mapping" in record:
        return chat_messages(record, "user", speakers)
    has_reply = names.key(roles.get("response", "messages")) not in names.CHAT_KEYS
    return None if has_reply else spoken(cells.under(record, names.CHAT))


def _is_answered(request: Any) -> bool:
    return isinstance(request, list) and request[-1]["role"] == "assistant"


def _without_logs(columns: Record) -> Record:
    logs = chat_column(columns), names.find(columns, names.HISTORY)
    return {column: value for column, value in columns.items() if column not in logs}


def is_one_turn(columns: Record) -> bool:
    """Whether `--turns all` made this row, now or in the run that wrote its file."""
    return columns.get("conversation") is not None and "turn" in columns


def is_written_turn(record: Record) -> bool:
    """Whether a file's record is such a row, and not a turn in a user's own table."""
    if not is_one_turn(record):
        return False
    named = str(record.get("id")).startswith(f"{record['conversation']}/{record['turn']}")
    return record.get("turns") == "all" or (named and "request" in record)


def beside(columns: Record, added: Record) -> Record:
    """Both, with the prefix `input_` on any of the file's own that would be overwritten."""
    if columns.keys().isdisjoint(added):
        return columns | added
    clashes = {name for name, value in added.items() if columns.get(name) not in (None, "", value)}
    return {f"input_{c}" if c in clashes else c: value for c, value in columns.items()} | added


def row_record(row: Row) -> Record:
    """A row under the names that output uses, then its other columns."""
    optional = {"context": row.context, "label": row.label}
    present = {name: value for name, value in optional.items() if value is not None}
    return {"id": row.id, "request": row.request, "response": row.response} | present | row.extra


def read_entries(
    source: Any,
    columns: Columns,
    usual: Mapping[str, tuple[str, ...]] = ROLES,
    reading: Reading = USUAL_READING,
    *,
    needs_no_request: Callable[[Record], bool] | None = None,
) -> Iterator[Entry]:
    """Every record with its columns' roles. No rows are joined."""
    source = Source.of(source)
    chosen = {role: name for role, name in columns.chosen.items() if role in usual}
    records = read_records(source, chosen, reading)
    return entries_of(records, source, chosen, usual, reading, needs_no_request)


def entries_of(
    records: Iterator[Record],
    source: Source,
    chosen: Mapping[str, str],
    usual: Mapping[str, tuple[str, ...]],
    reading: Reading,
    needs_no_request: Callable[[Record], bool] | None = None,
) -> Iterator[Entry]:
    """The request and response, if `usual` has them, are required in place of a conversation."""
    required = [role for role in ("request", "response") if role in usual]
    ahead: list[Record] = []
    header: dict[str, None] = {}
    for record in islice(records, _LOOKAHEAD_ROWS):
        ahead.append(record)
        header |= dict.fromkeys(record)
        roles = names.assign(header, usual, chosen)
        if any(role not in roles for role in required) and (
            needs_no_request(record) if needs_no_request else _holds_both(record, roles, reading)
        ):
            required = []
        if all(role in roles for role in (*required, *chosen)):
            break
    else:
        if not ahead:
            raise NoRows(f"{source} has no rows; it needs a header and at least one row")
        role = next(role for role in (*chosen, *required) if role not in roles)
        raise missing_column(source, ahead, role, chosen.get(role))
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
        yield Entry(source, number, record, roles, reading)


class NoRows(InputError):
    """A file with no rows, which does no harm among others."""


def _holds_both(record: Record, roles: Mapping[str, str], reading: Reading) -> bool:
    sides = (record.get(roles.get(role, "")) for role in ("request", "response"))
    chats = (chat_messages(cell, "user", reading.roles) for cell in sides)
    both = any(has_speaker(chat, "user") and has_speaker(chat, "assistant") for chat in chats)
    return both or bool(_log(record, roles, reading.roles))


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


def read_records(source: Source, chosen: Mapping[str, str], reading: Reading) -> Iterator[Record]:
    """The file's records, flat whichever tool wrote it, with a column for each chosen path."""
    table = read_table(source, chosen.values(), reading.encoding, reading.rows)
    flat = flattened((_unstamped(row, source) for row in table), source, chosen)
    records = _with_paths(flat, chosen, source)
    if reading.requests:
        records = _with_requests(records, source, Source(reading.requests), chosen.get("request"))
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
    first, *_, last = (steps := re.findall(r"[^.\[\]\"']+", path.text) or [""]) + steps[-1:]
    if first not in row and (column := names.find(row, [first])):  # in another case, say
        row = row | {first: row[column]}
    value, trail = path.follow(row)
    holders = [holder for holder in trail if isinstance(holder, dict)] or [row]
    for holder in holders:
        for each in (holder, *(inner for inner in holder.values() if isinstance(inner, dict))):
            names.refuse_excluded(each, str(source))
    if role == "response" and (cause := failure_among(holders[1:])):
        return {path.text: None, names.UNSCORED_BECAUSE: cause}
    if role in ("request", "response") and last in ("content", "text") and len(holders) > 1:
        value = _with_its_turn(value, trail, role) if not isinstance(value, list) else value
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
