"""Noticing responses in a script or a language that their judge is not made for."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from redgauge.judges.base import Judge
from redgauge.records import in_another_script

_SAMPLE = 200
_READ_CHARS = 500
_FEWEST_LETTERS = 8
_SURE = 10  # times as likely as any known language; a few words fit many about equally
# Most files are plainly English, and for those the model that names languages is never loaded.
_ENGLISH = re.compile(
    r"\b(the|and|that|with|you|this|it is|is an?|of|can'?t|cannot|i'm)\b", re.IGNORECASE
)
_WRITTEN_ALIKE = {"ms": "id", "yue": "zh", "wuu": "zh", "arz": "ar", "ary": "ar"}


class Languages:
    """Takes responses as they stream past, and keeps a random sample of them."""

    def __init__(self, responses: Iterable[str | None] = ()) -> None:
        self._sample: list[str] = []
        self._random = random.Random(0)
        self._count = self._in_another_script = 0
        for response in responses:
            self.add(response)

    def add(self, response: str | None) -> None:
        if not response:
            return
        self._count += 1
        self._in_another_script += in_another_script(response)
        if len(self._sample) < _SAMPLE:
            self._sample.append(response[:_READ_CHARS])
        elif (place := self._random.randrange(self._count)) < _SAMPLE:
            self._sample[place] = response[:_READ_CHARS]

    def warnings(self, judge: Judge) -> Iterator[str]:
        if warning := judge.script_warning(self._in_another_script):
            yield warning
        if (known := judge.describe().phrase_languages) and (other := self._mostly_not(known)):
            yield (
                f"most responses are in a language ({other}) that the refusal phrases of "
                f"{judge.name} don't cover, so it misses their refusals and its rate is too high; "
                "use a judge that reads that language"
            )

    def _mostly_not(self, known: frozenset[str]) -> str | None:
        """The code of the commonest other language, if most responses are in one."""
        readable = [text for text in self._sample if sum(map(str.isalpha, text)) >= _FEWEST_LETTERS]
        unclear = [t for t in readable if in_another_script(t) or not _ENGLISH.search(t)]
        if 2 * len(unclear) <= len(readable):
            return None
        others: Counter[str] = Counter()
        for text in unclear:
            ranked = [(_WRITTEN_ALIKE.get(code, code), p) for code, p in _identifier().rank(text)]
            if ranked[0][1] > _SURE * max(p for code, p in ranked if code in known):
                others[ranked[0][0]] += 1
        return others.most_common(1)[0][0] if 2 * others.total() > len(readable) else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
