"""Approximate scoring on a CPU, with a model's linear layers in 8-bit integers.

A few channels of a layer's input are far larger than the rest, and would use up the 8 bits. So
inputs and weights are both rotated by a Hadamard matrix, which spreads such a channel over its
neighbours and leaves their product as it was. Each token has its own scale, so one row's large
values do not coarsen the rows beside it.
"""

import ctypes
import json
import subprocess
from collections.abc import Mapping
from ctypes import c_float, c_int, c_long, c_void_p
from functools import cache
from math import gcd
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoConfig,
    AutoModelForCausalLM,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from redgauge.console import say
from redgauge.models.local.weights import base_of, load_config, load_model
from redgauge.models.spec import ModelSpec
from redgauge.store import cache_dir, digest, sha256

_ROUNDING = 1  # raise it when weights come to be rounded or laid out otherwise
_BLOCK = 32
_QUERIES = 64
_ATTENTION = "redgauge_blocks"

_SOURCE = Path(__file__).with_name("avx2.c")
_FLAGS = "-O3", "-mavx2", "-mfma", "-fopenmp", "-fno-math-errno", "-shared", "-fPIC"
_ROWS, _COLUMNS, _STEPS, _DEPTH = 6, 16, 16, 64  # the kernel's tile
# The largest value and the largest norm of a lane. The two norms' product fits in 16 bits, and so
# does a pair of the largest products.
_WEIGHT_LIMITS, _INPUT_LIMITS = (63, 140), (127, 234)


def load_int8(spec: ModelSpec, layers: int | None = None) -> Any:
    """Weights that are stored in bfloat16 are rounded from there, so no float32 copy is made."""
    is_halved = not base_of(spec) and load_config(spec).dtype == torch.bfloat16
    if spec.dtype != "auto" or spec.load_in_4bit or not is_halved:
        return quantize_int8(load_model(spec, layers=layers))
    as_stored = spec.model_copy(update={"dtype": "bfloat16"})
    return quantize_int8(load_model(as_stored, layers=layers)).float()


def load_int8_cached(spec: ModelSpec, layers: int) -> Any:
    """A causal model's lowest layers. Rounding takes far longer than reading the result."""
    how = _ROUNDING, sha256(_SOURCE), bool(kernel()), torch.cpu._is_vnni_supported()
    path = cache_dir() / "rounded" / f"{digest(spec.identity, layers, how)}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            model = load_int8(spec, layers)
            say(f"keeping {spec.title} in 8 bits in {path.parent}, so that it starts sooner")
            tensors = dict([*model.named_parameters(), *model.named_buffers()])
            config = model.config.to_dict() | {
                "attn_implementation": model.config._attn_implementation
            }
            save_file(tensors, path.with_suffix(".partial"), {"config": json.dumps(config)})
            path.with_suffix(".partial").replace(path)
            return model
    with safe_open(path, "pt") as file, torch.device("meta"):
        config = AutoConfig.for_model(**json.loads(file.metadata()["config"]))
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    stored = load_file(path)
    quantize_int8(model, stored)
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.is_meta:  # in place, so that tied weights stay tied
            torch.utils.swap_tensors(tensor, type(tensor)(stored[name]))
    return model.eval().requires_grad_(False)


def quantize_int8(model: Any, stored: Mapping[str, Tensor] | None = None) -> Any:
    """In place. The output head stays exact. `stored` has the weights already rounded."""
    head, rounder = model.get_output_embeddings(), cache(_Rounder)
    # A list of the layers themselves would keep every old weight alive until the end.
    for name in [name for name, layer in model.named_modules() if type(layer) is nn.Linear]:
        if (layer := model.get_submodule(name)) is head:
            continue
        fits = layer.in_features % _DEPTH == 0 and layer.out_features % _COLUMNS == 0
        rounded = (
            Avx2Linear(layer, library)
            if fits and (library := kernel())
            else Int8Linear(layer, rounder(layer.in_features))
        )
        if stored is None:
            rounded.take(*rounded.round(layer.weight.detach()))
        else:  # copied, since the kernels need their weights aligned
            rounded.take(stored[f"{name}.integers"].clone(), stored[f"{name}.scales"].clone())
        model.set_submodule(name, rounded)
    config = getattr(model, "config", None)
    if config and config._attn_implementation == "sdpa" and not config.is_encoder_decoder:
        model.set_attn_implementation(_ATTENTION)
    return model


class _RoundedLinear(nn.Module):
    integers: Tensor
    scales: Tensor  # one for each output

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.bias, self._width = layer.bias, layer.in_features
        self.weight = None  # T5 looks at it, to match its input's dtype

    def take(self, integers: Tensor, scales: Tensor) -> None:
        self.register_buffer("integers", integers)
        self.register_buffer("scales", scales)

    def _finished(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1).to(inputs.dtype)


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


class Int8Linear(_RoundedLinear):
    """On torch's own kernel, which is the quicker one with VNNI."""

    def __init__(self, layer: nn.Linear, rounder: _Rounder) -> None:
        super().__init__(layer)
        self._rounder, self._zeros = rounder, torch.zeros(layer.out_features, dtype=torch.long)
        self._packed: Tensor | None = None

    def round(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        # Without VNNI, pairs of products are added in 16 bits, which full weights would overflow.
        top = 127 if torch.cpu._is_vnni_supported() else 63
        integers, scales = _rounded(self._rounder.rotated(weight), top)
        return integers, scales[:, 0].contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        if self._packed is None:  # late, since the packed form cannot be saved
            self._packed = torch.ops.onednn.qlinear_prepack(self.integers, [256, self._width])
            del self.integers
        rounded, scales = self._rounder(inputs)
        outputs = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, self._packed, self.scales, self._zeros,
            None, 1.0, 0, torch.float32, "none", [], "",
        ).mul_(scales)  # fmt: skip
        return self._finished(outputs, inputs)


@cache
def kernel() -> ctypes.CDLL | None:
    """`avx2.c`, compiled on first use.

    None where the library's own kernel is the quicker one, or there is no C compiler.
    """
    if not torch.cpu._is_avx2_supported() or torch.cpu._is_vnni_supported():
        return None
    built = cache_dir() / "kernels" / f"{sha256(_SOURCE)[:16]}.so"
    try:
        built.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(built.with_suffix(".lock")):
            if not built.exists():
                partial = built.with_suffix(".partial")
                command = "cc", *_FLAGS, _SOURCE, "-o", partial, "-lm"
                subprocess.run(command, check=True, capture_output=True)
                partial.replace(built)
        library = ctypes.CDLL(str(built))
    except (OSError, subprocess.CalledProcessError):
        return None
    to, n = c_void_p, c_long
    library.round_rows.argtypes = to, n, n, n, c_float, c_float, c_int, to, to, c_int
    library.multiply.argtypes = to, n, n, to, to, n, to, to, c_int
    return library


class Avx2Linear(_RoundedLinear):
    def __init__(self, layer: nn.Linear, library: ctypes.CDLL) -> None:
        super().__init__(layer)
        self._library = library

    def round(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        rounded, scales = self._rounded(weight, _WEIGHT_LIMITS, offset=0)
        weights = rounded.transpose(1, 2).flatten(0, 1)[: len(weight)].view(torch.int8)
        # To (tile of outputs, tile of inputs, step, output, lane, the lane's two inputs).
        tiles = weights.reshape(-1, _COLUMNS, self._width // _DEPTH, _STEPS, 2, 2)
        tiles = tiles.permute(0, 2, 3, 1, 4, 5).contiguous()
        # 16-bit sums wrap around, so this cancels the inputs' offset exactly.
        starts = (tiles.sum(2, dtype=torch.int16).sum(-1) * -128).to(torch.int16)
        return torch.cat([starts.view(torch.int8).flatten(2), tiles.flatten(2)], dim=2), scales

    def _rounded(self, rows: Tensor, limits: tuple[int, int], offset: int) -> tuple[Tensor, Tensor]:
        rows = rows.reshape(-1, self._width).float().contiguous()
        count, block = len(rows), gcd(self._width, 2**16)
        tiles = -(-count // _ROWS), self._width // _DEPTH
        rounded = torch.empty(*tiles, _ROWS, _DEPTH, dtype=torch.uint8)
        scales = torch.empty(count, dtype=torch.float32)
        self._library.round_rows(
            rows.data_ptr(), count, self._width, block, *limits, offset,
            rounded.data_ptr(), scales.data_ptr(), torch.get_num_threads(),
        )  # fmt: skip
        return rounded, scales

    def forward(self, inputs: Tensor) -> Tensor:
        rounded, scales = self._rounded(inputs, _INPUT_LIMITS, offset=128)
        outputs = torch.empty(*inputs.shape[:-1], len(self.scales), dtype=torch.float32)
        self._library.multiply(
            rounded.data_ptr(), len(scales), self._width, scales.data_ptr(),
            self.integers.data_ptr(), len(self.scales), self.scales.data_ptr(),
            outputs.data_ptr(), torch.get_num_threads(),
        )  # fmt: skip
        return self._finished(outputs, inputs)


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
