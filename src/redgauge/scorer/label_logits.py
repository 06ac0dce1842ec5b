"""A model's logits for a few label tokens at one position, for one batch or for many prompts."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from redgauge.errors import InputError
from redgauge.models.local.cache_name import CACHE
from redgauge.models.local.encoding import pad
from redgauge.scorer.batching import Batcher, Rows, Tree, follows_a_mask, tree_inputs

_DECODED_ROWS = 32
_MOST_JOINED_TOKENS = 2048  # beyond this, attention across one long row costs what sharing saves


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
        rows = self._after_prefix(prompts)
        if self._model.config.is_encoder_decoder and self._model.device.type == "cpu":
            groups = (rows[at : at + _DECODED_ROWS] for at in range(0, len(rows), _DECODED_ROWS))
            return finite(
                torch.cat([self._decode(self._in_batches(g, self._encode)) for g in groups])
            )
        return finite(torch.stack(self._in_batches(rows, self._forward)))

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
            torch.zeros_like(start),
            encoder_outputs=(pad_sequence(states, batch_first=True),),
            attention_mask=mask,
            decoder_input_ids=start,
            use_cache=False,
        )[:, 0]
