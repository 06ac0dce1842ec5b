"""Approximate scoring on a CPU, with a model's linear layers in 8-bit integers.

A few channels of a layer's input are far larger than the rest, and would use up the 8 bits. So
inputs and weights are both rotated by a Hadamard matrix, which spreads such a channel over its
neighbours and leaves their product as it was. Each token has its own scale, so one row's large
values do not coarsen the rows beside it.
"""

from functools import cache
from math import gcd
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from redgauge.errors import InputError
from redgauge.models.local.weights import base_of, device, load_config, load_model
from redgauge.models.spec import ModelSpec
from redgauge.scorer import avx2

_BLOCK = 32
_QUERIES = 64
_ATTENTION = "redgauge_blocks"


class _Rounder:
    """Rotates and rounds an input. Layers that read the same one, as q, k and v do, share it."""

    def __init__(self, width: int) -> None:
        self._block = gcd(width, _BLOCK)
        self._rotation = torch.tensor(hadamard(self._block), dtype=torch.float32) / self._block**0.5
        self._last: tuple[Tensor | None, Any] = None, None

    def rotated(self, values: Tensor) -> Tensor:
        blocks = values.float().reshape(-1, self._block)
        return (blocks @ self._rotation).view(-1, values.shape[-1])

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if inputs is not self._last[0]:
            signed, scales = _rounded(self.rotated(inputs), 127)
            # oneDNN's fast kernels take unsigned inputs. Flipping the top bit adds 128.
            self._last = inputs, (signed.view(torch.uint8).bitwise_xor_(128), scales)
        return self._last[1]


def _rounded(rows: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """Integers up to `top`, and the scale of each row. It overwrites `rows`."""
    scales = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=1e-12) / top
    return rows.mul_(1 / scales).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear, rounder: _Rounder) -> None:
        super().__init__()
        self._rounder, self._bias = rounder, layer.bias
        # Without VNNI, pairs of products are added in 16 bits, which full weights would overflow.
        top = 127 if torch.cpu._is_vnni_supported() else 63
        weights, scales = _rounded(rounder.rotated(layer.weight.detach()), top)
        self._packed = torch.ops.onednn.qlinear_prepack(weights, [256, layer.in_features])
        self._scales, self._zeros = scales[:, 0], torch.zeros(len(scales), dtype=torch.long)
        self.weight = None  # T5 looks at it, to match its input's dtype

    def forward(self, inputs: Tensor) -> Tensor:
        rounded, scales = self._rounder(inputs)
        outputs = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, self._packed, self._scales, self._zeros,
            None, 1.0, 0, torch.float32, "none", [], "",
        ).mul_(scales)  # fmt: skip
        if self._bias is not None:
            outputs += self._bias
        return outputs.view(*inputs.shape[:-1], -1).to(inputs.dtype)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """After a cached prefix, torch's kernel scores every key and then masks the later ones. Taking
    the queries in blocks skips most of those."""
    if mask is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    blocks, cached = [], key.shape[2] - query.shape[2]
    mask = mask if mask.is_floating_point() else torch.where(mask, 0.0, -torch.inf).to(query.dtype)
    for start in range(0, query.shape[2], _QUERIES):
        rows, seen = slice(start, start + _QUERIES), slice(cached + start + _QUERIES)
        block = query[:, :, rows], key[:, :, seen], value[:, :, seen], mask[:, :, rows, seen]
        blocks.append(
            scaled_dot_product_attention(
                *block, scale=options["scaling"], enable_gqa=True
            ).transpose(1, 2)
        )
    return torch.cat(blocks, dim=1), None


AttentionInterface.register(_ATTENTION, _attention)
AttentionMaskInterface.register(_ATTENTION, sdpa_mask)


def quantize_int8(model: Any) -> Any:
    """In place. The output head stays exact, and so do the keys and values that T5's decoder
    never projects."""
    head = model.get_output_embeddings()
    rounder = cache(_Rounder)

    def quantized(layer: nn.Linear) -> nn.Module:
        if avx2.fits(layer) and (kernel := avx2.kernel()):
            return avx2.Avx2Linear(layer, kernel)
        return Int8Linear(layer, rounder(layer.in_features))

    # A list of the layers themselves would keep every old weight alive until the end.
    for path, module in [pair for pair in model.named_modules() if any(pair[1].children())]:
        for name, layer in module.named_children():
            is_unused = path.endswith("EncDecAttention") and name in ("k", "v")
            if type(layer) is nn.Linear and layer is not head and not is_unused:
                setattr(module, name, quantized(layer))
            elif isinstance(layer, nn.GELU):
                layer.approximate = "none"  # three times as fast, and far closer than 8 bits
    config = getattr(model, "config", None)
    if config and config._attn_implementation == "sdpa" and not config.is_encoder_decoder:
        model.set_attn_implementation(_ATTENTION)
    return model


def check_int8(is_asked: bool) -> None:
    if is_asked and device().type != "cpu":
        raise InputError("int8 scoring runs on the CPU only; on a GPU use load_in_4bit")


def load_int8(spec: ModelSpec, layers: int | None = None) -> Any:
    """Weights that are stored in bfloat16 are rounded from there, so no float32 copy is made."""
    is_halved = not base_of(spec) and load_config(spec).dtype == torch.bfloat16
    if spec.dtype != "auto" or spec.load_in_4bit or not is_halved:
        return quantize_int8(load_model(spec, layers=layers))
    as_stored = spec.model_copy(update={"dtype": "bfloat16"})
    return quantize_int8(load_model(as_stored, layers=layers)).float()
