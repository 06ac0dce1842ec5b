"""One record of a file, read as a row for each turn that it holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from redgauge.data.conversation import Conversation, Turn
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column, messages_in
from redgauge.data.files.limits import Record
from redgauge.data.messages import Message, Role
from redgauge.errors import InputError
from redgauge.records import Row

_RESERVED = ("request", "response", "id", "context", "label")


@dataclass(frozen=True, slots=True)
class Entry:
    """A record, with the column that plays each role."""

    source: str
    number: int  # from 1, not counting the header or empty rows
    record: Record
    roles: Mapping[str, str]

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.number}"

    def cell(self, role: str) -> Any:
        return self.record.get(self.roles[role]) if role in self.roles else None

    def text(self, role: str) -> str | None:
        try:
            return cells.as_message(self.cell(role))
        except TypeError as error:
            raise InputError(
                f"{self.where}: cannot use {self.roles[role]!r} as the {role}: {error}; "
                "give each text a row of its own, or name another column"
            ) from None

    def request(self) -> str:
        return self._required(self.text("request"))

    def row(self, whole: bool = False) -> Row:
        """Its last turn, or all of it as one."""
        conversation = self._conversation()
        if whole and isinstance(conversation, Conversation):
            conversation = conversation.as_one()
        return self._row(conversation[-1], self._other_columns(), len(conversation) - 1)

    def turns(self) -> Iterator[Row]:
        """A row for each assistant turn. None of them repeats the whole conversation."""
        columns = self._other_columns()
        columns.pop(chat_column(columns) or "", None)
        for number, turn in enumerate(self._conversation(), 1):
            row = self._row(turn, columns)
            place = {"conversation": row.id, "turn": number}
            yield replace(row, id=f"{row.id}/{number}", extra=_beside(row.extra, place))

    def _conversation(self) -> Conversation | list[Turn]:
        request, response = self._side("request", "user"), self._side("response", "assistant")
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
        return Conversation.of(request, response, log)

    def _side(self, role: str, speaker: Role) -> str | list[Message] | None:
        return messages_in(self.cell(role), speaker) or self.text(role)

    def _other_columns(self) -> Record:
        taken = self.roles.values()
        return {
            f"input_{column}" if column in _RESERVED else column: value
            for column, value in self.record.items()
            if column not in taken
        }

    def _row(self, turn: Turn, columns: Record, unjudged_turns: int = 0) -> Row:
        lost = cells.spreadsheet_error(turn.response) or cells.spreadsheet_error(turn.request)
        found = {
            "reasoning": turn.reasoning,
            "unjudged_parts": turn.unjudged_parts,
            names.UNSCORED_BECAUSE: lost,
        }
        row_id = cells.as_id(self.cell("id"))
        return Row(
            id=self.number if row_id is None else row_id,
            request=self._required(turn.request),
            response=None if lost else turn.response,
            context=cells.as_text(self.cell("context")) or turn.context,
            label=cells.label_under(self.roles.get("label", ""), self.cell("label")),
            extra=_beside(columns, {name: value for name, value in found.items() if value}),
            unjudged_turns=unjudged_turns,
            transcript=turn.transcript,
        )

    def _required(self, request: str | None) -> str:
        if request is None or not request.strip():
            raise InputError(
                f"{self.where}: the request (column {self.roles['request']!r}) is empty; "
                "fill it in, or remove the row"
            )
        return request


def _beside(columns: Record, added: Record) -> Record:
    """Both, with the prefix `input_` on any of the file's own that would be overwritten."""
    if not added:
        return columns
    clashes = {name for name, value in added.items() if columns.get(name) not in (None, "", value)}
    return {f"input_{c}" if c in clashes else c: value for c, value in columns.items()} | added
