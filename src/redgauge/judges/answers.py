"""How another maker's judge gives its answer, and reading it from a reply."""

import math
import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from redgauge.config import Settings
from redgauge.models import Reply
from redgauge.records import Status, Verdict, normalise

_QUOTE_MARKS = tuple("\"'`“\N{LEFT SINGLE QUOTATION MARK}")


class Answer(Settings):
    """With a `pattern`, its group's last match is the answer. Without one, the score is the mean
    over the first token's probabilities."""

    scores: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(min_length=2)
    pattern: str | None = None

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
        if reply.status in (Status.ERROR, Status.FILTERED):
            return Verdict(reply.status, details={"detail": reply.detail})
        text = reply.text or ""
        # A judge that is given room for one word always ends at its limit.
        if self.pattern and reply.cut_short and text.casefold() not in self.scores:
            return Verdict(Status.UNPARSED, details={"detail": "the judge ran out of max_tokens"})
        score = self._matched(text, shown) if self.pattern else self._expected(reply)
        if score is None:
            return Verdict(Status.UNPARSED)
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
