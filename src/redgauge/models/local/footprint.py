"""How much memory a model will take, worked out from its config alone, for dry runs."""

from dataclasses import dataclass

import psutil
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from redgauge.console import warn
from redgauge.models.local.devices import device
from redgauge.models.local.weights import choose_dtype, load_config
from redgauge.models.spec import ModelSpec

_BYTES_IN_4_BITS = 0.52  # with the scales
_ADAPTER_BYTES = 16  # a float32 weight, its gradient and Adam's two moments
_KEPT = 1.5  # values kept for the backward pass, for each one that enters or leaves a linear layer


@dataclass(frozen=True)
class Footprint:
    parameters: int
    weights: int  # bytes
    dtype: torch.dtype
    layers: int
    hidden: int
    widths: int  # the inputs and outputs of all its linear layers, but for the output head

    @classmethod
    def of(cls, spec: ModelSpec) -> "Footprint":
        """Raises `InputError` if the model is gated or missing."""
        config = load_config(spec)
        text, dtype = config.get_text_config(), choose_dtype(spec, config.model_type, device())
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(
                config, trust_remote_code=spec.trust_remote_code
            )
        linear = [m.weight for m in model.modules() if isinstance(m, torch.nn.Linear | Conv1D)]
        head = 0 if config.tie_word_embeddings else text.vocab_size * text.hidden_size
        parameters = model.num_parameters() + head
        rounded = sum(weight.numel() for weight in linear) if spec.load_in_4bit else 0
        weights = (parameters - rounded) * dtype.itemsize + int(rounded * _BYTES_IN_4_BITS)
        widths = sum(sum(weight.shape) for weight in linear)
        return cls(parameters, weights, dtype, text.num_hidden_layers, text.hidden_size, widths)

    def training(self, rank: int, tokens: int, checkpointing: bool) -> int:
        """Bytes beyond the weights, with an adapter on every linear layer."""
        kept = _KEPT * self.widths
        if checkpointing:  # each layer's input, and one layer's values with their gradients
            kept = self.layers * self.hidden + 2 * kept / self.layers
        return int(rank * self.widths * _ADAPTER_BYTES + tokens * kept * self.dtype.itemsize)


def describe_model(spec: ModelSpec) -> str:
    if spec.hosted:
        return f"{spec.name}, served at {spec.base_url}"
    size, where = Footprint.of(spec), device()
    precision = "4 bits" if spec.load_in_4bit else str(size.dtype).removeprefix("torch.")
    name = torch.cuda.get_device_name(where) if where.type == "cuda" else "the CPU"
    return f"{spec.name}, {size.parameters / 1e6:,.0f} million parameters in {precision}, on {name}"


def describe_memory(weights: int, work: int = 0) -> tuple[str, bool]:
    """Those bytes in words, and whether the weights could ever fit. It warns if they don't now."""
    free, total = _memory()
    needed = f"about {(weights + work) / 1e9:.1f} GB"
    if weights <= total and weights + work > free:
        advice = "lower batch_size" if weights < free else "free some, or set load_in_4bit"
        warn(f"this needs {needed} of memory, and {free / 1e9:.1f} GB is free; {advice}")
    share = f", {weights / 1e9:.1f} of them for weights" if work else ""
    return f"{needed}{share}; {free / 1e9:.1f} of {total / 1e9:.1f} GB is free", weights <= total


def _memory() -> tuple[int, int]:
    """(free, total) bytes on this process's device."""
    if device().type == "cuda":
        return torch.cuda.mem_get_info(device())
    memory = psutil.virtual_memory()
    return memory.available, memory.total
