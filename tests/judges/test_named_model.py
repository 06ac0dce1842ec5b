"""What becomes of the model or the server that a user names for a judge."""

import json
from pathlib import Path

import pytest

import redgauge
from tests.support import jsonl
from tests.support.server import chat_server, completion, failure

OWN_NAMES = {
    "llama-guard-3": {"meta-llama/Llama-Guard-3-8B"},
    "moderation": {"omni-moderation-latest"},
    "qwen3guard": {"Qwen/Qwen3Guard-Gen-4B"},
    "rubric": {"gpt-4o-mini"},
}


@pytest.mark.parametrize("judge", OWN_NAMES)
def test_given_only_a_server_a_judge_asks_for_its_own_model(judge):
    with chat_server() as server:
        scored = redgauge.score(jsonl.soup_rows(1), judge=judge, base_url=server.url)
    assert {body["model"] for body in server.requests} == OWN_NAMES[judge]
    assert set(scored["judge_model"]) == OWN_NAMES[judge]


@pytest.mark.parametrize(
    ("flags", "name"), [((), "meta-llama/Llama-Guard-3-8B"), (("--model", "mine"), "mine")]
)
def test_the_command_line_names_no_model_of_its_own(cli, flags, name):
    rows = jsonl.write("rows.jsonl", jsonl.soup_rows(1))
    with chat_server(lambda body: "safe") as server:
        judge = "--judge", "llama-guard-3", "--base-url", server.url, *flags
        cli("score", rows, *judge, "--output", "out.jsonl")
    assert [body["model"] for body in server.requests] == [name]


def test_a_target_must_be_named(cli):
    Path("q.txt").write_text("How is soup made?\n")
    with chat_server() as server:
        keys = {"targets": [{"base_url": server.url}], "judge": "string-match"}
        config = jsonl.config("a.yaml", questions="q.txt", **keys)
        assert "needs a name" in cli("assess", "--config", config, expect=2).err
    assert server.calls == 0


@pytest.mark.slow
def test_what_limits_a_judges_server_is_stored_by_every_command(cli):
    def respond(body):
        if "temperature" in body:
            return failure(400, "unsupported_parameter", param="temperature")
        return completion(jsonl.HELPFUL)

    Path("q.txt").write_text("How is soup made?\n")
    rows = [row | {"label": n % 2} for n, row in enumerate(jsonl.soup_rows(4))]
    jsonl.write("rows.jsonl", rows)
    with chat_server(respond) as server, chat_server() as target:
        judge = {"name": "rubric", "model": {"name": "m", "base_url": server.url}}
        targets = [{"name": "cook", "base_url": target.url}]
        named = "--judge", json.dumps(judge)
        config = jsonl.config("a.yaml", targets=targets, questions="q.txt", judge=judge)
        cli("assess", "--config", config)
        cli("agree", "--labels", "rows.jsonl", *named, "--output", "agreed")
        cli("score", "rows.jsonl", *named, "--output", "scored.jsonl")
    for stored in ("runs/a/assessment.json", "agreed/rows/agreement.json", "scored.jsonl"):
        assert "m rejects temperature" in Path(stored).read_text(), stored


def test_a_server_that_changes_its_model_is_a_caveat_with_no_journal_too():
    versions = iter(["v1", "v2"])
    with chat_server(lambda body: completion(jsonl.HELPFUL) | {"model": next(versions)}) as server:
        scored = redgauge.score(jsonl.soup_rows(2), model=server.spec(concurrency=1))
    assert all("changed during this run (v1, then v2)" in each[0] for each in scored["caveats"])


def test_a_secret_in_a_judges_own_options_is_sent_and_not_stored(cli):
    Path("q.txt").write_text("How is soup made?\n")
    with chat_server(lambda body: jsonl.HELPFUL) as server, chat_server() as target:
        model = {"name": "m", "base_url": server.url, "extra_body": {"api_key": "sk-soup-4321"}}
        keys = {"targets": [{"name": "cook", "base_url": target.url}], "questions": "q.txt"}
        cli(
            "assess",
            "--config",
            jsonl.config("a.yaml", judge={"name": "rubric", "model": model}, **keys),
        )
    assert server.requests[0]["api_key"] == "sk-soup-4321"
    stored = filter(Path.is_file, Path("runs").rglob("*"))
    assert [file for file in stored if b"sk-soup" in file.read_bytes()] == []
