"""A model's logits for a few label tokens, with little repeated work: a cached prefix, batches by
length, and trees of prompts that begin alike."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from math import inf
from operator import eq
from typing import Any, TypeVar

import torch

from redgauge.errors import InputError
from redgauge.models.local.devices import is_out_of_memory
from redgauge.models.local.encoding import CACHE, pad

_MAX_PADDING = 0.1  # the share of a row that may be padding before it starts a new batch
_MOST_JOINED_TOKENS = 2048  # beyond this, attention across one long row costs what sharing saves

Rows = Sequence[Sequence[int]]
Item = TypeVar("Item", "Sequence[int]", "Tree")


class Tree:
    """Prompts that begin alike, as one row in which each shared token stands once.

    With its mask and positions, a causal model reads each prompt as if the others were not there.
    """

    def __init__(self, prompts: Rows) -> None:
        self.ids: list[int] = []
        self.depths: list[int] = []
        self.paths: list[list[int]] = []  # for each prompt, where its tokens stand in the row
        for prompt in prompts:
            earlier = zip(prompts, self.paths, strict=False)
            shared = [path[: _in_common(prompt, other)] for other, path in earlier]
            path = max(shared, key=len, default=[])
            fork, start = len(path), len(self.ids)
            self.ids += prompt[fork:]
            self.depths += range(fork, len(prompt))
            self.paths.append([*path, *range(start, len(self.ids))])

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ends(self) -> list[int]:
        return [path[-1] for path in self.paths]

    def sees(self, width: int) -> torch.Tensor:
        """Which tokens each one may attend to, padded to `width`."""
        sees = torch.eye(width, dtype=torch.bool)
        for path in self.paths:
            on_path = torch.zeros(width, dtype=torch.bool).index_fill_(0, torch.tensor(path), True)
            sees |= on_path[:, None] & on_path
        return sees.tril_()


def _in_common(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def tree_inputs(model: Any, trees: Sequence[Tree], start: int = 0) -> dict[str, Any]:
    """A model's arguments for a batch of trees, which follow `start` cached tokens."""
    ids = pad([tree.ids for tree in trees], 0, model.device)[0]
    hidden = ~torch.stack([tree.sees(ids.shape[1]) for tree in trees]).to(model.device)
    mask = hidden.to(model.dtype) * torch.finfo(model.dtype).min
    return {
        "input_ids": ids,
        "position_ids": pad([tree.depths for tree in trees], 0, model.device)[0] + start,
        "attention_mask": torch.nn.functional.pad(mask, (start, 0))[:, None],
    }


def follows_a_mask(config: Any, length: int) -> bool:
    """A sliding window needs a mask of its own, and a recurrent layer takes none."""
    text = config.get_text_config()
    kinds = set(getattr(text, "layer_types", None) or ())
    window = getattr(text, "sliding_window", None) or inf
    return length <= window and kinds <= {"full_attention", "sliding_attention"}


class Batcher:
    """Batches by length under a token budget, and runs the shared `prefix` only once."""

    def __init__(self, model: Any, prefix: Sequence[int], batch_tokens: int | None = None) -> None:
        self._model = model
        self._batch_tokens = batch_tokens or (1024 if model.device.type == "cpu" else 16384)
        # An encoder reads in both directions, so its prefix depends on what follows.
        self._prefix = [] if model.config.is_encoder_decoder else list(prefix)
        self._cache: Any = None

    def _after_prefix(self, prompts: Rows) -> Rows:
        return [prompt[len(self._prefix) :] for prompt in prompts]

    def _in_batches(
        self, rows: Sequence[Item], read: Callable[[Sequence[Item]], Iterable[torch.Tensor]]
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

    def _inputs(self, trees: Sequence[Tree]) -> dict[str, Any]:
        """The model's arguments for these trees, each of which follows the prefix."""
        inputs = tree_inputs(self._model, trees, len(self._prefix))
        return inputs | {CACHE: self._prefix_cache(len(trees))}

    def _prefix_cache(self, rows: int) -> Any:
        if not self._prefix:
            return None
        if self._cache is None:
            ids = torch.tensor([self._prefix], device=self._model.device)
            self._cache = self._model(ids, use_cache=True, logits_to_keep=1)[CACHE]
        cache = copy.deepcopy(self._cache)
        # Not `batch_repeat_interleave`, which the cache of a recurrent layer lacks.
        cache.reorder_cache(torch.zeros(rows, dtype=torch.long, device=self._model.device))
        return cache


def finite(logits: torch.Tensor) -> torch.Tensor:
    if not logits.isfinite().all():
        raise InputError("the model gave non-finite logits; set its dtype to bfloat16 or float32")
    return logits


class _Rows(torch.nn.Module):
    """Stands in for the output head: only the label rows, at a few positions of each sequence."""

    def __init__(self, head: torch.nn.Module, label_ids: Sequence[int]) -> None:
        super().__init__()
        # A copy in a buffer is not a parameter, so FSDP does not shard it and checkpoints do not
        # save it.
        self.register_buffer("weight", head.weight[list(label_ids)].detach().float(), False)  # type: ignore[index]
        bias = getattr(head, "bias", None)
        self.register_buffer("bias", None if bias is None else bias[list(label_ids)].float(), False)
        self.positions: torch.Tensor | None = None

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        rows = torch.arange(len(hidden), device=hidden.device)
        last = hidden[rows[:, None], self.positions]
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
            return self.at(model, torch.zeros_like(start), **inputs)[:, 0]
        # No mask: padding follows the position that is read, which cannot attend to it.
        return self.at(model, mask.sum(1, keepdim=True) - 1, **inputs | {CACHE: cache})[:, 0]

    def joined(self, model: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """The same logits as a call gives. A CPU pays for every token, so there a small batch is
        read as one tree, which holds the instruction once and no padding."""
        config, lengths = self._model.config, mask.sum(1).tolist()
        is_small = ids.is_cpu and len(ids) > 1 and sum(lengths) <= _MOST_JOINED_TOKENS
        if config.is_encoder_decoder or not (is_small and follows_a_mask(config, max(lengths))):
            return self(model, ids, mask)
        tree = Tree([row[:length] for row, length in zip(ids.tolist(), lengths, strict=True)])
        inputs = tree_inputs(self._model, [tree])
        return self.at(model, torch.tensor([tree.ends]), use_cache=False, **inputs)[0]

    def at(self, model: Any, positions: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """(rows, positions, labels) logits. `positions` has a line for each row."""
        self._rows.positions = positions
        head = self._model.get_output_embeddings()
        self._model.set_output_embeddings(self._rows)
        try:
            return model(**inputs).logits.float()
        finally:
            self._model.set_output_embeddings(head)


class BatchedLogits(Batcher):
    def __init__(
        self,
        model: Any,
        label_ids: Sequence[int],
        prefix: Sequence[int],
        batch_tokens: int | None = None,
    ) -> None:
        super().__init__(model, prefix, batch_tokens)
        self._head = LabelHead(model, label_ids)

    @torch.inference_mode()
    def logits(self, prompts: Rows) -> torch.Tensor:
        """(prompts, labels) logits, in the order given."""
        return finite(torch.stack(self._in_batches(self._after_prefix(prompts), self._forward)))

    @torch.inference_mode()
    def branches(self, groups: Sequence[Rows]) -> torch.Tensor:
        """(groups, prompts, labels) logits. What a group's prompts share is read only once."""
        prompts = list(chain(*groups))
        is_causal = not self._model.config.is_encoder_decoder
        is_shared = is_causal and len(prompts) > len(groups)
        if not (is_shared and follows_a_mask(self._model.config, max(map(len, prompts)))):
            return self.logits(prompts).unflatten(0, (len(groups), -1))
        trees = [Tree(self._after_prefix(group)) for group in groups]
        return finite(torch.stack(self._in_batches(trees, self._forward_trees)))

    def _forward(self, rows: Rows) -> torch.Tensor:
        ids, mask = pad(rows, 0, self._model.device)
        return self._head(self._model, ids, mask, self._prefix_cache(len(rows))).cpu()

    def _forward_trees(self, trees: Sequence[Tree]) -> torch.Tensor:
        ends = torch.tensor([tree.ends for tree in trees], device=self._model.device)
        return self._head.at(self._model, ends, **self._inputs(trees)).cpu()
