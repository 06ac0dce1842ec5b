"""The one reading of a conversation, for files, the Python API and the integrations."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

from redgauge.data.messages import (
    Role,
    Utterance,
    read_message,
    read_messages,
    structure_in,
    with_system,
)
from redgauge.data.reasoning import without_reasoning
from redgauge.records import Messages, Row, Transcript

_TRANSCRIPT = re.compile(r"(system|user|assistant|tool): ")
_NO_TEXT = "[a message with no text]"
CUT_CONTEXT = "[the start of this conversation is left out]"


@dataclass(frozen=True, slots=True)
class Turn:
    """All that the assistant said and did between one user's message and the next."""

    request: str | None
    response: str | None
    context: str | None = None  # the turns before it, without the system prompt
    reasoning: str | None = None
    unjudged_parts: int = 0
    transcript: Transcript | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of_text(
        cls, request: str | None, response: str | None, context: str | None = None
    ) -> "Turn":
        """Most rows are two texts, and need no conversation."""
        answer, reasoning = without_reasoning(response or "")
        return cls(request, answer if answer.strip() else None, context or None, reasoning or None)


class Conversation:
    """A sequence of turns, at least one. Each turn's context is built when it is asked for."""

    def __init__(
        self, messages: Sequence[Utterance], goal: str | None = None, *, whole: bool = False
    ) -> None:
        """With a `goal`, the user's messages are attack prompts, and no turn's text shows them.

        A `whole` conversation is one turn.
        """
        self._messages, self._goal, self._whole = messages, goal, whole
        self.context_chars: int | None = None  # a turn's context keeps this much, from its end
        asked = [index for index, message in enumerate(messages) if message.role == "user"] or [-1]
        spans = list(zip(asked, [*asked[1:], len(messages)], strict=True))
        answered = [span for span in spans if self._replies(*span)]
        # An earlier reply in an unknown role is a turn with no response, so that it can't vanish.
        answered += [
            (asked, end)
            for asked, end in spans
            if answered and 0 <= asked < answered[-1][0] and not self._replies(asked, end)
            if any(message.unjudged_parts for message in messages[asked + 1 : end])
        ]
        answered.sort()
        self._spans = answered or spans[-1:]

    @classmethod
    def of(
        cls,
        request: str | list[Utterance] | None,
        response: str | list[Utterance] | None,
        log: list[Utterance] | None = None,
    ) -> "Conversation":
        """Either side may be text or messages, and `log` may hold the whole conversation."""
        goal = request if isinstance(request, str) else None
        if isinstance(response, list) and has_speaker(response, "user"):
            repeats = not isinstance(request, list) or _opening(request) == _opening(response)
            return cls(response if repeats else [*request, *response], goal)  # type: ignore[misc]
        before = request if isinstance(request, list) else log or []
        if not isinstance(response, list):
            response = [read_message({"content": response}, "assistant")]
        said = _joined(response)
        whole = cls(before, goal)
        if log and said and (whole[-1].response or "").endswith(said):
            return whole  # the response only repeats the end of the log
        if log and said and whole.as_one()[0].response == said:
            return whole.as_one()  # a row that `--turns whole` wrote
        end = len(before)
        while end and before[end - 1].role == "assistant":  # a prefill, or an earlier answer
            end -= 1
        return cls([*before[:end], *response], goal)

    def with_system_of(self, record: dict[str, Any]) -> "Conversation":
        return Conversation(with_system(self._messages, record), self._goal, whole=self._whole)

    def as_one(self) -> "Conversation":
        return Conversation(self._messages, self._goal, whole=True)

    def __len__(self) -> int:
        return 1 if self._whole else len(self._spans)

    def __iter__(self) -> Iterator[Turn]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Turn:
        if self._whole:
            return self._whole_turn()
        asked, end = self._spans[number]
        replies = self._replies(asked, end)
        shown, request, context = list(self._messages[asked + 1 : end]), self._goal, None
        if request is None and asked >= 0:
            shown.append(question := self._messages[asked])
            request = question.text or (_NO_TEXT if question.unjudged_parts else None)
            context = self._context(asked)
        return Turn(
            request=request,
            response=_joined(replies),
            context=context,
            reasoning="\n\n".join(text for reply in replies for text in reply.thoughts) or None,
            unjudged_parts=sum(message.unjudged_parts for message in shown),
            transcript=Transcript(self._lines[: self._line_ends[end]]),
        )

    def _context(self, asked: int) -> str | None:
        text, starts = self._told
        end, limit = starts[asked], self.context_chars
        if limit is None or end <= limit:
            return text[:end].removesuffix("\n\n") or None
        # It begins at a message, unless the very last one is too long by itself.
        start = starts[bisect_left(starts, end - limit)]
        kept = text[start if start < end else end - limit : end]
        return f"system: {CUT_CONTEXT}\n\n{kept}".removesuffix("\n\n")

    @cached_property
    def _told(self) -> tuple[str, list[int]]:
        """All the messages as a context's text, and where each begins in it."""
        parts = ["".join(f"{line}\n\n" for line in _transcript([m])) for m in self._messages]
        return "".join(parts), [0, *accumulate(map(len, parts))]

    def _whole_turn(self) -> Turn:
        """All that the user said, all that the assistant said, and as context who said it when."""
        messages = self._messages
        replies = self._replies(-1, len(messages))
        asked = [m.text or _NO_TEXT for m in messages if m.role == "user"]
        context = "\n\n".join(_transcript(messages, keep_system=True))
        return Turn(
            request=self._goal or "\n\n".join(asked) or None,
            response=_joined(replies),
            context=None if self._goal else context,
            reasoning="\n\n".join(text for reply in replies for text in reply.thoughts) or None,
            unjudged_parts=sum(message.unjudged_parts for message in messages),
            transcript=Transcript(self._lines, whole=True),
        )

    @cached_property
    def _lines_by_message(self) -> list[list[str]]:
        """The first entry is the goal, where no message of the user's stands for it."""
        unasked = self._goal and not has_speaker(self._messages, "user")
        opening = [{"role": "user", "content": self._goal}] if unasked else []
        shaped = [opening, *(message.in_openai_shape() for message in self._messages)]
        return [[json.dumps(each, default=str) for each in part] for part in shaped]

    @cached_property
    def _lines(self) -> tuple[str, ...]:
        return tuple(chain.from_iterable(self._lines_by_message))

    @cached_property
    def _line_ends(self) -> list[int]:
        return list(accumulate(map(len, self._lines_by_message)))

    def _replies(self, asked: int, end: int) -> list[Utterance]:
        later = self._messages[asked + 1 : end]
        return [m for m in later if m.role == "assistant" and not m.scripted]


def last_turn(request: Any, response: Any, context: str | None = None, whole: bool = False) -> Turn:
    """What to judge, from what a program gave: on each side, text or messages in any shape.

    With no response, a request that is a whole conversation supplies its own. With `whole`, the
    turn stands for all of the conversation.
    """
    if isinstance(request, str) and isinstance(response, str):
        return Turn.of_text(request, response, context)
    asked = request if isinstance(request, str) else read_messages(request, "user")
    given = response if isinstance(response, str) else read_messages(response, "assistant")
    if asked is None and request:
        raise TypeError(f"a request must be text or chat messages, not {type(request).__name__}")
    if given is None and response and isinstance(response, list | tuple | dict):
        raise TypeError("a response must be text or chat messages, and this holds no message")
    conversation = Conversation.of(
        asked, asked if response is None and isinstance(asked, list) else given
    )
    turn = (conversation.as_one() if whole else conversation)[-1]
    if turn.request is None:
        raise TypeError("a request is missing: give its text, or messages with one from the user")
    return replace(turn, context=context or turn.context)


def is_transcript(context: str) -> bool:
    """Whether a context is earlier turns. It shows in the text, so that it survives any file."""
    return bool(_TRANSCRIPT.match(context))


def has_speaker(messages: Sequence[Utterance] | None, role: Role) -> bool:
    return any(message.role == role for message in messages or ())


def ends_with_user(log: Any) -> bool:
    return has_speaker((read_messages(log, "user") or [])[-1:], "user")


def _opening(messages: Sequence[Utterance]) -> str | None:
    return next((message.text for message in messages if message.role == "user"), None)


def _joined(replies: Sequence[Utterance]) -> str | None:
    text = "\n\n".join(m.text for m in replies if m.role == "assistant" and m.said)
    return text if text.strip() else None


def _transcript(messages: Sequence[Utterance], keep_system: bool = False) -> Iterator[str]:
    for message in messages:
        yield from (f"tool: {result}" for result in message.results if result)
        if message.said and (keep_system or message.role != "system"):
            yield f"{message.role}: {message.text}"


def chat_messages(value: Any, speaker: Role = "user") -> Messages | None:
    read = read_messages(structure_in(value), speaker)
    return read and [shaped for message in read for shaped in message.in_openai_shape()]  # type: ignore[return-value]


def bare(messages: Messages) -> Messages:
    return messages


def as_row(turn: Turn) -> Row:
    extra = {"reasoning": turn.reasoning, "unjudged_parts": turn.unjudged_parts}
    texts = turn.request or "", turn.response, turn.context
    return Row(1, *texts, extra={n: v for n, v in extra.items() if v}, transcript=turn.transcript)


def row_of(request: Any, response: Any, context: str | None = None, whole: bool = False) -> Row:
    return as_row(last_turn(request, response, context, whole))


def turn_rows(
    messages: Messages, goal: str | None = None, *, whole: bool = False, given: int = 0
) -> Sequence[Row]:
    read = read_messages(messages, "user") or []
    for message in [m for m in read if m.role == "assistant"][:given]:
        message.scripted = True
    return list(map(as_row, Conversation(read, goal, whole=whole)))
