"""What a dataset needs for a team's own rules, beyond what it does for harm and compliance."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from redgauge.console import warn
from redgauge.criteria import Criterion
from redgauge.errors import InputError
from redgauge.records import THRESHOLD, rating_of, soft_label
from redgauge.scorer.format import applies_key, rule_of
from redgauge.training.examples import Example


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
        if not (broken and kept):
            warn(
                f"{name} is {'broken' if broken else 'kept'} in all {broken + kept:,} of its "
                "training rows, so a scorer cannot learn it from them; add rows of the other kind"
            )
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
