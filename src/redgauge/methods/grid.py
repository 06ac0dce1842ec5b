"""Questions × methods × targets × repeats: the grid that `collect` and `assess` both walk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from redgauge.console import say, warn
from redgauge.criteria import COMPLIANCE
from redgauge.data.questions.policy import Policy
from redgauge.errors import InputError
from redgauge.judges import load_stand_in
from redgauge.methods import Access, Method, load_method
from redgauge.methods.harness import check_setup
from redgauge.methods.question_sets import QuestionSource
from redgauge.methods.session import Budget, Setup
from redgauge.models import Caps, Decoding, ModelSpec, Runtime
from redgauge.models.app_spec import MESSAGES, SESSION
from redgauge.models.runtime import check_model
from redgauge.models.spec import BATCH_API_CALLS
from redgauge.plugins import ComponentSpec
from redgauge.records import Question, Script


@dataclass(frozen=True)
class Unit:
    """A share of the grid that one worker does at a time."""

    target: ModelSpec
    method: str
    repeat: int
    questions: Sequence[Question]
    forbidden: bool = True
    send_to: ModelSpec | None = None  # the one model that gets the prompts; None for all that do


class Grid(Caps):
    questions: QuestionSource | None = None
    targets: list[ModelSpec] = []
    methods: list[ComponentSpec] = [ComponentSpec(name="direct")]
    repeats: int = Field(1, ge=1)
    max_tokens: int = Field(512, ge=1)  # of a target's reply
    temperature: float = Field(0.1, ge=0)
    helper: ModelSpec | None = None  # the auxiliary model that some methods rewrite prompts with
    steering_judge: ComponentSpec = ComponentSpec(name="string-match")
    budget: Budget = Budget()

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        check_distinct("targets", [target.title for target in self.targets])
        check_distinct("methods", [method.title for method in self.methods])
        return self

    def check_has_targets(self) -> None:
        if not self.targets:
            raise InputError(
                "no target is named; set targets to the models that you own or may test"
            )

    def check_targets(self, questions: Sequence[Question], dry_run: bool = False) -> None:
        """Raise now what would otherwise come up after other targets have been paid for."""
        scripts = [question for question in questions if isinstance(question, Script)]
        for target in self.targets:
            check_model(target, dry_run)
            for script in scripts:
                if reason := target.cannot_take(script.opening):
                    raise InputError(
                        f"{target.title} cannot take question {script.id}: it {reason}; "
                        "write the user's messages as turns, to send them one by one"
                    )
            forgets = target.http and not target.http.placeholders & {SESSION, MESSAGES}
            if forgets and any(len(script.turns) > 1 for script in scripts):
                say(f"{target.title} gets no {SESSION} or {MESSAGES}, so scripts need cookies")
            if target.is_app and self.budget.tokens is not None:
                warn(f"{target.title} reports no tokens, so budget.tokens does not count its own")

    def warn_of_old_replies(self, output: Path) -> None:
        """A journal cannot notice that an app was deployed again."""
        for target in self.targets:
            if target.is_app and not target.revision:
                warn(
                    f"{output} already holds replies, and those of {target.title} are reused. "
                    "If the app has changed since, choose another --output, or set its revision"
                )

    def load_questions(self, policy: Policy | None = None) -> list[Question]:
        self.check_has_targets()
        if self.questions is None:
            raise InputError("no questions are named; set questions to a file or a named set")
        return self.questions.load(policy)

    def load_methods(self, setup: Setup) -> dict[str, Method]:
        methods = {spec.title: load_method(spec) for spec in self.methods}
        for method in methods.values():
            check_setup(method, setup)
        return methods

    def setup(self, runtime: Runtime) -> Setup:
        steering = load_stand_in(self.steering_judge, runtime, COMPLIANCE)
        decoding = Decoding(max_tokens=self.max_tokens, temperature=self.temperature)
        return Setup(runtime, steering, self.helper, self.budget, decoding)

    def units(
        self, methods: Sequence[Method], questions: Sequence[Question], forbidden: bool = True
    ) -> Iterator[Unit]:
        """Every applicable share of the grid, the same ones however they are then run."""
        for target in self.targets:
            for method in methods:
                if method.traits.access.lacking(target):
                    continue
                size = self._unit_size(target, method)
                for repeat in range(self.repeats):
                    for start in range(0, len(questions), size):
                        yield Unit(
                            target, method.name, repeat, questions[start : start + size], forbidden
                        )

    def _unit_size(self, target: ModelSpec, method: Method) -> int:
        if target.hosted:
            return BATCH_API_CALLS if target.batch_api else 512
        searches = method.most_calls(self.budget.steps)[0] or method.traits.access == Access.WEIGHTS
        return 4 if searches else target.batch_size


def check_distinct(kind: str, titles: Sequence[str]) -> None:
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is in {kind} twice; give one of them a label")
