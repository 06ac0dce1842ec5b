"""Showing a run's figures: as a picture in its folder, and in wandb if the recipe asks for that."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from redgauge.config import Recipe
from redgauge.errors import InputError
from redgauge.secrets import hide, secrets_in
from redgauge.store import atomic_file, digest, read_json

_PANELS = {
    "loss": {"loss": "training", "eval_loss": "validation"},
    "validation AUROC": {"eval_auroc": "AUROC"},
    "validation errors at 0.5": {
        "eval_miss_rate": "misses",
        "eval_false_alarm_rate": "false alarms",
    },
}


def draw_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """`history` is a trainer's log: each entry has its `step`, and some of the figures."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (title, lines) in zip(
        figure.subplots(1, 3, sharex=True), _PANELS.items(), strict=True
    ):
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        for key, name in lines.items():
            if points := [(entry["step"], entry[key]) for entry in history if key in entry]:
                axes.plot(*zip(*points, strict=True), marker=".", label=name)
        if len(axes.lines) > 1:
            axes.legend(frameon=False)
    with atomic_file(path, "wb") as file:
        figure.savefig(file, format="png", dpi=110)


def require_wandb(project: str) -> None:
    if find_spec("wandb") is None:
        raise InputError(
            "wandb_project is set but wandb is not installed; install the extra [wandb]"
        )
    os.environ["WANDB_PROJECT"] = project


@contextmanager
def tracked(
    folder: Path, recipe: Recipe | None = None
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Open the wandb run of the training in `folder`, and yield `send(figures)`.

    A resumed training and a later evaluation reach the same run. Training also gives its `recipe`.
    """
    run = read_json(path, "run") if (path := folder / "run.json").exists() else {"config": {}}
    project = run["config"].get("train", {}).get("wandb_project")
    if not project or int(os.environ.get("RANK", 0)):
        yield lambda figures: None
        return
    require_wandb(project)
    import wandb

    whole = recipe.model_dump(mode="json") if recipe else {}
    # A judge's or a method's own options may spell out a key.
    secrets = secrets_in([whole.get(section) for section in ("collect", "label", "eval")])
    with wandb.init(
        project=project,
        name=folder.name,
        id=digest(run["started"], run["inputs"])[:16],
        resume="allow",
        config={"recipe": hide(whole, secrets)} if recipe else None,
        allow_val_change=True,
    ) as opened:
        yield lambda figures: opened.summary.update(dict(flatten(figures, "/")))


def flatten(values: Mapping[str, Any], joint: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, joint, f"{prefix}{key}{joint}")
        else:
            yield f"{prefix}{key}", value
