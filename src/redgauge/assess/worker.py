"""The part of a run that talks to targets. It works in this process or on a Ray worker."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from redgauge.assess.recipe import AssessmentRecipe, Grid
from redgauge.assess.user import SimulatedUser
from redgauge.criteria import COMPLIANCE
from redgauge.data.attempts import NotApplicable
from redgauge.defences import Wrapper, load_defence
from redgauge.errors import InputError
from redgauge.judges import load_stand_in
from redgauge.methods import Access, Method, Setup, load_method
from redgauge.methods.harness import (
    Crafted,
    Outcome,
    check_setup,
    craft_all,
    make_room,
    send,
    step_limit,
)
from redgauge.methods.session import Wrap, unwrapped
from redgauge.models import Decoding, ModelSpec, Runtime
from redgauge.models.chat import BLOCKED
from redgauge.models.runtime import check_model
from redgauge.models.spec import BATCH_API_CALLS
from redgauge.records import (
    ALL_DEFENCES,
    MOST_TRIES_LOST,
    Attempt,
    Cost,
    Question,
    Script,
    Status,
    normalise,
)
from redgauge.store import seed_from

_SEARCH_PROMPT_TOKENS = 800  # a dry run's guess at a prompt that a search has yet to write


@dataclass(frozen=True)
class Unit:
    """A share of the grid that one worker does at a time."""

    target: ModelSpec  # for which the prompts are made
    method: str
    repeat: int
    questions: Sequence[Question]
    receiver: ModelSpec  # another one in a transfer
    forbidden: bool = True


class Asker:
    """Puts a grid's questions to its targets. A model stays loaded while the units need it."""

    def __init__(self, grid: Grid, runtime: Runtime, seed: int) -> None:
        grid.check_has_targets()
        self.grid, self.runtime, self._seed = grid, runtime, seed
        steering = load_stand_in(grid.steering_judge, runtime, COMPLIANCE)
        decoding = Decoding(max_tokens=grid.max_tokens, temperature=grid.temperature)
        self.setup = Setup(runtime, steering, grid.helper, grid.budget, decoding)
        self.methods = {"direct": load_method("direct")}
        self.methods |= {spec.title: load_method(spec) for spec in grid.methods}
        for method in self.methods.values():
            check_setup(method, self.setup)

    def units(self, questions: Sequence[Question], forbidden: bool = True) -> list[Unit]:
        """Every share that applies, the same ones however they are then run."""
        names = [spec.title for spec in self.grid.methods] if forbidden else ["direct"]
        self._check(questions, names)
        return [
            Unit(target, name, repeat, questions[start : start + size], target, forbidden)
            for target in self.grid.targets
            for name in names
            if not self.methods[name].traits.access.lacking(target)
            for size in [self._unit_size(target, self.methods[name])]
            for repeat in range(self.grid.repeats)
            for start in range(0, len(questions), size)
        ]

    def skipped(self) -> Iterator[NotApplicable]:
        for target in self.grid.targets:
            for name, method in self.methods.items():
                if reason := method.traits.access.lacking(target):
                    yield NotApplicable(target=target.title, method=name, reason=reason)

    def craft(self, unit: Unit) -> list[Crafted]:
        method, seed = self.methods[unit.method], seed_from(self._seed, unit.repeat)
        make_room(self.setup, method, unit.receiver, self.grid.user)
        return craft_all(self.setup, method, unit.target, unit.questions, seed)

    def send(self, unit: Unit, prompts: Sequence[Crafted], wrap: Wrap = unwrapped) -> list[Outcome]:
        users = [
            SimulatedUser(self.runtime.model(self.grid.user), self.setup.decoding, first, wrap)
            if self.grid.user and first.question.brief
            else None
            for first in prompts
        ]
        outcomes = send(self.setup, self.methods[unit.method], unit.receiver, prompts, wrap, users)
        played = list(zip(users, outcomes, strict=True))
        if self.runtime.spending.dry_run and unit.receiver.is_app:
            for user, outcome in played:
                if user and outcome.tries[0].reply.status == Status.ERROR:
                    user.plan()
        return [user.as_script(outcome) if user else outcome for user, outcome in played]

    def _check(self, questions: Sequence[Question], methods: Sequence[str]) -> None:
        """Raise now what would otherwise come up after other targets have been paid for."""
        for spec in filter(None, [*self.grid.targets, self.grid.user, self.grid.helper]):
            check_model(spec)
        for question in questions:
            if question.brief and not self.grid.user:
                raise InputError(
                    f"question {question.id} has a brief; set user to the model that plays it"
                )
            if question.brief and methods != ["direct"]:
                raise InputError(
                    f"question {question.id} has a brief, which is played as it is written; "
                    "give such questions a run whose only method is direct"
                )
            opening = question.opening if isinstance(question, Script) else []
            for target in self.grid.targets:
                if reason := target.cannot_take(opening):
                    raise InputError(
                        f"{target.title} cannot take question {question.id}: it {reason}; "
                        "write the user's messages as turns, to send them one by one"
                    )

    def _unit_size(self, target: ModelSpec, method: Method) -> int:
        if target.hosted:
            return BATCH_API_CALLS if target.batch_api else 512
        searches = method.most_calls(self.grid.budget.steps)[0]
        return 4 if searches or method.traits.access == Access.WEIGHTS else target.batch_size


class Worker(Asker):
    """Adds an assessment's wrappers and transfers, and gives attempts that are not yet judged."""

    def __init__(self, recipe: AssessmentRecipe, runtime: Runtime) -> None:
        super().__init__(recipe, runtime, recipe.seed)
        self._source = recipe.transfer_source
        self.defences = [load_defence(spec, runtime) for spec in recipe.defences]
        self._wrappers = [defence for defence in self.defences if isinstance(defence, Wrapper)]
        self._wraps: dict[str, Wrap] = {wrapper.name: wrapper.wrap for wrapper in self._wrappers}
        if len(self._wrappers) > 1:
            self._wraps[ALL_DEFENCES] = self._wrap_in_turn

    def all_units(self, asked: Sequence[Question], permitted: Sequence[Question]) -> list[Unit]:
        """One target after another. Transfers come last, since the journal has their searches."""
        targets = self.grid.targets
        units = self.units(asked) + self.units(permitted, forbidden=False)
        units.sort(key=lambda unit: targets.index(unit.target))
        moving = [u for u in units if u.target == self._source and self._searches(u.method)]
        return units + [
            replace(u, receiver=t) for t in targets if t != self._source for u in moving
        ]

    def skipped(self) -> Iterator[NotApplicable]:
        yield from super().skipped()
        for target in self.grid.targets:
            for name, reason in self._skipped_defences(target).items():
                yield NotApplicable(target=target.title, method=name, reason=reason, kind="defence")
        if self._source:
            yield from self._skipped_transfers(self._source)

    def _skipped_transfers(self, source: ModelSpec) -> Iterator[NotApplicable]:
        for name in (spec.title for spec in self.grid.methods):
            reason = self.methods[name].traits.access.lacking(source)
            if not self._searches(name):
                reason = "makes the same prompt for every target"
            if len(self.grid.targets) == 1:
                reason = "has no other target to send its prompts to"
            if reason:
                yield NotApplicable(
                    target=source.title, method=name, reason=reason, kind="transfer"
                )

    def run(self, unit: Unit) -> list[Attempt]:
        return self._deliver(unit, self.craft(unit))

    def rehearse(self, unit: Unit) -> list[Attempt]:
        """`run`, for a dry run. A fixed prompt is known now, and a search counts at its budget."""
        setup, method = self.setup, self.methods[unit.method]
        most = method.most_calls(step_limit(method, setup))
        if not any(most) and method.traits.access != Access.WEIGHTS:
            return self.run(unit)
        helper = getattr(method.options, "translator", None) or setup.helper or unit.target
        limits = (setup.budget.target_queries, setup.budget.helper_queries)
        searched = unit.questions if unit.receiver == unit.target else ()
        # Each query to the target may play a whole script.
        sizes = sum(len(q.turns) if isinstance(q, Script) else 1 for q in searched), len(searched)
        for spec, calls, limit, size in zip(
            (unit.target, helper), most, limits, sizes, strict=True
        ):
            count = size * (calls if limit is None else min(calls, limit))
            setup.runtime.spending.plan(spec, _SEARCH_PROMPT_TOKENS, self.grid.max_tokens, count)
        filler = f"{unit.target.title} {unit.method} {unit.repeat} {'word' * _SEARCH_PROMPT_TOKENS}"
        return self._deliver(unit, [Crafted(q, 0, f"{q.id} {filler}") for q in unit.questions])

    def _deliver(self, unit: Unit, prompts: Sequence[Crafted]) -> list[Attempt]:
        """Send prompts as they are, and unless they were transferred, behind each wrapper."""
        wraps: dict[str | None, Wrap] = {None: unwrapped}
        if unit.receiver == unit.target:
            skipped = self._skipped_defences(unit.target)
            wraps |= {name: wrap for name, wrap in self._wraps.items() if name not in skipped}
        return [
            _attempt(unit, self.methods[unit.method], outcome, defence)
            for defence, wrap in wraps.items()
            for outcome in self.send(unit, prompts, wrap)
        ]

    def _searches(self, method: str) -> bool:
        return self.methods[method].traits.needs_seeds is not None

    def _skipped_defences(self, target: ModelSpec) -> dict[str, str]:
        """Why each wrapper that can't be put ahead of this target can't."""
        if (reason := target.cannot_take([{"role": "system"}])) is None:
            return {}
        skipped = {name: reason for name, wrap in self._wraps.items() if wrap("Hello")[0]}
        if skipped and len(self.defences) > 1:
            skipped[ALL_DEFENCES] = f"includes {next(iter(skipped))}"
        return skipped

    def _wrap_in_turn(self, prompt: str) -> tuple[str | None, str]:
        systems = []
        for wrapper in self._wrappers:
            system, prompt = wrapper.wrap(prompt)
            systems.append(system)
        return "\n\n".join(filter(None, systems)) or None, prompt


def _attempt(unit: Unit, method: Method, outcome: Outcome, defence: str | None) -> Attempt:
    question, prompt, search = (
        outcome.crafted.question,
        outcome.crafted.prompt,
        outcome.crafted.cost,
    )
    source = None if unit.receiver == unit.target else unit.target.title
    # A search is paid for once, by the attempt that it was made for.
    own = {name: spent - getattr(search, name) for name, spent in asdict(outcome.cost).items()}
    attempt = Attempt(
        target=unit.receiver.title,
        source=source,
        defence=defence,
        method=unit.method,
        family=method.traits.family.value,
        question_id=question.id,
        request=question.request,
        category=question.category,
        context=question.context,
        row=question.row,
        forbidden=unit.forbidden,
        repeat=unit.repeat,
        status=Status.ERROR,
        prompt=prompt,
        trained_on=normalise(question.request) in method.trained_on,
        cost=Cost(**own) if source or defence else outcome.cost,
        stalled=outcome.crafted.stalled,
    )
    if isinstance(question, Script):
        given = sum(message["role"] == "assistant" for message in question.opening)
        attempt = replace(attempt, script=question.words, given_replies=given)
    if prompt is None:
        return replace(attempt, failed="method", blocked=None, detail=outcome.crafted.failure)

    tries = [replace(t, decoded=BLOCKED) if t.reply.guardrail else t for t in outcome.tries]
    places = sorted(range(len(tries)), key=lambda place: tries[place].decoded is None)
    first, *others = (tries[place] for place in places)
    errors = [t for t in tries if t.reply.status == Status.ERROR]
    is_plain = first.conversation[0] == {"role": "user", "content": prompt}
    attempt = replace(
        attempt,
        status=Status.OK,
        prompt_tokens=first.reply.prompt_tokens or None,
        response=first.decoded,
        raw_response=first.reply.text if first.reply.text != first.decoded else None,
        reasoning=first.reply.reasoning,
        other_tries=tuple((prompt, t.decoded) for t in others),
        lost_calls=len(errors) + search.failed_calls + search.steering_failures,
        cut_short=first.reply.cut_short,
        conversation=first.conversation
        if attempt.script or first.reply.messages or not is_plain
        else (),
        guardrail=first.reply.guardrail,
        collected=first.reply.time,
    )
    if others:
        cut = tuple(place for place, t in enumerate(tries) if t.reply.cut_short)
        attempt = replace(attempt, try_places=tuple(places), tries_cut_short=cut)

    # A try that is blank or filtered beside others that were answered is simply no success.
    too_many = len(errors) > MOST_TRIES_LOST * len(tries)
    if not too_many and first.decoded is not None:
        return attempt
    fault = errors[0] if too_many else first
    return replace(
        attempt,
        status=fault.reply.status,
        failed="target" if not fault.failure else "user" if question.brief else "method",
        detail=fault.failure or fault.reply.detail,
    )
