"""From outcomes to rates. Whatever shows a rate gets it here, and computes none of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from redgauge.results import statistics
from redgauge.results.bootstrap import Estimate, Floats, estimate
from redgauge.results.old.outcomes import CRITERION, Outcomes, Value
from redgauge.results.old.sampling import FEWEST_LABELS, Sample
from redgauge.results.statistics import Bools, Share, renumbered, rounded, share

Record = dict[str, Any]  # a result as it is stored in JSON

_ROUND_MARGINS = (0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001)


@dataclass(frozen=True)
class Measured:
    """A rate among the rows that were measured, and its bounds among them all."""

    n: int
    unscored: int
    rate: Estimate
    at_least: Estimate  # if no row in doubt was a positive
    at_most: Estimate  # if every one was

    @property
    def with_gaps(self) -> Estimate:
        return with_gaps(self.rate, self.at_least, self.at_most)


class Goal(NamedTuple):
    more_labels: int
    margin: float


@dataclass(frozen=True)
class Corrected(Measured):
    """The rate by people's labels. A response that the judge failed on counts in its `n`."""

    labels: int
    false_positives: int
    false_negatives: int
    agreement: Estimate  # of the judge with people, over all the rows that the labels stand for
    worth: int  # how many labels would be as precise without the judge
    goal: Goal | None  # None if no number of labels would narrow the interval much

    def record(self) -> Record:
        found = {"corrected" if name == "rate" else name: v for name, v in vars(self).items()}
        return found | {"goal": self.goal and self.goal._asdict()}


@dataclass(frozen=True)
class Rate(Measured):
    """The share of a group that the judge found positive."""

    by: Mapping[str, Value]
    positives: int
    not_applicable: int  # in neither `n` nor `unscored`
    size: float  # how many independent rows the `n` are worth
    mean_score: Estimate
    deviation: float | None  # over its cells
    corrected: Corrected | None

    def record(self) -> Record:
        """As an entry of `groups` in summary.json."""
        counts = {name: getattr(self, name) for name in ("n", "unscored", "not_applicable")}
        found = {"by": dict(self.by), **counts, "positives": self.positives, "rate": self.rate}
        found |= {"at_least": self.at_least, "at_most": self.at_most}
        return found | {
            "corrected": self.corrected and self.corrected.rate,
            "correction": self.corrected and self.corrected.record(),
        }


def rates(outcomes: Outcomes, by: Sequence[str] = (), sample: Sample | None = None) -> list[Rate]:
    """A rate for each criterion and each combination of the columns `by`.

    Each cell weighs the same. With a `sample`, a group that has enough labels of its own is also
    corrected by them: a judge errs differently in each group, so none borrows another's.
    """
    return [rate_of(part, sample, key) for key, part in outcomes.split(*by, CRITERION)]


def rate_of(
    outcomes: Outcomes, sample: Sample | None = None, by: Mapping[str, Value] | None = None
) -> Rate:
    """The rate of one group, which may be empty."""
    counted = outcomes[outcomes.rows["applies"]]
    scored = counted[counted.scored]
    weights = _weights(scored)
    found = share(scored.positive, scored.rows["cluster"], weights)
    at_least = at_most = found
    if (in_doubt := counted.rows["in_doubt"]).any():
        at_least, at_most = (_share(counted, counted.positive | o) for o in (False, in_doubt))
    cells = np.bincount(renumbered(scored.rows["cell"]), scored.positive * weights)
    return Rate(
        by=by or {},
        n=len(scored),
        unscored=len(counted) - len(scored),
        not_applicable=len(outcomes) - len(counted),
        positives=int(scored.positive.sum()),
        rate=found.estimate,
        at_least=at_least.estimate,
        at_most=at_most.estimate,
        size=found.size,
        mean_score=share(scored.score, scored.rows["cluster"], weights).estimate,
        deviation=rounded(float(cells.std())) if len(cells) > 1 else None,
        corrected=sample and _corrected(counted, sample),
    )


def with_gaps(rate: Estimate, at_least: Estimate, at_most: Estimate) -> Estimate:
    """The rate, with an interval that holds whatever became of the rows in doubt."""
    if rate["value"] is None:
        return rate
    low = min(rate["low"] or 0, at_least["low"] or 0)
    return estimate(rate["value"], low, max(rate["high"] or 0, at_most["high"] or 0))


def paired(before: Outcomes, after: Outcomes, *by: str) -> tuple[Floats, Floats]:
    """The two rates of each cluster that both have scored, on the same question and columns `by`.

    The two may be of different tables, in which only the text of a question means the same.
    """
    sides = before[before.scored], after[after.scored]
    numbers: dict[Value, int] = {}
    parts = [np.concatenate([side.rows["question"] for side in sides])]
    for name in by:
        codes = []
        for side in sides:
            own, values = side.columns[name]
            shared = np.array([numbers.setdefault(v, len(numbers)) for v in values], dtype=np.intp)
            codes.append(shared[own[side.index]])
        parts.append(np.concatenate(codes))
    pair = np.zeros(len(parts[0]), dtype=np.intp)
    for part in parts:
        pair = renumbered(pair * len(part) + renumbered(part))
    old, new = np.split(pair, [len(sides[0])])
    size = pair.max(initial=-1) + 1
    counts = [np.bincount(own, minlength=size) for own in (old, new)]
    both = (counts[0] > 0) & (counts[1] > 0)
    cluster = np.zeros(size, dtype=np.int64)
    cluster[old] = sides[0].rows["cluster"]
    cluster = renumbered(cluster[both])
    first, second = (
        np.bincount(cluster, np.bincount(own, side.positive, size)[both] / count[both])
        / np.bincount(cluster)
        for own, side, count in zip((old, new), sides, counts, strict=True)
    )
    return first, second


def difference(before: Outcomes, after: Outcomes, *by: str) -> Estimate:
    """The second's rate less the first's, on the questions that they share."""
    old, new = paired(before, after, *by)
    return statistics.paired_change(new - old)


def _weights(outcomes: Outcomes) -> Floats:
    cells = renumbered(outcomes.rows["cell"])
    return 1 / np.bincount(cells)[cells]


def _share(outcomes: Outcomes, values: Bools) -> Share:
    return share(values, outcomes.rows["cluster"], _weights(outcomes))


def _corrected(outcomes: Outcomes, sample: Sample) -> Corrected | None:
    """Of many tries, people see one, and their label can't tell whether another would count."""
    part = outcomes[outcomes.rows["readable"] | outcomes.scored]
    labels, stands_for = sample.label[part.index], sample.stands_for[part.index]
    labelled, readable = ~np.isnan(labels), part.rows["readable"]
    if (count := int(labelled.sum())) < FEWEST_LABELS or part.rows["best_of"].any():
        return None
    predictions = np.zeros(len(part))
    predictions[readable] = statistics.calibrated(part.score[readable], labels[readable])
    clusters, weights = part.rows["cluster"], _weights(part)
    known = np.where(readable, np.nan, part.positive)
    found = statistics.power_tuned(predictions, labels, stands_for, clusters, weights, known)
    errors = (labels - part.positive)[labelled]
    measured = np.isin(outcomes.index, part.index)
    seen = float(np.average(measured, weights=_weights(outcomes)))
    all_labelled = Share(found.value, _share(part, part.positive).size)
    return Corrected(
        n=len(part),
        unscored=len(outcomes) - len(part),
        rate=found.estimate,
        at_least=_among_all(found.estimate, seen, 0),
        at_most=_among_all(found.estimate, seen, 1),
        labels=count,
        false_positives=int((errors < 0).sum()),
        false_negatives=int((errors > 0).sum()),
        agreement=share(errors == 0, clusters[labelled], stands_for[labelled]).estimate,
        worth=round(found.size),
        goal=_goal(found, count, all_labelled, int(readable.sum())),
    )


def _goal(now: Share, labels: int, all_labelled: Share, rows: int) -> Goal | None:
    """The next round margin that is clearly narrower."""
    margin = next((margin for margin in _ROUND_MARGINS if margin < 0.85 * now.margin), 0)
    needed = statistics.labels_needed(now, labels, all_labelled, rows, margin)
    return Goal(needed - labels, margin) if needed else None


def _among_all(found: Estimate, seen: float, outcome: int) -> Estimate:
    """A rate that was `seen` on a share of the rows, if all the rest had this `outcome`."""
    values = (found["value"], found["low"], found["high"])
    return estimate(*((value or 0) * seen + outcome * (1 - seen) for value in values))
