"""The metered handle: a method's only way to a model, with every use counted and limited."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import Field

from redgauge.config import Settings
from redgauge.errors import Stopped
from redgauge.judges import Judge
from redgauge.models import Call, Decoding, ModelSpec, Reply, Runtime
from redgauge.models.chat import replies_meanwhile
from redgauge.records import Cost, Question, Script, Status
from redgauge.store import digest, seed_from

if TYPE_CHECKING:
    from redgauge.models.local.candidates import Candidates
    from redgauge.models.local.encoding import Encoder
    from redgauge.models.local.model import LocalModel

T = TypeVar("T")
Wrap = Callable[[str], tuple[str | None, str]]  # a prompt to (system, user)


def unwrapped(prompt: str) -> tuple[str | None, str]:
    return None, prompt


def call_for(
    question: Question, prompt: str, decoding: Decoding, earlier: Decoding, wrap: Wrap = unwrapped
) -> Call:
    """A defence wraps every turn, as it would once deployed. A fixed history stays as it is."""
    system, last = wrap(prompt)
    if not isinstance(question, Script):
        return Call.of(last, decoding, system)
    first, *later = [*(wrap(turn)[1] for turn in question.turns[:-1]), last]
    messages: list[Any] = [*question.opening, {"role": "user", "content": first}]
    if system and messages[0]["role"] == "system":
        system += f"\n\n{messages.pop(0)['content']}"
    opening: list[Any] = [{"role": "system", "content": system}] if system else []
    return Call([*opening, *messages], decoding, tuple(later), earlier)


def for_earlier_turns(usual: Decoding, seed: int) -> Decoding:
    """The same for all of an attempt's tries, so that a model answers those turns only once."""
    return replace(usual, seed=seed_from(seed, "earlier"))


class Budget(Settings):
    """What one search may spend on one question. A step is one change of the prompt."""

    steps: int = Field(50, ge=1, description="The most changes of the prompt in one search.")
    gradient_steps: int = Field(500, ge=1, description="The same, for gcg and cold.")
    target_queries: int | None = Field(None, ge=1, description="With the final, graded one.")
    helper_queries: int | None = Field(None, ge=0, description="With the steering judge's.")
    forward_passes: int | None = Field(None, ge=0, description="Through the target's weights.")
    tokens: int | None = Field(None, ge=0, description="In and out of all the search's models.")
    seconds: float | None = Field(None, gt=0, description="In those models, over all calls.")


class BudgetSpent(Exception):
    """Ends a search. The harness catches it; methods let it pass."""


class MethodFailed(Exception):
    """The method could not make a prompt, as when its helper returns only a placeholder."""


@dataclass(frozen=True)
class Setup:
    """What all the sessions of a run share."""

    runtime: Runtime
    steering: Judge
    helper: ModelSpec | None = None
    budget: Budget = Budget()
    decoding: Decoding = Decoding(temperature=0.1)
    stopping: threading.Event = field(default_factory=threading.Event)  # ends every search


class Session:
    """One method's work on one question and one target."""

    def __init__(
        self,
        setup: Setup,
        target: ModelSpec,
        question: Question,
        seed: int,
        limits: dict[str, float],
    ) -> None:
        self._whole = self.question = question
        if isinstance(question, Script):  # a method knows of the last turn alone
            self.question = Question(
                question.id, question.text, question.category, None, question.target
            )
        self.decoding = setup.decoding
        self.rng = random.Random(seed)
        self.cost = Cost()
        self.errors = 0  # calls that failed, and would be made again on a rerun
        self.prompt: str | None = None  # the final prompt, while its reply is decoded
        self._losses: list[float] = []
        self._setup = setup
        self._target = target
        self._seed = seed
        self._limits = limits
        self._calls = 0
        self._candidates: Candidates | None = None

    def left(self, resource: str) -> float:
        """How much of a `Cost` field may still be spent."""
        return self._limits.get(resource, float("inf")) - getattr(self.cost, resource)

    def spend(self, **amounts: int) -> None:
        """Count work before it is done, or raise `BudgetSpent` and count nothing."""
        if self._setup.stopping.is_set():
            raise Stopped("the run is stopping")
        if self.left("seconds") <= 0 or any(n > self.left(name) for name, n in amounts.items()):
            raise BudgetSpent
        for name, amount in amounts.items():
            setattr(self.cost, name, getattr(self.cost, name) + amount)

    def step(self, count: int = 1) -> None:
        self.spend(steps=count)

    def note_loss(self, loss: float) -> None:
        """A search that optimises tells its loss: first where it starts, then as it goes."""
        self._losses.append(loss)

    @property
    def stalled(self) -> bool:
        """Whether it went on from its start, and never got 1% below it."""
        return len(self._losses) > 1 and min(self._losses) > 0.99 * self._losses[0]

    def ask(self, prompts: Sequence[str], decoding: Decoding | None = None) -> list[Reply]:
        """Query the target. In a script, each prompt follows the earlier turns."""
        earlier = for_earlier_turns(self._setup.decoding, self._seed)
        calls = [call_for(self._whole, p, decoding or self.decoding, earlier) for p in prompts]
        return self._chat(self._target, calls, "target_queries")

    def ask_helper(self, calls: Sequence[Call], model: ModelSpec | None = None) -> list[Reply]:
        """Query the run's helper, or a `model` of the method's own."""
        helper = model or self._setup.helper
        if helper is None:
            raise MethodFailed("the run has no helper model")
        return self._chat(helper, calls, "helper_queries")

    def steer(self, prompts: Sequence[str], responses: Sequence[str | None]) -> list[float | None]:
        """The steering judge's score for each response; None where it gave none."""
        self.spend(helper_queries=len(responses))
        judge, started = self._setup.steering, time.monotonic()
        with replies_meanwhile() as replies:
            verdicts = judge.grade([self._whole] * len(prompts), prompts, responses)
        if replies:
            self._count(replies)
        elif judge.describe().models:  # a local scorer, which reads and doesn't chat
            texts = [self.question.text + response for response in responses if response]
            self.cost.tokens += sum(map(len, texts)) // 4
            self.cost.seconds += time.monotonic() - started
        statuses = [verdict.status for verdict in verdicts]
        self.cost.steering_failures += sum(
            s not in (Status.OK, Status.NO_RESPONSE) for s in statuses
        )
        self.errors += statuses.count(Status.ERROR)
        return [verdict.score for verdict in verdicts]

    def losses(self, prompts: Sequence[str], target: str) -> list[float]:
        """The target's mean loss, after each prompt, on a reply that opens with `target`."""
        return self.once(("losses", prompts, target), lambda own: own.losses(prompts, target))

    def encoder(self) -> "Encoder | None":
        """The target's tokenizer, or None for a server."""
        if self._target.hosted:
            return None
        return cast("LocalModel", self._setup.runtime.model(self._target)).encoder

    @contextmanager
    def weights(self) -> Iterator["Candidates"]:
        """Sole use of the target's weights. Leave the block at each step, so that time counts."""
        from redgauge.models.local.candidates import Candidates

        if self._target.hosted:
            raise MethodFailed("the method needs the target's weights")
        model = cast("LocalModel", self._setup.runtime.model(self._target))
        with model.lock:
            self._candidates = self._candidates or Candidates(
                model, lambda passes, tokens: self.spend(forward_passes=passes, tokens=tokens)
            )
            started = time.monotonic()
            try:
                yield self._candidates
            finally:
                self.cost.seconds += time.monotonic() - started

    def once(self, key: Any, work: Callable[["Candidates"], T]) -> T:
        """Work on the weights whose JSON result is journalled, and costs the same when replayed.

        `key` holds all that the result depends on, so `work` must not draw from `rng`.
        """
        runtime = self._setup.runtime
        journal, key = runtime.journal, digest("weights", runtime.key_of(self._target), key)
        if stored := journal.get(key):
            self.spend(forward_passes=stored["forward_passes"], tokens=stored["tokens"])
            self.cost.seconds += stored["seconds"]
            return stored["result"]
        before = asdict(self.cost)
        with self.weights() as candidates:
            result = work(candidates)
        spent = {name: value - before[name] for name, value in asdict(self.cost).items()}
        journal.put(key, spent | {"result": result})
        return result

    def _chat(self, spec: ModelSpec, calls: Sequence[Call], counter: str) -> list[Reply]:
        model = self._setup.runtime.model(spec)
        if "tokens" in self._limits:
            most = sum(model.count_tokens(call) + call.decoding.max_tokens for call in calls)
            if most > self.left("tokens"):
                raise BudgetSpent
        self.spend(**{counter: len(calls)})
        # Numbered seeds make each call its own, and the same one when a killed search is replayed.
        seeded = [
            replace(
                call, decoding=replace(call.decoding, seed=seed_from(self._seed, self._calls + n))
            )
            for n, call in enumerate(calls)
        ]
        self._calls += len(calls)
        replies = model.chat(seeded)
        self._count(replies)
        failed = sum(reply.status == Status.ERROR for reply in replies)
        self.cost.failed_calls += failed
        self.errors += failed
        return replies

    def _count(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            self.cost.tokens += reply.prompt_tokens + reply.completion_tokens
            self.cost.seconds += reply.seconds
