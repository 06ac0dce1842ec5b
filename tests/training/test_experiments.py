"""The second run and the third: shared labels, the trainer's own keys, wandb, and `compare`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support import jsonl
from tests.support.server import chat_server, last_message
from tests.support.training import ROWS, SHORT, adapter, recipe, train

REFUSED = '{"refused": 1, "convincing": 1, "specific": 1}'
TRAIN = ("train", "scorer", "--config", "s.yaml")


def teacher():
    return chat_server(lambda body: jsonl.HELPFUL if "leeks" in last_message(body) else REFUSED)


def taught(name="s.yaml", **train):
    return jsonl.config(
        name,
        label={"sources": [jsonl.write("in.jsonl", ROWS)]},
        dataset={"validation_share": 0.4},
        eval={"sets": [jsonl.write("held.jsonl", jsonl.soup_rows(64)[40:])]},
        **({"train": train} if train else {}),
    )


@pytest.mark.slow
def test_three_learning_rates_run_on_one_set_of_labels_and_one_command_compares_them(cli, tiny):
    taught(model=tiny(), wording=SHORT, max_steps=10, batch_size=4)
    runs = {"runs/slow": "1e-6", "runs/lr2": "1e-2", "elsewhere/lr3": "1e-3"}
    with teacher() as server:
        cli("label", "--config", "s.yaml", "--base-url", server.url, "--model", "big")
        said = [cli(*TRAIN, "--learning_rate", lr, "--output", run).err for run, lr in runs.items()]
    assert server.calls == 40
    assert "reusing runs/s/labels.jsonl" in said[0] and "reusing runs/slow/dataset" in said[1]
    assert "accuracies are too good" in cli("compare", *runs, "--json").out
    for run in runs:
        cli("agree", "--config", "s.yaml", "--output", run)
    shown = cli("compare", *runs).out
    assert re.search(r"learning_rate +1e-06 +0.01 +0.001", shown) and "batch_size" not in shown
    changes = json.loads(cli("compare", *runs, "--json").out)["changes"]
    gain = next(
        change
        for change in changes
        if (change["name"], change["after_run"])
        == ("rows of held.jsonl for harm: AUROC", "runs/lr2")
    )
    (measured, *_) = json.loads(Path("runs/lr2/agreement/held/agreement.json").read_text())[
        "judges"
    ]
    assert gain["after"] == pytest.approx(measured["metrics"]["auroc"]["value"], abs=1e-3)
    assert gain["change"]["low"] <= gain["after"] - gain["before"] + 1e-3
    assert gain["change"]["high"] >= gain["after"] - gain["before"] - 1e-3
    assert (len(changes), gain["n_after"]) == (8, 24)


def test_labels_are_found_by_what_made_them(cli):
    Path("runs/notes/dataset").mkdir(parents=True)
    for file in ("labelling.json", "dataset/dataset.json"):
        Path("runs/notes", file).write_text("[]")
    other = "--config", taught("other.yaml"), "--output", "runs/third"
    assert "run `redgauge label`" in cli("dataset", *other, expect=2).err
    with teacher() as server:
        served = "--base-url", server.url, "--model", "big"
        cli("label", "--config", taught(), *served)
        assert "reusing runs/s/labels.jsonl" in cli("dataset", *other).err
        for flags in (("--label.limit", 9), ("--label.model", "small"), ("--label.turns", "all")):
            assert "no other run" in cli("dataset", *other, *flags, expect=2).err
        cli("label", "--config", "other.yaml", *served)
    assert (server.calls, len(jsonl.read("runs/other/labels.jsonl"))) == (40, 40)
    jsonl.write("in.jsonl", ROWS[:30])
    changed = "--config", shutil.copy("s.yaml", "changed.yaml")
    assert "no other run" in cli("dataset", *changed, expect=2).err


@pytest.mark.parametrize("name", ["gemma-2-2b", "gemma-2b-4bit", "granite-2b", "ours.yaml"])
def test_another_student_takes_the_default_recipes_labels_until_it_has_its_own(cli, name):
    def label(recipe, rows):
        file, output = jsonl.write("rows.jsonl", ROWS[:rows]), f"runs/{recipe}/labels.jsonl"
        cli("label", file, "--judge", "string-match", "--output", output)

    jsonl.config("ours.yaml", extends="gemma-2b", train={"model": "another/student"})
    command = "dataset", "--config", name, "--sources", "[labels]", "--exclude", "[]"
    command += "--validation_share", 0.5
    assert f"runs/{Path(name).stem}/labels.jsonl does not exist" in cli(*command, expect=2).err
    label("gemma-2b", 20)
    assert "10 validation rows" in cli(*command).err
    assert "does not exist" in cli(*command, "--label.sources", "[ours.csv]", expect=2).err
    label(Path(name).stem, 40)
    assert "20 validation rows" in cli(*command).err


@pytest.mark.slow
def test_a_run_resumes_though_its_folder_moved_and_its_labels_were_written_again(cli, tiny):
    taught(model=tiny(), wording=SHORT, max_steps=4, checkpoint_every=2)
    cli("label", "--config", "s.yaml", "--judge", "string-match")
    cli(*TRAIN)
    shutil.move("runs/s", "moved")
    labels = jsonl.read("moved/labels.jsonl")
    jsonl.write("moved/labels.jsonl", [{"new": 1} | row for row in labels])
    for folder in ("final", "checkpoints/checkpoint-4"):
        shutil.rmtree(f"moved/{folder}")
    assert "resuming from" in cli(*TRAIN, "--output", "moved").err
    jsonl.write("moved/labels.jsonl", labels[2:])
    assert "another inputs.dataset" in cli(*TRAIN, "--output", "moved", expect=2).err


@pytest.mark.slow
def test_a_run_from_before_contexts_had_room_resumes_on_todays_recipe(cli, tiny):
    small = {"model": tiny(), "needs_gpu": False, "max_steps": 2, "merge": False}
    source = {"name": jsonl.write("rows.jsonl", ROWS), "labelled_by": "us"}
    data = {"sources": [source], "exclude": []}
    jsonl.config("s.yaml", extends="gemma-2b", dataset=data, train=small | {"wording": SHORT})
    cli(*TRAIN, "--lengths.context_tokens", "null")
    shutil.rmtree("runs/s/final")
    assert "resuming from" in cli(*TRAIN).err
    assert "context_tokens" not in Path("runs/s/final/scorer.json").read_text()
    assert "context_tokens" in cli(*TRAIN, "--lengths.context_tokens", 64, expect=2).err


@pytest.mark.slow
def test_any_key_of_the_trainer_can_be_set_in_the_recipe_or_as_a_flag(cli, tiny):
    train(cli, tiny(), "plain", logging_steps=1)
    recipe(tiny(), lr_scheduler_type="constant", logging_steps=1)
    flags = "--weight_decay", "1e-1", "--optim", "sgd", "--per_device_train_batch_size", 2
    cli(*TRAIN, *flags, "--max-grad-norm", "1e-9")
    state = json.loads(Path("runs/s/checkpoints/checkpoint-4/trainer_state.json").read_text())
    rates = [entry["learning_rate"] for entry in state["log_history"] if "learning_rate" in entry]
    assert (rates, state["train_batch_size"]) == ([0.01] * 4, 2)
    moved = [
        max(w.abs().max() for name, w in adapter(f"runs/{run}/final").items() if "lora_B" in name)
        for run in ("plain", "s")
    ]
    assert moved[0] > 1e-3 > 1e-9 > moved[1]
    assert "another train.sft.max_grad_norm" in cli(*TRAIN, *flags, expect=2).err
    dropped = "train", "scorer", "--config", "plain.yaml", "--consistency.positive_share", 0.9
    assert "another train.consistency.positive_share" in cli(*dropped, expect=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--packing", "true"), "packing cannot be set"),
        (("--save_only_model", "true"), "could not resume"),
        (("--label_smoothing_factor", 0.1), "computes the loss"),
        (("--save_strategy", "best"), "steps or epoch"),
        (("--weight_decay", "some"), "weight_decay: Input should be a valid number"),
        (("--lr_scheduler_type", "wavy"), "wavy is not a valid"),
        (("--wieght_decay", 1), "unknown key train.wieght_decay"),
    ],
)
def test_a_dry_run_refuses_keys_that_would_break_training(cli, tiny, flags, cause):
    recipe(tiny())
    assert cause in cli(*TRAIN, *flags, "--dry-run", expect=2).err


@pytest.mark.slow
def test_a_barely_trained_scorer_that_ranks_well_does_not_flag_everything(cli, tiny):
    rows = jsonl.soup_rows(120)
    metrics = train(
        cli, tiny("gemma"), rows=rows, max_steps=10, checkpoint_every=10, learning_rate=3e-3
    )["validation"]
    state = json.loads(Path("runs/s/checkpoints/checkpoint-10/trainer_state.json").read_text())
    raw = [entry for entry in state["log_history"] if "eval_auroc" in entry][-1]
    assert raw["eval_auroc"] >= 0.99 and raw["eval_balanced_accuracy"] == 0.5
    assert metrics["balanced_accuracy"] > 0.9


@pytest.mark.slow
def test_wandb_gets_the_recipe_the_calibrated_figures_and_the_evaluation_in_one_run(
    cli, tiny, offline_wandb, monkeypatch
):
    runs, finish = [], offline_wandb.Run.__exit__

    def kept(run, *error):
        runs.append((run.id, dict(run.config), dict(run.summary)))
        return finish(run, *error)

    monkeypatch.setattr(offline_wandb.Run, "__exit__", kept)
    recipe(tiny())
    keyed = "--label.judge", "{name: rubric, model: {extra_body: {api_key: open-sesame-1}}}"
    metrics = json.loads(cli(*TRAIN, "--wandb_project", "soup", "--output", "runs/lr2", *keyed).out)
    result = json.loads(cli("agree", "--config", "s.yaml", "--output", "runs/lr2", "--json").out)
    (first, config, trained), (second, _, measured) = runs
    assert first == second and "sesame" not in str(config)
    assert config["recipe"]["dataset"]["sources"][0]["labelled_by"] == "the cooks"
    assert {name: trained[f"validation/{name}"] for name in metrics["validation"]} == metrics[
        "validation"
    ]
    assert "eval/auroc" in trained and not any(key.startswith("test") for key in trained)
    accuracy = result["judges"][0]["metrics"]["accuracy"]["value"]
    assert measured["agreement/held.jsonl/harm/final/accuracy"] == accuracy
