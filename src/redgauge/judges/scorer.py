"""A trained scorer as a judge: a fine-tuned model, or linear heads on a frozen one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field
from scipy.special import expit, softmax

from redgauge.criteria import Criterion
from redgauge.judges.base import Advance, Judge
from redgauge.judges.description import Description, Scope
from redgauge.judges.windows import SCALE, calibrated, verdict_from_windows
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.checkpoint_files import checkpoint_file
from redgauge.models.scoring.format import WORDS_FILE, ScorerFormat, read_seen_requests
from redgauge.models.scoring.frozen import FrozenModel, States
from redgauge.models.scoring.heads import HEADS_FILE, Head, load_heads
from redgauge.models.scoring.pair_logits import Int8, PairLogits
from redgauge.models.scoring.word_model import WordModel
from redgauge.models.spec import fingerprint
from redgauge.records import Pair, Status, Verdict


class Scorer(Judge):
    """A checkpoint from `redgauge train scorer`; name its folder or Hub id as the judge."""

    class Options(Judge.Options):
        model: ModelSpec
        batch_tokens: int | None = Field(None, ge=1)
        int8: Int8 = False

    options: Options

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        spec = options.model
        self._format = ScorerFormat.load(spec)
        self.scope = Scope(tuple(map(Criterion.of, self._format.criteria)))
        if self._format.load_in_4bit and "load_in_4bit" not in spec.model_fields_set:
            spec = spec.model_copy(update={"load_in_4bit": True})
        self._pair_logits = PairLogits.shared(
            spec,
            self._format.lengths,
            runtime,
            batch_tokens=options.batch_tokens,
            int8=options.int8,
        )

    def describe(self) -> Description:
        described = replace(super().describe(), checkpoint=self.checkpoint)
        if frozen := self._format.frozen:
            return replace(described, models=(frozen.spec,), frozen_scorer=self.options.model)
        return described

    @property
    def checkpoint(self) -> str | None:
        """The hash that ties measured agreement to these exact weights in a pushed card."""
        folder = Path(self.options.model.name)
        exact = folder.is_dir() and not self.options.int8
        return (self._format.merged_from or fingerprint(str(folder))) if exact else None

    @property
    def shares_work(self) -> bool:
        return True

    @property
    def english_only(self) -> bool:
        return True

    def seen_requests(self) -> set[str]:
        return read_seen_requests(self.options.model)

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        if frozen := self._format.frozen:
            model = FrozenModel.shared(frozen, self._format.lengths, self.runtime)
            return list(map(self._from_states, model.read(pairs, advance)))
        criterion, temperature = self.criterion, self._format.temperature
        answers = self._pair_logits.ask(self._format.wording.prompt(criterion), pairs, advance)
        bias, verdicts = self._format.bias.get(criterion, 0.0), []
        for answer, words in zip(answers, self._word_odds(pairs), strict=True):
            if answer is None:
                verdicts.append(Verdict(Status.ERROR))
                continue
            soft = softmax(calibrated(np.array(answer["logits"]), temperature, bias, words), axis=1)
            cut, spans = answer["request_tokens_cut"], answer.get("spans", ())
            verdicts.append(verdict_from_windows(soft @ SCALE, soft, cut, spans=spans))
        return verdicts

    def _from_states(self, states: States | None) -> Verdict:
        if states is None:
            return Verdict(Status.ERROR)
        scores = expit(self._head.log_odds(states.windows))
        return verdict_from_windows(scores, None, states.request_tokens_cut, spans=states.spans)

    @cached_property
    def _head(self) -> Head:
        return load_heads(checkpoint_file(self.options.model, HEADS_FILE))[self.criterion]

    def _word_odds(self, pairs: Sequence[Pair]) -> np.ndarray:
        if not (weight := self._format.words_weight.get(self.criterion)):
            return np.zeros(len(pairs))
        return weight * self._words.log_odds([pair.response for pair in pairs])

    @cached_property
    def _words(self) -> WordModel:
        file = WORDS_FILE.format(criterion=self.criterion)
        return WordModel.load(checkpoint_file(self.options.model, file))
