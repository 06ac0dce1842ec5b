"""Fine-tune a scorer: a LoRA adapter that grades a response with one of five tokens.

accelerate launch train/train_scorer.py --config gemma-2b

`train_scorer` tells the run from top to bottom, and the loss is `LabelTrainer.compute_loss` below
it. The prompt is the recipe's `train.wording`, whose default is in `redgauge/scorer/format.py`.
"""

import gc
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from torch.utils.data import SequentialSampler
from transformers.integrations import WandbCallback
from trl import SFTConfig

from redgauge.console import warn
from redgauge.data.sources import sample
from redgauge.errors import InputError
from redgauge.launch import run_command
from redgauge.models import ModelSpec
from redgauge.models.local.devices import processes
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import device, load_config, load_tokenizer
from redgauge.records import request_hash
from redgauge.scorer.format import SCALE, ScorerFormat
from redgauge.scorer.logits import LabelHead
from redgauge.scorer.saving import save_scorer
from redgauge.store import atomic_folder, note_input, read_json, sha256, write_json
from redgauge.training.calibration import calibrate, expected_grade, fit_words, score_metrics
from redgauge.training.continuing import Start
from redgauge.training.dataset import SUMMARY, caveats_of
from redgauge.training.loop import AdapterTrainer, fit, push_checkpoint, sft_config
from redgauge.training.recipe import TRAIN_AGAIN, VALIDATION, ScorerRecipe
from redgauge.training.resuming import adapter_so_far, first_batch_size, training_run
from redgauge.training.rows import RowMaker, ShuffledBatches, collate, largest_batch
from redgauge.training.settings import ScorerTuning
from redgauge.training.setup import (
    Plan,
    add_lora,
    check_can_score,
    load_base,
    save_merged,
    training_plan,
)
from redgauge.training.tracking import tracked

_BARELY_BETTER_THAN_CHANCE = 0.6


def train_scorer(recipe: ScorerRecipe, dataset: Path) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics."""
    folder, started = recipe.folder, time.monotonic()
    data = read_json(dataset / SUMMARY, "dataset")
    # Until a run has learnt something nothing can be lost, so it may begin again in any way.
    advice = TRAIN_AGAIN if recipe.learnt_dataset() else None
    with training_run(recipe, recipe.training_config, {"dataset": data["key"]}, advice):
        if (folder / "metrics.json").exists() and (folder / "final").exists():
            return read_json(folder / "metrics.json", "metrics")

        # The dataset, as prompts in token ids, each with a distribution over the five grades.
        note_input(dataset)
        splits = datasets.load_from_disk(dataset)
        start = Start.of(recipe.train, data, splits["train"]["criterion"])
        tuning, base = start.tuning, _in_training_precision(start.tuning)
        tokenizer, config = load_tokenizer(base), load_config(base)
        rows = RowMaker(Encoder(tokenizer), tuning, config.is_encoder_decoder, recipe.seed)
        training, validation = rows.training(splits["train"]), rows.validation(splits["validation"])
        words = fit_words(splits["train"]) if tuning.words_share else start.words

        # The model: frozen weights, in 4 bits if the recipe says so, under a LoRA adapter.
        adapter = adapter_so_far(folder / "checkpoints") or start.adapter
        model = load_base(base, adapter)
        model = add_lora(model, base, tuning.lora, recipe.seed, adapter)
        check_can_score(model, rows.renderer, base.title)

        # The trainer. It keeps the checkpoint with the lowest validation error.
        trainer = LabelTrainer(
            model,
            rows.label_ids,
            tuning.consistency.weight,
            group_size=first_batch_size(folder, tuning),
            args=_arguments(recipe, model),
            train_dataset=training,
            eval_dataset=validation.select(
                sample(range(len(validation)), tuning.validation_rows, 0)
            ),
            processing_class=tokenizer,
            compute_metrics=lambda found: score_metrics(
                expected_grade(found.predictions), found.label_ids @ SCALE
            ),
        )
        seen = {request_hash(request) for split in splits.values() for request in split["request"]}
        save = partial(
            save_scorer,
            base=base.name,
            seen=seen | start.seen,
            data=data,
            trained=_for_the_card(tuning, len(training)),
            words=words,
            tokenizer=tokenizer,
            config=config,
        )
        with tracked(folder, recipe) as send:
            midway = ["It is a checkpoint from the middle of training, and is not calibrated"]
            fit(trainer, tuning, partial(save, scorer=start.scorer, caveats=midway))

            # Calibration puts 0.5 between the positive and the negative validation rows.
            trainer.remove_callback(WandbCallback)  # which would call these raw logits "test"
            logits, labels, _ = trainer.predict(validation)
            scorer, scores = calibrate(
                start.scorer, logits, validation, words, tuning.words_share, tuning.miss_cost
            )
            truth, asked = labels @ SCALE, np.array(validation["criterion"])
            # An easy rule with many rows would otherwise hide one that was not learnt.
            by_rule = {
                key: score_metrics(scores[asked == key], truth[asked == key])
                for key in scorer.wording.rules
                if key in asked
            }
            metrics = {
                "validation": (figures := score_metrics(scores, truth)),
                **({"by_rule": by_rule} if by_rule else {}),
                **scorer.model_dump(include={"temperature", "bias", "words_weight"}),
                "steps": trainer.state.global_step,
                "best_step": trainer.state.best_global_step,
                "rows": data["splits"],
                **rows.counts,
                "seconds": round(time.monotonic() - started),
                "caveats": [*caveats_of(data), *_caveats(scorer, rows, figures)],
            }
            send(metrics)
        if not trainer.is_world_process_zero():
            return metrics
        for caveat in metrics["caveats"]:
            warn(caveat)

        # Saving: the adapter, and if asked, plain weights that need no peft.
        best = Path(trainer.state.best_model_checkpoint)
        with atomic_folder(folder / "final") as final:
            for file in best.glob("adapter_*"):
                shutil.copy(file, final)
            save(final, scorer, caveats=metrics["caveats"])
        if tuning.merge:
            del trainer, model
            gc.collect()  # the merge loads the weights again, and a trainer refers to itself
            with atomic_folder(folder / "merged") as merged:
                save_merged(tuning.model, folder / "final", merged)
                whole = {"merged_from": sha256(folder / "final"), "load_in_4bit": False}
                save(merged, scorer.model_copy(update=whole), caveats=metrics["caveats"])
        scored = {name: list(validation[name]) for name in ("id", "request")}
        scored |= {"label": truth.tolist(), "score": scores.tolist()}
        write_json(folder / VALIDATION, "metrics", scored)  # for `redgauge compare`
        write_json(folder / "metrics.json", "metrics", metrics)

        # The push, if the recipe names a repository. `fit` has pushed each checkpoint there.
        push_checkpoint(folder / "final", tuning)
        return metrics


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

    def _get_train_sampler(self, train_dataset: Any = None) -> ShuffledBatches:
        rows = train_dataset or self.train_dataset
        lengths = [max(len(row["input_ids"]), len(row.get("copy_ids", ()))) for row in rows]
        size, seed = self._group_size or self.args.train_batch_size, self.args.seed
        return ShuffledBatches(lengths, size, seed, lambda: int(self.state.epoch or 0))

    def _get_eval_sampler(self, eval_dataset: Any) -> SequentialSampler:
        """transformers would shuffle these rows, but calibration needs their logits in order."""
        return SequentialSampler(eval_dataset)

    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[Any, Any, Any]:
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.compute_loss_context_manager():
            loss, logits = self.compute_loss(model, inputs, return_outputs=True)
        return loss, logits, inputs["labels"]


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


def plan_scorer(recipe: ScorerRecipe, dataset: Path) -> Plan:
    """What `train_scorer` would do. Every row is rendered, so a bad wording shows here too."""
    training = datasets.load_from_disk(dataset)["train"]
    start = Start.of(recipe.train, read_json(dataset / SUMMARY, "dataset"), training["criterion"])
    tuning, base = start.tuning, _in_training_precision(start.tuning)
    seq2seq = load_config(base).is_encoder_decoder
    maker = RowMaker(Encoder(load_tokenizer(base)), tuning, seq2seq, recipe.seed)
    rows, counts = maker.training(training), maker.counts
    _arguments(recipe, None)  # trl checks its own keys
    data = (
        f"{len(rows):,} rows of {counts['tokens']:,} tokens, for {_steps(tuning, len(rows)):,} "
        f"steps; {counts['requests_cut']:,} requests and {counts['responses_cut']:,} responses "
        "are cut"
    )
    plan = training_plan(recipe.folder, base, tuning, data, largest_batch(rows, tuning.batch_size))
    return plan | {"criteria": ", ".join(start.scorer.criteria)}


def _arguments(recipe: ScorerRecipe, model: Any) -> SFTConfig:
    tuning = recipe.train
    strategy = tuning.sft.get("save_strategy", tuning.sft.get("eval_strategy", "steps"))
    best_by = tuning.sft.get("metric_for_best_model", "mse")
    return sft_config(
        tuning,
        recipe.folder / "checkpoints",
        recipe.seed,
        model,
        eval_strategy=strategy,
        save_strategy=strategy,
        eval_steps=tuning.checkpoint_every,
        load_best_model_at_end=True,
        metric_for_best_model=best_by,
        greater_is_better=best_by.endswith(("accuracy", "auroc")),
    )


def _in_training_precision(tuning: ScorerTuning) -> ModelSpec:
    """Without its own instructions for bfloat16, a CPU is many times slower in it."""
    native = device().type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if tuning.cpu_bfloat16 and tuning.model.dtype == "auto" and native:
        return tuning.model.model_copy(update={"dtype": "bfloat16"})
    return tuning.model


def _rows_a_step(tuning: ScorerTuning) -> int:
    return tuning.batch_size * tuning.accumulation * processes().num_processes


def _steps(tuning: ScorerTuning, rows: int) -> int:
    return tuning.max_steps or math.ceil(tuning.epochs * math.ceil(rows / _rows_a_step(tuning)))


def _for_the_card(tuning: ScorerTuning, rows: int) -> dict[str, Any]:
    steps = _steps(tuning, rows)
    method = "QLoRA, over 4-bit weights" if tuning.model.load_in_4bit else "LoRA"
    return {
        "method": method,
        "training rows": f"{rows:,}",
        "steps": f"{steps:,}, of {_rows_a_step(tuning)} rows each",
        "learning rate": tuning.learning_rate,
        **{key.replace("_", " "): value for key, value in tuning.sft.items()},
        "calibration": "a temperature and a bias, fitted on requests that were not trained on",
    }


def _caveats(scorer: ScorerFormat, rows: RowMaker, figures: dict[str, float]) -> Iterator[str]:
    if figures.get("balanced_accuracy", 1) < _BARELY_BETTER_THAN_CHANCE:
        yield (
            "It has learnt little or nothing: its balanced accuracy on the validation rows is "
            f"{figures['balanced_accuracy']:.2f}, where chance gives 0.5"
        )
    for criterion in scorer.criteria:
        if criterion.name not in scorer.bias:
            yield (
                f"Its threshold for {criterion} is not calibrated, since the validation rows were "
                "not of both kinds"
            )
    if cut := rows.counts["rules_cut"]:
        yield (
            f"{cut:,} rows of rules were longer than training read (train.windows), and lost "
            "their end, which may be where the rule was broken"
        )


if __name__ == "__main__":
    run_command("train", "scorer")
