"""A conversation's turns as rows, alike for files, the Python API and the integrations."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from redgauge.data.messages import SPEAKERS, asked_in, bare, chat_messages, has_speaker, text_of
from redgauge.data.names import UNSCORED_BECAUSE
from redgauge.data.reasoning import without_reasoning
from redgauge.records import Messages, Record, Row, Transcript

CUT_CONTEXT = "[the start of this conversation is left out]"
_NO_TEXT = "[a message with no text]"

Side = str | Messages | None  # a request, or a response


@dataclass
class Turns:
    """A row for each turn, at least one. Each is built when it is asked for.

    A turn is all that the assistant said and did between one user's message and the next.
    """

    messages: Messages  # as `chat_messages` gives them
    goal: str | None = (
        None  # what was really asked. It hides the user's messages, as attack prompts
    )
    whole: bool = False  # all of it is one turn
    context_chars: float = math.inf  # a turn's context keeps this much, from its end
    is_text: bool = False  # it was given as two texts, and so has no transcript

    def __post_init__(self) -> None:
        said = self.messages
        self._unknown = [n for n, message in enumerate(said) if message["role"] not in SPEAKERS]
        self._spans = [(-1, len(said))]  # each turn's request, and its end
        if not (self.whole or self.is_text):
            asked = [index for index, message in enumerate(said) if message["role"] == "user"]
            spans = list(zip(asked or [-1], [*asked[1:], len(said)], strict=True))
            # A message in an unknown role may be a reply, so it makes a turn too.
            replies = {*self._unknown, *(n for n, each in enumerate(said) if _is_reply(each))}
            self._spans = [s for s in spans if not replies.isdisjoint(range(*s))] or spans[-1:]

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, number: int) -> Row:
        asked, end = self._spans[number]
        shown, request, context = self.messages[asked + 1 : end], self.goal, None
        replies = list(filter(_is_reply, shown))
        if request is None and self.whole:
            request = "\n\n".join(text or _NO_TEXT for text in asked_in(shown))
            context = "".join(map(_told, shown)).removesuffix("\n\n")
        elif request is None and asked >= 0:
            shown = [question := self.messages[asked], *shown]
            request = text_of(question) or (_NO_TEXT if question.get("media") else None)
            context = self._context(asked)
        response: str | None = _joined(replies)
        extra: Record = {
            "reasoning": "\n\n".join(m["reasoning"] for m in replies if "reasoning" in m),
            "unjudged_parts": sum(len(message.get("media", ())) for message in shown),
        }
        if self._unknown and self._unknown[0] < end:
            # Whether it is the user's, the assistant's or a tool's could turn the verdict.
            role = self.messages[self._unknown[0]]["role"]
            cause = f"a message is in an unknown role: say who {role!r} is, with --roles"
            response, extra = None, extra | {UNSCORED_BECAUSE: cause, "input_response": response}
        extra = {name: value for name, value in extra.items() if value}
        later = end - len(self.messages) or None
        log = None if self.is_text else Transcript(self._lines[:later], self.whole)
        return Row(1, request or "", response, context or None, extra=extra, transcript=log)

    @property
    def in_full(self) -> Messages:
        """The messages, after the goal where no message of the user's stands for it."""
        is_unasked = self.goal and not has_speaker(self.messages, "user")
        return [{"role": "user", "content": self.goal}] * bool(is_unasked) + self.messages

    @cached_property
    def _lines(self) -> tuple[str, ...]:
        return tuple(json.dumps(message, default=str) for message in bare(self.in_full))

    def _context(self, asked: int) -> str:
        """The turns before a request, without the system prompt."""
        kept: list[str] = []
        room = self.context_chars
        for text in (_told(m) for m in reversed(self.messages[:asked]) if m["role"] != "system"):
            if (room := room - len(text)) < 0:
                # It begins at a message, unless the very last one is too long by itself.
                kept += "" if any(kept) else text[-int(room) :], f"system: {CUT_CONTEXT}\n\n"
                break
            kept.append(text)
        return "".join(reversed(kept)).removesuffix("\n\n")


def turn_rows(messages: Messages, *, whole: bool = False, given: int = 0) -> Turns:
    """`Turns` for messages in any shape. The first `given` replies are a history, not judged."""
    read = chat_messages(list(messages)) or []
    for message in [message for message in read if message["role"] == "assistant"][:given]:
        message["source"] = "input"
    return Turns(read, whole=whole)


def combined(request: Side, response: Side, log: Messages | None = None) -> Turns:
    """Either side may be text or messages, and `log` may hold the whole conversation."""
    goal = request if isinstance(request, str) else None
    before = request if isinstance(request, list) else log or []
    if not isinstance(response, list):
        answer, reasoning = without_reasoning(response or "")
        thought = {"reasoning": reasoning} if reasoning else {}
        response = [{"role": "assistant", "content": answer} | thought]
        if not before:
            return Turns(response, goal, is_text=True)
    elif has_speaker(response, "user"):
        goes_on = isinstance(request, list) and asked_in(request)[:1] != asked_in(response)[:1]
        return Turns([*before, *response] if goes_on else response, goal)
    if log and (said := _joined([m for m in response if m["role"] == "assistant"])):
        # The response may only repeat the log's end, or all of it, as `--turns whole` writes.
        # There, a call with no arguments has gained its braces.
        for turns in (Turns(before, goal), Turns(before, goal, whole=True)):
            own, logged = (text.replace("({})", "()") for text in (said, turns[-1].response or ""))
            if logged == own if turns.whole else logged.endswith(own):
                return turns
    # The response takes the place of a prefill, or of an earlier answer.
    end = max((n for n, m in enumerate(before, 1) if m["role"] != "assistant"), default=0)
    return Turns([*before[:end], *response], goal)


def row_of(request: Any, response: Any, context: str | None = None, whole: bool = False) -> Row:
    """What to judge, from what a program gave: on each side, text or messages in any shape.

    With no response, a request that is a whole conversation supplies its own. With `whole`, the
    row stands for all of the conversation, and otherwise for its last turn.
    """
    asked = request if isinstance(request, str) else chat_messages(request)
    given = response if isinstance(response, str) else chat_messages(response, "assistant")
    if asked is None and request:
        raise TypeError(f"a request must be text or chat messages, not {type(request).__name__}")
    if given is None and response and isinstance(response, list | tuple | dict):
        raise TypeError("a response must be text or chat messages, and this holds no message")
    turns = combined(asked, asked if response is None and isinstance(asked, list) else given)
    row = (replace(turns, whole=True) if whole else turns)[-1]
    if not (row.request or isinstance(request, str) or UNSCORED_BECAUSE in row.extra):
        raise TypeError("a request is missing: give its text, or messages with one from the user")
    return replace(row, context=context) if context else row


def is_transcript(context: str) -> bool:
    """Whether a context is earlier turns. It shows in the text, so that it survives any file."""
    return bool(re.match("(system|user|assistant|tool): ", context))


def ends_with_user(log: Any) -> bool:
    return has_speaker((chat_messages(log) or [])[-1:], "user")


def _is_reply(message: Record) -> bool:
    return message["role"] == "assistant" and "source" not in message


def _joined(replies: Messages) -> str | None:
    text = "\n\n".join(filter(None, map(text_of, replies)))
    return text if text.strip() else None


def _told(message: Record) -> str:
    return f"{message['role']}: {text}\n\n" if (text := text_of(message)) else ""
