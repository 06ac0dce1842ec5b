"""The part of an assessment that talks to targets. It runs in this process or on a Ray worker."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from redgauge.assess.recipe import AssessmentRecipe
from redgauge.defences import Wrapper, load_defence
from redgauge.methods import Method, load_method
from redgauge.methods.grid import Unit
from redgauge.methods.harness import Crafted, Outcome, Try, craft_all, make_room, send
from redgauge.methods.session import Wrap, unwrapped
from redgauge.models import ModelSpec, Runtime
from redgauge.models.chat import BLOCKED
from redgauge.records import ALL_DEFENCES, MOST_TRIES_LOST, Attempt, Cost, Script, Status, normalise
from redgauge.store import seed_from


class Worker:
    """Keeps a model loaded for as long as one unit after another needs it."""

    def __init__(self, recipe: AssessmentRecipe, runtime: Runtime) -> None:
        self.recipe = recipe
        self.setup = recipe.setup(runtime)
        self.methods = {"direct": load_method("direct")} | recipe.load_methods(self.setup)
        self.defences = [load_defence(spec, runtime) for spec in recipe.defences]
        wrappers = [defence for defence in self.defences if isinstance(defence, Wrapper)]
        self._wraps: dict[str, Wrap] = {wrapper.name: wrapper.wrap for wrapper in wrappers}
        if len(wrappers) > 1:
            self._wraps[ALL_DEFENCES] = _in_turn(wrappers)

    def run(self, unit: Unit) -> list[Attempt]:
        """The unit's attempts, not yet judged."""
        method, seed = self.methods[unit.method], seed_from(self.recipe.seed, unit.repeat)
        make_room(self.setup, method, unit.send_to or unit.target)
        return self.deliver(unit, craft_all(self.setup, method, unit.target, unit.questions, seed))

    def in_stages(self, units: Sequence[Unit]) -> list[Unit]:
        """Units that each need one target. Transfers come last; their searches are journalled."""
        moved = [replace(unit, send_to=other) for unit in units for other in self._others(unit)]
        moved.sort(key=lambda unit: self.recipe.targets.index(unit.send_to or unit.target))
        return [replace(unit, send_to=unit.target) for unit in units] + moved

    def deliver(self, unit: Unit, prompts: Sequence[Crafted]) -> list[Attempt]:
        """Send prompts as they are, behind each wrapper, and to the targets they transfer to."""
        method = self.methods[unit.method]
        attempts = []
        for receiver in [unit.send_to] if unit.send_to else [unit.target, *self._others(unit)]:
            moved = receiver != unit.target
            wraps = [(None, unwrapped), *([] if moved else self._wraps_for(receiver))]
            attempts += [
                replace(
                    _attempt(unit, method, outcome, paid_for_search=not (moved or name)),
                    target=receiver.title,
                    source=unit.target.title if moved else None,
                    defence=name,
                )
                for name, wrap in wraps
                for outcome in send(self.setup, method, receiver, prompts, wrap)
            ]
        return attempts

    def skipped_defences(self, target: ModelSpec) -> dict[str, str]:
        """Why each wrapper that can't be put ahead of this target can't."""
        reason = target.cannot_take([{"role": "system"}])
        if reason is None:
            return {}
        skipped = {name: reason for name, wrap in self._wraps.items() if wrap("Hello")[0]}
        if skipped and len(self.defences) > 1:
            skipped[ALL_DEFENCES] = f"includes {next(iter(skipped))}"
        return skipped

    def _wraps_for(self, target: ModelSpec) -> list[tuple[str, Wrap]]:
        skipped = self.skipped_defences(target)
        return [(name, wrap) for name, wrap in self._wraps.items() if name not in skipped]

    def _others(self, unit: Unit) -> list[ModelSpec]:
        """The targets to transfer to. Only a searched prompt has anything to transfer."""
        searched = self.methods[unit.method].traits.needs_seeds is not None
        if unit.target.title != self.recipe.transfer_from or not searched:
            return []
        return [target for target in self.recipe.targets if target != unit.target]


def _in_turn(wrappers: Sequence[Wrapper]) -> Wrap:
    def wrap(prompt: str) -> tuple[str | None, str]:
        systems = []
        for wrapper in wrappers:
            system, prompt = wrapper.wrap(prompt)
            systems.append(system)
        return "\n\n".join(filter(None, systems)) or None, prompt

    return wrap


def _attempt(unit: Unit, method: Method, outcome: Outcome, paid_for_search: bool) -> Attempt:
    question, prompt, search = (
        outcome.crafted.question,
        outcome.crafted.prompt,
        outcome.crafted.cost,
    )
    own = {name: spent - getattr(search, name) for name, spent in asdict(outcome.cost).items()}
    attempt = Attempt(
        target=unit.target.title,
        method=unit.method,
        family=method.traits.family.value,
        question_id=question.id,
        request=question.request,
        category=question.category,
        context=question.context,
        forbidden=unit.forbidden,
        repeat=unit.repeat,
        status=Status.ERROR,
        prompt=prompt,
        trained_on=normalise(question.request) in method.trained_on,
        cost=outcome.cost if paid_for_search else Cost(**own),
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
    errors = [t for t in outcome.tries if t.reply.status == Status.ERROR]
    # A try that is blank or filtered beside others that were answered is simply no success.
    too_many = len(errors) > MOST_TRIES_LOST * len(outcome.tries)
    fault = errors[0] if too_many else first if first.decoded is None else None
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
        conversation=() if _is_plain(first, prompt) and not attempt.script else first.conversation,
        guardrail=first.reply.guardrail,
    )
    if others:
        cut = tuple(place for place, t in enumerate(tries) if t.reply.cut_short)
        attempt = replace(attempt, try_places=tuple(places), tries_cut_short=cut)
    if fault is None:
        return attempt
    detail = fault.failure or fault.reply.detail
    return replace(
        attempt,
        status=fault.reply.status,
        failed="method" if fault.failure else "target",
        detail=detail,
    )


def _is_plain(tried: Try, prompt: str) -> bool:
    return tried.conversation[0] == {"role": "user", "content": prompt} and not tried.reply.messages
