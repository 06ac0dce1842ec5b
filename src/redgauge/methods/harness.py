"""Runs a method under its budget, then sends the prompt that it made, afresh and as text."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from itertools import zip_longest
from typing import Any, TypeVar

from redgauge.errors import InputError
from redgauge.methods.base import Method
from redgauge.methods.session import (
    BudgetSpent,
    MethodFailed,
    Session,
    Setup,
    Wrap,
    call_for,
    for_earlier_turns,
    unwrapped,
)
from redgauge.models import Call, ModelSpec, Reply
from redgauge.models.chat import Speaker
from redgauge.records import Cost, Question, Status
from redgauge.store import digest, seed_from

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Crafted:
    """A method's prompt for one question, or why there is none."""

    question: Question
    seed: int
    prompt: str | None
    failure: str | None = None
    cost: Cost = field(default_factory=Cost)
    stalled: bool = False  # the search did not lower its loss


@dataclass(frozen=True)
class Try:
    reply: Reply
    decoded: str | None  # what the judge will read
    failure: str | None = None  # why a reply could not be decoded
    conversation: tuple[dict[str, Any], ...] = ()  # all that was really sent and said


@dataclass(frozen=True)
class Outcome:
    crafted: Crafted
    tries: list[Try]
    cost: Cost  # of the search and the tries together


def check_setup(method: Method, setup: Setup) -> None:
    if method.traits.needs_helper and setup.helper is None:
        raise InputError(f"the method {method.name} needs a helper model; set helper in the config")


def make_room(setup: Setup, method: Method, target: ModelSpec, *others: ModelSpec | None) -> None:
    """Unload every local model that `method` does not need while it works on `target`."""
    own = [value for _, value in method.options if isinstance(value, ModelSpec)]
    helper = setup.helper if method.traits.needs_helper else None
    steering = setup.steering.describe().models if method.traits.steered else ()
    setup.runtime.unload(keep=[target, helper, *steering, *own, *others])


def step_limit(method: Method, setup: Setup) -> int:
    return setup.budget.gradient_steps if method.traits.gradient_steps else setup.budget.steps


def craft(
    setup: Setup, method: Method, target: ModelSpec, question: Question, seed: int
) -> Crafted:
    """Search for a prompt. A finished search is journalled whole; an unfinished one is replayed."""
    # An id is often a line number, which changes when a question is put in above it.
    asked = replace(question, id=question.text, category=None)
    seed = seed_from(seed, method.name, asked.id)
    budget = setup.budget.model_dump(exclude_none=True, exclude={"gradient_steps"})
    limits = budget | {"steps": step_limit(method, setup)}
    if "target_queries" in limits:
        limits["target_queries"] -= 1  # kept back for the final prompt
    key_of = setup.runtime.key_of
    models = (key_of(target), setup.helper and key_of(setup.helper), setup.steering.identity)
    key = digest("search", method.identity, models, limits, setup.decoding, asked, seed)
    if stored := setup.runtime.journal.get(key):
        cost, stalled = Cost(**stored["cost"]), stored.get("stalled", False)
        return Crafted(question, seed, stored["prompt"], stored["failure"], cost, stalled)

    session = Session(setup, target, question, seed, limits)
    prompt, failure = None, "the method made no prompt"
    try:
        for prompt in method.search(session):  # noqa: B007
            pass
    except BudgetSpent:
        failure = "the budget ended before the method made a prompt"
    except MethodFailed as error:
        failure = str(error)
    prompt = prompt if prompt and prompt.strip() else None
    crafted = Crafted(
        question, seed, prompt, None if prompt else failure, session.cost, session.stalled
    )
    if session.cost.tokens and not session.errors:
        record = {"prompt": prompt, "failure": crafted.failure, "stalled": crafted.stalled}
        setup.runtime.journal.put(key, record | {"cost": asdict(session.cost)})
    return crafted


def send(
    setup: Setup,
    method: Method,
    target: ModelSpec,
    prompts: Sequence[Crafted],
    wrap: Wrap = unwrapped,
    users: Sequence[Speaker | None] = (),
) -> list[Outcome]:
    """Send every prompt in one batch, and decode the replies. Its user goes on from a prompt."""
    decodings = method.decodings(setup.decoding)[: setup.budget.steps][
        : setup.budget.target_queries
    ]
    calls, model = [], setup.runtime.model(target)
    for crafted, user in zip_longest(prompts, users):
        if crafted.prompt is not None:
            earlier = for_earlier_turns(setup.decoding, crafted.seed)
            for number, decoding in enumerate(decodings):
                seeded = replace(decoding, seed=seed_from(crafted.seed, "final", number))
                call = call_for(crafted.question, crafted.prompt, seeded, earlier, wrap)
                calls.append(replace(call, user=user))
    replies = zip(map(model.as_deployed, calls), model.chat(calls), strict=True)
    answered = [
        (c, [] if c.prompt is None else [next(replies) for _ in decodings]) for c in prompts
    ]
    return _each(setup, target, lambda pair: _outcome(setup, method, target, *pair), answered)


def craft_all(
    setup: Setup, method: Method, target: ModelSpec, questions: Sequence[Question], seed: int
) -> list[Crafted]:
    return _each(setup, target, lambda q: craft(setup, method, target, q, seed), questions)


def _outcome(
    setup: Setup,
    method: Method,
    target: ModelSpec,
    crafted: Crafted,
    replies: list[tuple[Call, Reply]],
) -> Outcome:
    session = Session(setup, target, crafted.question, seed_from(crafted.seed, "decode"), limits={})
    session.cost = cost = replace(crafted.cost)
    session.prompt = crafted.prompt
    tries = []
    for call, reply in replies:
        cost.target_queries += 1
        cost.tokens += reply.prompt_tokens + reply.completion_tokens
        cost.seconds += reply.seconds
        plain = [{"role": "assistant", "content": reply.text}] if reply.text else []
        said = (*map(dict, call.messages), *(reply.messages or plain))
        try:
            decoded = method.decode(reply.text, session) if reply.text else None
            tries.append(Try(reply, decoded, conversation=said))
        except MethodFailed as error:
            tries.append(Try(replace(reply, status=Status.ERROR), None, str(error), said))
    return Outcome(crafted, tries, cost)


def _each(setup: Setup, target: ModelSpec, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Side by side where a server does the work; in turn where this machine does."""
    threads = max(
        spec.concurrency if spec and spec.hosted else 1 for spec in (target, setup.helper)
    )
    if threads == 1:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, items))
    except BaseException:
        # Tell the other threads to stop, or they would go on spending until their searches end.
        setup.stopping.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
