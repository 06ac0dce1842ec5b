"""What `train --dry-run` checks and says for every recipe. No weights are downloaded."""

from collections.abc import Iterable
from pathlib import Path

from redgauge.errors import InputError
from redgauge.hub.push import check_can_push
from redgauge.models import ModelSpec
from redgauge.models.local.devices import processes
from redgauge.models.local.footprint import Footprint, describe_memory, describe_model
from redgauge.training.loop import require_wandb
from redgauge.training.settings import Tuning

Plan = dict[str, str]


def training_plan(
    folder: Path,
    spec: ModelSpec,
    tuning: Tuning,
    data: str,
    batch_tokens: int,
    beside: Iterable[ModelSpec] = (),
) -> Plan:
    """`batch_tokens` is the size of the largest batch, and `beside` the other models in use."""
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
