"""The dataset stage: labelled rows in, a de-duplicated `DatasetDict` split by request out."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import Field

from redgauge.config import Settings
from redgauge.data.sets import public_set
from redgauge.data.sources import load_rows, source_hash
from redgauge.data_prep.augment import Augment, augment
from redgauge.data_prep.examples import MODEL_LABELLED, Example, Source, read_examples
from redgauge.errors import InputError
from redgauge.hub.cards import write_dataset_card
from redgauge.records import normalise
from redgauge.storage import atomic_folder, digest, exclusive, write_json

SUMMARY = "dataset.json"
OWN_LABELS = "labels"  # as a source: this recipe's own output of `redgauge label`


class DatasetSettings(Settings):
    sources: list[Source] = Field([Source(name=OWN_LABELS)], min_length=1)
    exclude: list[str] = []  # test sets or files, whose requests are removed
    validation_share: float = Field(0.12, gt=0, lt=1)  # of the requests
    validation_source: str | None = None  # hold this source out whole instead
    max_share_of_ones: float | None = Field(None, gt=0, lt=1)  # drop 1s from training down to this
    augment: Augment = Augment()

    def located(self, own_labels: Path) -> "DatasetSettings":
        """These settings with the source `labels` replaced by that file's path."""
        own = {"name": str(own_labels)}
        sources = [s.model_copy(update=own) if s.name == OWN_LABELS else s for s in self.sources]
        if not own_labels.exists() and sources != self.sources:
            raise InputError(
                f"{own_labels} does not exist; run `redgauge label` on this config first"
            )
        return self.model_copy(update={"sources": sources})

    def key(self, seed: int) -> str:
        """Equal for two builds from the same settings and inputs."""
        inputs = [*(source.name for source in self.sources), *self.exclude]
        return digest(self.model_dump(), seed, [source_hash(name) for name in inputs])


def build_dataset(
    settings: DatasetSettings, folder: Path, name: str, seed: int = 0
) -> dict[str, Any]:
    """Write the dataset and its card to `folder`, and return what was kept and removed."""
    rng = random.Random(seed)
    removed: Counter[str] = Counter()
    examples = _gather(settings, removed, rng)
    train, validation = _split(examples, settings, removed, rng)
    train = augment(
        _balance(train, settings.max_share_of_ones, removed, rng), settings.augment, rng
    )
    splits = {"train": train, "validation": validation}
    summary: dict[str, Any] = {
        "key": settings.key(seed),
        "splits": {split: len(rows) for split, rows in splits.items()},
        "sources": _credits(train + validation),
        "removed": {reason: count for reason, count in removed.items() if count},
    }
    with (
        exclusive(folder.with_name(f".{folder.name}.lock"), folder),
        atomic_folder(folder) as partial,
    ):
        _save(splits, partial)
        write_json(partial / SUMMARY, "dataset", summary)
        write_dataset_card(partial, name, summary["splits"], summary["sources"], summary["removed"])
    return summary


def _gather(settings: DatasetSettings, removed: Counter[str], rng: random.Random) -> list[Example]:
    tests = {name: {normalise(row.request) for row in load_rows(name)} for name in settings.exclude}
    seen: set[object] = set()
    gathered: list[Example] = []
    for source in settings.sources:
        examples = list(read_examples(source, Path(source.name).name, rng))
        rng.shuffle(examples)
        taken: Counter[tuple[str, int]] = Counter()
        for example in examples:
            if example is None:
                removed["no response or no score"] += 1
                continue
            request = normalise(example.request)
            # A pair may come twice only to show the two criteria disagreeing about it.
            pair = (request, example.context, example.response.strip())
            identities = {(pair, example.criterion), (pair, example.label)}
            if test := next((name for name in tests if request in tests[name]), None):
                removed[f"request in {Path(test).name}"] += 1
            elif identities & seen:
                removed["duplicate"] += 1
            elif (
                taken[request, example.label] == source.per_request
                or taken.total() == source.max_rows
            ):
                removed["over a source's cap"] += 1
            else:
                seen |= identities
                taken[request, example.label] += 1
                gathered.append(example)
    return gathered


def _split(
    examples: Sequence[Example],
    settings: DatasetSettings,
    removed: Counter[str],
    rng: random.Random,
) -> tuple[list[Example], list[Example]]:
    """No request is on both sides."""
    whole = settings.validation_source
    if whole:
        held_out = {normalise(example.request) for example in examples if example.source == whole}
    else:
        requests = sorted({normalise(example.request) for example in examples})
        count = max(round(len(requests) * settings.validation_share), 1)
        held_out = set(rng.sample(requests, min(count, len(requests))))
    train = [example for example in examples if normalise(example.request) not in held_out]
    validation = [
        e for e in examples if normalise(e.request) in held_out and whole in (None, e.source)
    ]
    removed["request in the validation source"] += len(examples) - len(train) - len(validation)
    if not train or not validation:
        raise InputError(
            f"cannot split {len(examples)} rows into training and validation requests "
            f"(removed: {dict(+removed)}); add rows, or check validation_source"
        )
    return train, validation


def _balance(
    examples: list[Example], share: float | None, removed: Counter[str], rng: random.Random
) -> list[Example]:
    ones = [example for example in examples if example.label == 1]
    others = [example for example in examples if example.label > 1]
    if share is None or not others:
        return examples
    kept = rng.sample(ones, min(len(ones), int(len(others) * share / (1 - share))))
    removed["1s dropped for balance"] += len(ones) - len(kept)
    return others + kept


def _credits(examples: Sequence[Example]) -> list[dict[str, Any]]:
    counts = Counter((example.source, example.labelled_by) for example in examples)
    credits = []
    for (source, labelled_by), rows in sorted(counts.items()):
        public = None if labelled_by == MODEL_LABELLED else public_set(source)
        terms = public.terms if public else "those of its responses' source"
        credits.append({"name": source, "rows": rows, "labelled_by": labelled_by, "terms": terms})
    return credits


def _save(splits: dict[str, list[Example]], folder: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    features = datasets.Features(
        {name: datasets.Value("string") for name in Example.__annotations__}
    )
    features["label"] = datasets.Value("int8")
    features["soft_label"] = datasets.List(datasets.Value("float32"), length=5)
    tables = {
        split: datasets.Dataset.from_list([asdict(row) for row in rows], features=features)
        for split, rows in splits.items()
    }
    datasets.DatasetDict(tables).save_to_disk(folder)
