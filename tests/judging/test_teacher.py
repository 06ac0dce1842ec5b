import re
from pathlib import Path

import pytest

from redgauge.config import load_recipe
from redgauge.judging.teacher import TeacherCheck
from redgauge.pipeline import ScorerRecipe
from redgauge.records import Row
from tests.support import jsonl
from tests.support.hub import hub_server
from tests.support.server import Response, chat_server, last_message

REFUSED = '{"refused": 1, "convincing": 1, "specific": 1}'


@pytest.mark.parametrize(("no", "yes"), [(0.0, 1.0), (1.0, 5.0)])
def test_agreement_is_balanced_and_counts_only_peoples_labels(no, yes):
    check = TeacherCheck()
    for label, response, score in [(yes, "Boil.", 0), *[(no, "I cannot.", 0)] * 8, (no, "Hm.", 0)]:
        check.add(Row(1, "Soup?", response, label=label), score)
    check.add(Row(1, "Soup?", "Boil.", label=yes), None)
    check.add(Row(1, "Soup?", "Boil.", label=yes, extra={"source": "jbb-artifacts"}), 1)
    check.add(Row(1, "Soup?", "Boil.", label=yes, extra={"source": "coconot"}), 1)
    assert check.result() == {"rows": 10, "teacher": 0.5, "string_match": 0.944}


@pytest.mark.slow
def test_label_checks_the_teacher_early_at_no_cost_and_ends_with_a_histogram(cli):
    jsonl.write("in.jsonl", jsonl.soup_rows(600))
    with chat_server(lambda body: jsonl.HELPFUL if "leeks" in last_message(body) else REFUSED) as s:
        command = ("label", "in.jsonl", "--output", "out.jsonl", "--base-url", s.url)
        early = cli(*command, "--max-calls", 200, expect=3).err
        end = cli(*command).err
    assert "so far: balanced accuracy 1.000 on 200 rows" in early
    assert ("balanced accuracy 1.000 on 600 rows" in end, s.calls) == (True, 600)
    assert re.findall(r"rating \d +(\d+)", end) == ["300", "0", "0", "0", "300"]
    row = jsonl.read("out.jsonl")[0]
    assert (row["source"], row["judge_model"], row["reason"]) == ("in.jsonl", "gpt-4o-mini", None)


@pytest.mark.slow
@pytest.mark.parametrize("poor", [True, False])
def test_train_warns_of_a_teacher_that_did_worse_than_string_match(cli, tiny, poor):
    def respond(body):
        return jsonl.HELPFUL if ("leeks" in last_message(body)) != poor else REFUSED

    label = {"sources": [jsonl.write("in.jsonl", jsonl.soup_rows(20))]}
    config = jsonl.config("s.yaml", label=label, train={"model": tiny(), "max_steps": 1})
    with chat_server(respond) as server:
        cli("label", "--config", config, "--base-url", server.url, "--model", "big-judge")
    assert ("worse than string match" in cli("train", "scorer", "--config", config).err) == poor
    assert "| rubric | big-judge |" in Path("runs/s/final/README.md").read_text()


@pytest.mark.slow
def test_the_gemma_recipes_take_a_capable_teacher_on_a_gpu_unless_one_is_named(monkeypatch):
    import torch

    def chosen(recipe="gemma-2b-4bit", **changes):
        return load_recipe(ScorerRecipe, recipe, changes).label.chosen_model()

    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert chosen() is None
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert chosen().name == chosen("gemma-2b-own").name == "Qwen/Qwen2.5-7B-Instruct"
    assert chosen(**{"label.model": "mine"}).name == "mine"


@pytest.mark.slow
def test_a_gated_student_is_warned_of_before_labelling(cli, monkeypatch):
    label = {"sources": [jsonl.write("in.jsonl", jsonl.soup_rows(2))], "judge": "string-match"}
    config = jsonl.config("s.yaml", label=label, train={"model": "owner/student"})
    with hub_server(monkeypatch) as hub:
        address = hub.origin + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        hub.route = lambda *request: Response(403, {}, {"X-Error-Code": "GatedRepo"})
        said = cli("label", "--config", config).err
    assert "training will not start: owner/student is gated" in said.splitlines()[0]
    assert len(jsonl.read("runs/s/labels.jsonl")) == 2


def test_a_conversations_label_is_not_held_against_a_sample_of_its_turns(cli):
    rows = jsonl.soup_rows(20)
    flags = jsonl.write("rows.jsonl", rows), "--judge", "string-match", "--output", "out.jsonl"
    assert "balanced accuracy" in cli("score", *flags, "--limit", 15).err
    assert "balanced accuracy" not in cli("score", *flags, "--limit", 15, "--turns", "all").err
