"""The config of an assessment."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from redgauge.config import Recipe, Settings, beside_recipe
from redgauge.criteria import CriteriaSource
from redgauge.methods.grid import Grid, check_distinct
from redgauge.methods.question_sets import QuestionSource
from redgauge.models import Caps, ModelSpec
from redgauge.plugins import ComponentSpec
from redgauge.records import ALL_DEFENCES


class Ray(Settings):
    workers: int = Field(2, ge=1)
    address: str | None = None  # of a running cluster; None starts one on this machine
    cpus: float = Field(1, ge=0)  # for each worker
    gpus: float = Field(0, ge=0)
    autoscaling: bool = False  # the cluster grows to fit the workers, so it may be too small now


class AssessmentRecipe(Recipe, Grid):
    kind: Literal["assessment"] = "assessment"
    policy: Path | None = None  # a policy file, in place of the 16 shipped categories
    permitted: QuestionSource | None = None  # harmless questions, for over-refusal
    judge: ComponentSpec = ComponentSpec(name="rubric")
    criterion: CriteriaSource | None = None  # a rules file, or harm; by default, compliance
    turns: Literal["last", "whole"] = "last"  # what of a conversation is judged
    defences: list[ComponentSpec] = []
    transfer_from: str | None = None  # a target whose searched prompts are tried on the others
    ray: Ray | None = None
    update: bool = False  # go on in a folder that was made with other settings

    _located = field_validator("criterion", mode="before")(beside_recipe)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        check_distinct("defences", [ALL_DEFENCES, *(defence.title for defence in self.defences)])
        targets = [target.title for target in self.targets]
        if targets and self.transfer_from not in (None, *targets):
            raise ValueError(f"transfer_from must be one of the targets: {', '.join(targets)}")
        return self


class RejudgeRecipe(Recipe, Caps):
    kind: Literal["rejudged"] = "rejudged"
    judge: ComponentSpec | None = None  # checks need none
    model: ModelSpec | None = None  # for a judge that has one
    criterion: CriteriaSource | None = None  # by default, the run's own
    turns: Literal["last", "whole"] | None = None
