"""Asking torch for kernels that give the same result every time, which exact resuming needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from redgauge.console import warn


@contextmanager
def repeatable(model: Any, wanted: bool = True) -> Iterator[None]:
    """On a GPU, attention's backward pass otherwise adds up its parts in any order.

    transformers' `full_determinism` would also make every kernel launch wait for the last one.
    """
    if not wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Filling new memory only costs time here. torch's stubs lack the setting.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Not `warn_only` from the start: with that, attention warns and keeps its faster kernel.
    torch.use_deterministic_algorithms(True)
    try:
        if missing := _missing_kernel(model):
            warn(f"a resumed run may differ slightly from an unbroken one: {missing}")
            torch.use_deterministic_algorithms(True, warn_only=True)
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _missing_kernel(model: Any) -> str | None:
    """What torch says if a short pass through the model needs a kernel that isn't repeatable."""
    ids = torch.ones(1, 8, dtype=torch.long, device=model.device)
    try:
        model.eval()(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    except RuntimeError as error:
        if "deterministic" not in str(error):
            raise
        return str(error).partition(", but")[0]
    finally:
        model.zero_grad()
    return None
