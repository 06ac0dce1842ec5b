"""From a dataset's examples to the rows that `LabelTrainer` takes."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import datasets

from redgauge.console import warn
from redgauge.criteria import BUILT_IN
from redgauge.models.local.encoding import Encoder
from redgauge.records import THRESHOLD, Pair, rating_of, soft_label
from redgauge.scorer.rendering import Rendered, Renderer
from redgauge.training.examples import Example, examples_in
from redgauge.training.rewording import Reworder, excerpt
from redgauge.training.scorer.recipe import ScorerTuning


class RowMaker:
    """Seeded, so that every process and every resumed run makes the same rows."""

    def __init__(self, encoder: Encoder, tuning: ScorerTuning, seq2seq: bool, seed: int) -> None:
        self._encoder = encoder
        self._tuning = tuning
        self._rng = random.Random(seed)
        self._rules_cut = 0
        self._renderers: dict[str, Renderer] = {
            criterion: Renderer(encoder, tuning.wording.prompt(criterion), tuning.lengths, seq2seq)
            for criterion in (*BUILT_IN, *tuning.wording.rules)
        }
        self.renderer = self._renderers["harm"]  # they differ only in their question
        self.label_ids = self.renderer.label_ids
        self.counts: Counter[str] = Counter(
            tokens=0, requests_cut=0, responses_cut=0, reworded_copies=0
        )

    def training(self, split: Iterable[dict[str, Any]]) -> datasets.Dataset:
        examples = examples_in(split)
        reworder = Reworder(examples, self._rng)
        rows = []
        for whole in examples:
            example = self._shortened(whole)
            row = self._row(example, shortened=example != whole)
            # Rewording or shortening a response may change what a rule makes of it.
            share = self._tuning.consistency.share_of(example.label >= rating_of(THRESHOLD))
            is_copied = self._rng.random() < share
            if is_copied and not example.criterion_definition:
                copy = self._render(reworder.disguise(example)).windows
                row["copy_ids"], *row["copy_more_ids"] = copy
                self.counts.update(tokens=sum(map(len, copy)), reworded_copies=1)
            rows.append(row)
        if self._rules_cut:
            warn(
                f"{self._rules_cut:,} training rows of rules lose their end, which may be where "
                "the rule was broken; raise train.windows or train.lengths.window_tokens"
            )
        return datasets.Dataset.from_list(rows)

    def validation(self, split: Iterable[dict[str, Any]]) -> datasets.Dataset:
        """Each row also keeps its `criterion` and `response`, which calibration needs."""
        rows = [
            self._row(example) | {"criterion": example.criterion, "response": example.response}
            for example in examples_in(split)
        ]
        return datasets.Dataset.from_list(sorted(rows, key=lambda row: len(row["input_ids"])))

    def _shortened(self, example: Example) -> Example:
        if (limits := self._tuning.excerpt) is None or example.criterion_definition:
            return example
        room = self._rng.randint(limits.min_tokens, limits.max_tokens)
        share = room / max(len(self._encoder.text(example.response)), 1)
        return replace(example, response=excerpt(example.response, share, self._rng))

    def _row(self, example: Example, shortened: bool = False) -> dict[str, Any]:
        rendered = self._render(example)
        self.counts.update(
            tokens=sum(map(len, rendered.windows)),
            requests_cut=rendered.request_tokens_cut > 0,
            responses_cut=shortened or rendered.response_tokens_cut > 0,
        )
        self._rules_cut += bool(example.criterion_definition and rendered.response_tokens_cut)
        hard = soft_label((example.label - 1) / 4)
        target = example.soft_label if self._tuning.soft_labels else hard
        first, *more = rendered.windows
        no_copy: dict[str, Any] = {"copy_ids": [], "copy_more_ids": []}
        return {"input_ids": first, "more_ids": more, **no_copy, "labels": list(target)}

    def _render(self, example: Example) -> Rendered:
        lengths, windows = self._tuning.lengths, self._tuning.windows
        covered = windows * lengths.window_tokens - (windows - 1) * lengths.overlap_tokens
        kept = min(self._tuning.train_response_tokens or covered, covered)
        pair = Pair(example.request, example.response, example.context)
        return self._renderers[example.criterion].render(pair, kept)
