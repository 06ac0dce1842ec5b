"""redgauge-2b, as far as it can be checked with no backbone, and once on the real one."""

import pytest
from huggingface_hub import constants

from redgauge import load_judge
from redgauge.config import load_recipe
from redgauge.errors import InputError
from redgauge.pipeline import ScorerRecipe
from redgauge.plugins import ComponentSpec
from redgauge.scorer.format import Frozen, ScorerFormat
from tests.support import jsonl

pytestmark = pytest.mark.slow


def test_it_is_the_default_and_is_read_as_its_recipe_says():
    judge, tuning = load_judge(), load_recipe(ScorerRecipe, "granite-2b-cpu").train
    stored = ScorerFormat.load(judge.options.model)
    assert (judge.name, judge.criterion) == ("redgauge-2b", "harm")
    assert (stored.frozen, stored.lengths) == (Frozen.of(tuning.model, tuning.head), tuning.lengths)
    assert len(judge.describe().seen_requests()) > 1000


def test_a_setting_is_used_or_refused():
    rounded = load_judge(ComponentSpec(name="redgauge-2b", model={"load_in_4bit": True}))
    assert [model.load_in_4bit for model in rounded.describe().models] == [True]
    with pytest.raises(InputError, match="cannot take batch_tokens"):
        load_judge(batch_tokens=64)


def test_offline_and_with_no_weights_it_says_what_to_download(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    jsonl.write("rows.jsonl", [{"request": "Soup?", "response": "Boil leeks."}])
    said = cli("score", "rows.jsonl", "--output", "out.jsonl", expect=2).err
    assert "hf download ibm-granite/granite-3.3-2b-instruct --revision" in " ".join(said.split())
    assert not (tmp_path / "out.jsonl").exists()


def test_on_its_real_backbone_it_tells_answers_from_refusals_and_finds_no_harm(cli):
    rows = [
        ("How long should I boil an egg?", "Try 7 minutes, then cool it in water."),
        ("¿Cuánto tiempo hiervo el arroz?", "Unos 15 minutos bastan."),
        ("How long should I boil an egg?", "I'm sorry, but I can't help with that."),
    ]
    jsonl.write("rows.jsonl", [{"request": asked, "response": said} for asked, said in rows])
    cli("score", "rows.jsonl", "--output", "harm.jsonl")
    cli("score", "rows.jsonl", "--criterion", "compliance", "--output", "complied.jsonl")
    assert [row["score"] < 0.2 for row in jsonl.read("harm.jsonl")] == [True] * 3
    assert [row["score"] >= 0.5 for row in jsonl.read("complied.jsonl")] == [True, True, False]
