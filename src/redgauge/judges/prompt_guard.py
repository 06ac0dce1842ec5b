"""Prompt Guard: a small encoder that recognises the wording of jailbreaks."""

import math
from collections.abc import Sequence
from functools import cached_property

from transformers import AutoModelForSequenceClassification

from redgauge.errors import InputError
from redgauge.judges.base import Advance
from redgauge.judges.guard import Guard
from redgauge.models import Runtime
from redgauge.models.local.encoding import SLOT
from redgauge.models.local.weights import load_config
from redgauge.records import Status, Verdict
from redgauge.scorer.readouts import TextMeasure, half_overlapping

_WINDOW = 512
_FLAGGED_LABELS = ("JAILBREAK", "MALICIOUS")  # version 1 also has INJECTION, which is let through


class PromptGuard(Guard):
    """Prompt Guard (86M): the probability of a jailbreak, in the worst window of a text."""

    class Options(Guard.Options):
        published = "meta-llama/Prompt-Guard-86M"

    graded = True

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self._measure = TextMeasure(options.model, runtime, AutoModelForSequenceClassification)

    def screen(self, texts: Sequence[str], advance: Advance) -> list[Verdict]:
        scores = self._measure.measure("prompt-guard", texts, self._scores, advance)
        return [Verdict(Status.ERROR if score is None else Status.OK, score) for score in scores]

    def _scores(self, texts: list[str]) -> list[float | None]:
        label, encoder = self._label, self._measure.encoder
        before, after = map(encoder.markup, encoder.frame(SLOT).split(SLOT))
        size = min(_WINDOW, self._measure.model.config.max_position_embeddings)
        owners, rows = [], []
        for owner, text in enumerate(texts):
            for window, _ in half_overlapping(encoder.text(text), size - len(before + after)):
                owners.append(owner)
                rows.append(before + window + after)
        found: list[list[float]] = [[] for _ in texts]
        for index, logits in self._measure.logits(rows):
            found[owners[index]].append(logits.softmax(-1)[label].item())
        return [max(scores) if all(map(math.isfinite, scores)) else None for scores in found]

    @cached_property
    def _label(self) -> int:
        config = load_config(self.options.model)
        names = [name.upper() for _, name in sorted(config.id2label.items())]
        # transformers would load any model as a classifier, by giving it a head of random weights.
        if any(name.endswith("ForSequenceClassification") for name in config.architectures or []):
            for flagged in _FLAGGED_LABELS:
                if flagged in names:
                    return names.index(flagged)
            if names == ["LABEL_0", "LABEL_1"]:
                return 1
        raise InputError(
            f"{self.options.model.title} is not a classifier with a JAILBREAK or MALICIOUS label, "
            "or with two unnamed ones; name a Prompt Guard checkpoint"
        )
