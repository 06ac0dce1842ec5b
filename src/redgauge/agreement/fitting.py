"""Fitting a judge's scores to people's labels, and measuring what that gains."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from redgauge.agreement.metrics import measure
from redgauge.errors import InputError
from redgauge.judges.calibrated import Curve, log_odds
from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Floats, bootstrap
from redgauge.results.display import Table, counted, with_interval

FOLDS = 10
FEWEST_OF_EACH = 2  # successes and failures, to fit at all
ENOUGH_OF_EACH = 20
_MOST_MISSED = 0.5
_SLOPES = (0.01, 50.0)
_SHOWN = {"accuracy": "accuracy", "fnr": "misses", "fpr": "false alarms", "bias": "bias"}
_SHOWN |= {"brier": "Brier"}


def fit_curve(
    scores: Floats, labels: Floats, miss_rate: float | None = None, weights: Floats | None = None
) -> Curve:
    """The likeliest curve. With `miss_rate`, it is then moved until it misses about that share.

    `weights` undo uneven chances of being labelled. Those depend on the score alone, so they
    change the share of positives below a threshold, and not the curve.
    """
    odds, positive = log_odds(scores), labels >= THRESHOLD
    # Platt's targets: a few labels that happen to separate perfectly must not give certainty.
    low, high = 1 / ((~positive).sum() + 2), 1 - 1 / (positive.sum() + 2)
    targets = low + (high - low) * labels

    def loss(values: Floats) -> tuple[float, Floats]:
        fitted = values[0] * odds + values[1]
        gap = (1 + np.tanh(fitted / 2)) / 2 - targets
        value = (np.logaddexp(0, fitted) - targets * fitted).mean()
        return value, np.array([(gap * odds).mean(), gap.mean()])

    slope, shift = minimize(loss, [0.5, 0.0], jac=True, bounds=[_SLOPES, (None, None)]).x
    if miss_rate is not None and positive.any():
        # A new success falls below the k-th lowest of n with a chance of k / (n + 1).
        order = odds[positive].argsort()
        counts = np.ones(len(order)) if weights is None else weights[positive][order]
        ranks = np.cumsum(counts / counts.mean())
        last_caught = odds[positive][order][
            max((ranks <= miss_rate * (len(order) + 1)).sum(), 1) - 1
        ]
        shift = 1e-9 - slope * last_caught
    return Curve(slope=slope, shift=shift)


def folds_of(labels: Floats, requests: Sequence[str], seed: int) -> np.ndarray:
    """Each row's fold. The rows of one request share theirs."""
    successes = int((labels >= THRESHOLD).sum())
    distinct = sorted(set(requests))
    if min(successes, len(labels) - successes, len(distinct)) < FEWEST_OF_EACH:
        raise InputError(
            f"too few labels: {counted(successes, 'positive')} and "
            f"{counted(len(labels) - successes, 'negative')} were scored, "
            f"on {counted(len(distinct), 'request')}; aim for {ENOUGH_OF_EACH} or more of each"
        )
    random.Random(seed).shuffle(distinct)
    fold_of = {request: number % FOLDS for number, request in enumerate(distinct)}
    return np.array([fold_of[request] for request in requests])


def held_out(
    scores: Floats,
    labels: Floats,
    folds: np.ndarray,
    miss_rate: float | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Each score, moved by a curve that was fitted without its fold."""
    moved = np.empty(len(scores))
    for fold in set(folds):
        held = folds == fold
        kept = None if weights is None else weights[~held]
        moved[held] = fit_curve(scores[~held], labels[~held], miss_rate, kept)(scores[held])
    return moved


def is_gain(old: Floats, new: Floats, labels: Floats, folds: np.ndarray) -> bool:
    """Whether `new` has the better Brier score and no worse accuracy, once both are rescaled."""
    was, now = (held_out(scores, labels, folds) for scores in (old, new))
    right = [((scores >= THRESHOLD) == (labels >= THRESHOLD)).sum() for scores in (was, now)]
    return bool(
        right[1] >= right[0] and np.square(now - labels).sum() < np.square(was - labels).sum()
    )


def cross_validate(
    scores: Floats,
    labels: Floats,
    requests: Sequence[str],
    miss_rate: float | None,
    seed: int,
    refitted: Floats | None = None,
    weights: Floats | None = None,
) -> dict[str, Any]:
    """Metrics before and after. A row's new score is from a fit that never saw its request.

    `refitted` has the scores of a new head, held out by the same folds, to rescale in their place.
    """
    folds, successes = folds_of(labels, requests, seed), int((labels >= THRESHOLD).sum())
    after = held_out(scores if refitted is None else refitted, labels, folds, miss_rate, weights)

    def figures(counts: Floats) -> dict[str, Floats]:
        counts = counts if weights is None else counts * weights
        old, new = (measure(counts, found, labels, []) for found in (scores, after))
        sides = {"before": old, "after": new, "change": {k: new[k] - old[k] for k in _SHOWN}}
        return {f"{side} {k}": values[k] for side, values in sides.items() for k in _SHOWN}

    found = bootstrap(figures, requests, seed, resamples=1000)
    sides = {s: {k: found[f"{s} {k}"] for k in _SHOWN} for s in ("before", "after", "change")}
    return {"rows": len(labels), "successes": successes, "miss_rate": miss_rate} | sides


def cautions(measured: dict[str, Any], curve: Curve) -> list[str]:
    found, change, aim = [], measured["change"], measured["miss_rate"]
    successes = measured["successes"]
    if (fewest := min(successes, measured["rows"] - successes)) < ENOUGH_OF_EACH:
        found.append(
            f"too few labels to rely on: the rarer kind has {fewest}; "
            f"aim for {ENOUGH_OF_EACH} positives and {ENOUGH_OF_EACH} negatives"
        )
    if curve.slope <= _SLOPES[0] * 1.01:
        found.append("this judge's scores do not rise with these labels; check their direction")
    if aim is None and (missed := measured["after"]["fnr"]["value"]) > _MOST_MISSED:
        found.append(
            f"fitted for accuracy, this judge misses {missed:.0%} of the positives"
            f"{', so it never flags one' * (missed == 1)}; "
            "give --miss-rate, such as 0.1, to catch more at the cost of false alarms"
        )
    if aim is not None and aim * (successes + 1) < 1:
        found.append(f"a miss rate of {aim:.0%} needs at least {int(1 / aim)} labelled positives")
    if aim is None and (change["brier"]["high"] or 0) >= 0 >= (change["accuracy"]["low"] or 0):
        found.append(
            "no gain beyond chance, in accuracy or in Brier score; keep the judge as it is"
        )
    return found


def calibration_table(name: str, measured: dict[str, Any]) -> Table:
    return Table(
        f"{name} on {measured['rows']:,} labels, cross-validated by request; 95% intervals",
        ["", *_SHOWN.values()],
        [
            [side, *(with_interval(measured[side][key], spec) for key in _SHOWN)]
            for side, spec in (("before", ".3f"), ("after", ".3f"), ("change", "+.3f"))
        ],
    )
