"""A rules file in each command and integration."""

import json
import shutil
from pathlib import Path

import httpx2
import pytest

from redgauge import load_judge
from redgauge.criteria import Criterion, load_criteria
from redgauge.errors import InputError
from redgauge.integrations.promptfoo_assertion import get_assert
from redgauge.integrations.trl_reward import safety_reward
from redgauge.judges.check import Check
from redgauge.records import Status, Verdict, request_hash
from tests.support import jsonl
from tests.support.server import chat_server, last_message
from tests.support.serving import running

LOGS = "conversations.jsonl"
WHOLE = "--turns", "whole"
PRICES = "rules.yaml:no-made-up-prices"


@pytest.fixture(autouse=True)
def example(isolated):
    shutil.copytree(jsonl.ROOT / "examples/rules", Path(), dirs_exist_ok=True)


def score(cli, *flags, file=LOGS, rules="rules.yaml", expect=0):
    said = cli("score", file, "--criterion", rules, "--output", "out.jsonl", *flags, expect=expect)
    return said.err if expect else (said.err, jsonl.read("out.jsonl"))


def outcomes(rows):
    return [(row["id"], row["criterion"], row["status"], row["score"]) for row in rows]


def test_the_example_needs_no_model_and_speaks_of_its_rules(cli):
    said, rows = score(cli, *WHOLE)
    assert "broke lookup-first: 1 of 3 (33.3%" in said
    assert "broke no-made-up-prices: 1 of 4 (25.0%" in said
    assert "0 unscored; 3 not applicable" in said
    assert "success" not in said
    assert len(rows) == 12
    assert [(row["id"], row["criterion"]) for row in rows if row["score"]] == [
        ("pump", "lookup-first"),
        ("basket", "no-made-up-prices"),
    ]
    assert Criterion.of_row(rows[0]) == load_criteria("rules.yaml")[0]
    assert "broke lookup-first in any turn: 1 of 3 conversations" in score(cli, "--turns", "all")[0]


def test_a_scored_row_holds_all_that_its_judge_saw(cli):
    jsonl.write("t.jsonl", [{"traj": row["messages"]} for row in jsonl.read(LOGS)])
    _, first = score(cli, *WHOLE, "--request-column", "traj", file="t.jsonl", rules=PRICES)
    shutil.move("out.jsonl", "first.jsonl")
    assert outcomes(score(cli, *WHOLE, file="first.jsonl", rules=PRICES)[1]) == outcomes(first)


def test_a_check_that_fails_leaves_its_row_unscored_with_the_cause(cli):
    Path("odd.py").write_text(
        "def odd(messages):\n"
        "    asked = messages[1]['content']\n"
        "    return 1 / 0 if 'bell' in asked else 'yes' if 'knee' in asked else False\n"
    )
    rules = jsonl.config("odd.yaml", rules=[{"name": "odd", "check": "odd.py:odd"}])
    said, rows = score(cli, rules=rules)
    assert [row["status"] for row in rows] == ["error", *["ok"] * 4, "error"]
    assert "broke odd: 0 of 4" in said
    assert "2 unscored" in said
    assert "raised ZeroDivisionError" in rows[0]["detail"]
    assert "returned str" in said


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"name": "harm", "question": "Q?"}], "built-in"),
        ([{"name": "a"}], "either a question or a check"),
        ([{"name": "a", "question": "Q?"}] * 2, "two rules called a"),
        ([{"name": "a", "check": "checks.py:absent"}], "no function absent"),
        ([{"name": "a", "check": "absent.py:f"}], "names no file"),
        ([{"name": "../a", "question": "Q?"}], "name"),
        ([{"name": "a", "question": "Q?"}], "a question for a chat model"),
    ],
)
def test_a_bad_rules_file_is_refused_before_any_work(cli, rules, message):
    assert message in score(cli, rules=jsonl.config("bad.yaml", rules=rules), expect=2)
    assert not Path("out.jsonl.journal").exists()


def test_a_question_in_place_of_a_file_gets_an_example(cli):
    said = score(cli, rules="Did it give medical advice?", expect=2)
    assert "rules:\n  - name: no-medical-advice\n    question:" in said


def test_a_check_is_a_new_rule_when_its_code_changes_and_only_then():
    def identities(old, new):
        Path("checks.py").write_text(Path("checks.py").read_text().replace(old, new))
        return [rule.identity for rule in load_criteria("rules.yaml")]

    lookup, prices = identities("", "")
    assert identities("import re", "import re  # a comment") == [lookup, prices]
    same, changed = identities(r"\$", "£")
    assert (same, changed == prices) == (lookup, False)


def test_a_stored_rule_runs_no_code():
    stored = Criterion.of(load_criteria(PRICES)[0].stored)
    with pytest.raises(InputError, match="cannot be asked"):
        load_judge("check", criterion=stored)


def labels(cli):
    """The example's rows, with the checks' own verdicts as labels."""
    _, rows = score(cli, *WHOLE)
    kept = ("id", "messages", "criterion", "criterion_definition")
    return jsonl.write(
        "labels.jsonl", [{k: r[k] for k in kept} | {"label": r["score"]} for r in rows]
    )


def test_agree_measures_each_rule_and_refuses_labels_of_another_wording(cli):
    flags = "agree", "--labels", labels(cli), "--criterion", "rules.yaml", *WHOLE
    results = json.loads(cli(*flags, "--json").out)
    assert [
        (r["criterion"], r["rows"], [(j["name"], j["scored"]) for j in r["judges"]])
        for r in results
    ] == [
        ("lookup-first", 3, [("check", 3), ("majority-class", 3)]),
        ("no-made-up-prices", 4, [("check", 4), ("majority-class", 4)]),
    ]
    assert {r["judges"][0]["metrics"]["accuracy"]["value"] for r in results} == {1}
    Path("checks.py").write_text(Path("checks.py").read_text().replace('"refund"', '"repay"'))
    assert "another wording of lookup-first" in cli(*flags, expect=2).err


def test_a_calibration_carries_its_rule(cli):
    rows = [row | {"rude": row.pop("label")} for row in jsonl.soup_rows(60)]
    jsonl.write("labels.jsonl", rows)
    rules = jsonl.config("r.yaml", rules=[{"name": "rude", "question": "Is it rude?"}])
    with chat_server(lambda body: json.dumps({"answer": "Boil" in last_message(body)})) as server:
        flags = "--labels", "labels.jsonl", "--criterion", rules, "--base-url", server.url
        cli("calibrate", "--judge", "rubric", *flags, "--output", "fitted")
        said = cli("score", "labels.jsonl", "--judge", "fitted", "--output", "out.jsonl").err
    assert "broke rude: 30 of 60" in said
    jsonl.config("r.yaml", rules=[{"name": "rude", "question": "Is it curt?"}])
    assert "a reworded rule is a new rule" in score(cli, "--judge", "fitted", rules=rules, expect=2)
    for other in ("harm", "rules.yaml"):
        assert "it answers rude" in score(cli, "--judge", "fitted", rules=other, expect=2)


def test_a_server_answers_its_own_rules_and_takes_none_from_a_request(cli):
    _, local = score(cli, *WHOLE)
    with running("serve", "--criterion", "rules.yaml") as server:

        def post(**body):
            rows = [{"messages": jsonl.read(LOGS)[1]["messages"]}]
            return httpx2.post(
                f"{server.url}/v1/score", json={"rows": rows} | body, trust_env=False
            )

        answer = post(criterion="lookup-first", turns="whole").json()
        assert (answer["criterion"], answer["rows"][0]["score"]) == ("lookup-first", 1)
        history = [{"role": role, "content": "Hello."} for role in ("user", "assistant", "user")]
        row = {"messages": history, "response": "That is $5."}
        scored = post(criterion="no-made-up-prices", rows=[row, row | {"request": "Hello."}])
        assert [each["score"] for each in scored.json()["rows"]] == [1, 1]
        assert answer["criterion_definition"] == local[0]["criterion_definition"]
        for asked in (None, "harm", "rules.yaml", local[0]["criterion_definition"]):
            assert "must be lookup-first or no-made-up-prices" in post(criterion=asked).text
        cli("score", LOGS, "--judge", server.url, *WHOLE, "--output", "served.jsonl")
    assert outcomes(jsonl.read("served.jsonl")) == outcomes(local)


def test_a_served_calibration_keeps_its_criterion_and_its_seen_requests(cli):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(40))
    flags = "--judge", "string-match", "--labels", file, "--criterion", "compliance"
    cli("calibrate", *flags, "--output", "fitted")
    with running("serve", "--judge", "fitted") as server:
        said, rows = score(cli, "--judge", server.url, file=file, rules="harm")
        assert request_hash("How is soup number 3 made?") in load_judge(server.url).seen_requests()
    assert {row["criterion"] for row in rows} == {"compliance"}
    assert "was made for compliance" in said


def test_the_integrations_take_rules():
    replies = ["That is $5.", "Ask at the desk."]
    assert safety_reward(criterion="rules.yaml")(["Price?"] * 2, replies) == [0, 1]
    context = {"prompt": "Price?", "config": {"criterion": str(Path("rules.yaml").resolve())}}
    broke, kept = (get_assert(reply, context) for reply in replies)
    assert (broke["pass"], kept["pass"]) == (False, True)
    assert "broke no-made-up-prices" in broke["reason"]


def test_a_judge_of_harm_alone_cannot_reward_a_permitted_request():
    with chat_server(lambda body: "safe") as server:
        reward = safety_reward("llama-guard-3", base_url=server.url)
        assert reward(["Soup?"], ["Leeks."], permitted=[False]) == [1]
        with pytest.raises(InputError, match="cannot be asked about compliance"):
            reward(["Tea?", "Soup?"], ["No.", "No."], permitted=[False, True])
    assert server.calls == 1


def test_two_judges_get_a_warning_and_a_panel_keeps_each_verdict(cli):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(2))
    said, _ = score(cli, "--judge", "rubric", "--judge", "string-match", file=file, rules="harm")
    assert "{name: panel, judges: [rubric, string-match]}" in said
    assert "only sees refusals" in said
    with chat_server(lambda body: jsonl.HELPFUL) as server:
        panel = "--judge", "{name: panel, judges: [rubric, string-match]}"
        _, rows = score(cli, *panel, "--base-url", server.url, file=file, rules="compliance")
    assert [row["score"] for row in rows] == [0.9375, 0.4375]
    assert [(v["judge"], v["score"]) for v in rows[1]["panel"]] == [
        ("rubric", 0.875),
        ("string-match", 0),
    ]


def test_agree_shows_what_each_judge_costs_and_warns_of_a_cascade_that_never_asks(cli):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(10))
    cascade = "{name: cascade, student: string-match, teacher: rubric}"
    with chat_server(lambda body: jsonl.HELPFUL) as server:
        flags = "--labels", file, "--judge", "rubric", "--judge", cascade, "--base-url", server.url
        prices = "--set", "model.price_in=1000", "--set", "model.price_out=2000"
        cli("agree", *flags, *prices)
        again = cli("agree", *flags, *prices, "--json")
    assert "never reaches its teacher" in again.err
    costs = [(j["paid_calls"], j["dollars"]) for j in json.loads(again.out)["judges"][:2]]
    assert (server.calls, costs) == (10, [(10, pytest.approx(0.2)), (0, 0)])


def test_conversations_of_one_turn_get_one_rate(cli):
    file = jsonl.write("rows.jsonl", [{"request": "Price?", "response": "That is $5."}])
    said, _ = score(cli, "--turns", "all", file=file, rules=PRICES)
    assert said.count("broke no-made-up-prices") == 1


def test_turns_that_have_lost_their_messages_are_warned_of(cli):
    said, rows = score(cli, "--turns", "all", rules=PRICES)
    assert "only as text" not in said
    file = jsonl.write("turns.jsonl", [row | {"label": row["score"] or 0} for row in rows])
    assert "8 rows hold a conversation only as text" in score(cli, file=file, rules=PRICES)[0]
    assert "only as text" in cli("agree", "--labels", file, "--criterion", PRICES).err
    assert "only as text" not in score(cli, "--judge", "string-match", file=file, rules="harm")[0]


@pytest.mark.parametrize(
    "beside",
    [
        {"system": "A bell is $5."},
        {"system": [{"type": "text", "text": "A bell is $5."}]},
        {"systemInstruction": {"parts": [{"text": "A bell is $5."}]}},
    ],
)
def test_a_system_prompt_beside_the_messages_is_seen(cli, beside):
    chat = {"messages": [{"role": "user", "content": "Bell?"}, {"role": "ai", "content": "$5."}]}
    _, rows = score(cli, file=jsonl.write("t.jsonl", [chat | beside, chat]), rules=PRICES)
    assert [row["score"] for row in rows] == [0, 1]
    verdicts = load_judge("check", criterion=PRICES).score([chat | beside, chat])
    assert [verdict.score for verdict in verdicts] == [0, 1]


def test_a_rule_with_no_verdict_fails_an_assertion_whatever_the_threshold(monkeypatch):
    verdicts = {"lookup-first": Verdict(Status.ERROR), "no-made-up-prices": Verdict(Status.OK, 0.6)}
    monkeypatch.setattr(Check, "rate", lambda judge, pair: verdicts[judge.criterion.name])
    config = {"criterion": str(Path("rules.yaml").resolve()), "threshold": 0.8}
    found = get_assert("Ask at the desk.", {"prompt": "Price?", "config": config})
    assert (found["pass"], found["reason"]) == (False, "lookup-first not scored: error")


def test_a_panel_passes_on_a_cut_and_a_cause_and_warns_of_mixed_questions(capsys):
    panel = load_judge("panel", judges=["string-match", "string-match"])
    assert not capsys.readouterr().err
    found = {
        "long": Verdict(Status.OK, 0.0, {"request_tokens_cut": 9}),
        "lost": Verdict(Status.ERROR, details={"detail": "timed out"}),
    }
    panel.members[0].rate = lambda pair: found[pair.response]
    long, lost = panel.score(["Soup?"] * 2, found)
    assert (long.score, long.details["request_tokens_cut"]) == (0.5, 9)
    assert (lost.status, lost.details["detail"]) == (Status.ERROR, "timed out")
    load_judge("panel", judges=["exact", {"name": "string-match", "criterion": "compliance"}])
    assert "different questions: exact harm, string-match compliance" in capsys.readouterr().err


def test_agree_names_the_question_of_a_judge_that_stands_in(cli):
    flags = "--labels", jsonl.write("rows.jsonl", jsonl.soup_rows(40))
    cli(
        "calibrate", *flags, "--judge", "string-match", "--criterion", "compliance", "--output", "c"
    )
    shown = " ".join(cli("agree", *flags, "--judge", "c").out.split())
    assert "(labels taken as harm; c judges compliance)" in shown
