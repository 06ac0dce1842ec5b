"""The recipe that tunes a target to refuse the attempts that succeeded against it."""

from pathlib import Path
from typing import Literal

from redgauge.config import Recipe
from redgauge.data_prep.hardening import Mix
from redgauge.training.settings import ModelTuning


class HardenRecipe(Recipe):
    kind: Literal["harden"] = "harden"
    run: Path | None = None  # a finished assessment, with permitted questions
    data: Mix = Mix()
    train: ModelTuning = ModelTuning()
