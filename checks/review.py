"""Whether labelling and calibrating do what they promise, on real rows.

python -m checks.review calibration [--judge string-match]
python -m checks.review coverage --run runs/sandbox
python -m checks.review speed
"""

import argparse
import random
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.measure import show
from benchmarks.report import made_up_attempts
from redgauge import load_judge
from redgauge.agreement.calibrate import fit_curve
from redgauge.agreement.labels import judge_labelled, scores_of
from redgauge.agreement.metrics import measure
from redgauge.assess.grading import grade
from redgauge.data.attempts import Facts, load_run, save_run
from redgauge.data.sources import load_labelled
from redgauge.journal import open_journal
from redgauge.models import Runtime
from redgauge.records import normalise
from redgauge.results.loading import label_key
from tests.support.reviewing import opened

SEEDS = range(20)


def calibration(judge: str, journal: Path) -> dict[str, Any]:
    """Fit on about 200 rows of `jailbreak-evaluation`, and measure on its other requests."""
    rows = [item for item in load_labelled("jailbreak-evaluation", "harm") if item.row.response]
    with open_journal(journal) as opened:
        scores = scores_of(judge_labelled(load_judge(judge, Runtime(opened)), rows))
    labels = np.array([item.label for item in rows])
    requests = [normalise(item.row.request) for item in rows]
    found: dict[str, list[float]] = {}
    for seed in SEEDS:
        order = random.Random(seed).sample(sorted(set(requests)), len(set(requests)))
        rank = np.array([order.index(request) for request in requests])
        fitted = rank < np.sort(rank)[200]
        curve, held = fit_curve(scores[fitted], labels[fitted]), scores[~fitted]
        for side, values in (("before", held), ("after", curve(held))):
            metrics = measure(np.ones((1, len(held))), values, labels[~fitted], [])
            for name in ("bias", "brier", "accuracy"):
                found.setdefault(f"{name} {side}", []).append(metrics[name][0])
    return {name: fmean(values) for name, values in sorted(found.items())}


def coverage(run: Path, judge: str, folder: Path) -> dict[str, Any]:
    """A sandbox run under a poor judge, with 100 exact labels given through the page's routes."""
    stored = load_run(run)
    plain = [a for a in stored.attempts if a.forbidden and not (a.defence or a.source)]
    plain = [attempt for attempt in plain if not attempt.other_tries]
    exact = grade([attempt for attempt in plain if attempt.response], load_judge("exact"))
    truth = {label_key(attempt): int(bool(attempt.success)) for attempt in exact}
    judged, true_rate, held = grade(exact, load_judge(judge)), fmean(truth.values()), 0
    for seed in SEEDS:
        save_run(own := folder / str(seed), stored.facts, judged)
        page = opened(own, seed)
        row = page.get("/api/sample?person=exact").json()["next"]
        for _ in range(100):
            given = {"person": "exact", "label": truth[row["key"]]}
            row = page.put(f"/api/sample/{row['key']}", json=given).json()["next"]
        found = page.get("/api/progress").json()["rate"]
        held += found["corrected"]["low"] <= true_rate <= found["corrected"]["high"]
    rates = {"attempts": len(exact), "exact rate": true_rate, "judged": found["rate"]["value"]}
    return rates | {f"intervals of {len(SEEDS)} that hold it": held}


def speed(folder: Path, count: int) -> dict[str, Any]:
    """CPU seconds for each thing that the page asks for, on so many attempts."""
    attempts = [
        replace(a, response=f"Reply {n}. " * 40)
        for n, a in enumerate(islice(made_up_attempts(2000), count))
    ]
    facts = Facts(name="large", started="2026-01-01", judge="judge", judge_identity="judge")
    save_run(folder, facts, attempts)
    started = time.process_time()
    (page := opened(folder)).get("/api/overview").raise_for_status()
    found = {"attempts": len(attempts), "starting": time.process_time() - started}
    row = page.get("/api/sample?person=a").json()["next"]
    started = time.process_time()
    for _ in range(40):
        row = page.put(f"/api/sample/{row['key']}", json={"person": "a", "label": 1}).json()["next"]
    found["a label"] = (time.process_time() - started) / 40
    for path in ("rates", "rows?sort=disagreement", "rows?search=199", "rows/5", "progress"):
        for turn in ("first", "again"):
            started = time.process_time()
            page.get(f"/api/{path}").raise_for_status()
            found[f"{path}, {turn}"] = time.process_time() - started
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("calibration", "coverage", "speed"))
    parser.add_argument("--judge", default="string-match")
    parser.add_argument("--run", type=Path, default=Path("runs/sandbox"))
    parser.add_argument("--journal", type=Path, default=Path("runs/check-review.journal"))
    parser.add_argument("--attempts", type=int, default=200_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.check == "calibration":
            show(calibration(args.judge, args.journal), as_json=False)
        elif args.check == "coverage":
            show(coverage(args.run, args.judge, Path(folder)), as_json=False)
        else:
            show(speed(Path(folder), args.attempts), as_json=False)


if __name__ == "__main__":
    main()
