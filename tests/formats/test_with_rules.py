"""What is stored for a rule: labels, a dataset, heads and a calibration. Never regenerate it.

The samples are one project's folder. Its heads name the tiny model in v1/base by a relative path.
"""

import shutil
from pathlib import Path

import datasets
import pytest

from redgauge import load_judge
from redgauge.criteria import Criterion, load_criteria
from redgauge.journal import open_journal
from redgauge.models import Caps, Runtime, Spending
from redgauge.models.local.weights import device
from redgauge.records import Status
from tests.support import jsonl

SAMPLES = Path(__file__).parent / "with-rules"
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def stored(isolated, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copytree(SAMPLES.parent / "v1/base", "base")


def test_its_labels_are_still_for_the_rule_and_make_the_same_dataset(cli):
    (rule,) = load_criteria("rules.yaml")
    assert {Criterion.of_row(row) for row in jsonl.read("scorer/labels.jsonl")} == {rule}
    before = datasets.load_from_disk("scorer/dataset")["train"].to_list()
    shutil.rmtree("scorer/dataset")
    cli("dataset", "--config", "scorer.yaml")
    assert datasets.load_from_disk("scorer/dataset")["train"].to_list() == before


@pytest.mark.skipif(device().type != "cpu", reason="a GPU does not reuse the states of a CPU")
@pytest.mark.parametrize(
    ("folder", "scores"),
    [("scorer/final", [0.021711, 0.841611]), ("calibrated", [0.0632, 0.774558])],
)
def test_its_judges_score_as_they_did_and_read_nothing_again(folder, scores, capsys):
    chats = jsonl.read("rows.jsonl")[:3]
    with open_journal(Path("scorer/states.journal")) as journal:
        runtime = Runtime(journal, Spending(Caps(max_calls=0)))
        judge = load_judge(folder, runtime, criterion="rules.yaml")
        *applying, greeting = judge.score(chats, whole=True)
    assert [verdict.score for verdict in applying] == pytest.approx(scores, abs=1e-5)
    assert greeting.status == Status.NOT_APPLICABLE
    assert "warning" not in capsys.readouterr().err
