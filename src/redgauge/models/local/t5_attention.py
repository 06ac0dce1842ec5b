"""A cheaper way to compute T5's cross-attention when the decoder reads one position.

T5 projects a key and a value for every input token. For a single query it is far less work to
multiply the query by the key matrix, attend to the encoder's output as it is, and project the one
vector that results. The two are equal, and a scorer saves about a seventh of its arithmetic.
"""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from transformers.models.t5.modeling_t5 import T5Attention, T5LayerCrossAttention

from redgauge.models.local.cache_name import CACHE


class _OneQueryAttention(T5Attention):
    def forward(self, hidden: torch.Tensor, mask: Any = None, **inputs: Any) -> Any:
        caching = inputs.get(CACHE) is not None  # generation reuses the keys and values
        if caching or hidden.shape[1] != 1 or not (_is_matrix(self.k) and _is_matrix(self.v)):
            return super().forward(hidden, mask=mask, **inputs)
        encoded = inputs["key_value_states"]
        keys, values = (
            _matrix(layer).unflatten(0, (self.n_heads, -1)) for layer in (self.k, self.v)
        )
        query = torch.einsum(
            "bhk,hkd->bhd", self.q(hidden).view(len(hidden), self.n_heads, -1), keys
        )
        scores = query @ encoded.transpose(1, 2)  # (rows, heads, tokens)
        if mask is not None:
            mask = mask[:, 0]
            scores = (
                scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
            )
        attended = torch.einsum("bhd,hkd->bhk", scores.softmax(-1) @ encoded, values)
        return self.o(attended.reshape(len(hidden), 1, -1)), None, None


def _is_matrix(layer: Any) -> bool:
    """Quantised weights, and an adapter with dropout, are more than one matrix."""
    if type(layer) is LoraLinear:
        plain = all(type(dropout) is torch.nn.Identity for dropout in layer.lora_dropout.values())
        return plain and not (layer.merged or layer.disable_adapters or layer.lora_variant)
    return type(layer) is torch.nn.Linear


def _matrix(layer: Any) -> torch.Tensor:
    adapters = getattr(layer, "active_adapters", ())
    return (
        layer.weight + sum(layer.get_delta_weight(name) for name in adapters)
        if adapters
        else layer.weight
    )


def shorten_cross_attention(model: torch.nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, T5LayerCrossAttention):
            module.EncDecAttention.__class__ = _OneQueryAttention
