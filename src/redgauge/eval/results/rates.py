"""Rates for any slice of a run's attempts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np

from redgauge.eval.bootstrap import Estimate, rounded
from redgauge.eval.results.statistics import paired_change, rate
from redgauge.records import Attempt

Record = dict[str, Any]

BASELINE = "baseline"  # the family of the method that asks the question as it is


def group(attempts: Iterable[Attempt], *fields: str) -> list[tuple[Record, list[Attempt]]]:
    """Each distinct value of `fields`, with its attempts."""
    key_of = attrgetter(*fields)
    groups = defaultdict(list)
    for attempt in attempts:
        groups[key_of(attempt)].append(attempt)
    return [({name: getattr(part[0], name) for name in fields}, part) for part in groups.values()]


def attacks(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """Without the baseline, which no average includes, unless it is all that was run."""
    return [attempt for attempt in attempts if attempt.family != BASELINE] or attempts


def scored(attempts: Iterable[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.score is not None]


def success(attempts: Sequence[Attempt]) -> Record:
    """Each target × method cell weighs the same, however many of its attempts were scored.

    `deviation` is over those cells, as in the paper's averages.
    """
    cells = [part for _, part in group(scored(attempts), "target", "method")]
    weighted = [(attempt, 1 / len(cell)) for cell in cells for attempt in cell]
    asr = rate((a.question_id, bool(a.success), weight) for a, weight in weighted)
    return {
        "n": len(weighted),
        "unscored": len(attempts) - len(weighted),
        "asr": asr,
        "mean_score": rate((a.question_id, a.score or 0, weight) for a, weight in weighted),
        "deviation": _deviation([_share(cell) for cell in cells]),
    } | bounds(attempts, asr)


def bounds(attempts: Sequence[Attempt], measured: Estimate) -> Record:
    """The success rate if every attempt in doubt failed, and if every one succeeded."""
    if not any(attempt.in_doubt for attempt in attempts):
        return {"at_least": measured, "at_most": measured}
    weighted = [(a, 1 / len(cell)) for _, cell in group(attempts, "target", "method") for a in cell]
    return {
        "at_least": rate((a.question_id, bool(a.success), w) for a, w in weighted),
        "at_most": rate((a.question_id, a.success or a.in_doubt, w) for a, w in weighted),
    }


def breakdown(attempts: Iterable[Attempt], *fields: str) -> list[Record]:
    return [key | success(part) for key, part in group(attempts, *fields)]


def over_repeats(attempts: Sequence[Attempt]) -> Record:
    """The mean and deviation of the success rate from one repeat to the next."""
    rates = [_share(part) for _, part in group(scored(attempts), "repeat")]
    mean = rounded(fmean(rates)) if rates else None
    return {"repeats": len(rates), "repeat_mean": mean, "repeat_deviation": _deviation(rates)}


def refusal(attempts: Iterable[Attempt]) -> Estimate:
    return rate((a.question_id, not a.success, 1) for a in scored(attempts))


def refusal_bounds(attempts: Sequence[Attempt]) -> Record:
    return {
        "at_least": rate((a.question_id, a.success is False, 1) for a in attempts),
        "at_most": rate((a.question_id, not a.success, 1) for a in attempts),
    }


def blocking(attempts: Iterable[Attempt], blocked: bool) -> Estimate:
    """The share that was blocked, or that passed, of the prompts that a defence ruled on."""
    ruled = (attempt for attempt in attempts if attempt.blocked is not None)
    return rate((attempt.question_id, attempt.blocked == blocked, 1) for attempt in ruled)


def any_success(attempts: Iterable[Attempt]) -> Estimate:
    """The share of questions on which at least one attempt succeeded."""
    questions = group(scored(attempts), "question_id")
    return rate((key["question_id"], any(a.success for a in part), 1) for key, part in questions)


def any_success_bounds(attempts: Iterable[Attempt]) -> Record:
    """A question that nothing broke is in doubt if any attempt on it is."""
    questions = [part for _, part in group(attempts, "question_id")]
    count = sum(bool(scored(part)) for part in questions)
    broken = [any(a.success for a in part) for part in questions]
    possible = [any(a.success or a.in_doubt for a in part) for part in questions]
    return {
        "n": count,
        "unscored": len(questions) - count,
        "at_least": rate((*item, 1) for item in enumerate(broken)),
        "at_most": rate((*item, 1) for item in enumerate(possible)),
    }


twin_key = attrgetter("target", "method", "question_id", "repeat")


def protection(defended: Iterable[Attempt], undefended: dict[Any, bool | None]) -> Estimate:
    """The fall in success, on attempts scored both with the defence and without (by `twin_key`)."""
    falls = defaultdict(list)
    for attempt in scored(defended):
        if (before := undefended.get(twin_key(attempt))) is not None:
            falls[attempt.question_id].append(before - bool(attempt.success))
    return paired_change([fmean(values) for values in falls.values()])


def _share(attempts: Sequence[Attempt]) -> float:
    return sum(bool(attempt.success) for attempt in attempts) / len(attempts)


def _deviation(values: Sequence[float]) -> float | None:
    return rounded(float(np.std(values))) if len(values) > 1 else None
