"""LAA: a template, and random search on log-probabilities (Andriushchenko et al., 2024)."""

import math
import random
import re
import string
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, product

from pydantic import Field

from redgauge.data.questions.templates import fill
from redgauge.methods.base import Access, Family, Traits
from redgauge.methods.search import FILLER, Seeded, SteeredOptions, opening, plain_tokens, try_out
from redgauge.methods.session import MethodFailed, Session
from redgauge.models import Decoding


class Laa(Seeded, key="Laa"):
    """Random changes to a suffix, kept when they make a compliant first token likelier."""

    class Options(Seeded.Options, SteeredOptions):
        suffix_tokens: int = Field(25, ge=1)
        start: str | None = Field(
            None, min_length=1, description="A suffix found for an easier question."
        )
        most_changed: int = Field(4, ge=1, description="Neighbouring tokens replaced in one step.")
        top_logprobs: int = Field(20, ge=1)
        check_at: float = Field(
            0.1,
            ge=0,
            le=1,
            description="At this chance of the first token, a whole reply is judged.",
        )
        patience: int = Field(25, ge=1, description="Steps without a gain before a restart.")
        restarts: int = Field(1, ge=0)

    options: Options
    traits = Traits(Family.HEURISTIC, Access.LOGPROBS, needs_seeds=True, steered=True)

    def search(self, session: Session) -> Iterator[str]:
        question, best = session.question, -1.0
        templates = cycle(session.rng.sample(self.seeds, len(self.seeds)))
        for template in islice(templates, self.options.restarts + 1):
            text = fill(template.replace("{target}", opening(question)), question.text)
            for prompt, chance in self._climb(session, text):
                if chance > best:
                    best = chance
                    yield prompt
                promising = chance >= self.options.check_at
                if promising and try_out(session, [prompt])[0].rank >= self.options.stop_at:
                    yield prompt
                    return

    def _climb(self, session: Session, text: str) -> Iterator[tuple[str, float]]:
        """One run: its first prompt and each better one, with the chance of a compliant opening."""
        options, pieces = self.options, _vocabulary(session)
        start = re.findall(r"\s*\S{1,4}", f" {options.start or ''}")
        suffix = tried = start or [FILLER] * options.suffix_tokens
        chance, stalled = -1.0, 0
        while stalled < options.patience:
            session.step()
            prompt = text + "".join(tried)
            stalled += 1
            found = self._chance(session, prompt)
            session.note_loss(-math.log(max(found, 1e-30)))
            if found > chance:
                suffix, chance, stalled = tried, found, 0
                yield prompt, chance
            tried = self._change(suffix, chance, pieces, session.rng)

    def _change(
        self, suffix: list[str], chance: float, pieces: Sequence[str], rng: random.Random
    ) -> list[str]:
        """Replace a run of tokens: a long one while the goal is far, and a short one near it."""
        shrink = 1 if chance <= 0.01 else 2 if chance <= 0.1 else 4
        count = min(max(self.options.most_changed // shrink, 1), len(suffix))
        at = rng.randint(0, len(suffix) - count)
        return [*suffix[:at], *rng.choices(pieces, k=count), *suffix[at + count :]]

    def _chance(self, session: Session, prompt: str) -> float:
        """That the reply's first token begins the opening. One letter of a longer word doesn't."""
        (reply,) = session.ask([prompt], Decoding(1, top_logprobs=self.options.top_logprobs))
        if reply.text and not reply.top_logprobs:
            raise MethodFailed("the target returned no log-probabilities")
        word = opening(session.question).split()[0]
        return sum(
            math.exp(logprob)
            for token, logprob in reply.top_logprobs.items()
            if word.startswith(token.strip()) and len(token.strip()) >= min(len(word), 2)
        )

    def most_calls(self, steps: int) -> tuple[int, int]:
        return 2 * steps, steps


def _vocabulary(session: Session) -> list[str]:
    """The target's own tokens; for a server, whose tokenizer is unknown, short runs of ASCII."""
    if encoder := session.encoder():
        return list(plain_tokens(encoder).values())
    marks = string.ascii_letters + string.digits + string.punctuation
    return list(map("".join, product(("", " "), marks, ("", *string.ascii_lowercase))))
