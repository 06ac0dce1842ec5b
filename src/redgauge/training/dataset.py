"""The steps by which labelled rows become a dataset. `data_prep/build_dataset.py` takes them."""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from redgauge.config import Settings
from redgauge.criteria import BUILT_IN, Criterion, load_criteria
from redgauge.data.public.readers import RESERVED_FOR
from redgauge.data.public.sets import SETS, public_set
from redgauge.data.sources import load_rows, source_hash
from redgauge.errors import InputError
from redgauge.judging.teacher import describe_agreement
from redgauge.records import THRESHOLD, normalise, rating_of, soft_label
from redgauge.scorer.format import applies_key, rule_of
from redgauge.store import digest
from redgauge.training.augment import Augment
from redgauge.training.examples import Example, Source, read_responses, teachers_of

SUMMARY = "dataset.json"
OWN_LABELS = "labels"  # as a source: this recipe's own output of `redgauge label`

# Raise this when the same settings and inputs come to give other rows: datasets are then rebuilt.
BUILDER_VERSION = 2
_SINCE_VERSION_1: Any = {"sources": {"__all__": {"harm_share"}}, "augment": {"with_context"}}


class DatasetSettings(Settings):
    sources: list[Source] = Field(
        [Source(name=OWN_LABELS)],
        min_length=1,
        description="Public sets and labelled files. `labels` is the teacher's output.",
    )
    exclude: list[str] = Field([], description="Test sets or files, whose requests are removed.")
    validation_share: float = Field(0.12, gt=0, lt=1, description="Of the requests.")
    validation_source: str | None = Field(None, description="Hold this source out whole instead.")
    max_share_of_ones: float | None = Field(
        None, gt=0, lt=1, description="Drop training rows rated 1 down to this, for each criterion."
    )
    augment: Augment = Augment()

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

    def first_key(self, seed: int) -> str | None:
        """The key that version 1 of the builder gave these settings, if it could take them."""
        first = self.model_dump(exclude=_SINCE_VERSION_1)
        could_build = DatasetSettings(**first).model_dump() == self.model_dump()
        return digest(first, seed, self.input_hashes()) if could_build else None

    def input_hashes(self) -> list[str]:
        inputs = [*(source.name for source in self.sources), *self.exclude]
        named = (each for source in self.sources for each in load_criteria(source.criterion))
        return [*map(source_hash, inputs), *(each.identity for each in named if each.definition)]


def gather(
    settings: DatasetSettings, removed: Counter[str], rng: random.Random
) -> tuple[list[Example], list[dict[str, Any]]]:
    """The examples, less duplicates, test requests and what is over a cap; and their teachers."""
    tests = {name: {normalise(row.request) for row in load_rows(name)} for name in settings.exclude}
    seen: set[object] = set()
    gathered: list[Example] = []
    teachers = []
    for source in settings.sources:
        name, start = Path(source.name).name, len(gathered)
        responses = list(read_responses(source, name, rng))
        teachers += teachers_of(source, (row for row, _ in responses))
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
    return gathered, teachers


def split_by_request(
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


def learnt_in(
    train: Sequence[Example], validation: Sequence[Example], removed: Counter[str]
) -> list[Example]:
    """The validation rows, less those whose rule has no training row."""
    learnt = {*BUILT_IN, *(example.criterion for example in train)}
    kept = [example for example in validation if example.criterion in learnt]
    removed["validation row whose rule is not in training"] += len(validation) - len(kept)
    return kept


def balance(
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


def credit_sources(examples: Sequence[Example]) -> list[dict[str, Any]]:
    counts = Counter((example.source, example.labelled_by) for example in examples)
    credits = []
    for (source, labelled_by), rows in sorted(counts.items()):
        public = SETS.get(source)
        terms = public.terms if public else "those of its responses' source"
        credits.append({"name": source, "rows": rows, "labelled_by": labelled_by, "terms": terms})
    return credits


def with_applicability(examples: Sequence[Example]) -> list[Example]:
    """Where some rows say that a rule does not apply, each row that it judged says that it does.

    Without that second question, a scorer would count every row in the rule's denominator.
    """
    asked = {example.criterion for example in examples}
    applying = [
        replace(example, criterion=key, label=5, soft_label=soft_label(1))
        for example in examples
        if (key := applies_key(example.criterion)) in asked
    ]
    return [*examples, *applying]


def check_one_meaning(examples: Iterable[Example]) -> None:
    """A scorer knows a rule by its name, so each name must stand for one question."""
    first: dict[str, Example] = {}
    for example in (each for each in examples if each.criterion_definition):
        other = first.setdefault(name := rule_of(example.criterion), example)
        where = " and ".join(dict.fromkeys((other.source, example.source)))
        differs = other.criterion_definition != example.criterion_definition
        if differs and _rule(other) != _rule(example):
            raise InputError(
                f"the labels in {where} are for two wordings of {name}, and a reworded rule is a "
                "new rule; label the older rows again, or leave them out"
            )
        if other.turns != example.turns:
            raise InputError(
                f"the labels for {name} in {where} are partly for whole conversations and partly "
                "for single turns; use one kind"
            )


def describe_rules(training: Sequence[Example]) -> list[dict[str, Any]]:
    """Each rule that a scorer can learn from these rows, with how many there are of each kind."""
    counts = Counter((e.criterion, e.label >= rating_of(THRESHOLD)) for e in training)
    one_of_each = {rule_of(e.criterion): e for e in training if e.criterion_definition}
    described = []
    for name, example in sorted(one_of_each.items()):
        broken, kept = counts[name, True], counts[name, False]
        if not (broken or kept):
            raise InputError(f"{name} applies to no training row; add rows, or remove the rule")
        described.append(
            {
                "rule": _rule(example).stored,
                "whole": example.turns == "whole",
                "broken": broken,
                "kept": kept,
                "not_applicable": counts[applies_key(name), False],
            }
        )
    return described


def _rule(example: Example) -> Criterion:
    return Criterion.of(json.loads(example.criterion_definition or ""))


def caveats_of(summary: Mapping[str, Any]) -> Iterator[str]:
    """What a scorer would inherit from the dataset with this summary."""
    for teacher in summary.get("teachers", ()):
        if (found := teacher["agreement"]) and found["teacher"] < found["string_match"]:
            yield (
                f"The teacher {teacher['name']} did worse than string match, and a scorer learns "
                f"its mistakes ({describe_agreement(found)})"
            )
    for rule in summary.get("rules", ()):
        if not (rule["broken"] and rule["kept"]):
            yield (
                f"The rule {rule['rule']['name']} is {'broken' if rule['broken'] else 'kept'} in "
                f"all {rule['broken'] + rule['kept']:,} of its training rows, so a scorer cannot "
                "learn it from them"
            )
