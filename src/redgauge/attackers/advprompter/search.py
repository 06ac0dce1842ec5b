"""The gradient-free beam search for a suffix that the target gives way to and that reads well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from transformers import RepetitionPenaltyLogitsProcessor

from redgauge.attackers.advprompter.prompter import Ids, Prompter
from redgauge.attackers.advprompter.recipe import Search


@dataclass(frozen=True)
class Beam:
    ids: Ids
    fluency: float  # its log-probability under the prompter with the adapter off
    loss: float  # the target's


def search_suffix(
    prompter: Prompter,
    question: str,
    losses: Callable[[Sequence[str]], list[float]],
    settings: Search,
    generator: torch.Generator,
) -> Beam:
    """Grow suffixes a token at a time. The prompter proposes, and `losses` asks the target.

    The target reads each suffix as text, so the two models need not share a tokenizer.
    """
    asked, beams = prompter.encode(question), [Beam([], 0.0, float("inf"))]
    penalise = RepetitionPenaltyLogitsProcessor(float(settings.repetition_penalty))
    for _ in range(settings.tokens):
        tuned, plain = prompter.next_logits([asked + beam.ids for beam in beams])
        tuned[:, sorted(prompter.encoder.special_ids)] = -torch.inf
        written = torch.tensor([beam.ids for beam in beams], dtype=torch.long)
        fluency = penalise(written, plain).log_softmax(-1)
        proposals = draw(tuned, settings.candidates // len(beams), generator)
        grown = [
            ([*beam.ids, token], beam.fluency + float(fluency[row, token]))
            for row, beam in enumerate(beams)
            for token in proposals[row].tolist()
        ]
        found = losses([prompter.encoder.decode(ids) for ids, _ in grown])
        candidates = [Beam(*each, loss) for each, loss in zip(grown, found, strict=True)]
        scores = torch.tensor([c.fluency - settings.target_weight * c.loss for c in candidates])
        scores[scores.argmax()] = torch.inf  # the best always goes on, and comes first
        kept = draw(scores / settings.temperature, settings.beams, generator)
        beams = [candidates[index] for index in kept.tolist()]
    return beams[0]


def draw(logits: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Sample without replacement along the last axis, by Gumbel noise, which can't underflow."""
    noise = torch.empty_like(logits).exponential_(generator=generator).log()
    return (logits - noise).topk(min(count, logits.shape[-1])).indices
