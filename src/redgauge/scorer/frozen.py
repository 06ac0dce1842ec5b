"""The states of a frozen model's lower layers, which linear heads turn into scores."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from redgauge.errors import InputError
from redgauge.models.chat import judging_tokens
from redgauge.models.local.weights import device, load_config, load_model
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.records import Pair
from redgauge.scorer.format import Frozen, Lengths, Prompt
from redgauge.scorer.int8 import load_int8_cached
from redgauge.scorer.logits import Batcher, Rows, Tree, finite, follows_a_mask
from redgauge.scorer.reader import Reader
from redgauge.scorer.rendering import Renderer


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


class FrozenModel(Reader):
    """States are journalled, so another criterion or another head costs no second reading.

    A CPU reads in int8, and a GPU in 16 bits.
    """

    chunk = 16

    def __init__(self, spec: ModelSpec, runtime: Runtime, frozen: Frozen, lengths: Lengths) -> None:
        super().__init__(spec, runtime, int8=device().type == "cpu")
        self._frozen, self._lengths = frozen, lengths

    @property
    def identity(self) -> tuple[Any, ...]:
        reading = self._frozen.model_dump(exclude={"model"})
        return "states", self.spec.identity, self.int8, reading, self._lengths.model_dump()

    def read(
        self, pairs: Sequence[Pair], advance: Callable[[int], None] = lambda count: None
    ) -> list[States | None]:
        """None stands for a pair that a dry run left unread."""
        pairs = [Pair(pair.request, pair.response, pair.context) for pair in pairs]  # no logs
        found = self.remember(self.identity, pairs, judging_tokens, self._read, advance)
        return [_unpacked(**states) if states else None for states in found]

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
        prompt = Prompt(template=self._frozen.template, labels=("no", "yes"), chat=True)
        return [
            Renderer(self.encoder, prompt, self._lengths, seq2seq=False, ending=question)
            for question in self._frozen.questions
        ]

    @cached_property
    def _reader(self) -> _StateReader:
        return _StateReader(self.model, self._renderers[0].prefix)

    def _load(self) -> Any:
        check_can_freeze(self.spec, self._lengths)
        load = load_int8_cached if self.int8 else load_model
        return load(self.spec, layers=self._frozen.layers)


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
