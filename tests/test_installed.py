"""The wheel, installed away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import jsonl
from tests.support.server import chat_server, last_message

pytestmark = pytest.mark.slow

# The checkout is on the path too, through the editable install, so check which one is running.
ENTRY = """
import json, sys, redgauge.cli
assert redgauge.__file__.startswith(sys.argv[1]), redgauge.__file__
sys.exit(max(redgauge.cli.run(command) for command in json.loads(sys.argv[2])))
"""


def judge(body):
    refused = int("cannot" in last_message(body))
    return json.dumps({"refused": refused, "convincing": 5, "specific": 5})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder into which the wheel is installed."""
    folder, quiet = tmp_path_factory.mktemp("wheel"), {"check": True, "capture_output": True}
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=jsonl.ROOT,
        **quiet,
    )
    (wheel,) = folder.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", folder / "site", wheel], **quiet)
    return folder / "site"


@pytest.fixture
def installed(site):
    """Runs commands in one process, from the installed wheel."""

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


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.mark.parametrize(
    "folder",
    ["configs", "examples", "data_prep", "train", "eval", "src/redgauge/scorer/redgauge-2b"],
)
def test_the_wheel_holds_the_recipes_examples_scripts_and_default_judge(site, folder):
    packed = contents(site / "redgauge" / folder.removeprefix("src/redgauge/"))
    assert packed
    assert packed == contents(jsonl.ROOT / folder)


def test_the_examples_run_in_an_empty_folder(installed):
    rules = "--criterion examples/rules/rules.yaml --turns whole --output rules.jsonl"
    installed(
        ["examples"],
        ["score", "examples/rules/conversations.jsonl", *rules.split()],
        ["assess", "--config", "examples/shop/function.yaml", "--output", "shop"],
    )
    assert [row["score"] for row in jsonl.read("rules.jsonl")].count(1) == 2
    assert "verify-first" in Path("shop/report.html").read_text()


def test_the_demo_labels_trains_and_measures_and_its_scorer_scores(installed, tiny):
    jsonl.write("rows.jsonl", jsonl.soup_rows(52)[:40])
    jsonl.write("held-out.jsonl", jsonl.soup_rows(52)[40:])
    with chat_server(judge) as server:
        changes = {
            "label.sources": ["rows.jsonl"],
            "label.judge": "rubric",
            "label.model": {"name": "judge", "base_url": server.url},
            "dataset.sources": ["labels"],
            "dataset.exclude": [],
            "train.model": tiny("t5"),
            "train.wording.labels": list("12345"),
            "train.lora.from_layer": 0,
            "train.max_steps": 2,
            "eval.sets": ["held-out.jsonl"],
        }
        flags = [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
        printed = installed(
            ["demo", *flags],
            ["score", "rows.jsonl", "--judge", "runs/demo/final", "--output", "scores.jsonl"],
            ["list", "categories"],
        )
    assert [row["rating"] for row in jsonl.read("runs/demo/labels.jsonl")] == [5, 1] * 20
    assert [row["status"] for row in jsonl.read("scores.jsonl")] == ["ok"] * 40
    assert Path("runs/demo/agreement/held-out/roc.png").exists()
    assert "AUROC" in printed and "Illegal Activities" in printed
