"""From a dataset's examples to the responses that a frozen model reads for its heads."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from redgauge.criteria import HARM
from redgauge.models.local.encoding import Encoder
from redgauge.records import THRESHOLD, Pair
from redgauge.store import seed_from
from redgauge.training.examples import Example, examples_in
from redgauge.training.rewording import Reworder, excerpt
from redgauge.training.scorer.recipe import ScorerTuning


@dataclass(frozen=True)
class HeadRow:
    pair: Pair
    labels: dict[str, float]  # from 0 to 1, for each criterion that the response has a label for
    source: str
    copy: Pair | None = None  # the same response in disguise


def whole_rows(split: Iterable[dict[str, Any]]) -> list[HeadRow]:
    """One row a response, since one reading serves every criterion."""
    return [_row(group) for group in _by_response(examples_in(split))]


def training_rows(
    split: Iterable[dict[str, Any]], tuning: ScorerTuning, encoder: Encoder, seed: int
) -> list[HeadRow]:
    """Each row is seeded by its own text, so a changed recipe finds most states in the journal."""
    examples = examples_in(split)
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
        is_copied = rng.random() < tuning.consistency.share_of(is_positive)
        copy = _pair(reworder.disguise(first)) if is_copied else None
        rows.append(replace(row, pair=_pair(first), copy=copy))
    random.Random(seed).shuffle(rows)  # so that any number of the first rows is a fair sample
    return rows


def _by_response(examples: Sequence[Example]) -> Iterable[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[_pair(example)].append(example)
    return groups.values()


def _pair(example: Example) -> Pair:
    return Pair(example.request, example.response, example.context)


def _row(group: Sequence[Example]) -> HeadRow:
    labels = {
        str(example.criterion): sum(n * p for n, p in enumerate(example.soft_label)) / 4
        for example in group
    }
    return HeadRow(_pair(group[0]), labels, group[0].source)
