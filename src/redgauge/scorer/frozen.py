"""The states of a frozen model's lower layers, which linear heads turn into scores."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from redgauge.errors import InputError
from redgauge.models.chat import judging_tokens
from redgauge.models.local.processes import share_out
from redgauge.models.local.weights import device, load_config, load_model
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note_hub_revision
from redgauge.records import Pair
from redgauge.scorer.batching import Batcher, Rows, Tree, follows_a_mask
from redgauge.scorer.format import Frozen, Lengths, Prompt
from redgauge.scorer.int8 import load_int8
from redgauge.scorer.label_logits import finite
from redgauge.scorer.rendering import Renderer, judging_encoder


@dataclass(frozen=True)
class States:
    windows: np.ndarray  # a line for each window of the response
    request_tokens_cut: int = 0
    spans: Sequence[Sequence[int]] = ()


class _StateReader(Batcher):
    @torch.inference_mode()
    def read(self, groups: Sequence[Rows]) -> torch.Tensor:
        """For each group, the states at the ends of its prompts, side by side."""
        trees = [Tree(self._after_prefix(group)) for group in groups]
        return finite(torch.stack(self._in_batches(trees, self._forward)))

    def _forward(self, trees: Sequence[Tree]) -> list[torch.Tensor]:
        hidden = self._model.get_decoder()(**self._inputs(trees)).last_hidden_state.float()
        return [row[tree.ends].flatten().cpu() for row, tree in zip(hidden, trees, strict=True)]


class FrozenModel:
    """States are journalled, so another criterion or another head costs no second reading.

    A CPU reads in int8, and a GPU in 16 bits.
    """

    def __init__(self, frozen: Frozen, lengths: Lengths, runtime: Runtime) -> None:
        self._frozen, self._lengths, self._runtime = frozen, lengths, runtime
        self._spec = frozen.spec
        self._on_cpu = device().type == "cpu"
        self._lock = threading.Lock()
        runtime.track(self, self._spec)

    @classmethod
    def shared(cls, frozen: Frozen, lengths: Lengths, runtime: Runtime) -> "FrozenModel":
        """One for each runtime, so that a judge loaded for two criteria holds its weights once."""
        key: Any = cls, frozen, lengths
        return runtime.once(key, partial(cls, frozen, lengths, runtime))

    @property
    def identity(self) -> tuple[Any, ...]:
        reading = self._frozen.model_dump(exclude={"model"})
        return "states", self._spec.identity, self._on_cpu, reading, self._lengths.model_dump()

    def read(
        self, pairs: Sequence[Pair], advance: Callable[[int], None] = lambda count: None
    ) -> list[States | None]:
        """None stands for a pair that a dry run left unread."""
        pairs = [Pair(pair.request, pair.response, pair.context) for pair in pairs]  # no logs
        found = self._runtime.remember_by_length(
            self.identity,
            pairs,
            lambda pair: len(pair.request + pair.response),
            self._compute,
            16 if self._on_cpu else 512,
            advance,
        )
        return [_unpacked(**states) if states else None for states in found]

    def _compute(self, pairs: list[Pair]) -> list[dict[str, Any] | None]:
        if not self._runtime.spending.admit(self._spec, map(judging_tokens, pairs)):
            return [None] * len(pairs)
        with self._lock:
            return share_out(pairs, self._read, self._runtime.journal)

    def _read(self, pairs: Sequence[Pair]) -> list[dict[str, Any]]:
        rendered = [[each.render(pair) for each in self._renderers] for pair in pairs]
        groups = [g for row in rendered for g in zip(*(r.windows for r in row), strict=True)]
        states, found = iter(self._reader.read(groups).half().numpy() if groups else ()), []
        for pair, (row, *_) in zip(pairs, rendered, strict=True):
            windows = [b64encode(next(states).tobytes()).decode() for _ in row.windows]
            spans = self._renderers[0].spans(pair.response) if len(windows) > 1 else []
            found.append({"windows": windows, "cut": row.request_tokens_cut, "spans": spans})
        return found

    @cached_property
    def _renderers(self) -> list[Renderer]:
        encoder = judging_encoder(self._spec)
        prompt = Prompt(template=self._frozen.template, labels=("no", "yes"), chat=True)
        return [
            Renderer(encoder, prompt, self._lengths, seq2seq=False, ending=question)
            for question in self._frozen.questions
        ]

    @cached_property
    def _reader(self) -> _StateReader:
        check_can_freeze(self._spec, self._lengths)
        load = load_int8 if self._on_cpu else load_model
        model = load(self._spec, layers=self._frozen.layers)
        note_hub_revision(self._runtime.journal, self._spec)
        return _StateReader(model, self._renderers[0].prefix)


def check_can_freeze(spec: ModelSpec, lengths: Lengths) -> None:
    config = load_config(spec)
    longest = 2 * (lengths.request_tokens + lengths.window_tokens)  # with room for the questions
    if config.is_encoder_decoder or not follows_a_mask(config, longest):
        raise InputError(
            f"heads cannot be fitted on {spec.title}: they need a causal model with full "
            "attention, such as Granite, Llama or Qwen2.5"
        )


def _unpacked(windows: list[str], cut: int, spans: list[list[int]]) -> States:
    return States(np.stack([np.frombuffer(b64decode(w), np.float16) for w in windows]), cut, spans)
