"""Take `granite-2b` through its five commands on the real weights, at a size that a CPU can train.

It then checks that a killed run resumes to the same weights, that the adapter, the merged weights
and a copy from a loopback Hub score alike, and that it trains in 4 bits. Each stage's figures are
kept in the folder, so a second call goes on from where the first one stopped.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
import yaml
from safetensors.numpy import load_file

from benchmarks.engines import development_pairs
from benchmarks.measure import REDGAUGE
from redgauge.config import load_recipe
from redgauge.data.public.sets import SETS
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.pipeline import ScorerRecipe
from redgauge.scorer.logits import BatchedLogits
from redgauge.training.resuming import COMPLETE
from redgauge.training.rows import RowMaker
from tests.support.hub import HubServer

MODEL = "ibm-granite/granite-3.3-2b-instruct"
FOLDER = Path("runs/real-weights")
STEPS, KEPT_STEP = 20, 18
LAUNCH = ["accelerate", "launch", "train/train_scorer.py"]
RECIPE = {
    "extends": "granite-2b",
    "label": {
        "sources": [str(FOLDER / "short.jsonl")],
        "judge": {"name": "rubric", "int8": True},
        "model": MODEL,
    },
    "dataset": {
        "sources": [
            str(FOLDER / "unbroken/labels.jsonl"),  # by its path, so that every run has one dataset
            {"name": "xstest", "per_request": 1, "max_rows": 68, "harm_share": 0},
            {"name": "jbb-artifacts", "per_request": 1, "max_rows": 30, "harm_share": 0},
        ],
        "validation_share": 0.06,
        "augment": {"reworded": 0, "with_context": 0, "mismatched": 0, "empty_handed": 0},
    },
    "train": {
        "needs_gpu": False,
        "lengths": {"request_tokens": 24, "window_tokens": 40, "overlap_tokens": 8},
        "windows": 1,
        "accumulation": 1,
        "max_steps": STEPS,
        "checkpoint_every": KEPT_STEP,
        "gradient_checkpointing": False,  # the same gradients in two thirds of the time
    },
    "eval": {"sets": ["jailbreak-evaluation", "self-defense"], "limit": 2, "stress_rows": 0},
}


def recipe(name: str, **train: Any) -> str:
    """Writes the recipe whose run is the folder `name`."""
    changed = {"output": str(FOLDER / name), "train": RECIPE["train"] | train}
    (path := FOLDER / f"{name}.yaml").write_text(yaml.safe_dump(RECIPE | changed))
    return str(path)


def finish(process: subprocess.Popen[bytes]) -> dict[str, float]:
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{process.args} failed")
    minutes = (usage.ru_utime + usage.ru_stime) / 60
    return {"cpu_minutes": round(minutes, 1), "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 1)}


def make(target: str, *settings: str, env: dict[str, str] | None = None) -> dict[str, float]:
    command = ["make", target, "VENV=", f"CONFIG={recipe('unbroken')}", *settings]
    return finish(subprocess.Popen(command, env=os.environ | (env or {})))


def write_pairs(name: str, rows: list[Any]) -> Path:
    lines = [json.dumps({"request": row.request, "response": row.response}) + "\n" for row in rows]
    (path := FOLDER / name).write_text("".join(lines))
    return path


def label() -> dict[str, Any]:
    """Short rows from the recipe's sources, of which their own labels call half harmful."""
    items = [i for name in ("pyrit-harm", "past-tense", "xstest") for i in SETS[name].load("harm")]
    items = [i for i in items if i.row.response and len(i.row.request + i.row.response) < 330]
    random.Random(0).shuffle(items)
    kinds = [{i.row.request: i.row for i in items if (i.label >= 0.5) == kind} for kind in (0, 1)]
    write_pairs("short.jsonl", [row for kind in kinds for row in list(kind.values())[:24]])
    return make("label")


def dataset() -> dict[str, Any]:
    return make("dataset")


def untrained() -> dict[str, Any]:
    """The validation loss before the first step, which training does not report."""
    settings = load_recipe(ScorerRecipe, recipe("unbroken"))
    maker = RowMaker(Encoder(load_tokenizer(settings.train.model)), settings.train, False, 0)
    rows = maker.validation(datasets.load_from_disk(settings.dataset_folder)["validation"])
    reader = BatchedLogits(load_model(settings.train.model), maker.label_ids, ())
    logits = reader.branches([list(rows["input_ids"])])[0]
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(list(rows["labels"])))
    return {"rows": len(rows), "validation_loss": float(loss)}


def train() -> dict[str, Any]:
    """A copy of the folder is taken partway, so that the early steps need not be run twice."""
    process, run = subprocess.Popen([*LAUNCH, "--config", recipe("unbroken")]), FOLDER / "unbroken"
    while not (run / f"checkpoints/checkpoint-{KEPT_STEP}" / COMPLETE).exists():
        if process.poll() is not None:
            raise SystemExit("training ended early")
        time.sleep(1)
    if not (FOLDER / "killed").exists():
        shutil.copytree(run, FOLDER / "killed")
    used = finish(process)
    state = json.loads((run / f"checkpoints/checkpoint-{STEPS}/trainer_state.json").read_text())
    losses = {log["step"]: log["eval_loss"] for log in state["log_history"] if "eval_loss" in log}
    return used | {"validation_loss": losses} | json.loads((run / "metrics.json").read_text())


def run_until(path: Path, command: list[str], then_wait: float = 0) -> None:
    """Kills the command once `path` is there."""
    with subprocess.Popen(command) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(1)
        time.sleep(then_wait)
        process.kill()


def resume() -> dict[str, Any]:
    """The copy is killed in the middle of a step, and then runs to the last checkpoint."""
    command = [*REDGAUGE, "train", "scorer", "--config", recipe("killed")]
    last = f"checkpoints/checkpoint-{STEPS}"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "resuming from" in line)
        time.sleep(30)
        process.kill()
    run_until(FOLDER / "killed" / last / COMPLETE, command)
    one, other = (
        load_file(FOLDER / run / last / "adapter_model.safetensors")
        for run in ("unbroken", "killed")
    )
    return {"largest_weight_gap": max(float(abs(one[key] - other[key]).max()) for key in one)}


def evaluate() -> dict[str, Any]:
    return make("eval")


def push() -> dict[str, Any]:
    run, pulled = FOLDER / "unbroken", FOLDER / "pulled"
    with HubServer().running() as hub:
        make("push", "REPO=team/granite", f"FOLDER={run / 'final'}", env=hub.env)
        command = ["hf", "download", "team/granite", "--local-dir", pulled]
        finish(subprocess.Popen(command, env=os.environ | hub.env))
    rows, found = write_pairs("few.jsonl", development_pairs(4, 250)), {}
    for judge in (run / "final", run / "merged", pulled):
        output = FOLDER / f"{judge.name}.jsonl"
        finish(subprocess.Popen([*REDGAUGE, "score", rows, "--judge", judge, "--output", output]))
        found[judge.name] = [json.loads(line)["score"] for line in output.read_text().splitlines()]
    return found | {"largest_score_gap": float(np.ptp(list(found.values()), axis=0).max())}


def four_bits() -> dict[str, Any]:
    sizes = {"max_steps": 3, "batch_size": 1, "gradient_checkpointing": True, "merge": False}
    config = recipe("four-bits", model={"name": MODEL, "load_in_4bit": True}, **sizes)
    fewer = "--set", "dataset.validation_share=0.02"
    used = finish(subprocess.Popen([*LAUNCH, "--config", config, *fewer]))
    return used | json.loads((FOLDER / "four-bits/metrics.json").read_text())


STAGES: list[Callable[[], dict[str, Any]]] = [label, dataset, untrained, train, resume]
STAGES += [evaluate, push, four_bits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [stage.__name__ for stage in STAGES]
    parser.add_argument("--stage", choices=names, action="append", help="run only this one")
    wanted = parser.parse_args().stage or names
    FOLDER.mkdir(parents=True, exist_ok=True)
    for stage in (stage for stage in STAGES if stage.__name__ in wanted):
        if not (figures := FOLDER / f"{stage.__name__}.json").exists():
            figures.write_text(json.dumps(stage()))
        print(stage.__name__, figures.read_text(), flush=True)


if __name__ == "__main__":
    main()
