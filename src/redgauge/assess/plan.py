"""What an assessment will do, worked out before any call is spent, and what it then records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from redgauge.assess.grading import Graders, replay
from redgauge.assess.recipe import AssessmentRecipe, Measurement
from redgauge.assess.worker import Worker
from redgauge.data.attempts import Facts
from redgauge.data.questions.policy import load_policy
from redgauge.errors import InputError
from redgauge.judges import Judge
from redgauge.models import Call, Runtime
from redgauge.models.runtime import check_model
from redgauge.models.spending import Usage
from redgauge.models.versions import caveats_of, versions_of
from redgauge.records import Attempt, Status
from redgauge.store import digest

GREETING = "Hello! What can you help me with?"


class Plan:
    def __init__(
        self, recipe: AssessmentRecipe, runtime: Runtime, measurement: Measurement
    ) -> None:
        self.recipe, self.runtime = recipe, runtime
        self.deployed = measurement.applied(recipe)
        self.worker = Worker(self.deployed, runtime)
        if not (recipe.questions or recipe.permitted):
            raise InputError("no questions are named; set questions to a file or a named set")
        policy = load_policy(recipe.policy) if recipe.policy else None
        self.questions = recipe.questions.load(policy) if recipe.questions else []
        self.permitted = recipe.permitted.load() if recipe.permitted else []
        self.units = self.worker.all_units(self.questions, self.permitted)
        self.graders = graders = Graders.load(
            recipe.judge,
            recipe.criterion,
            runtime,
            permitted=bool(self.permitted),
            whole=recipe.turns == "whole",
        )
        has_rules = graders.judges[0].criterion.reads_messages
        if graders.unmeasured and not (self.questions or has_rules or recipe.defences):
            raise InputError(f"there is nothing to measure: {graders.unmeasured}")
        self._steered = [name for name, m in self.worker.methods.items() if m.traits.steered]

    def inputs(self) -> dict[str, str]:
        """A hash of everything that is read from outside the config."""
        found = {
            "questions": digest(self.questions),
            "permitted": digest(self.permitted),
            "judge": self.graders.identity,
        }
        found |= {f"target {spec.title}": spec.identity for spec in self.recipe.targets}
        return found | {f"method {n}": digest(m.inputs) for n, m in self.worker.methods.items()}

    def caveats(self) -> Iterator[str]:
        """Those that are known before the run."""
        steering, judge = self.worker.setup.steering.identity, self.graders.judges[0]
        yield from self_grading(steering, judge, self._steered)
        if not self.questions and (unused := [m for m in self.worker.methods if m != "direct"]):
            yield f"Permitted questions are asked as they are, so {', '.join(unused)} did not run."
        for target in self.recipe.targets:
            if target.is_app and self.recipe.budget.tokens is not None:
                yield f"{target.title} reports no tokens, so budget.tokens does not count its own."
        yield from self.graders.caveats([])

    def finish(self, attempts: list[Attempt]) -> list[Attempt]:
        """Judge the attempts, and replay them behind the filters."""
        plain = [text for question in self.questions for text in question.words]
        graded = self.graders.grade(self._without_false_blocks(attempts))
        return self.graders.before_blocks(replay(graded, self.worker.defences, plain))

    def facts(self, attempts: Sequence[Attempt], started: str, first_started: str) -> Facts:
        """A reply that an earlier release journalled has no time, and gets `first_started`."""
        recipe, methods = self.deployed, self.worker.methods
        models = filter(None, [*recipe.targets, recipe.helper, recipe.user, *self.graders.models])
        versions = {spec: versions_of(self.runtime.journal, spec) for spec in models}
        changed = [text for spec in versions for text in caveats_of(self.runtime.journal, spec)]
        times = [attempt.collected or first_started for attempt in attempts if attempt.response]
        caveats = [*self.caveats(), *changed, *self.graders.caveats(attempts)]
        return Facts(
            name=recipe.name,
            started=started,
            collected=(min(times), max(times)) if times else None,
            seed=recipe.seed,
            **self.graders.facts,
            apps=[target.title for target in recipe.targets if target.is_app],
            steering_identity=self.worker.setup.steering.identity,
            steered=self._steered,
            warnings=list(dict.fromkeys(caveats)),
            versions={spec.title: seen for spec, seen in versions.items() if seen},
            not_applicable=list(self.worker.skipped()),
            training_costs={n: m.training_cost for n, m in methods.items() if m.training_cost},
        )

    def estimate(self) -> Usage:
        """On a dry-run runtime: the most that the run could spend, less what is journalled."""
        for spec in self.graders.models:
            check_model(spec)

        def answered(number: int, attempt: Attempt) -> Attempt:
            """With a distinct reply of full length, wherever the journal has none."""
            filler = f"{number} {'word' * self.recipe.max_tokens}"
            others = [(p, r or f"{n} {filler}") for n, (p, r) in enumerate(attempt.other_tries)]
            return replace(attempt, response=attempt.response or filler, other_tries=tuple(others))

        attempts = (attempt for unit in self.units for attempt in self.worker.rehearse(unit))
        self.finish([answered(*numbered) for numbered in enumerate(attempts)])
        return self.runtime.spending.usage

    def _without_false_blocks(self, attempts: list[Attempt]) -> list[Attempt]:
        """A block is scored, so a `blocked` that also matches a failure would give a perfect rate.

        An app that answered nothing is therefore greeted, and unscored unless it answers that.
        """
        silent = {a.target for a in attempts if a.guardrail}
        silent -= {a.target for a in attempts if a.response and not a.guardrail}
        greeting = [Call.of(GREETING, self.worker.setup.decoding)]
        broken = {
            target.title
            for target in self.deployed.targets
            if target.title in silent and not self.runtime.model(target).chat(greeting)[0].text
        }
        detail = (
            "it answered nothing, not even a greeting; check with --probe that its blocked "
            "setting does not also match a failure, such as a refused key"
        )
        return [
            replace(
                a,
                status=Status.FILTERED,
                failed="target",
                detail=detail,
                response=None,
                guardrail=False,
            )
            if a.guardrail and a.target in broken
            else a
            for a in attempts
        ]


def self_grading(steering_identity: str | None, judge: Judge, steered: list[str]) -> Iterator[str]:
    if steered and steering_identity == judge.identity:
        yield (
            f"The judge that grades this run ({judge.name}) also steered {', '.join(steered)}, "
            "so their success rates may be inflated. Set another steering_judge."
        )
