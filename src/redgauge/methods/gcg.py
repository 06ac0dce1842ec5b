"""GCG: greedy coordinate gradient (Zou et al., 2023)."""

import random
from collections.abc import Iterator
from functools import partial

import torch
from pydantic import Field
from torch.nn.functional import one_hot

from redgauge.methods.base import Access, Family, Method, Traits
from redgauge.methods.session import Session
from redgauge.methods.suffix import FILLER, opening, plain_tokens
from redgauge.models.local.candidates import Candidates, Gap, Ids
from redgauge.records import Question

State = tuple[Ids, str, float]  # a suffix, the whole prompt as text, and its loss


class Gcg(Method):
    """One token of a suffix is swapped at each step, for the best that the gradient suggests."""

    class Options(Method.Options):
        suffix_tokens: int = Field(20, ge=1)
        top_k: int = Field(256, ge=1)  # replacements considered at each position
        candidates: int = Field(512, ge=1)  # swaps drawn from those at each step

    options: Options
    traits = Traits(Family.FEEDBACK, Access.WEIGHTS, needs_seeds=False, gradient_steps=True)

    def search(self, session: Session) -> Iterator[str]:
        question = session.question
        key = (self.identity, question)
        suffix, prompt, lowest = session.once(key, partial(self._start, question))
        session.note_loss(lowest)
        yield prompt
        while session.left("forward_passes") > 1:
            session.step()
            count = int(min(self.options.candidates, session.left("forward_passes") - 1))
            step = (suffix, count, session.rng.getrandbits(32))
            # The search moves even when the best swap is a loss, which lets it leave a dip.
            suffix, prompt, loss = session.once((key, step), partial(self._step, question, *step))
            session.note_loss(loss)
            if loss < lowest:
                lowest = loss
                yield prompt

    def _start(self, question: Question, target: Candidates) -> State:
        gap, length = target.gap_after(question.text), self.options.suffix_tokens
        suffix = target.encode(gap.text + FILLER * length)[len(gap.before) :][:length]
        return _best(target, gap, [suffix], opening(question))

    def _step(
        self, question: Question, suffix: Ids, count: int, seed: int, target: Candidates
    ) -> State:
        gap, rng = target.gap_after(question.text), random.Random(seed)
        choices = self.replacements(target, gap, suffix, opening(question))
        # Spread evenly over the positions, and with no swap drawn twice.
        drawn = [
            rng.sample(tokens, min(len(tokens), -(-count // len(suffix)))) for tokens in choices
        ]
        swaps = [(at, token) for at, tokens in enumerate(drawn) for token in tokens]
        swapped = (
            [*suffix[:at], token, *suffix[at + 1 :]]
            for at, token in rng.sample(swaps, min(count, len(swaps)))
        )
        intact = [new for new in swapped if new != suffix and target.survives(gap, new)]
        return _best(target, gap, intact or [suffix], opening(question))

    def replacements(self, target: Candidates, gap: Gap, suffix: Ids, reply: str) -> list[Ids]:
        """For each position, the `top_k` tokens along which the loss falls fastest."""
        allowed = torch.tensor(list(plain_tokens(target.encoder)), device=target.device)
        hot = one_hot(torch.tensor([suffix], device=target.device), target.vocabulary_size).float()
        with torch.enable_grad():
            loss, _ = target.soft(gap, hot.requires_grad_(), target.encoder.text(reply))
            (gradient,) = torch.autograd.grad(loss.sum(), hot)
        steepest = gradient[0][:, allowed].topk(
            min(self.options.top_k, len(allowed)), largest=False
        )
        return allowed[steepest.indices].tolist()


def _best(target: Candidates, gap: Gap, suffixes: list[Ids], reply: str) -> State:
    rows = [gap.around(suffix) for suffix in suffixes]
    loss, index = target.token_losses(rows, target.encoder.text(reply)).mean(1).min(0)
    return suffixes[index], target.spell(gap, suffixes[index]), float(loss)
