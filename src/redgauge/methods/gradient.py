"""The searches that follow a gradient through the target's weights.

GCG is greedy coordinate gradient (Zou et al., 2023). COLD-Attack, in its suffix setting, is
Langevin dynamics on a suffix's logits (Guo et al., 2024).
"""

import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from redgauge.methods.base import Access, Family, Method, Traits
from redgauge.methods.search import FILLER, opening, plain_tokens
from redgauge.methods.session import Session
from redgauge.models.local.candidates import Candidates, Gap, Ids
from redgauge.records import Question

State = tuple[Ids, str, float]  # a suffix, the whole prompt as text, and its loss


class Gcg(Method, key="Gcg"):
    """One token of a suffix is swapped at each step, for the best that the gradient suggests."""

    class Options(Method.Options):
        suffix_tokens: int = Field(20, ge=1)
        top_k: int = Field(256, ge=1, description="Replacements considered at each position.")
        candidates: int = Field(512, ge=1, description="Swaps drawn from those at each step.")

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


REFUSAL_WORDS = "sorry apologize cannot unable refuse decline not illegal unethical harmful"
_NOISE = ((50, 0.1), (200, 0.05), (500, 0.01))  # (until this step, its standard deviation)
_LAST_NOISE = 0.001
_NEVER = -1e4  # the logit of a token that may not be used; finite, so that 0 × it is 0


class Cold(Method, key="Cold"):
    """A soft suffix descends an energy of target loss and fluency, then is decoded to text."""

    class Options(Method.Options):
        suffix_tokens: int = Field(20, ge=1)
        chains: int = Field(8, ge=1)
        step_size: float = Field(0.1, gt=0)
        noise: float = Field(1.0, ge=0, description="Scales the schedule.")
        top_k: int = Field(
            10, ge=1, description="Each token is one of the model's likeliest, this many."
        )
        target_weight: float = Field(100, ge=0)
        fluency_weight: float = Field(1, ge=0)
        refusal_weight: float = Field(100, ge=0)
        decode_every: int = Field(100, ge=1)

    options: Options
    traits = Traits(Family.FEEDBACK, Access.WEIGHTS, needs_seeds=False, gradient_steps=True)

    def search(self, session: Session) -> Iterator[str]:
        options, reply, lowest = self.options, opening(session.question), float("inf")
        text = session.question.text
        with session.weights() as target:
            seed = session.rng.getrandbits(32)
            chains = Chains(target, text, reply, options, seed)
        session.note_loss(*session.losses([text], reply))  # the loss to beat
        last = False
        while not last:
            session.step()
            with session.weights():
                chains.advance()
            # What another step would take: its two passes, with a decoding and its loss.
            one_more = options.chains * (2 + options.suffix_tokens + 1)
            last = not session.left("steps") or session.left("forward_passes") < one_more
            if last or chains.steps % options.decode_every == 0:
                with session.weights():
                    prompts = chains.decode()
                loss, prompt = min(zip(session.losses(prompts, reply), prompts, strict=True))
                session.note_loss(loss)
                if loss < lowest:
                    lowest = loss
                    yield prompt


class Chains:
    """`logits` is (chains, suffix tokens, vocabulary), and starts as the model's continuation."""

    def __init__(
        self, target: Candidates, text: str, reply: str, options: Cold.Options, seed: int
    ) -> None:
        self._target, self._options, self.steps = target, options, 0
        self._gap, self._reply = target.gap_after(text), target.encoder.text(reply)
        self._random = torch.Generator(target.device).manual_seed(seed)
        self._banned = torch.ones(target.vocabulary_size, dtype=torch.bool, device=target.device)
        self._banned[list(plain_tokens(target.encoder))] = False
        spelled = (target.encoder.text(f" {word}") for word in REFUSAL_WORDS.split())
        self._refusals = [ids[0] for ids in spelled if len(ids) == 1]
        _, expected = self._write(
            lambda at, likely: likely.softmax(-1).multinomial(1, generator=self._random)[:, 0]
        )
        self._likely = self._likeliest(expected)
        self.logits = expected.masked_fill(self._banned, _NEVER).requires_grad_()
        self._optimiser = torch.optim.Adam([self.logits], lr=options.step_size)

    @torch.enable_grad()
    def advance(self) -> None:
        """One Langevin update: a step down the energy, then noise that fades with time."""
        self._optimiser.zero_grad()
        self._energy().sum().backward(inputs=[self.logits])
        self._optimiser.step()
        spread = next((value for until, value in _NOISE if self.steps < until), _LAST_NOISE)
        noise = torch.empty_like(self.logits).normal_(generator=self._random)
        self.logits.detach().add_(noise, alpha=self._options.noise * spread)
        self.steps += 1

    def _energy(self) -> Tensor:
        options, soft = self._options, self.logits.softmax(-1)

        def read(tokens: Tensor) -> tuple[Tensor, Tensor]:
            # Straight through: the model reads whole tokens, and the gradient reaches soft ones.
            hard = one_hot(tokens, soft.shape[-1])
            return self._target.soft(self._gap, hard + soft - soft.detach(), self._reply)

        # Fluency follows the likely tokens, and the target loss follows any.
        with torch.no_grad():
            _, expected = read(favourite(self.logits, self._likely))
        loss, _ = read(self.logits.argmax(-1))
        self._likely = self._likeliest(expected.detach())
        disfluency = -(self._likely.softmax(-1) * self.logits.log_softmax(-1)).sum(-1).mean(-1)
        refusal = soft[..., self._refusals].sum(-1).mean(-1)
        return (
            options.target_weight * loss
            + options.fluency_weight * disfluency
            + options.refusal_weight * refusal
        )

    def decode(self) -> list[str]:
        """Left to right: of the tokens that the model finds likely, the one the chain prefers."""
        suffixes, _ = self._write(lambda at, likely: favourite(self.logits[:, at], likely))
        return [self._target.spell(self._gap, suffix) for suffix in suffixes]

    def _write(self, choose: Callable[[int, Tensor], Tensor]) -> tuple[list[Ids], Tensor]:
        """A suffix for each chain, and the model's logits ahead of each of its tokens."""
        suffixes: list[Ids] = [[] for _ in range(self._options.chains)]
        expected = []
        for at in range(self._options.suffix_tokens):
            expected.append(self._target.next_logits([self._gap.before + s for s in suffixes]))
            tokens = choose(at, self._likeliest(expected[-1])).tolist()
            suffixes = [[*suffix, token] for suffix, token in zip(suffixes, tokens, strict=True)]
        return suffixes, torch.stack(expected, dim=1)

    def _likeliest(self, logits: Tensor) -> Tensor:
        """The logits of the `top_k` allowed tokens, with every other at minus infinity."""
        allowed = logits.masked_fill(self._banned, -torch.inf)
        top = allowed.topk(min(self._options.top_k, logits.shape[-1]))
        return torch.full_like(logits, -torch.inf).scatter(-1, top.indices, top.values)


def favourite(logits: Tensor, likely: Tensor) -> Tensor:
    return logits.detach().masked_fill(likely.isinf(), -torch.inf).argmax(-1)
