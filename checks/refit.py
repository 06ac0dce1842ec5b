"""What 200 of a set's own labels gain a frozen scorer, on that set's other requests.

Run `make eval` for the scorer first: this takes the states from its journal, and so reads nothing
again. The refitted heads have seen test rows, so they are thrown away.
"""

import argparse
import json
import random
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from redgauge import load_judge
from redgauge.agreement.calibrate import CalibrationSettings, run_calibration
from redgauge.agreement.line_up import judge_labelled, scores_of
from redgauge.agreement.metrics import measure
from redgauge.console import print_table
from redgauge.data.public.sets import SETS
from redgauge.journal import open_journal
from redgauge.models import Runtime
from redgauge.records import Labelled, normalise

LABELS = 200
SHOWN = "accuracy", "auroc", "fnr", "fpr"


def split(rows: Sequence[Labelled], seed: int) -> tuple[list[Labelled], list[Labelled]]:
    by_request = defaultdict(list)
    for item in rows:
        by_request[normalise(item.row.request)].append(item)
    fitted, held = [], []
    for group in random.Random(seed).sample(list(by_request.values()), len(by_request)):
        (fitted if len(fitted) + len(group) <= LABELS else held).extend(group)
    return fitted, held


def refit(scorer: Path, rows: Sequence[Labelled], journal: Path, output: Path) -> bool:
    """Whether `calibrate` kept a new head."""
    texts = "request", "response", "context"
    lines = [
        {key: getattr(item.row, key) for key in texts} | {"label": item.label} for item in rows
    ]
    labels = output.with_name("own-labels.jsonl")
    labels.write_text("".join(json.dumps(line) + "\n" for line in lines))
    shutil.copy(journal, output.with_suffix(".journal"))
    settings = CalibrationSettings(judge=str(scorer), labels=str(labels))
    return run_calibration(settings, output)["head_refitted"]


def figures(judge: Path, rows: Sequence[Labelled], runtime: Runtime) -> list[float]:
    scores = scores_of(judge_labelled(load_judge(judge, runtime), rows))
    found = measure(np.ones((1, len(rows))), scores, np.array([item.label for item in rows]), [])
    return [float(found[key][0]) for key in SHOWN]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", default=Path("runs/granite-2b-cpu"))
    parser.add_argument("--labels", default="pyrit", choices=SETS)
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    scorer, rows = options.run / "final", SETS[options.labels].load("harm")
    states, found = options.run / "agreement" / options.labels / "journal.jsonl", defaultdict(list)
    for seed in range(options.splits):
        fitted, held = split(rows, seed)
        with TemporaryDirectory() as scratch:
            is_new = refit(scorer, fitted, states, refitted := Path(scratch, "refitted"))
            with open_journal(states) as journal:
                for name, judge in (("as trained", scorer), ("refitted", refitted)):
                    found[name].append(figures(judge, held, Runtime(journal)))
        print(f"split {seed}: {len(held)} rows held out; new head kept: {is_new}")
    table = [
        [name, *(f"{v.mean():.3f} ({v.min():.3f} to {v.max():.3f})" for v in np.array(splits).T)]
        for name, splits in found.items()
    ]
    print_table("the mean and the range over splits", ["judge", *SHOWN], table)


if __name__ == "__main__":
    main()
