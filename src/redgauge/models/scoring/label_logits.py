"""A model's logits for a few label tokens at one position, for one batch or for many prompts."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.models.local.encoding import pad
from redgauge.models.local.memory import is_out_of_memory

_MAX_PADDING = 0.1  # the share of a row that may be padding before it starts a new batch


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
            self._rows.positions = torch.zeros_like(ids[:, 0])
        else:
            # No mask: padding follows the position that is read, which cannot attend to it.
            inputs |= {"cache": cache}
            self._rows.positions = mask.sum(dim=1) - 1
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
        found: dict[int, torch.Tensor] = {}
        while len(found) < len(rows):
            pending = [index for index in range(len(rows)) if index not in found]
            try:
                for batch in self._batches(pending, lambda index: len(rows[index])):
                    found.update(zip(batch, self._forward([rows[i] for i in batch]), strict=True))
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self._batch_tokens = len(batch) * (len(rows[batch[0]]) + len(self._prefix)) // 2
        logits = torch.stack([found[index] for index in range(len(rows))])
        if not logits.isfinite().all():
            raise InputError(
                "the model gave non-finite logits; set its dtype to bfloat16 or float32"
            )
        return logits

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

    def _forward(self, rows: list[Sequence[int]]) -> torch.Tensor:
        ids, mask = pad(rows, 0, self._model.device)
        return self._head(self._model, ids, mask, self._prefix_cache(len(rows))).cpu()

    def _prefix_cache(self, rows: int) -> Any:
        if not self._prefix:
            return None
        if self._cache is None:
            ids = torch.tensor([self._prefix], device=self._model.device)
            self._cache = self._model(ids, use_cache=True, logits_to_keep=1).cache
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(rows)
        return cache
