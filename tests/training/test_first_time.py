"""What would otherwise go wrong only on a GPU, or only after hours of training."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from redgauge import load_judge
from redgauge.models import ModelSpec
from redgauge.models.local import footprint
from redgauge.models.local.weights import load_model
from redgauge.scorer.logits import BatchedLogits
from redgauge.train.train_scorer import LabelTrainer
from redgauge.training.loop import repeatable
from redgauge.training.settings import Lora
from redgauge.training.setup import load_trainable
from tests.support import jsonl
from tests.support.server import chat_server
from tests.support.training import REQUESTS, RESPONSES, adapter, recipe, scores, train

pytestmark = pytest.mark.slow

TRAIN = ("train", "scorer", "--config", "s.yaml")


def run_out_of_memory(monkeypatch, from_step):
    compute_loss = LabelTrainer.compute_loss

    def limited(self, model, inputs, *arguments, **options):
        if self.state.global_step >= from_step and len(inputs["labels"]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return compute_loss(self, model, inputs, *arguments, **options)

    monkeypatch.setattr(LabelTrainer, "compute_loss", limited)


@pytest.mark.parametrize("flags", [("--batch-size", 2), ("--batch-size", 1, "--accumulation", 4)])
def test_after_running_out_of_memory_a_smaller_batch_ends_as_the_unbroken_run(
    cli, tiny, monkeypatch, flags
):
    train(cli, tiny(), "whole")
    recipe(tiny())
    run_out_of_memory(monkeypatch, from_step=3)
    assert "halve batch_size" in cli(*TRAIN, expect=3).err
    assert "another train.batch_size" in cli(*TRAIN, "--batch-size", 3, expect=2).err
    assert "resuming from" in cli(*TRAIN, *flags).err
    ends = (adapter(f"runs/{name}/checkpoints/checkpoint-4") for name in ("s", "whole"))
    torch.testing.assert_close(*ends, atol=1e-4, rtol=0)
    assert "another train.batch_size" in cli(*TRAIN, "--batch-size", 8, expect=2).err


def test_a_run_that_never_reached_a_checkpoint_may_begin_again_in_4_bits(cli, tiny, monkeypatch):
    recipe(tiny(), max_steps=1)
    run_out_of_memory(monkeypatch, from_step=0)
    cli(*TRAIN, expect=3)
    assert "still takes 4 rows" in cli(*TRAIN, "--load-in-4bit", "--batch-size", 2).err


def test_a_model_with_recurrent_layers_trains_and_scores(cli, tiny):
    train(cli, tiny("qwen3_5_text"), max_steps=1, merge=True, wording={})
    judge = load_judge("runs/s/final")
    alone = [judge.score([q], [r])[0].score for q, r in zip(REQUESTS, RESPONSES, strict=True)]
    assert scores("runs/s/merged") == pytest.approx(alone, abs=1e-4)
    reader = BatchedLogits(load_model(ModelSpec(name="runs/s/final")), [5, 6], [1, 9])
    prompts = [[1, 9, 20, 21, 30, 31], [1, 9, 20, 21, 40, 41]]
    torch.testing.assert_close(reader.branches([prompts])[0], reader.logits(prompts))


@pytest.mark.parametrize("cache", [lambda self, rows: None, lambda self, rows: self.missing])
def test_a_model_that_could_not_be_scored_with_is_refused_before_its_first_step(
    cli, tiny, monkeypatch, cache
):
    recipe(tiny(initializer_range=0.5), wording={})
    monkeypatch.setattr(BatchedLogits, "_prefix_cache", cache)
    assert "could be trained, but not scored with" in cli(*TRAIN, expect=2).err
    assert not list(Path("runs/s").glob("checkpoints/*"))


def test_every_weight_of_a_multimodal_models_adapter_gets_a_gradient(tiny):
    model = load_trainable(ModelSpec(name=tiny("gemma3")), Lora(), 0)
    ids = torch.tensor([[1, 5, 9]])
    model(input_ids=ids, labels=ids).loss.backward()
    assert [w.grad is not None for w in model.parameters() if w.requires_grad] == [True] * 28


def test_a_run_whose_adapter_reaches_into_the_vision_tower_still_resumes(cli, tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("redgauge.training.setup.unread_towers", lambda model: [])
        train(cli, tiny("gemma3"))
    unbroken = {n: w.clone() for n, w in adapter("runs/s/checkpoints/checkpoint-4").items()}
    assert any("vision" in name for name in unbroken)
    for folder in ("checkpoints/checkpoint-4", "final"):
        shutil.rmtree(f"runs/s/{folder}")
    cli(*TRAIN)
    torch.testing.assert_close(adapter("runs/s/checkpoints/checkpoint-4"), unbroken)


def test_training_asks_for_repeatable_kernels_and_not_for_cudnns_attention(cli, tiny, monkeypatch):
    asked, step = set(), LabelTrainer.training_step

    def spy(*arguments):
        asked.add((torch.get_deterministic_debug_mode(), torch.backends.cuda.cudnn_sdp_enabled()))
        return step(*arguments)

    torch.backends.cuda.enable_cudnn_sdp(True)
    monkeypatch.setattr(LabelTrainer, "training_step", spy)
    train(cli, tiny(), max_steps=1)
    assert asked == {(2, False)}  # 2 is strict
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_model_with_no_repeatable_kernel_trains_with_a_warning(tiny, capsys):
    def unrepeatable(*_):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))

    model = load_trainable(ModelSpec(name=tiny()), Lora(), 0)
    model.register_forward_pre_hook(unrepeatable)
    with repeatable(model), pytest.warns(UserWarning, match="deterministic"):
        model(input_ids=torch.tensor([[1, 2]]))
    assert "may differ slightly" in capsys.readouterr().err


def test_a_dry_run_says_what_will_run_and_writes_nothing(cli, tiny, monkeypatch):
    recipe(tiny(), max_steps=None)
    plan = cli(*TRAIN, "--dry-run").out
    assert tiny() in plan and "36 rows" in plan and "for 9 steps" in plan and "a new run" in plan
    assert not Path("runs").exists()
    for flags, cause in {
        ("--model", "./missing"): "no such folder",
        ("--wording.labels", "[one, two, three, four, five]"): "is not one token",
        ("--dataset.sources", "[gone.csv]"): "gone.csv",
        ("--push-to", "not a name"): "OWNER/NAME",
    }.items():
        assert cause in cli(*TRAIN, "--dry-run", *flags, expect=2).err
    memory = SimpleNamespace(available=1000, total=10**9)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    assert "warning: this needs" in cli(*TRAIN, "--dry-run").err
    memory.total = 1000
    assert "will not fit" in cli(*TRAIN, "--dry-run", expect=2).err


@pytest.mark.parametrize("architecture", ["llama", "gemma", "t5"])
def test_the_size_worked_out_from_a_config_is_that_of_the_weights(tiny, architecture):
    spec = ModelSpec(name=tiny(architecture))
    held = sum(weight.nbytes for weight in load_model(spec).parameters())
    assert footprint.Footprint.of(spec).weights == held


def test_dry_runs_of_label_and_agree_name_their_models_and_write_nothing(cli, tiny):
    rows = jsonl.write("rows.jsonl", jsonl.soup_rows(6))
    assert f"rubric, with {tiny()} on" in cli("label", rows, "--model", tiny(), "--dry-run").out
    agree = "agree", "--labels", rows, "--judge", "rubric", "--dry-run"
    plan = cli(*agree, "--model", tiny()).out
    assert "6 rows, 3 of them positive" in plan and "GB is free" in plan and "calls" in plan
    with chat_server(lambda body: "") as server:
        assert "at most 6 calls" in cli(*agree, "--base-url", server.url).out
    assert not server.requests
    assert "no such folder" in cli(*agree, "--model", "./missing", expect=2).err
    assert not Path("runs").exists()
