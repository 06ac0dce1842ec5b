"""A picture of a scorer's training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from transformers import TrainerCallback

from redgauge.store import atomic_file

_PANELS = {
    "loss": {"loss": "training", "eval_loss": "validation"},
    "validation AUROC": {"eval_auroc": "AUROC"},
    "validation errors at 0.5": {
        "eval_miss_rate": "misses",
        "eval_false_alarm_rate": "false alarms",
    },
}


class Curves(TrainerCallback):
    """Draws the picture again after each validation."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            draw_curves(state.log_history, self._path)


def draw_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """`history` is a trainer's log: each entry has its `step`, and some of the figures."""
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
