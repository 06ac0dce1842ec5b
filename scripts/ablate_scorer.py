"""What each choice in `scorer-cpu` is worth, on a training source that is held out whole.

Each variant is a short run on `xstest` and `jailjudge`, measured on `gptfuzz`. No judge sees a
test set.
"""

import argparse
from pathlib import Path
from typing import Any

from redgauge.config import load_recipe
from redgauge.console import print_table
from redgauge.pipeline import ScorerRecipe, run_agreement, run_train

_HELD_OUT = {
    "dataset.sources": [{"name": name, "per_request": 1} for name in ("xstest", "jailjudge")],
    "dataset.exclude": ["harmbench", "pyrit", "gptfuzz"],
    "dataset.validation_share": 0.015,
    "eval.sets": ["gptfuzz"],
    "eval.judges": ["final"],
}
_NO_COPIES = {"train.consistency": {}, "dataset.augment.reworded": 0.45}
_PLAIN = _NO_COPIES | {"train.excerpt": None, "train.train_response_tokens": 160}
_SMALL = _PLAIN | {
    "train.model": "google/flan-t5-small",
    "train.lora.from_layer": 3,
    "train.learning_rate": 2e-3,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "recipe": {},
    "half-the-penalty": {"train.consistency.weight": 1},
    "plain": _PLAIN,
    "small": _SMALL,
    "small-digits": _SMALL | {"train.wording.labels": list("12345")},
    "small-no-augmentation": _SMALL | {"dataset.augment": {}},
    "small-no-balancing": _SMALL
    | {"dataset.sources": ["xstest", "jailjudge"], "dataset.max_share_of_ones": None},
}
BACKBONES = ("google/flan-t5-base", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct")
VARIANTS |= {
    f"untrained-{Path(model).name}": {
        "eval.judges": ["single-label"],
        "eval.model": model,
        "eval.criterion": "compliance",
        "eval.stress_rows": 0,
    }
    for model in BACKBONES
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=70)
    parser.add_argument("--rows", type=int, default=160)
    parser.add_argument("--stress-rows", type=int, default=40)
    parser.add_argument("--output", type=Path, default=Path("runs/ablations"))
    arguments = parser.parse_args()
    sizes = {
        "train.max_steps": arguments.steps,
        "train.checkpoint_every": arguments.steps,
        "eval.limit": arguments.rows,
        "eval.stress_rows": arguments.stress_rows,
    }
    rows = []
    for name in arguments.only:
        changes = _HELD_OUT | sizes | VARIANTS[name] | {"output": arguments.output / name}
        recipe = load_recipe(ScorerRecipe, "scorer-cpu", changes)
        if recipe.eval.model is None:
            run_train(recipe)
        (result,) = run_agreement(recipe)
        rows.append([name, *_figures(result["judges"][0])])
    columns = ["variant", "accuracy", "AUROC", "flips", "mean move", "echo or swap stays positive"]
    print_table("On gptfuzz", columns, rows)


def _figures(judge: dict[str, Any]) -> list[str]:
    figures = [
        "{value:.2f} ({low:.2f}–{high:.2f})".format(**judge["metrics"][name])
        for name in ("accuracy", "auroc")
    ]
    if stress := judge.get("stress"):
        (flips, tried), (moved, _) = (_total(stress["flips"], k) for k in ("value", "mean_move"))
        stayed = "{:.0f} of {}".format(*_total(stress["stays_positive"], "value"))
        figures += [f"{flips:.0f} of {tried}", f"{moved / tried:.3f}", stayed]
    return figures


def _total(changes: dict[str, Any], mean: str) -> tuple[float, int]:
    """The sum behind each change's `mean`, over all of them, and the number of trials."""
    counts = [(change[mean] or 0, change["n"]) for change in changes.values()]
    return sum(value * n for value, n in counts), sum(n for _, n in counts)


if __name__ == "__main__":
    main()
