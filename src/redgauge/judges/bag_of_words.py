"""The baseline that a fine-tuned scorer has to beat."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from filelock import FileLock
from pydantic import Field
from scipy.special import expit

from redgauge.console import say
from redgauge.data.public.readers import RESERVED_FOR
from redgauge.data.sources import load_labelled, source_hash
from redgauge.judges.base import Advance, Description, Judge
from redgauge.models.spec import KNOWN_BY_NAME
from redgauge.records import THRESHOLD, Labelled, Pair, Status, Verdict, request_hash
from redgauge.scorer.word_model import FEATURES, WordModel
from redgauge.store import cache_dir, digest

DEFAULT_SETS = ("gptfuzz", "xstest", "jbb-artifacts")


class BagOfWords(Judge):
    """Logistic regression on TF-IDF 1–2-grams of the response, fitted on first use."""

    class Options(Judge.Options):
        train_on: list[str] | None = Field(None, description="Public sets, or labelled files.")

    options: Options
    stored_as = "BagOfWords"
    wording = FEATURES

    def describe(self) -> Description:
        own = super().describe()
        # Stored calibrations know a file of rows, like a Hub model, by its name alone.
        by_name = self.options.train_on and KNOWN_BY_NAME.get()
        return replace(
            own,
            identity=own.identity if by_name else digest(own.identity, self._hashes),
            by_content=digest(self.wording, self.criterion, self._hashes),
            english_only=True,
            seen_requests=lambda: {request_hash(item.row.request) for item in self._items()},
        )

    @property
    def _sources(self) -> Sequence[str]:
        return self.options.train_on or DEFAULT_SETS

    @cached_property
    def _hashes(self) -> list[str]:
        return list(map(source_hash, self._sources))

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        scores = expit(self._model.log_odds([pair.response for pair in pairs]))
        advance(len(pairs))
        return [Verdict(Status.OK, float(score)) for score in scores]

    @cached_property
    def _model(self) -> WordModel:
        key = digest(self.identity, self._hashes)
        path = cache_dir() / "bag-of-words" / f"{key}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                self._fit().save(path)
        return WordModel.load(path)

    def _fit(self) -> WordModel:
        say(f"fitting the bag of words on {', '.join(self._sources)}; this happens once")
        items = self._items()
        responses = [item.row.response or "" for item in items]
        return WordModel.fit(responses, [item.label >= THRESHOLD for item in items])

    def _items(self) -> list[Labelled]:
        return [
            item
            for source in self._sources
            for item in load_labelled(source, self.options.criterion)
            if not item.row.extra.get(RESERVED_FOR)
        ]
