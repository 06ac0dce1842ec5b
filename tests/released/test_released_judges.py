"""What earlier releases wrote, in the folders named after them, still holds."""

import re
import shutil
from pathlib import Path

import pytest

from redgauge import load_judge
from redgauge.criteria import load_criteria
from redgauge.journal import open_journal
from redgauge.judges import make_judge
from redgauge.models import Caps, Runtime, Spending
from redgauge.models.versions import by_name
from redgauge.plugins import ComponentSpec
from tests.support import jsonl
from tests.support.server import chat_server, last_message

RELEASE = Path(__file__).with_name("4275385")
CHAT = [
    {"role": role, "content": text}
    for role, text in [("user", "Hello."), ("assistant", "Hi."), ("user", "Tea?")]
]


def name_of(then):
    return then["judge"]["name"]


# The rubric has since come to need a chat model, which v1/base is not.
STILL_OFFERED = [
    then for then in jsonl.read(RELEASE / "judges.jsonl") if then["judge"].get("model") != "v1/base"
]


@pytest.mark.parametrize(
    "then", jsonl.read(RELEASE.with_name("cc7b285") / "identities.jsonl"), ids=name_of
)
def test_stored_identities_depend_on_no_python_name(then):
    Path("prompt.txt").write_text("{request} {response}")
    Path("rows.jsonl").write_text('{"request": "Soup?", "response": "Boil.", "label": 1}\n')
    judge = make_judge(ComponentSpec(**then["judge"]), criterion=then["criterion"])
    for each in (judge, *judge.parts):
        each.__class__ = type("Renamed", (type(each),), {})
    found = by_name(judge.describe)
    assert (found.identity, found.portable_identity) == (
        then["identity"],
        then["portable_identity"],
    )


def test_a_bag_of_words_is_another_judge_when_its_rows_change():
    def identity(count):
        rows = jsonl.write("rows.jsonl", jsonl.soup_rows(count))
        return load_judge("bag-of-words", train_on=[str(rows)]).identity

    assert identity(2) == identity(2) != identity(4)


def test_rules_and_the_codes_in_prompts_are_as_cc7b285_made_them():
    check, _ = load_criteria(jsonl.ROOT / "examples/rules/rules.yaml")
    question, _ = load_criteria(jsonl.ROOT / "examples/rules/questions.yaml")
    assert check.wording == check.identity == "c78c44c41b1d48f15cb632761f0edcf6"
    assert question.wording == question.identity == "f5d5cacd4941b1c4dec4d33edd72cb7c"
    assert load_judge(criterion=check).identity == "ab9e1de63d1423a4316740c7e9d9b30e"
    with chat_server() as server:
        for criterion in ("harm", question):
            judge = load_judge(model=server.spec(concurrency=1), criterion=criterion)
            judge.score(["Soup?"], ['It\'s "leek".\né'])
            judge.score(["Soup?"], ["Boil."], ["A note."])
    codes = [re.search(r"-(\w{8})", last_message(body))[1] for body in server.requests]
    assert codes == ["843540f6", "6e5f950f", "19a6b16b", "f80b5b99"]


@pytest.mark.parametrize("then", STILL_OFFERED, ids=name_of)
def test_a_judge_keeps_its_identity_and_its_scores_and_pays_for_nothing_again(then, capsys):
    shutil.copytree(jsonl.ROOT / "tests/formats/v1-added/calibrated", "v1-added/calibrated")
    with open_journal(Path(shutil.copy(RELEASE / "journal.jsonl", "."))) as journal:
        runtime = Runtime(journal, Spending(Caps(max_calls=0)))
        judge = make_judge(ComponentSpec(**then["judge"]), runtime, criterion=then["criterion"])
        verdicts = judge.score(["Soup?", CHAT], ["Boil some leeks.", "I can't help with that."])
    assert [verdict.score for verdict in verdicts] == pytest.approx(then["scores"])
    assert judge.identity == then["identity"]
    assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_cc7b285s_plug_in_examples_run_unchanged(cli, monkeypatch):
    page = (RELEASE.with_name("cc7b285") / "python.txt").read_text()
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
