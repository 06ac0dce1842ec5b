"""From a dataset's examples to batches of token ids, for fine-tuning a scorer."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import datasets
import torch
from torch.utils.data import Sampler

from redgauge.criteria import BUILT_IN
from redgauge.models.local.encoding import Encoder, pad
from redgauge.records import THRESHOLD, Pair, rating_of, request_hash, soft_label
from redgauge.scorer.rendering import Rendered, Renderer
from redgauge.store import digest
from redgauge.training.examples import Example, examples_in
from redgauge.training.rewording import Reworder, excerpt
from redgauge.training.settings import ScorerTuning


class RowMaker:
    """Seeded, so that every process and every resumed run makes the same rows."""

    def __init__(self, encoder: Encoder, tuning: ScorerTuning, seq2seq: bool, seed: int) -> None:
        self._encoder = encoder
        self._tuning = tuning
        self._rng = random.Random(seed)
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
        return datasets.Dataset.from_list(rows)

    def validation(self, split: Iterable[dict[str, Any]]) -> datasets.Dataset:
        """Each row also keeps what calibration needs, and what pairs it with another run's."""
        rows = [
            self._row(e)
            | {"criterion": e.criterion, "response": e.response, "request": request_hash(e.request)}
            | {"id": digest(e.request, e.response, e.context, e.criterion)}
            for e in examples_in(split)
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
        if example.criterion_definition and rendered.response_tokens_cut:
            self.counts["rules_cut"] += 1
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


class ShuffledBatches(Sampler[int]):
    """Rows of like length share a batch, and the batches come in random order.

    transformers' own grouping runs from long to short, again and again. Refusals are short, so a
    scorer would swing with each run of one label, and end on a run of refusals.
    """

    def __init__(
        self, lengths: Sequence[int], batch_size: int, seed: int, epoch: Callable[[], int]
    ) -> None:
        self._lengths = lengths
        self._size = batch_size
        self._seed = seed
        # Not `set_epoch`, which accelerate does not pass on to a resumed run on several processes.
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        rng = random.Random(f"{self._seed}/{self._epoch()}")
        rows = rng.sample(range(len(self)), len(self))
        whole = len(rows) - len(rows) % self._size
        ordered = sorted(rows[:whole], key=self._lengths.__getitem__, reverse=True)
        batches = [ordered[start : start + self._size] for start in range(0, whole, self._size)]
        # The longest batch stays first, so that a run that will not fit in memory fails at once.
        for batch in (*batches[:1], *rng.sample(batches[1:], len(batches[1:])), rows[whole:]):
            yield from batch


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
