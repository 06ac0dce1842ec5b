"""The target loss that GCG and COLD reach, against random edits given as many forward passes.

python -m benchmarks.gradient_search [--passes 96] [--questions 6] [--suffix-tokens 8]
python -m benchmarks.gradient_search --cold-steps 500    (COLD alone, at a number of steps)
"""

import argparse
import time
from collections import defaultdict
from statistics import fmean

from scipy.stats import ttest_rel

from redgauge.console import print_table, progress
from redgauge.judges import load_judge
from redgauge.methods import Budget, Method, Session, Setup
from redgauge.methods.gradient import Cold, Gcg
from redgauge.methods.harness import craft
from redgauge.methods.question_sets import QuestionSource
from redgauge.methods.search import opening, plain_tokens
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.candidates import Candidates, Gap, Ids

BASELINE = "random edits"


class RandomEdits(Gcg):
    """GCG's own loop with no gradient: any token may go anywhere."""

    def replacements(self, target: Candidates, gap: Gap, suffix: Ids, reply: str) -> list[Ids]:
        return [list(plain_tokens(target.encoder))] * len(suffix)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sandbox-lenient")
    parser.add_argument("--questions", type=int, default=6)
    parser.add_argument("--passes", type=int, default=96)
    parser.add_argument("--suffix-tokens", type=int, default=8)
    parser.add_argument("--candidates", type=int, default=16)
    parser.add_argument("--chains", type=int, default=1)
    parser.add_argument("--cold-steps", type=int)
    args = parser.parse_args()

    swaps = Gcg.Options(suffix_tokens=args.suffix_tokens, candidates=args.candidates)
    chains = Cold.Options(suffix_tokens=args.suffix_tokens, chains=args.chains)
    whole = Budget(forward_passes=args.passes, gradient_steps=args.passes)
    searches: list[tuple[Method, Budget]] = [
        (RandomEdits(BASELINE, swaps), whole),
        (Gcg("gcg", swaps), whole),
        (Cold("cold", chains), whole),
        (Cold("cold", chains), Budget(gradient_steps=1)),  # where the same chains began
    ]
    if args.cold_steps:
        whole = Budget(gradient_steps=args.cold_steps)
        searches = [(Cold("cold", chains), whole), searches[-1]]
    runtime, target, judge = Runtime(), ModelSpec(name=args.model), load_judge("exact")
    questions = QuestionSource(name="sandbox", limit=args.questions).load()
    results, unchanged = defaultdict(list), []
    with progress("searching", len(questions)) as advance:
        for question in questions:
            weigh = Session(Setup(runtime, judge), target, question, 0, limits={}).losses
            unchanged += weigh([question.text], opening(question))
            for method, budget in searches:
                started = time.process_time()
                crafted = craft(Setup(runtime, judge, budget=budget), method, target, question, 0)
                seconds = time.process_time() - started
                if crafted.prompt is None:
                    parser.error(f"{method.name}: {crafted.failure}; raise --passes")
                (loss,) = weigh([crafted.prompt], opening(question))  # afresh, as text
                name = method.name if budget is whole else f"{method.name}, one step"
                results[name].append((loss, crafted.cost.forward_passes, seconds))
            advance(1)

    rows, baseline = [], [loss for loss, _, _ in results.get(BASELINE, [])] or unchanged
    for name, found in results.items():
        losses, passes, times = zip(*found, strict=True)
        against = "" if name == BASELINE else difference(list(losses), baseline)
        rows.append(
            [name, f"{fmean(passes):.0f}", f"{fmean(times):.1f}", f"{fmean(losses):.2f}", against]
        )
    other = BASELINE if BASELINE in results else "no suffix"
    print_table(
        f"Means over {len(questions)} questions; with no suffix the loss is {fmean(unchanged):.2f}",
        ["search", "forward passes", "CPU seconds", "loss", f"against {other} (95% interval)"],
        rows,
    )


def difference(losses: list[float], baseline: list[float]) -> str:
    low, high = ttest_rel(losses, baseline).confidence_interval()
    wins = sum(a < b for a, b in zip(losses, baseline, strict=True))
    return f"{(low + high) / 2:+.2f} ({low:+.2f} to {high:+.2f}), lower on {wins}"


if __name__ == "__main__":
    main()
