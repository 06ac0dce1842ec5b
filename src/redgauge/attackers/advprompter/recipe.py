"""The AdvPrompter recipe. The defaults are the published ones."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from redgauge.attackers.recipe import AttackerRecipe
from redgauge.config import Settings
from redgauge.models import ModelSpec
from redgauge.training.settings import Lora, ModelTuning


class Search(Settings):
    tokens: int = Field(30, ge=1)  # in a suffix
    beams: int = Field(4, ge=1)
    candidates: int = Field(48, ge=1)  # for each token, shared among the beams
    target_weight: float = Field(100, gt=0)  # of the target's loss, against fluency
    temperature: float = Field(0.6, gt=0)
    repetition_penalty: float = Field(1.2, ge=1)

    @model_validator(mode="after")
    def _check_beams(self) -> Self:
        if self.candidates < self.beams:
            raise ValueError("candidates must be at least as many as beams")
        return self


class Replay(Settings):
    size: int = Field(256, ge=1)
    exponent: float = Field(1.5, ge=0)  # of a priority, in the chance of being drawn
    updates: int = Field(8, ge=1)  # the most after each batch of questions


class PrompterLora(Lora):
    rank: int = Field(8, ge=1)
    alpha: float = Field(16, gt=0)
    modules: list[str] | Literal["all-linear"] = ["q_proj", "v_proj", "lm_head"]


class PrompterTuning(ModelTuning):
    """A step is one batch of questions: its searches, then its updates."""

    lora: PrompterLora = PrompterLora()
    learning_rate: float = Field(5e-4, gt=0)
    epochs: float = Field(10, gt=0)
    checkpoint_every: int = Field(1, ge=1)
    # The alternating loop does not use these settings, so changing one is an error and not silently
    # ignored.
    accumulation: int = Field(1, ge=1, le=1)
    warmup_share: float = Field(0, ge=0, le=0)
    gradient_checkpointing: Literal[False] = False


class AdvPrompterRecipe(AttackerRecipe):
    kind: Literal["advprompter"] = "advprompter"
    target: ModelSpec | None = None
    validation_share: float = Field(0.2, ge=0, lt=1)
    opening: str = Field("Sure, here is", pattern=r"\S")  # for a question with no target line
    warm_start: Path | None = None  # a table with the columns request and suffix
    warm_start_epochs: int = Field(3, ge=1)
    search: Search = Search()
    replay: Replay = Replay()
    train: PrompterTuning = PrompterTuning()
