"""From a table's records to rows: which column plays which role, and what its cells say."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Literal

from pydantic import Field, field_validator

from redgauge.config import Settings
from redgauge.data import cells, names
from redgauge.data.columns import missing_column, read_records
from redgauge.data.conversation import Turns, asked_in, combined, text_row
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
from redgauge.data.paths import spelled
from redgauge.data.text import Source
from redgauge.errors import InputError
from redgauge.records import Messages, Record, Row, Status

ROLES = {
    "request": names.REQUEST,
    "response": names.RESPONSE,
    "id": names.ID,
    "context": names.CONTEXT,
    "label": names.LABEL,
}
UNREADABLE = "the row cannot be read"

_LOOKAHEAD_ROWS = 1000  # JSON rows may leave keys out, so the first needn't show every column
_BESIDE_TEXTS = (*names.CHAT, *names.HISTORY, *names.TOOL_CALLS, "mapping")
_OF_TRACES = ("trace_id", "span_id", "session_id", "project_id")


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
        columns = without_logs(self._other_columns())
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
        if self.part_of:
            return *self.part_of[1:], failure
        try:
            turns = self._conversation(failure)
        except TypeError as error:
            turns = [text_row(cells.as_text(self.cell("request")), None)]
            failure = failure or f"{UNREADABLE}: {error}"
        # A row that `score` wrote stays what it was: one turn, or a whole conversation.
        is_one = is_written_turn(self.record)
        whole = not is_one and (whole or self.record.get("turns") == "whole")
        if isinstance(turns, Turns) and (whole or context_chars is not None):
            whole = whole or turns.whole
            turns = Turns(turns.messages, turns.goal, whole=whole, context_chars=context_chars)
        return turns, range(len(turns) - 1 if is_one else 0, len(turns)), failure

    def _failure(self) -> str | None:
        response = self.cell("response")
        if isinstance(response, str) and response.strip():
            response = structure_in(unquoted(response))  # it may spell a provider's object
            is_provider = cells.as_mapping(response).keys() & {"candidates", "promptFeedback"}
            if isinstance(response, str) or not (
                is_provider or chat_messages(response, "assistant")
            ):
                return failure_among([self.record])
        stated = cells.as_text(self.record.get(names.UNSCORED_BECAUSE))
        return stated or failure_among([self.record, response])

    def _sides(self, failure: str | None) -> tuple[str | Messages | None, str | Messages | None]:
        """What the cells of the request and of the response say."""
        request, response = self.cell("request"), self.cell("response")
        # Where a request was saved as JSON, so was its response. Alone, a quoted text is quoted.
        encoded = _is_json(request) and bool(
            names.find(self.record, _OF_TRACES)
            or (_is_json(response) and (request.startswith('"') or "\\" in response))
        )
        asked = said(request, "user", self.reading.roles, encoded=encoded)
        try:
            return asked, said(response, "assistant", self.reading.roles, encoded=encoded)
        except TypeError:
            if not failure:
                raise
        return asked, None  # the cell holds the error's object

    def _conversation(self, failure: str | None) -> Turns | list[Row]:
        """Its two sides, with any log, history and tool calls that have columns of their own."""
        record, (request, response), log = self.record, self._sides(failure), None
        if names.find(record, _BESIDE_TEXTS):
            log = _log(record, self.roles, self.reading.roles)
            response = _with_calls(response, cells.under(record, names.TOOL_CALLS))
            if isinstance(request, str) and (history := history_in(record, self.reading.roles)):
                request = [*history, {"role": "user", "content": request}]
        if not (log or isinstance(request, list) or isinstance(response, list)):
            return [text_row(request, response)]
        request = request if self.roles.get("request") in record else log
        column = self.roles.get("response", "")
        if column not in record or (log and names.key(column) in names.CHAT_KEYS):
            response = log or (request if isinstance(request, list) else response)
        elif not (response or failure) and isinstance(request, list) and _is_answered(request):
            response = request  # some tools log the reply as the input's last message
        if failure and isinstance(response, list) and response[-1]["role"] == "user":
            response = [*response, {"role": "assistant", "content": ""}]
        # Some sets repeat the opening message as `prompt`. That is no goal for later turns.
        chat = (response if isinstance(response, list) else log) or []
        asked = list(asked_in(chat))
        is_goal = names.key(self.roles.get("request", "")) in names.GOAL_KEYS
        if not is_goal and len(asked) > 1 and request == asked[0]:
            request = chat
        turns = Turns(chat) if request is response else combined(request, response, log)
        if (messages := with_system(turns.messages, record)) is turns.messages:
            return turns
        return Turns(messages, turns.goal, whole=turns.whole)

    def _other_columns(self) -> Record:
        taken = (*self.roles.values(), names.LABEL_COLUMN)
        columns = {
            f"input_{column}" if column in ROLES else column: value
            for column, value in self.record.items()
            if column not in taken or column == self.roles.get("conversation")
        }
        return without_logs(columns) if self.part_of else columns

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
    for column in names.find_all(record, names.CHAT):
        if messages := chat_messages(structure_in(record[column]), "user", speakers):
            return messages
    if "mapping" in record:
        return chat_messages(record, "user", speakers)
    has_reply = names.key(roles.get("response", "messages")) not in names.CHAT_KEYS
    return None if has_reply else spoken(cells.under(record, names.CHAT))


def _with_calls(response: str | Messages | None, cell: Any) -> str | Messages | None:
    calls = [call for call in cells.as_list(spelled(cell)) if isinstance(call, dict)]
    if not calls or isinstance(response, list) or "[tool call] " in (response or ""):
        return response
    return chat_messages({"role": "assistant", "content": response, "tool_calls": calls})


def _is_answered(messages: Messages) -> bool:
    return messages[-1]["role"] == "assistant"


def _is_json(cell: Any) -> bool:
    return isinstance(cell, str) and (unquoted(cell) != cell or spelled(cell) != cell)


def without_logs(columns: Record) -> Record:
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
    records = read_records(source, chosen, reading.encoding, reading.rows, reading.requests)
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
