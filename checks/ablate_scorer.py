"""What each choice in `scorer-cpu` is worth, on rows from sources that it was not trained on.

Each variant is a short run without `pyrit-harm`. It is measured on that source, and on the two
development sets. No judge sees a test set.
"""

import argparse
from pathlib import Path
from typing import Any

from redgauge.config import load_recipe
from redgauge.console import print_table
from redgauge.pipeline import ScorerRecipe, run_agreement, run_train

HELD_OUT = "pyrit-harm"
SETS = [HELD_OUT, "jailbreak-evaluation", "self-defense"]
VARIANTS: dict[str, dict[str, Any]] = {
    "recipe": {},
    "no-words": {"train.words_share": 0},
    "no-copies": {"train.consistency.share": 0},
    "excerpts": {"train.windows": 1, "train.excerpt": {"min_tokens": 96, "max_tokens": 176}},
    "no-augmentation": {"dataset.augment": {}},
    "no-balancing": {"dataset.max_share_of_ones": None},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--from-layer", type=int, default=4)
    parser.add_argument("--steps", type=int, default=70)
    parser.add_argument("--rows", type=int, default=160)
    parser.add_argument("--stress-rows", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("runs/ablations"))
    arguments = parser.parse_args()
    shipped = load_recipe(ScorerRecipe, "scorer-cpu").dataset
    shared = {
        "dataset.sources": [s.model_dump() for s in shipped.sources if s.name != HELD_OUT],
        "dataset.exclude": [*shipped.exclude, HELD_OUT],
        "dataset.validation_share": 0.03,
        "train.model": arguments.model,
        "train.lora.from_layer": arguments.from_layer,
        "train.max_steps": arguments.steps,
        "train.checkpoint_every": arguments.steps,
        "eval.sets": SETS,
        "eval.judges": ["final"],
        "eval.limit": arguments.rows,
        "eval.stress_rows": arguments.stress_rows,
    }
    rows = []
    for name in arguments.only:
        changes = shared | VARIANTS[name] | {"output": arguments.output / name}
        recipe = load_recipe(ScorerRecipe, "scorer-cpu", changes)
        run_train(recipe)
        rows += [[name, r["labels"], *_figures(r["judges"][0])] for r in run_agreement(recipe)]
    columns = ["variant", "set", "accuracy", "AUROC", "flips", "mean move", "stays positive"]
    print_table(f"{arguments.model}, {arguments.steps} steps", columns, rows)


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
