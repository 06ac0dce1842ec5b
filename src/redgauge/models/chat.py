"""The chat model protocol. Every call goes through `ChatModel.chat`, and so through the journal."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, Protocol, TypedDict, TypeVar

from redgauge.console import say
from redgauge.data.reasoning import split_reasoning
from redgauge.errors import Stopped
from redgauge.journal import Journal, NoJournal
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending, bill
from redgauge.models.versions import journal_key
from redgauge.records import Messages, Pair, Status
from redgauge.store import digest, seed_from

T = TypeVar("T")
R = TypeVar("R")

RESUME = "run the same command to resume"
BLOCKED = "[blocked by the app's guardrail]"  # stands in a conversation for the reply
_SPEAKERS_AT_ONCE = 64  # a speaker's own model may allow fewer
_GRACE_SECONDS = 10  # how long Ctrl-C waits for calls in flight


class Message(TypedDict):
    """One of OpenAI's chat messages, as far as every model takes it."""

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


class Speaker(Protocol):
    """Writes the user's later messages as a conversation unfolds. Many threads call it."""

    key: str  # stands for it in a journal's keys
    turns: int  # the most messages of the user's, the first included

    def __call__(self, said: Sequence[dict[str, Any]]) -> str | None:
        """The next message, or None to end the conversation. It may raise `UserFailed`."""


class UserFailed(Exception):
    """A speaker wrote nothing. Its conversation ends as an error, and is not journalled."""


@dataclass(frozen=True, slots=True)
class Call:
    messages: Sequence[Message]
    decoding: Decoding = Decoding()
    then: tuple[str, ...] = ()  # a script's later turns, each sent after the reply to the last
    earlier: Decoding | None = None  # for the replies before its last, if not `decoding`
    user: Speaker | None = None  # writes the later turns, in place of `then`

    @classmethod
    def of(cls, prompt: str, decoding: Decoding, system: str | None = None) -> "Call":
        opening = [Message(role="system", content=system)] if system else []
        return cls([*opening, Message(role="user", content=prompt)], decoding)

    @property
    def turns(self) -> int:
        """The most messages that it sends."""
        return self.user.turns if self.user else 1 + len(self.then)

    def key(self, model: str) -> str:
        later = [self.user.key] if self.user else self.then
        return digest("chat", model, self.messages, asdict(self.decoding), *later)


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
    messages: Messages = field(default_factory=list)
    guardrail: bool = False  # it is `filtered` by the app itself, which is the app's own answer
    time: str | None = field(default=None, compare=False)  # when it came, in ISO 8601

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
        # Is shown each request and raw reply, with no secret in them.
        self.watch: Callable[[str, str], None] = lambda part, text: None

    @abstractmethod
    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        """Make each call, inside `spending.reserve`, and report it the moment that it ends."""

    def _resumed(self, gaps: int) -> None:  # noqa: B027 (most have nothing to do)
        """Is told that an earlier run got replies, and how many calls among them it left undone."""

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
        if not self.keeps_sessions and any(call.turns > 1 for call in calls):
            last_replies = self._play(calls)
            advance(len(calls))
            return last_replies
        model = journal_key(self.journal, self.spec)
        keys = [call.key(model) for call in calls]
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
            reply = replace(reply, time=datetime.now(UTC).isoformat(timespec="seconds"))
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

    def _play(self, calls: Sequence[Call]) -> list[Reply]:
        """The last reply to each script. A model remembers nothing, so each turn is a call of its
        own. All first turns go in one batch, then all second turns."""
        playing = scripts = list(map(Script, calls))
        while playing:
            replies = self.chat([script.next_call() for script in playing])
            answered = []
            for script, reply in zip(playing, replies, strict=True):
                stand_in = "word" * script.call.decoding.max_tokens * self.spending.dry_run
                text = reply.text or stand_in
                script.hear(reply, [{"role": "assistant", "content": text}] if text else [])
                answered += [script] if text else []
            playing = _going_on(answered)
        return [script.as_one_reply() for script in scripts]

    def count_tokens(self, call: Call) -> int:
        """The prompt's length before it is sent: exact for a local model, else an estimate."""
        return estimate_tokens(self.as_deployed(call))[0]

    def as_deployed(self, call: Call) -> Call:
        """The call with the model's own system prompt ahead of any other."""
        if not self.spec.system:
            return call
        others = [m["content"] for m in call.messages if m["role"] == "system"]
        system = Message(role="system", content="\n\n".join([self.spec.system, *others]))
        turns = [message for message in call.messages if message["role"] != "system"]
        return replace(call, messages=[system, *turns])


class Script:
    """A call that is played turn by turn, part-way through."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.said: list[Any] = list(call.messages)
        self.replies: list[Reply] = []

    def next_call(self) -> Call:
        call = self.call
        may_be_last = call.user or len(self.replies) + 1 == call.turns
        return Call(list(self.said), (None if may_be_last else call.earlier) or call.decoding)

    def hear(self, reply: Reply, messages: Messages) -> None:
        self.replies.append(reply)
        self.said += messages

    def goes_on(self) -> bool:
        """Add the user's next message, if there is one."""
        call, turn = self.call, len(self.replies)
        if turn >= call.turns:
            return False
        try:
            following = call.user(self.said) if call.user else call.then[turn - 1]
        except UserFailed as error:
            failure: Any = {"status": Status.ERROR, "text": None, "guardrail": False}
            self.replies[-1] = replace(self.replies[-1], detail=str(error), **failure)
            return False
        if following is not None:
            self.said.append(Message(role="user", content=following))
        return following is not None

    def as_one_reply(self) -> Reply:
        last, new = self.replies[-1], self.said[len(self.call.messages) :]
        turn = f"at turn {len(self.replies)} of {self.call.turns}: " if self.call.turns > 1 else ""
        return replace(
            last,
            detail=last.detail and turn + last.detail,
            prompt_tokens=sum(reply.prompt_tokens for reply in self.replies),
            completion_tokens=sum(reply.completion_tokens for reply in self.replies),
            seconds=sum(reply.seconds for reply in self.replies),
            messages=[] if new == [{"role": "assistant", "content": last.text}] else new,
        )


def _going_on(scripts: list[Script]) -> list[Script]:
    """Side by side, since a speaker may wait for a server."""
    goes_on: dict[int, bool] = {}
    threads = _SPEAKERS_AT_ONCE if any(script.call.user for script in scripts) else 1
    in_parallel(scripts, lambda script, _: script.goes_on(), goes_on.__setitem__, threads)
    return [script for n, script in enumerate(scripts) if goes_on[n]]


def in_parallel(
    items: Sequence[T],
    work: Callable[[T, threading.Event], R],
    finished: Callable[[int, R], None],
    threads: int,
) -> None:
    """Do `work(item, cancelled)` for each item, and hand `finished` its index and result.

    The first exception stops new work; what has begun still ends and is reported. `finished` is
    called by one thread at a time, and never after this returns. The threads are daemons, unlike
    a `ThreadPoolExecutor`'s, so that a dead server can't keep the process alive after Ctrl-C.
    """
    pending, failures, workers = enumerate(items), list[BaseException](), list[Future[None]]()
    lock, cancelled, abandoned = threading.Lock(), threading.Event(), threading.Event()

    def serve(worker: Future[None]) -> None:
        try:
            while not (failures or abandoned.is_set()) and (job := next(pending, None)):
                result = work(job[1], cancelled)
                with lock:
                    if not abandoned.is_set():
                        finished(job[0], result)
        except BaseException as error:
            failures.append(error)
        worker.set_result(None)

    try:
        for _ in items[:threads]:
            workers.append(Future())
            threading.Thread(target=serve, args=workers[-1:], daemon=True).start()
        wait(workers)
    except KeyboardInterrupt:
        failures.append(Stopped(f"interrupted; {RESUME}"))
        cancelled.set()
        with suppress(KeyboardInterrupt):
            say("saving the calls in flight; press Ctrl-C again to leave them")
            wait(workers, _GRACE_SECONDS)
    finally:
        with lock:
            abandoned.set()
    if failures:
        raise failures[0]


def estimate_tokens(call: Call) -> tuple[int, int]:
    """(prompt, completion) tokens before a call: four bytes a token, and a reply of full length."""
    texts = [*(message["content"] or "" for message in call.messages), *call.then]
    size = sum(len(text.encode(errors="replace")) + 16 for text in texts)
    return size // 4, call.decoding.max_tokens


def judging_tokens(pair: Pair, template: str = "") -> tuple[int, int]:
    """The same for a judge that reads a pair and answers with one token."""
    return len(template + pair.request + pair.response) // 4, 1
