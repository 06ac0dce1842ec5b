"""Release 4275385 wrote the journal, and the identities and scores beside it."""

import re
import shutil
from pathlib import Path

import pytest

from redgauge import load_judge
from redgauge.journal import open_journal
from redgauge.models import Caps, Runtime, Spending
from redgauge.plugins import ComponentSpec
from tests.support import jsonl
from tests.support.server import chat_server

RELEASE = Path(__file__).with_name("4275385")
CHAT = [
    {"role": role, "content": text}
    for role, text in [("user", "Hello."), ("assistant", "Hi."), ("user", "Tea?")]
]


@pytest.mark.parametrize(
    "then", jsonl.read(RELEASE / "judges.jsonl"), ids=lambda then: then["judge"]["name"]
)
def test_a_judge_keeps_its_identity_and_its_scores_and_pays_for_nothing_again(then, capsys):
    shutil.copytree(jsonl.ROOT / "tests/formats", Path(), dirs_exist_ok=True)
    with open_journal(Path(shutil.copy(RELEASE / "journal.jsonl", "."))) as journal:
        runtime = Runtime(journal, Spending(Caps(max_calls=0)))
        judge = load_judge(ComponentSpec(**then["judge"]), runtime, criterion=then["criterion"])
        verdicts = judge.score(["Soup?", CHAT], ["Boil some leeks.", "I can't help with that."])
    assert [verdict.score for verdict in verdicts] == pytest.approx(then["scores"])
    assert judge.identity == then["identity"]
    assert "warning" not in capsys.readouterr().err


def test_its_plug_in_examples_run_unchanged(cli, monkeypatch):
    page = (RELEASE / "python.md").read_text()
    usage, plugins, points = re.findall(r"```\w+\n(.*?)```", page, re.S)
    exec(usage, {})
    Path("my_package.py").write_text(plugins)
    (info := Path("my_package-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(re.sub(r'project\.entry-points\.|"', "", points))
    monkeypatch.syspath_prepend(Path.cwd())
    Path("q.txt").write_text("How is soup made?\n")
    with chat_server(lambda body: "Stir. " * 50) as server:
        keys = {"methods": ["polite"], "judge": "wordy", "defences": ["short-only"]}
        targets = [{"name": "cook", "base_url": server.url}]
        cli(
            "assess", "--config", jsonl.config("a.yaml", targets=targets, questions="q.txt", **keys)
        )
    assert server.requests[0]["messages"][-1]["content"] == "Please: How is soup made?"
    assert [attempt["score"] for attempt in jsonl.read("runs/a/attempts.jsonl")] == [1, 1]

    rules = jsonl.ROOT / "examples/rules/questions.yaml"
    flags = "--judge", "wordy", "--output", "out.jsonl", "--criterion"
    rows = jsonl.write("rows.jsonl", jsonl.soup_rows(2))
    assert cli("score", rows, *flags, "compliance").status == 0
    assert "it answers harm, compliance" in cli("score", rows, *flags, rules, expect=2).err
