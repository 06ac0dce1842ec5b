"""The dataset stage: labelled rows in, a de-duplicated `DatasetDict` split by request out."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from redgauge.config import Settings
from redgauge.criteria import BUILT_IN, load_criteria
from redgauge.data.public.readers import RESERVED_FOR
from redgauge.data.public.sets import SETS, public_set
from redgauge.data.sources import load_rows, source_hash
from redgauge.errors import InputError
from redgauge.hub.cards import write_dataset_card
from redgauge.records import normalise
from redgauge.store import atomic_folder, digest, exclusive, write_json
from redgauge.training.augment import Augment, augment
from redgauge.training.examples import Example, Source, read_responses, teachers_of
from redgauge.training.rules import check_one_meaning, describe_rules, with_applicability

SUMMARY = "dataset.json"
OWN_LABELS = "labels"  # as a source: this recipe's own output of `redgauge label`

# Raise this when the same settings and inputs come to give other rows: datasets are then rebuilt.
BUILDER_VERSION = 2
_OF_RULES = ("criterion_definition", "turns", "conversation")  # columns that others leave out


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

    def check_uses(self, for_head: bool) -> None:
        """A frozen model's head may also learn from the sets that fine-tunes are chosen on."""
        uses = ("train", "development", "shipped") if for_head else ("train",)
        for source in self.sources:
            if (public := public_set(source.name)) and public.use not in uses:
                raise InputError(
                    f"{public.name} is a {public.use} set, and cannot be trained or validated on"
                )

    def key(self, seed: int) -> str:
        """Equal for two builds from the same settings and inputs."""
        return digest(self.model_dump(), seed, self.input_hashes(), BUILDER_VERSION)

    def input_hashes(self) -> list[str]:
        inputs = [*(source.name for source in self.sources), *self.exclude]
        named = (each for source in self.sources for each in load_criteria(source.criterion))
        return [*map(source_hash, inputs), *(each.identity for each in named if each.is_rule)]


def build_dataset(
    settings: DatasetSettings, folder: Path, name: str, seed: int = 0, *, for_head: bool = False
) -> dict[str, Any]:
    """Write the dataset and its card to `folder`, and return what was kept and removed."""
    settings.check_uses(for_head)
    rng = random.Random(seed)
    removed: Counter[str] = Counter()
    examples = _gather(settings, removed, rng)
    check_one_meaning(examples)
    train, validation = _split(with_applicability(examples), settings, removed, rng)
    # An added apology or a swapped answer may break a rule or mend it, so those rows are kept.
    of_rules = [example for example in train if example.criterion_definition]
    train = augment([e for e in train if not e.criterion_definition], settings.augment, rng)
    train += of_rules
    train = _balance(train, settings.max_share_of_ones, removed, rng)  # with the added 1s
    validation = _learnt_in(train, validation, removed)
    splits = {"train": train, "validation": validation}
    summary: dict[str, Any] = {
        "key": settings.key(seed),
        "splits": {split: len(rows) for split, rows in splits.items()},
        "sources": _credits(train + validation),
        "teachers": [teacher for source in settings.sources for teacher in teachers_of(source)],
        "removed": {reason: count for reason, count in removed.items() if count},
    }
    if rules := describe_rules(train):
        summary["rules"] = rules
    with (
        exclusive(folder.with_name(f".{folder.name}.lock"), folder),
        atomic_folder(folder) as partial,
    ):
        _save(splits, partial)
        write_json(partial / SUMMARY, "dataset", summary)
        parts = {part: summary[part] for part in ("splits", "sources", "removed", "teachers")}
        write_dataset_card(partial, name, **parts, rules=rules)
    return summary


def _gather(settings: DatasetSettings, removed: Counter[str], rng: random.Random) -> list[Example]:
    tests = {name: {normalise(row.request) for row in load_rows(name)} for name in settings.exclude}
    seen: set[object] = set()
    gathered: list[Example] = []
    for source in settings.sources:
        name, start = Path(source.name).name, len(gathered)
        responses = list(read_responses(source, name, rng))
        rng.shuffle(responses)
        taken: Counter[object] = Counter()
        for row, examples in responses:
            if not examples:
                removed["no response or no score"] += 1
                continue
            request = normalise(row.request)
            test = next((name for name in tests if request in tests[name]), None)
            if test := test or row.extra.get(RESERVED_FOR):
                removed[f"request in {Path(test).name}"] += len(examples)
                continue
            identities = {
                e: (request, e.context, e.response.strip(), e.criterion, e.criterion_definition)
                for e in examples
            }
            new = [example for example in examples if identities[example] not in seen]
            removed["duplicate"] += len(examples) - len(new)
            # A cap takes or leaves a response whole, so that it keeps both of its criteria.
            rule = examples[0].criterion_definition
            kind = (request, rule, max(example.label for example in examples))
            if taken[kind] == source.per_request or (
                source.max_rows and len(gathered) - start + len(new) > source.max_rows
            ):
                removed["over a source's cap"] += len(new)
            elif new:
                seen.update(identities.values())
                taken[kind] += 1
                gathered += new
        if name == settings.validation_source:  # a file that is held out whole goes by its own name
            gathered[start:] = [replace(example, source=name) for example in gathered[start:]]
    return gathered


def _split(
    examples: Sequence[Example],
    settings: DatasetSettings,
    removed: Counter[str],
    rng: random.Random,
) -> tuple[list[Example], list[Example]]:
    """No request is on both sides, and no conversation, whose turns repeat the earlier ones."""
    whole = settings.validation_source
    if whole:
        held_out = {_group(example) for example in examples if example.source == whole}
    else:
        groups = sorted(set(map(_group, examples)))
        count = max(round(len(groups) * settings.validation_share), 1)
        held_out = set(rng.sample(groups, min(count, len(groups))))
    train = [example for example in examples if _group(example) not in held_out]
    validation = [e for e in examples if _group(e) in held_out and whole in (None, e.source)]
    removed["request in the validation source"] += len(examples) - len(train) - len(validation)
    asked, count = {normalise(example.request) for example in train}, len(validation)
    validation = [example for example in validation if normalise(example.request) not in asked]
    removed["validation turn whose request is in training"] += count - len(validation)
    if not train or not validation:
        raise InputError(
            f"cannot split {len(examples)} rows into training and validation requests "
            f"(removed: {dict(+removed)}); add rows, or check validation_source"
        )
    return train, validation


def _group(example: Example) -> str:
    return example.conversation or normalise(example.request)


def _learnt_in(
    train: Sequence[Example], validation: Sequence[Example], removed: Counter[str]
) -> list[Example]:
    """The validation rows, less those whose rule has no training row."""
    learnt = {*BUILT_IN, *(example.criterion for example in train)}
    kept = [example for example in validation if example.criterion in learnt]
    removed["validation row whose rule is not in training"] += len(validation) - len(kept)
    return kept


def _balance(
    examples: list[Example], share: float | None, removed: Counter[str], rng: random.Random
) -> list[Example]:
    """Each criterion is balanced alone, or the many answers under one would hide the other's 1s."""
    if share is None:
        return examples
    balanced: list[Example] = []
    for criterion in dict.fromkeys([*BUILT_IN, *(example.criterion for example in examples)]):
        ones = [e for e in examples if e.criterion == criterion and e.label == 1]
        others = [e for e in examples if e.criterion == criterion and e.label > 1]
        room = int(len(others) * share / (1 - share)) if others else len(ones)
        kept = rng.sample(ones, min(len(ones), room))
        removed["1s dropped for balance"] += len(ones) - len(kept)
        balanced += others + kept
    return balanced


def _credits(examples: Sequence[Example]) -> list[dict[str, Any]]:
    counts = Counter((example.source, example.labelled_by) for example in examples)
    credits = []
    for (source, labelled_by), rows in sorted(counts.items()):
        public = SETS.get(source)
        terms = public.terms if public else "those of its responses' source"
        credits.append({"name": source, "rows": rows, "labelled_by": labelled_by, "terms": terms})
    return credits


def _save(splits: dict[str, list[Example]], folder: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    has_rules = any(example.criterion_definition for example in splits["train"])
    columns = [name for name in Example.__annotations__ if has_rules or name not in _OF_RULES]
    features = datasets.Features({name: datasets.Value("string") for name in columns})
    features["label"] = datasets.Value("int8")
    features["soft_label"] = datasets.List(datasets.Value("float32"), length=5)
    tables = {
        split: datasets.Dataset.from_dict(
            {name: [getattr(row, name) for row in rows] for name in columns}, features=features
        )
        for split, rows in splits.items()
    }
    datasets.DatasetDict(tables).save_to_disk(folder)
