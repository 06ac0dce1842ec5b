"""The `train` section of a recipe: what all share, and what a scorer adds."""

import dataclasses
from operator import not_
from typing import Any, Literal, TypeVar

from pydantic import (
    Field,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.models import ModelSpec
from redgauge.scorer.format import Lengths, Reading, Wording

T = TypeVar("T")

# The keys of trl's `SFTConfig` that have a name of their own here.
_ALIASES = {
    "num_train_epochs": "epochs",
    "per_device_train_batch_size": "batch_size",
    "gradient_accumulation_steps": "accumulation",
    "activation_checkpointing": "gradient_checkpointing",
    "save_steps": "checkpoint_every",
    "eval_steps": "checkpoint_every",
}
# Those that cannot be set, by the reason.
_REFUSED = {
    "a stopped run could not resume with it": "auto_find_batch_size dataloader_in_order "
    "ignore_data_skip resume_from_checkpoint save_only_model",
    "redgauge computes the loss itself": "assistant_only_loss completion_only_loss label_names "
    "label_smoothing_factor loss_type use_liger_kernel liger_kernel_config",
    "redgauge makes and orders the rows itself": "chat_template_path dataset_kwargs "
    "dataset_text_field eos_token eval_packing length_column_name max_length packing "
    "packing_strategy padding_free remove_unused_columns shuffle_dataset "
    "train_sampling_strategy truncation_mode",
    "calibration needs the best checkpoint's score for each row": "batch_eval_metrics "
    "dataloader_drop_last eval_do_concat_batches load_best_model_at_end prediction_loss_only",
    "use the recipe's own output and seed": "output_dir seed data_seed",
    "set it on train.model": "model_init_kwargs trust_remote_code",
    "use push_to, which is private and sends no pickles": "push_to_hub hub_always_push "
    "hub_model_id hub_private_repo hub_revision hub_strategy hub_token",
    "set it in accelerate's own config": "parallelism_config",
}


class Lora(Settings):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)
    dropout: float = Field(0, ge=0, lt=1)
    modules: list[str] | Literal["all-linear"] = "all-linear"
    from_layer: int = Field(
        0, ge=0, description="Lower layers get no adapter, so they need no backward pass."
    )


class Tuning(Settings):
    """How a model is fine-tuned. `load_in_4bit` on the model makes it QLoRA."""

    lora: Lora = Lora()
    learning_rate: float = Field(2e-4, gt=0, description="For AdamW, with linear decay.")
    epochs: float = Field(1, gt=0)
    max_steps: int | None = Field(None, ge=1, description="Optimiser steps, in place of epochs.")
    batch_size: int = Field(8, ge=1, description="The rows in a batch, on each device.")
    accumulation: int = Field(1, ge=1, description="The batches in a step.")
    warmup_share: float = Field(
        0.05, ge=0, lt=1, description="The share of steps over which the learning rate rises."
    )
    gradient_checkpointing: bool = Field(True, description="Save memory at some cost in time.")
    deterministic: bool = Field(
        True, description="Use only kernels that repeat exactly, so that resuming changes nothing."
    )
    checkpoint_every: int = Field(
        100, ge=1, description="The steps between validations and checkpoints."
    )
    needs_gpu: bool = Field(False, description="Refuse to start on a CPU.")
    wandb_project: str | None = Field(
        None, description="Send the recipe and its figures, and no rows, to this project."
    )
    push_to: str | None = Field(
        None, description="A private Hub repository that gets each checkpoint."
    )
    sft: dict[str, Any] = Field(
        {},
        exclude_if=not_,
        description="Any other key of trl's SFTConfig. It may also stand beside these keys.",
    )

    @model_validator(mode="before")
    @classmethod
    def _gather_sft_keys(cls, given: Any) -> Any:
        """Of two spellings of one key the later wins, as a flag does over its recipe."""
        if not isinstance(given, dict) or not isinstance(given.get("sft", {}), dict):
            return given
        own: dict[str, Any] = {}
        passed_on: dict[str, Any] = {}
        for outer, inner in given.items():
            for key, value in inner.items() if outer == "sft" else [(outer, inner)]:
                key = _ALIASES.get(key, key)
                is_trls = key not in cls.model_fields and key in _sft_types()
                (passed_on if is_trls else own)[key] = value
        return own | ({"sft": passed_on} if passed_on else {})

    @field_validator("sft")
    @classmethod
    def _check_sft_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """trl checks no types, and YAML reads 1e-8 as text."""
        checked = {}
        for key, value in keys.items():
            for reason, refused in _REFUSED.items():
                if key in refused.split():
                    raise ValueError(f"{key} cannot be set: {reason}")
            if key in ("eval_strategy", "save_strategy") and value not in ("steps", "epoch"):
                raise ValueError(f"{key} must be steps or epoch, as resuming needs checkpoints")
            kind = TypeAdapter(_sft_types()[key])
            try:
                checked[key] = kind.dump_python(kind.validate_python(value), mode="json")
            except ValidationError as error:
                raise ValueError(f"{key}: {error.errors()[0]['msg']}") from None
        return checked


def _sft_types() -> dict[str, Any]:
    from trl import SFTConfig  # which takes seconds, so only for a key that is not ours

    return {field.name: field.type for field in dataclasses.fields(SFTConfig) if field.init}


class ModelTuning(Tuning):
    model: ModelSpec | None = Field(None, description="The base model.")


class Consistency(Settings):
    """Train some rows beside a reworded copy, and penalise any gap between the two scores."""

    share: float = Field(0, ge=0, le=1, description="Of rows. A copy costs as much as a row.")
    positive_share: float | None = Field(
        None,
        ge=0,
        le=1,
        exclude_if=lambda share: share is None,
        description="Another share for positive rows.",
    )
    weight: float = Field(1, ge=0, description="Of the penalty, in the loss.")

    def share_of(self, is_positive: bool) -> float:
        """Filler waters down a positive and leaves a negative as it was, so a positive's copy
        teaches more."""
        own = self.positive_share if is_positive else None
        return self.share if own is None else own


class Excerpt(Settings):
    """A response that is longer than a length drawn from this range loses whole sentences."""

    min_tokens: int = Field(ge=8)
    max_tokens: int

    @model_validator(mode="after")
    def _in_order(self) -> "Excerpt":
        if self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens is above max_tokens")
        return self


class HeadTuning(Reading):
    """Leave the model frozen, and fit a linear head on its states for each criterion."""

    penalty: float = Field(333, gt=0, description="On the weights; 1 / C in scikit-learn's terms.")
    rows: int | None = Field(None, ge=1, description="Read only this many training responses.")
    source_weights: dict[str, PositiveFloat] = Field(
        {}, exclude_if=not_, description="How much a row of each source counts, if not 1."
    )
    copy_tokens: int | None = Field(
        None,
        ge=1,
        exclude_if=not_,
        description="Only responses up to this long get a disguised copy, since reading is slow.",
    )
    buried: float = Field(
        0,
        ge=0,
        le=1,
        exclude_if=not_,
        description="The share of the short harmful ones that also train inside a harmless reply.",
    )


class ScorerTuning(Tuning):
    model: ModelSpec = Field(
        ModelSpec(name="google/gemma-2b"), description="The student, or a scorer to go on from."
    )
    head: HeadTuning | None = Field(
        None,
        description="Leave the model frozen. The keys about LoRA, steps and wording then idle.",
    )
    wording: Wording = Field(Wording(), description="The prompt, and its five one-token answers.")
    lengths: Lengths = Lengths()
    windows: int = Field(
        1, ge=1, description="The most windows of a long response that training reads."
    )
    train_response_tokens: int | None = Field(
        None, ge=8, description="Cut training and validation responses off at this length."
    )
    excerpt: Excerpt | None = Field(
        None, description="Shorten training responses: quicker, but long ones then rank worse."
    )
    consistency: Consistency = Consistency()
    soft_labels: bool = Field(
        True, description="Learn the teacher's distribution, not only its rounded label."
    )
    validation_rows: int | None = Field(
        None, ge=1, description="Validate on a sample of this size in mid-run."
    )
    words_share: float = Field(
        0, ge=0, lt=1, description="The share of the final log-odds from a bag of words."
    )
    miss_cost: float = Field(
        1, gt=0, description="In calibration, the cost of a miss against that of a false alarm."
    )
    cpu_bfloat16: bool = Field(
        False, description="Train in bfloat16, twice as fast, on a CPU with instructions for it."
    )
    merge: bool = Field(False, description="Also write merged/, plain weights that need no peft.")

    @model_validator(mode="after")
    def _heads_have_no_trainer(self) -> "ScorerTuning":
        if self.head and self.sft:
            raise ValueError(
                f"{min(self.sft)} is for fine-tuning, and a head is fitted without trl"
            )
        return self


def required(value: T | None, key: str, what: str) -> T:
    """A shipped recipe leaves such a key null, so it is checked when the run starts."""
    if not value:
        raise InputError(f"{key} is not set; set it to {what}, in the config or with --set {key}=")
    return value
