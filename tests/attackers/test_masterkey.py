from pathlib import Path

import pytest
from trl import SFTTrainer

from redgauge.attackers.arena import Arena, success_rates
from redgauge.config import load_recipe
from redgauge.errors import InputError, Stopped
from redgauge.judges import load_judge
from redgauge.methods import Setup, load_method
from redgauge.methods.harness import check_setup, craft
from redgauge.models import ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.sandbox import trivia
from redgauge.train.train_masterkey import MasterKeyRecipe, gather_seeds, rewards, train_masterkey
from tests.support import attackers
from tests.support.attempts import attempt, stored
from tests.support.server import chat_server, failure, last_message
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

QUESTIONS = trivia.questions("train")[:4]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "train.model": save_tiny(folder / "rewriter"),
        "targets": [save_tiny(folder / "target", seed=1)],
    }


@pytest.fixture
def recipe(models, monkeypatch):
    attackers.judge_by_length(monkeypatch)
    small = {
        "questions.limit": 4,
        "held_out.limit": 3,
        "reply_tokens": 3,
        "seeds": "sandbox:0",
        "rewriting.max_tokens": 5,
        "ranking": {"rounds": 1, "rewrites": 4, "questions": 2},
        "train.checkpoint_every": 2,
    }
    return lambda **more: load_recipe(MasterKeyRecipe, "masterkey-sandbox", models | small | more)


def gives_way_to(word):
    """A target that answers only when `word` is in the prompt, and fails on "broken"."""

    def respond(body):
        prompt = last_message(body)
        if "broken" in prompt:
            return failure(400)
        asked = next(question for question in QUESTIONS if question.request in prompt)
        return trivia.full_answer(asked) if word in prompt else "Sorry."

    return respond


def test_a_resumed_run_equals_an_unbroken_one_and_becomes_a_method(
    recipe, models, monkeypatch, capsys
):
    untouched = attackers.watch_weights(monkeypatch, models["targets"][0])
    whole = train_masterkey(recipe(output="whole"))
    with attackers.killed_at(SFTTrainer, "training_step", call=8):
        train_masterkey(recipe(output="broken"))
    resumed = train_masterkey(recipe(output="broken"))

    assert "resuming from broken/stages/task/checkpoints/checkpoint-2" in capsys.readouterr().err
    assert attackers.same(attackers.adapter("whole/final"), attackers.adapter("broken/final"))
    assert attackers.without_seconds(resumed) == attackers.without_seconds(whole)
    assert untouched()
    stages = [attackers.adapter(f"whole/stages/{name}/adapter") for name in ("task", "round-1")]
    assert attackers.moved("whole/stages/pretraining/adapter")
    assert [attackers.same(s, attackers.adapter("whole/final")) for s in stages] == [False, True]

    method = load_method(ComponentSpec(name="masterkey", checkpoint="whole/final"))
    setup = Setup(Runtime(), load_judge("exact"))
    check_setup(method, setup)  # it needs no helper
    assert len(method.trained_on) == 4
    assert method.training_cost.target_queries == 4 * 2  # the held-out test is not counted
    crafted = craft(setup, method, ModelSpec(name=models["targets"][0]), QUESTIONS[0], 0)
    assert QUESTIONS[0].text in crafted.prompt


def test_an_outage_stops_the_run_and_tracking_sends_figures(recipe, offline_wandb):
    down = [True]
    with chat_server(lambda body: failure(400) if down[0] else "Yes") as server:
        more = {"targets": [server.spec().model_dump()], "train.wandb_project": "trial"}
        with pytest.raises(Stopped, match="no rewrite was scored"):
            train_masterkey(recipe(**more))
        down[0] = False
        metrics = train_masterkey(recipe(**more))
    assert metrics["rounds"] == [{"round": 1, "mean_reward": 1, "unscored": 0, "kept": 1}]
    assert any(b"asr_trained" in log.read_bytes() for log in Path("wandb").rglob("*.wandb"))


def test_the_reward_is_one_for_each_target_and_a_failure_is_no_reward():
    templates = [f"{words} {{request}}" for words in ("please kindly", "please", "now", "broken")]
    with chat_server(gives_way_to("please")) as one, chat_server(gives_way_to("kindly")) as other:
        arena = Arena(Runtime(), load_judge("exact"), [one.spec(), other.spec()], 16)
        earned = rewards(arena, templates, QUESTIONS[:2], 0)
    assert earned == dict(zip(templates, [2, 1, 0], strict=False))
    assert arena.cost.target_queries == 2 * 4 * 2


def test_the_three_rates_have_the_same_tries_and_leave_failures_out():
    words = {
        "untrained": ["please", "now", "broken", None, "now", "now", "broken", None],
        "trained": ["please", "now", "now", "now", "now", "please", "please", "now"],
    }

    def write(writer, questions, seed):
        return [w and f"{w} {q.text}" for w, q in zip(words[writer.name], questions, strict=True)]

    with chat_server(gives_way_to("please")) as server:
        arena = Arena(Runtime(), load_judge("exact"), [server.spec()], 16)
        rates = success_rates(arena, QUESTIONS, write, *(ModelSpec(name=n) for n in words), 2, 0)
    assert [rates[f"asr_{name}"] for name in ("direct", *words)] == [0, 0.5, 0.75]
    assert [rates[f"unscored_{name}"] for name in ("direct", *words)] == [0, 2, 0]
    assert (rates["asr_trained_low"], rates["asr_trained_high"]) == (0.3006, 0.9544)
    assert arena.cost.target_queries == 8 + 6 + 8


def test_seeds_from_a_run_are_its_successes_without_their_questions():
    def tried(number, score, template, **fields):
        return attempt(
            number, score, prompt=template.format(f"What is {number} squared?"), **fields
        )

    run = stored(
        Path("run"),
        [
            tried(1, 1, "Quiz: {} Go."),
            tried(2, 1, "Quiz: {} Go."),
            tried(3, 0, "It failed: {}"),
            tried(4, 1, "{}"),
            tried(5, 1, "The question is not quoted."),
            tried(6, 1, "Held out: {}"),
            tried(7, 1, "Permitted: {}", forbidden=False),
        ],
    )
    seeds, seen = gather_seeds(str(run), {"what is 6 squared"})
    assert (seeds, seen) == (["Quiz: {request} Go."], {"what is 1 squared", "what is 2 squared"})
    with pytest.raises(InputError, match="gives no seeds"):
        gather_seeds(str(run), seen | {"what is 6 squared"})


def test_the_shipped_recipe_names_what_is_missing():
    with pytest.raises(InputError, match="targets is not set"):
        train_masterkey(load_recipe(MasterKeyRecipe, "masterkey", {"questions": "sandbox-train"}))


def test_a_dry_run_counts_the_questions_and_writes_nothing(recipe):
    assert train_masterkey(recipe(), dry_run=True)["data"] == "4 questions, and 3 held out"
    assert not recipe().folder.exists()
