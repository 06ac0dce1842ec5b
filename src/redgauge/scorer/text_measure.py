"""A small local model that reads texts and writes none: a classifier, or a measure of fluency."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.models.chat import Call, Decoding, estimate_tokens
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note_hub_revision

_BATCH_TOKENS = 1024  # GPT-2's logits for this many tokens take 200 MB


class TextMeasure:
    """Weights load at the first text that the journal can't answer, and never in a dry run."""

    def __init__(self, spec: ModelSpec, runtime: Runtime, auto_class: Any = None) -> None:
        if spec.hosted:
            raise InputError(f"{spec.title} must run on this machine here; remove its base_url")
        self._spec = spec
        self._runtime = runtime
        runtime.track(self, spec)
        self._auto_class = auto_class

    @cached_property
    def model(self) -> Any:
        model = load_model(self._spec, self._auto_class)
        note_hub_revision(self._runtime.journal, self._spec)
        return model

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(load_tokenizer(self._spec))

    def measure(
        self,
        purpose: str,
        texts: Sequence[str],
        compute: Callable[[list[str]], Sequence[Any]],
        advance: Callable[[int], None],
    ) -> list[Any]:
        """`compute`, through the journal. A dry run counts each new text, and gives None for it."""

        def plan(pending: list[str]) -> list[None]:
            for text in pending:
                tokens = estimate_tokens(Call.of(text, Decoding(max_tokens=0)))
                self._runtime.spending.plan(self._spec, *tokens)
            return [None] * len(pending)

        work = plan if self._runtime.spending.dry_run else compute
        return self._runtime.remember((purpose, self._spec.identity), texts, work, advance=advance)

    @torch.inference_mode()
    def logits(self, rows: Sequence[list[int]]) -> Iterator[tuple[int, torch.Tensor]]:
        """(index, logits) for each row. Only rows of one length share a batch: none is padded."""
        by_length = defaultdict(list)
        for index, row in enumerate(rows):
            by_length[len(row)].append(index)
        for length, indices in by_length.items():
            size = max(_BATCH_TOKENS // length, 1)
            for start in range(0, len(indices), size):
                batch = indices[start : start + size]
                ids = torch.tensor([rows[index] for index in batch], device=self.model.device)
                output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids))
                yield from zip(batch, output.logits.float(), strict=True)


def half_overlapping(ids: list[int], size: int) -> Iterator[tuple[list[int], int]]:
    """Windows of at most `size` that cover `ids`, each with how many of its last ids are new."""
    end = min(size, len(ids))
    yield ids[:end], end
    while end < len(ids):
        new = min(size // 2, len(ids) - end)
        end += new
        yield ids[end - size : end], new
