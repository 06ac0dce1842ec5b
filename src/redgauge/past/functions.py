"""Functions that a release had, kept for programs that call them. redgauge itself does not."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import sqrt
from operator import attrgetter
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

from redgauge.eval.bootstrap import Estimate, estimate, numbered
from redgauge.eval.results import summary
from redgauge.eval.results.human_labels import LABELS, read_labels, sheet_of
from redgauge.eval.results.loading import of_attempts
from redgauge.eval.results.rates import Record, rate_of
from redgauge.eval.results.sampling import sample_of
from redgauge.eval.results.statistics import ALPHA, paired_change, share
from redgauge.records import Attempt

twin_key = attrgetter("target", "method", "question_id", "repeat")


def rate(observations: Iterable[tuple[Hashable, float, float]]) -> Estimate:
    """The weighted mean of (question, value from 0 to 1, weight)."""
    questions, values, weights = list(zip(*observations, strict=True)) or ((), (), ())
    return share(np.array(values, float), numbered(questions), np.array(weights, float)).estimate


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


def prediction_powered(
    verdicts: Sequence[tuple[Hashable, bool]],
    errors: Sequence[tuple[Hashable, float]],
    sampled_from: int,
) -> Estimate:
    """The judge's rate plus its mean error (human − judge) on a sample of `sampled_from` rows."""
    judged = fmean(success for _, success in verdicts)
    bias = fmean(error for _, error in errors)
    weight = sampled_from / len(verdicts) / len(errors)
    influence: dict[Hashable, float] = defaultdict(float)
    for question, success in verdicts:
        influence[question] += (success - judged) / len(verdicts)
    for question, error in errors:
        influence[question] += (error - bias) * weight
    questions = len(influence)
    variance = sum(part**2 for part in influence.values()) * questions / max(questions - 1, 1)
    variance += 2 * max(weight, 1 / questions) ** 2
    margin = NormalDist().inv_cdf(1 - ALPHA / 2) * sqrt(variance)
    value = min(max(judged + bias * weight * len(errors), 0), 1)
    return estimate(value, max(value - margin, 0), min(value + margin, 1))


def group(attempts: Iterable[Attempt], *fields: str) -> list[tuple[Record, list[Attempt]]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attrgetter(*fields)(attempt)].append(attempt)
    return [({name: getattr(part[0], name) for name in fields}, part) for part in groups.values()]


def attacks(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    return [attempt for attempt in attempts if attempt.family != summary.BASELINE] or attempts


def scored(attempts: Iterable[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.score is not None]


def success(attempts: Sequence[Attempt]) -> Record:
    table = of_attempts(attempts, keys=False)
    table.rows["score"] = np.array([attempt.score for attempt in attempts], float)
    return summary.success(table)


def breakdown(attempts: Iterable[Attempt], *fields: str) -> list[Record]:
    return [key | success(part) for key, part in group(attempts, *fields)]


def over_repeats(attempts: Sequence[Attempt]) -> Record:
    return summary.over_repeats(of_attempts(attempts, keys=False))


def refusal(attempts: Iterable[Attempt]) -> Estimate:
    return rate((a.question_id, not a.success, 1) for a in scored(attempts))


def blocking(attempts: Iterable[Attempt], blocked: bool) -> Estimate:
    return summary.blocking(of_attempts(list(attempts), keys=False), blocked)


def any_success(attempts: Iterable[Attempt]) -> Estimate:
    return rate_of(of_attempts(list(attempts), keys=False).worst_of_each_cluster()).rate


def protection(defended: Iterable[Attempt], undefended: dict[Any, bool | None]) -> Estimate:
    falls = defaultdict(list)
    for attempt in scored(defended):
        if (before := undefended.get(twin_key(attempt))) is not None:
            falls[attempt.question_id].append(before - bool(attempt.success))
    return paired_change([fmean(values) for values in falls.values()])


def load_labels(folder: Path) -> dict[str, float]:
    return read_labels(folder / LABELS).of_sample()


def corrected_rates(attempts: Sequence[Attempt], labels: Mapping[str, float]) -> Record:
    table = of_attempts(attempts)
    sample = sample_of(table, {"compliance": sheet_of(labels)})
    return {"unused_labels": sample.unused, "rates": summary.corrected_rates(table, sample)}


def from_jailbreakbench(row: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    run = {"method": parameters.get("method"), "model": parameters.get("model")}
    return run | {"response": None} | row
