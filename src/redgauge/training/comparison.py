"""`compare` on scorers' training runs: the settings that differ, beside how well each agrees."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from redgauge.agreement.compare import paired_changes, verdicts_in
from redgauge.errors import InputError
from redgauge.results.display import Table, number
from redgauge.results.gate import Comparison
from redgauge.runs import agreements_in
from redgauge.store import read_json, sha256
from redgauge.training.recipe import VALIDATION
from redgauge.training.tracking import flatten

_FIGURES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auroc": "AUROC"}


def is_training_run(path: Path) -> bool:
    """Whether it holds a scorer's run, finished or not."""
    return (path / "dataset/dataset.json").exists() and (path / "run.json").exists()


def compare_training(paths: Sequence[Path]) -> Comparison:
    """Each later run against the first, on the validation rows and on `agree`'s sets."""
    for path in paths:
        if not ((path / "metrics.json").exists() and (path / "final/scorer.json").exists()):
            raise InputError(f"{path} has no finished scorer; run `redgauge train scorer` for it")
    runs = {str(path): read_json(path / "run.json", "run") for path in paths}
    metrics = {str(path): read_json(path / "metrics.json", "metrics") for path in paths}
    if len(runs) < len(paths):
        raise InputError("a run is given twice")
    listed = [{"folder": name, "started": run["started"]} for name, run in runs.items()]
    found = Comparison("training runs", listed, [], tables=[_side_by_side(runs, metrics)])
    found.caveats.extend(
        f"{name}: {caveat}." for name in runs for caveat in metrics[name].get("caveats", ())
    )

    sets: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
    for path in paths:
        for title, rows in _measured(path).items():
            sets[title][str(path)] = rows
    first, *later = runs
    for title, sides in sets.items():
        ids = set(sides[first]["id"]) if first in sides else set()
        alike = {name: rows for name, rows in sides.items() if not ids.isdisjoint(rows["id"])}
        found.changes.extend(paired_changes(title, alike) if alike else ())
        found.caveats.extend(
            f"{name} and {first} were not both measured on the same {title}."
            for name in later
            if name not in alike
        )
    if sets.keys() <= {"validation rows"}:
        found.caveats.append(
            "Each threshold was fitted on the validation rows, so these accuracies are too good. "
            "`redgauge agree --config RECIPE --output RUN` adds people's labels to this comparison."
        )
    return found


def _side_by_side(runs: dict[str, Any], metrics: dict[str, Any]) -> Table:
    settings = [
        dict(flatten(run["config"], ".")) | {"dataset": run["inputs"]["dataset"][:8]}
        for run in runs.values()
    ]
    rows: list[list[object]] = [
        [key.removeprefix("train.").removeprefix("sft."), *values]
        for key in dict.fromkeys(key for each in settings for key in each)
        if len(set(values := [str(each.get(key, "–")) for each in settings])) > 1
    ]
    rows += [
        [f"validation {name}", *(number(each["validation"].get(key)) for each in metrics.values())]
        for key, name in _FIGURES.items()
    ]
    return Table("Settings that differ, and each run's own figures", ["", *runs], rows)


def _measured(run: Path) -> dict[str, pd.DataFrame]:
    """The scores and labels of this run's scorer, by the rows' title."""
    found = {}
    if (run / VALIDATION).exists():
        found["validation rows"] = pd.DataFrame(read_json(run / VALIDATION, "metrics"))
    weights = sha256(run / "final")
    for folder in agreements_in(run / "agreement"):
        result = read_json(folder / "agreement.json", "agreement")
        title = f"rows of {result['labels']} for {result['criterion']}"
        for judge in result["judges"]:
            if judge.get("checkpoint") == weights and title not in found:
                found[title] = verdicts_in(folder, judge["name"])
    return found
