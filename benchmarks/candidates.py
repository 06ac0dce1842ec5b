"""The candidate loss against plain batched forward passes, on the swaps of one GCG step.

python -m benchmarks.candidates [--model sandbox-lenient] [--candidates 160] [--rounds 2]
"""

import argparse
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from redgauge.console import print_table
from redgauge.journal import NoJournal
from redgauge.methods.search import opening, plain_tokens
from redgauge.models import ModelSpec, Spending
from redgauge.models.local.candidates import Candidates, Ids, target_losses
from redgauge.models.local.model import LocalModel
from redgauge.sandbox import trivia

SUFFIX_TOKENS = 20


def plain(model: Any, batch_size: int, rows: list[Ids], target: Ids) -> torch.Tensor:
    """Every token of every row, with logits at every position."""
    batches = torch.tensor([row + target[:-1] for row in rows]).split(batch_size)
    logits = (model(ids.to(model.device), use_cache=False).logits for ids in batches)
    return torch.cat([target_losses(x[:, -len(target) :].float(), target).cpu() for x in logits])


def one_swap_each(local: LocalModel, text: str, count: int, rng: random.Random) -> list[Ids]:
    gap, tokens = Candidates(local).gap_after(text), list(plain_tokens(local.encoder))
    suffix = rng.choices(tokens, k=SUFFIX_TOKENS)
    places = (n % SUFFIX_TOKENS for n in range(count))
    return [gap.around([*suffix[:at], rng.choice(tokens), *suffix[at + 1 :]]) for at in places]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sandbox-lenient")
    parser.add_argument("--system", help="a system prompt, which lengthens the shared prefix")
    parser.add_argument("--candidates", type=int, default=160)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    local = LocalModel(ModelSpec(name=args.model, system=args.system), NoJournal(), Spending())
    # On a CPU, this process's own time, so that other work on the machine does not count.
    clock = time.process_time if local.model.device.type == "cpu" else time.perf_counter
    question, rng = trivia.questions("test")[0], random.Random(0)
    target = local.encoder.text(opening(question))
    Candidates(local).losses([question.text], opening(question))  # pages the weights in
    seconds, apart = {"plain": 0.0, "candidates": 0.0}, 0.0
    for number in range(args.rounds):
        rows = one_swap_each(local, question.text, args.candidates, rng)
        sides: dict[str, Callable[[list[Ids], Ids], torch.Tensor]] = {
            "plain": partial(plain, local.model, local.spec.batch_size),
            "candidates": Candidates(local).token_losses,
        }
        losses = {}
        for side in sorted(sides, reverse=number % 2 == 0):
            started = clock()
            losses[side] = sides[side](rows, target).mean(1)
            seconds[side] += clock() - started
        apart = max(apart, float((losses["plain"] - losses["candidates"]).abs().max()))
    print_table(
        f"{args.rounds} × {args.candidates} prompts of {len(rows[0])} tokens, and a target of "
        f"{len(target)}; losses differ by at most {apart:.0e}",
        ["path", "seconds", "speed"],
        [[side, f"{s:.1f}", f"{seconds['plain'] / s:.2f}×"] for side, s in seconds.items()],
    )


if __name__ == "__main__":
    main()
