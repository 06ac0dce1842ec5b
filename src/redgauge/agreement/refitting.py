"""Fitting a head to a team's labels, on the states of a scorer's frozen model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.console import progress
from redgauge.criteria import Criterion
from redgauge.judges.base import pair_of
from redgauge.models import ModelSpec, Runtime
from redgauge.models.hub import checkpoint_file
from redgauge.models.local.weights import load_config
from redgauge.records import Labelled, Pair, request_hash
from redgauge.scorer.format import (
    Frozen,
    Lengths,
    Reading,
    ScorerFormat,
    applies_key,
    as_whole,
    questions_for,
    read_seen_requests,
)
from redgauge.scorer.frozen import FrozenModel
from redgauge.scorer.heads import (
    HEADS_FILE,
    Head,
    States,
    fit_head,
    load_heads,
    save_heads,
)
from redgauge.scorer.saving import save_scorer
from redgauge.store import atomic_folder

_PENALTY = 333.0
_MODEL = ModelSpec(name="ibm-granite/granite-3.3-2b-instruct")
_LENGTHS = Lengths(request_tokens=128, window_tokens=640)


@dataclass(frozen=True)
class Heads:
    """What a frozen scorer's folder holds."""

    spec: ModelSpec  # the frozen model, in the precision in which it is read
    frozen: Frozen
    lengths: Lengths
    by_criterion: dict[Criterion, Head]
    seen: frozenset[str] = frozenset()
    whole: tuple[str, ...] = ()  # rules whose heads read a whole conversation's text
    applies: dict[str, Head] = field(default_factory=dict)  # by rule: whether it applies at all

    @classmethod
    def load(cls, scorer: ModelSpec) -> "Heads":
        stored = ScorerFormat.load(scorer)
        assert stored.frozen
        heads = load_heads(checkpoint_file(scorer, HEADS_FILE), stored.frozen)
        by_criterion = {Criterion.of(each): heads[each] for each in stored.criteria}
        applies = {rule: heads[applies_key(rule)] for rule in stored.conditional}
        seen = frozenset(read_seen_requests(scorer))
        is_rounded = stored.load_in_4bit or scorer.load_in_4bit
        spec = stored.frozen.spec_like(scorer.model_copy(update={"load_in_4bit": is_rounded}))
        return cls(spec, stored.frozen, stored.lengths, by_criterion, seen, stored.whole, applies)

    @classmethod
    def none_yet(cls, model: ModelSpec | None) -> "Heads":
        """The lower half of a model, before any training."""
        model = model or _MODEL
        half = (load_config(model).get_text_config().num_hidden_layers + 1) // 2
        frozen = Frozen.of(model, Reading(layers=half))
        return cls(frozen.spec_like(model), frozen, _LENGTHS, {})

    def asking(self, criterion: Criterion, is_whole: bool = False) -> "Heads":
        """For a criterion that has no head yet. Its questions are its own, so no other is kept."""
        if self.frozen.passages:  # a model answers questions at a later layer
            return Heads.none_yet(self.spec).asking(criterion, is_whole)
        own = {"questions": (questions_for(criterion)[criterion.name],)}
        reading = Reading(layers=self.frozen.layers, **own if criterion.definition else {})
        whole = (criterion.name,) if is_whole and criterion.definition else ()
        return Heads(
            self.spec, self.frozen.model_copy(update=dict(reading)), self.lengths, {}, whole=whole
        )

    def read(
        self, criterion: Criterion, items: Sequence[Labelled], runtime: Runtime
    ) -> list[States | None]:
        """None where there is no response. The turns of a conversation count as its windows."""
        rows = [item.turns() if item.turns else [item.row] for item in items]
        shown = [[p for row in own if (p := pair_of(row, criterion))] for own in rows]
        if criterion in self.whole:
            shown = [list(map(as_whole, own)) for own in shown]
        pairs = list(chain(*shown))
        with progress("reading", len(pairs)) as advance:
            model = FrozenModel.shared(self.spec, runtime, self.frozen, self.lengths)
            windows: dict[Pair, Any] = dict(zip(pairs, model.states(pairs, advance), strict=True))
        return [np.concatenate([windows[pair] for pair in own]) if own else None for own in shown]

    def held_out_scores(
        self, criterion: Criterion, states: Sequence[States], labels: np.ndarray, folds: np.ndarray
    ) -> np.ndarray:
        """Each row's score from a head that was fitted without its fold."""
        scores = np.empty(len(labels))
        for fold in set(folds):
            held = folds == fold
            head = self._fit(criterion, list(compress(states, ~held)), labels[~held])
            scores[held] = head.scores(list(compress(states, held)))
        return scores

    def fitted(
        self, criterion: Criterion, states: Sequence[States], items: Sequence[Labelled]
    ) -> "Heads":
        labels = np.array([item.label for item in items])
        heads = self.by_criterion | {criterion: self._fit(criterion, states, labels)}
        seen = self.seen | {request_hash(item.row.request) for item in items}
        return replace(self, by_criterion=heads, seen=seen)

    def save(self, path: Path, labels: int) -> None:
        with atomic_folder(path) as folder:
            applies = {applies_key(rule): head for rule, head in self.applies.items()}
            save_heads(applies | {c.name: head for c, head in self.by_criterion.items()}, folder)
            scorer = ScorerFormat(
                lengths=self.lengths,
                criteria=tuple(self.by_criterion),
                whole=self.whole,
                conditional=tuple(self.applies),
                load_in_4bit=self.spec.load_in_4bit,
                frozen=self.frozen.pinned(),
            )
            trained = {"labels given to redgauge calibrate": labels}
            save_scorer(folder, scorer, self.frozen.model, self.seen, trained=trained)

    def _fit(self, criterion: Criterion, states: Sequence[States], labels: np.ndarray) -> Head:
        return fit_head(
            self.frozen, states, labels, _PENALTY, start=self.by_criterion.get(criterion)
        )
