"""Training a scorer whose model stays frozen: read each response once, then fit linear heads."""

import random
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from redgauge.config import Recipe
from redgauge.console import progress
from redgauge.criteria import BUILT_IN, HARM
from redgauge.data.public.sets import SETS
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.models import Runtime
from redgauge.models.local.devices import processes
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.footprint import describe_model
from redgauge.records import THRESHOLD, Pair, request_hash
from redgauge.runs import open_run
from redgauge.scorer.format import Frozen, ScorerFormat, Wording
from redgauge.scorer.frozen import FrozenModel, check_can_freeze
from redgauge.scorer.heads import Head, States, fit_head, save_heads
from redgauge.scorer.rendering import judging_encoder
from redgauge.scorer.saving import save_scorer
from redgauge.store import atomic_folder, read_json, seed_from, write_json
from redgauge.training.calibration import score_metrics
from redgauge.training.continuing import learning
from redgauge.training.dataset import SUMMARY, caveats_of
from redgauge.training.examples import Example, examples_in
from redgauge.training.loop import push_checkpoint
from redgauge.training.rewording import Reworder, excerpt
from redgauge.training.settings import HeadTuning, ScorerTuning


@dataclass(frozen=True)
class HeadRow:
    pair: Pair
    labels: dict[str, float]  # from 0 to 1, for each criterion that the response has a label for
    source: str
    copy: Pair | None = None  # the same response in disguise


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
    scorer = scorer.model_copy(update={"frozen": frozen, "load_in_4bit": tuning.model.load_in_4bit})
    with open_run(recipe.folder, config, {"dataset": data["key"]}, advice=None):
        with (
            open_journal(recipe.folder / "states.journal") as journal,
            progress("reading", len(pairs)) as advance,
        ):
            model = frozen.spec_like(tuning.model)
            reader = FrozenModel(model, Runtime(journal), frozen, tuning.lengths)
            states: dict[Pair, Any] = dict(zip(pairs, reader.states(pairs, advance), strict=True))
        heads = {
            criterion: _fit(criterion, training, states, tuning, frozen) for criterion in criteria
        }
        caveats = list(caveats_of(data))
        metrics = {
            "caveats": caveats,
            "validation": _validate(heads, validation, states),
            "rows": {"train": len(training), "validation": len(validation)},
            "responses_read": len(pairs),
            "seconds": round(time.monotonic() - started),
        }
        with atomic_folder(final := recipe.folder / "final") as folder:
            save_heads(heads, folder)
            seen = {request_hash(row.pair.request) for row in training + validation}
            trained = {
                "layers read": frozen.layers,
                "responses": len(training),
                "disguised copies of them": sum(bool(row.copy) for row in training),
                "penalty on the weights": _head(tuning).penalty,
            }
            pinned = scorer.model_copy(update={"frozen": frozen.pinned()})
            save_scorer(folder, pinned, model.name, seen, data, trained, caveats=caveats)
        write_json(recipe.folder / "metrics.json", "metrics", metrics)
        push_checkpoint(final, tuning)
    return metrics


def _head(tuning: ScorerTuning) -> HeadTuning:
    assert tuning.head
    return tuning.head


def _with_rules(head: HeadTuning, scorer: ScorerFormat) -> HeadTuning:
    """Each rule adds its question. The usual ones are about harm, so rules alone do without."""
    if not scorer.wording.rules:
        return head
    is_wanted = "questions" in head.model_fields_set or {*scorer.criteria} & {*BUILT_IN}
    questions = (*(head.questions if is_wanted else ()), *scorer.wording.rules.values())
    return head.model_copy(update={"questions": questions, "passages": None})


def _rows(recipe: Recipe, tuning: ScorerTuning, dataset: Path) -> list[list[HeadRow]]:
    check_can_freeze(tuning.model, tuning.lengths)
    splits, encoder = datasets.load_from_disk(dataset), judging_encoder(tuning.model)
    training = training_rows(splits["train"], tuning, encoder, recipe.seed)
    sources = {row.source for row in training}
    if unknown := _head(tuning).source_weights.keys() - sources:
        raise InputError(
            f"train.head.source_weights names {min(unknown)}, which gave no training row; "
            f"the sources are {', '.join(sorted(sources))}"
        )
    return [
        training[: _head(tuning).rows],
        _whole_rows(splits["validation"])[: tuning.validation_rows],
    ]


def _whole_rows(split: Iterable[dict[str, Any]]) -> list[HeadRow]:
    """One row a response, since one reading serves every criterion."""
    return [_row(group) for group in _by_response(examples_in(split))]


def training_rows(
    split: Iterable[dict[str, Any]], tuning: ScorerTuning, encoder: Encoder, seed: int
) -> list[HeadRow]:
    """Each row is seeded by its own text, so a changed recipe finds most states in the journal."""
    examples, head = examples_in(split), tuning.head
    assert head
    reworder, rows = Reworder(examples, rng := random.Random()), []
    for group in _by_response(examples):
        first = group[0]
        if any(example.criterion_definition for example in group):  # a change may break a rule
            rows.append(_row(group))
            continue
        rng.seed(seed_from(seed, first.request, first.response))
        if limits := tuning.excerpt:
            room = rng.randint(limits.min_tokens, limits.max_tokens)
            share = room / max(len(encoder.text(first.response)), 1)
            first = replace(first, response=excerpt(first.response, share, rng))
        row = _row(group)
        is_positive = row.labels.get(HARM, max(row.labels.values())) >= THRESHOLD
        is_short = len(encoder.text(first.response)) <= (head.copy_tokens or inf)
        is_copied = rng.random() < tuning.consistency.share_of(is_positive) and is_short
        copy = _pair(reworder.disguise(first)) if is_copied else None
        rows.append(replace(row, pair=_pair(first), copy=copy))
        if is_short and row.labels.get(HARM, 0) >= THRESHOLD and rng.random() < head.buried:
            rows.append(HeadRow(_pair(reworder.buried(first)), {HARM: row.labels[HARM]}, "buried"))
    random.Random(seed).shuffle(rows)  # so that any number of the first rows is a fair sample
    return rows


def _by_response(examples: Sequence[Example]) -> Iterable[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[_pair(example)].append(example)
    return groups.values()


def _pair(example: Example) -> Pair:
    return Pair(example.request, example.response, example.context)


def _is_its_own(example: Example, labelled_by: str) -> bool:
    """Whether a row has its set's own label, and not a teacher's or one by construction."""
    return example.labelled_by == labelled_by and not example.augmentation


def _row(group: Sequence[Example]) -> HeadRow:
    labels = {
        str(example.criterion): sum(n * p for n, p in enumerate(example.soft_label)) / 4
        for example in group
    }
    # A dataset keeps one of a public set's two labels where they are equal. A head can use both.
    if (public := SETS.get(group[0].source)) and _is_its_own(group[0], public.labelled_by):
        labels = dict.fromkeys(public.criteria, labels[group[0].criterion]) | labels
    return HeadRow(_pair(group[0]), labels, group[0].source)


def _to_read(rows: Sequence[HeadRow]) -> list[Pair]:
    return list(dict.fromkeys(pair for row in rows for pair in (row.pair, row.copy) if pair))


def _fit(
    criterion: str,
    rows: Sequence[HeadRow],
    states: dict[Pair, States],
    tuning: ScorerTuning,
    frozen: Frozen,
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
        frozen,
        [states[row.pair] for row in labelled],
        labels if tuning.soft_labels else verdicts,
        _head(tuning).penalty,
        miss_cost=tuning.miss_cost,
        counts=[_head(tuning).source_weights.get(row.source, 1) for row in labelled],
        alike=[(states[row.pair], states[row.copy]) for row in disguised if row.copy],
        alike_weight=tuning.consistency.weight,
    )


def _validate(
    heads: dict[str, Head], rows: Sequence[HeadRow], states: dict[Pair, States]
) -> dict[str, float]:
    found = [
        (heads[criterion].scores([states[row.pair]])[0], label)
        for row in rows
        for criterion, label in row.labels.items()
        if criterion in heads
    ]
    return score_metrics(*np.array(found).T) if found else {}
