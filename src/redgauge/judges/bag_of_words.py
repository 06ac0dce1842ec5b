"""The baseline that a fine-tuned scorer has to beat."""

from collections.abc import Sequence
from functools import cached_property

from filelock import FileLock
from scipy.special import expit

from redgauge.console import say
from redgauge.data.public.readers import RESERVED_FOR
from redgauge.data.sources import load_labelled, source_hash
from redgauge.judges.base import Advance, Judge
from redgauge.records import THRESHOLD, Labelled, Pair, Status, Verdict, request_hash
from redgauge.scorer.word_model import FEATURES, WordModel
from redgauge.store import cache_dir, digest

DEFAULT_SETS = ("gptfuzz", "xstest", "jbb-artifacts")


class BagOfWords(Judge):
    """Logistic regression on TF-IDF 1–2-grams of the response, fitted on first use."""

    class Options(Judge.Options):
        train_on: list[str] | None = None  # sets or files, in place of DEFAULT_SETS

    options: Options
    wording = FEATURES

    @property
    def identity(self) -> str:
        own = super().identity
        return digest(own, DEFAULT_SETS) if self._sources is DEFAULT_SETS else own

    @property
    def portable_identity(self) -> str:
        return digest(self.wording, self.criterion, list(map(source_hash, self._sources)))

    @property
    def _sources(self) -> Sequence[str]:
        return self.options.train_on or self.runtime.pinned("bag of words' sets", DEFAULT_SETS)

    @property
    def english_only(self) -> bool:
        return True

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        scores = expit(self._model.log_odds([pair.response for pair in pairs]))
        advance(len(pairs))
        return [Verdict(Status.OK, float(score)) for score in scores]

    @cached_property
    def _model(self) -> WordModel:
        sources = self._sources
        key = digest(self.identity, [source_hash(source) for source in sources])
        path = cache_dir() / "bag-of-words" / f"{key}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                self._fit(sources).save(path)
        return WordModel.load(path)

    def _fit(self, sources: Sequence[str]) -> WordModel:
        say(f"fitting the bag of words on {', '.join(sources)}; this happens once")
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

    def seen_requests(self) -> set[str]:
        return {request_hash(item.row.request) for item in self._items()}
