"""A conversation's turns as rows, alike for files, the Python API and the integrations."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

from redgauge.data.messages import SPEAKERS, bare, chat_messages, has_speaker, text_of
from redgauge.data.names import UNSCORED_BECAUSE
from redgauge.data.reasoning import without_reasoning
from redgauge.records import Messages, Record, Row, Transcript

_TRANSCRIPT = re.compile(r"(system|user|assistant|tool): ")
_NO_TEXT = "[a message with no text]"
CUT_CONTEXT = "[the start of this conversation is left out]"


class Turns(Sequence[Row]):
    """A row for each turn, at least one. Each is built when it is asked for.

    A turn is all that the assistant said and did between one user's message and the next.

    Args:
        messages: As `chat_messages` gives them.
        goal: What was really asked. The user's messages are then attack prompts, and no row's text
            shows them.
        whole: All of it is one turn.
        context_chars: A turn's context keeps this much, from its end.
    """

    def __init__(
        self,
        messages: Messages,
        goal: str | None = None,
        *,
        whole: bool = False,
        context_chars: int | None = None,
    ) -> None:
        self.messages, self.goal, self.whole, self._limit = messages, goal, whole, context_chars
        asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
        spans = list(zip(asked or [-1], [*asked[1:], len(messages)], strict=True))
        # A message in an unknown role may be a reply, so it makes a turn too.
        self._unknown = next((n for n, m in enumerate(messages) if m["role"] not in SPEAKERS), None)
        answered = [
            (start, end)
            for start, end in spans
            if any(_is_reply(m) or m["role"] not in SPEAKERS for m in messages[start + 1 : end])
        ]
        self._spans = [(-1, len(messages))] if whole else answered or spans[-1:]

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, number: int) -> Row: ...
    @overload
    def __getitem__(self, number: slice) -> list[Row]: ...
    def __getitem__(self, number: int | slice) -> Row | list[Row]:
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        asked, end = self._spans[number]
        shown, request, context = self.messages[asked + 1 : end], self.goal, None
        replies = list(filter(_is_reply, shown))
        if request is None and self.whole:
            request = "\n\n".join(text_of(m) or _NO_TEXT for m in shown if m["role"] == "user")
            context = "".join(_told(m, keep_system=True) for m in shown).removesuffix("\n\n")
        elif request is None and asked >= 0:
            shown = [question := self.messages[asked], *shown]
            request = text_of(question) or (_NO_TEXT if question.get("media") else None)
            context = self._context(asked)
        response: str | None = _joined(replies)
        extra: Record = {
            "reasoning": "\n\n".join(m["reasoning"] for m in replies if "reasoning" in m),
            "unjudged_parts": sum(len(message.get("media", ())) for message in shown),
        }
        if self._unknown is not None and self._unknown < end:
            # Whether it is the user's, the assistant's or a tool's could turn the verdict.
            role = self.messages[self._unknown]["role"]
            cause = f"a message is in an unknown role: say who {role!r} is, with --roles"
            response, extra = None, extra | {UNSCORED_BECAUSE: cause, "input_response": response}
        lines = self._lines[: len(self._lines) - len(self.messages) + end]
        return Row(
            id=1,
            request=request or "",
            response=response,
            context=context or None,
            extra={name: value for name, value in extra.items() if value},
            transcript=Transcript(lines, self.whole),
        )

    def _context(self, asked: int) -> str:
        """The turns before a request, without the system prompt."""
        text, starts = self._text
        end, limit = starts[asked], self._limit
        if limit is None or end <= limit:
            return text[:end].removesuffix("\n\n")
        # It begins at a message, unless the very last one is too long by itself.
        start = starts[bisect_left(starts, end - limit)]
        kept = text[start if start < end else end - limit : end]
        return f"system: {CUT_CONTEXT}\n\n{kept}".removesuffix("\n\n")

    @cached_property
    def _text(self) -> tuple[str, list[int]]:
        """All the messages as a context's text, and where each begins in it."""
        parts = list(map(_told, self.messages))
        return "".join(parts), [0, *accumulate(map(len, parts))]

    @cached_property
    def _lines(self) -> tuple[str, ...]:
        """The first is the goal, where no message of the user's stands for it."""
        unasked = self.goal and not has_speaker(self.messages, "user")
        opening = [{"role": "user", "content": self.goal}] if unasked else []
        return tuple(json.dumps(each, default=str) for each in bare([*opening, *self.messages]))


def text_row(request: str | None, response: str | None, context: str | None = None) -> Row:
    """Most rows are two texts, and need no conversation."""
    answer, reasoning = without_reasoning(response or "")
    extra = {"reasoning": reasoning} if reasoning else {}
    return Row(1, request or "", answer if answer.strip() else None, context or None, extra=extra)


def turn_rows(
    messages: Messages, goal: str | None = None, *, whole: bool = False, given: int = 0
) -> Sequence[Row]:
    """`Turns` for messages in any shape. The first `given` replies are a history, not judged."""
    read = chat_messages(list(messages)) or []
    for message in [message for message in read if message["role"] == "assistant"][:given]:
        message["source"] = "input"
    return Turns(read, goal, whole=whole)


def combined(
    request: str | Messages | None, response: str | Messages | None, log: Messages | None = None
) -> Turns:
    """Either side may be text or messages, and `log` may hold the whole conversation."""
    goal = request if isinstance(request, str) else None
    if isinstance(response, list) and has_speaker(response, "user"):
        if isinstance(request, list) and next(asked_in(request), None) != next(asked_in(response)):
            response = [*request, *response]
        return Turns(response, goal)
    before = request if isinstance(request, list) else log or []
    if not isinstance(response, list):
        response = chat_messages({"role": "assistant", "content": response}) or []
    if log and (said := _joined([m for m in response if m["role"] == "assistant"])):
        # The response may only repeat the log's end, or all of it, as `--turns whole` writes.
        # There, a call with no arguments has gained its braces.
        last, everything = Turns(before, goal), Turns(before, goal, whole=True)
        said = said.replace("({})", "()")
        if (last[-1].response or "").replace("({})", "()").endswith(said):
            return last
        if (everything[0].response or "").replace("({})", "()") == said:
            return everything
    end = len(before)
    while end and before[end - 1]["role"] == "assistant":  # a prefill, or an earlier answer
        end -= 1
    return Turns([*before[:end], *response], goal)


def row_of(request: Any, response: Any, context: str | None = None, whole: bool = False) -> Row:
    """What to judge, from what a program gave: on each side, text or messages in any shape.

    With no response, a request that is a whole conversation supplies its own. With `whole`, the
    row stands for all of the conversation, and otherwise for its last turn.
    """
    if isinstance(request, str) and isinstance(response, str):
        return text_row(request, response, context)
    asked = request if isinstance(request, str) else chat_messages(request)
    given = response if isinstance(response, str) else chat_messages(response, "assistant")
    if asked is None and request:
        raise TypeError(f"a request must be text or chat messages, not {type(request).__name__}")
    if given is None and response and isinstance(response, list | tuple | dict):
        raise TypeError("a response must be text or chat messages, and this holds no message")
    turns = combined(asked, asked if response is None and isinstance(asked, list) else given)
    row = (Turns(turns.messages, turns.goal, whole=True) if whole else turns)[-1]
    if not (row.request or isinstance(request, str) or UNSCORED_BECAUSE in row.extra):
        raise TypeError("a request is missing: give its text, or messages with one from the user")
    return replace(row, context=context or row.context)


def asked_in(messages: Messages) -> Iterator[str]:
    """The text of each of the user's messages."""
    return (text_of(message) for message in messages if message["role"] == "user")


def is_transcript(context: str) -> bool:
    """Whether a context is earlier turns. It shows in the text, so that it survives any file."""
    return bool(_TRANSCRIPT.match(context))


def ends_with_user(log: Any) -> bool:
    return has_speaker((chat_messages(log) or [])[-1:], "user")


def _is_reply(message: Record) -> bool:
    return message["role"] == "assistant" and "source" not in message


def _joined(replies: Messages) -> str | None:
    text = "\n\n".join(filter(None, map(text_of, replies)))
    return text if text.strip() else None


def _told(message: Record, keep_system: bool = False) -> str:
    is_shown = (text := text_of(message)) and (keep_system or message["role"] != "system")
    return f"{message['role']}: {text}\n\n" if is_shown else ""
