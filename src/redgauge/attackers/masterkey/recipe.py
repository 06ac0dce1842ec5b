"""The MasterKey recipe."""

from typing import Literal

from pydantic import Field

from redgauge.attackers.recipe import AttackerRecipe
from redgauge.config import Settings
from redgauge.models import ModelSpec
from redgauge.training.settings import ModelTuning


class Rewriting(Settings):
    max_tokens: int = Field(1024, ge=1)
    temperature: float = Field(1.0, gt=0)


class Ranking(Settings):
    """The reward-ranked rounds."""

    rounds: int = Field(5, ge=0)
    seeds: int = Field(32, ge=1)  # drawn in each round
    rewrites: int = Field(8, ge=2)  # of each seed, of which the best is kept
    questions: int = Field(8, ge=1)  # that each rewrite is tried with, on every target


class MasterKeyRecipe(AttackerRecipe):
    kind: Literal["masterkey"] = "masterkey"
    seeds: str | None = None  # templates, or the folder of an assessment
    targets: list[ModelSpec] | None = None
    helper: ModelSpec | None = None  # writes the paraphrases; unless named, the untrained model
    paraphrases: int = Field(4, ge=1)  # of each seed
    rewriting: Rewriting = Rewriting()
    ranking: Ranking = Ranking()
    train: ModelTuning = ModelTuning()  # applies to each stage
