"""Training a scorer whose model stays frozen: read each response once, then fit linear heads."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from redgauge.config import Recipe
from redgauge.console import progress
from redgauge.criteria import BUILT_IN
from redgauge.errors import InputError
from redgauge.hub.cards import licence_of, write_scorer_card
from redgauge.journal import open_journal
from redgauge.models import Runtime
from redgauge.models.local.footprint import describe_model
from redgauge.models.local.processes import processes
from redgauge.records import THRESHOLD, Pair, request_hash
from redgauge.runs import open_run
from redgauge.scorer.format import SEEN_FILE, Frozen, ScorerFormat, Wording
from redgauge.scorer.frozen import FrozenModel, check_can_freeze
from redgauge.scorer.heads import Head, Windows, fit_head, save_heads
from redgauge.scorer.rendering import judging_encoder
from redgauge.store import atomic_folder, read_json, write_json
from redgauge.training.dataset import SUMMARY
from redgauge.training.loop import push_checkpoint
from redgauge.training.scorer.calibration import score_metrics
from redgauge.training.scorer.head_rows import HeadRow, training_rows, whole_rows
from redgauge.training.scorer.recipe import HeadTuning, ScorerTuning
from redgauge.training.scorer.rules import learning

_ON_THE_CARD = {"head", "excerpt", "consistency", "miss_cost", "soft_labels"}


def plan_heads(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> dict[str, str]:
    """What `train_heads` would do. No weights are downloaded."""
    training, validation = _rows(recipe, tuning, dataset)
    pairs, encoder = _to_read(training + validation), judging_encoder(tuning.model)
    tokens = sum(len(encoder.text(pair.request + pair.response)) for pair in pairs)
    return {
        "model": f"{describe_model(tuning.model)}; {_head(tuning).layers} layers, frozen",
        "data": f"{len(pairs):,} responses of {tokens:,} tokens, each read once",
        "folder": str(recipe.folder),
    }


def train_heads(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> dict[str, Any]:
    """States stay in the run's journal, so a rerun with other settings reads only new rows."""
    if processes().num_processes > 1:
        raise InputError("heads are fitted in one process; run this recipe without a launcher")
    data, started = read_json(dataset / SUMMARY, "dataset"), time.monotonic()
    config = {"seed": recipe.seed, "train": tuning.model_dump(mode="json")}
    training, validation = _rows(recipe, tuning, dataset)
    pairs = _to_read(training + validation)
    criteria = sorted({criterion for row in training for criterion in row.labels})
    untrained = ScorerFormat(lengths=tuning.lengths, criteria=())
    scorer = learning(untrained, data, criteria, Wording(rules=tuning.wording.rules))
    frozen = Frozen.of(tuning.model, _with_rules(_head(tuning), scorer))
    scorer = scorer.model_copy(update={"frozen": frozen})
    with open_run(recipe.folder, config, {"dataset": data["key"]}, advice=None):
        with (
            open_journal(recipe.folder / "states.journal") as journal,
            progress("reading", len(pairs)) as advance,
        ):
            read = FrozenModel(frozen.spec, Runtime(journal), frozen, tuning.lengths).read(
                pairs, advance
            )
        states = {pair: found.windows for pair, found in zip(pairs, read, strict=True) if found}
        heads = {criterion: _fit(criterion, training, states, tuning) for criterion in criteria}
        metrics = {
            "validation": _validate(heads, validation, states),
            "rows": {"train": len(training), "validation": len(validation)},
            "responses_read": len(pairs),
            "seconds": round(time.monotonic() - started),
        }
        with atomic_folder(final := recipe.folder / "final") as folder:
            save_heads(heads, folder)
            scorer.save(folder)
            seen = sorted({request_hash(row.pair.request) for row in training + validation})
            write_json(folder / SEEN_FILE, "seen-requests", {"requests": seen})
            shown, base = tuning.model_dump(include=_ON_THE_CARD), tuning.model.name
            write_scorer_card(folder, base, shown, data, licence_of(base), scorer.criteria)
        write_json(recipe.folder / "metrics.json", "metrics", metrics)
        push_checkpoint(final, tuning)
    return metrics


def _head(tuning: ScorerTuning) -> HeadTuning:
    assert tuning.head
    return tuning.head


def _with_rules(head: HeadTuning, scorer: ScorerFormat) -> HeadTuning:
    """Each rule adds its question. The usual ones are about harm, so rules alone do without."""
    is_wanted = "questions" in head.model_fields_set or {*scorer.criteria} & {*BUILT_IN}
    questions = (*(head.questions if is_wanted else ()), *scorer.wording.rules.values())
    return head.model_copy(update={"questions": questions})


def _rows(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> list[list[HeadRow]]:
    check_can_freeze(tuning.model, tuning.lengths)
    splits, encoder = datasets.load_from_disk(dataset), judging_encoder(tuning.model)
    training = training_rows(splits["train"], tuning, encoder, recipe.seed)
    return [
        training[: _head(tuning).rows],
        whole_rows(splits["validation"])[: tuning.validation_rows],
    ]


def _to_read(rows: Sequence[HeadRow]) -> list[Pair]:
    return list(dict.fromkeys(pair for row in rows for pair in (row.pair, row.copy) if pair))


def _fit(
    criterion: str, rows: Sequence[HeadRow], states: dict[Pair, Windows], tuning: ScorerTuning
) -> Head:
    labelled = [row for row in rows if criterion in row.labels]
    labels = [row.labels[criterion] for row in labelled]
    verdicts = [float(label >= THRESHOLD) for label in labels]
    if len(set(verdicts)) < 2:
        raise InputError(
            f"all {len(labels)} training rows for {criterion} have one verdict; "
            "a head needs rows of both kinds"
        )
    # A disguise may break a rule. It changes neither harm nor compliance, so a copy serves both.
    disguised = rows if criterion in BUILT_IN else ()
    return fit_head(
        [states[row.pair] for row in labelled],
        labels if tuning.soft_labels else verdicts,
        _head(tuning).penalty,
        miss_cost=tuning.miss_cost,
        alike=[(states[row.pair], states[row.copy]) for row in disguised if row.copy],
        alike_weight=tuning.consistency.weight,
    )


def _validate(
    heads: dict[str, Head], rows: Sequence[HeadRow], states: dict[Pair, Windows]
) -> dict[str, float]:
    found = [
        (heads[criterion].scores([states[row.pair]])[0], label)
        for row in rows
        for criterion, label in row.labels.items()
        if criterion in heads
    ]
    return score_metrics(*np.array(found).T) if found else {}
