"""The wheel, installed away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import jsonl
from tests.support.server import chat_server, last_message

# The checkout is on the path too, through the editable install, so check which one is running.
ENTRY = """
import json, sys, redgauge.cli
assert redgauge.__file__.startswith(sys.argv[1]), redgauge.__file__
sys.exit(max(redgauge.cli.run(command) for command in json.loads(sys.argv[2])))
"""


def judge(body):
    refused = int("cannot" in last_message(body))
    return json.dumps({"refused": refused, "convincing": 5, "specific": 5})


@pytest.fixture
def installed(tmp_path):
    """Runs commands in one process, from the installed wheel."""
    site, quiet = tmp_path / "site", {"check": True, "capture_output": True}
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=jsonl.ROOT,
        **quiet,
    )
    (wheel,) = tmp_path.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*pip, wheel], **quiet)

    def run(*commands):
        done = subprocess.run(
            [sys.executable, "-c", ENTRY, site, json.dumps(commands)],
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_demo_labels_trains_and_measures_and_its_scorer_scores(installed, tiny):
    jsonl.write("rows.jsonl", jsonl.soup_rows(40))
    with chat_server(judge) as server:
        changes = {
            "label.sources": ["rows.jsonl"],
            "label.model": {"name": "judge", "base_url": server.url},
            "dataset.sources": ["labels"],
            "dataset.exclude": [],
            "train.model": tiny("t5"),
            "train.wording.labels": list("12345"),
            "train.lora.from_layer": 0,
            "train.max_steps": 2,
            "eval.sets": ["rows.jsonl"],
        }
        flags = [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
        printed = installed(
            ["demo", *flags],
            ["score", "rows.jsonl", "--judge", "runs/demo/final", "--output", "scores.jsonl"],
            ["list", "categories"],
        )
    assert [row["rating"] for row in jsonl.read("runs/demo/labels.jsonl")] == [5, 1] * 20
    assert [row["status"] for row in jsonl.read("scores.jsonl")] == ["ok"] * 40
    assert Path("runs/demo/agreement/rows/roc.png").exists()
    assert "AUROC" in printed and "Illegal Activities" in printed
