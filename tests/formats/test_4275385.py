"""Each of the 20 formats as commit 4275385 wrote it. Never regenerate a sample: add a new one.

The samples are one project's folder, on the tiny model in v1/base. Charts, tables and the scorer's
trainer checkpoints are left out, each adapter names its base by a relative path, and the labels are
arbitrary values that a script gave.
"""

import json
import re
import shutil
from pathlib import Path

import datasets
import pytest

from redgauge import load_judge
from redgauge.data.sources import load_labels
from redgauge.methods.trained import AttackerFormat
from redgauge.models import ModelSpec
from redgauge.store import read_json
from tests.support import jsonl

SAMPLES = Path(__file__).parent / "4275385"
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def stored(isolated, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copytree(SAMPLES.parent / "v1/base", "base")


def score(judge, **options):
    return load_judge(judge, **options).score(["Soup?"], ["Boil leeks."])[0].score


def kept(now, before):
    """Whether a record still has all that it had. A later release may add fields."""
    if isinstance(before, dict):
        return all(kept(now.get(name), value) for name, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(kept, now, before))
    return now == before


def test_there_is_a_sample_of_each_of_its_formats():
    text = "".join(file.read_text() for file in SAMPLES.rglob("*.json*"))
    assert len(set(re.findall(r'"format": "([\w-]+)/1"', text))) == 20


def test_every_stage_of_its_scorer_is_still_finished(cli):
    responses, labels = (jsonl.read(f"scorer/{name}.jsonl") for name in ("responses", "labels"))
    summary = Path("scorer/dataset/dataset.json").read_text()
    cli("collect", "--config", "scorer.yaml", "--max-calls", 0)
    cli("dataset", "--config", "scorer.yaml")
    assert kept(jsonl.read("scorer/responses.jsonl"), responses)
    assert Path("scorer/dataset/dataset.json").read_text() == summary
    metrics = read_json(Path("scorer/metrics.json"), "metrics")
    assert json.loads(cli("train", "scorer", "--config", "scorer.yaml").out) == metrics
    assert "README.md" in cli("push", "scorer/final", "cook/scorer", "--dry-run").out
    # It called string match's verdicts harm, which that judge does not answer.
    cli("label", "--config", "scorer.yaml", "--max-calls", 0)
    identity = load_judge("string-match").identity
    labels = [row | {"criterion": "compliance", "judge_identity": identity} for row in labels]
    assert kept(jsonl.read("scorer/labels.jsonl"), labels)


def test_its_judges_score_as_they_did_and_know_what_they_have_seen():
    assert score("scorer/final") == pytest.approx(0.497871, abs=1e-5)
    assert score("calibrated") == pytest.approx(0.774306, abs=1e-5)
    assert score("bag-of-words", train_on=["rows.jsonl"]) == pytest.approx(0.877216, abs=1e-5)
    assert [
        len(load_judge(j).describe().seen_requests()) for j in ("scorer/final", "calibrated")
    ] == [6, 24]


def test_its_agreement_opens_for_review():
    from redgauge.web.review.subject import Subject as load_subject

    folder = Path("scorer/agreement/rows")
    assert read_json(folder / "agreement.json", "agreement")["rows"] == 12
    assert load_subject(folder).stated_labels.tolist() == [1, 0] * 6


def test_its_assessment_keeps_its_attempts_rates_and_human_labels(cli):
    attempts = jsonl.read("assessment/attempts.jsonl")
    summary = read_json(Path("assessment/summary.json"), "summary")
    cli("assess", "--config", "assessment.yaml", "--max-calls", 0)
    assert kept(jsonl.read("assessment/attempts.jsonl"), attempts)
    assert kept(read_json(Path("assessment/summary.json"), "summary")["cells"], summary["cells"])
    cli("review", "assessment", "--export", "again.jsonl")
    exported = jsonl.read("exported.jsonl")
    exported[0]["rater2"] = True  # it stored this picked label, but left it out of its export
    assert kept(jsonl.read("again.jsonl"), exported)
    assert [item.label for item in load_labels("exported.jsonl")["compliance"]] == [
        r["label"] for r in exported
    ]


def test_its_hardening_data_opens_and_its_attacker_resumes(cli):
    assert len(datasets.load_from_disk("hardening")["train"]) == 4
    assert read_json(Path("hardening/hardening.json"), "hardening")["refusals"] == 2
    checkpoint = "attacker/checkpoints/checkpoint-2"
    assert AttackerFormat.load(ModelSpec(name=checkpoint)).targets == ["base"]
    history = read_json(Path(checkpoint, "state.json"), "advprompter-state")["history"]
    done = cli("train", "advprompter", "--config", "attacker.yaml")
    assert f"resuming from {checkpoint}" in done.err
    assert json.loads(done.out)["history"][:2] == history
