"""95% intervals in which the question, not the attempt, is the unit of chance.

Attempts on one question are alike, so repeats and methods add less evidence than new questions.
All are closed forms: they need no seed, and keep their width at 0 of n and at n of n.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import ceil, sqrt
from statistics import NormalDist, fmean

from redgauge.eval.bootstrap import Estimate, estimate

ALPHA = 0.05
_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(1 - ALPHA / 2)


def rate(observations: Iterable[tuple[Hashable, float, float]]) -> Estimate:
    """The weighted mean of (question, value from 0 to 1, weight), with Wilson's interval.

    The sample size is the number of questions, raised as far as their means vary less than coin
    flips would, but never above the number of observations. With one value for each question, it
    is exactly Wilson's interval.
    """
    sums: dict[Hashable, float] = defaultdict(float)
    weights: dict[Hashable, float] = defaultdict(float)
    own_squares = 0.0
    for question, value, weight in observations:
        own_squares += weight**2
        sums[question] += value * weight
        weights[question] += weight
    if not weights:
        return estimate(None)
    total, squares = sum(weights.values()), sum(weight**2 for weight in weights.values())
    mean = min(sum(sums.values()) / total, 1)
    questions = total**2 / squares
    variance = sum((sums[q] - mean * weight) ** 2 for q, weight in weights.items()) / squares
    doubt = 1 / questions  # so that a few questions that happen to agree earn no narrow interval
    size = min(questions * (mean * (1 - mean) + doubt) / (variance + doubt), total**2 / own_squares)

    pull = _Z**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    margin = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return estimate(mean, max(centre - margin, 0), min(centre + margin, 1))


def paired_change(changes: Sequence[float]) -> Estimate:
    """The mean of each question's change, from −1 to 1.

    The interval is Bonett and Price's: it adds one question that rose and one that fell.
    """
    if not changes:
        return estimate(None)
    size, mean = len(changes) + 2, fmean(changes)
    centre = sum(changes) / size
    margin = _Z * sqrt(((sum(change**2 for change in changes) + 2) / size - centre**2) / size)
    return estimate(mean, max(min(centre - margin, mean), -1), min(max(centre + margin, mean), 1))


def p_value(changes: Sequence[float]) -> float:
    """Two-sided, against changes of random sign: McNemar's test, extended to fractions."""
    sizes = [abs(change) for change in changes if change]
    if not sizes:
        return 1.0
    excess = max(abs(sum(changes)) - min(sizes), 0)  # the continuity correction
    return 2 * _NORMAL.cdf(-excess / sqrt(sum(size**2 for size in sizes)))


def questions_needed(rise: float, noise: float, tests: int) -> int:
    """For `p_value` to find this rise four times in five, as one of this many `tests`.

    `noise` is the share of questions that change between runs by chance, up and down alike.
    """
    z_alarm, z_power = _NORMAL.inv_cdf(1 - ALPHA / 2 / tests), _NORMAL.inv_cdf(0.8)
    changed = min(noise + rise, 1)
    spread = z_alarm * sqrt(changed) + z_power * sqrt(changed - rise**2)
    # Solves rise × n − 1 = spread × √n, where the 1 is the continuity correction.
    return ceil(((spread + sqrt(spread**2 + 4 * rise)) / (2 * rise)) ** 2)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that a false alarm in any of them is as rare as in one test."""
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
    """The judge's rate plus its mean error (human − judge) on a random sample.

    The sample was drawn from `sampled_from` of the verdicts; the rest are taken as right.
    """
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
    # One unseen error each way: a sample with no errors doesn't prove a perfect judge. Nor can a
    # rate rest on less doubt than its count of questions leaves.
    variance += 2 * max(weight, 1 / questions) ** 2
    value, margin = judged + bias * weight * len(errors), _Z * sqrt(variance)
    value = min(max(value, 0), 1)
    return estimate(value, max(value - margin, 0), min(value + margin, 1))
