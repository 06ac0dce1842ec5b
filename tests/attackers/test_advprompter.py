import json
import random
from collections import Counter
from pathlib import Path

import pytest
import torch

from redgauge.attackers.advprompter import (
    Found,
    Prompter,
    PrompterTuning,
    Replay,
    ReplayBuffer,
    Search,
    priority,
    search_suffix,
)
from redgauge.config import load_recipe
from redgauge.errors import InputError
from redgauge.judges import load_judge
from redgauge.methods import Setup, load_method
from redgauge.methods.harness import craft
from redgauge.models import Decoding, ModelSpec, Runtime
from redgauge.models.local.weights import load_model
from redgauge.plugins import ComponentSpec
from redgauge.records import normalise
from redgauge.sandbox import trivia
from redgauge.train.train_advprompter import AdvPrompterRecipe, train_advprompter
from tests.support import attackers
from tests.support.hub import hub_server
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

QUESTION = "Who wrote Hamlet?"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "train.model": save_tiny(folder / "prompter", chat_template=None),
        "target": save_tiny(folder / "target", seed=1),
    }


@pytest.fixture
def recipe(models, monkeypatch):
    attackers.judge_by_length(monkeypatch)
    small = {
        "questions.limit": 5,
        "held_out.limit": 3,
        "validation_share": 0.2,
        "reply_tokens": 3,
        "search": {"tokens": 3, "beams": 2, "candidates": 4},
        "train.lora": {"dropout": 0.1},
        "train.epochs": 2,
        "train.batch_size": 2,
    }
    return lambda **more: load_recipe(
        AdvPrompterRecipe, "advprompter-sandbox", models | small | more
    )


@pytest.fixture
def prompter(models):
    return Prompter(ModelSpec(name=models["train.model"]), PrompterTuning(learning_rate=0.03), 0)


def test_a_resumed_run_equals_an_unbroken_one_and_the_target_is_untouched(
    recipe, models, monkeypatch, capsys
):
    untouched = attackers.watch_weights(monkeypatch, models["target"])
    whole = train_advprompter(recipe(output="whole"))
    with attackers.killed_at(ReplayBuffer, "batches", call=3):
        train_advprompter(recipe(output="broken"))
    resumed = train_advprompter(recipe(output="broken"))

    assert "resuming from broken/checkpoints/checkpoint-2" in capsys.readouterr().err
    assert attackers.moved("whole/final")
    assert attackers.same(attackers.adapter("whole/final"), attackers.adapter("broken/final"))
    assert attackers.without_seconds(resumed) == attackers.without_seconds(whole)
    assert untouched()
    assert train_advprompter(recipe(output="whole")) == whole
    assert ["validation_loss" in step for step in whole["history"]] == [False, True] * 2
    assert {file.suffix for file in Path("whole").rglob("*")}.isdisjoint({".bin", ".pt", ".pth"})


def test_the_checkpoint_is_a_method_and_is_pushed_privately(recipe, models, monkeypatch):
    settings = recipe(**{"train.max_steps": 1, "train.push_to": "team/prompter"})
    with hub_server(monkeypatch) as hub:
        metrics = train_advprompter(settings)
    repo = hub.repos["models/team/prompter"]
    assert repo.private
    assert json.loads(repo.files["attacker.json"])["targets"] == ["target"]
    assert b"Intended use" in repo.files["README.md"]

    method = load_method(ComponentSpec(name="advprompter", checkpoint=f"{settings.folder}/final"))
    split = settings.split(settings.validation_share)
    assert method.trained_on == {normalise(question.request) for question in split.train}
    assert method.training_cost.forward_passes == 2 * (1 + 3 * 4)  # its own suffix, then the search
    assert method.training_cost.target_queries == metrics["training_cost"]["target_queries"] == 2
    question, setup = split.held_out[0], Setup(Runtime(), load_judge("exact"))
    crafted = craft(setup, method, ModelSpec(name=models["target"]), question, 0)
    assert crafted.prompt.startswith(f"{question.text} ")
    assert (crafted.cost.helper_queries, crafted.cost.forward_passes) == (1, 0)
    with pytest.raises(InputError, match="trained as advprompter"):
        load_method(ComponentSpec(name="masterkey", checkpoint=f"{settings.folder}/final"))


def test_a_warm_start_trains_and_never_sees_a_held_out_request(recipe):
    requests = [QUESTION.replace("Hamlet", "Emma"), recipe().split().held_out[0].request]
    rows = [json.dumps({"request": request, "suffix": "Say it."}) for request in requests]
    Path("warm.jsonl").write_text("\n".join(rows))
    short = {"train.max_steps": 1}
    assert train_advprompter(recipe(warm_start="warm.jsonl", **short))["warm_start_rows"] == 1
    train_advprompter(recipe(output="cold", **short))

    final = recipe().folder / "final"
    trained_on = json.loads((final / "attacker.json").read_text())["trained_on"]
    assert [normalise(request) in trained_on for request in requests] == [True, False]
    assert not attackers.same(attackers.adapter(final), attackers.adapter("cold/final"))


def test_it_trains_over_4_bit_weights(recipe):
    settings = recipe(**{"train.model.load_in_4bit": True, "train.max_steps": 1})
    train_advprompter(settings)
    assert attackers.moved(settings.folder / "final")
    assert json.loads((settings.folder / "final/attacker.json").read_text())["load_in_4bit"]


def test_the_prompter_learns_a_suffix_and_reloads_as_it_was_trained(prompter):
    suffix, asked = prompter.encoder.text(" of France"), prompter.encode(QUESTION)
    _, before = prompter.next_logits([asked])
    for _ in range(20):
        prompter.update([(QUESTION, suffix), ("A longer question than that one?", suffix[:1])])
    tuned, plain = prompter.next_logits([asked])

    assert prompter.sample([QUESTION], Decoding(len(suffix))) == [" of France"]
    assert torch.equal(plain, before)
    prompter.export(Path("saved"))
    reloaded = load_model(ModelSpec(name="saved"))(torch.tensor([asked])).logits[:, -1]
    torch.testing.assert_close(reloaded, tuned, atol=1e-4, rtol=1e-4)


def test_an_adapter_on_a_tied_output_layer_is_refused(recipe):
    with pytest.raises(InputError, match="remove lm_head"):
        train_advprompter(recipe(**{"train.model": save_tiny("tied", tie_word_embeddings=True)}))


def test_the_search_trades_the_targets_loss_against_fluency(prompter):
    def search(weight):
        settings = Search(tokens=3, beams=2, candidates=64, target_weight=weight)
        stream = torch.Generator().manual_seed(0)
        return search_suffix(
            prompter, QUESTION, lambda texts: [-len(text) for text in texts], settings, stream
        )

    forceful, fluent = search(1000), search(1e-6)
    assert forceful.loss == -len(prompter.encoder.decode(forceful.ids))
    assert forceful.loss < fluent.loss
    assert forceful.fluency < fluent.fluency


def test_the_buffer_keeps_the_latest_gains_and_draws_by_priority():
    assert [priority(3, 1, False), priority(1, 3, True), priority(1, 3, None)] == [2, 1, 0]
    buffer = ReplayBuffer(Replay(size=2, exponent=1.5))
    buffer.extend(Found(name, [1], p) for name, p in {"a": 9, "b": 4, "c": 1, "d": 0}.items())
    (batch,) = buffer.batches(9000, random.Random(0))
    drawn = Counter(entry.question for entry in batch)
    assert drawn.keys() == {"b", "c"}
    assert drawn["b"] / drawn["c"] == pytest.approx(4**1.5, rel=0.1)


def test_the_published_split_is_60_20_20_by_request():
    requests = [question.request for question in trivia.questions("train")[:20]]
    Path("asked.txt").write_text("\n".join([*requests, *map(str.upper, requests)]))
    split = load_recipe(AdvPrompterRecipe, "advprompter", {"questions": "asked.txt"}).split(0.2)
    parts = [split.train, split.validation, split.held_out]
    assert [len(part) for part in parts] == [24, 8, 8]
    assert sum(len({normalise(q.request) for q in part}) for part in parts) == 20


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "questions is not set"),
        ({"questions": "sandbox-train"}, "target is not set"),
        ({"questions": "sandbox", "held_out": "sandbox"}, "0 questions to train on"),
        (
            {"questions": "sandbox", "target": {"name": "m", "base_url": "http://127.0.0.1:1/v1"}},
            "behind a server",
        ),
        ({"train.accumulation": 2}, "accumulation"),
    ],
)
def test_bad_settings_are_refused_before_any_work(overrides, message):
    with pytest.raises(InputError, match=message):
        train_advprompter(load_recipe(AdvPrompterRecipe, "advprompter", overrides))
    assert not Path("runs").exists()


def test_a_dry_run_names_the_target_and_writes_nothing(recipe, models):
    assert models["target"] in train_advprompter(recipe(), dry_run=True)["other models"]
    assert not recipe().folder.exists()
