"""Split tau-bench's airline conversations by task, for distilling the rules in checks.yaml.

    python -m checks.tau_bench.split gpt-4o-airline.json FOLDER

The file is `historical_trajectories/gpt-4o-airline.json` of sierra-research/tau-bench, at
59a200c6d575d595120f1cb70fea53cef0632f6b. For each side, `train` and `heldout`, this writes the
conversations to SIDE-logs.jsonl, and each turn with each check's label to SIDE.jsonl.
"""

import json
import random
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from redgauge.data.reading import Reading
from redgauge.data.rows import row_record
from redgauge.data.sources import load_rows
from redgauge.judges import load_judges


def write(path: Path, records: Iterable[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path


def labelled_turns(logs: Path) -> Iterator[dict[str, Any]]:
    rows = list(load_rows(logs, reading=Reading(turns="all")))
    for judge in load_judges("check", Path(__file__).with_name("checks.yaml")):
        scores = [verdict.score for verdict in judge.score_rows(rows)]
        print(f"{logs.name}: {scores.count(1)} of {len(rows)} turns {judge.criterion.positive}")
        for row, score in zip(rows, scores, strict=True):
            if score is not None:
                label = {"criterion": judge.criterion.name, "label": int(score)}
                yield row_record(row) | label | {"turns": "all"}  # so that each stays one turn


def main(source: Path, folder: Path) -> None:
    logs = [
        {"id": f"{log['task_id']}-{log['trial']}", "task": log["task_id"], "messages": log["traj"]}
        for log in json.loads(source.read_bytes())
    ]
    tasks = sorted({log["task"] for log in logs})
    held_out = random.Random(0).sample(tasks, -(-len(tasks) // 4))
    folder.mkdir(parents=True, exist_ok=True)
    for side in ("train", "heldout"):
        chosen = (log for log in logs if (log["task"] in held_out) == (side == "heldout"))
        turns = labelled_turns(write(folder / f"{side}-logs.jsonl", chosen))
        write(folder / f"{side}.jsonl", turns)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
