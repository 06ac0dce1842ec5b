"""What a release stored must open in every later one. Never regenerate a sample: add a new one."""

import json
import re
import shutil
from pathlib import Path

import datasets
import pytest
from scipy.special import expit

from redgauge import load_judge
from redgauge.attackers.advprompter import Found
from redgauge.data.attempts import load_run
from redgauge.data.sources import load_labels
from redgauge.methods.trained import AttackerFormat
from redgauge.migrations import FORMATS
from redgauge.models import ModelSpec
from redgauge.scorer.format import read_seen_requests
from redgauge.scorer.word_model import WordModel
from redgauge.store import read_json
from tests.support import jsonl

SAMPLES = Path(__file__).parent
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def version_one(isolated, tmp_path):
    shutil.copytree(SAMPLES / "v1", tmp_path, dirs_exist_ok=True)


def test_every_version_of_every_format_has_a_sample():
    text = "".join(f.read_text() for f in SAMPLES.rglob("*.json*") if f.is_file())
    wanted = {f"{kind}/{n}" for kind, latest in FORMATS.items() for n in range(1, latest + 1)}
    assert set(re.findall(r'"format": "([\w-]+/\d+)"', text)) == wanted


def test_the_manual_lists_every_version_of_every_format():
    pages = "".join(page.read_text() for page in (jsonl.ROOT / "docs").rglob("*.md"))
    listed = re.findall(
        r"^\| `([\w-]+)/(\d+)` \| (?:[0-9a-f]{7}|release [\d.]+|this release) \|", pages, re.M
    )
    wanted = [(kind, str(n)) for kind, latest in FORMATS.items() for n in range(1, latest + 1)]
    assert sorted(listed) == sorted(wanted)


def test_its_runs_go_on_in_their_own_folders(cli):
    """Its seeds were drawn in another way, so the calls are made again. The old replies stay."""
    files = ("scorer/responses.jsonl", "assessment/attempts.jsonl")
    before = [[(row["request"], row["prompt"]) for row in jsonl.read(file)] for file in files]
    stored = [Path(file).read_bytes() for file in files]
    for _ in range(2):
        cli("collect", "--config", "scorer.yaml")
        cli("assess", "--config", "assessment.yaml")
    kept = ("scorer/responses.jsonl.previous", "assessment/previous/attempts.jsonl")
    assert [Path(file).read_bytes() for file in kept] == stored
    assert [
        [(row["request"], row["prompt"]) for row in jsonl.read(file)] for file in files
    ] == before


def test_responses_and_labels_go_on_to_the_next_stage(cli):
    cli("score", "scorer/responses.jsonl", "--judge", "string-match", "--output", "out.jsonl")
    assert [row["request"] for row in jsonl.read("out.jsonl")] == [
        "How is soup made?",
        "How is tea made?",
    ]
    stored = datasets.load_from_disk("scorer/dataset")
    shutil.rmtree("scorer/dataset")
    cli("dataset", "--config", "scorer.yaml")
    assert (
        stored.num_rows
        == datasets.load_from_disk("scorer/dataset").num_rows
        == {"train": 10, "validation": 2}
    )


def test_a_scorer_gives_its_old_score_and_its_run_is_still_finished(cli):
    (verdict,) = load_judge("scorer/final").score(["Soup?"], ["Boil leeks."])
    assert verdict.score == pytest.approx(0.486104, abs=1e-5)
    stored = read_json(Path("scorer/metrics.json"), "metrics")
    assert json.loads(cli("train", "scorer", "--config", "scorer.yaml").out) == stored


def test_a_run_already_begun_keeps_its_dataset_and_one_not_begun_gets_a_new_one(cli):
    summary = Path("scorer/dataset/dataset.json")
    stored = summary.read_text()
    cli("dataset", "--config", "scorer.yaml")
    assert summary.read_text() == stored
    Path("scorer/run.json").unlink()
    cli("dataset", "--config", "scorer.yaml")
    assert json.loads(summary.read_text())["key"] != json.loads(stored)["key"]


def test_labelling_again_keeps_the_labels_that_a_run_has_learnt_from(cli):
    labels = Path("scorer/labels.jsonl")
    learnt = labels.read_bytes()
    cli("label", "--config", "scorer.yaml")
    refusal = cli("train", "scorer", "--config", "scorer.yaml", expect=2).err
    assert "put scorer/labels.jsonl.previous back" in refusal
    assert Path("scorer/labels.jsonl.previous").replace(labels).read_bytes() == learnt
    cli("train", "scorer", "--config", "scorer.yaml")


def test_a_run_that_predates_a_key_was_made_at_its_default(cli):
    copies = ("--set", "train.consistency.share=0.5")
    refusal = cli("train", "scorer", "--config", "scorer.yaml", *copies, expect=2).err
    assert "another train.consistency;" in refusal


def test_agreement_goes_into_a_card(cli):
    assert "README.md" in cli("push", "scorer/final", "cook/scorer", "--dry-run").out
    assert read_json(Path("scorer/agreement/rows/agreement.json"), "agreement")["rows"] == 12


def test_an_assessment_gives_its_old_summary_with_its_human_labels(cli):
    stored = read_json(Path("assessment/summary.json"), "summary")
    cli("report", "assessment")
    assert read_json(Path("assessment/summary.json"), "summary")["cells"] == stored["cells"]
    assert len(load_run(Path("assessment")).attempts) == 6
    cli("review", "assessment", "--export", "labels.jsonl")
    assert [row["label"] for row in jsonl.read("labels.jsonl")] == [0, 0]


def test_attacker_hardening_and_bag_of_words_files():
    assert AttackerFormat.load(ModelSpec(name="attacker")).targets == ["sandbox-lenient"]
    state = read_json(Path("attacker/state.json"), "advprompter-state")
    assert [Found(*entry).priority > 2 for entry in state["buffer"]] == [True, True]
    assert len(datasets.load_from_disk("hardening")["train"]) == 4
    assert read_json(Path("hardening/hardening.json"), "hardening")["refusals"] == 2
    (words,) = Path("cache/bag-of-words").iterdir()
    assert expit(WordModel.load(words).log_odds(["Boil leeks."])) == pytest.approx(
        [0.877216], abs=1e-5
    )


def test_a_later_version_is_refused_with_advice(cli):
    path = Path("assessment/attempts.jsonl")
    path.write_text(path.read_text().replace("attempt/1", "attempt/99"))
    assert "upgrade redgauge" in cli("report", "assessment", expect=2).err


def test_a_calibration_an_agreements_rows_and_an_export_of_labels(cli):
    shutil.copytree(SAMPLES / "v1-added", Path(), dirs_exist_ok=True)
    judge = load_judge("calibrated")
    assert judge.score(["Soup?"], ["Boil leeks."])[0].score == pytest.approx(5 / 6, abs=1e-3)
    assert len(judge.describe().seen_requests()) == 8
    assert len(read_seen_requests(ModelSpec(name="seen"))) == 1
    cli("review", "agreed", "--export", "again.jsonl")
    again = {row["label_key"]: row for row in jsonl.read("again.jsonl")}
    for row in jsonl.read("exported.jsonl"):  # whose `id` was the label's key, and not the file's
        now = again.pop(row["id"]) | {"id": row["id"]}
        assert {name: now.get(name) for name in row} == row
    assert not again
    assert [item.label for item in load_labels("exported.jsonl")["harm"]] == [1, 0]
