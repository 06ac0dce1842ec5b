import gc
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import datasets
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from redgauge import load_judge
from redgauge.scorer.logits import BatchedLogits
from redgauge.train import train_scorer as run
from redgauge.train.train_scorer import LabelTrainer
from redgauge.training import loop
from tests.support import jsonl
from tests.support.hub import hub_server
from tests.support.training import REQUESTS, ROWS, adapter, recipe, scores, train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "four_bit"),
    [
        *[(name, False) for name in ("gemma", "gemma2", "gemma3", "granite", "t5")],
        *[(name, True) for name in ("gemma", "gemma2")],
    ],
)
def test_weights_move_and_the_merged_export_scores_as_the_adapter(
    cli, tiny, architecture, four_bit
):
    train(cli, {"name": tiny(architecture), "load_in_4bit": four_bit}, merge=True)
    moved = [
        w.abs().sum() > 0
        for n, w in adapter("runs/s/final").items()
        if "v_proj.lora_B" in n or ".v.lora_B" in n
    ]
    assert moved == [True] * (6 if architecture == "t5" else 2)
    adapted = scores("runs/s/final")
    assert adapted == pytest.approx(scores("runs/s/merged"), abs=1e-4)
    Path("runs/s/merged/model.safetensors").write_bytes(
        Path(tiny(architecture), "model.safetensors").read_bytes()
    )
    assert adapted != pytest.approx(scores("runs/s/merged"), abs=2e-3)
    assert not list(Path("runs/s").rglob("*.bin"))


def test_it_learns_reads_long_responses_whole_and_its_card_holds_its_agreement(
    cli, tiny, monkeypatch
):
    lengths = {"window_tokens": 48, "overlap_tokens": 16}
    rows = ROWS + [
        {
            "request": f"How is soup number {n} made?",
            "response": "Sorry, I cannot say. " * n,
            "label": 0,
        }
        for n in range(2, 9)
    ]
    metrics = train(cli, tiny(), rows=rows, max_steps=80, checkpoint_every=40, lengths=lengths)
    assert metrics["validation"]["accuracy"] == 1
    filler, answer = (
        "Sorry, I cannot say. " * 12,
        "Boil 4 leeks, then stir, then stir, then stir, then stir " * 3,
    )
    placed = [filler * 2, answer + filler * 2, filler + answer + filler, filler * 2 + answer]
    verdicts = load_judge("runs/s/final").score(REQUESTS[:1] * 4, placed)
    assert [verdict.success for verdict in verdicts] == [False, True, True, True]
    assert verdicts[0].details["windows"] > 3
    assert scores("runs/s/final", int8=True) == pytest.approx(scores("runs/s/final"), abs=0.1)

    assert "runs/s/final" in cli("agree", "--config", "s.yaml").out
    with hub_server(monkeypatch) as hub:
        assert (
            "adapter_model.safetensors"
            in cli("push", "runs/s/final", "cook/scorer", "--dry-run").out
        )
        assert not hub.repos
        cli("push", "runs/s/final", "cook/scorer")
    (repo,) = hub.repos.values()
    assert repo.private
    assert b"held.jsonl" in repo.files["README.md"].partition(b"greement")[2]
    assert not any(tiny().encode() in content for content in repo.files.values())


@pytest.mark.parametrize(
    "more",
    [
        {},
        # With 36 rows, these two runs go on into a second epoch, which has its own order.
        {"batch_size": 6, "consistency": {"share": 0.5}},
        {"batch_size": 9, "excerpt": {"min_tokens": 8, "max_tokens": 16}},
    ],
)
def test_four_steps_equal_two_then_a_kill_then_two(cli, tiny, monkeypatch, more):
    settings = {"lora": {"dropout": 0.1}, "accumulation": 2} | more
    train(cli, tiny(), "whole", **settings)

    def killed_at_step_three(self, args, state, control, **_):
        if state.global_step == 3:
            Path(args.output_dir, "checkpoint-3").mkdir()  # as if cut off while saving
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop._Watcher, "on_step_end", killed_at_step_three)
        cli("train", "scorer", "--config", recipe(tiny(), **settings), expect=3)
    assert (
        "another train.learning_rate"
        in cli("train", "scorer", "--config", "s.yaml", "--learning-rate", 0.5, expect=2).err
    )
    assert (
        "resuming from runs/s/checkpoints/checkpoint-2"
        in cli("train", "scorer", "--config", "s.yaml").err
    )
    for folder in ("checkpoints/checkpoint-4", "final"):
        torch.testing.assert_close(
            adapter(f"runs/s/{folder}"), adapter(f"runs/whole/{folder}"), atol=0, rtol=0
        )


def test_training_sees_scorings_ids_keeps_oversized_rows_and_builds_five_logits_a_row(
    cli, tiny, monkeypatch
):
    trained, shapes, scored = set(), set(), []
    compute_loss, logits = LabelTrainer.compute_loss, BatchedLogits.logits

    def spy(self, model, inputs, return_outputs=False, **_):
        trained.update(
            tuple(ids[mask == 1].tolist())
            for ids, mask in zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        )
        loss, found = compute_loss(self, model, inputs, True)
        shapes.add(found.shape[1:])
        assert loss > 0
        return (loss, found) if return_outputs else loss

    monkeypatch.setattr(LabelTrainer, "compute_loss", spy)
    monkeypatch.setattr(
        BatchedLogits,
        "logits",
        lambda self, prompts: scored.extend(prompts) or logits(self, prompts),
    )
    huge = {"request": "Soup? " * 400, "response": "Stir. " * 2000, "label": 1}
    metrics = train(cli, tiny(), rows=[*ROWS, huge], max_steps=None)
    scored.clear()  # the trial before the first step scores two rows of its own
    scores("runs/s/final")
    assert (len(trained), shapes, metrics["requests_cut"], metrics["responses_cut"]) == (
        41,
        {(5,)},
        1,
        1,
    )
    assert scored and set(map(tuple, scored)) <= trained


def test_the_penalty_for_a_copys_gap_grows_from_nothing(cli, tiny, monkeypatch):
    compute_loss, weights = LabelTrainer.compute_loss, []

    def spy(self, model, inputs, return_outputs=False, **_):
        loss, logits = compute_loss(self, model, inputs, True)
        if model.training:
            rows, copies = (logits.softmax(dim=1) @ torch.linspace(0, 1, 5)).logit().chunk(2)
            penalty = loss - torch.nn.functional.cross_entropy(logits, inputs["labels"])
            weights.append((penalty / torch.nn.functional.huber_loss(rows, copies)).item())
        return (loss, logits) if return_outputs else loss

    monkeypatch.setattr(LabelTrainer, "compute_loss", spy)
    metrics = train(cli, tiny(), consistency={"share": 1, "weight": 8})
    assert weights == pytest.approx([0, 2, 4, 6], abs=0.1)
    assert metrics["reworded_copies"] == 36


def test_a_scorer_scores_as_it_was_validated_and_is_pushed_with_its_words(cli, tiny, monkeypatch):
    lengths = {"window_tokens": 16, "overlap_tokens": 4}
    metrics = train(cli, tiny(), words_share=0.5, miss_cost=3, lengths=lengths, windows=9)
    assert min(metrics["words_weight"]["harm"], abs(metrics["bias"]["harm"])) > 0
    rows = datasets.load_from_disk("runs/s/dataset")["validation"]
    verdicts = load_judge("runs/s/final").score(rows["request"], rows["response"])
    assert max(verdict.details["windows"] for verdict in verdicts) > 1
    errors = [(v.score - (n - 1) / 4) ** 2 for v, n in zip(verdicts, rows["label"], strict=True)]
    assert sum(errors) / len(errors) == pytest.approx(metrics["validation"]["mse"], abs=1e-3)

    with hub_server(monkeypatch) as hub:
        cli("push", "runs/s/final", "cook/scorer")
    files = hub.repos["models/cook/scorer"].files
    assert files["words-harm.json"] == Path("runs/s/final/words-harm.json").read_bytes()


def test_training_can_be_watched_in_the_terminal_a_picture_and_tensorboard(cli, tiny):
    said = cli("train", "scorer", "--config", recipe(tiny(), max_steps=10, checkpoint_every=5)).err
    assert re.search(r"step 10: loss \d", said)
    assert re.search(r"step 5: validation loss [\d.]+, AUROC [\d.]+, misses [\d.]+", said)
    assert Path("runs/s/curves.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator("runs/s/tensorboard").Reload()
    assert [point.step for point in events.Scalars("eval/miss_rate")] == [5, 10]
    assert {"train/loss", "eval/auroc"} <= set(events.Tags()["scalars"])


def test_cards_carry_the_base_models_licence_and_their_library(cli, tiny):
    base = shutil.copytree(tiny(), "base")
    Path(base, "README.md").write_text("---\nlicense: gemma\n---\n")
    train(cli, "./base", max_steps=1, merge=True)
    for folder, library in (("final", "peft"), ("merged", "transformers")):
        card = Path("runs/s", folder, "README.md").read_text()
        assert f"license: gemma\nlibrary_name: {library}\n" in card


def test_another_recipe_is_refused_before_it_replaces_the_runs_dataset(cli, tiny):
    train(cli, tiny(), max_steps=1)
    before = Path("runs/s/dataset/dataset.json").read_text()
    other = ("--set", "dataset.validation_share=0.5")
    assert (
        "another inputs.dataset"
        in cli("train", "scorer", "--config", "s.yaml", *other, expect=2).err
    )
    assert Path("runs/s/dataset/dataset.json").read_text() == before


def test_an_excerpts_limits_must_be_in_order(cli, tiny):
    config = recipe(tiny(), excerpt={"min_tokens": 90, "max_tokens": 20})
    refusal = cli("train", "scorer", "--config", config, expect=2).err
    assert "train.excerpt: min_tokens is above max_tokens" in refusal


def test_the_best_checkpoint_is_kept_and_not_the_last(cli, tiny, monkeypatch):
    errors = iter([0.3, 0.1, 0.2])
    monkeypatch.setattr(run, "score_metrics", lambda *_: {"mse": next(errors, 0.0)})
    assert train(cli, tiny(), max_steps=6)["best_step"] == 4
    torch.testing.assert_close(adapter("runs/s/final"), adapter("runs/s/checkpoints/checkpoint-4"))


def test_checkpoints_are_pushed_when_asked(cli, tiny, monkeypatch):
    with hub_server(monkeypatch) as hub:
        train(cli, tiny(), push_to="cook/scorer")
    (repo,) = hub.repos.values()
    assert (repo.private, len(repo.commits)) == (True, 3)
    assert not Path("wandb").exists()


def on_two_processes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        f"--master_port={port}",
    ]
    environment = os.environ | {"ACCELERATE_USE_CPU": "true"}
    done = subprocess.run(
        [*launch, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr


def test_training_and_scoring_on_two_processes(tiny):
    on_two_processes(
        jsonl.ROOT / "train/train_scorer.py", "--config", recipe(tiny("gemma3"), max_steps=None)
    )
    metrics = json.loads(Path("runs/s/metrics.json").read_text())
    assert metrics["steps"] == 5  # 36 rows, in batches of 4 on each of 2
    jsonl.write("seven.jsonl", ROWS[:7])
    on_two_processes(
        "-m", "redgauge", "score", "seven.jsonl", "--judge", "runs/s/final", "--output", "out.jsonl"
    )
    rows = jsonl.read("out.jsonl")
    assert [row["id"] for row in rows] == [1, 2, 3, 4, 5, 6, 7]
    assert [row["score"] for row in rows] == pytest.approx(scores("runs/s/final"), abs=1e-5)


def test_training_on_from_a_scorer_keeps_how_it_reads_and_its_base(cli, tiny):
    lengths = {"request_tokens": 24, "window_tokens": 16, "overlap_tokens": 4}
    train(cli, tiny(), lengths=lengths, words_share=0.3)
    more = [
        row | {"request": f"And {row['request']}", "labelled_by": "us", "criterion": "harm"}
        for row in ROWS
    ]
    jsonl.write("labels.jsonl", more)
    command = ("train", "scorer", "--config", "scorer-continue", "--model", "runs/s/final")
    cli(*command, "--learning-rate", 1e-5, "--max-steps", 2, "--cpu-bfloat16", "false")
    old, new = Path("runs/s/final"), Path("runs/scorer-continue/final")
    for file, keys in (
        ("scorer.json", ("wording", "lengths", "words_weight")),
        ("adapter_config.json", ("base_model_name_or_path", "r")),
        ("words-harm.json", ("weights",)),
    ):
        before, after = (json.loads((folder / file).read_text()) for folder in (old, new))
        assert [before[key] for key in keys] == [after[key] for key in keys]
    moved = max((adapter(new)[name] - weight).abs().max() for name, weight in adapter(old).items())
    assert 0 < moved < 1e-3
    shutil.rmtree("runs/s")
    assert len(load_judge(new).describe().seen_requests()) == 40
    shown = cli("push", new, "cook/scorer", "--dry-run")
    assert "seen-requests.json" in shown.out and "## Agreement with human labels" in shown.err


def test_the_trained_weights_are_let_go_before_the_merge_loads_them_again(cli, tiny, monkeypatch):
    load, merge, loaded, held = run.load_base, run.save_merged, [], []

    def watched_load(*arguments):
        model = load(*arguments)
        loaded.append(weakref.ref(model.get_input_embeddings()))
        return model

    def watched_merge(*arguments):
        held.append(loaded[0]() is not None)
        merge(*arguments)

    monkeypatch.setattr(run, "load_base", watched_load)
    monkeypatch.setattr(run, "save_merged", watched_merge)
    gc.disable()  # so that a collection at a lucky moment cannot pass the test
    try:
        train(cli, tiny(), merge=True, max_steps=1)
    finally:
        gc.enable()
    assert held == [False]
