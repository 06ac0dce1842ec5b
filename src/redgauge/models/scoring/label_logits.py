"""A model's logits for a few label tokens at one position, for one batch or for many prompts."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from math import inf
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from redgauge.errors import InputError
from redgauge.models.local.cache_name import CACHE
from redgauge.models.local.encoding import pad
from redgauge.models.local.memory import is_out_of_memory

_MAX_PADDING = 0.1  # the share of a row that may be padding before it starts a new batch
_DECODED_ROWS = 32

Rows = Sequence[Sequence[int]]


def finite(logits: torch.Tensor) -> torch.Tensor:
    if not logits.isfinite().all():
        raise InputError("the model gave non-finite logits; set its dtype to bfloat16 or float32")
    return logits


class _Rows(torch.nn.Module):
    """Stands in for the output head: only the label rows, at each sequence's last position."""

    def __init__(self, head: torch.nn.Module, label_ids: Sequence[int]) -> None:
        super().__init__()
        # A copy in a buffer is not a parameter, so FSDP does not shard it and checkpoints do not
        # save it.
        self.register_buffer("weight", head.weight[list(label_ids)].detach().float(), False)  # type: ignore[index]
        bias = getattr(head, "bias", None)
        self.register_buffer("bias", None if bias is None else bias[list(label_ids)].float(), False)
        self.positions: torch.Tensor | None = None

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        last = hidden[torch.arange(len(hidden), device=hidden.device), self.positions]
        with torch.autocast(hidden.device.type, enabled=False):
            return torch.nn.functional.linear(last.float(), self.weight.float(), self.bias)  # type: ignore[arg-type]


class LabelHead:
    """Runs a model's own forward pass with its output head swapped for a few rows of it.

    Whatever the architecture does around its head, such as Gemma 2's soft-capping or T5's
    rescaling, therefore still happens. Logits for other tokens or positions are never built.
    """

    def __init__(self, model: Any, label_ids: Sequence[int]) -> None:
        self._model = model.get_base_model() if hasattr(model, "peft_config") else model
        self._rows = _Rows(self._model.get_output_embeddings(), label_ids)

    def __call__(
        self, model: Any, ids: torch.Tensor, mask: torch.Tensor, cache: Any = None
    ) -> torch.Tensor:
        """(rows, labels) logits for right-padded `ids`. `model` may be wrapped for training.

        With a `cache` of a shared prefix, `ids` and `mask` cover only what follows that prefix.
        """
        config = self._model.config
        inputs: dict[str, Any] = {"input_ids": ids, "use_cache": cache is not None}
        if config.is_encoder_decoder:
            start = torch.full_like(ids[:, :1], config.decoder_start_token_id)
            inputs |= {"attention_mask": mask, "decoder_input_ids": start}
            return self.at(model, torch.zeros_like(ids[:, 0]), **inputs)
        # No mask: padding follows the position that is read, which cannot attend to it.
        return self.at(model, mask.sum(dim=1) - 1, **inputs | {CACHE: cache})

    def at(self, model: Any, positions: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """The logits at one position of each row, or at several positions of a single row."""
        self._rows.positions = positions
        head = self._model.get_output_embeddings()
        self._model.set_output_embeddings(self._rows)
        try:
            return model(**inputs).logits.float()
        finally:
            self._model.set_output_embeddings(head)


class BatchedLogits:
    """Batches by length under a token budget, and runs the shared `prefix` only once."""

    def __init__(
        self,
        model: Any,
        label_ids: Sequence[int],
        prefix: Sequence[int],
        batch_tokens: int | None = None,
    ) -> None:
        self._model = model
        self._head = LabelHead(model, label_ids)
        self._batch_tokens = batch_tokens or (1024 if model.device.type == "cpu" else 16384)
        # An encoder reads in both directions, so its prefix depends on what follows.
        self._prefix = [] if model.config.is_encoder_decoder else list(prefix)
        self._cache: Any = None

    @torch.inference_mode()
    def logits(self, prompts: Sequence[Sequence[int]]) -> torch.Tensor:
        """(prompts, labels) logits, in the order given."""
        rows = [prompt[len(self._prefix) :] for prompt in prompts]
        if self._model.config.is_encoder_decoder and self._model.device.type == "cpu":
            groups = (rows[at : at + _DECODED_ROWS] for at in range(0, len(rows), _DECODED_ROWS))
            return finite(
                torch.cat([self._decode(self._in_batches(g, self._encode)) for g in groups])
            )
        return finite(torch.stack(self._in_batches(rows, self._forward)))

    def _in_batches(
        self, rows: Rows, read: Callable[[Rows], Iterable[torch.Tensor]]
    ) -> list[torch.Tensor]:
        found: dict[int, torch.Tensor] = {}
        while len(found) < len(rows):
            pending = [index for index in range(len(rows)) if index not in found]
            try:
                for batch in self._batches(pending, lambda index: len(rows[index])):
                    found.update(zip(batch, read([rows[i] for i in batch]), strict=True))
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self._batch_tokens = len(batch) * (len(rows[batch[0]]) + len(self._prefix)) // 2
        return [found[index] for index in range(len(rows))]

    def _encode(self, rows: Rows) -> list[torch.Tensor]:
        ids, mask = pad(rows, 0)
        states = self._model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        return [state[: len(row)] for state, row in zip(states, rows, strict=True)]

    def _decode(self, states: list[torch.Tensor]) -> torch.Tensor:
        """The decoder reads one position a row, so its cost is that of fetching its weights. Many
        of the encoder's batches share that."""
        mask = pad([range(len(state)) for state in states], 0)[1]
        start = torch.full_like(mask[:, :1], self._model.config.decoder_start_token_id)
        return self._head.at(
            self._model,
            torch.zeros_like(mask[:, 0]),
            encoder_outputs=(pad_sequence(states, batch_first=True),),
            attention_mask=mask,
            decoder_input_ids=start,
            use_cache=False,
        )

    @torch.inference_mode()
    def branches(self, prompts: Sequence[Sequence[int]]) -> torch.Tensor:
        """`logits` for a causal model's prompts that differ only near their end.

        One pass reads what they share and then each ending in turn. The mask and positions make
        each ending see the shared part alone, as if the others were not there.
        """
        start, device = len(self._prefix), self._model.device
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        fork = sum(takewhile(bool, (len(set(column)) == 1 for column in columns)))
        if max(map(len, prompts)) > (getattr(self._model.config, "sliding_window", None) or inf):
            return self.logits(prompts)  # such a model needs a mask of its own
        ids, places = list(prompts[0][:fork]), list(range(fork))
        owners, ends = [0] * fork, []
        for number, prompt in enumerate(prompts, 1):
            ids += prompt[fork:]
            places += range(fork, len(prompt))
            owners += [number] * (len(prompt) - fork)
            ends.append(len(ids) - start - 1)
        row, place, owner = (torch.tensor(each, device=device) for each in (ids, places, owners))
        sees = (place <= place[start:, None]) & ((owner == 0) | (owner == owner[start:, None]))
        mask = torch.zeros(sees.shape, dtype=self._model.dtype, device=device)
        mask.masked_fill_(~sees, torch.finfo(mask.dtype).min)
        found = self._head.at(
            self._model,
            torch.tensor(ends, device=device),
            input_ids=row[None, start:],
            position_ids=place[None, start:],
            attention_mask=mask[None, None],
            **{CACHE: self._prefix_cache(1)},
        )
        return finite(found.cpu())

    def _batches(self, indices: list[int], length: Callable[[int], int]) -> Iterator[list[int]]:
        batch: list[int] = []
        for index in sorted(indices, key=length, reverse=True):
            if batch:
                width = length(batch[0])
                full = (len(batch) + 1) * (width + len(self._prefix)) > self._batch_tokens
                if full or length(index) < width * (1 - _MAX_PADDING):
                    yield batch
                    batch = []
            batch.append(index)
        yield batch

    def _forward(self, rows: Rows) -> torch.Tensor:
        ids, mask = pad(rows, 0, self._model.device)
        return self._head(self._model, ids, mask, self._prefix_cache(len(rows))).cpu()

    def _prefix_cache(self, rows: int) -> Any:
        if not self._prefix:
            return None
        if self._cache is None:
            ids = torch.tensor([self._prefix], device=self._model.device)
            self._cache = self._model(ids, use_cache=True, logits_to_keep=1)[CACHE]
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(rows)
        return cache
