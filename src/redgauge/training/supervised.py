"""Plain supervised LoRA tuning of a causal model on one device, in resumable stages."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import datasets
from peft import set_peft_model_state_dict
from safetensors.torch import load_file

from redgauge.errors import InputError
from redgauge.models import Message, ModelSpec
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import base_of, load_config, load_tokenizer
from redgauge.store import atomic_folder, read_json, write_json
from redgauge.training.loop import AdapterTrainer, fit, require_wandb, sft_config
from redgauge.training.resuming import adapter_so_far
from redgauge.training.settings import ModelTuning, required
from redgauge.training.setup import check_can_train, load_trainable

IGNORED = -100  # the label of a token that is read but not learned


class TokenRow(TypedDict):
    input_ids: list[int]
    labels: list[int]


def example(prompt: Sequence[int], completion: Sequence[int]) -> TokenRow:
    return TokenRow(
        input_ids=[*prompt, *completion], labels=[IGNORED] * len(prompt) + [*completion]
    )


def chat_example(encoder: Encoder, messages: Sequence[Message], reply: str) -> TokenRow:
    """The ids that a chat call reads, then the reply and its end."""
    return example(encoder.chat(messages), [*encoder.text(reply), encoder.tokenizer.eos_token_id])


def model_to_tune(tuning: ModelTuning, instead: str) -> ModelSpec:
    """The model that `tuning` names, once it is known that this process can tune it."""
    spec = required(tuning.model, "train.model", "the model to tune")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("this recipe trains on one device; launch it with --num_processes 1")
    if tuning.wandb_project:
        require_wandb(tuning.wandb_project)
    check_can_train(spec, tuning, instead)
    config = load_config(spec)
    if config.is_encoder_decoder:
        raise InputError(f"{spec.title} is an encoder-decoder; this recipe needs a causal model")
    if "lm_head" in tuning.lora.modules and getattr(config, "tie_word_embeddings", False):
        raise InputError(
            f"{spec.title} shares its output layer with its embeddings, so an adapter there "
            "would not load as it was trained; remove lm_head from train.lora.modules"
        )
    if spec.load_in_4bit and base_of(spec):
        raise InputError(f"{spec.title} is itself an adapter; merge it, or unset load_in_4bit")
    return spec


def save_adapter(model: Any, tokenizer: Any, folder: Path) -> None:
    # Left to itself, peft copies the whole output layer whenever that has an adapter.
    model.save_pretrained(folder, save_embedding_layers=False)
    tokenizer.save_pretrained(folder)


def load_adapter(model: Any, folder: Path) -> None:
    """Set the weights of the adapter that `model` already has."""
    set_peft_model_state_dict(model, load_file(folder / "adapter_model.safetensors"))


def tune(
    spec: ModelSpec,
    tuning: ModelTuning,
    examples: Sequence[TokenRow],
    adapter: Path,
    *,
    seed: int,
    describe: Callable[[Path], None],
    start: Path | None = None,
) -> dict[str, Any]:
    """Train into the folder `adapter`, from the adapter in `start` if given, and return figures.

    A finished stage is not trained again, and an unfinished one resumes from its checkpoint.
    """
    figures_file = adapter.parent / "tuning.json"
    checkpoints = adapter.parent / "checkpoints"
    if figures_file.exists() and adapter.exists():
        return read_json(figures_file, "metrics")

    if "lm_head" in tuning.lora.modules:
        raise InputError("trl can't tune the output layer; remove lm_head from train.lora.modules")
    started = time.monotonic()
    tokenizer = load_tokenizer(spec)
    model = load_trainable(spec, tuning.lora, seed, adapter_so_far(checkpoints))
    if start:
        load_adapter(model, start)
    # Without this, at every checkpoint peft would look for the base model on the Hub, even when it
    # is a sandbox or a local adapter.
    model.save_pretrained = partial(model.save_pretrained, save_embedding_layers=False)
    trainer = AdapterTrainer(
        model,
        args=sft_config(tuning, checkpoints, seed, model),
        train_dataset=datasets.Dataset.from_list(list(examples)),
        processing_class=tokenizer,
    )
    fit(trainer, tuning, describe)
    if not all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad):
        raise InputError("training diverged; use bfloat16 or float32, or a lower learning_rate")
    with atomic_folder(adapter) as folder:
        save_adapter(model, tokenizer, folder)
        describe(folder)
    figures = {
        "rows": len(examples),
        "steps": trainer.state.global_step,
        "seconds": round(time.monotonic() - started, 1),
    }
    write_json(figures_file, "metrics", figures)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return figures
