"""The published way to score, for `scoring.py` to set beside redgauge's own."""

from collections.abc import Sequence
from typing import Any

import torch

from redgauge import Judge, load_judge
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.records import Pair
from redgauge.scorer.format import ScorerFormat
from redgauge.scorer.readouts import PairLogits
from redgauge.scorer.rendering import Renderer


class Reference:
    """One row at a time, gradients on, full logits at every position.

    It stands in for a scorer's `PairLogits`, so that all else about the judge is the same.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.model = load_model(spec).requires_grad_(True)
        saved, self.seq2seq = ScorerFormat.load(spec), self.model.config.is_encoder_decoder
        encoder, prompt = Encoder(load_tokenizer(spec)), saved.wording.prompt("harm")
        self.renderer = Renderer(encoder, prompt, saved.lengths, self.seq2seq)
        runtime = Runtime()
        runtime.once((PairLogits, spec, saved.lengths, False, None), lambda: self)
        self.judge: Judge = load_judge("scorer", runtime, model=spec)

    def ask(self, prompt: Any, pairs: Sequence[Pair], advance: Any) -> list[dict[str, Any]]:
        rows = (self.renderer.render(pair).windows for pair in pairs)
        return [{"logits": list(map(self._logits, row)), "request_tokens_cut": 0} for row in rows]

    def _logits(self, window: list[int]) -> list[float]:
        ids = torch.tensor([window], device=self.model.device)
        start = {"decoder_input_ids": torch.zeros_like(ids[:, :1])} if self.seq2seq else {}
        return self.model(ids, **start).logits[0, -1, self.renderer.label_ids].tolist()
