import pkgutil
from pathlib import Path

import pytest

from redgauge.assess.recipe import AssessmentRecipe
from redgauge.cli.training import RECIPES
from redgauge.config import (
    find_recipe,
    load_recipe,
    parse_yaml,
    read_recipe,
    shipped_recipes,
    validate,
)
from redgauge.defences import DEFENCES
from redgauge.errors import InputError
from redgauge.judges import JUDGES
from redgauge.methods import METHODS
from redgauge.pipeline import ScorerRecipe
from tests.support.jsonl import ROOT


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_is_valid_down_to_its_components(name):
    path = shipped_recipes()[name]
    recipe = load_recipe(pkgutil.resolve_name(RECIPES[read_recipe(path)["kind"]]), name)
    assert recipe.folder == Path("runs", name)
    assert any(line.startswith("#   ") for line in path.read_text().splitlines()[:5]), (
        "no launch command"
    )
    grid = getattr(recipe, "collect", recipe)
    used = [(METHODS, spec) for spec in getattr(grid, "methods", [])]
    used += [(DEFENCES, spec) for spec in getattr(recipe, "defences", [])]
    used += [(JUDGES, recipe.judge)] if recipe.kind == "assessment" and recipe.judge else []
    for registry, spec in used:
        validate(registry.get(spec.name).Options, spec.options, spec.name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", list((ROOT / "configs/launchers").glob("*.yaml")), ids=lambda p: p.stem
)
def test_accelerate_reads_each_launcher_config(path):
    from accelerate.commands.config.config_args import load_config_from_file

    assert (load_config_from_file(str(path)).num_processes > 1) == (path.stem != "one-gpu")


def test_overrides_beat_the_file_and_the_file_beats_what_it_extends():
    Path("mine.yaml").write_text("extends: gemma-2b\ntrain: {lora: {rank: 4}, epochs: 2}")
    changes = {"train.epochs": 3, "train.model.load_in_4bit": True, "dataset.sources.1.max_rows": 9}
    recipe = load_recipe(ScorerRecipe, "mine.yaml", changes)
    train = recipe.train
    assert (train.lora.rank, train.lora.alpha, train.epochs, recipe.name) == (4, 32, 3, "mine")
    assert (train.model.name, train.model.load_in_4bit) == ("google/gemma-2b", True)
    assert (recipe.dataset.sources[1].name, recipe.dataset.sources[1].max_rows) == ("gptfuzz", 9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: {learning_rat: 1}", "unknown key train.learning_rat"),
        ("train: {batch_size: 0}", "train.batch_size"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: gema-2b", "did you mean gemma-2b"),
        ("kind: assessment", "needs kind scorer"),
        ("- a list", "mapping"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: !!timestamp soon", "not valid YAML"),
        ("label: {model: {name: m, base_url: 'http://me:secret@host/v1'}}", "no credentials"),
    ],
)
def test_a_bad_config_is_one_line_that_names_the_cause(text, cause):
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        load_recipe(ScorerRecipe, "mine.yaml")
    assert "\n" not in str(caught.value)
    assert "secret" not in str(caught.value)


def test_aliases_cannot_make_a_small_file_enormous():
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 40)]
    with pytest.raises(InputError, match="expands"):
        parse_yaml("\n".join(lines), "bomb")


def test_the_file_beside_a_recipe_wins_over_the_working_folders():
    Path("team").mkdir()
    Path("team/r.yaml").write_text("kind: assessment\nquestions: asked.csv")
    Path("team/asked.csv").write_text("request\nTea?")
    Path("asked.csv").write_text("request\nSoup?")
    assert "team/asked.csv" in str(load_recipe(AssessmentRecipe, "team/r.yaml").questions)
    typed = load_recipe(AssessmentRecipe, "team/r.yaml", {"questions": "asked.csv"})
    assert typed.questions.name == "asked.csv"


def test_a_shipped_recipe_is_found_by_its_name_or_by_a_path_under_configs():
    assert find_recipe("configs/sandbox.yaml") == find_recipe("sandbox")
    names = [path.stem for path in (ROOT / "configs").rglob("*.yaml")]
    assert len(set(names)) == len(names)
