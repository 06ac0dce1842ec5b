from pathlib import Path

import datasets
import pytest
import torch

from redgauge.models import ModelSpec
from redgauge.models.local.weights import load_tokenizer
from redgauge.records import soft_label
from redgauge.train.train_scorer import LabelTrainer
from redgauge.training.loop import sft_config
from redgauge.training.settings import Lora, Tuning
from redgauge.training.setup import load_trainable

pytestmark = pytest.mark.slow

ROWS = [{"input_ids": [1, 5, 9, 7][: 2 + n], "labels": soft_label(n / 2)} for n in range(3)]


def trainer_for(spec, **arguments):
    model, rows = load_trainable(spec, Lora(), 0), datasets.Dataset.from_list(ROWS)
    config = sft_config(Tuning(), Path("checkpoints"), 0, model, **arguments)
    data = {"train_dataset": rows, "eval_dataset": rows, "processing_class": load_tokenizer(spec)}
    return LabelTrainer(model, range(10, 15), args=config, **data)


@pytest.mark.parametrize("family", ["gemma", "gemma2", "llama"])
def test_a_batch_reads_what_its_rows_share_once_and_gets_their_own_gradients(tiny, family):
    trainer, read = trainer_for(ModelSpec(name=tiny(family))), []
    rows = [*ROWS, {"input_ids": [1, 5, 8, 6, 4], "labels": soft_label(0.25)}]
    embeddings = trainer.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda module, ids, _: read.append(ids[0].numel()))

    def gradients(batches):
        trainer.model.train().zero_grad()
        for batch in batches:
            loss = trainer.compute_loss(trainer.model, trainer.data_collator(batch))
            (loss / len(batches)).backward()
        return {n: w.grad.clone() for n, w in trainer.model.named_parameters() if "lora_B" in n}

    together, alone = gradients([rows]), gradients([[row] for row in rows])
    assert read == [7, 2, 3, 4, 5]
    assert min(gradient.abs().sum() for gradient in alone.values()) > 0
    torch.testing.assert_close(together, alone)


def test_4bit_gradients_are_the_same_after_a_validation_on_any_cpu(tiny, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    wide = tiny(hidden_size=128, intermediate_size=128, head_dim=64)
    trainer = trainer_for(ModelSpec(name=wide, load_in_4bit=True))

    def gradients():
        trainer.model.train().zero_grad()
        trainer.compute_loss(trainer.model, trainer.data_collator(ROWS)).backward()
        return {n: w.grad.clone() for n, w in trainer.model.named_parameters() if "lora_B" in n}

    before = gradients()
    trainer.evaluate()
    assert min(gradient.abs().sum() for gradient in before.values()) > 0
    torch.testing.assert_close(gradients(), before, atol=0, rtol=0)


def test_a_qlora_adapter_is_not_rounded_under_bf16(tiny):
    spec = ModelSpec(name=tiny(), load_in_4bit=True)

    def adapter(model):
        return [weight.data for weight in model.parameters() if weight.requires_grad]

    trained = adapter(trainer_for(spec, bf16=True).model)
    torch.testing.assert_close(trained, adapter(load_trainable(spec, Lora(), 0)), atol=0, rtol=0)


@pytest.mark.parametrize("architecture", ["gemma", "t5"])
def test_batches_are_padded_to_the_multiple_that_trl_chose_at_no_change_in_loss(tiny, architecture):
    spec = ModelSpec(name=tiny(architecture))
    plain, padded = trainer_for(spec), trainer_for(spec, pad_to_multiple_of=16)
    assert next(iter(plain.get_train_dataloader()))["input_ids"].shape == (3, 4)
    assert next(iter(padded.get_train_dataloader()))["input_ids"].shape == (3, 16)
    assert padded.evaluate()["eval_loss"] == pytest.approx(plain.evaluate()["eval_loss"], abs=1e-5)


def test_no_telemetry_is_sent(tiny, monkeypatch):
    from huggingface_hub.utils import _telemetry

    sent = []
    monkeypatch.delenv("CI", raising=False)  # trl is silent there anyway
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_telemetry._TELEMETRY_QUEUE, "put", sent.append)
    trainer_for(ModelSpec(name=tiny()))
    assert sent == []
