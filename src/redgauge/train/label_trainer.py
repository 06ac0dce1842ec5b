"""An `SFTTrainer` whose loss is on the label token alone."""

from collections.abc import Sequence
from typing import Any

import torch
from trl import SFTTrainer

from redgauge.errors import InputError
from redgauge.models.encoding import pad
from redgauge.models.label_head import LabelHead
from redgauge.train.batching import ShuffledBatches


def collate(rows: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """Copies follow all the rows, with their rows' labels; `copy_of` has those rows' positions."""
    copies = {index: row for index, row in enumerate(rows) if row.get("copy_ids")}
    ids, mask = pad([r["input_ids"] for r in rows] + [r["copy_ids"] for r in copies.values()], 0)
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "labels": torch.tensor([row["labels"] for row in (*rows, *copies.values())]),
        "copy_of": torch.tensor(list(copies), dtype=torch.long),
    }


def log_odds(logits: torch.Tensor) -> torch.Tensor:
    """Of each row's score. A gap in them still has a gradient where both scores are near 0 or 1."""
    worth = torch.linspace(0, 1, logits.shape[1], device=logits.device)
    return (logits + worth.log()).logsumexp(dim=1) - (logits + (1 - worth).log()).logsumexp(dim=1)


class LabelTrainer(SFTTrainer):
    """Rows hold `input_ids` and, as `labels`, a distribution over the label tokens.

    A row may also hold `copy_ids`, a rewording that is pulled towards the same score.
    Only (rows, labels) logits ever exist, in training and in evaluation.
    """

    def __init__(
        self, model: Any, label_ids: Sequence[int], copy_weight: float = 1.0, **arguments: Any
    ) -> None:
        self._head = LabelHead(model, label_ids)
        self._copy_weight = copy_weight
        super().__init__(model, data_collator=collate, **arguments)
        self.args.remove_unused_columns = False
        self.model_accepts_loss_kwargs = False  # the loss is a mean over rows, not over tokens

    def _get_train_sampler(self, train_dataset: Any = None) -> ShuffledBatches:
        rows = train_dataset or self.train_dataset
        lengths = [max(len(row["input_ids"]), len(row.get("copy_ids", ()))) for row in rows]
        size, seed = self.args.train_batch_size, self.args.seed
        return ShuffledBatches(lengths, size, seed, lambda: int(self.state.epoch or 0))

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        logits = self._head(model, inputs["input_ids"], inputs["attention_mask"])
        loss = torch.nn.functional.cross_entropy(logits, inputs["labels"])
        if len(copy_of := inputs.get("copy_of", ())):
            odds = log_odds(logits)
            gap = torch.nn.functional.huber_loss(odds[-len(copy_of) :], odds[copy_of])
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
