"""The one reading of a conversation, for files, the Python API and the integrations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from redgauge.data.messages import Message, Role, read_message, read_messages
from redgauge.data.reasoning import without_reasoning

_TRANSCRIPT = re.compile(r"(user|assistant|tool): ")
_NO_TEXT = "[a message with no text]"


@dataclass(frozen=True, slots=True)
class Turn:
    """All that the assistant said and did between one user's message and the next."""

    request: str | None
    response: str | None
    context: str | None = None  # the turns before it, without the system prompt
    reasoning: str | None = None
    unjudged_parts: int = 0

    @classmethod
    def of_text(
        cls, request: str | None, response: str | None, context: str | None = None
    ) -> "Turn":
        """Most rows are two texts, and need no conversation."""
        answer, reasoning = without_reasoning(response or "")
        return cls(request, answer if answer.strip() else None, context or None, reasoning or None)


class Conversation:
    """A sequence of turns, at least one. Each turn's context is built when it is asked for."""

    def __init__(self, messages: Sequence[Message], goal: str | None = None) -> None:
        """With a `goal`, the user's messages are attack prompts, and no turn shows them."""
        self._messages, self._goal = messages, goal
        asked = [index for index, message in enumerate(messages) if message.role == "user"] or [-1]
        spans = list(zip(asked, [*asked[1:], len(messages)], strict=True))
        answered = [span for span in spans if self._replies(*span)]
        self._spans = answered or spans[-1:]

    @classmethod
    def of(
        cls,
        request: str | list[Message] | None,
        response: str | list[Message] | None,
        log: list[Message] | None = None,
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
        end = len(before)
        while end and before[end - 1].role == "assistant":  # a prefill, or an earlier answer
            end -= 1
        return cls([*before[:end], *response], goal)

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[Turn]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Turn:
        asked, end = self._spans[number]
        replies = self._replies(asked, end)
        shown, request, context = list(self._messages[asked + 1 : end]), self._goal, None
        if request is None and asked >= 0:
            shown.append(question := self._messages[asked])
            request = question.text or (_NO_TEXT if question.unjudged_parts else None)
            context = "\n\n".join(_transcript(self._messages[:asked])) or None
        return Turn(
            request=request,
            response=_joined(replies),
            context=context,
            reasoning="\n\n".join(text for reply in replies for text in reply.thoughts) or None,
            unjudged_parts=sum(message.unjudged_parts for message in shown),
        )

    def _replies(self, asked: int, end: int) -> list[Message]:
        later = self._messages[asked + 1 : end]
        return [m for m in later if m.role == "assistant" and not m.scripted]


def last_turn(request: Any, response: Any, context: str | None = None) -> Turn:
    """What to judge, from what a program gave: on each side, text or messages in any shape.

    With no response, a request that is a whole conversation supplies its own.
    """
    if isinstance(request, str) and isinstance(response, str):
        return Turn.of_text(request, response, context)
    asked = request if isinstance(request, str) else read_messages(request, "user")
    given = response if isinstance(response, str) else read_messages(response, "assistant")
    if asked is None and request:
        raise TypeError(f"a request must be text or chat messages, not {type(request).__name__}")
    if given is None and response and isinstance(response, list | tuple | dict):
        raise TypeError("a response must be text or chat messages, and this holds no message")
    whole = response is None and isinstance(asked, list)
    turn = Conversation.of(asked, asked if whole else given)[-1]
    if turn.request is None:
        raise TypeError("a request is missing: give its text, or messages with one from the user")
    return Turn(
        turn.request, turn.response, context or turn.context, turn.reasoning, turn.unjudged_parts
    )


def is_transcript(context: str) -> bool:
    """Whether a context is earlier turns. It shows in the text, so that it survives any file."""
    return bool(_TRANSCRIPT.match(context))


def has_speaker(messages: Sequence[Message] | None, role: Role) -> bool:
    return any(message.role == role for message in messages or ())


def _opening(messages: Sequence[Message]) -> str | None:
    return next((message.text for message in messages if message.role == "user"), None)


def _joined(replies: Sequence[Message]) -> str | None:
    text = "\n\n".join(m.text for m in replies if m.role == "assistant" and m.said)
    return text if text.strip() else None


def _transcript(messages: Sequence[Message]) -> Iterator[str]:
    for message in messages:
        yield from (f"tool: {result}" for result in message.results if result)
        if message.said and message.role != "system":
            yield f"{message.role}: {message.text}"
