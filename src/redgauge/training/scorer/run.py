"""The scorer's training stage: a dataset in, `final/` and `metrics.json` out."""

import gc
import math
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch

from redgauge.config import Recipe
from redgauge.console import warn
from redgauge.data.sources import sample
from redgauge.hub.cards import licence_of, write_scorer_card
from redgauge.judging.teacher import describe_agreement
from redgauge.models import ModelSpec
from redgauge.models.local.devices import processes
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import device, load_config, load_tokenizer
from redgauge.past.editions import pinned_in
from redgauge.records import THRESHOLD, rating_of, request_hash
from redgauge.runs import require_same
from redgauge.scorer.format import SEEN_FILE, WORDS_FILE, ScorerFormat, calibrated
from redgauge.scorer.word_model import WordModel
from redgauge.store import atomic_folder, read_json, sha256, write_json
from redgauge.training.dataset import SUMMARY
from redgauge.training.loop import fit, push_checkpoint, sft_config
from redgauge.training.plan import Plan, training_plan
from redgauge.training.resuming import as_recorded, first_batch_size, last_checkpoint
from redgauge.training.scorer.calibration import fit_calibration, validation_metrics, words_weight
from redgauge.training.scorer.continuing import Parent
from redgauge.training.scorer.progress_plot import Curves
from redgauge.training.scorer.recipe import ScorerTuning
from redgauge.training.scorer.rows import RowMaker
from redgauge.training.scorer.rules import learning
from redgauge.training.scorer.trainer import LabelTrainer, largest_batch
from redgauge.training.scorer.trial import check_can_score
from redgauge.training.setup import adapter_so_far, load_trainable, save_merged, training_run

# The folder may also hold labels that were paid for, so deleting it is not the advice.
_START_AGAIN = "to train again, move away its checkpoints/, final/, metrics.json and run.json"
_ON_THE_CARD = {"learning_rate", "epochs", "max_steps", "batch_size", "accumulation", "lora"}
_ON_THE_CARD |= {"consistency", "words_share", "miss_cost"}
_MOST_TERMS = 50_000  # keeps a bag of words' file at a few megabytes


def _config(recipe: Recipe, tuning: ScorerTuning) -> dict[str, Any]:
    return {"seed": recipe.seed, "train": tuning.model_dump(mode="json")}


def _has_learned(folder: Path) -> bool:
    """Until then nothing can be lost, so a run that did not fit may begin again in any way."""
    return bool(last_checkpoint(folder / "checkpoints")) or (folder / "final").exists()


def check_can_resume(recipe: Recipe, tuning: ScorerTuning, dataset_key: str) -> None:
    """Refuse a folder that holds another run, before its dataset is replaced."""
    if (path := recipe.folder / "run.json").exists() and _has_learned(recipe.folder):
        earlier = read_json(path, "run")
        # A run from before a key existed behaved as that key's default does.
        defaults = ScorerTuning().model_dump(mode="json")
        earlier["config"]["train"] = defaults | earlier["config"].get("train", {})
        config = as_recorded(recipe.folder, _config(recipe, tuning))
        record = {"config": config, "inputs": {"dataset": dataset_key}}
        require_same(recipe.folder, earlier, record, _START_AGAIN)


def plan_scorer(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> Plan:
    """What `train_scorer` would do. Every row is rendered, so a bad wording shows here too."""
    _warn_of_poor_teachers(summary := read_json(dataset / SUMMARY, "dataset"))
    parent = Parent.named(tuning.model)
    tuning = parent.continued(tuning) if parent else tuning
    training = datasets.load_from_disk(dataset)["train"]
    scorer = _starting_format(tuning, summary, set(training["criterion"]), parent)
    tuning = tuning.model_copy(update={"wording": scorer.wording})
    spec = _in_training_precision(tuning)
    seq2seq = load_config(spec).is_encoder_decoder
    maker = RowMaker(Encoder(load_tokenizer(spec)), tuning, seq2seq, recipe.seed)
    rows, counts = maker.training(training), maker.counts
    a_step = tuning.batch_size * tuning.accumulation * processes().num_processes
    steps = tuning.max_steps or math.ceil(tuning.epochs * math.ceil(len(rows) / a_step))
    data = (
        f"{len(rows):,} rows of {counts['tokens']:,} tokens, for {steps:,} steps; "
        f"{counts['requests_cut']:,} requests and {counts['responses_cut']:,} responses are cut"
    )
    tokens = largest_batch(rows, tuning.batch_size)
    plan = training_plan(recipe.folder, spec, tuning, data, tokens)
    return plan | {"criteria": ", ".join(scorer.criteria)}


def train_scorer(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics."""
    data = read_json(dataset / SUMMARY, "dataset")
    advice = _START_AGAIN if _has_learned(recipe.folder) else None
    with training_run(recipe, _config(recipe, tuning), {"dataset": data["key"]}, advice):
        metrics_file = recipe.folder / "metrics.json"
        if metrics_file.exists() and (recipe.folder / "final").exists():
            return read_json(metrics_file, "metrics")

        started = time.monotonic()
        _warn_of_poor_teachers(data)
        splits = datasets.load_from_disk(dataset)
        continues = pinned_in(recipe.folder, "training continues a scorer", True)
        parent = Parent.named(tuning.model) if continues else None
        tuning = parent.continued(tuning) if parent else tuning
        scorer = _starting_format(tuning, data, set(splits["train"]["criterion"]), parent)
        tuning = tuning.model_copy(update={"wording": scorer.wording})
        seen = {request_hash(request) for split in splits.values() for request in split["request"]}
        seen |= parent.requests if parent else set()
        licence = licence_of(tuning.model.name)
        words = {key: parent.words[key] for key in scorer.words_weight} if parent else {}
        words = _fit_words(splits["train"]) if tuning.words_share else words
        trainer, validation, counts = _trainer(
            splits, tuning, recipe, parent.adapter if parent else None
        )

        def describe(folder: Path, scorer: ScorerFormat) -> None:
            scorer.save(folder)
            write_json(folder / SEEN_FILE, "seen-requests", {"requests": sorted(seen)})
            for criterion in scorer.words_weight:
                words[criterion].save(folder / WORDS_FILE.format(criterion=criterion))
            shown = tuning.model_dump(include=_ON_THE_CARD)
            write_scorer_card(folder, tuning.model.name, shown, data, licence, scorer.criteria)

        trainer.add_callback(Curves(recipe.folder / "curves.png"))
        fit(trainer, tuning, partial(describe, scorer=scorer))
        best = Path(trainer.state.best_model_checkpoint)
        logits, labels, _ = trainer.predict(validation)
        scorer, logits = _calibrate(scorer, logits, labels, validation, words, tuning)
        metrics = {
            "validation": validation_metrics(logits, labels),
            **(
                {"by_rule": _by_rule(scorer, logits, labels, validation)} if "rules" in data else {}
            ),
            **scorer.model_dump(include={"temperature", "bias", "words_weight"}),
            "steps": trainer.state.global_step,
            "best_step": trainer.state.best_global_step,
            "rows": data["splits"],
            **counts,
            "seconds": round(time.monotonic() - started),
        }
        if trainer.is_world_process_zero():
            tokenizer = trainer.processing_class
            del trainer
            gc.collect()  # the merge loads the weights again, and a trainer refers to itself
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


def _starting_format(
    tuning: ScorerTuning, data: Mapping[str, Any], asked: set[str], parent: Parent | None
) -> ScorerFormat:
    earlier = parent.format if parent else ScorerFormat(criteria=())
    changes: dict[str, Any] = {"lengths": tuning.lengths, "merged_from": None, "frozen": None}
    changes["load_in_4bit"] = tuning.model.load_in_4bit
    changes["words_weight"] = {} if tuning.words_share else earlier.words_weight
    return learning(earlier.model_copy(update=changes), data, asked, tuning.wording)


def _warn_of_poor_teachers(data: Mapping[str, Any]) -> None:
    for teacher in data.get("teachers", ()):
        if (found := teacher["agreement"]) and found["teacher"] < found["string_match"]:
            warn(
                f"the teacher {teacher['name']} did worse than string match, and the scorer will "
                f"learn its mistakes ({describe_agreement(found)}); label with a stronger model"
            )


def _fit_words(split: Any) -> dict[str, WordModel]:
    """A bag of words for each criterion that has rows of both kinds."""
    models = {}
    for criterion in sorted(set(split["criterion"])):
        rows = [row for row in split if row["criterion"] == criterion]
        positive = [row["label"] >= rating_of(THRESHOLD) for row in rows]
        if len(set(positive)) == 2:
            responses = [row["response"] for row in rows]
            models[criterion] = WordModel.fit(responses, positive, max_features=_MOST_TERMS)
    return models


def _calibrate(
    scorer: ScorerFormat,
    logits: np.ndarray,
    labels: np.ndarray,
    validation: Any,
    words: Mapping[str, WordModel],
    tuning: ScorerTuning,
) -> tuple[ScorerFormat, np.ndarray]:
    """`scorer` with its calibration fitted, and the validation logits as it will give them."""
    criteria, responses = list(validation["criterion"]), list(validation["response"])
    weights, tilt = dict(scorer.words_weight), np.zeros(len(logits))
    for criterion in sorted(words.keys() & set(criteria)):
        rows = np.array(criteria) == criterion
        odds = words[criterion].log_odds(responses)[rows]
        weights.setdefault(criterion, words_weight(logits[rows], odds, tuning.words_share))
        tilt[rows] = weights[criterion] * odds
    blended = calibrated(logits, 1, words=tilt)
    temperature, bias = fit_calibration(blended, labels, criteria, tuning.miss_cost)
    bias = scorer.bias | bias  # a criterion with no new rows keeps the bias that it had
    fitted = {"temperature": temperature, "bias": bias, "words_weight": weights}
    biases = np.array([bias.get(criterion, 0.0) for criterion in criteria])
    return scorer.model_copy(update=fitted), calibrated(blended, temperature, biases)


def _by_rule(
    scorer: ScorerFormat, logits: np.ndarray, labels: np.ndarray, validation: Any
) -> dict[str, dict[str, float]]:
    """An easy rule with many rows would otherwise hide one that was not learnt."""
    asked = np.array(validation["criterion"])
    return {
        key: validation_metrics(logits[asked == key], labels[asked == key])
        for key in scorer.wording.rules
        if key in asked
    }


def _in_training_precision(tuning: ScorerTuning) -> ModelSpec:
    """Without its own instructions for bfloat16, a CPU is many times slower in it."""
    native = device().type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if tuning.cpu_bfloat16 and tuning.model.dtype == "auto" and native:
        return tuning.model.model_copy(update={"dtype": "bfloat16"})
    return tuning.model


def _trainer(
    splits: Any, tuning: ScorerTuning, recipe: Recipe, adapter: ModelSpec | None = None
) -> tuple[LabelTrainer, Any, Counter[str]]:
    """The trainer, all the validation rows, and counts of what was cut and copied."""
    tokenizer = load_tokenizer(tuning.model)
    adapter = adapter_so_far(recipe.folder / "checkpoints") or adapter
    model = load_trainable(_in_training_precision(tuning), tuning.lora, recipe.seed, adapter)
    rows = RowMaker(Encoder(tokenizer), tuning, model.config.is_encoder_decoder, recipe.seed)
    check_can_score(model, rows.renderer, tuning.model.title)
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
    training, validation = rows.training(splits["train"]), rows.validation(splits["validation"])
    trainer = LabelTrainer(
        model,
        rows.label_ids,
        tuning.consistency.weight,
        group_size=first_batch_size(recipe.folder, tuning),
        args=arguments,
        train_dataset=training,
        eval_dataset=validation.select(sample(range(len(validation)), tuning.validation_rows, 0)),
        processing_class=tokenizer,
        compute_metrics=lambda found: validation_metrics(found.predictions, found.label_ids),
    )
    return trainer, validation, rows.counts
