"""Reading many prompts with little repeated work: a cached prefix, batches, and trees."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from math import inf
from operator import eq
from typing import Any, TypeVar

import torch

from redgauge.models.local.cache_name import CACHE
from redgauge.models.local.encoding import pad
from redgauge.models.local.memory import is_out_of_memory

_MAX_PADDING = 0.1  # the share of a row that may be padding before it starts a new batch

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
