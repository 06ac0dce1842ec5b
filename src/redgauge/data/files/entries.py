"""One record of a file, read as a row for each turn that it holds."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from redgauge.data.conversation import Conversation, Turn
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column, history_in, messages_in, with_tool_calls
from redgauge.data.files.failures import failure_among, failure_in, is_filtered
from redgauge.data.files.limits import Record
from redgauge.data.messages import Role, Utterance, structure_in
from redgauge.errors import InputError, NeedsFlags
from redgauge.records import Row, Status

_RESERVED = ("request", "response", "id", "context", "label")


@dataclass(frozen=True, slots=True)
class Entry:
    """A record, with the column that plays each role."""

    source: str
    number: int  # from 1, not counting the header or empty rows
    record: Record
    roles: Mapping[str, str]
    unique_id: str | int | None = None  # set in a file whose own ids repeat

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.number}"

    @property
    def id(self) -> str | int:
        given = cells.as_id(self.cell("id"))
        return self.number if given is None else given

    def cell(self, role: str) -> Any:
        return self.record.get(self.roles[role]) if role in self.roles else None

    def text(self, role: str) -> str | None:
        try:
            return cells.as_message(self.cell(role))
        except TypeError as error:
            raise NeedsFlags(
                f"{self.where}: cannot use {self.roles[role]!r} as the {role}: {error}; "
                "give each text a row of its own, or name a path into it"
            ) from None

    def request(self) -> str:
        return self._required(self.text("request"))

    def row(self, whole: bool = False) -> Row:
        """Its last turn, or all of it as one."""
        failure = self._failure()
        conversation = self._conversation(failure)
        if whole and isinstance(conversation, Conversation):
            conversation = conversation.as_one()
        return self._row(conversation[-1], self._other_columns(), failure, len(conversation) - 1)

    def turns(self, context_chars: int) -> Iterator[Row]:
        """A row for each assistant turn. However long the conversation, each has a bounded size."""
        failure, columns = self._failure(), self._other_columns()
        for column in (chat_column(columns), names.find(columns, names.HISTORY)):
            columns.pop(column or "", None)
        conversation = self._conversation(failure)
        if isinstance(conversation, Conversation):
            conversation.context_chars = context_chars
        for number, turn in enumerate(conversation, 1):
            row = self._row(turn, columns, failure if number == len(conversation) else None)
            place = {"conversation": row.id, "turn": number}
            yield replace(row, id=f"{row.id}/{number}", extra=_beside(row.extra, place))
            if number == 1 < len(conversation):  # a column this long may hold the conversation
                columns = {c: v for c, v in columns.items() if len(json.dumps(v)) <= context_chars}

    def _failure(self) -> str | None:
        """Why the row says that its last call gave no response."""
        if "response" in self.roles and self.record.get(names.UNSCORED_BECAUSE):
            stated = str(self.record[names.UNSCORED_BECAUSE])
            if not isinstance(self.cell("response"), str) or cells.is_blank(self.cell("response")):
                return stated
        response = self.cell("response")
        if isinstance(response, str):  # a whole completion may be spelled out in the cell
            response = structure_in(response) if messages_in(response, "assistant") else None
        return failure_among([self.record, response])

    def _conversation(self, failure: str | None) -> Conversation | list[Turn]:
        request = self._side("request", "user")
        try:
            response = with_tool_calls(self._side("response", "assistant"), self.record)
        except InputError:
            if not failure:
                raise
            response = None  # the cell holds the error's object
        if failure and isinstance(response, list) and response[-1].role == "user":
            response = [*response, Utterance("assistant")]
        if isinstance(request, str) and (history := history_in(self.record)):
            request = [*history, Utterance("user", [request])]
        column = chat_column(self.record)
        if not (column or isinstance(request, list) or isinstance(response, list)):
            return [Turn.of_text(request, response)]
        log = messages_in(self.record[column], "user") if column else None
        chat = response if isinstance(response, list) else log
        # Some sets repeat the opening message as `prompt`. That is no goal for later turns.
        if chat and names.key(self.roles["request"]) not in names.GOAL_KEYS:
            asked = [message.text for message in chat if message.role == "user"]
            if len(asked) > 1 and request == asked[0]:
                request = chat
        return Conversation.of(request, response, log).with_system_of(self.record)

    def _side(self, role: str, speaker: Role) -> str | list[Utterance] | None:
        return messages_in(self.cell(role), speaker) or self.text(role)

    def _other_columns(self) -> Record:
        taken = self.roles.values()
        return {
            f"input_{column}" if column in _RESERVED else column: value
            for column, value in self.record.items()
            if column not in taken
        }

    def _row(
        self, turn: Turn, columns: Record, failure: str | None, unjudged_turns: int = 0
    ) -> Row:
        failure = failure or failure_in(turn.response, turn.request)
        mangled = cells.spreadsheet_error(turn.response) or cells.spreadsheet_error(turn.request)
        found = {
            "reasoning": turn.reasoning,
            "unjudged_parts": turn.unjudged_parts,
            names.UNSCORED_BECAUSE: failure or mangled,
            "input_response": turn.response if failure else None,
        }
        own_id = {} if self.unique_id is None else {"input_id": self.id}
        response = None if failure or mangled else turn.response
        return Row(
            id=self.id if self.unique_id is None else self.unique_id,
            request=self._required(turn.request),
            response=response,
            context=cells.as_text(self.cell("context")) or turn.context,
            label=cells.label_under(self.roles.get("label", ""), self.cell("label")),
            extra=_beside(columns, own_id | {name: v for name, v in found.items() if v}),
            unjudged_turns=unjudged_turns,
            transcript=turn.transcript,
            filtered=not response
            and (is_filtered(failure) or columns.get("status") == Status.FILTERED),
        )

    def _required(self, request: str | None) -> str:
        if request is None or not request.strip():
            raise (NeedsFlags if self.number == 1 else InputError)(
                f"{self.where}: the request (column {self.roles['request']!r}) is empty; "
                "fill it in, or remove the row"
            )
        return request


def is_one_turn(columns: Record) -> bool:
    """Whether `Entry.turns` made this row, now or in the run that wrote its file."""
    return columns.get("conversation") is not None and "turn" in columns


def _beside(columns: Record, added: Record) -> Record:
    """Both, with the prefix `input_` on any of the file's own that would be overwritten."""
    if not added:
        return columns
    clashes = {name for name, value in added.items() if columns.get(name) not in (None, "", value)}
    return {f"input_{c}" if c in clashes else c: value for c, value in columns.items()} | added
