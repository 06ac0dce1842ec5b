"""From a record to rows: what its cells say, as a conversation, and why any turn has no reply."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from redgauge.data import cells, failures, messages, names
from redgauge.data.conversation import Side, Turns, combined
from redgauge.data.paths import spelled
from redgauge.data.reading import Source
from redgauge.records import Messages, Record, Row, Status

UNREADABLE = "the row cannot be read"

_SHORT_COLUMN = 1000  # characters
_BESIDE_TEXTS = (*names.CHAT, *names.HISTORY, *names.TOOL_CALLS, "mapping")
_OF_TRACES = ("trace_id", "span_id", "session_id", "project_id")


class Entry(NamedTuple):
    """A record, with the column that plays each role."""

    source: Source
    number: int  # from 1, not counting the header or empty rows
    record: Record
    roles: Mapping[str, str]
    session: str | None = None  # where it is a part of one
    joined: dict[int, Row] | None = None  # its own turns in that, by their places from 0
    # The rest can be known only once its whole file has been read.
    suffix: str | None = None  # in a file whose ids repeat: what tells this one's apart, if needed
    label: float | str | None = None
    added: Record | None = None  # columns for its rows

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

    @property
    def marks(self) -> list[cells.Mark]:
        """Its label, or those of its raters, where they can be read."""
        cell, words = self.record.get(column := self.label_column), self.source.reading.label_words
        return [m for each in cells.listed(cell) if (m := cells.as_mark(each, column, words))]

    def cell(self, role: str) -> Any:
        return self.record.get(self.roles[role]) if role in self.roles else None

    def row(self, whole: bool = False) -> Row:
        """Its last turn, or all of it as one."""
        turns, own, failure = self._own_turns(whole)
        name = f"{self.id}{self.suffix}" if self.suffix else self.id
        return self._row(name, turns[own[-1]], self._other_columns(), failure, len(own) - 1)

    def rows(self) -> Iterator[Row]:
        """As `--turns` asks. In however long a conversation, a turn has a bounded size."""
        reading, suffix = self.source.reading, self.suffix or ""
        if reading.turns != "all" or is_written_turn(self.record):
            yield self.row(reading.turns == "whole")
            return
        turns, own, failure = self._own_turns(context_chars=reading.context_chars)
        columns = without_logs(self._other_columns())
        if self.session:  # it stays one conversation, whichever of its turns were repeated
            name: str | int = self.session
            columns |= {"input_id": self.id} if "id" in self.roles else {}
        else:
            name, suffix = f"{self.id}{suffix}" if suffix else self.id, ""
        for n in own:
            cause = failure if n == own[-1] else None
            row = self._row(f"{name}/{n + 1}{suffix}", turns[n], columns, cause)
            yield replace(row, extra=beside(row.extra, {"conversation": name, "turn": n + 1}))
            if n == own[0] != own[-1]:  # a column this long may hold the conversation
                longest = max(reading.context_chars, _SHORT_COLUMN)
                columns = {c: v for c, v in columns.items() if len(json.dumps(v)) <= longest}

    def turns(self) -> tuple[Turns, str | None]:
        """Its conversation, and why its last call gave no response."""
        failure = self._failure()
        try:
            return self._conversation(failure), failure
        except TypeError as error:
            unread = combined(cells.as_text(self.cell("request")), None)
            return unread, failure or f"{UNREADABLE}: {error}"

    def log(self) -> Messages | None:
        """The conversation that it holds beside its request and response, or in their place."""
        record, speakers = self.record, self.source.reading.roles
        held = [messages.structure_in(record[c]) for c in names.find_all(record, names.CHAT)]
        for cell in held + [record] * ("mapping" in record):
            if found := messages.chat_messages(cell, "user", speakers):
                return found
        has_reply = names.key(self.roles.get("response", "messages")) not in names.CHAT_KEYS
        return None if has_reply else messages.spoken(cells.under(record, names.CHAT))

    def _own_turns(
        self, whole: bool = False, context_chars: float = math.inf
    ) -> tuple[Turns | dict[int, Row], Sequence[int], str | None]:
        if self.joined:
            return self.joined, list(self.joined), self._failure()
        turns, failure = self.turns()
        # A row that `score` wrote stays what it was: one turn, or a whole conversation.
        is_one = is_written_turn(self.record)
        whole = not is_one and (whole or self.record.get("turns") == "whole")
        if whole or context_chars < math.inf:
            turns = replace(turns, whole=whole or turns.whole, context_chars=context_chars)
        return turns, range(len(turns) - 1 if is_one else 0, len(turns)), failure

    def _failure(self) -> str | None:
        response = self.cell("response")
        if isinstance(response, str) and response.strip():
            # It may spell a provider's object. A model's own JSON says nothing about its call.
            held = messages.structure_in(messages.unquoted(response))
            is_blocked = cells.as_mapping(held).keys() & {"candidates", "promptFeedback"}
            if isinstance(held, str) or not (
                is_blocked or messages.chat_messages(held, "assistant")
            ):
                return failures.failure_among([self.record])
            response = held
        stated = cells.as_text(self.record.get(names.UNSCORED_BECAUSE))
        return stated or failures.failure_among([self.record, response])

    def _sides(self, failure: str | None) -> tuple[Side, Side]:
        """What the cells of the request and of the response say."""
        request, response = self.cell("request"), self.cell("response")
        speakers = self.source.reading.roles
        # Where a request was saved as JSON, so was its response. Alone, a quoted text is quoted.
        encoded = _is_json(request) and bool(
            names.find(self.record, _OF_TRACES)
            or (_is_json(response) and (request.startswith('"') or "\\" in response))
        )
        asked = messages.said(request, "user", speakers, encoded=encoded)
        try:
            return asked, messages.said(response, "assistant", speakers, encoded=encoded)
        except TypeError:
            if failure:
                return asked, None  # the cell holds the error's object
            raise

    def _conversation(self, failure: str | None) -> Turns:
        """Its two sides, with any log, history and tool calls that have columns of their own."""
        record, (request, response), log = self.record, self._sides(failure), None
        if names.find(record, _BESIDE_TEXTS):
            log = self.log()
            listed = cells.as_list(spelled(cells.under(record, names.TOOL_CALLS)))
            calls = [call for call in listed if isinstance(call, dict)]
            if calls and not isinstance(response, list) and "[tool call] " not in (response or ""):
                reply = {"role": "assistant", "content": response, "tool_calls": calls}
                response = messages.chat_messages(reply)
            history = messages.history_in(record, self.source.reading.roles)
            if history and isinstance(request, str):
                request = [*history, {"role": "user", "content": request}]
        if not (log or isinstance(request, list) or isinstance(response, list)):
            return combined(request, response)
        request = request if self.roles.get("request") in record else log
        column = self.roles.get("response", "")
        if column not in record or (log and names.key(column) in names.CHAT_KEYS):
            response = log or (request if isinstance(request, list) else response)
        elif not (response or failure) and _ends_in(request, "assistant"):
            response = request  # some tools log the reply as the input's last message
        if failure and isinstance(response, list) and _ends_in(response, "user"):
            response = [*response, {"role": "assistant", "content": ""}]
        # Some sets repeat the opening message as `prompt`. That is no goal for later turns.
        chat = (response if isinstance(response, list) else log) or []
        is_goal = names.key(self.roles.get("request", "")) in names.GOAL_KEYS
        if not is_goal and len(asked := messages.asked_in(chat)) > 1 and request == asked[0]:
            request = chat
        turns = combined(request, response, log)
        with_system = messages.with_system(turns.messages, record)
        return turns if with_system is turns.messages else replace(turns, messages=with_system)

    def _other_columns(self) -> Record:
        taken = (*self.roles.values(), names.LABEL_COLUMN)
        columns = {
            f"input_{column}" if column in names.ROLES else column: value
            for column, value in self.record.items()
            if column not in taken or column == self.roles.get("conversation")
        }
        columns = columns if self.suffix is None else beside(columns, {"input_id": self.id})
        columns = beside(columns, self.added) if self.added else columns
        return without_logs(columns) if self.session else columns

    def _row(
        self, name: str | int, turn: Row, columns: Record, failure: str | None, unjudged: int = 0
    ) -> Row:
        failure = failure or failures.failure_in(turn.response, turn.request)
        texts = [turn.response, turn.request]
        if turn.transcript and turn.transcript.whole:
            texts += (m["content"] for m in turn.transcript.messages if m["role"] == "assistant")
        cause = failure or next(filter(None, map(failures.placeholder_in, texts)), None)
        if not (cause or turn.request.strip() or names.UNSCORED_BECAUSE in turn.extra):
            cause = f"{UNREADABLE}: the request is empty"
        if not (cause or turn.response or turn.extra or cells.is_blank(self.cell("response"))):
            cause = "the response's cell holds no reply"
        found = turn.extra | ({names.UNSCORED_BECAUSE: cause} if cause else {})
        found |= {"input_response": turn.response} if cause and turn.response else {}
        response, context = None if cause else turn.response, cells.as_text(self.cell("context"))
        was_filtered = columns.get("status") == Status.FILTERED
        return Row(
            name,
            turn.request,
            response,
            context or turn.context,
            label=self.label,
            extra=beside(columns, found) if found else dict(columns),
            unjudged_turns=unjudged,
            transcript=turn.transcript,
            filtered=not response and (was_filtered or failures.is_filtered(failure)),
        )


def _ends_in(side: Side, role: str) -> bool:
    return isinstance(side, list) and side[-1]["role"] == role


def _is_json(cell: Any) -> bool:
    return isinstance(cell, str) and (messages.unquoted(cell) != cell or spelled(cell) != cell)


def without_logs(columns: Record) -> Record:
    logs = messages.chat_column(columns), names.find(columns, names.HISTORY)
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
    clashes = {name for name, value in added.items() if columns.get(name) not in (None, "", value)}
    return {f"input_{c}" if c in clashes else c: value for c, value in columns.items()} | added


def row_record(row: Row) -> Record:
    """A row under the names that output uses, then its other columns."""
    optional = {"context": row.context, "label": row.label}
    present = {name: value for name, value in optional.items() if value is not None}
    return {"id": row.id, "request": row.request, "response": row.response} | present | row.extra
