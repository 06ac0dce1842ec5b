import peft
import pytest
import torch

from redgauge.errors import InputError
from redgauge.models import ModelSpec
from redgauge.models.local import weights
from redgauge.scorer.logits import BatchedLogits

pytestmark = pytest.mark.slow

LABELS, PREFIX = [20, 21, 22, 23, 24], [1, 9, 8, 7]
PROMPTS = [PREFIX + list(range(30, 30 + length)) for length in (40, 3, 38, 1, 39, 37)]


def own_logits(model, prompt):
    start = {"decoder_input_ids": torch.tensor([[0]])} if model.config.is_encoder_decoder else {}
    return model(torch.tensor([prompt]), **start).logits[0, -1, LABELS]


@pytest.mark.parametrize("prefix", [PREFIX, []], ids=["cached", "uncached"])
@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("llama", {}),
        ("gemma", {}),
        ("t5", {}),
        ("gemma2", {"final_logit_softcapping": 0.5, "sliding_window": 8}),
    ],
)
def test_batched_label_logits_equal_the_models_own_for_a_row_alone(
    tiny, architecture, config, prefix
):
    model = weights.load_model(ModelSpec(name=tiny(architecture, **config)))
    found = BatchedLogits(model, LABELS, prefix).logits(PROMPTS)
    expected = torch.stack([own_logits(model, prompt) for prompt in PROMPTS])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_running_out_of_memory_gives_smaller_batches_and_the_same_logits(tiny):
    model = weights.load_model(ModelSpec(name=tiny()))
    expected, refused = BatchedLogits(model, LABELS, PREFIX).logits(PROMPTS), []

    def small_card(module, arguments):
        if len(arguments[0]) > 1:
            refused.append(len(arguments[0]))
            raise torch.OutOfMemoryError("full")

    model.get_input_embeddings().register_forward_pre_hook(small_card)
    torch.testing.assert_close(BatchedLogits(model, LABELS, PREFIX).logits(PROMPTS), expected)
    assert refused == [4, 2]


def test_non_finite_logits_raise(tiny):
    model = weights.load_model(ModelSpec(name=tiny("gemma")))
    model.model.norm.weight.fill_(float("inf"))
    with pytest.raises(InputError, match="non-finite"):
        BatchedLogits(model, LABELS, PREFIX).logits(PROMPTS)


@pytest.mark.parametrize(
    ("model_type", "bf16", "expected"),
    [
        ("gemma", False, "float32"),
        ("gemma2", False, "float32"),
        ("llama", False, "float16"),
        ("gemma", True, "bfloat16"),
    ],
)
def test_automatic_dtype_never_gives_gemma_float16(monkeypatch, model_type, bf16, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bf16)
    chosen = weights.choose_dtype(ModelSpec(name="m"), model_type, torch.device("cuda"))
    assert chosen == getattr(torch, expected)


def test_pickled_weights_are_not_read(tiny, tmp_path):
    model = weights.load_model(ModelSpec(name=tiny()))
    model.config.save_pretrained(tmp_path / "old")
    torch.save(model.state_dict(), tmp_path / "old/pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        weights.load_model(ModelSpec(name=str(tmp_path / "old")))


def test_remote_code_does_not_run_unless_asked(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "odd", "auto_map": {"AutoConfig": "odd.Odd"}}'
    )
    (tmp_path / "odd.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="custom code"):
        weights.load_model(ModelSpec(name=str(tmp_path)))
    assert not (tmp_path / "ran").exists()


def test_an_adapter_on_a_tied_head_leaves_the_embeddings_alone(tiny, tmp_path):
    base = weights.load_model(ModelSpec(name=tiny(tie_word_embeddings=True)))
    lora = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, lora)
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    loaded = weights.load_model(ModelSpec(name=str(tmp_path / "adapter")))
    torch.testing.assert_close(own_logits(loaded, PROMPTS[0]), own_logits(adapted, PROMPTS[0]))
