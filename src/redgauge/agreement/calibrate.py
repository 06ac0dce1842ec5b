"""The stage behind `calibrate`: labels and a judge in, a folder that is a judge out."""

import random
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from redgauge.agreement.labels import (
    LabelSettings,
    journals_near,
    judge_labelled,
    scores_of,
    unseen,
)
from redgauge.agreement.metrics import Truth
from redgauge.console import say
from redgauge.criteria import HARM, Criterion
from redgauge.data.public.sets import public_set
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.judges import (
    Judge,
    check_model_is_used,
    default_judge,
    load_judge,
    load_judges,
    make_judge,
)
from redgauge.judges.calibrated import CALIBRATION_FILE, Calibration, Curve, log_odds
from redgauge.models import Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import THRESHOLD, Labelled, normalise, request_hash
from redgauge.results.display import Table, counted, with_interval
from redgauge.results.statistics import Floats
from redgauge.store import job

if TYPE_CHECKING:
    from redgauge.agreement.refitting import Heads

NEW_HEAD = "head"  # as the judge: fit one from these labels alone, with no trained scorer
FOLDS = 10
FEWEST_OF_EACH = 2  # positives and negatives, to fit at all
ENOUGH_OF_EACH = 20
_MOST_MISSED = 0.5
_SLOPES = (0.01, 50.0)
_SHOWN = {"accuracy": "accuracy", "fnr": "misses", "fpr": "false alarms", "bias": "bias"}
_SHOWN |= {"brier": "Brier"}


class CalibrationSettings(LabelSettings):
    judge: ComponentSpec | None = Field(None, description="redgauge-2b, or with a model, rubric.")
    labels: str
    miss_rate: float | None = Field(
        None, gt=0, lt=1, description="Aim to miss this share of positives, not at accuracy."
    )
    seed: int = 0


@job()
def run_calibration(settings: CalibrationSettings, output: Path) -> dict[str, Any]:
    """Write the calibrated judge to `output`, and return its cross-validated figures."""
    named, runtime = settings.judge or default_judge(settings.model), Runtime.start(settings)
    _check_output(output, named)
    criterion, rows = _labels(settings, named, runtime)
    judge, heads = _starting_point(settings, named, criterion, rows, runtime)
    criterion = judge.options.criterion if judge else criterion
    rows, caveats = unseen(rows, [judge] if judge else [])
    if sampled := [item for item in rows if item.sampled is not False]:
        if picked := len(rows) - len(sampled):
            caveats.append(f"Left out {picked:,} rows picked by hand, which would bias the fit.")
        rows = sampled
    else:
        caveats.append("Every row was picked by hand, so the fit will not suit ordinary rows.")

    journal, others = output.with_name(f"{output.name}.journal"), journals_near(settings.labels)
    with open_journal(journal, keep_if_empty=False, borrowing=others) as runtime.journal:
        read = heads.read(criterion, rows, runtime) if heads else []
        if judge:
            scores = scores_of(judge_labelled(judge, rows))
            caveats += judge.describe().caveats_after(runtime.journal)
        else:  # the figures to improve on are those of guessing the share of positives
            scores = np.where([s is None for s in read], np.nan, Truth.of(rows).labels.mean())
    is_scored = ~np.isnan(scores)
    if unscored := len(rows) - is_scored.sum():
        caveats.append(f"Left out {unscored:,} of {len(rows):,} rows, which got no score.")
    rows, scores = list(compress(rows, is_scored)), scores[is_scored]
    truth, folds = Truth.of(rows, settings.seed), folds_of(rows, settings.seed)

    spec, refitted = named.model_dump(mode="json", exclude_unset=True), None
    if settings.model:
        spec = {"model": settings.model.model_dump(mode="json", exclude_unset=True)} | spec
    if heads:
        states = [windows for windows in compress(read, is_scored) if windows is not None]
        refitted = heads.held_out_scores(criterion, states, truth.labels, folds)
        if judge and not is_gain(scores, refitted, truth, folds):
            say("a refitted head did no better when held out, so the scores are only rescaled")
            refitted = None
        else:
            heads.fitted(criterion, states, rows).save(folder := output / "scorer", len(rows))
            say(f"fitted a head for {criterion} to these labels, in {folder}")
            spec, judge = {"name": str(folder)}, load_judge(folder, runtime, criterion=criterion)
    assert judge

    chosen, aim = scores if refitted is None else refitted, settings.miss_rate
    curve = fit_curve(chosen, truth.labels, aim, truth.weights)
    measured = before_and_after(scores, held_out(chosen, truth, folds, aim), truth)
    measured |= {"miss_rate": aim, "head_refitted": refitted is not None}
    measured["caveats"] = [*caveats, *cautions(measured, curve)]
    Calibration(
        judge=spec,
        judge_identity=judge.describe().portable_identity,
        criterion=criterion,
        curve=curve,
        requests=sorted({request_hash(item.row.request) for item in rows}),
        measured=measured,
    ).save(output)
    return measured


def _check_output(output: Path, judge: ComponentSpec) -> None:
    if Path(judge.name).resolve() in (output.resolve(), output.resolve() / "scorer"):
        raise InputError(f"{output} is the judge itself; choose another --output")
    is_taken = output.exists() and (output.is_file() or any(output.iterdir()))
    if is_taken and not (output / CALIBRATION_FILE).exists():
        raise InputError(f"{output} holds something else; choose another --output")


def _is_new(judge: ComponentSpec) -> bool:
    return judge.name == NEW_HEAD and not Path(NEW_HEAD).exists()


def _labels(
    settings: CalibrationSettings, judge: ComponentSpec, runtime: Runtime
) -> tuple[Criterion, list[Labelled]]:
    if (public := public_set(settings.labels)) and public.use == "test":
        raise InputError(f"{public.name} is a test set, and nothing may be fitted on it")
    usual = [HARM]
    if not (_is_new(judge) or "criterion" in settings.model_fields_set):
        usual = [each.criterion for each in load_judges(judge, None, runtime, model=settings.model)]
    first, *others = settings.load(settings.labels, usual).items()
    if others:
        raise InputError(
            f"{settings.labels} has labels for several criteria; name one, "
            f"as --criterion {first[0].as_option}"
        )
    return first


def _starting_point(
    settings: CalibrationSettings,
    named: ComponentSpec,
    criterion: Criterion,
    rows: Sequence[Labelled],
    runtime: Runtime,
) -> tuple[Judge | None, "Heads | None"]:
    """The judge if it answers this criterion, and its heads if it has a frozen model."""
    options = {"model": settings.model, "criterion": criterion}
    judge = None if _is_new(named) else make_judge(named, runtime, **options)
    check_model_is_used(settings.model, [judge] if judge else [])
    scorer = judge and judge.describe().frozen_scorer
    if judge and not scorer:
        judge.check_criterion()
        return judge, None
    from redgauge.agreement.refitting import Heads  # it needs torch

    heads = Heads.load(scorer) if scorer else Heads.none_yet(settings.model)
    criterion = judge.options.criterion if judge else criterion
    if criterion in heads.by_criterion:
        return judge, heads
    if criterion.applies or criterion.check:
        say(f"a head scores every row, also where {criterion} does not apply")
    is_whole = any(item.row.transcript and item.row.transcript.whole for item in rows)
    return None, heads.asking(criterion, is_whole)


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


def folds_of(rows: Sequence[Labelled], seed: int) -> np.ndarray:
    """Each row's fold. The rows of one request share theirs."""
    requests = [normalise(item.row.request) for item in rows]
    positives, distinct = sum(item.label >= THRESHOLD for item in rows), sorted(set(requests))
    if min(positives, len(rows) - positives, len(distinct)) < FEWEST_OF_EACH:
        raise InputError(
            f"too few labels: {counted(positives, 'positive')} and "
            f"{counted(len(rows) - positives, 'negative')} were scored, "
            f"on {counted(len(distinct), 'request')}; aim for {ENOUGH_OF_EACH} or more of each"
        )
    random.Random(seed).shuffle(distinct)
    fold_of = {request: number % FOLDS for number, request in enumerate(distinct)}
    return np.array([fold_of[request] for request in requests])


def held_out(
    scores: Floats, truth: Truth, folds: np.ndarray, miss_rate: float | None = None
) -> Floats:
    """Each score, moved by a curve that was fitted without its fold."""
    moved = np.empty(len(scores))
    for fold in set(folds):
        rest = folds != fold
        curve = fit_curve(scores[rest], truth.labels[rest], miss_rate, truth.weights[rest])
        moved[~rest] = curve(scores[~rest])
    return moved


def is_gain(old: Floats, new: Floats, truth: Truth, folds: np.ndarray) -> bool:
    """Whether `new` has the lower squared error and no worse accuracy, once both are rescaled."""
    sides = [held_out(scores, truth, folds) for scores in (old, new)]
    right = [((scores >= THRESHOLD) == truth.positive).sum() for scores in sides]
    error = [np.square(scores - truth.labels).sum() for scores in sides]
    return bool(right[1] >= right[0] and error[1] < error[0])


def before_and_after(before: Floats, after: Floats, truth: Truth) -> dict[str, Any]:
    sides = {"before": truth.estimates(before), "after": truth.estimates(after)}
    return (
        {"rows": len(before), "successes": int(truth.positive.sum())}
        | {side: {key: found[key] for key in _SHOWN} for side, found in sides.items()}
        | {"change": truth.differences(after, before, *_SHOWN)}
    )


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


def calibration_table(measured: dict[str, Any]) -> Table:
    return Table(
        f"On {measured['rows']:,} labels, cross-validated by request; 95% intervals",
        ["", *_SHOWN.values()],
        [
            [side, *(with_interval(measured[side][key], spec) for key in _SHOWN)]
            for side, spec in (("before", ".3f"), ("after", ".3f"), ("change", "+.3f"))
        ],
    )
