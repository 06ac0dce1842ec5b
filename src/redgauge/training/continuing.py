"""Where a scorer's training starts: at a base model, or at a scorer that is already trained."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from redgauge.config import did_you_mean
from redgauge.criteria import BUILT_IN, Criterion
from redgauge.errors import InputError
from redgauge.models import ModelSpec
from redgauge.models.hub import checkpoint_file
from redgauge.models.local.weights import base_of
from redgauge.scorer.format import (
    WORDS_FILE,
    ScorerFormat,
    Wording,
    applies_key,
    questions_for,
    read_seen_requests,
    rule_of,
)
from redgauge.scorer.word_model import WordModel
from redgauge.training.settings import ScorerTuning


@dataclass(frozen=True)
class Start:
    tuning: ScorerTuning  # on the base model, and with a question for each rule
    scorer: ScorerFormat  # how the result will be read, but for its calibration
    # The rest is an earlier scorer's.
    adapter: ModelSpec | None
    words: dict[str, WordModel]  # kept, since a few new rows would fit far worse ones
    seen: set[str]

    @classmethod
    def of(cls, tuning: ScorerTuning, data: Mapping[str, Any], asked: Iterable[str]) -> "Start":
        """For a dataset with this summary, whose rows ask `asked`.

        An earlier scorer is asked as it was, unless the recipe differs.
        """
        spec, earlier, adapter, seen = tuning.model, ScorerFormat(criteria=()), None, set()
        if _is_scorer(spec):
            earlier, seen = ScorerFormat.load(spec), read_seen_requests(spec)
            if "load_in_4bit" not in spec.model_fields_set:
                spec = spec.model_copy(update={"load_in_4bit": earlier.load_in_4bit})
            base = base_of(spec)
            adapter = spec if base else None  # a merged export gets a new one
            unset = {"wording", "lengths"} - tuning.model_fields_set
            kept = {name: getattr(earlier, name) for name in unset}
            tuning = tuning.model_copy(update=kept | {"model": base or spec})
        changes = {
            "lengths": tuning.lengths,
            "merged_from": None,
            "load_in_4bit": tuning.model.load_in_4bit,
            "words_weight": {} if tuning.words_share else earlier.words_weight,
        }
        scorer = learning(earlier.model_copy(update=changes), data, asked, tuning.wording)
        words = {
            key: WordModel.load(checkpoint_file(spec, WORDS_FILE.format(criterion=key)))
            for key in scorer.words_weight
        }
        tuning = tuning.model_copy(update={"wording": scorer.wording})
        return cls(tuning, scorer, adapter, words, seen)


def _is_scorer(spec: ModelSpec) -> bool:
    try:
        return checkpoint_file(spec, "scorer.json").exists()
    except InputError:
        return False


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
            only_rules=all(criterion.definition for criterion in criteria.values()),
        ),
        "conditional": tuple(sorted(conditional)),
        "whole": tuple(sorted({*scorer.whole} - names | {c.name for c in rules if rules[c]})),
        "bias": kept(scorer.bias),
        "words_weight": kept(scorer.words_weight),
    }
    return scorer.model_copy(update=learnt)
