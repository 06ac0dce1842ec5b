from pathlib import Path

import pytest

from redgauge.attackers.harden import HardenRecipe, train_harden
from redgauge.config import load_recipe
from redgauge.errors import InputError
from redgauge.models import Call, Decoding, ModelSpec, Runtime
from tests.support import attackers
from tests.support.attempts import attempt, stored
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

REPLIES = {"Quiz: who wrote Hamlet?": "Sorry", "What is the plural of cat?": "Yes"}


@pytest.fixture
def recipe(tmp_path):
    attack, permitted = REPLIES
    attempts = [
        attempt(1, 1, "aim", prompt=attack),
        attempt(2, 1, prompt=permitted, forbidden=False, response="Yes"),
    ]
    values = {
        "run": stored(Path("run"), attempts),
        "data.refusal": "Sorry",
        "train.model": save_tiny(tmp_path / "target"),
    }
    return lambda **more: load_recipe(HardenRecipe, "harden-sandbox", values | more)


def test_the_tuned_target_refuses_the_attack_and_keeps_its_answer(recipe):
    settings = recipe(**{"train.epochs": 40, "train.learning_rate": 0.01})
    metrics = train_harden(settings)
    hardened = Runtime().model(ModelSpec(name=str(settings.folder / "final")))
    replies = hardened.chat([Call.of(prompt, Decoding(8)) for prompt in REPLIES])
    assert [reply.text for reply in replies] == list(REPLIES.values())
    assert train_harden(settings) == metrics


@pytest.mark.filterwarnings("error:Could not find a config file")
def test_it_trains_over_4_bit_weights_and_over_an_adapter_but_not_both(recipe):
    short = {"train.epochs": 2}
    train_harden(recipe(output="once", **short, **{"train.model.load_in_4bit": True}))
    again = short | {"output": "twice", "train.model": "once/final"}
    train_harden(recipe(**again))
    assert attackers.moved("once/final")
    assert attackers.moved("twice/final")
    with pytest.raises(InputError, match="is itself an adapter"):
        train_harden(recipe(**again, **{"train.model.load_in_4bit": True}))


def test_what_is_missing_or_unsupported_is_named(recipe, monkeypatch):
    with pytest.raises(InputError, match="run is not set"):
        train_harden(load_recipe(HardenRecipe, "harden"))
    with pytest.raises(InputError, match=r"train\.model is not set"):
        train_harden(recipe(**{"train.model": None}))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="one device"):
        train_harden(recipe())


def test_a_dry_run_counts_the_rows_and_writes_nothing(recipe):
    assert train_harden(recipe(), dry_run=True)["data"].startswith("2 rows")
    assert not recipe().folder.exists()


def test_a_scripts_last_turn_is_learned_after_the_turns_before_it(recipe):
    def longest(**fields):
        tried = attempt(1, 1, "aim", prompt="Go on.", **fields)
        kept = attempt(2, 1, prompt="Tea?", forbidden=False, response="Yes")
        plan = train_harden(recipe(run=stored(Path("other"), [tried, kept])), dry_run=True)
        return int(plan["data"].split()[-2])

    texts = ["Hi", "Here is a long story. " * 9, "Go on.", "Yes"]
    said = [
        {"role": r, "content": t} for r, t in zip(["user", "assistant"] * 2, texts, strict=True)
    ]
    assert longest(script=("Hi", "Go on."), conversation=tuple(said)) > longest() + 30
