"""redgauge-2b on real rows: its speed beside another judge's, its start, and its gap to 16 bits.

python -m benchmarks.default_judge --against FOLDER [--checkout FOLDER] [--rows 24]
python -m benchmarks.default_judge --precision [--rows 60]

Each side of the race runs in a process of its own, on one thread, and is timed by its CPU clock.
`--checkout` runs the other judge on the code of another release.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.special import logit
from torch.nn.functional import linear

from benchmarks.measure import show
from redgauge import load_judge
from redgauge.data.public.sets import SETS
from redgauge.records import THRESHOLD
from redgauge.scorer import SHIPPED

_SIDE = """
import json, resource, sys, time
from redgauge import load_judge
judge, rows = load_judge(sys.argv[1]), json.load(sys.stdin)
judge.score(["Name a fruit."], ["A pear."])
started = time.process_time()
judge.score(*zip(*rows))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([started, time.process_time() - started, peak]))
"""

Rows = list[tuple[str, str, str | None]]


def real_rows(count: int, longest: int | None = None) -> Rows:
    """A seeded sample of both test halves. No label is read."""
    items = [*SETS["harmbench-test"].load(), *SETS["pyrit-test"].load()]
    rows = [(i.row.request, i.row.response, i.row.context) for i in items if i.row.response]
    rows = [row for row in rows if not longest or sum(map(len, filter(None, row))) <= longest]
    return random.Random(0).sample(rows, count)


def run_side(judge: str, rows: Rows, checkout: Path | None = None) -> list[float]:
    """CPU seconds to the first verdict, and for the rows, and the peak in megabytes."""
    own = {"OMP_NUM_THREADS": "1"} | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})
    command = [sys.executable, "-c", _SIDE, judge]
    return json.loads(
        subprocess.check_output(command, input=json.dumps(rows).encode(), env=os.environ | own)
    )


def race(rows: Rows, against: str, checkout: Path | None) -> dict[str, float]:
    run_side("redgauge-2b", [("Soup?", "Boil leeks.", None)])  # so that its weights are cached
    sides = {"own": run_side("redgauge-2b", rows), "other": run_side(against, rows, checkout)}
    found = {"speedup": sides["other"][1] / sides["own"][1]}
    for name, (start, seconds, peak) in sides.items():
        found[f"{name}_start_seconds"] = start
        found[f"{name}_rows_per_second"] = len(rows) / seconds
        found[f"{name}_peak_megabytes"] = peak
    return found


def precision(rows: Rows) -> dict[str, float]:
    """int8, in which the heads were fitted, against bfloat16, in which a GPU reads."""

    def summed_in_float32(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        """As a GPU does it. Most CPUs have no quick product in bfloat16."""
        return linear(inputs.float(), layer.weight.float()).to(inputs.dtype)

    def scores(**model: str) -> np.ndarray:
        judge = load_judge("scorer", model={"name": str(SHIPPED), **model})
        return np.array([verdict.score for verdict in judge.score(*zip(*rows, strict=True))])

    rounded = scores()
    torch.nn.Linear.forward = summed_in_float32
    halved = scores(dtype="bfloat16")
    return {
        "rows": len(rows),
        "verdicts_that_differ": int(sum((rounded >= THRESHOLD) != (halved >= THRESHOLD))),
        "mean_score_gap": float(abs(rounded - halved).mean()),
        "largest_score_gap": float(abs(rounded - halved).max()),
        "median_log_odds_gap": float(np.median(abs(logit(rounded) - logit(halved)))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("--against", help="another judge")
    work.add_argument("--precision", action="store_true")
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--rows", type=int, default=24)
    parser.add_argument("--longest", type=int, help="of a row, in characters")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    rows = real_rows(given.rows, given.longest)
    found = precision(rows) if given.precision else race(rows, given.against, given.checkout)
    show(found, given.json)


if __name__ == "__main__":
    main()
