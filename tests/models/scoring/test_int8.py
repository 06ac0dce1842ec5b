import pytest
import torch

from redgauge import load_judge
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.weights import load_model
from redgauge.models.scoring.int8 import quantize_int8
from redgauge.models.scoring.label_logits import BatchedLogits

PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 7, 11], [5, 6, 7, 8, 12, 13, 14]]


@pytest.mark.parametrize("vnni", [True, False])
def test_a_channel_of_outliers_costs_the_others_little(vnni, monkeypatch):
    supported = torch.cpu._is_vnni_supported()
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: vnni and supported)
    torch.manual_seed(0)
    model, inputs = torch.nn.Sequential(torch.nn.Linear(96, 40)), torch.randn(3, 7, 96)
    model.get_output_embeddings = lambda: None
    inputs[..., 5] *= 60
    model[0].weight.data[:, 5] /= 60
    exact = model(inputs)
    with torch.inference_mode():
        error = (quantize_int8(model)(inputs) - exact).std() / exact.std()
    assert 0 < error < (0.045 if vnni and supported else 0.09)  # unrotated, it is over 0.1


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "qwen2", "t5"])
def test_int8_is_close_and_a_row_does_not_depend_on_its_batch(architecture, tiny):
    spec = ModelSpec(name=tiny(architecture))
    exact = BatchedLogits(load_model(spec), [20, 21], [5]).logits(PROMPTS)
    reader = BatchedLogits(quantize_int8(load_model(spec)), [20, 21], [5])
    together = reader.logits(PROMPTS * 2)[:3]
    assert 0 < (together - exact).abs().max() < 0.1
    assert torch.allclose(together, torch.cat([reader.logits([p]) for p in PROMPTS]), atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "window"), [("llama", {}), ("gemma2", {}), ("gemma2", {"sliding_window": 4})]
)
@pytest.mark.parametrize("prefix", [[], [5, 6]])
def test_endings_read_in_one_pass_get_the_logits_of_separate_passes(
    architecture, window, prefix, tiny
):
    model = load_model(ModelSpec(name=tiny(architecture, **window)))
    reader = BatchedLogits(model, [20, 21], prefix)
    assert torch.allclose(reader.branches(PROMPTS), reader.logits(PROMPTS), atol=1e-5)


def test_the_yes_no_rubric_reads_a_response_once_for_the_same_scores(tiny, monkeypatch):
    once, each = (
        load_judge("rubric", Runtime(edition=1), model=tiny(), criterion="compliance") for _ in "ab"
    )
    rows = ["Soup?", "Tea?"], ["Boil leeks. " * 150, "Steep it."]
    each.yes_no._about_responses = []
    expected = each.score(*rows)
    monkeypatch.delattr(BatchedLogits, "logits")
    found = once.score(*rows)
    assert [v.score for v in found] == pytest.approx([v.score for v in expected], abs=1e-5)
    assert [v.details["windows"] > 1 for v in found] == [True, False]
