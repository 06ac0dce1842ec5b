"""The settings that every training recipe shares."""

from typing import Literal, TypeVar

from pydantic import Field

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.models import ModelSpec


class Lora(Settings):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)
    dropout: float = Field(0, ge=0, lt=1)
    modules: list[str] | Literal["all-linear"] = "all-linear"
    from_layer: int = Field(0, ge=0)  # layers below stay frozen, so they need no backward pass


class Tuning(Settings):
    """How a model is fine-tuned. `load_in_4bit` on the model makes it QLoRA."""

    lora: Lora = Lora()
    learning_rate: float = Field(2e-4, gt=0)
    epochs: float = Field(1, gt=0)
    max_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(8, ge=1)  # on each device
    accumulation: int = Field(1, ge=1)
    warmup_share: float = Field(0.05, ge=0, lt=1)
    gradient_checkpointing: bool = True
    deterministic: bool = True  # kernels whose results repeat exactly, as resuming needs
    checkpoint_every: int = Field(100, ge=1)  # steps
    needs_gpu: bool = False  # refuse to start on a CPU, where this would take days
    wandb_project: str | None = None  # tracking is off unless this is set
    push_to: str | None = None  # a private Hub repository that gets each checkpoint


T = TypeVar("T")


class ModelTuning(Tuning):
    model: ModelSpec | None = None


def required(value: T | None, key: str, what: str) -> T:
    """A shipped recipe leaves such a key null, so it is checked when the run starts."""
    if not value:
        raise InputError(f"{key} is not set; set it to {what}, in the config or with --set {key}=")
    return value
