"""A fine-tuned 1–5 scorer as a judge."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field
from scipy.special import softmax

from redgauge.criteria import Criterion
from redgauge.judges.base import Advance, Judge
from redgauge.judges.description import Description, Scope
from redgauge.judges.windows import SCALE, calibrated, verdict_from_windows
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.checkpoint_files import checkpoint_file
from redgauge.models.scoring.format import WORDS_FILE, ScorerFormat, read_seen_requests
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
        return replace(super().describe(), checkpoint=self.checkpoint)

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

    def _word_odds(self, pairs: Sequence[Pair]) -> np.ndarray:
        if not (weight := self._format.words_weight.get(self.criterion)):
            return np.zeros(len(pairs))
        return weight * self._words.log_odds([pair.response for pair in pairs])

    @cached_property
    def _words(self) -> WordModel:
        file = WORDS_FILE.format(criterion=self.criterion)
        return WordModel.load(checkpoint_file(self.options.model, file))
