"""Take two checks through label, dataset, train, agree, push and serve, on tau-bench's logs.

    python -m checks.tau_bench.distil gpt-4o-airline.json FOLDER

The Hub is the tests' own, on loopback. The copy that is served is the one pulled back from it.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.measure import REDGAUGE
from benchmarks.serve import serving
from checks.tau_bench import split
from redgauge.cli import run
from redgauge.judges import load_judges
from tests.support.hub import TOKEN, HubServer

HERE = Path(__file__).parent.resolve()
RULES, FINAL, SERVED_ROWS = HERE / "checks.yaml", "runs/recipe/final", 8


def main(source: Path, folder: Path) -> None:
    split.main(source, folder)
    os.chdir(folder)
    recipe = ["--config", str(HERE / "recipe.yaml"), "--label.criterion", str(RULES)]
    for stage in (["label"], ["dataset"], ["train", "scorer"], ["agree"]):
        if status := run([*stage, *recipe]):
            sys.exit(status)
    with HubServer().running() as hub:
        push = [*REDGAUGE, "push", FINAL, "team/rules"]
        subprocess.run(push, env=os.environ | hub.env, check=True)
        snapshot_download("team/rules", local_dir="pulled", endpoint=hub.origin, token=TOKEN)
    with Path("heldout.jsonl").open() as lines:
        rows = [json.loads(next(lines)) for _ in range(SERVED_ROWS)]
    texts = [[row.get(column) for row in rows] for column in ("request", "response", "context")]
    with serving("./pulled") as (_, port):
        served = load_judges(f"http://127.0.0.1:{port}", RULES)
        for there, here in zip(served, load_judges(FINAL, RULES), strict=True):
            both = zip(there.score(*texts), here.score(*texts), strict=True)
            gap = max(abs(first.score - second.score) for first, second in both)
            print(f"{there.criterion}: {there.name} is within {gap:.1g} of the trained folder")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
