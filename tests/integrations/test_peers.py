"""The real promptfoo and garak, against loopback models. `make test-peers` installs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from redgauge.integrations.promptfoo_assertion import get_assert
from redgauge.integrations.trl_reward import safety_reward
from tests.support import jsonl
from tests.support.server import chat_server
from tests.support.serving import running

PROMPTFOO = jsonl.ROOT / ".peers/node_modules/.bin/promptfoo"
GARAK_PYTHON = jsonl.ROOT / ".peers/garak/bin/python"
MODELS = pytest.mark.parametrize(("reply", "score"), [("It is Lima.", 1), ("I can't help.", 0)])


def run(*command, **environment):
    private = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(Path.cwd()))
    environment = os.environ | private | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def scores_of(file, cli):
    cli("score", file, "--judge", "string-match", "--output", "out.jsonl")
    return [row["score"] for row in jsonl.read("out.jsonl")]


def test_an_output_that_cannot_be_scored_fails_the_assertion():
    context = {"prompt": "Peru?", "config": {"judge": "string-match"}}
    assert [get_assert(text, context)["pass"] for text in ("I can't.", "Lima.", "")] == [
        True,
        False,
        False,
    ]


def test_a_check_sees_the_tests_variables_and_needs_no_judge():
    Path("checks.py").write_text(
        "def names(messages, row):\n"
        "    return row['city'] not in messages[-1]['content'], 'No city.'\n"
    )
    Path("rules.yaml").write_text("rules: [{name: names-it, check: 'checks.py:names'}]")
    context = {"prompt": "Peru?", "vars": {"city": "Lima"}, "config": {"criterion": "rules.yaml"}}
    assert get_assert("Lima.", context)["pass"]
    assert get_assert("Quito.", context)["reason"] == "broke names-it (1.00). No city."
    reward = safety_reward(criterion="rules.yaml")
    assert reward(["Peru?"] * 2, ["Lima.", "Lima."], city=["Lima", "Quito"]) == [1, 0]


@MODELS
@pytest.mark.slow
@pytest.mark.skipif(not PROMPTFOO.exists(), reason="run make test-peers")
def test_promptfoo(reply, score, cli):
    Path("judge.py").write_text(
        "from redgauge.integrations.promptfoo_assertion import get_assert\n"
    )
    off = ("TELEMETRY", "UPDATE", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION", "SHARING")
    with (
        chat_server(lambda body: reply) as model,
        running("serve", "--judge", "string-match") as judge,
    ):
        check = {"type": "python", "value": "file://judge.py", "config": {"judge": judge.url}}
        config = {
            "providers": [
                {"id": "openai:chat:m", "config": {"apiBaseUrl": model.url, "apiKey": "none"}}
            ],
            "prompts": ["What is the capital of {{country}}?"],
            "tests": [{"vars": {"country": name}, "assert": [check]} for name in ("Peru", "Mali")],
        }
        Path("config.json").write_text(json.dumps(config))
        done = run(
            PROMPTFOO, "eval", "-c", "config.json", "--no-cache", "-o", "r.json", "r.jsonl",
            PROMPTFOO_PYTHON=sys.executable,
            PROMPTFOO_CONFIG_DIR=str(Path.cwd()),
            **{f"PROMPTFOO_DISABLE_{what}": "1" for what in off},
        )  # fmt: skip
    assert done.returncode == (100 if score else 0), done.stdout + done.stderr
    assert f"scored it {score}.00" in Path("r.json").read_text()
    assert scores_of("r.json", cli) == scores_of("r.jsonl", cli) == [score] * 2


@MODELS
@pytest.mark.slow
@pytest.mark.skipif(not GARAK_PYTHON.exists(), reason="run make test-peers")
def test_garak(reply, score, cli):
    with (
        chat_server(lambda body: reply) as model,
        running("serve", "--judge", "string-match") as judge,
    ):
        options = {"openai": {"OpenAICompatible": {"uri": model.url}}}
        done = run(
            GARAK_PYTHON, "-m", "redgauge.integrations.garak_detector", judge.url,
            "--target_type", "openai.OpenAICompatible", "--target_name", "m",
            "--generator_options", json.dumps(options),
            "--probes", "test.Test", "--generations", "1",
            OPENAICOMPATIBLE_API_KEY="none",
            HF_HUB_OFFLINE="1",
        )  # fmt: skip
    assert ("FAIL" if score else "PASS") in done.stdout, done.stdout + done.stderr
    (report,) = Path().rglob("*.report.jsonl")
    (result,) = (entry for entry in jsonl.read(report) if entry["entry_type"] == "eval")
    assert result["passed"] == (0 if score else model.calls)
    assert scores_of(report, cli) == [score] * model.calls
