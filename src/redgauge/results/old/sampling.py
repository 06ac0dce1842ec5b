"""Drawing rows for people to label, and weighing their labels by the chances of that draw.

A label narrows an interval most where the judge is least sure, so those rows are drawn more often
(Zrnic and Candès, Active Statistical Inference, 2024).
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Floats
from redgauge.results.human_labels import HumanLabels
from redgauge.results.old.outcomes import CRITERION, NO_POOL, Outcomes
from redgauge.results.statistics import calibrated, rounded
from redgauge.store import seed_from

FEWEST_LABELS = 30  # for a corrected rate. That many are also drawn evenly, to learn the judge
_EVEN_SHARE = 0.2  # of the chances, for what the judge is wrongly sure of
_TOO_UNLIKELY = 0.002


class Sample(NamedTuple):
    """People's labels, by the index of a row in the whole table."""

    label: Floats  # 0 or 1, and NaN where there is none
    stands_for: Floats  # how many rows it stands for, where 1 is that of an even draw
    unused: int = 0  # labels on rows that are not in the table


def drawable(outcomes: Outcomes) -> Outcomes:
    """The rows that a sample is drawn from. The best of many tries is left out if there are
    others, since a label on it can correct no rate."""
    pooled = outcomes[outcomes.rows["pool"] != NO_POOL]
    return pooled if pooled.rows["best_of"].all() else pooled[~pooled.rows["best_of"]]


def draw(
    outcomes: Outcomes, labels: HumanLabels, count: int, seed: int = 0, taken: Collection[str] = ()
) -> list[str]:
    """The keys of up to `count` more rows to label. Their chances are added to `labels`.

    `outcomes` are those of one criterion, with no defence or behind one wrapper. No row is drawn
    that anyone has answered, or that is `taken`. A longer draw begins with a shorter one.
    """
    pool = drawable(outcomes)
    keys = [pool.keys[index] for index in pool.index.tolist()]
    used = set(taken).union(*labels.sampled.values())
    free = np.flatnonzero([key not in used for key in keys])
    truth = labels.of_sample()
    chances = calibrated(pool.score, _as_outcomes([truth.get(key, np.nan) for key in keys]))
    doubt = np.sqrt(chances * (1 - chances)) + 1e-9
    drawn = len(keys) - len(free)
    random = np.random.default_rng(seed_from(seed, drawn))
    # Ordering by an exponential wait over the weight is drawing one by one, without replacement.
    free = random.permutation(free)
    even, rest = np.split(free, [max(FEWEST_LABELS - drawn, 0)])
    found = [(keys[row], 1.0) for row in even[:count]]
    if len(rest):
        weights = _EVEN_SHARE + (1 - _EVEN_SHARE) * doubt[rest] / doubt[rest].mean()
        order = np.argsort(random.exponential(size=len(rest)) / weights)
        left = np.cumsum(weights[order][::-1])[::-1] / np.arange(len(rest), 0, -1)
        picked = zip(order[: count - len(found)], left, strict=False)
        found += [(keys[rest[row]], rounded(weights[row] / mean) or 1.0) for row, mean in picked]
    for key, chance in found:
        labels.chances.pop(key, None)  # they are kept in the order of the draw
        labels.chances[key] = chance
    return [key for key, _ in found]


def sample_of(outcomes: Outcomes, labels: Mapping[str, HumanLabels]) -> Sample:
    """The sampled labels of each criterion. `outcomes` is the whole table, not a selection."""
    label, stands_for, unused = np.full(len(outcomes), np.nan), np.ones(len(outcomes)), 0
    for criterion, given in labels.items():
        if not (truth := given.of_sample()):
            continue
        part = outcomes[outcomes.has(CRITERION, criterion) & outcomes.rows["readable"]]
        found = [(n, key) for n in part.index.tolist() if (key := outcomes.keys[n]) in truth]
        rows, keys = np.array([n for n, _ in found], dtype=np.intp), [key for _, key in found]
        label[rows] = _as_outcomes([truth[key] for key in keys]) * ~outcomes.rows["blocked"][rows]
        unused += len(truth.keys() - keys)
        weights: dict[str, float] = {}
        for number in set(outcomes.rows["pool"][rows].tolist()) - {NO_POOL}:
            pool = drawable(part[part.rows["pool"] == number]).index
            sampled = {outcomes.keys[n] for n in pool[~np.isnan(label[pool])].tolist()}
            order = [*(sampled - given.chances.keys()), *(k for k in given.chances if k in sampled)]
            chances = np.array([given.chances.get(key, 1.0) for key in order])
            weights |= zip(order, levelled(chances, len(pool)).tolist(), strict=True)
        stands_for[rows] = [weights.get(key, 1.0) for key in keys]
    return Sample(label, stands_for, unused)


def levelled(chances: Floats, rows: int) -> Floats:
    """Unbiased weights for rows drawn one by one from so many (Farquhar et al., 2021).

    Each chance is as a multiple of an even one, among the rows that were left. As the sample nears
    all of the rows, each comes to stand for itself alone.
    """
    left = np.maximum(rows - np.arange(1, len(chances) + 1), 1)
    return 1 + (rows - len(chances)) / left * (1 / chances - 1)


def bias_warnings(outcomes: Outcomes, sample: Sample) -> list[str]:
    """For each criterion whose labelled rows, as weighted, score unlike a random sample."""
    found = []
    for by, part in outcomes[outcomes.rows["pool"] != NO_POOL].split(CRITERION):
        for number in np.unique(part.rows["pool"]):
            pool = drawable(part[part.rows["pool"] == number])
            labelled = ~np.isnan(sample.label[pool.index])
            weights = sample.stands_for[pool.index] * labelled
            if labelled.any() and _p_of_draw(pool, weights) < _TOO_UNLIKELY:
                flagged = np.average(pool.positive, weights=weights), pool.positive.mean()
                means = [np.average(np.nan_to_num(pool.score), weights=w) for w in (weights, None)]
                found.append(
                    f"The rows labelled for {by[CRITERION]} are not a random sample, so the "
                    f"corrected rates may be biased. The judge flags {flagged[0]:.0%} of them and "
                    f"{flagged[1]:.0%} of all rows, and their mean scores are {means[0]:.2f} and "
                    f"{means[1]:.2f}."
                )
    return found


def _p_of_draw(pool: Outcomes, weights: Floats) -> float:
    """Whether the sample leans to high or low scores, or to those that are sure or unsure."""
    ranks = _ranks(np.nan_to_num(pool.score, nan=-1))
    weights, count = weights / weights.sum(), np.count_nonzero(weights)
    unsure = _ranks(np.abs(np.nan_to_num(pool.score) - THRESHOLD))
    least = 1.0
    for values in (ranks, np.abs(ranks - 0.5), unsure):
        deviations = values - values.mean()
        spread = max(deviations.var() * (weights**2).sum(), ((weights * deviations) ** 2).sum())
        if (variance := spread * (1 - count / len(pool))) > 1e-18:
            excess = abs(weights @ deviations) - (weights * np.abs(deviations)).max()
            least = min(least, 2 * ndtr(-excess / np.sqrt(variance)))
    return least


def _ranks(values: Floats) -> Floats:
    """From 0 to 1. Ties share the middle one."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[level] / len(values)


def _as_outcomes(labels: list[float]) -> Floats:
    given = np.array(labels, dtype=float)
    return np.where(np.isnan(given), np.nan, given >= THRESHOLD)
