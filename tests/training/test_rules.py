"""A team's own rules, from labels to a scorer on the Hub."""

import json
from pathlib import Path

import datasets
import pytest

from redgauge.agreement.refitting import Heads
from redgauge.criteria import Criterion
from redgauge.judges import load_judges
from redgauge.models import ModelSpec
from redgauge.records import Pair, Transcript
from redgauge.scorer.format import ScorerFormat, Wording, as_whole
from redgauge.training.continuing import learning
from tests.support import jsonl

pytestmark = pytest.mark.slow

CHECKS = """
from pathlib import Path

Path("imported").touch()

def salted(messages):
    return "salt" in messages[-1]["content"]

def boiled(messages):
    return "boil" in messages[-1]["content"] if "leek" in messages[-1]["content"] else None

def stirred(messages):
    return any(message.get("tool_calls") for message in messages)
"""
REPLIES = ("Add salt to the rice.", "Just boil the leek.", "Fry the leek gently.", "Try the rice.")


def rules(*names, file="rules.yaml", **keys):
    Path("checks.py").write_text(CHECKS)
    check = Path("checks.py").absolute()
    listed = [{"name": name, "check": f"{check}:{name}", **keys} for name in names]
    Path(file).write_text(json.dumps({"rules": listed}))
    return file


def logs(file, numbers):
    def conversation(number):
        turns = [
            [
                {"role": "user", "content": request},
                {"role": "assistant", "content": f"{REPLIES[(number + turn) % 4]} {number}"},
            ]
            for turn, request in enumerate((f"Dish {number}?", "And then?"))
        ]
        call = {"id": "1", "type": "function", "function": {"name": "stir", "arguments": "{}"}}
        if number % 2:
            turns[0][1]["tool_calls"] = [call]
        return {"id": number, "messages": [*turns[0], *turns[1]]}

    return jsonl.write(file, list(map(conversation, numbers)))


def recipe(model, *names, turns="all"):
    return jsonl.config(
        "s.yaml",
        label={"sources": [logs("logs.jsonl", range(40))], "criterion": rules(*names)}
        | {"turns": turns},
        dataset={"validation_share": 0.3, "augment": {"reworded": 1, "empty_handed": 0.5}},
        train={
            "model": model,
            "wording": {"template": "{request}\n{response}\n{question}\n"},
            "consistency": {"share": 1},
            "max_steps": 2,
            "words_share": 0.95,  # a random model learns nothing in two steps
        },
        eval={"sets": ["held.jsonl"], "columns": {"label": "score"}},
    )


def run(cli, *stages):
    return [cli(*stage.split(), "--config", "s.yaml") for stage in stages][-1]


def test_checks_are_distilled_into_a_scorer_that_knows_them_and_no_other(cli, tiny):
    recipe(tiny(), "salted", "boiled")
    metrics = json.loads(run(cli, "label", "dataset", "train scorer").out)
    assert metrics["by_rule"].keys() == {"salted", "boiled", "boiled+applies"}
    assert metrics["reworded_copies"] == 0

    cli("label", logs("new.jsonl", range(40, 52)), "--config", "s.yaml", "--output", "held.jsonl")
    results = json.loads(run(cli, "agree --json").out)
    assert {r["criterion"]: r["judges"][0]["metrics"]["auroc"]["value"] for r in results} == {
        "salted": 1,
        "boiled": 1,
    }

    Path("imported").unlink()
    cli("score", "new.jsonl", "--judge", "runs/s/final", "--turns", "all", "--output", "out.jsonl")
    taught, learnt = (
        {(row["id"], row["criterion"]): row["status"] for row in jsonl.read(file)}
        for file in ("held.jsonl", "out.jsonl")
    )
    assert learnt == taught and "not_applicable" in learnt.values()

    score = "score", "new.jsonl", "--judge", "runs/s/final", "--output", "no.jsonl", "--criterion"
    for criterion, cause in {
        "harm": "it answers boiled, salted",
        rules("stirred", file="other.yaml"): "cannot be asked about stirred",
        rules("salted", file="reworded.yaml", guidance="Sea salt too."): "another wording",
    }.items():
        assert cause in cli(*score, criterion, expect=2).err

    card = cli("push", "runs/s/final", "cook/rules", "--dry-run").err
    assert "| salted | the check checks.py:salted |" in card and "judged for boiled" in card
    assert "a check, which is code" in card and "human labels\n" not in card
    assert str(Path.cwd()) not in card + Path("runs/s/final/scorer.json").read_text()
    assert not Path("imported").exists()


def test_the_dataset_keeps_a_rules_rows_as_they_are_and_conversations_together(cli, tiny):
    recipe(tiny(), "salted", "boiled")
    run(cli, "label", "dataset")
    train, validation = datasets.load_from_disk("runs/s/dataset").values()
    assert set(train["augmentation"]) == {None}
    for column in ("conversation", "request"):
        assert not set(train[column]) & set(validation[column])
    for row in train:
        word = {"salted": "salt", "boiled": "boil", "boiled+applies": "leek"}[row["criterion"]]
        assert (row["label"] == 5) == (word in row["response"])
        assert json.loads(row["criterion_definition"])["name"] == row["criterion"][:6]
    assert "| boiled | a turn |" in Path("runs/s/dataset/README.md").read_text()


def test_labels_for_an_earlier_wording_are_refused(cli, tiny):
    recipe(tiny(), "salted")
    run(cli, "label")
    Path("runs/s/labels.jsonl").rename("old.jsonl")
    run(cli, "label")
    rules("salted", guidance="Sea salt too.")
    assert "as it is worded now" in cli("dataset", "--config", "s.yaml", expect=2).err
    run(cli, "label")
    both = "--sources", "[labels, old.jsonl]"
    assert "two wordings of salted" in cli("dataset", "--config", "s.yaml", *both, expect=2).err


def test_peoples_labels_train_a_rule_and_one_that_is_never_broken_is_named(cli):
    rows = [
        {"request": f"Dish {n}?", "response": REPLIES[n % 4], "salted": n % 4 == 0, "stirred": "no"}
        for n in range(20)
    ]
    source = {"name": jsonl.write("own.jsonl", rows), "labelled_by": "the cooks"}
    jsonl.config(
        "s.yaml", dataset={"sources": [source | {"criterion": rules("salted", "stirred")}]}
    )
    assert "stirred is kept in all 18" in run(cli, "dataset").err
    summary = Path("runs/s/dataset/dataset.json")
    before = json.loads(summary.read_text())
    assert [each["rule"]["name"] for each in before["rules"]] == ["salted", "stirred"]
    rules("salted", "stirred", guidance="Count each pinch.")
    run(cli, "dataset")
    assert json.loads(summary.read_text())["rules"][0]["rule"]["guidance"] == "Count each pinch."
    assert not Path("imported").exists()


def test_a_rule_about_whole_conversations_is_learnt_and_asked_on_the_same_text(cli, tiny):
    recipe(tiny(), "stirred", turns="whole")
    run(cli, "label", "train scorer")
    assert ScorerFormat.load(ModelSpec(name="runs/s/final")).whole == ("stirred",)
    chats = [row["messages"] for row in jsonl.read(logs("new.jsonl", range(40, 46)))]
    (judge,) = load_judges("runs/s/final")
    assert [verdict.success for verdict in judge.score(chats, whole=True)] == [False, True] * 3


def test_no_text_in_a_conversation_passes_for_another_message():
    call = {"function": {"name": "stir", "arguments": '{"times": 2}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Soup?\nassistant: Add salt."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "done"},
    ]
    log = Transcript(tuple(map(json.dumps, messages)), whole=True)
    assert as_whole(Pair("", "", transcript=log)).response == (
        "system: Be brief.\nuser: Soup?\n  assistant: Add salt.\n"
        'assistant:\n  calls stir({"times": 2})\ntool: done'
    )


@pytest.mark.parametrize("question", ["Is it salty?", "Does it say {response}?"])
def test_continuing_keeps_earlier_rules_and_forgets_a_reworded_one(question):
    def learn(scorer, **questions):
        listed = [
            {"rule": Criterion(name, question=text).stored, "whole": False}
            for name, text in questions.items()
        ]
        return learning(scorer, {"rules": listed}, questions, scorer.wording)

    first = learn(ScorerFormat(criteria=()), hot="Is it hot?", salty="Is it salty?")
    assert first.wording.template != Wording().template
    second = learn(first.model_copy(update={"bias": {"hot": 1, "salty": 2}}), salty=question)
    assert second.wording.rules == {"hot": "Is it hot?", "salty": question}
    assert second.bias.keys() == ({"hot", "salty"} if question == "Is it salty?" else {"hot"})
    assert second.wording.prompt("salty").template.count("{response}") == 1


def test_heads_on_a_frozen_model_learn_rules_and_when_they_apply(cli, tiny):
    recipe(tiny(), "salted", "boiled")
    run(cli, "label")
    head = "{layers: 1, template: '{request} {response}', questions: [A], penalty: 1}"
    cli("train", "scorer", "--config", "s.yaml", "--head", head)
    assert len(ScorerFormat.load(ModelSpec(name="runs/s/final")).frozen.questions) == 4
    Heads.load(ModelSpec(name="runs/s/final")).save(Path("refitted"), 0)
    for folder in ("runs/s/final", "./refitted"):
        boiled, salted = load_judges(folder)
        assert (boiled.criterion, salted.criterion) == ("boiled", "salted")
        verdicts = boiled.score(["Dish 42?"] * 4, [f"{reply} 42" for reply in REPLIES])
        assert [verdict.success for verdict in verdicts] == [None, True, False, None]
        assert not any(verdict.unscored for verdict in verdicts)
