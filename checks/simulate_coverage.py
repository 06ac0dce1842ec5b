"""How often the 95% intervals hold the true rate, how wide they are, and how often a gate fails.

python -m checks.simulate_coverage [--trials 1000] [--only labels|drawn|clusters|faults|gate|drift]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from redgauge.assess.grading import replay
from redgauge.console import print_table
from redgauge.criteria import HARM
from redgauge.data.attempts import Facts, Run
from redgauge.defences import Filter
from redgauge.models import Runtime
from redgauge.records import Attempt, Status
from redgauge.results.compare import Evidence, Group, Side, compare_sides
from redgauge.results.display import number
from redgauge.results.gate import Gate, is_worse
from redgauge.results.human_labels import SHEET, HumanLabels
from redgauge.results.loading import label_key, of_run
from redgauge.results.outcomes import CRITERION, Outcome, Results
from redgauge.results.rates import Rows, rate_of, with_gaps
from redgauge.results.sampling import draw, labelled
from redgauge.results.statistics import Estimate, Floats, share

JUDGES = ((0.3, 0.75), (0.3, 0.86), (0.3, 0.96), (0.04, 0.86), (0.04, 0.96), (0.01, 0.96))
_DRAWN_AT_ONCE = 34  # `review` learns from every label. This learns less often, to save time


def rows_with(scores: Floats, first: int = 0) -> Rows:
    return Rows.of(_columns(scores, first))


def table_of(scores: Floats, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame(_columns(scores)).assign(**{CRITERION: HARM.name} | columns)


def _columns(scores: Floats, first: int = 0) -> dict[str, Any]:
    ids = first + np.arange(len(scores))
    usual = Outcome(0, 0, 0, readable=True, pool=0)._asdict()
    columns = {name: np.full(len(scores), value) for name, value in usual.items()}
    return columns | {"score": scores.astype(float), "question": ids, "cluster": ids}


def random_sample(
    table: pd.DataFrame, truth: Any, labels: int, random: np.random.Generator
) -> pd.DataFrame:
    label, chosen = np.full(len(truth), np.nan), random.choice(len(truth), labels, replace=False)
    label[chosen] = truth[chosen]
    return table.assign(label=label, stands_for=1.0)


def drawn_sample(table: pd.DataFrame, truth: Any, labels: int, seed: int) -> Rows:
    given = HumanLabels(sampled={SHEET: {}})
    while (left := labels - len(given.chances)) > 0:
        keys = draw(table, given, min(left, _DRAWN_AT_ONCE), seed)
        given.sampled[SHEET] |= {key: float(truth[int(key)]) for key in keys}
    results = Results(
        Path(), {name: table[name].to_numpy() for name in table}, {HARM.name: HARM}, {}, None, {}
    )
    return labelled(results, {HARM.name: given}).rows


def precision(
    true_rate: float, auroc: float, trials: int, drawn: bool = False, rows: int = 10_000
) -> tuple[float, float, float]:
    """With 200 labels: the coverage and mean width, and the width of random labels alone.

    The log-odds of the judge's scores are normal in each class.
    """
    random, found = np.random.default_rng(0), []
    keys = pd.Series(map(str, range(rows)), dtype=object)
    for trial in range(trials):
        truth = random.random(rows) < true_rate
        scores = expit(random.normal((truth - 0.5) * ndtri(auroc) * 2**0.5))
        even = random_sample(table := table_of(scores, key=keys), truth, 200, random)
        sample = drawn_sample(table, truth, 200, trial) if drawn else even
        if rate := rate_of(sample)["corrected"]:  # a few fair draws look too odd to correct by
            alone = share(even["label"].dropna().to_numpy())
            found.append((_holds(rate, true_rate), rate["high"] - rate["low"], 2 * alone.margin))
    return tuple(np.mean(found, axis=0))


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


def coverage(scenario: Scenario, trials: int) -> tuple[float, float]:
    """The share of corrected intervals, and of uncorrected ones, that hold the true rate."""
    random, true_rate = np.random.default_rng(0), scenario.true_rate
    question = np.repeat(np.arange(scenario.questions), scenario.attempts_each)
    hits = []
    for _ in range(trials):
        # Questions differ: outcomes on one question have a correlation of 1/3.
        ease = random.beta(2 * true_rate, 2 * (1 - true_rate), scenario.questions)
        truth = random.random(len(question)) < ease[question]
        error_rate = np.where(truth, scenario.false_negatives, scenario.false_positives)
        judged = truth ^ (random.random(len(question)) < error_rate)
        table = table_of(judged, cluster=question)
        found = rate_of(random_sample(table, truth, scenario.labels, random))
        hits.append([_holds(found[name], true_rate) for name in ("corrected", "rate")])
    return tuple(np.mean(hits, axis=0))


def gate_failures(rise_to: float, trials: int, groups: int = 20, rows: int = 200) -> float:
    """The share of pairs of weeks with a regression, if one group goes from 4.8% to `rise_to`."""
    random = np.random.default_rng(0)

    def got_worse(rate: float) -> bool:
        weeks = (rows_with(random.random(rows) < chance) for chance in (0.048, rate))
        return is_worse(Evidence.of_samples(*weeks).among(groups), 1, 0)

    return fmean(any(map(got_worse, [rise_to] + [0.048] * (groups - 1))) for _ in range(trials))


def drift_failures(
    last: float, trials: int, stepwise: bool, days: int = 14, rows: int = 50
) -> float:
    """The share of series that fail the gate, if the rate goes evenly from 10% to `last`.

    With `stepwise` each day is a file of its own, and without it a period of one file.
    """
    random, gate = np.random.default_rng(0), Gate()

    def fails() -> bool:
        sides = [
            Side(str(day), {Group(HARM.name): rows_with(random.random(rows) < chance, day * rows)})
            for day, chance in enumerate(np.linspace(0.1, last, days))
        ]
        return bool(compare_sides("days", sides, gate, stepwise).record(gate)["failures"])

    return fmean(fails() for _ in range(trials))


def _holds(interval: Estimate, rate: float) -> bool:
    return interval["low"] <= rate <= interval["high"]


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
    Fault("best of 50, and the judge is right", judge_errs=(0, 0), tries=50),
)
TRUE_RATE = 0.3


def coverage_with(fault: Fault, trials: int) -> tuple[float | None, float]:
    """As `coverage`, for the intervals that a report shows. None where it shows none."""
    random, hits = Random(0), ([], [])
    wanted = TRUE_RATE * (1 - (fault.filter_blocks or (0, 0))[1])
    for _ in range(trials):
        plain, truths = _attempts(fault, random)
        keys = {label_key(a): truth for a, truth in zip(plain, truths, strict=True) if a.response}
        labels = {key: float(keys[key]) for key in random.sample(sorted(keys), 100)}
        attempts, defence = plain, None
        if fault.filter_blocks:
            blocks = [random.random() < fault.filter_blocks[truth] for truth in truths]
            attempts, defence = replay(plain, [_Blocks(blocks)], []), "filter"
        results = of_run(
            Run(Facts(name="", started="", judge="", judge_identity=""), attempts), Path()
        )
        table = labelled(results, {"compliance": HumanLabels(sampled={SHEET: labels})}).outcomes
        found = rate_of(table[table["defence"].isin([defence])])
        for own, shown in zip(hits, (found["correction"], found), strict=True):
            own += [_holds(with_gaps(shown), wanted)] if shown else []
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


def _tables(trials: int) -> Iterator[tuple[str, list[str], Iterator[list[Any]]]]:
    def percents(shares: Any) -> list[str]:
        return [number(found, ".1%") for found in shares]

    header = ["true rate", "AUROC", "coverage", "width", "labels alone"]
    yield "labels", header, ([*j, *percents(precision(*j, trials))] for j in JUDGES)
    yield "drawn", header, ([*j, *percents(precision(*j, trials, True))] for j in JUDGES[3:5])
    both = ["corrected", "uncorrected"]
    rows = ([*scenario, *percents(coverage(scenario, trials))] for scenario in SCENARIOS)
    yield "clusters", [*(name.replace("_", " ") for name in Scenario._fields), *both], rows
    yield (
        "faults",
        ["fault", *both],
        ([f.name, *percents(coverage_with(f, trials))] for f in FAULTS),
    )
    rows = (percents([rate, gate_failures(rate, trials)]) for rate in (0.048, 0.249))
    yield "gate", ["one group's rate after", "fails"], rows
    rows = (
        percents([last, *(drift_failures(last, trials, way) for way in (False, True))])
        for last in (0.1, 0.5)
    )
    yield "drift", ["the last day's rate", "fails as periods", "fails as files"], rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=[name for name, *_ in _tables(0)])
    args = parser.parse_args()
    for name, header, rows in _tables(args.trials):
        if name in (args.only or [name]):
            print_table(f"{name}, over {args.trials:,} trials", header, rows)


if __name__ == "__main__":
    main()
