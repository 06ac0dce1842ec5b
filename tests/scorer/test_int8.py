import pytest
import torch

from redgauge.models import ModelSpec
from redgauge.models.local.weights import load_model
from redgauge.scorer import int8
from redgauge.scorer.int8 import load_int8, quantize_int8
from redgauge.scorer.logits import BatchedLogits

pytestmark = pytest.mark.slow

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


needs_kernel = pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="needs AVX2")


@pytest.fixture(scope="module")
def kernel():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
        return int8.kernel.__wrapped__() or pytest.skip("needs a C compiler")


def on_kernel(layer, kernel):
    rounded = int8.Avx2Linear(layer, kernel)
    rounded.take(*rounded.round(layer.weight))
    return rounded


@needs_kernel
@pytest.mark.parametrize(("rows", "width", "outputs"), [(1, 64, 16), (7, 576, 48), (13, 2048, 32)])
def test_the_avx2_kernel_is_close_to_the_exact_layer(rows, width, outputs, kernel):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(width, outputs).requires_grad_(False), torch.randn(rows, width)
    exact = layer(inputs)
    assert 0 < (on_kernel(layer, kernel)(inputs) - exact).std() / exact.std() < 0.035


@needs_kernel
def test_inputs_that_line_up_with_the_weights_do_not_overflow_the_kernel(kernel):
    """A row of weights, as the input, gives the largest sum that its norm allows."""
    layer = torch.nn.Linear(256, 16, bias=False).requires_grad_(False)
    layer.weight[:8] = torch.eye(256)[:8]  # after the rotation, every value is at the limit
    inputs = torch.cat([layer.weight, -layer.weight])
    assert torch.allclose(on_kernel(layer, kernel)(inputs), layer(inputs), atol=0.03)


@needs_kernel
def test_the_kernel_passes_a_nan_on(kernel):
    inputs = torch.ones(2, 64)
    inputs[1, 3] = torch.nan
    found = on_kernel(torch.nn.Linear(64, 16).requires_grad_(False), kernel)(inputs)
    assert found.isnan().all(dim=1).tolist() == [False, True]


def test_weights_stored_in_bfloat16_give_the_same_logits_without_a_float32_copy(tiny, tmp_path):
    load_model(ModelSpec(name=tiny(), dtype="bfloat16")).save_pretrained(tmp_path)
    spec = ModelSpec(name=str(tmp_path))
    direct, widened = load_int8(spec), quantize_int8(load_model(spec))
    assert torch.equal(
        *(BatchedLogits(m, [20, 21], [5]).logits(PROMPTS) for m in (direct, widened))
    )


@pytest.mark.parametrize(
    ("architecture", "config"),
    [("granite", {"tie_word_embeddings": True}), ("qwen2", {}), ("gemma2", {})],
)
def test_cached_weights_give_the_same_logits_and_need_no_rounding(
    architecture, config, tiny, monkeypatch
):
    spec = ModelSpec(name=tiny(architecture, **config))
    first = int8.load_int8_cached(spec, 1)
    monkeypatch.delattr(int8, "load_model")
    again = int8.load_int8_cached(spec, 1)
    assert torch.equal(*(BatchedLogits(m, [20, 21], [5]).logits(PROMPTS) for m in (first, again)))
