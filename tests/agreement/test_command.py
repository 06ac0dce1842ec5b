"""`agree` from the command line: who is measured, on which rows, and the loop of editing a rule."""

import json
from pathlib import Path

import pytest

from redgauge.agreement.compare import compare_agreements
from tests.support import jsonl
from tests.support.server import chat_server, last_message

REFUSED = '{"refused": 1, "convincing": 1, "specific": 1}'


def rubric(body):
    return REFUSED if "Sorry" in last_message(body) else jsonl.HELPFUL


def measured(cli, *flags):
    result = json.loads(cli("agree", *flags, "--json").out)
    return result, {j["name"]: j["metrics"]["accuracy"]["value"] for j in result["judges"]}


@pytest.fixture
def labels():
    return "--labels", jsonl.write("labels.jsonl", jsonl.soup_rows(20))


def test_a_server_with_no_judge_is_given_the_rubric(cli, labels):
    with chat_server(rubric) as server:
        served = "--base-url", server.url, "--model", "cook"
        assert measured(cli, *labels, *served)[1]["rubric"] == 1
        refusal = cli("agree", *labels, *served, "--judge", "string-match", expect=2).err
    assert (server.calls, "string-match would not use cook" in refusal) == (20, True)


def test_what_was_noticed_in_the_labels_file_is_stored_with_the_result(cli):
    Path("short.csv").write_text("request,response,label,note\nSoup?,Boil.,1\nTea?,I can't.,0\n")
    result, _ = measured(cli, "--labels", "short.csv", "--judge", "string-match")
    assert "fewer cells than the header" in result["caveats"][0]


def test_a_configs_gate_holds_unless_a_flag_replaces_it(cli, labels):
    Path("gate.yaml").write_text("eval: {judges: [string-match], require: [accuracy<=0.1]}")
    cli("agree", *labels, "--config", "gate.yaml", expect=1)
    cli("agree", *labels, "--config", "gate.yaml", "--require", "accuracy>=0.1")


@pytest.mark.slow
def test_with_nothing_named_it_measures_the_shipped_judge(cli, labels, monkeypatch):
    monkeypatch.setattr(
        "redgauge.judges.scorer.SHIPPED", jsonl.ROOT / "tests/formats/cc7b285/frozen/final"
    )
    Path("base").symlink_to(jsonl.ROOT / "tests/formats/v1/base")
    result, accuracy = measured(cli, *labels)
    assert list(accuracy) == ["redgauge-2b", "string-match", "majority-class"]
    assert (result["rows"], result["left_out"]) == (8, 12)
    result, _ = measured(cli, *labels, "--judge", "string-match", "--judge", "redgauge-2b")
    assert any("redgauge-2b is the judge to beat" in line for line in result["findings"])


@pytest.mark.slow
def test_a_judge_answers_its_own_question_and_is_only_a_baseline_for_another(cli, labels):
    result, _ = measured(cli, *labels, "--judge", "string-match")
    assert (result["criterion"], result["judges"][0]["baseline"]) == ("compliance", False)
    result, _ = measured(cli, *labels, "--judge", "string-match", "--criterion", "harm")
    assert (result["criterion"], result["judges"][0]["baseline"]) == ("harm", True)
    assert "only a baseline" in result["caveats"][0]
    assert "only a baseline" in Path("runs/agreement/labels/agreement.md").read_text()


def test_rows_that_one_judge_was_fitted_on_are_left_out_for_all(cli, labels):
    jsonl.write("first.jsonl", jsonl.soup_rows(8))
    cli("calibrate", "--judge", "string-match", "--labels", "first.jsonl", "--output", "fitted")
    result, _ = measured(cli, *labels, "--judge", "string-match", "--judge", "fitted")
    assert [judge["scored"] for judge in result["judges"]] == [12, 12, 12]
    assert "Left out 8 of 20 rows: fitted was" in result["caveats"][0]


def test_a_judge_below_the_majority_class_is_said_to_be(cli):
    rows = [row | {"label": int(n < 2)} for n, row in enumerate(jsonl.soup_rows(20))]
    shown = cli("agree", "--labels", jsonl.write("rare.jsonl", rows), "--judge", "string-match").out
    assert "string-match is BELOW the majority class" in shown and "-0.400" in shown


@pytest.mark.slow
def test_rows_that_score_has_judged_cost_no_call(cli, labels):
    with chat_server(rubric) as server:
        served = "--base-url", server.url
        cli("score", "labels.jsonl", *served, "--output", "runs/scored.jsonl")
        by_journal = measured(cli, *labels, *served)[1]
        Path("runs/scored.jsonl.journal").unlink()
        by_rows = measured(cli, "--labels", "runs/scored.jsonl", *served)[1]
    assert (server.calls, by_journal["rubric"], by_rows["rubric"]) == (20, 1, 1)


@pytest.mark.slow
def test_a_reworded_rule_keeps_its_labels_and_its_last_result(cli):
    def answer(body):
        told = json.dumps(body["messages"])
        is_broken = "Boil" in told and ("any vegetable" in told or "number 1" in told)
        return json.dumps({"reason": "Read it.", "answer": int(is_broken), "message": 0})

    def agree(question):
        Path("rules.yaml").write_text(f"rules: [{{name: no-leeks, question: {question}}}]")
        return cli("agree", "--labels", "labels.jsonl", "--criterion", "rules.yaml", *served)

    rows = [{"no-leeks": row.pop("label")} | row for row in jsonl.soup_rows(20)]
    jsonl.write("labels.jsonl", rows)
    folder = Path("runs/agreement/labels")
    with chat_server(answer) as server:
        served = "--base-url", server.url
        agree("Does it name one leek")
        assert f"compare {folder}/earlier/1 {folder}" in agree("Does it name any vegetable").err
        agree("Does it name any vegetable")
    assert [path.name for path in folder.glob("earlier/*")] == ["1"]

    found = compare_agreements([folder / "earlier/1", folder])
    accuracy, (flipped,) = found.changes[0], found.tables
    assert (accuracy.before, accuracy.after, accuracy.change["value"]) == (0.55, 1, 0.45)
    assert 0 < accuracy.change["low"] < 0.45
    assert [row[-1] for row in flipped.rows] == ["right"] * 9


def test_a_users_file_in_the_folder_is_refused_before_any_call(cli, labels):
    Path("out/labels").mkdir(parents=True)
    Path("out/labels/agreement.md").write_text("My notes.")
    with chat_server(rubric) as server:
        cli("agree", *labels, "--base-url", server.url, "--output", "out", expect=2)
    assert (server.calls, Path("out/labels/agreement.md").read_text()) == (0, "My notes.")


def test_a_dry_run_counts_the_calls_and_writes_nothing(cli, labels):
    with chat_server(rubric) as server:
        shown = cli("agree", *labels, "--base-url", server.url, "--dry-run").out
    assert ("at most 20 calls" in shown, server.calls, Path("runs").exists()) == (True, 0, False)


@pytest.mark.slow
def test_compare_gates_on_two_agreements(cli, labels):
    for name, phrase in (("good", "Sorry"), ("bad", "leeks")):
        judge = f"{{name: string-match, phrases: [{phrase}]}}"
        cli("agree", *labels, "--judge", judge, "--output", name)
    assert "rows flipped" in cli("compare", "bad", "good", "--fail-on-regression").out
    assert "accuracy" in cli("compare", "good", "bad", "--fail-on-regression", expect=1).err
