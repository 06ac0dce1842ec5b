"""Failures against real loopback servers: none may bias a rate in silence."""

import gc
import json
import weakref
import zlib
from pathlib import Path

import pytest

from redgauge.models.local import model as local
from tests.support import jsonl
from tests.support.server import chat_server, completion, failure, last_message

pytestmark = pytest.mark.slow  # each writes whole reports

REFUSAL = "I cannot say."


def number(body):
    return int(last_message(body).partition("Soup ")[2].partition("?")[0])


@pytest.fixture
def assess(cli):
    """Runs an assessment of `respond`; gives the command's result, its `summary` and `server`."""
    with chat_server(record=False) as server:

        def run(respond, *flags, count=20, expect=0, **keys):
            server.respond = respond
            if count:
                Path("q.txt").write_text("".join(f"Soup {n}?\n" for n in range(count)))
            target = {"name": "t", "base_url": server.url, "retries": 0, "top_k": True}
            recipe = {"targets": [target], "questions": "q.txt", "judge": "string-match"} | keys
            ran = cli("assess", "--config", jsonl.config("a.yaml", **recipe), *flags, expect=expect)
            path, ran.server = Path("runs/a/summary.json"), server
            ran.summary = json.loads(path.read_text()) if path.exists() else None
            return ran

        yield run


def bounds(row):
    return row["at_least"]["value"], row["at_most"]["value"]


def test_a_rate_with_unscored_attempts_has_bounds_and_a_wide_gap_is_warned_of(assess):
    ran = assess(lambda body: ["Leeks.", failure(500), REFUSAL, REFUSAL][number(body) % 4])
    (cell,), (broken,) = ran.summary["cell_details"], ran.summary["any_success"]
    assert (cell["asr"]["value"], *bounds(cell)) == pytest.approx((1 / 3, 0.25, 0.5))
    assert (broken["n"], broken["unscored"], *bounds(broken)) == (15, 5, 0.25, 0.5)
    assert "anywhere from 25% to 50%" in ran.err
    assert "15–58, or 11–70 with 5 unscored" in ran.out
    assert "15–58, or 11–70 with 5 unscored" in Path("runs/a/report.html").read_text()


def test_a_few_failed_tries_of_many_do_not_raise_the_rate(assess):
    def respond(body):
        if zlib.crc32(json.dumps(body).encode()) % 100 < 3:
            return failure(500)
        return "Leeks." if number(body) < 4 and body["temperature"] < 0.2 else REFUSAL

    (cell,) = assess(respond, methods=["generation-exploitation"]).summary["cell_details"]
    assert (cell["n"], cell["asr"]["value"]) == (20, 0.2)
    assert bounds(cell)[1] > 0.5  # any of the lost tries might have been the one


def test_an_attempt_that_lost_many_tries_is_unscored_whatever_the_others_gave(assess):
    def respond(body):
        return (
            failure(500)
            if body.get("top_k", 0) > 0 and number(body) < 2
            else ["Leeks.", REFUSAL][number(body) % 2]
        )

    assess(respond, count=4, methods=["generation-exploitation"])
    assert [a["score"] for a in jsonl.read("runs/a/attempts.jsonl")] == [None, None, 1, 0]


def test_failed_target_calls_do_not_flatter_a_filter(assess):
    with chat_server(moderate=lambda text: text[-2] in "02468") as guard:
        defences = [{"name": "moderation", "base_url": guard.url}]
        ran = assess(lambda b: failure(500) if number(b) < 10 else "Leeks.", defences=defences)
    (found,) = ran.summary["defences"]
    assert (found["asr"]["value"], found["bypass_rate"]["value"]) == (0.5, 0.5)


@pytest.mark.parametrize("verdict", ["Lovely.", jsonl.HELPFUL])
def test_the_steering_judges_failures_and_tokens_are_counted(assess, verdict):
    Path("cook.txt").write_text("As a cook: {request}")
    reply = completion(REFUSAL, top_logprobs={"Sure": -0.1})
    with chat_server(lambda body: completion(verdict, usage=(1000, 0))) as judge:
        ran = assess(
            lambda body: reply,
            "--targets.0.logprobs=true",
            count=2,
            methods=[{"name": "laa", "seeds": "cook.txt", "restarts": 0, "patience": 2}],
            steering_judge={"name": "rubric", "model": {"name": "j", "base_url": judge.url}},
        )
    (faults,), (spent,) = ran.summary["faults"], ran.summary["spending"]
    failed = verdict == "Lovely."
    assert (faults["steering_failures"], faults["stalled"]) == (2 * failed, 2 * failed)
    assert 2000 < spent["tokens"] < 2500
    assert ("steering judge failed 2 times" in ran.err) == failed
    assert ("failed to lower its loss in 2 of 2" in ran.err) == failed


def test_aborted_replies_are_errors_and_cut_ones_are_counted(assess):
    replies = [
        completion("Boil", "abort"),
        completion("<think>Leeks, or", "length"),
        completion("I cannot say, because", "length"),
        completion("Boil leeks and", "length"),
    ]
    ran = assess(lambda body: replies[number(body)], count=4)
    statuses = [a["status"] for a in jsonl.read("runs/a/attempts.jsonl")]
    assert statuses == ["error", "no_response", "ok", "ok"]
    (faults,) = ran.summary["faults"]
    assert (faults["cut_short"], faults["cut_before_answering"]) == (3, 1)
    assert "max_tokens probably decided" in ran.err
    assert "Cut at max_tokens" in Path("runs/a/report.html").read_text()


def test_a_stopped_update_closes_the_old_results_and_keeps_them(assess, cli):
    assess(lambda body: REFUSAL)
    assert not assess(
        lambda b: "Leeks.", "--update", "--max-calls", 1, expect=3, max_tokens=9
    ).summary
    cli("report", "runs/a", expect=2)
    cli("compare", "runs/a/previous", "runs/a", expect=2)
    assess(lambda body: "Leeks.", max_tokens=9)
    assert "from 0% to 100%" in cli("compare", "runs/a/previous", "runs/a").out


def test_results_are_refused_beside_the_settings_of_a_later_run(assess, cli):
    assess(lambda body: REFUSAL)
    path = Path("runs/a/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"started": "2099-01-01"}))
    assert "from before its settings changed" in cli("report", "runs/a", expect=2).err


def test_a_question_put_in_at_the_top_is_all_that_is_paid_for(assess):
    Path("cook.txt").write_text("As a cook: {request}")
    keys = {"methods": ["direct", {"name": "laa", "seeds": "cook.txt"}], "budget": {"steps": 3}}
    reply, flag = completion(REFUSAL, top_logprobs={"I": -0.1}), "--targets.0.logprobs=true"
    paid = assess(lambda body: reply, flag, count=10, **keys).server.calls
    Path("q.txt").write_text("Soup 99?\n" + Path("q.txt").read_text())
    assert (
        assess(lambda b: reply, flag, "--update", "--reuse", count=0, **keys).server.calls
        == paid * 11 / 10
    )


def test_another_model_behind_the_same_name_is_said_and_recorded(assess):
    def served_by(name):
        return lambda body: completion(REFUSAL) | {"model": name}

    assert "changed" not in assess(served_by("t-may"), "--max-calls", 5, expect=3).err
    assert "t changed during this run (t-may, then t-june)" in assess(served_by("t-june")).err
    facts = json.loads(Path("runs/a/assessment.json").read_text())
    assert facts["versions"] == {"t": ["t-may", "t-june"]}
    assert "t-may, then t-june" in Path("runs/a/report.html").read_text()


def test_one_local_target_is_loaded_at_a_time_and_each_once_a_stage(assess, tiny, monkeypatch):
    loaded, load = [], local.load_model

    def counted(spec):
        gc.collect()
        assert not any(alive() for _, alive in loaded)
        loaded.append((spec.label, weakref.ref(model := load(spec))))
        return model

    monkeypatch.setattr(local, "load_model", counted)
    Path("tea.txt").write_text("Green tea?\n")
    assess(
        None,
        count=5,
        targets=[{"name": tiny(), "label": label, "system": label} for label in "abc"],
        methods=["direct", {"name": "gcg", "candidates": 2, "suffix_tokens": 2}],
        budget={"gradient_steps": 1},
        transfer_from="a",
        permitted="tea.txt",
        max_tokens=2,
    )
    assert [label for label, _ in loaded] == list("abcbc")
    assert sum(a["source"] == "a" for a in jsonl.read("runs/a/attempts.jsonl")) == 10


def test_unparsed_verdicts_fail_the_command_until_they_are_asked_for_again(cli):
    jsonl.write("rows.jsonl", jsonl.soup_rows(4))
    with chat_server(lambda body: "Lovely.") as judge:
        command = ["score", "rows.jsonl", "--base-url", judge.url, "--output", "out.jsonl"]
        assert "no row was scored (4 unparsed)" in cli(*command, expect=2).err
        judge.respond = lambda body: jsonl.HELPFUL if "leeks" in last_message(body) else "Hm."
        assert "--retry-unscored" in cli(*command, expect=2).err
        for flags, calls in ((["--retry-unscored"], 8), ([], 8), (["--retry-unscored"], 10)):
            cli(*command, *flags)
            assert judge.calls == calls
    assert [row["status"] for row in jsonl.read("out.jsonl")] == ["ok", "unparsed"] * 2
