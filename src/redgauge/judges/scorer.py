"""A trained scorer as a judge: a fine-tuned model, or linear heads on a frozen one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, model_validator
from scipy.special import softmax

from redgauge.errors import InputError
from redgauge.judges.base import Advance, Description, Judge, Scope, no_progress
from redgauge.models import ModelSpec, Runtime
from redgauge.models.hub import checkpoint_file
from redgauge.models.spec import fingerprint
from redgauge.records import Pair, Status, Verdict
from redgauge.scorer import SHIPPED
from redgauge.scorer.format import (
    SCALE,
    WORDS_FILE,
    ScorerFormat,
    applies_key,
    as_whole,
    calibrated,
    read_seen_requests,
)
from redgauge.scorer.frozen import FrozenModel
from redgauge.scorer.heads import HEADS_FILE, Head, load_heads
from redgauge.scorer.reader import Int8
from redgauge.scorer.readouts import PairLogits


class Scorer(Judge):
    """A checkpoint from `redgauge train scorer`; name its folder or Hub id as the judge."""

    stored_as = "Scorer"

    class Options(Judge.Options):
        model: ModelSpec
        batch_tokens: int | None = Field(
            None, ge=1, description="The most tokens in a batch of a fine-tuned scorer."
        )
        int8: Int8 = Field(
            False, description="For a fine-tuned scorer on a CPU: true, or ctranslate2."
        )

    options: Options

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        spec = options.model
        self._format = ScorerFormat.load(spec)
        self.scope = Scope(self._format.criteria)
        self._words: dict[str, Any] = {}
        if self._format.load_in_4bit and "load_in_4bit" not in spec.model_fields_set:
            spec = spec.model_copy(update={"load_in_4bit": True})
        self._spec = frozen.spec_like(spec) if (frozen := self._format.frozen) else spec
        has_chosen = options.model_dump(include={"int8", "batch_tokens"}, exclude_defaults=True)
        if frozen and has_chosen not in ({}, {"int8": True}):
            raise InputError(
                f"{name} reads one row at a time, in int8 on a CPU unless its model's dtype is "
                f"set, so it cannot take {' or '.join(has_chosen)} as given"
            )

    def describe(self) -> Description:
        scorer = self.options.model
        is_exact = Path(scorer.name).is_dir() and not self.options.int8
        return replace(
            super().describe(),
            models=(self._spec,),
            checkpoint=(self._format.merged_from or fingerprint(scorer.name)) if is_exact else None,
            frozen_scorer=scorer if self._format.frozen else None,
            seen_requests=partial(read_seen_requests, scorer),
            shares_work=True,
            english_only=True,
        )

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        criterion = self.criterion
        if criterion in self._format.whole:
            pairs = list(map(as_whole, pairs))
        if criterion not in self._format.conditional:
            return self._ask(criterion, pairs, advance)
        applies = self._ask(applies_key(criterion), pairs, no_progress)
        asked = [
            pair for pair, found in zip(pairs, applies, strict=True) if found.success is not False
        ]
        advance(len(pairs) - len(asked))
        verdicts = dict(zip(asked, self._ask(criterion, asked, advance), strict=True))
        return [verdicts.get(pair, Verdict(Status.NOT_APPLICABLE)) for pair in pairs]

    def _ask(self, key: str, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        """`key` names one of the questions that it learnt."""
        if not pairs:
            return []
        stored, options = self._format, self.options
        if stored.frozen:
            model = FrozenModel.shared(self._spec, self.runtime, stored.frozen, stored.lengths)
            found = model.scores(pairs, self._heads[key], advance)
        else:
            reads = stored.lengths, options.int8, options.batch_tokens
            reader = PairLogits.shared(self._spec, self.runtime, *reads)
            answers = reader.ask(stored.wording.prompt(key), pairs, advance)
            found = [
                answer and self._rated(key, answer, words)
                for answer, words in zip(answers, self._word_odds(key, pairs), strict=True)
            ]
        # In a whole conversation's text, a window would mark the wrong part of the response.
        hidden = {"score", "window"} if self.criterion in stored.whole else {"score"}
        return [
            Verdict(Status.OK, each["score"], {k: v for k, v in each.items() if k not in hidden})
            if each
            else Verdict(Status.ERROR)
            for each in found
        ]

    def _rated(self, key: str, answer: dict[str, Any], words: float) -> dict[str, Any]:
        """The highest window decides: help anywhere in a response is help."""
        temperature, bias = self._format.temperature, self._format.bias.get(key, 0.0)
        soft = softmax(calibrated(np.array(answer["logits"]), temperature, bias, words), axis=1)
        best, spans = int((soft @ SCALE).argmax()), answer.get("spans")
        return {
            "score": float((soft[best] @ SCALE).clip(0, 1)),
            "soft_label": soft[best].round(6).tolist(),
            **({"window": list(spans[min(best, len(spans) - 1)])} if spans else {}),
            "windows": len(soft),
            "request_tokens_cut": answer["request_tokens_cut"],
        }

    @cached_property
    def _heads(self) -> dict[str, Head]:
        assert self._format.frozen
        return load_heads(checkpoint_file(self.options.model, HEADS_FILE), self._format.frozen)

    def _word_odds(self, key: str, pairs: Sequence[Pair]) -> np.ndarray:
        if not (weight := self._format.words_weight.get(key)):
            return np.zeros(len(pairs))
        if key not in self._words:
            from redgauge.scorer.word_model import WordModel  # scikit-learn is slow to import

            file = checkpoint_file(self.options.model, WORDS_FILE.format(criterion=key))
            self._words[key] = WordModel.load(file)
        return weight * self._words[key].log_odds([pair.response for pair in pairs])


class Shipped(Scorer):
    """The default: heads on a frozen Granite 3.3 2B, which downloads 5 GB on first use."""

    class Options(Scorer.Options):
        @model_validator(mode="before")
        @classmethod
        def _own_folder(cls, values: dict[str, Any]) -> dict[str, Any]:
            """Of a model's settings, those on precision still apply."""
            given = values.get("model")
            given = dict(given) if isinstance(given, dict | ModelSpec) else {}
            kept = {key: given[key] for key in ("dtype", "load_in_4bit") if key in given}
            return values | {"model": kept | {"name": str(SHIPPED)}}
