"""The scorer's training stage: a dataset in, `final/` and `metrics.json` out."""

import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import datasets

from redgauge.config import Recipe
from redgauge.data_prep.dataset import SUMMARY
from redgauge.hub.cards import write_scorer_card
from redgauge.models.encoding import Encoder
from redgauge.models.scorer_format import ScorerFormat
from redgauge.models.weights import load_tokenizer
from redgauge.runs import require_same
from redgauge.storage import atomic_folder, read_json, sha256, write_json
from redgauge.train.calibration import fit_temperature, validation_metrics
from redgauge.train.label_trainer import LabelTrainer
from redgauge.train.loop import fit, push_checkpoint, sft_config
from redgauge.train.scorer_recipe import ScorerTuning
from redgauge.train.scorer_rows import RowMaker
from redgauge.train.setup import load_trainable, save_merged, training_run

# The folder may also hold labels that were paid for, so deleting it is not the advice.
_START_AGAIN = "to train again, move away its checkpoints/, final/, metrics.json and run.json"
_ON_THE_CARD = {"learning_rate", "epochs", "batch_size", "accumulation", "lora", "consistency"}


def _config(recipe: Recipe, tuning: ScorerTuning) -> dict[str, Any]:
    return {"seed": recipe.seed, "train": tuning.model_dump(mode="json")}


def check_can_resume(recipe: Recipe, tuning: ScorerTuning, dataset_key: str) -> None:
    """Refuse a folder that holds another run, before its dataset is replaced."""
    if (path := recipe.folder / "run.json").exists():
        earlier = read_json(path, "run")
        # A key that is newer than the run was at its default there.
        defaults = ScorerTuning().model_dump(mode="json")
        earlier["config"]["train"] = defaults | earlier["config"].get("train", {})
        record = {"config": _config(recipe, tuning), "inputs": {"dataset": dataset_key}}
        require_same(recipe.folder, earlier, record, _START_AGAIN)


def train_scorer(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics."""
    data = read_json(dataset / SUMMARY, "dataset")
    with training_run(recipe, _config(recipe, tuning), {"dataset": data["key"]}, _START_AGAIN):
        metrics_file = recipe.folder / "metrics.json"
        if metrics_file.exists() and (recipe.folder / "final").exists():
            return read_json(metrics_file, "metrics")

        started = time.monotonic()
        splits = datasets.load_from_disk(dataset)
        scorer = ScorerFormat(
            wording=tuning.wording,
            lengths=tuning.lengths,
            criteria=tuple(sorted(set(splits["train"]["criterion"]))),
            load_in_4bit=tuning.model.load_in_4bit,
        )

        def describe(folder: Path, scorer: ScorerFormat = scorer) -> None:
            scorer.save(folder)
            shown = tuning.model_dump(include=_ON_THE_CARD)
            write_scorer_card(folder, tuning.model.name, shown, data)

        trainer, counts = _trainer(splits, tuning, recipe)
        fit(trainer, tuning, describe)
        best = Path(trainer.state.best_model_checkpoint)
        logits, labels, _ = trainer.predict(trainer.eval_dataset)
        temperature = fit_temperature(logits, labels)
        metrics = {
            "validation": validation_metrics(logits, labels, temperature),
            "temperature": temperature,
            "steps": trainer.state.global_step,
            "best_step": trainer.state.best_global_step,
            "rows": data["splits"],
            **counts,
            "seconds": round(time.monotonic() - started),
        }
        if trainer.is_world_process_zero():
            tokenizer = trainer.processing_class
            del trainer  # frees the device for the merge
            scorer = scorer.model_copy(update={"temperature": temperature})
            with atomic_folder(final := recipe.folder / "final") as folder:
                for file in best.glob("adapter_*"):
                    shutil.copy(file, folder)
                tokenizer.save_pretrained(folder)
                describe(folder, scorer)
            if tuning.merge:
                with atomic_folder(recipe.folder / "merged") as folder:
                    save_merged(tuning.model, final, folder)
                    tokenizer.save_pretrained(folder)
                    merged = {"merged_from": sha256(final), "load_in_4bit": False}
                    describe(folder, scorer.model_copy(update=merged))
            write_json(metrics_file, "metrics", metrics)
            push_checkpoint(final, tuning)
        return metrics


def _trainer(
    splits: Any, tuning: ScorerTuning, recipe: Recipe
) -> tuple[LabelTrainer, Counter[str]]:
    tokenizer = load_tokenizer(tuning.model)
    model = load_trainable(tuning.model, tuning.lora, recipe.seed)
    rows = RowMaker(Encoder(tokenizer), tuning, model.config.is_encoder_decoder, recipe.seed)
    arguments = sft_config(
        tuning,
        recipe.folder / "checkpoints",
        recipe.seed,
        model,
        eval_strategy="steps",
        eval_steps=tuning.checkpoint_every,
        load_best_model_at_end=True,
        metric_for_best_model="mse",
        greater_is_better=False,
    )
    trainer = LabelTrainer(
        model,
        rows.label_ids,
        tuning.consistency.weight,
        args=arguments,
        train_dataset=rows.training(splits["train"]),
        eval_dataset=rows.validation(splits["validation"]),
        processing_class=tokenizer,
        compute_metrics=lambda found: validation_metrics(found.predictions, found.label_ids),
    )
    return trainer, rows.counts
