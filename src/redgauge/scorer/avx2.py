"""A linear layer on the kernel in `avx2.c`, which is compiled on first use."""

import ctypes
import subprocess
from ctypes import c_float, c_int, c_long, c_void_p
from functools import cache
from math import gcd
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn

from redgauge.store import cache_dir, sha256

_SOURCE = Path(__file__).with_suffix(".c")
_FLAGS = "-O3", "-mavx2", "-mfma", "-fopenmp", "-fno-math-errno", "-shared", "-fPIC"
_ROWS, _COLUMNS, _STEPS, _DEPTH = 6, 16, 16, 64  # the kernel's tile
# The largest value and the largest norm of a lane. The two norms' product fits in 16 bits, and so
# does a pair of the largest products.
_WEIGHT_LIMITS, _INPUT_LIMITS = (63, 140), (127, 234)


@cache
def kernel() -> ctypes.CDLL | None:
    """None where the library's own kernel is the quicker one, or there is no C compiler."""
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


def fits(layer: nn.Linear) -> bool:
    return layer.in_features % _DEPTH == 0 and layer.out_features % _COLUMNS == 0


class Avx2Linear(nn.Module):
    def __init__(self, layer: nn.Linear, library: ctypes.CDLL) -> None:
        super().__init__()
        self._library, self._bias, self._width = library, layer.bias, layer.in_features
        rounded, self._scales = self._rounded(layer.weight.detach(), _WEIGHT_LIMITS, offset=0)
        weights = rounded.transpose(1, 2).flatten(0, 1)[: layer.out_features].view(torch.int8)
        # To (tile of outputs, tile of inputs, step, output, lane, the lane's two inputs).
        tiles = weights.reshape(-1, _COLUMNS, self._width // _DEPTH, _STEPS, 2, 2)
        tiles = tiles.permute(0, 2, 3, 1, 4, 5).contiguous()
        # 16-bit sums wrap around, so this cancels the inputs' offset exactly.
        starts = (tiles.sum(2, dtype=torch.int16).sum(-1) * -128).to(torch.int16)
        self._packed = torch.cat([starts.view(torch.int8).flatten(2), tiles.flatten(2)], dim=2)
        self.weight = None  # T5 looks at it, to match its input's dtype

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
        outputs = torch.empty(*inputs.shape[:-1], len(self._scales), dtype=torch.float32)
        self._library.multiply(
            rounded.data_ptr(), len(scales), self._width, scales.data_ptr(),
            self._packed.data_ptr(), len(self._scales), self._scales.data_ptr(),
            outputs.data_ptr(), torch.get_num_threads(),
        )  # fmt: skip
        if self._bias is not None:
            outputs += self._bias
        return outputs.to(inputs.dtype)
