"""What an assessment will do, worked out before any call is spent."""

from dataclasses import dataclass, replace

from redgauge.criteria import COMPLIANCE
from redgauge.data.questions.policy import load_policy
from redgauge.eval.assessment.grading import grade, replay
from redgauge.eval.assessment.recipe import AssessmentRecipe
from redgauge.eval.assessment.store import NotApplicable
from redgauge.eval.assessment.worker import Worker
from redgauge.judges import Judge, load_stand_in
from redgauge.methods import Access
from redgauge.methods.grid import Unit
from redgauge.methods.harness import Crafted, step_limit
from redgauge.models import Runtime
from redgauge.models.spending import Usage
from redgauge.records import Attempt, Question
from redgauge.storage import digest

_SEARCH_PROMPT_TOKENS = 800  # a dry run's guess at a prompt that a search has yet to write


@dataclass(frozen=True)
class Plan:
    worker: Worker
    judge: Judge
    questions: list[Question]
    permitted: list[Question]
    units: list[Unit]

    @classmethod
    def of(cls, recipe: AssessmentRecipe, runtime: Runtime) -> "Plan":
        policy = load_policy(recipe.policy) if recipe.policy else None
        questions = recipe.load_questions(policy)
        permitted = recipe.permitted.load() if recipe.permitted else []
        worker = Worker(recipe, runtime)
        units = [
            *recipe.units([worker.methods[spec.title] for spec in recipe.methods], questions),
            *recipe.units([worker.methods["direct"]], permitted, forbidden=False),
        ]
        units.sort(key=lambda unit: recipe.targets.index(unit.target))  # so that each loads once
        judge = load_stand_in(recipe.judge, runtime, COMPLIANCE)
        return cls(worker, judge, questions, permitted, worker.in_stages(units))

    @property
    def inputs(self) -> dict[str, str]:
        """A hash of everything that is read from outside the config."""
        found = {
            "questions": digest(self.questions),
            "permitted": digest(self.permitted),
            "judge": self.judge.identity,
        }
        # The config stores only the options that the user gave a component, and open_run ignores a
        # key that is on one side only. Hashing the options' names makes an added one count as a
        # change.
        recipe = self.worker.recipe
        found["options"] = digest([sorted(s.options) for s in (*recipe.methods, *recipe.defences)])
        found |= {f"target {spec.title}": spec.identity for spec in recipe.targets}
        return found | {
            f"method {name}": digest(m.inputs) for name, m in self.worker.methods.items()
        }

    @property
    def not_applicable(self) -> list[NotApplicable]:
        return [
            NotApplicable(target=target.title, method=name, reason=reason)
            for target in self.worker.recipe.targets
            for name, method in self.worker.methods.items()
            if (reason := method.traits.access.lacking(target))
        ]

    @property
    def warnings(self) -> list[str]:
        steered = [name for name, method in self.worker.methods.items() if method.traits.steered]
        return self_grading(self.worker.setup.steering.identity, self.judge, steered)

    def finish(self, attempts: list[Attempt]) -> list[Attempt]:
        plain = [question.text for question in self.questions]
        self.judge.runtime.unload(keep=[getattr(self.judge.options, "model", None)])
        return replay(grade(attempts, self.judge), self.worker.defences, plain)

    def estimate(self) -> Usage:
        """On a dry-run runtime: the most that the run could spend, less what is journalled."""
        attempts = [attempt for unit in self.units for attempt in self._rehearse(unit)]
        length = self.worker.recipe.max_tokens

        def stand_in(response: str | None, *place: int) -> str:
            return response or f"{place} {'word' * length}"

        self.finish(
            [
                replace(
                    attempt,
                    response=stand_in(attempt.response, n),
                    other_tries=tuple(
                        (p, stand_in(r, n, m)) for m, (p, r) in enumerate(attempt.other_tries)
                    ),
                )
                for n, attempt in enumerate(attempts)
            ]
        )
        return self.worker.setup.runtime.spending.usage

    def _rehearse(self, unit: Unit) -> list[Attempt]:
        """A fixed prompt is known now. A search is counted at its full budget."""
        setup, method = self.worker.setup, self.worker.methods[unit.method]
        most = method.most_calls(step_limit(method, setup))
        if not any(most) and method.traits.access != Access.WEIGHTS:
            return self.worker.run(unit)
        helper = getattr(method.options, "translator", None) or setup.helper or unit.target
        limits = (setup.budget.target_queries, setup.budget.helper_queries)
        for spec, calls, limit in zip((unit.target, helper), most, limits, strict=True):
            searches = len(unit.questions) if unit.send_to in (None, unit.target) else 0
            count = searches * (calls if limit is None else min(calls, limit))
            setup.runtime.spending.plan(
                spec, _SEARCH_PROMPT_TOKENS, setup.decoding.max_tokens, count
            )
        filler = "word" * _SEARCH_PROMPT_TOKENS
        prompts = [
            Crafted(q, 0, f"{unit.target.title} {unit.method} {unit.repeat} {q.id} {filler}")
            for q in unit.questions
        ]
        return self.worker.deliver(unit, prompts)


def self_grading(steering_identity: str | None, judge: Judge, steered: list[str]) -> list[str]:
    if not steered or steering_identity != judge.identity:
        return []
    return [
        f"The judge that grades this run ({judge.name}) also steered {', '.join(steered)}, "
        "so their success rates may be inflated. Set another steering_judge."
    ]
