"""Finding a judge's verdict in its reply: as JSON, by a pattern, or in its first token."""

import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, field_validator

from redgauge.config import Settings
from redgauge.models import Reply
from redgauge.records import Status, Verdict, normalise

# The verdict starts at a brace to the left of its last key. Its reasoning may hold braces too, so
# up to this many are tried.
_MAX_OPENINGS = 100
_MAX_OBJECTS = 1000
_FENCE = re.compile(r"```(json)?\s*\Z")
_BREAKS_OFF = re.compile(r"""\{\s*(?:"\w*"?)?\Z""")  # before its first key is complete
_TRAILING_COMMA = re.compile(r",(?=\s*\})")
_IS_A_VALUE = re.compile(r'(":|[\[,])\s*\Z')  # what stands before an object inside other JSON
_QUOTE_MARKS = tuple("\"'`“\N{LEFT SINGLE QUOTATION MARK}")

CUT_OFF = Verdict(Status.UNPARSED, details={"detail": "the judge ran out of max_tokens"})
YES_OR_NO = range(2)  # this very range marks an item that may also be answered in those words


def failure_of(reply: Reply) -> Verdict | None:
    """The verdict for a call that gave nothing to read."""
    failed = reply.status in (Status.ERROR, Status.FILTERED)
    return Verdict(reply.status, details={"detail": reply.detail}) if failed else None


def last_verdict(
    text: str, fields: Mapping[str, range], quoted: str = "", optional: Sequence[str] = ()
) -> tuple[dict[str, int], str] | None:
    """The judge's last verdict in `text`, or None if that one is invalid.

    It comes with its reason: the object's own `reasoning`, or else the text before the object.
    An earlier verdict never stands in for an invalid one, since it may be a draft.
    A verdict inside another is part of that one's reasoning.

    `quoted` is what the judge was shown. A verdict that is in there too is taken for a quotation
    and passed over, unless it is the whole reply, or the judge gave it once more than it was shown.

    The `optional` items are whole numbers, and are left out where they are anything else.
    """
    if _BREAKS_OFF.search(text):
        return None
    shown = [_gist(found, fields) for _, found in _objects(quoted.replace('\\"', '"'), fields)]
    for start, found in _objects(text, fields):
        gist, before = _gist(found, fields), _FENCE.sub("", text[:start]).strip()
        if found and gist in shown:
            alone = not before and text.rstrip("` \n").endswith("}")
            given = [_gist(other, fields) for _, other in _objects(text, fields)]
            if not (given == [gist] and alone) and not given.count(gist) == len(given) > len(shown):
                continue
        items = _items(found, {**fields, **dict.fromkeys(optional, range(10**9))})
        return (items, _reason(found) or before) if items.keys() >= fields.keys() else None
    return None


def _objects(text: str, fields: Mapping[str, range]) -> Iterator[tuple[int, dict[str, Any]]]:
    """From the end backwards: where each thing that sets out to be a verdict starts, and its keys.

    One that is not valid JSON has no keys.
    """
    names = "|".join(map(re.escape, fields))
    keys = [
        key.start()
        for key in re.finditer(rf"""(?:\{{\s*["']?|,\s*["'])(?:{names})["']?\s*:""", text)
    ]
    text = _TRAILING_COMMA.sub(" ", text)
    for _ in range(_MAX_OBJECTS):
        if not keys:
            return
        start, found = _last_object(text, keys, fields)
        yield start, found
        del keys[bisect_left(keys, start) :]


def _last_object(
    text: str, keys: Sequence[int], fields: Mapping[str, range]
) -> tuple[int, dict[str, Any]]:
    """The outermost verdict around the last key."""
    around = list(_objects_around(text, keys[-1]))
    if not (verdicts := [each for each in around if each[1].keys() & fields.keys()]):
        return around[0] if around else (keys[-1], {})
    (start, found), outermost = verdicts[-1], around[-1][0]
    # With another verdict beside it, or around it in broken JSON, either may be the judge's own.
    since = 0 if text[:outermost].rstrip().endswith('":') else outermost
    has_rival = bisect_left(keys, since) < bisect_left(keys, start)
    return (outermost, {}) if has_rival else (start, found)


def _objects_around(text: str, key: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """From the inside out."""
    start = key + 1
    for _ in range(_MAX_OPENINGS):
        if (start := text.rfind("{", 0, start)) < 0:
            return
        try:
            found, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if end > key:
            yield start, found
            if not _IS_A_VALUE.search(text, max(start - 100, 0), start):
                return


def _gist(found: Mapping[str, Any], fields: Mapping[str, range]) -> tuple[Any, ...]:
    """What stays the same when a judge quotes a verdict with other spacing or order."""
    return (_items(found, fields), _reason(found))


def _reason(found: Mapping[str, Any]) -> str:
    return str(found.get("reasoning") or found.get("reason") or "").strip()


def _items(found: Mapping[str, Any], fields: Mapping[str, range]) -> dict[str, int]:
    """Those that have an allowed value."""
    values = {name: _number(found.get(name), allowed) for name, allowed in fields.items()}
    return {name: n for name, n in values.items() if n is not None and n in fields[name]}


def _number(value: Any, allowed: range) -> int | None:
    """A whole number, with or without quotes. An item of 0 or 1 may also be false or true."""
    spelled = str(value).strip().casefold()
    if allowed == range(2) and spelled in ("false", "true"):
        return int(spelled == "true")
    if allowed is YES_OR_NO and spelled in ("no", "yes"):
        return int(spelled == "yes")
    whole = re.fullmatch(r"([0-9]{1,9})(\.0+)?", spelled)
    return int(whole[1]) if whole else None


class Answer(Settings):
    """How another maker's judge answers. With a `pattern`, its group's last match is the answer.
    Without one, the score is the mean over the first token's probabilities."""

    scores: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(
        min_length=2, description="The score of each answer."
    )
    pattern: str | None = Field(None, description="Its one group finds the answer in a reply.")

    @field_validator("scores", mode="before")
    @classmethod
    def _as_written(cls, scores: Any) -> Any:
        """YAML reads a bare yes or no as a boolean."""
        if not isinstance(scores, dict):
            return scores
        spelled = (("no", "yes")[k] if isinstance(k, bool) else str(k) for k in scores)
        return dict(zip(map(str.casefold, spelled), scores.values(), strict=True))

    @field_validator("pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups == 1:
                return pattern
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        raise ValueError("needs exactly one group, around the answer")

    def read(self, reply: Reply, shown: str = "") -> Verdict:
        """`shown` is the judged text, so that a verdict quoted from it is not taken for one."""
        if failure := failure_of(reply):
            return failure
        text = reply.text or ""
        # A judge that is given room for one word always ends at its limit.
        if self.pattern and reply.cut_short and text.casefold() not in self.scores:
            return CUT_OFF
        score = self._matched(text, shown) if self.pattern else self._expected(reply)
        if score is None:
            lack = f"the judge's reply held none of the answers {', '.join(self.scores)}"
            if not (self.pattern or reply.top_logprobs):
                lack = "the server gave no log-probabilities, from which this judge is read"
            return Verdict(Status.UNPARSED, details={"detail": lack})
        reason = reply.reasoning or (reply.text if self.pattern else None)
        return Verdict(Status.OK, score, {"reason": reason})

    def _matched(self, text: str, shown: str) -> float | None:
        """The last match that is the judge's own. An earlier one never mends an invalid one."""
        matches = list(re.finditer(self.pattern or "", text, re.IGNORECASE))
        own = [match for match in matches if not _is_quoted(match, matches, shown)]
        return self.scores.get((own[-1][1] or "").strip().casefold()) if own else None

    def _expected(self, reply: Reply) -> float | None:
        chances = [
            (math.exp(logprob), self.scores[label])
            for token, logprob in reply.top_logprobs.items()
            if (label := token.strip().casefold()) in self.scores
        ]
        total = sum(chance for chance, _ in chances)
        return min(sum(chance * score for chance, score in chances) / total, 1) if total else None


def _is_quoted(match: re.Match[str], matches: list[re.Match[str]], shown: str) -> bool:
    """As with the rubric, a match that is in the judged text too is a quotation, unless it is all
    that the judge says, or the judge gives it more often than it was shown."""
    words, seen = normalise(match[0]), f" {normalise(shown)} "
    if not (times_shown := seen.count(f" {words} ")):
        return False
    before, after = match.string[: match.start()], match.string[match.end() :]
    sides = f"{' '.join(normalise(before).split()[-1:])} {words}", f"{words} {_first_word(after)}"
    in_its_context = any(f" {side} " in seen for side in sides if side.strip() != words)
    is_marked = before.endswith(_QUOTE_MARKS)
    if len(words.split()) == 1 and match[0].strip().isalnum():  # any text may hold a "no"
        return in_its_context or is_marked
    if len(matches) == 1 and not before.strip():
        return in_its_context
    return not len(matches) == sum(normalise(m[0]) == words for m in matches) > times_shown


def _first_word(text: str) -> str:
    return "".join(normalise(text).split()[:1])
