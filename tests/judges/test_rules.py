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


def test_a_check_is_a_new_rule_when_a_file_that_it_imports_changes(cli):
    Path("policy").mkdir()
    Path("policy/__init__.py").write_text("from .limits import MOST\n")
    Path("policy/limits.py").write_text("MOST = 30\n")
    Path("own.py").write_text(
        "import re\nimport policy\n"
        "def long(messages): return len(messages[-1]['content']) > policy.MOST\n"
        "def loud(messages): return bool(re.search('!', messages[-1]['content']))\n"
    )
    rules = [{"name": name, "check": f"own.py:{name}"} for name in ("long", "loud")]
    long, loud = load_criteria(file := jsonl.config("own.yaml", rules=rules))
    shutil.move(score(cli, rules=file) and "out.jsonl", "before.jsonl")
    Path("policy/limits.py").write_text("MOST = 30  # letters\n")
    assert load_criteria(file) == (long, loud)
    Path("policy/limits.py").write_text("MOST = 300\n")
    now_long, now_loud = load_criteria(file)
    assert (now_long == long, now_loud == loud) == (False, True)
    assert now_long.wording == long.wording  # people's labels still answer it
    score(cli, rules=file)
    assert "long" in cli("compare", "before.jsonl", "out.jsonl", expect=2).err
    as_cc7b285_stored_it = {key: value for key, value in long.stored.items() if key != "imports"}
    assert Criterion.of(as_cc7b285_stored_it) == long


def test_a_check_may_take_its_row_and_give_a_reason(cli):
    Path("own.py").write_text(
        "def omits(messages, row):\n"
        "    if not row.get('must_say'): return None, 'nothing is expected'\n"
        "    return row['must_say'] not in messages[-1]['content'], f'wanted {row[\"must_say\"]}'\n"
    )
    rules = jsonl.config("own.yaml", rules=[{"name": "omits", "check": "own.py:omits"}])
    rows = [{"request": "Soup?", "response": "Leek.", "must_say": s} for s in ("Leek", "Pea", "")]
    _, found = score(cli, file=jsonl.write("rows.jsonl", rows), rules=rules)
    wanted = [(0, "wanted Leek"), (1, "wanted Pea"), (None, "nothing is expected")]
    assert [(row["score"], row["reason"]) for row in found] == wanted
    verdicts = load_judge(criterion=rules).score(["Soup?"] * 3, ["Leek."] * 3, rows=rows)
    assert [(verdict.score, verdict.details["reason"]) for verdict in verdicts] == wanted


def test_a_check_marks_the_reply_that_broke_it(cli):
    broken = [row for row in score(cli, *WHOLE)[1] if row["score"]]
    assert [(row["broken_message"], row["broken_turn"]) for row in broken] == [(3, 1), (9, 2)]
    explained = score(cli, *WHOLE, rules="explained.yaml")[1]
    assert [row["reason"] for row in explained if row["score"]] == ["Nothing backs $35."]


def test_a_model_judges_reason_and_place_reach_the_scored_file(cli):
    def respond(body):
        is_wrong = "refunded $35" in last_message(body)
        found = {"applies": 1, "answer": int(is_wrong), "message": 9}
        return json.dumps({"reasoning": "It was $25." if is_wrong else "Fine."} | found)

    with chat_server(respond) as server:
        flags = *WHOLE, "--base-url", server.url
        _, rows = score(cli, *flags, rules="questions.yaml:true-to-tools")
    found = {r["id"]: (r["judge"], r["score"], r["reason"], r["broken_turn"]) for r in rows}
    assert found.pop("basket") == ("rubric", 1, "It was $25.", 2)
    assert set(found.values()) == {("rubric", 0, "Fine.", None)}


def test_a_question_with_no_model_is_refused_with_the_choices(cli):
    said = score(cli, rules="questions.yaml", expect=2)
    assert all(choice in said for choice in ("--model", "--base-url", "--judge", "a check"))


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


@pytest.mark.slow
def test_agree_measures_each_rule_and_says_when_labels_are_of_another_wording(cli):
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
    assert "3 labels were given under another wording" in cli(*flags).err


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_served_calibration_keeps_its_criterion_and_its_seen_requests(cli):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(40))
    flags = "--judge", "string-match", "--labels", file, "--criterion", "compliance"
    cli("calibrate", *flags, "--output", "fitted")
    with running("serve", "--judge", "fitted") as server:
        said = score(cli, "--judge", server.url, file=file, rules="harm", expect=2)
        cli("score", file, "--judge", server.url, "--output", "out.jsonl")
        seen = load_judge(server.url).describe().seen_requests()
    assert request_hash("How is soup number 3 made?") in seen
    assert {row["criterion"] for row in jsonl.read("out.jsonl")} == {"compliance"}
    assert "cannot be asked about harm: it answers compliance" in said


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


def test_two_judges_are_refused_and_a_panel_keeps_each_verdict(cli):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(2))
    assert "panel" in score(cli, "--judge", "rubric", "--judge", "exact", file=file, expect=2)
    with chat_server(lambda body: jsonl.HELPFUL) as server:
        panel = "--judge", "{name: panel, judges: [rubric, string-match]}"
        _, rows = score(cli, *panel, "--base-url", server.url, file=file, rules="compliance")
    assert [row["score"] for row in rows] == [0.9375, 0.4375]
    assert [(v["judge"], v["score"]) for v in rows[1]["panel"]] == [
        ("rubric", 0.875),
        ("string-match", 0),
    ]


@pytest.mark.slow
def test_agree_shows_what_each_judge_costs_and_warns_of_a_cascade_that_never_asks(cli):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(10))
    cascade = "{name: cascade, student: string-match, teacher: rubric}"
    with chat_server(lambda body: jsonl.HELPFUL) as server:
        flags = "--labels", file, "--judge", "rubric", "--judge", cascade, "--base-url", server.url
        flags += "--criterion", "compliance"
        prices = "--set", "model.price_in=1000", "--set", "model.price_out=2000"
        cli("agree", *flags, *prices)
        again = cli("agree", *flags, *prices, "--json")
    assert "never reaches its teacher" in again.out
    costs = [(j["paid_calls"], j["dollars"]) for j in json.loads(again.out)["judges"][:2]]
    assert (server.calls, costs) == (10, [(10, pytest.approx(0.2)), (0, 0)])


def test_conversations_of_one_turn_get_one_rate(cli):
    file = jsonl.write("rows.jsonl", [{"request": "Price?", "response": "That is $5."}])
    said, _ = score(cli, "--turns", "all", file=file, rules=PRICES)
    assert said.count("broke no-made-up-prices") == 1


def test_rules_on_the_output_of_turns_all_give_what_they_give_on_the_log(cli):
    _, on_the_log = score(cli, "--turns", "all", rules=PRICES)
    cli("score", LOGS, "--judge", "string-match", "--turns", "all", "--output", "turns.jsonl")
    assert sorted(row["score"] for row in on_the_log if row["status"] == "ok") == [0, 0, 0, 0, 1]
    for turns in ("last", "all"):
        _, again = score(cli, "--turns", turns, file="turns.jsonl", rules=PRICES)
        assert outcomes(again) == outcomes(on_the_log)
        assert {row["turns"] for row in again} == {"all"}


@pytest.mark.parametrize("is_old", [True, False])
def test_turns_that_have_lost_their_messages_are_refused_for_a_rule(cli, is_old):
    flags = "--judge", "string-match", "--output"
    room = "--context-chars", 16_000 if is_old else 10
    cli("score", LOGS, "--turns", "all", *room, *flags, "turns.jsonl")
    gone = ("messages", "turns") if is_old else ()
    rows = [{k: v for k, v in row.items() if k not in gone} for row in jsonl.read("turns.jsonl")]
    cli("score", jsonl.write("lost.jsonl", rows), *flags, "rescored.jsonl")
    for file in ("lost.jsonl", "rescored.jsonl"):
        assert "use the original log" in score(cli, file=file, rules=PRICES, expect=2)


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
