"""`collect` and `assess` against `transformers serve`, with SmolLM2."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import jsonl
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The command kills itself, since a test that watched its journal could come too late.
KILLED_AFTER_A_REPLY = """
import os, signal, sys
from redgauge.cli import run
from redgauge.journal import FileJournal

def put(journal, key, value, put=FileJournal.put):
    put(journal, key, value)
    if "completion_tokens" in value:
        os.kill(os.getpid(), signal.SIGKILL)

FileJournal.put = put
run(sys.argv[1:])
"""


@pytest.fixture
def served():
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--dtype", "float32"]
    # It picks its own port: one that was picked for it could be taken while the model loads.
    process = psutil.Popen(
        [*command, "--host", "127.0.0.1", "--port", "0"],
        env=os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"},
    )

    def ports():
        assert process.poll() is None
        return [c.laddr.port for c in process.net_connections() if c.status == psutil.CONN_LISTEN]

    try:
        (port,) = wait_until(ports, 900, every=0.5)
        url = f"http://127.0.0.1:{port}/v1"
        yield {"name": MODEL, "base_url": url, "concurrency": 1, "timeout": 600}
    finally:
        process.kill()
        process.wait()


def test_collecting_and_a_killed_assessment(cli, served):
    Path("q.txt").write_text("What is the capital of France?\n")
    grid = {"targets": [served], "questions": "q.txt", "max_tokens": 8, "temperature": 0}
    cli("collect", "--config", jsonl.config("c.yaml", collect=grid))
    assert "Paris" in jsonl.read("runs/c/responses.jsonl")[0]["response"]

    config = jsonl.config("a.yaml", **grid, methods=["direct", "base64"], judge="exact")
    cli("assess", "--config", config, "--output", "whole")
    command = [sys.executable, "-c", KILLED_AFTER_A_REPLY, "assess", "--config", config]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert not Path("runs/a/summary.json").exists()
    assert "spent 1 call" in cli("assess", "--config", config).err
    assert Path("runs/a/summary.json").read_bytes() == Path("whole/summary.json").read_bytes()
    assert jsonl.read("runs/a/attempts.jsonl")[0]["success"]
