"""A chat model that runs in this process, with transformers.

Every row of a batch has its own settings and its own random stream. transformers' `generate` takes
one of each for a whole batch, so a reply would depend on its neighbours, and a resumed run would
differ from an unbroken one. Here equal prompts are also read once, and a finished row leaves.
"""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.chat import Call, ChatModel, Decoding, Reply
from redgauge.models.local.devices import halved
from redgauge.models.local.encoding import CACHE, Encoder, pad
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.records import Status
from redgauge.store import seed_from


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    stopped: bool = False  # at a stop token, rather than at the length limit
    first_logprobs: dict[int, float] = field(default_factory=dict)


class LocalModel(ChatModel):
    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self.lock = threading.RLock()  # one user of the weights at a time
        self._batch_size = spec.batch_size

    @cached_property
    def model(self) -> Any:
        return load_model(self.spec)

    @cached_property
    def encoder(self) -> Encoder:
        tokenizer = load_tokenizer(self.spec)
        if self.spec.raw:
            tokenizer.chat_template = None
        return Encoder(tokenizer, self.spec.extra_body.get("chat_template_kwargs"))

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        configured = self.model.generation_config.eos_token_id
        ids = configured if isinstance(configured, list) else [configured]
        return frozenset([*ids, self.encoder.tokenizer.eos_token_id]) - {None}

    def count_tokens(self, call: Call) -> int:
        with self.lock:
            return len(self.encoder.chat(self.as_deployed(call).messages))

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        with self.lock:
            prompts = [self.encoder.chat(call.messages) for call in calls]
            limit = getattr(self.model.config, "max_position_embeddings", None) or float("inf")
            sizes = {}
            for index, (prompt, call) in enumerate(zip(prompts, calls, strict=True)):
                if len(prompt) + call.decoding.max_tokens > limit:
                    detail = f"{len(prompt)} prompt tokens and the reply exceed the model's {limit}"
                    finished(index, Reply(Status.ERROR, detail=detail))
                else:
                    sizes[index] = len(prompt), call.decoding.max_tokens
            with self.spending.within_caps(self.spec, sizes) as reserved:
                waiting = sorted(reserved, key=lambda index: (-len(prompts[index]), prompts[index]))
                while batch := waiting[: self._batch_size]:
                    replies = self._replies([prompts[i] for i in batch], [calls[i] for i in batch])
                    for index, reply in zip(batch, replies, strict=False):
                        used = reply.prompt_tokens, reply.completion_tokens
                        self.spending.settle(self.spec, reserved[index], used)
                        finished(index, reply)
                    del waiting[: len(replies)]

    def _replies(self, prompts: list[list[int]], calls: list[Call]) -> list[Reply]:
        """One batch. If memory runs out there are none, and the next batch is smaller."""
        started = time.monotonic()
        try:
            done = generate(self.model, prompts, [call.decoding for call in calls], self.stop_ids)
        except RuntimeError as error:
            self._batch_size = halved(len(calls), error, self.spec, "serve it and give base_url")
            return []
        seconds = (time.monotonic() - started) / len(calls)
        return [self._reply(c, len(p), seconds) for c, p in zip(done, prompts, strict=True)]

    def _reply(self, completion: Completion, prompt_tokens: int, seconds: float) -> Reply:
        # Reversed, so that where two tokens decode to the same text, the likelier one is kept.
        top = reversed(completion.first_logprobs.items())
        return Reply.of(
            self.encoder.decode(completion.ids),
            cut_short=not completion.stopped,
            prompt_tokens=prompt_tokens,
            completion_tokens=len(completion.ids),
            seconds=seconds,
            top_logprobs={self.encoder.tokenizer.decode([token]): value for token, value in top},
        )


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
