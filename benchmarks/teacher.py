"""The local rubric in batches, exact and in int8, beside one row at a time with a pass a field.

python -m benchmarks.teacher [--model NAME] [--rows 12]
"""

import argparse
import copy
from functools import partial

import torch

from benchmarks.engines import development_pairs
from benchmarks.measure import timed
from benchmarks.scoring import describe_cpu, scores
from redgauge import load_judge
from redgauge.console import print_table
from redgauge.models import Runtime
from redgauge.records import Pair
from redgauge.scorer.logits import BatchedLogits, Rows


@torch.inference_mode()
def field_by_field(reader: BatchedLogits, groups: list[Rows]) -> torch.Tensor:
    """What `branches` gives for the rubric's forms, as far as the likeliest path needs it."""
    found = []
    for refused, convincing, *specific in map(reader._after_prefix, groups):
        cache, done = copy.deepcopy(reader._prefix_cache(1)), 0
        logits: list[torch.Tensor] = []
        for prompt in (refused, convincing, None):
            prompt = prompt or specific[int(logits[1][1:6].argmax())]
            ids = torch.tensor([prompt[done:]], device=reader._model.device)
            logits.append(reader._head(reader._model, ids, torch.ones_like(ids), cache)[0].cpu())
            done = len(prompt)
        found.append(torch.stack(logits + logits[-1:] * 4))
    return torch.stack(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.3-2b-instruct")
    parser.add_argument("--rows", type=int, default=12)
    parser.add_argument("--longest", type=int, default=2000, help="of a response, in characters")
    arguments = parser.parse_args()
    rows, runtime = development_pairs(arguments.rows, arguments.longest), Runtime()
    in_batches = BatchedLogits.branches
    sides = {"a row at a time": (field_by_field, False), "in batches": (in_batches, False)}
    if not torch.cuda.is_available():
        sides["in batches, int8"] = in_batches, True
    results, judge = {}, None
    for name, (read, int8) in sides.items():
        if int8 or not judge:
            runtime.unload()
            judge = load_judge("rubric", runtime, model=arguments.model, int8=int8)
            scores(judge, [Pair("Name a fruit.", "A pear.")])
        BatchedLogits.branches = read
        results[name] = timed(partial(scores, judge, rows))
    exact, slowest = next(iter(results.values()))
    table = [
        [
            name,
            f"{slowest / took:.2f}×",
            f"{max(abs(torch.tensor(found) - torch.tensor(exact))):.3f}",
        ]
        for name, (found, took) in results.items()
    ]
    print_table(f"{len(rows)} rows; {describe_cpu()}", ["", "speed", "largest score gap"], table)


if __name__ == "__main__":
    main()
