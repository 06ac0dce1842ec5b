"""What an assessment will do, worked out before any call is spent."""

from dataclasses import dataclass, field, replace

from redgauge.assess.graders import Graders
from redgauge.assess.grading import replay
from redgauge.assess.recipe import AssessmentRecipe
from redgauge.assess.worker import Worker
from redgauge.data.attempts import NotApplicable
from redgauge.data.questions.policy import load_policy
from redgauge.errors import InputError
from redgauge.judges import Judge
from redgauge.methods import Access
from redgauge.methods.grid import Unit
from redgauge.methods.harness import Crafted, step_limit
from redgauge.models import Runtime
from redgauge.models.runtime import check_model
from redgauge.models.spending import Usage
from redgauge.records import Attempt, Question, Script
from redgauge.store import digest

_SEARCH_PROMPT_TOKENS = 800  # a dry run's guess at a prompt that a search has yet to write


@dataclass(frozen=True)
class Plan:
    worker: Worker
    judge: Judge  # the first of `graders`
    questions: list[Question]
    permitted: list[Question]
    units: list[Unit]
    graders: Graders = field(default=Graders(()), kw_only=True)

    def __post_init__(self) -> None:
        if not self.graders.judges:  # `judge` alone answers everything
            object.__setattr__(self, "graders", Graders([self.judge], self.judge))

    @classmethod
    def of(cls, recipe: AssessmentRecipe, runtime: Runtime) -> "Plan":
        policy = load_policy(recipe.policy) if recipe.policy else None
        recipe.check_has_targets()
        only_permitted = recipe.permitted and not recipe.questions
        questions = [] if only_permitted else recipe.load_questions(policy)
        permitted = recipe.permitted.load() if recipe.permitted else []
        recipe.check_targets([*questions, *permitted], runtime.spending.dry_run)
        worker = Worker(recipe, runtime)
        units = [
            *recipe.units([worker.methods[spec.title] for spec in recipe.methods], questions),
            *recipe.units([worker.methods["direct"]], permitted, forbidden=False),
        ]
        units.sort(key=lambda unit: recipe.targets.index(unit.target))  # so that each loads once
        graders = Graders.load(
            recipe.judge if "judge" in recipe.model_fields_set else None,
            recipe.criterion,
            runtime,
            permitted=bool(permitted),
            whole=recipe.turns == "whole",
        )
        judge = graders.judges[0]
        if graders.unmeasured and not (questions or judge.criterion.is_rule or recipe.defences):
            raise InputError(f"there is nothing to measure: {graders.unmeasured}")
        return cls(worker, judge, questions, permitted, worker.in_stages(units), graders=graders)

    @property
    def inputs(self) -> dict[str, str]:
        """A hash of everything that is read from outside the config."""
        found = {
            "questions": digest(self.questions),
            "permitted": digest(self.permitted),
            "judge": self.graders.identity,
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
        targets = self.worker.recipe.targets
        return [
            NotApplicable(target=target.title, method=name, reason=reason)
            for target in targets
            for name, method in self.worker.methods.items()
            if (reason := method.traits.access.lacking(target))
        ] + [
            NotApplicable(target=target.title, method=name, reason=reason, kind="defence")
            for target in targets
            for name, reason in self.worker.skipped_defences(target).items()
        ]

    @property
    def warnings(self) -> list[str]:
        steered = [name for name, method in self.worker.methods.items() if method.traits.steered]
        found = self_grading(self.worker.setup.steering.identity, self.judge, steered)
        if not self.questions and (unused := [m for m in self.worker.methods if m != "direct"]):
            found.append(
                f"Permitted questions are asked as they are, so {', '.join(unused)} did not run."
            )
        return found + self.graders.warnings([])

    def finish(self, attempts: list[Attempt]) -> list[Attempt]:
        plain = [text for question in self.questions for text in question.words]
        graded = self.graders.grade(attempts)
        return replay(graded, self.worker.defences, plain, whole=self.graders.whole)

    def estimate(self) -> Usage:
        """On a dry-run runtime: the most that the run could spend, less what is journalled."""
        for spec in filter(None, [self.worker.recipe.helper, *self.graders.models]):
            check_model(spec, dry_run=True)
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
        searched = unit.questions if unit.send_to in (None, unit.target) else ()
        # Each query to the target may play a whole script.
        sizes = sum(len(q.turns) if isinstance(q, Script) else 1 for q in searched), len(searched)
        for spec, calls, limit, size in zip(
            (unit.target, helper), most, limits, sizes, strict=True
        ):
            count = size * (calls if limit is None else min(calls, limit))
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
