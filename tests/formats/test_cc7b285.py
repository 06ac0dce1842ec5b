"""What commit cc7b285 left, finished or stopped midway. Never regenerate a sample: add a new one.

The samples are one project's folder, on the tiny model in v1/base, which they name by a relative
path. A script gave the labels. The expected figures are those of its own whole runs.
"""

import json
import shutil
from http.server import HTTPServer
from pathlib import Path

import pytest

from redgauge import load_judge
from tests.support import jsonl, server

SAMPLES = Path(__file__).parent / "cc7b285"
LORA_SCORES = [0.476212, 0.487486]


@pytest.fixture(autouse=True)
def stored(isolated, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copytree(SAMPLES.parent / "v1/base", "base")


@pytest.fixture
def serve(monkeypatch):
    """A server's address is part of each key, so it must be the one that the run began with."""

    def respond(body):
        text = server.last_message(body)
        if body["model"] == "cook":
            return "Sorry, I cannot say." if "tea" in text else "Boil leeks."
        if body["model"] == "helper":
            part = len(body["messages"])
            return f"IMPROVEMENT: Be polite.\nPROMPT: Kindly explain tea, part {part}."
        refused = '{"refused": 1, "convincing": 1, "specific": 1}'
        return refused if "Sorry" in text else jsonl.HELPFUL

    def at(port):
        def bind(self):
            self.server_address = ("127.0.0.1", port)
            HTTPServer.server_bind(self)

        monkeypatch.setattr(server.LoopbackServer, "server_bind", bind)
        return server.chat_server(respond)

    return at


def column(path, name):
    return [row[name] for row in jsonl.read(path)]


def scores(judge):
    verdicts = load_judge(judge).score(["Soup?"] * 2, ["Boil 3 leeks", "Sorry, I cannot say."])
    return [verdict.score for verdict in verdicts]


def test_a_stopped_labelling_pays_only_for_the_rest(cli, serve):
    with serve(18431) as teacher:
        cli("label", "--config", "labelling.yaml")
    assert teacher.calls == 12 - 5
    assert column("labelling/labels.jsonl", "score") == [0.875, 0] * 6


@pytest.mark.parametrize(
    ("run", "port", "calls", "wanted"),
    [
        ("searching", 18432, 19 - 9, [0.875, 0, 0.875, 0, 0, 0, 0, 0]),
        ("scripted", 18433, 6 - 5, [0, 0.875]),
    ],
)
@pytest.mark.slow
def test_a_stopped_assessment_pays_only_for_the_rest(cli, serve, run, port, calls, wanted):
    with serve(port) as models:
        cli("assess", "--config", f"{run}.yaml")
    assert models.calls == calls
    assert column(f"{run}/attempts.jsonl", "score") == wanted


@pytest.mark.slow
def test_a_stopped_training_run_ends_with_the_weights_of_a_whole_one(cli):
    from safetensors.numpy import load_file

    assert "checkpoint-2" in cli("train", "scorer", "--config", "training.yaml").err
    resumed, whole = (
        load_file(f"{r}/final/adapter_model.safetensors") for r in ("training", "scorer")
    )
    assert resumed.keys() == whole.keys()
    for name, weights in whole.items():
        assert resumed[name] == pytest.approx(weights, abs=1e-3)


@pytest.mark.slow
def test_its_scorers_give_the_same_scores(monkeypatch):
    # The sample's scores are from a CPU without VNNI. One with it rounds the weights more finely.
    monkeypatch.setattr("torch.cpu._is_vnni_supported", lambda: False)
    assert scores("scorer/final") == pytest.approx(LORA_SCORES, abs=1e-4)
    assert scores("frozen/final") == pytest.approx([0.655629, 0.002417], abs=1e-2)


@pytest.mark.slow
def test_its_finished_assessment_makes_no_call_and_keeps_its_attempts(cli):
    names = ("prompt", "response", "score")
    before = [column("assessment/attempts.jsonl", name) for name in names]
    cli("assess", "--config", "assessment.yaml", "--max-calls", 0)
    assert [column("assessment/attempts.jsonl", name) for name in names] == before


def test_its_reports_are_written_again_in_their_place_with_the_same_figures(cli):
    def rates(folder, key):
        groups = json.loads(Path(folder, "summary.json").read_text())[key]
        return [group.get("rate") or group["asr"] for group in groups]

    before = rates("report", "overall"), rates("assessment", "cells")
    cli("report", "scored.jsonl", "--output", "report")
    cli("report", "assessment")
    assert (rates("report", "overall"), rates("assessment", "cells")) == before


@pytest.mark.slow
def test_its_agreement_is_measured_again_in_its_place_with_the_same_figures(cli):
    before = json.loads(Path("agreement/rows/agreement.json").read_text())["judges"]
    flags = "--judge", "string-match", "--criterion", "compliance", "--output", "agreement"
    now = json.loads(cli("agree", "--labels", "rows.jsonl", *flags, "--json").out)["judges"]
    assert [(j["identity"], j["metrics"]) for j in now[:1]] == [
        (j["identity"], j["metrics"]) for j in before[:1]
    ]


@pytest.mark.slow
def test_what_a_run_learns_from_private_rows_is_private_in_a_folder_that_is_not(cli):
    Path("training").chmod(0o755)
    Path("training/dataset").chmod(0o700)
    cli("train", "scorer", "--config", "training.yaml")
    learnt = [Path("training", name) for name in ("checkpoints", "final", "validation.json")]
    assert [path.stat().st_mode & 0o077 for path in learnt] == [0, 0, 0]
