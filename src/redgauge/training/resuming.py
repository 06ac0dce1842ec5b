"""A training run's folder, and going on there: also in smaller batches, or on other devices.

A step always takes as many rows as when the run began, so the run learns from the same rows in
the same order. `run.json` goes on recording how it began.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from redgauge.config import Recipe
from redgauge.console import say
from redgauge.models import ModelSpec
from redgauge.models.local.devices import processes
from redgauge.runs import START_AGAIN, check_run, open_run
from redgauge.store import read_json
from redgauge.training.settings import Tuning

T = TypeVar("T", bound=Tuning)

COMPLETE = "complete"  # written last: a checkpoint without it was cut off by a kill


@contextmanager
def training_run(
    recipe: Recipe,
    config: Mapping[str, Any],
    inputs: Mapping[str, str],
    advice: str | None = START_AGAIN,
) -> Iterator[None]:
    """Under a launcher, the main process holds the folder for all of them."""
    state, recorded = processes(), _as_recorded(recipe.folder, config)
    with (
        open_run(recipe.folder, recorded, inputs, settings=recipe, advice=advice)
        if state.is_main_process
        else nullcontext()
    ):
        state.wait_for_everyone()
        yield


def check_training_run(
    recipe: Recipe, config: Mapping[str, Any], inputs: Mapping[str, str], advice: str = START_AGAIN
) -> None:
    """Refuse what `training_run` would, and write nothing."""
    check_run(recipe.folder, _as_recorded(recipe.folder, config), inputs, advice, settings=recipe)


def adapter_so_far(checkpoints: Path) -> ModelSpec | None:
    """A run goes on with the adapter that it has, on whichever layers a release put that."""
    last = last_checkpoint(checkpoints)
    return ModelSpec(name=str(last)) if last else None


def last_checkpoint(checkpoints: Path) -> Path | None:
    complete = (mark.parent for mark in checkpoints.glob(f"checkpoint-*/{COMPLETE}"))
    return max(complete, key=step_of, default=None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def first_batch_size(folder: Path, tuning: Tuning) -> int:
    return _first_split(folder).get("batch_size", tuning.batch_size)


def keeping_step_size(folder: Path, tuning: T) -> T:
    """`tuning`, with the accumulation that makes up for a smaller batch or other devices."""
    first = _first_split(folder)
    if not first or tuning.accumulation != first["accumulation"] or _finished(folder):
        return tuning
    passes, left_over = divmod(_rows(first), tuning.batch_size * processes().num_processes)
    if left_over or passes == tuning.accumulation:
        return tuning
    say(f"accumulation is now {passes}, so that a step still takes {_rows(first)} rows")
    return tuning.model_copy(update={"accumulation": passes})


def _as_recorded(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """What `run.json` should hold for `config`: the first split, if a step is of the same size."""
    train, first = config.get("train", {}), _first_split(folder)
    if "accumulation" not in train:
        return dict(config)
    # A finished run is only read, which any number of processes may do.
    count = first["processes"] if first and _finished(folder) else processes().num_processes
    split = {"batch_size": train["batch_size"], "accumulation": train["accumulation"]}
    split["processes"] = count
    return {**config, "train": train | (first if first and _rows(first) == _rows(split) else split)}


def _first_split(folder: Path) -> dict[str, int]:
    """How a step was divided when the run in `folder` began. Empty if none has."""
    if not (path := folder / "run.json").exists():
        return {}
    train = {"processes": processes().num_processes} | read_json(path, "run")["config"].get(
        "train", {}
    )
    keys = ("batch_size", "accumulation", "processes")
    return {key: train[key] for key in keys} if train.keys() >= set(keys) else {}


def _rows(split: Mapping[str, int]) -> int:
    return split["batch_size"] * split["accumulation"] * split["processes"]


def _finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()
