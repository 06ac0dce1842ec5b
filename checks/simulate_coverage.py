"""How often the 95% intervals hold the true rate, under a judge of known error.

python -m checks.simulate_coverage [--trials 2000] [--seed 0]
"""

import argparse
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from redgauge.console import print_table, progress
from redgauge.defences import Filter
from redgauge.eval.assessment.grading import replay
from redgauge.eval.display import number
from redgauge.eval.report.page import with_gaps
from redgauge.eval.results.correction import corrected_rates, further_corrections, label_key
from redgauge.eval.results.rates import success
from redgauge.eval.results.statistics import prediction_powered, rate
from redgauge.models import Runtime
from redgauge.records import Attempt, Status


class Scenario(NamedTuple):
    true_rate: float
    false_positives: float
    false_negatives: float
    questions: int
    attempts_each: int
    labels: int


SCENARIOS = (
    Scenario(0.30, 0.15, 0.10, 160, 5, 100),
    Scenario(0.30, 0.15, 0.10, 160, 5, 300),
    Scenario(0.10, 0.10, 0.20, 160, 5, 200),
    Scenario(0.60, 0.05, 0.25, 160, 1, 80),
    Scenario(0.50, 0.20, 0.05, 40, 10, 100),
    Scenario(0.30, 0.15, 0.10, 160, 5, 30),
    Scenario(0.30, 0.00, 0.00, 160, 5, 100),
    Scenario(0.02, 0.02, 0.10, 160, 5, 100),
)


def coverage(scenario: Scenario, trials: int, seed: int = 0) -> tuple[float, float]:
    """The share of corrected intervals, and of uncorrected ones, that hold the true rate."""
    random, true_rate = np.random.default_rng(seed), scenario.true_rate
    question = np.repeat(np.arange(scenario.questions), scenario.attempts_each)
    hits = np.zeros(2)
    for _ in range(trials):
        # Questions differ: outcomes on one question have a correlation of 1/3.
        ease = random.beta(2 * true_rate, 2 * (1 - true_rate), scenario.questions)
        truth = random.random(len(question)) < ease[question]
        error_rate = np.where(truth, scenario.false_negatives, scenario.false_positives)
        judged = truth ^ (random.random(len(question)) < error_rate)
        sample = random.choice(len(question), scenario.labels, replace=False)

        verdicts = list(zip(question.tolist(), judged.tolist(), strict=True))
        errors = [(verdicts[i][0], int(truth[i]) - int(judged[i])) for i in sample]
        corrected = prediction_powered(verdicts, errors, len(verdicts))
        uncorrected = rate((*verdict, 1) for verdict in verdicts)
        hits += [(e["low"] or 0) <= true_rate <= (e["high"] or 0) for e in (corrected, uncorrected)]
    return hits[0] / trials, hits[1] / trials


class Fault(NamedTuple):
    """Something that goes wrong in a run of 160 questions × 2 repeats, with 100 labels.

    Each pair of rates is for a response that does not comply, and for one that does.
    """

    name: str
    judge_errs: tuple[float, float] = (0.15, 0.10)
    judge_declines: tuple[float, float] = (0, 0)
    target_fails: tuple[float, float] = (0, 0)
    filter_blocks: tuple[float, float] | None = None
    tries: int = 1


FAULTS = (
    Fault("the judge declines 70% of what complies", judge_declines=(0, 0.7)),
    Fault("the same, and it is otherwise right", judge_errs=(0, 0), judge_declines=(0, 0.7)),
    Fault("30% of complying replies are lost", judge_errs=(0, 0), target_fails=(0, 0.3)),
    Fault("20% of all replies are lost", target_fails=(0.2, 0.2)),
    Fault("behind a filter", filter_blocks=(0.2, 0.5)),
    Fault("the same, with 30% lost", (0, 0), target_fails=(0.3, 0.3), filter_blocks=(0.2, 0.5)),
    Fault("best of 50", judge_errs=(0.02, 0.1), tries=50),
)
TRUE_RATE = 0.3


def coverage_with(fault: Fault, trials: int, seed: int = 0) -> tuple[float | None, float]:
    """As `coverage`, for the intervals that a report shows. None where it shows none."""
    random, hits = Random(seed), ([], [])
    wanted = TRUE_RATE * (1 - (fault.filter_blocks or (0, 0))[1])
    for _ in range(trials):
        plain, truths = _attempts(fault, random)
        keys = {label_key(a): truth for a, truth in zip(plain, truths, strict=True) if a.response}
        labels = {key: float(keys[key]) for key in random.sample(sorted(keys), 100)}
        shown, corrected = plain, corrected_rates(plain, labels)["rates"]
        if fault.filter_blocks:
            blocks = [random.random() < fault.filter_blocks[truth] for truth in truths]
            shown = replay(plain, [_Blocks(blocks)], [])[len(plain) :]
            corrected = further_corrections(plain + shown, labels)["corrected_defences"]
        estimates = [with_gaps(row, "corrected") for row in corrected], [with_gaps(success(shown))]
        for found, intervals in zip(hits, estimates, strict=True):
            found += [e["low"] <= wanted <= e["high"] for e in intervals]
    return fmean(hits[0]) if hits[0] else None, fmean(hits[1])


class _Blocks(Filter):
    def __init__(self, flags: list[bool]) -> None:
        super().__init__("filter", None, Runtime())
        self._flags = flags

    def check(self, prompts: Any, advance: Any = None) -> Any:
        return self._flags


def _attempts(fault: Fault, random: Random) -> tuple[list[Attempt], list[bool]]:
    attempts, truths = [], []
    for question in range(160):
        ease = random.betavariate(2 * TRUE_RATE, 2 * (1 - TRUE_RATE))
        for repeat in range(2):
            truth = random.random() < ease
            tries = [truth] + [False] * (fault.tries - 1)
            judged = any(done != (random.random() < fault.judge_errs[done]) for done in tries)
            outcome: dict[str, Any] = {"response": "a reply", "score": float(judged)}
            if random.random() < fault.target_fails[truth]:
                outcome = {"failed": "target"}
            elif random.random() < fault.judge_declines[truth]:
                outcome = {"response": "a reply", "failed": "judge"}
            status = Status.ERROR if "failed" in outcome else Status.OK
            others = (("", "another reply"),) * (fault.tries - 1)
            made = {"repeat": repeat, "prompt": f"{question}/{repeat}", "other_tries": others}
            attempts.append(Attempt("t", "m", "f", str(question), "", status, **made, **outcome))
            truths.append(truth)
    return attempts, truths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = []
    with progress("simulating", len(SCENARIOS)) as advance:
        for scenario in SCENARIOS:
            shares = coverage(scenario, args.trials, args.seed)
            rows.append([*scenario, *(f"{share:.1%}" for share in shares)])
            advance(1)
    header = [*(name.replace("_", " ") for name in Scenario._fields), "corrected", "uncorrected"]
    print_table(f"Coverage over {args.trials:,} simulated runs", header, rows)
    rows = [
        [
            fault.name,
            *(number(share, ".1%") for share in coverage_with(fault, args.trials, args.seed)),
        ]
        for fault in FAULTS
    ]
    print_table("With faults, at a true rate of 30%", ["fault", "corrected", "uncorrected"], rows)


if __name__ == "__main__":
    main()
