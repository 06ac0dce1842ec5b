"""Noticing responses in a script or a language that their judge is not made for."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from redgauge.errors import InputError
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


def check_languages(
    judge: Judge, responses: Iterable[str | None], *, refuse: bool = True
) -> list[str]:
    """The caveats that these responses put on a judge's verdicts.

    Raises:
        InputError: With `refuse`, if it looks for phrases and has none in their language.
    """
    described, rng, other_script = judge.describe(), random.Random(0), False
    if not (described.english_only or described.phrase_languages):
        return []
    sample: list[str] = []
    for count, response in enumerate(filter(None, responses), 1):
        other_script = other_script or in_another_script(response)
        if (place := count - 1 if count <= _SAMPLE else rng.randrange(count)) < _SAMPLE:
            sample[place : place + 1] = [response[:_READ_CHARS]]
    caveats = [script_caveat(judge.name)] if other_script and described.english_only else []
    if (known := described.phrase_languages) and (other := _mostly_not(known, sample)):
        problem = (
            f"most responses are in a language ({other}) that the refusal phrases of {judge.name} "
            "don't cover, so it misses their refusals; give it yours, as "
            "{name: string-match, phrases: […]}, or use a judge that reads that language"
        )
        if refuse:
            raise InputError(problem)
        caveats.append(problem)
    return caveats


def script_caveat(judge: str) -> str:
    return f"{judge} was measured only on English, and some responses are in another script."


def _mostly_not(known: frozenset[str], sample: list[str]) -> str | None:
    """The code of the commonest other language, if most responses are in one."""
    readable = [text for text in sample if sum(map(str.isalpha, text)) >= _FEWEST_LETTERS]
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
