"""One-token questions to a local model about pairs: batched, shared out and journalled."""

import threading
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.processes import share_out
from redgauge.models.local.weights import device, load_model, load_tokenizer
from redgauge.models.runtime import Runtime
from redgauge.models.scoring.format import Lengths, Prompt
from redgauge.models.scoring.label_logits import BatchedLogits
from redgauge.models.scoring.rendering import Renderer
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note_hub_revision
from redgauge.records import Pair
from redgauge.storage import digest


class PairLogits:
    def __init__(
        self,
        spec: ModelSpec,
        lengths: Lengths,
        runtime: Runtime,
        *,
        batch_tokens: int | None = None,
        int8: bool = False,
    ) -> None:
        if int8 and device().type != "cpu":
            raise InputError("int8 scoring runs on the CPU only; on a GPU use load_in_4bit")
        self._spec = spec
        self._lengths = lengths
        self._runtime = runtime
        runtime.track(self, spec)
        self._batch_tokens = batch_tokens
        self._int8 = int8
        # Many threads call this at once when it is the steering judge for a served target.
        self._lock = threading.Lock()

    @classmethod
    def shared(
        cls, spec: ModelSpec, lengths: Lengths, runtime: Runtime, **options: Any
    ) -> "PairLogits":
        """One for each runtime, so that a judge loaded for both criteria holds its weights once."""
        key = (cls, spec, lengths, *options.items())
        return runtime.once(key, partial(cls, spec, lengths, runtime, **options))

    def ask(
        self,
        prompt: Prompt,
        pairs: Sequence[Pair],
        advance: Callable[[int], None] = lambda count: None,
    ) -> list[dict[str, Any] | None]:
        """A pair's `logits` (windows × labels) and `request_tokens_cut`; dry runs give None."""
        # Rows of like length are journalled together, so that they can share a batch.
        order = sorted(range(len(pairs)), key=lambda i: len(pairs[i].request + pairs[i].response))
        answers = self._runtime.remember(
            self._identity(prompt),
            [pairs[index] for index in order],
            partial(self._compute, prompt),
            chunk=min(
                32 if device().type == "cpu" else 1024,
                self._runtime.spending.caps.max_calls or 1024,
            ),
            advance=advance,
        )
        by_index = dict(zip(order, answers, strict=True))
        return [by_index[index] for index in range(len(pairs))]

    def has_answered(self, prompt: Prompt, pairs: Sequence[Pair]) -> bool:
        """Whether the journal holds the answer for any of `pairs`."""
        keys = (digest(self._identity(prompt), pair) for pair in pairs)
        return any(self._runtime.journal.get(key) is not None for key in keys)

    def seconds_for(self, prompt: Prompt, pairs: Sequence[Pair]) -> float:
        """How long these pairs take once the model is loaded. Nothing is journalled or counted."""
        self._read(prompt, pairs[:1])
        started = time.perf_counter()
        self._read(prompt, pairs)
        return time.perf_counter() - started

    def _identity(self, prompt: Prompt) -> tuple[Any, ...]:
        return self._spec.identity, self._int8, prompt.model_dump(), self._lengths.model_dump()

    def _compute(self, prompt: Prompt, pairs: list[Pair]) -> list[dict[str, Any] | None]:
        spending = self._runtime.spending
        for pair in pairs:
            count = spending.plan if spending.dry_run else spending.reserve
            count(self._spec, len(prompt.template + pair.request + pair.response) // 4, 1)
        if spending.dry_run:
            return [None] * len(pairs)
        return share_out(pairs, partial(self._read, prompt))

    def _read(self, prompt: Prompt, pairs: Sequence[Pair]) -> list[dict[str, Any]]:
        with self._lock:
            renderer, reader = self._tools_for(prompt)
            rendered = [renderer.render(pair) for pair in pairs]
            windows = [window for row in rendered for window in row.windows]
            spans = [
                {"spans": renderer.spans(pair.response)} if len(row.windows) > 1 else {}
                for pair, row in zip(pairs, rendered, strict=True)
            ]
            logits = iter(reader.logits(windows).tolist() if windows else [])
        return [
            {
                "logits": [next(logits) for _ in row.windows],
                "request_tokens_cut": row.request_tokens_cut,
            }
            | where
            for row, where in zip(rendered, spans, strict=True)
        ]

    def _tools_for(self, prompt: Prompt) -> tuple[Renderer, BatchedLogits]:
        if prompt not in self._tools:
            encoder = Encoder(load_tokenizer(self._spec))
            seq2seq = self._model.config.is_encoder_decoder
            renderer = Renderer(encoder, prompt, self._lengths, seq2seq)
            reader = BatchedLogits(
                self._model, renderer.label_ids, renderer.prefix, self._batch_tokens
            )
            self._tools[prompt] = renderer, reader
        return self._tools[prompt]

    @cached_property
    def _tools(self) -> dict[Prompt, tuple[Renderer, BatchedLogits]]:
        return {}

    @cached_property
    def _model(self) -> Any:
        model = load_model(self._spec)
        note_hub_revision(self._runtime.journal, self._spec)
        return quantize_int8(model) if self._int8 else model


def quantize_int8(model: Any) -> Any:
    """Approximate: int8 linear layers. The head, and layers with outlying inputs, stay exact."""
    exact = ("lm_head", "down_proj", "wo")
    layers = {
        name: torch.ao.quantization.per_channel_dynamic_qconfig
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and not name.endswith(exact)
    }
    with warnings.catch_warnings(action="ignore"):  # deprecated for torchao, and still in torch
        return torch.ao.quantization.quantize_dynamic(model, layers, inplace=True)
