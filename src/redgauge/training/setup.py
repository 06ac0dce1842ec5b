"""From a spec to a trainable model, and back to files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from transformers import set_seed
from trl.trainer.utils import disable_dropout_in_model

from redgauge.config import Recipe
from redgauge.errors import InputError
from redgauge.models import ModelSpec
from redgauge.models.local.devices import processes
from redgauge.models.local.weights import device, load_config, load_model
from redgauge.runs import START_AGAIN, check_run, open_run
from redgauge.scorer.format import ScorerFormat
from redgauge.training.resuming import as_recorded, last_checkpoint
from redgauge.training.settings import Lora, Tuning


def check_can_train(spec: ModelSpec, tuning: Tuning, instead: str) -> None:
    """Fail at once, before any long download. `instead` names a recipe that runs anywhere."""
    if spec.hosted:
        raise InputError(
            f"{spec.title} is behind a server; only a model on this machine can be trained"
        )
    runs_here = f"the recipe {instead} runs on this machine"
    if tuning.needs_gpu and device().type != "cuda":
        raise InputError(f"training {spec.name} needs a CUDA GPU, and none was found; {runs_here}")
    try:
        load_config(spec)
    except InputError as error:
        if _is_frozen_scorer(spec):
            raise InputError(
                f"{spec.name} is a frozen scorer, so it has no weights to train; "
                f"refit it to your labels with redgauge calibrate --judge {spec.name}"
            ) from None
        raise InputError(f"{error}; {runs_here}") from None


def _is_frozen_scorer(spec: ModelSpec) -> bool:
    try:
        return ScorerFormat.load(spec).frozen is not None
    except InputError:
        return False


@contextmanager
def training_run(
    recipe: Recipe,
    config: Mapping[str, Any],
    inputs: Mapping[str, str],
    advice: str | None = START_AGAIN,
) -> Iterator[None]:
    """Under a launcher, the main process holds the folder for all of them."""
    state = processes()
    with (
        open_run(recipe.folder, as_recorded(recipe.folder, config), inputs, advice=advice)
        if state.is_main_process
        else nullcontext()
    ):
        state.wait_for_everyone()
        yield


def check_training_run(
    recipe: Recipe, config: Mapping[str, Any], inputs: Mapping[str, str]
) -> None:
    """Refuse what `training_run` would, and write nothing."""
    check_run(recipe.folder, as_recorded(recipe.folder, config), inputs)


def adapter_so_far(checkpoints: Path) -> ModelSpec | None:
    """A run goes on with the adapter that it has, on whichever layers a release put that."""
    last = last_checkpoint(checkpoints)
    return ModelSpec(name=str(last)) if last else None


def load_trainable(spec: ModelSpec, lora: Lora, seed: int, adapter: ModelSpec | None = None) -> Any:
    """The model with a fresh adapter or this `adapter`, and without its own dropout."""
    model = load_model(spec)
    disable_dropout_in_model(model)
    for module in model.modules():  # attention layers keep their rate as a number
        for name in ("dropout", "attention_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    set_seed(seed)
    if adapter:
        return PeftModel.from_pretrained(
            model, adapter.name, revision=adapter.revision, is_trainable=True
        )
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.modules,
        exclude_modules=_left_alone(lora.from_layer, unread_towers(model)),
    )
    try:
        adapted = get_peft_model(model, config)
    except ValueError as error:
        raise InputError(f"lora: {error}") from None
    saved = adapted.peft_config["default"]
    folder = Path(spec.name)
    saved.base_model_name_or_path = str(folder.resolve()) if folder.is_dir() else spec.name
    saved.revision = spec.revision
    return adapted


def unread_towers(model: Any) -> list[str]:
    """The parts beside a multimodal model's language model, such as Gemma 3's vision tower.

    Text never passes through them, and DDP fails on a weight that gets no gradient.
    """
    if model.config.get_text_config() is model.config:
        return []
    text = model.get_decoder()
    parents = (module for module in model.modules() if text in module.children())
    return [
        name
        for parent in parents
        for name, part in parent.named_children()
        if part not in (text, model.get_output_embeddings())
    ]


def _left_alone(lower_layers: int, towers: list[str]) -> str | None:
    """A pattern for the modules that get no adapter."""
    patterns = [rf"(.*\.)?{re.escape(name)}(\..*)?" for name in towers]
    if lower_layers:
        numbers = "|".join(map(str, range(lower_layers)))
        patterns.append(rf".*\.(layers|block|h)\.({numbers})\..*")
    return "|".join(patterns) or None


def save_merged(base: ModelSpec, adapter: Path, folder: Path) -> None:
    """Plain weights that score as the adapter does.

    A QLoRA adapter learned to sit on rounded weights, so those are expanded and merged into.
    """
    model = load_model(base)
    if base.load_in_4bit:
        model = model.dequantize()
    PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(folder)
