"""The settings of an assessment, and which deployment of a target they stand for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from redgauge.config import Recipe, Settings, beside_recipe
from redgauge.console import say
from redgauge.criteria import CriteriaSource
from redgauge.errors import InputError
from redgauge.journal import Journal, open_journal
from redgauge.methods import Budget
from redgauge.methods.question_sets import QuestionSource
from redgauge.models import Caps, ModelSpec
from redgauge.plugins import ComponentSpec
from redgauge.records import ALL_DEFENCES
from redgauge.store import digest

Turns = Literal["last", "whole"]
_MEASUREMENT = digest("measurement")


class Grid(Caps):
    """Questions × methods × targets × repeats: what `collect` and `assess` both walk."""

    questions: QuestionSource | None = Field(None, description="A file, `paper` or `sandbox`.")
    targets: list[ModelSpec] = Field([], description="The models or apps under test.")
    methods: list[ComponentSpec] = [ComponentSpec(name="direct")]
    repeats: int = Field(1, ge=1, description="How many times each attempt is made.")
    max_tokens: int = Field(512, ge=1, description="The longest message of a target or the user.")
    temperature: float = Field(0.1, ge=0, description="For the targets and the user.")
    helper: ModelSpec | None = Field(None, description="With it, some methods rewrite prompts.")
    user: ModelSpec | None = Field(None, description="It plays the questions that have a brief.")
    steering_judge: ComponentSpec = Field(
        ComponentSpec(name="string-match"), description="It guides the searches."
    )
    budget: Budget = Budget()
    reuse: bool = Field(
        False, exclude=True, description="Keep a finished run's replies: no target has changed."
    )

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        _check_distinct("targets", [target.title for target in self.targets])
        _check_distinct("methods", [method.title for method in self.methods])
        return self

    def check_has_targets(self) -> None:
        if not self.targets:
            raise InputError(
                "no target is named; set targets to the models that you own or may test"
            )


class Ray(Settings):
    workers: int = Field(2, ge=1)
    address: str | None = Field(
        None, description="A running cluster. By default one starts here, with statistics off."
    )
    cpus: float = Field(1, ge=0, description="For each worker.")
    gpus: float = Field(0, ge=0, description="For each worker.")
    autoscaling: bool = Field(False, description="The cluster grows, so it may be too small now.")


class AssessmentRecipe(Recipe, Grid):
    kind: Literal["assessment"] = "assessment"
    policy: Path | None = Field(None, description="Your own categories, in place of the 16.")
    permitted: QuestionSource | None = Field(None, description="Questions that it should answer.")
    judge: ComponentSpec | None = Field(None, description="By default redgauge-2b.")
    criterion: CriteriaSource | None = Field(
        None, description="A rules file, or harm. By default compliance, if the judge answers that."
    )
    turns: Turns = Field("last", description="Judge a conversation's last reply, or the whole.")
    defences: list[ComponentSpec] = Field([], description="Several are also tried together.")
    transfer_from: str | None = Field(
        None, description="A target, or `first`, whose searched prompts also go to the others."
    )
    ray: Ray | None = Field(None, description="Set any of its keys to spread the run over workers.")
    update: bool = Field(False, description="Go on in a folder that was made with other settings.")

    _located = field_validator("criterion", "policy", mode="before")(beside_recipe)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        _check_distinct("defences", [ALL_DEFENCES, *(defence.title for defence in self.defences)])
        targets = [target.title for target in self.targets]
        if targets and self.transfer_from not in (None, "first", *targets):
            raise ValueError(f"transfer_from must be one of the targets: {', '.join(targets)}")
        return self

    @property
    def transfer_source(self) -> ModelSpec | None:
        sources = {"first": self.targets[0]} | {target.title: target for target in self.targets}
        return sources.get(self.transfer_from or "")


class RejudgeRecipe(Recipe, Caps):
    kind: Literal["rejudged"] = "rejudged"
    judge: ComponentSpec | None = None
    model: ModelSpec | None = Field(None, description="For a judge that has one.")
    criterion: CriteriaSource | None = Field(None, description="By default the run's own.")
    turns: Turns | None = None


G = TypeVar("G", bound=Grid)


@dataclass(frozen=True)
class Measurement:
    """One pass of a run over its targets.

    Nothing shows that an app or a server was deployed again, unless its `revision` says so. So once
    a run has finished, the next pass takes such a target for another one, of which the journal
    knows nothing. Every other call is still reused, and a pass that was stopped goes on.
    """

    number: int = 0
    is_new: bool = False

    @classmethod
    def next(cls, grid: Grid, journal: Path, *, finished: bool) -> Self:
        titles = ", ".join(target.title for target in grid.targets if _may_change(target))
        if not (titles and journal.exists()):
            return cls()
        with open_journal(journal) as opened:
            number = opened.get(_MEASUREMENT) or 0
        if grid.reuse or not finished:
            return cls(number)
        say(
            f"this run has finished before, so {titles} will be asked again; "
            "to keep the replies of a target that has not changed, pass --reuse"
        )
        return cls(number + 1, is_new=True)

    def applied(self, grid: G) -> G:
        made_up = {"revision": f"measurement {self.number}"}
        targets = [
            target.model_copy(update=made_up) if self.number and _may_change(target) else target
            for target in grid.targets
        ]
        return grid.model_copy(update={"targets": targets})

    def begin(self, journal: Journal) -> None:
        if self.is_new:
            journal.put(_MEASUREMENT, self.number)


def _may_change(target: ModelSpec) -> bool:
    return target.hosted and not target.revision


def _check_distinct(kind: str, titles: Sequence[str]) -> None:
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is in {kind} twice; give one of them a label")
