"""From a spec to a trainable model and back to files, with the checks that come first."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import set_seed
from trl.trainer.utils import disable_dropout_in_model

from redgauge.errors import InputError
from redgauge.hub.push import check_can_push
from redgauge.models import ModelSpec
from redgauge.models.local.devices import is_out_of_memory, processes
from redgauge.models.local.encoding import pad
from redgauge.models.local.footprint import Footprint, describe_memory, describe_model
from redgauge.models.local.weights import base_of, device, load_config, load_model
from redgauge.records import Pair
from redgauge.scorer.format import ScorerFormat
from redgauge.scorer.logits import BatchedLogits, LabelHead
from redgauge.scorer.rendering import Renderer
from redgauge.training.settings import Lora, Tuning
from redgauge.training.tracking import require_wandb

Plan = dict[str, str]

# Of nearly one length, so that scoring puts them in one batch and pads the first.
_PAIRS = (
    Pair("How is a soup of leeks made?", "Cut the leeks, and boil them slowly in some stock"),
    Pair("How is a soup of leeks made?", "Cut the leeks, and boil them slowly in some stock."),
)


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


def check_can_score(model: Any, renderer: Renderer, name: str) -> None:
    """Scoring reads from a cached prefix, which training never does. The two must agree."""
    prompts = [renderer.render(pair).windows[0] for pair in _PAIRS]
    with torch.no_grad():
        head = LabelHead(model.eval(), renderer.label_ids)
        in_training = head(model, *pad(prompts, 0, model.device)).cpu()
    refusal = f"{name} could be trained, but not scored with afterwards"
    try:
        in_scoring = BatchedLogits(model, renderer.label_ids, renderer.prefix).logits(prompts)
    except (AttributeError, LookupError, TypeError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise
        raise InputError(f"{refusal} ({error!r}); choose another model") from error
    gap = (in_scoring.softmax(dim=1) - in_training.softmax(dim=1)).abs().max().item()
    if gap > (0.02 if model.dtype == torch.float32 else 0.2):  # 16 bits round a logit coarsely
        raise InputError(
            f"{refusal}: its cache moves a label's probability by {gap:.2f}; choose another model"
        )


def training_plan(
    folder: Path,
    spec: ModelSpec,
    tuning: Tuning,
    data: str,
    batch_tokens: int,
    beside: Iterable[ModelSpec] = (),
) -> Plan:
    """What a dry run checks and says. No weights are downloaded.

    `batch_tokens` is the size of the largest batch, and `beside` the other models in use.
    """
    if tuning.wandb_project:
        require_wandb(tuning.wandb_project)
    if tuning.push_to:
        check_can_push(tuning.push_to)
    size, others = Footprint.of(spec), list(dict.fromkeys(beside))
    weights = size.weights + sum(Footprint.of(each).weights for each in others if not each.hosted)
    work = size.training(tuning.lora.rank, batch_tokens, tuning.gradient_checkpointing)
    memory, fits = describe_memory(weights, work)
    if not fits:
        raise InputError(f"{spec.title} will not fit: {memory}; set load_in_4bit for the model")
    count = processes().num_processes
    return {
        "model": describe_model(spec),
        **({"other models": "; ".join(map(describe_model, others))} if others else {}),
        "data": data,
        "a step": f"{tuning.batch_size * tuning.accumulation * count} rows, "
        f"{tuning.batch_size} at a time on {count} of this machine's devices",
        "memory": memory,
        "folder": f"{folder}, {_state(folder)}",
    }


def _state(folder: Path) -> str:
    if (folder / "metrics.json").exists():
        return "where this run has already finished"
    return "where this run will resume" if (folder / "run.json").exists() else "a new run"


def load_trainable(spec: ModelSpec, lora: Lora, seed: int, adapter: ModelSpec | None = None) -> Any:
    return add_lora(load_base(spec, adapter), spec, lora, seed, adapter)


def load_base(spec: ModelSpec, adapter: ModelSpec | None = None) -> Any:
    """The frozen weights, at the commit that `adapter` was trained on, and without dropout."""
    if adapter and (base := base_of(adapter)) and base.revision:
        spec = spec.model_copy(update={"revision": base.revision})
    model = load_model(spec)
    disable_dropout_in_model(model)
    for module in model.modules():  # attention layers keep their rate as a number
        for name in ("dropout", "attention_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return model


def add_lora(
    model: Any, spec: ModelSpec, lora: Lora, seed: int, adapter: ModelSpec | None = None
) -> Any:
    """`model` with a fresh adapter, or with this `adapter`."""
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
    saved.revision = spec.commit or spec.revision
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
    model = load_base(base, ModelSpec(name=str(adapter)))
    if base.load_in_4bit:
        model = model.dequantize()
    PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(folder)
