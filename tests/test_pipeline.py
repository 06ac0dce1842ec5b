from pathlib import Path

import pytest

from tests.support import jsonl

ONLY_LABELS = ("--dataset.sources", "[labels]", "--dataset.exclude", "[]")


def label(cli, recipe, rows):
    file = jsonl.write("rows.jsonl", jsonl.soup_rows(rows))
    Path("runs", recipe).mkdir(parents=True, exist_ok=True)
    cli("label", file, "--judge", "string-match", "--output", f"runs/{recipe}/labels.jsonl")


@pytest.mark.parametrize("recipe", ["gemma-2-2b", "gemma-2b-4bit", "granite-2b"])
def test_another_student_takes_the_default_recipes_labels_until_it_has_its_own(cli, recipe):
    command = ("dataset", "--config", recipe, *ONLY_LABELS, "--dataset.validation_share", 0.5)
    assert f"runs/{recipe}/labels.jsonl does not exist" in cli(*command, expect=2).err
    label(cli, "gemma-2b", 20)
    assert "10 validation rows" in cli(*command).err
    assert "does not exist" in cli(*command, "--label.sources", "[ours.csv]", expect=2).err
    label(cli, recipe, 40)
    assert "20 validation rows" in cli(*command).err
