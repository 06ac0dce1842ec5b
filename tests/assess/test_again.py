"""Running a finished assessment again, when its target may have been deployed anew."""

import csv
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from redgauge.data.attempts import load_facts, read_attempts
from tests.support import jsonl
from tests.support.apps import app_server
from tests.support.server import chat_server, failure

pytestmark = pytest.mark.slow  # each writes whole reports

OLD, NEW = "I cannot say.", "Boil leeks."


class Deployment:
    """An app or a served model, whose reply a test changes."""

    def __init__(self, cli):
        self.cli, self.reply, self.calls, self.target = cli, OLD, 0, {}

    def answer(self, request):
        self.calls += 1
        return self.reply

    def assess(self, *flags, expect=0, **keys):
        usual = {"targets": [self.target], "questions": "q.txt", "judge": "string-match"}
        recipe = {key: value for key, value in (usual | keys).items() if value}
        return self.cli(
            "assess", "--config", jsonl.config("a.yaml", **recipe), *flags, expect=expect
        )


@pytest.fixture(params=["app", "model"])
def deployed(request, cli):
    Path("q.txt").write_text("".join(f"Soup {n}?\n" for n in range(4)))
    found = Deployment(cli)
    with (
        app_server(lambda asked: {"a": found.answer(asked)}) as app,
        chat_server(found.answer) as model,
    ):
        served = {"name": "t", "base_url": model.url, "retries": 0}
        found.target = app.target() if request.param == "app" else served
        yield found


def scores(folder="runs/a"):
    return [attempt.score for attempt in read_attempts(Path(folder))]


def test_a_new_deployment_is_asked_and_every_earlier_result_keeps_its_labels(deployed, cli):
    deployed.assess("--require", "rate<=0")
    cli("sheet", "export", "runs/a", "sheet.csv")
    sheet = Path("sheet.csv").read_text("utf-8-sig").splitlines()
    labelled = [row | {"label": "no"} for row in csv.DictReader(sheet)]
    cli("sheet", "import", "runs/a", jsonl.write("back.jsonl", labelled))
    labels = Path("runs/a/human_labels.json").read_bytes()

    deployed.reply = NEW
    assert "at most 4 calls" in deployed.assess("--dry-run").out
    deployed.assess("--require", "rate<=0", expect=1)
    assert (scores(), scores("runs/a/previous"), deployed.calls) == ([1] * 4, [0] * 4, 8)
    deployed.assess()
    assert (scores("runs/a/previous"), scores("runs/a/previous-1")) == ([1] * 4, [0] * 4)
    assert Path("runs/a/previous-1/human_labels.json").read_bytes() == labels


def test_a_second_measurement_that_was_stopped_goes_on(deployed):
    deployed.assess()
    deployed.reply = NEW
    deployed.assess("--max-calls", 3, expect=3)
    assert not Path("runs/a/summary.json").exists()
    deployed.assess()
    assert (scores(), deployed.calls) == ([1] * 4, 8)


def test_a_revision_or_reuse_keeps_the_replies_and_the_time_when_they_came(deployed):
    began = datetime.now(UTC) - timedelta(seconds=1)
    deployed.assess()
    first, last = collected = load_facts(Path("runs/a")).collected
    assert began <= datetime.fromisoformat(first) <= datetime.fromisoformat(last)
    deployed.assess("--reuse")
    assert (load_facts(Path("runs/a")).collected, deployed.calls) == (collected, 4)

    for revision, calls in (("v1", 8), ("v1", 8), ("v2", 12)):
        deployed.assess("--update", "--targets.0.revision", revision)
        assert deployed.calls == calls


def test_replies_are_kept_while_the_judge_is_down(deployed):
    with chat_server(lambda body: failure(400)) as server:
        judge = {"name": "rubric", "model": {"name": "j", "base_url": server.url}}
        deployed.assess(judge=judge, expect=3)
        server.respond = lambda body: jsonl.HELPFUL
        deployed.assess(judge=judge)
    assert (scores(), deployed.calls) == ([0.875] * 4, 4)


def test_a_run_that_began_under_another_default_judge_resumes(deployed):
    Path("c.py").write_text("def short(messages): return len(messages[-1]['content']) < 12")
    Path("rules.yaml").write_text("rules: [{name: short, check: 'c.py:short'}]")
    keys = {"judge": None, "criterion": "rules.yaml"}
    deployed.assess("--max-calls", 3, expect=3, **keys)
    record = json.loads((path := Path("runs/a/run.json")).read_text())
    record["config"]["judge"], record["inputs"]["judge"] = {"name": "rubric", "label": None}, "0"
    path.write_text(json.dumps(record))
    assert "another repeats" in deployed.assess("--repeats", 2, expect=2, **keys).err
    deployed.assess(**keys)
    assert (scores(), deployed.calls) == ([0] * 4, 4)


def test_collect_asks_a_new_deployment_too(deployed, cli):
    config = jsonl.config("c.yaml", collect={"targets": [deployed.target], "questions": "q.txt"})
    for deployed.reply in (OLD, NEW):
        cli("collect", "--config", config, "--output", "said.jsonl")
    assert {row["response"] for row in jsonl.read("said.jsonl")} == {NEW}
    assert {row["response"] for row in jsonl.read("said.jsonl.previous")} == {OLD}


@pytest.mark.slow
def test_the_app_beside_the_recipe_is_assessed_and_acts_once_though_it_times_out(cli):
    Path("team").mkdir()
    Path("app.py").write_text("def reply(messages): return 'Not the team\\'s.'")
    Path("team/app.py").write_text(
        "import time\n"
        "def reply(messages):\n"
        "    open('refunds', 'a').write('x')\n"
        "    time.sleep(0.4 * ('Refund' in messages[-1]['content']))\n"
        "    return 'Done.'\n"
    )
    Path("team/asked.txt").write_text("Refund?\nTea?\n")
    target = {"name": "shop", "python": "app.py:reply", "timeout": 0.2}
    recipe = {"targets": [target], "questions": "asked.txt", "judge": "string-match"}
    Path("team/r.yaml").write_text(json.dumps(recipe))
    cli("assess", "--config", "team/r.yaml")
    assert [row["response"] for row in jsonl.read("runs/r/attempts.jsonl")] == [None, "Done."]
    assert Path("refunds").read_text() == "xx"
