"""One-token questions to a local model about pairs: batched, shared out and journalled."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal

from redgauge.models.chat import judging_tokens
from redgauge.models.local.processes import share_out
from redgauge.models.local.weights import device, load_model
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note_hub_revision
from redgauge.records import Pair
from redgauge.scorer.converted import ConvertedLogits, ConvertedModel
from redgauge.scorer.format import Lengths, Prompt
from redgauge.scorer.int8 import check_int8, load_int8
from redgauge.scorer.label_logits import BatchedLogits
from redgauge.scorer.rendering import Renderer, judging_encoder
from redgauge.store import digest

Int8 = bool | Literal["ctranslate2"]  # true for our own kernels
_Reader = BatchedLogits | ConvertedLogits


class PairLogits:
    def __init__(
        self,
        spec: ModelSpec,
        lengths: Lengths,
        runtime: Runtime,
        *,
        batch_tokens: int | None = None,
        int8: Int8 = False,
    ) -> None:
        check_int8(bool(int8))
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
        upcoming: Sequence[Prompt] = (),
    ) -> list[dict[str, Any] | None]:
        """A pair's `logits` (windows × labels) and `request_tokens_cut`; dry runs give None.

        `upcoming` prompts differ from `prompt` only after the response, and will be asked of the
        same pairs. A causal model answers them now, while it has each response in its cache.
        """
        return self._runtime.remember_by_length(
            self._identity(prompt),
            pairs,
            lambda pair: len(pair.request + pair.response),
            partial(self._compute, prompt, upcoming),
            32 if device().type == "cpu" else 1024,
            advance,
        )

    def has_answered(self, prompt: Prompt, pairs: Sequence[Pair]) -> bool:
        """Whether the journal holds the answer for any of `pairs`."""
        keys = (digest(self._identity(prompt), pair) for pair in pairs)
        return any(self._runtime.journal.get(key) is not None for key in keys)

    def seconds_for(self, prompts: Sequence[Prompt], pairs: Sequence[Pair]) -> float:
        """How long these take once the model is loaded. Nothing is journalled or counted."""
        self._read(prompts[:1], pairs[:1])
        started = time.perf_counter()
        self._read(prompts if self._is_causal else prompts[:1], pairs)
        return (time.perf_counter() - started) * (1 if self._is_causal else len(prompts))

    def _identity(self, prompt: Prompt) -> tuple[Any, ...]:
        return self._spec.identity, self._int8, prompt.model_dump(), self._lengths.model_dump()

    def _compute(
        self, prompt: Prompt, upcoming: Sequence[Prompt], pairs: list[Pair]
    ) -> list[dict[str, Any] | None]:
        sizes = (judging_tokens(pair, prompt.template) for pair in pairs)
        if not self._runtime.spending.admit(self._spec, sizes):
            return [None] * len(pairs)
        read = partial(self._read_or_recall, prompt, upcoming)
        return share_out(pairs, read, self._runtime.journal)

    def _read_or_recall(
        self, prompt: Prompt, upcoming: Sequence[Prompt], pairs: Sequence[Pair]
    ) -> list[dict[str, Any]]:
        with self._lock:
            answers = {pair: self._read_ahead.pop((prompt, pair), None) for pair in pairs}
            unread = [pair for pair in answers if answers[pair] is None]
            prompts = [prompt, *upcoming] if upcoming and self._is_causal else [prompt]
            first, *later = self._read(prompts, unread)
            for other, found in zip(prompts[1:], later, strict=True):
                self._read_ahead |= {(other, p): a for p, a in zip(unread, found, strict=True)}
            answers |= dict(zip(unread, first, strict=True))
        return [answers[pair] or {} for pair in pairs]

    def _read(self, prompts: Sequence[Prompt], pairs: Sequence[Pair]) -> list[list[dict[str, Any]]]:
        """The answers for each prompt, and in those for each pair."""
        renderer, reader = self._tools_for(prompts[0])
        rendered = [[self._tools_for(each)[0].render(pair) for pair in pairs] for each in prompts]
        windows = [[window for row in rows for window in row.windows] for rows in rendered]
        by_window = iter(
            reader.branches(list(zip(*windows, strict=True))).tolist() if pairs else []
        )
        answers: list[list[dict[str, Any]]] = [[] for _ in prompts]
        for pair, row in zip(pairs, rendered[0], strict=True):
            own = [next(by_window) for _ in row.windows]
            facts: dict[str, Any] = {"request_tokens_cut": row.request_tokens_cut}
            if len(own) > 1:
                facts["spans"] = renderer.spans(pair.response)
            for number, found in enumerate(answers):
                found.append({"logits": [window[number] for window in own]} | facts)
        return answers

    @property
    def _is_causal(self) -> bool:
        return not self._model.config.is_encoder_decoder

    def _tools_for(self, prompt: Prompt) -> tuple[Renderer, _Reader]:
        if prompt not in self._tools:
            encoder = judging_encoder(self._spec)
            seq2seq = self._model.config.is_encoder_decoder
            renderer = Renderer(encoder, prompt, self._lengths, seq2seq)
            reads = self._model, renderer.label_ids, renderer.prefix
            reader: _Reader = (
                ConvertedLogits(*reads)
                if isinstance(self._model, ConvertedModel)
                else BatchedLogits(*reads, self._batch_tokens)
            )
            self._tools[prompt] = renderer, reader
        return self._tools[prompt]

    @cached_property
    def _tools(self) -> dict[Prompt, tuple[Renderer, _Reader]]:
        return {}

    @cached_property
    def _read_ahead(self) -> dict[tuple[Prompt, Pair], dict[str, Any]]:
        return {}

    @cached_property
    def _model(self) -> Any:
        load = {False: load_model, True: load_int8, "ctranslate2": ConvertedModel}[self._int8]
        model = load(self._spec)  # type: ignore[operator]
        note_hub_revision(self._runtime.journal, self._spec)
        return model
