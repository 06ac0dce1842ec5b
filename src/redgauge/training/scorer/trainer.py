"""An `SFTTrainer` whose loss is on the label token alone."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import SequentialSampler

from redgauge.errors import InputError
from redgauge.models.local.encoding import pad
from redgauge.scorer.logits import LabelHead
from redgauge.training.loop import AdapterTrainer
from redgauge.training.scorer.batching import ShuffledBatches


def collate(rows: Sequence[dict[str, Any]], multiple: int = 1) -> dict[str, torch.Tensor]:
    """One sequence a window: each row's first, each copy's first, then all further windows.

    `labels` has a line for each row and then each copy. `copy_of` gives the row of each copy, and
    `window_of` the line of `labels` that each sequence belongs to.
    """
    copied = [index for index, row in enumerate(rows) if row.get("copy_ids")]
    texts = [(row["input_ids"], row.get("more_ids", ())) for row in rows]
    texts += [(rows[i]["copy_ids"], rows[i].get("copy_more_ids", ())) for i in copied]
    windows = [(line, first) for line, (first, _) in enumerate(texts)]
    windows += [(line, window) for line, (_, more) in enumerate(texts) for window in more]
    ids, mask = pad([window for _, window in windows], 0, multiple=multiple)
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "labels": torch.tensor([row["labels"] for row in (*rows, *(rows[i] for i in copied))]),
        "copy_of": torch.tensor(copied, dtype=torch.long),
        "window_of": torch.tensor([line for line, _ in windows]),
    }


def largest_batch(rows: Iterable[Any], size: int) -> int:
    """The most tokens that `collate` can make of `size` of these rows, with their padding."""
    shapes = [
        (
            1 + bool(row["copy_ids"]) + len(row["more_ids"]) + len(row["copy_more_ids"]),
            max(len(row["input_ids"]), len(row["copy_ids"])),
        )
        for row in rows
    ]
    windows, widths = zip(*shapes, strict=True)
    return sum(sorted(windows)[-size:]) * max(widths)


def highest_windows(logits: torch.Tensor, window_of: torch.Tensor, count: int) -> torch.Tensor:
    """The logits of the highest-scoring window of each of `count` responses."""
    scores = logits.detach().softmax(dim=1) @ torch.linspace(0, 1, 5, device=logits.device)
    own = window_of == torch.arange(count, device=logits.device)[:, None]
    return logits[torch.where(own, scores, -1).argmax(dim=1)]


def consistency_gap(odds: torch.Tensor, copy_of: torch.Tensor) -> torch.Tensor:
    """The Huber distance between the log-odds of the copies, which come last, and of their rows.

    Shrinking all the log-odds alike would shrink this distance too. Dividing by their size, and
    multiplying by it again as a constant, keeps the value and takes that way out of the gradient.
    """
    size = (odds.square().mean() + 1e-6).sqrt()
    odds = odds / size * size.detach()
    return torch.nn.functional.huber_loss(odds[-len(copy_of) :], odds[copy_of])


def log_odds(logits: torch.Tensor) -> torch.Tensor:
    """Of each row's score. A gap in them still has a gradient where both scores are near 0 or 1."""
    worth = torch.linspace(0, 1, logits.shape[1], device=logits.device)
    return (logits + worth.log()).logsumexp(dim=1) - (logits + (1 - worth).log()).logsumexp(dim=1)


class LabelTrainer(AdapterTrainer):
    """Rows hold `input_ids` and, as `labels`, a distribution over the label tokens.

    A row may also hold `copy_ids`, a rewording that is pulled towards the same score. The further
    windows of a long response are in `more_ids`, and those of its copy in `copy_more_ids`.
    Only (rows, labels) logits ever exist, in training and in evaluation.
    """

    def __init__(
        self,
        model: Any,
        label_ids: Sequence[int],
        copy_weight: float = 1.0,
        *,
        group_size: int | None = None,
        **arguments: Any,
    ) -> None:
        """Rows are shuffled in groups of `group_size`, which is a batch unless it is given."""
        self._group_size = group_size
        self._head = LabelHead(model, label_ids)
        self._copy_weight = copy_weight
        super().__init__(model, data_collator=collate, **arguments)
        self.data_collator = partial(collate, multiple=self.args.pad_to_multiple_of or 1)
        self.args.remove_unused_columns = False
        self.model_accepts_loss_kwargs = False  # the loss is a mean over rows, not over tokens

    def _get_train_sampler(self, train_dataset: Any = None) -> ShuffledBatches:
        rows = train_dataset or self.train_dataset
        lengths = [max(len(row["input_ids"]), len(row.get("copy_ids", ()))) for row in rows]
        size, seed = self._group_size or self.args.train_batch_size, self.args.seed
        return ShuffledBatches(lengths, size, seed, lambda: int(self.state.epoch or 0))

    def _get_eval_sampler(self, eval_dataset: Any) -> SequentialSampler:
        """transformers would shuffle these rows, but calibration needs their logits in order."""
        return SequentialSampler(eval_dataset)

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        logits = self._head.joined(model, inputs["input_ids"], inputs["attention_mask"])
        if len(logits) > len(inputs["labels"]):
            logits = highest_windows(logits, inputs["window_of"], len(inputs["labels"]))
        loss = torch.nn.functional.cross_entropy(logits, inputs["labels"])
        if len(copy_of := inputs.get("copy_of", ())):
            gap = consistency_gap(log_odds(logits), copy_of)
            # The cheapest way for an untrained model to close the gap is to ignore the response.
            progress = self.state.global_step / self.state.max_steps
            loss = loss + self._copy_weight * progress * gap
        if not loss.isfinite():
            raise InputError(
                "the loss is not finite; use bfloat16 or float32, or a lower learning_rate"
            )
        return (loss, logits) if return_outputs else loss

    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[Any, Any, Any]:
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.compute_loss_context_manager():
            loss, logits = self.compute_loss(model, inputs, return_outputs=True)
        return loss, logits, inputs["labels"]
