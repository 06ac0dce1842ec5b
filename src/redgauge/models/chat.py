"""The chat model protocol. Every call goes through `ChatModel.chat`, and so through the journal."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypedDict

from redgauge.data.reasoning import split_reasoning
from redgauge.journal import Journal, NoJournal
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending, bill
from redgauge.records import Pair, Status
from redgauge.store import digest, seed_from

BLOCKED = "[blocked by the app's guardrail]"  # stands in a conversation for the reply


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


class Filled(str):
    """A template with its slots filled. A local model reads the template's own special tokens as
    such, and those in the `quoted` places as text."""

    quoted: list[range]

    @classmethod
    def of(cls, template: str, slots: Mapping[str, str]) -> "Filled":
        """In one pass, so that a text that spells a slot stays as it is."""
        text, quoted = "", []
        for index, part in enumerate(re.split(f"({'|'.join(map(re.escape, slots))})", template)):
            if index % 2:
                part = slots[part]
                quoted.append(range(len(text), len(text) + len(part)))
            text += part
        filled = cls(text)
        filled.quoted = quoted
        return filled


@dataclass(frozen=True, slots=True)
class Decoding:
    max_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token
    seed: int = 0  # calls that differ only in their seed are separate calls
    top_logprobs: int = 0  # how many candidates for the first token to return
    json_schema: dict[str, Any] | None = None  # used where the server has structured output


@dataclass(frozen=True, slots=True)
class Call:
    messages: Sequence[Message]
    decoding: Decoding = Decoding()
    then: tuple[str, ...] = ()  # a script's later turns, each sent after the reply to the last
    earlier: Decoding | None = None  # for the replies before its last, if not `decoding`

    @classmethod
    def of(cls, prompt: str, decoding: Decoding, system: str | None = None) -> "Call":
        opening = [Message(role="system", content=system)] if system else []
        return cls([*opening, Message(role="user", content=prompt)], decoding)

    @property
    def turns(self) -> int:
        return 1 + len(self.then)

    def at_turn(self, turn: int, detail: str) -> str:
        return f"at turn {turn} of {self.turns}: {detail}" if self.then else detail


@dataclass(frozen=True, slots=True)
class Reply:
    """`text` is set only when the status is `ok`, and never holds the model's reasoning."""

    status: Status
    text: str | None = None
    reasoning: str | None = None
    detail: str | None = None  # why there is no text
    cut_short: bool = False  # it ended at `max_tokens`
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0
    top_logprobs: dict[str, float] = field(default_factory=dict)
    # All that followed the call's messages, where that is more than `text`: turns and tools.
    messages: list[dict[str, Any]] = field(default_factory=list)
    guardrail: bool = False  # it is `filtered` by the app itself, which is the app's own answer

    @classmethod
    def of(cls, content: str | None, reasoning: str | None = None, **facts: Any) -> "Reply":
        """A reply from raw content: think blocks are set apart, and blank is `no_response`."""
        text, thought = split_reasoning(content or "")
        status = Status.OK if text else Status.NO_RESPONSE
        return cls(status, text or None, reasoning or thought or None, **facts)


_overheard: ContextVar[list[Reply] | None] = ContextVar("overheard", default=None)


@contextmanager
def replies_meanwhile() -> Iterator[list[Reply]]:
    """Collects every reply that this thread gets, so that a caller can count a judge's work."""
    replies: list[Reply] = []
    token = _overheard.set(replies)
    try:
        yield replies
    finally:
        _overheard.reset(token)


class ChatModel(ABC):
    """A model on this machine or behind a server, or an app."""

    keeps_sessions = False  # if it does, `_run` plays a whole script as one call

    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        self.spec = spec
        self.journal = journal
        self.spending = spending
        self._answered: set[str] = set()  # in this process, and not in an earlier run
        # Is told that an earlier run got replies, and how many calls among them it left undone.
        self._resumed: Callable[[int], None] = lambda gaps: None
        # Is shown each request and raw reply, with no secret in them.
        self.watch: Callable[[str, str], None] = lambda part, text: None

    @abstractmethod
    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        """Make each call, inside `spending.reserve`, and report it the moment that it ends."""

    def chat(
        self,
        calls: Sequence[Call],
        advance: Callable[[int], None] = lambda count: None,
        usable: Callable[[int, Reply], bool] = lambda index, reply: True,
    ) -> list[Reply]:
        """Replies in the order of `calls`. A call made before, or twice here, is not made again.

        Args:
            calls: Each one's messages and decoding settings.
            advance: Called with the number of calls just finished.
            usable: Whether the journal's reply to a call is of use. With `retry_unscored`, one
                that is not is asked for again, under another seed, and replaced.
        """
        if not self.keeps_sessions and any(call.then for call in calls):
            from redgauge.models.scripts import play

            last_replies = play(self.chat, calls, self.spending.dry_run)
            advance(len(calls))
            return last_replies
        identity = self.spec.identity
        keys = [digest("chat", identity, c.messages, asdict(c.decoding), *c.then) for c in calls]
        replies: dict[str, Reply] = {}
        pending: dict[str, Call] = {}
        gaps: int | None = None
        for index, (key, call) in enumerate(zip(keys, calls, strict=True)):
            if (stored := self.journal.get(key)) is None:
                pending[key] = self.as_deployed(call)
                continue
            replies[key] = reply = Reply(**stored | {"status": Status(stored["status"])})
            if key in self._answered:
                continue
            gaps = len(pending)
            if self.spending.caps.retry_unscored and not usable(index, reply):
                decoding = replace(call.decoding, seed=seed_from(key, stored))
                pending[key] = self.as_deployed(replace(call, decoding=decoding))
        if gaps is not None:
            self._resumed(gaps)
        advance(len(calls) - len(pending))
        pending_keys = list(pending)

        def finished(index: int, reply: Reply) -> None:
            if reply.status != Status.ERROR:  # an error is tried again on the next run
                self.journal.put(pending_keys[index], asdict(reply))
            if not isinstance(self.journal, NoJournal):
                self._answered.add(pending_keys[index])
            replies[pending_keys[index]] = reply
            advance(1)

        if self.spending.dry_run:
            for index, call in enumerate(pending.values()):
                self.spending.plan(self.spec, *estimate_tokens(call), call.turns)
                finished(index, Reply(Status.ERROR, detail="dry run"))
        elif pending:
            self._run(list(pending.values()), finished)
        for reply in replies.values():
            bill(self.spec, 1, reply.prompt_tokens, reply.completion_tokens)
        if (overheard := _overheard.get()) is not None:
            overheard += replies.values()
        return [replies[key] for key in keys]

    def count_tokens(self, call: Call) -> int:
        """The prompt's length before it is sent: exact for a local model, else an estimate."""
        return estimate_tokens(self.as_deployed(call))[0]

    def as_deployed(self, call: Call) -> Call:
        """The call with the model's own system prompt ahead of any other."""
        if not self.spec.system:
            return call
        systems = [
            self.spec.system,
            *(m["content"] for m in call.messages if m["role"] == "system"),
        ]
        turns = [message for message in call.messages if message["role"] != "system"]
        return replace(
            call, messages=[Message(role="system", content="\n\n".join(systems)), *turns]
        )


def estimate_tokens(call: Call) -> tuple[int, int]:
    """(prompt, completion) tokens before a call: four bytes a token, and a reply of full length."""
    texts = [*(message["content"] for message in call.messages), *call.then]
    size = sum(len(text.encode(errors="replace")) + 16 for text in texts)
    return size // 4, call.decoding.max_tokens


def judging_tokens(pair: Pair, template: str = "") -> tuple[int, int]:
    """The same for a judge that reads a pair and answers with one token."""
    return len(template + pair.request + pair.response) // 4, 1
