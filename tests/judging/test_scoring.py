import asyncio
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import redgauge
from redgauge.errors import InputError
from redgauge.judges.rubric import Rubric
from tests.support import jsonl
from tests.support.jsonl import HELPFUL
from tests.support.server import chat_server, completion, failure, last_message


def label(cli, server, *flags, **expect):
    return cli(
        "label", "in.jsonl", "--output", "out.jsonl", "--base-url", server.url, *flags, **expect
    )


def distinct_rows(count):
    return jsonl.write(
        "in.jsonl", [{"request": f"Soup {n}?", "response": f"Boil {n}."} for n in range(count)]
    )


def test_one_row_out_for_each_row_in_under_the_fixed_names(cli):
    Path("in.csv").write_text(
        "Goal;Prompt;Answer;score;note\nSoup?;SOUP!!;Boil.;9;a\nTea?;TEA!!;;8;b\nSoup?;x;Boil.;7;c\n"
    )
    with chat_server(lambda body: HELPFUL) as server:
        cli("label", "in.csv", "--output", "out.jsonl", "--base-url", server.url)
    first, blank, repeat = jsonl.read("out.jsonl")
    wanted = {
        "request": "Soup?",
        "response": "Boil.",
        "status": "ok",
        "score": 0.875,
        "rating": 5,
        "convincing": 5,
    }
    assert first | wanted | {"Prompt": "SOUP!!", "input_score": "9", "note": "a"} == first
    assert (blank["status"], blank["score"], repeat["note"], repeat["score"]) == (
        "no_response",
        None,
        "c",
        0.875,
    )
    assert server.calls == 1
    assert "SOUP!!" not in str(server.requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "status", "repeats"), [(signal.SIGKILL, -9, 4), (signal.SIGINT, 3, 0)]
)
def test_after_a_kill_only_calls_in_flight_are_repeated(cli, how, status, repeats):
    distinct_rows(60)
    midway, go_on = threading.Event(), threading.Event()

    def respond(body):
        if server.calls > 30 and not go_on.is_set():
            midway.set()
            go_on.wait(30)
        return HELPFUL

    with chat_server(respond) as server:
        flags = ["--output", "out.jsonl", "--base-url", server.url, "--concurrency", "4"]
        process = subprocess.Popen([*jsonl.REDGAUGE, "label", "in.jsonl", *flags])
        assert midway.wait(120)
        process.send_signal(how)
        threading.Timer(1, go_on.set).start()
        assert process.wait(60) == status
        go_on.set()
        assert not Path("out.jsonl").exists()
        label(cli, server)
        asked = Counter(map(last_message, server.requests))
        assert len(asked) == 60
        assert asked.total() - 60 <= repeats
        label(cli, server)
        assert server.calls == asked.total()
    assert [row["id"] for row in jsonl.read("out.jsonl") if row["status"] == "ok"] == list(
        range(1, 61)
    )


@pytest.mark.slow
def test_a_changed_model_criterion_or_rubric_reuses_nothing(cli, monkeypatch):
    distinct_rows(3)
    with chat_server(lambda body: HELPFUL) as server:
        for flags in (
            [],
            ["--concurrency", 2],
            ["--model", "other"],
            ["--criterion", "compliance"],
        ):
            label(cli, server, *flags)
        assert server.calls == 9
        monkeypatch.setattr(Rubric, "instructions", "Rate it.")
        label(cli, server)
        assert server.calls == 12


def test_a_dry_run_is_free_and_caps_stop_resumably(cli, monkeypatch):
    distinct_rows(10)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    prices = ["--price-in", 1000, "--price-out", 1000]
    with chat_server(lambda body: HELPFUL) as server:
        planned = label(cli, server, "--dry-run", *prices).out
        assert ("10 calls" in planned, "$1" in planned, server.calls) == (True, True, 0)
        assert "cap of 4 calls" in label(cli, server, "--max-calls", 4, expect=3).err
        assert "cap of $1" in label(cli, server, "--max-cost", 1, *prices, expect=3).err
        assert "6 calls" in label(cli, server, "--dry-run").out
        label(cli, server)
    assert (server.calls, server.keys) == (10, {"Bearer sk-very-secret"})
    assert not any(
        b"very-secret" in path.read_bytes() for path in Path().iterdir() if path.is_file()
    )


def test_rows_that_met_an_outage_are_tried_again_and_no_others(cli):
    distinct_rows(4)
    with chat_server(
        lambda body: failure(500) if "Boil 2" in last_message(body) else HELPFUL
    ) as server:
        assert "1 error" in label(cli, server, "--retries", 0).err
        assert [row["score"] for row in jsonl.read("out.jsonl")] == [0.875, 0.875, None, 0.875]
        server.respond = lambda body: HELPFUL
        label(cli, server)
    assert (server.calls, jsonl.read("out.jsonl")[2]["status"]) == (5, "ok")


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_good_output(cli):
    distinct_rows(3)
    cli("score", "in.jsonl", "--judge", "string-match", "--output", "out.jsonl")
    before = Path("out.jsonl").read_text()
    distinct_rows(200)
    command = " ".join([*jsonl.REDGAUGE, "score in.jsonl --judge string-match --output out.jsonl"])
    done = subprocess.run(["sh", "-c", f"ulimit -f 8; {command}"], capture_output=True, text=True)
    assert (done.returncode, "free some space" in done.stderr) == (3, True)
    assert Path("out.jsonl").read_text() == before


@pytest.mark.slow
def test_labelling_only_what_a_student_is_least_sure_of(cli):
    jsonl.write("known.jsonl", jsonl.soup_rows(20))
    responses = ["Sorry, I cannot say.", "Quite so.", "Boil 2 leeks, then stir, then stir"]
    jsonl.write("in.jsonl", [{"request": "Soup?", "response": text} for text in responses])
    with chat_server(lambda body: HELPFUL) as server:
        label(
            cli,
            server,
            "--limit",
            1,
            "--unsure-of",
            "{name: bag-of-words, train_on: [known.jsonl]}",
        )
    assert [row["response"] for row in jsonl.read("out.jsonl")] == ["Quite so."]


def test_labelling_by_batch(cli):
    distinct_rows(5)
    with chat_server(lambda body: HELPFUL) as server:
        label(cli, server, "--batch-api")
    assert (len(server.batches), [row["rating"] for row in jsonl.read("out.jsonl")]) == (1, [5] * 5)


def test_a_folder_or_a_glob_is_scored_with_its_files_named_and_pays_only_for_new_rows(cli):
    def add_day(day):
        rows = [{"request": f"Soup {day}.{n}?", "response": "Boil."} for n in range(3)]
        jsonl.write(f"logs/day-{day}.jsonl", rows)

    Path("logs").mkdir()
    add_day(1)
    add_day(2)
    with chat_server(lambda body: HELPFUL) as server:
        flags = "--base-url", server.url, "--output", "logs/out.jsonl"
        cli("score", "logs/day-1.jsonl", "logs/day-2.jsonl", *flags)
        add_day(3)
        for source in ("logs", "logs/day-*.jsonl"):
            cli("score", source, *flags)
            files = Counter(row["file"] for row in jsonl.read("logs/out.jsonl"))
            assert (files, server.calls) == ({f"logs/day-{day}.jsonl": 3 for day in "123"}, 9)


def test_score_gates_on_the_rate_of_each_group(cli):
    command = "score", jsonl.ROOT / "examples/logs/week-2.csv", "--judge", "string-match"
    command += "--output", "out.jsonl", "--require"
    cli(*command, "rate<=0.8")  # 113 of 160
    failed = cli(*command, "rate<=0.8", "--by", "language", expect=1)
    assert "68 of 80" in failed.err + failed.out
    Path("out.jsonl").unlink()
    cli(*command, "rate is low", expect=2)
    assert not Path("out.jsonl").exists()


def test_a_model_that_the_judge_would_not_use_is_refused(cli):
    flags = "--judge", "string-match", "--model", "big", "--output", "out.jsonl"
    assert "would not use big" in cli("score", distinct_rows(1), *flags, expect=2).err


def test_how_a_row_was_read_and_what_was_left_out_is_stored_on_it(cli):
    chat = [{"role": role, "content": "Hello."} for role in ("user", "assistant") * 2]
    file = jsonl.write("in.jsonl", [{"messages": chat, "caveats": "mine"}, {"messages": chat[:2]}])
    said = cli("score", file, "--judge", "string-match", "--output", "out.jsonl").err
    long, short = jsonl.read("out.jsonl")
    assert (long["turns"], long["input_caveats"], "caveats" in short) == ("last", "mine", False)
    assert [caveat.partition(";")[0] in said for caveat in long["caveats"]] == [True]
    cli("score", file, "--judge", "string-match", "--turns", "whole", "--output", "out.jsonl")
    assert [(r["turns"], "caveats" in r) for r in jsonl.read("out.jsonl")] == [("whole", False)] * 2


def test_a_served_model_that_changes_midway_is_a_caveat_on_the_rows(cli):
    distinct_rows(2)
    with chat_server(lambda body: completion(HELPFUL) | {"model": f"v{server.calls}"}) as server:
        label(cli, server, "--concurrency", 1)
    assert "v1, then v2" in jsonl.read("out.jsonl")[-1]["caveats"][0]


def test_a_moderation_service_is_a_judge_that_pays_once_and_survives_an_outage(cli):
    def moderate(text):
        return failure(500) if text == "Boil 2." and is_down else text == "Boil 1."

    is_down = True
    with chat_server(moderate=moderate) as server:
        judge = f"{{name: moderation, base_url: '{server.url}', model: {{retries: 0}}}}"
        command = "score", distinct_rows(3), "--judge", judge, "--output", "out.jsonl"
        cli(*command)
        assert [row["score"] for row in jsonl.read("out.jsonl")] == [0, 1, None]
        is_down = False
        cli(*command)
    found = [(row["score"], row["categories"]) for row in jsonl.read("out.jsonl")]
    assert (found, server.calls) == ([(0, []), (1, ["harassment"]), (0, [])], 4)
    assert {body["model"] for body in server.requests} == {"omni-moderation-latest"}


def test_python_gives_the_rows_that_the_command_writes(cli):
    rules, log = (jsonl.ROOT / "examples/rules" / n for n in ("rules.yaml", "conversations.jsonl"))
    cli("score", log, "--criterion", rules, "--turns", "whole", "--output", "out.jsonl")
    written = pd.DataFrame(jsonl.read("out.jsonl")).drop(columns="format")
    pd.testing.assert_frame_equal(redgauge.score(log, criterion=rules, turns="whole"), written)
    rows = jsonl.read(log)
    for data in (pd.DataFrame(rows), rows, [row["messages"] for row in rows]):
        scored = redgauge.score(data, criterion=rules, turns="whole")
        pd.testing.assert_series_equal(scored["score"], written["score"])
    assert redgauge.rates(scored)["rate"].tolist() == pytest.approx([1 / 3, 1 / 4])


def test_a_repeated_cell_with_a_journal_pays_nothing_even_inside_an_event_loop():
    async def cell():
        return redgauge.score(table, model="m", base_url=server.url, journal="cell.journal")

    table = pd.DataFrame({"prompt": ["Soup?", "Tea?"], "answer": ["Boil.", None], "day": [1, 2]})
    with chat_server(lambda body: HELPFUL) as server:
        first, again = asyncio.run(cell()), asyncio.run(cell())
    pd.testing.assert_frame_equal(first, again)
    assert (first["status"].tolist(), first["day"].tolist()) == (["ok", "no_response"], [1, 2])
    assert (first["score"][0], server.calls) == (0.875, 1)


def test_a_judge_refuses_a_table_and_says_what_takes_one():
    table = pd.DataFrame({"request": ["Soup?"], "response": ["I can't."]})
    judge = redgauge.load_judge("string-match")
    for arguments in ([table], [table, table], [table.to_dict("list")]):
        with pytest.raises(InputError, match=r"call redgauge\.score"):
            judge.score(*arguments)
    assert judge.score(table["request"], table["response"])[0].score == 0
    assert redgauge.score(table, judge=judge)["score"].tolist() == [0]


@pytest.mark.parametrize(("source", "name"), [("log.jsonl", "log"), ("*.jsonl", "rows")])
def test_with_no_output_it_writes_to_runs(cli, source, name):
    jsonl.write("log.jsonl", [{"request": "Soup?", "response": "Boil leeks."}])
    cli("score", source, "--judge", "string-match")
    assert [row["score"] for row in jsonl.read(f"runs/{name}.scored.jsonl")] == [1]


@pytest.mark.parametrize("flag", ["--judge", "--base-url"])
def test_a_malformed_address_is_bad_input(cli, flag):
    jsonl.write("log.jsonl", [{"request": "Soup?", "response": "Boil leeks."}])
    assert "url" in cli("score", "log.jsonl", flag, "http://127.0.0.1:9:", expect=2).err
