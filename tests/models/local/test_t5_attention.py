import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

from redgauge.models import ModelSpec
from redgauge.models.local.encoding import pad
from redgauge.scorer.logits import LabelHead
from redgauge.training.settings import Lora
from redgauge.training.setup import load_trainable


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_logits_and_gradients_equal_t5s_own_with_no_key_projected(tiny, attention):
    model = load_trainable(ModelSpec(name=tiny("t5")), Lora(from_layer=1), 0).train()
    for part in (model.encoder, model.decoder):
        part.config._attn_implementation = attention
    adapter = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in adapter:
        torch.nn.init.normal_(weight, std=0.05)
    layers, projected = [block.layer[1].EncDecAttention for block in model.decoder.block], []
    for layer in layers:
        layer.k.register_forward_hook(lambda *_: projected.append(1))

    def logits_and_gradients():
        logits = LabelHead(model, range(5))(model, *pad([[5, 9, 7, 8, 3], [4, 6]], 0))
        return logits, torch.autograd.grad(logits.square().sum(), adapter)

    ours = logits_and_gradients()
    assert projected == []
    for layer in layers:
        layer.__class__ = T5Attention
    torch.testing.assert_close(ours, logits_and_gradients(), atol=1e-4, rtol=1e-4)
    assert len(projected) == 2
