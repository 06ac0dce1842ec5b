"""Batched decoding in which every row has its own settings and its own random stream.

`generate` takes one setting and one stream for a whole batch, so a reply would depend on its
neighbours, and a resumed run would differ from an unbroken one. Here equal prompts are also read
once, and a finished row leaves the batch.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.models.chat import Decoding
from redgauge.models.local.cache_name import CACHE
from redgauge.models.local.encoding import pad
from redgauge.store import seed_from


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    stopped: bool = False  # at a stop token, rather than at the length limit
    first_logprobs: dict[int, float] = field(default_factory=dict)


def choose(logits: torch.Tensor, decoding: Decoding, generator: torch.Generator) -> int:
    """The next token, from one row of logits."""
    if decoding.temperature == 0:
        return int(logits.argmax())
    probabilities = (logits / decoding.temperature).softmax(-1)
    if decoding.top_k or decoding.top_p < 1:
        top, ids = probabilities.topk(min(decoding.top_k or len(logits), len(logits)))
        top = top / top.sum()
        kept = top.cumsum(0) - top < decoding.top_p
        kept[0] = True
        probabilities = torch.zeros_like(probabilities).scatter(0, ids[kept], top[kept])
    cumulative = probabilities.double().cumsum(0)
    draw = torch.rand((), generator=generator, dtype=torch.float64) * cumulative[-1]
    return int(torch.searchsorted(cumulative, draw, right=True))


@torch.inference_mode()
def generate(
    model: Any,
    prompts: Sequence[Sequence[int]],
    decodings: Sequence[Decoding],
    stop_ids: Collection[int],
) -> list[Completion]:
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
    batch = _Batch(model, list(distinct))
    completions = [Completion() for _ in prompts]
    streams = [
        torch.Generator().manual_seed(seed_from(decoding.seed, list(prompt)))
        for decoding, prompt in zip(decodings, prompts, strict=True)
    ]
    rows = {index: distinct[tuple(prompt)] for index, prompt in enumerate(prompts)}
    while True:
        # Sequences that have not yet diverged go on sharing a row of the batch.
        branches: dict[tuple[int, int], int] = {}
        for index, row in list(rows.items()):
            completion, decoding = completions[index], decodings[index]
            if decoding.top_logprobs and not completion.ids:
                logprobs = batch.logits[row].log_softmax(-1)
                values, ids = logprobs.topk(min(decoding.top_logprobs, len(logprobs)))
                completion.first_logprobs = dict(zip(ids.tolist(), values.tolist(), strict=True))
            token = choose(batch.logits[row], decoding, streams[index])
            completion.stopped = token in stop_ids
            if not completion.stopped:
                completion.ids.append(token)
            if completion.stopped or len(completion.ids) >= decoding.max_tokens:
                del rows[index]
            else:
                rows[index] = branches.setdefault((row, token), len(branches))
        if not rows:
            return completions
        batch.step(*zip(*branches, strict=True))


class _Batch:
    """A causal or seq2seq model part-way through a batch. `logits` are for the next token."""

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]]) -> None:
        self._model = model
        self._cache: Any = None
        self._encoded: torch.Tensor | None = None
        seq2seq = model.config.is_encoder_decoder
        ids, self._mask = pad(prompts, 0, model.device, left=not seq2seq)
        if seq2seq:
            self._encoded = model.get_encoder()(input_ids=ids, attention_mask=self._mask)[0]
            ids = torch.full_like(ids[:, :1], model.config.decoder_start_token_id)
        self._forward(ids)

    def step(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Go on with these rows only, each extended by its token."""
        if list(rows) != list(range(len(self._mask))):
            kept = torch.tensor(rows, device=self._mask.device)
            self._cache.reorder_cache(kept)
            self._mask = self._mask[kept]
            self._encoded = None if self._encoded is None else self._encoded[kept]
        ids = torch.tensor(tokens, device=self._mask.device)[:, None]
        if self._encoded is None:
            self._mask = torch.cat([self._mask, torch.ones_like(ids)], dim=1)
        self._forward(ids)

    def _forward(self, ids: torch.Tensor) -> None:
        inputs: dict[str, Any]
        if self._encoded is None:
            positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs = {"input_ids": ids, "position_ids": positions, "logits_to_keep": 1}
        else:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": (self._encoded,)}
        output = self._model(
            **inputs | {CACHE: self._cache}, attention_mask=self._mask, use_cache=True
        )
        self._cache = output[CACHE]
        self.logits = output.logits[:, -1].float().cpu()
        if self.logits.isnan().any():
            raise InputError("the model gave NaN logits; set its dtype to bfloat16 or float32")
