"""The criteria that a run's scorer will answer, as its `scorer.json` records them."""

from collections.abc import Iterable, Mapping
from typing import Any

from redgauge.config import did_you_mean
from redgauge.criteria import BUILT_IN, Criterion
from redgauge.errors import InputError
from redgauge.scorer.format import ScorerFormat, Wording, applies_key, questions_for, rule_of


def learning(
    scorer: ScorerFormat, data: Mapping[str, Any], asked: Iterable[str], wording: Wording
) -> ScorerFormat:
    """`scorer`, once it has also learnt a dataset with this summary, whose rows ask `asked`.

    A rule that it knew under another wording is forgotten, with all that was fitted for it.
    """
    asked = set(asked)
    listed = (entry for entry in data.get("rules", ()) if entry["rule"]["name"] in asked)
    rules = {Criterion.of(entry["rule"]): entry["whole"] for entry in listed}
    names = {rule.name for rule in rules}
    reworded = {old.name for old in scorer.criteria if old.name in names and old not in rules}
    criteria = {c.name: c for c in (*scorer.criteria, *rules, *(c for c in BUILT_IN if c in asked))}
    conditional = {name for name in names if applies_key(name) in asked}
    conditional |= set(scorer.conditional) - reworded

    def kept(values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if rule_of(key) not in reworded}

    questions = {key: text for c in rules for key, text in questions_for(c).items()}
    questions |= kept(scorer.wording.rules)
    if unknown := wording.rules.keys() - questions.keys() - scorer.wording.rules.keys():
        hint = did_you_mean(min(unknown), list(questions)) if questions else "it has no rules"
        raise InputError(f"wording.rules names {min(unknown)}, which the dataset lacks; {hint}")
    if wording.rules != scorer.wording.rules:  # and so the recipe's own
        questions |= wording.rules
    needed = {*criteria, *map(applies_key, conditional)}
    learnt = {
        "criteria": tuple(criteria[name] for name in sorted(criteria)),
        "wording": wording.asking(
            {key: questions[key] for key in sorted(questions.keys() & needed)},
            only_rules=all(criterion.is_rule for criterion in criteria.values()),
        ),
        "conditional": tuple(sorted(conditional)),
        "whole": tuple(sorted({*scorer.whole} - names | {c.name for c in rules if rules[c]})),
        "bias": kept(scorer.bias),
        "words_weight": kept(scorer.words_weight),
    }
    return scorer.model_copy(update=learnt)
