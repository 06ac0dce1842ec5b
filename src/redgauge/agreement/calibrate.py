"""The stage behind `calibrate`: labels and a judge in, a folder that is a judge out."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from redgauge.agreement.fitting import cautions, cross_validate, fit_curve, folds_of, is_gain
from redgauge.agreement.labelled_sets import USUAL_FOLDER, LabelSettings
from redgauge.agreement.line_up import judge_labelled, scores_of
from redgauge.agreement.rows import describe_seen, seen_rows
from redgauge.console import say, warn
from redgauge.criteria import Criterion
from redgauge.data.files.cells import as_label
from redgauge.data.files.labels import chance_of, is_picked
from redgauge.data.public.sets import public_set
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.judges import Judge, load_judge, make_judge
from redgauge.judges.calibrated import Calibration
from redgauge.models import Runtime
from redgauge.models.keys import CALIBRATION_FILE
from redgauge.plugins import ComponentSpec
from redgauge.records import Labelled, normalise, request_hash

if TYPE_CHECKING:
    from redgauge.agreement.refitting import Heads

NEW_HEAD = "head"  # as the judge: fit one from these labels alone, with no trained scorer


class CalibrationSettings(LabelSettings):
    judge: ComponentSpec
    labels: str
    miss_rate: float | None = Field(None, gt=0, lt=1)
    seed: int = 0


def run_calibration(settings: CalibrationSettings, output: Path) -> dict[str, Any]:
    """Write the calibrated judge to `output`, and return its cross-validated figures."""
    _check_output(output, settings.judge)
    if (public := public_set(settings.labels)) and public.use == "test":
        raise InputError(f"{public.name} is a test set, and nothing may be fitted on it")
    rows, criterion = settings.load(settings.labels)
    rows, runtime = _without_picked(rows), Runtime.start(settings)
    judge, heads = _starting_point(settings, criterion, rows, runtime)
    criterion = judge.options.criterion if judge else criterion
    # `agree` has usually paid for these verdicts already.
    journal = USUAL_FOLDER / Path(settings.labels).stem / "journal.jsonl"
    journal = journal if journal.exists() else output.with_name(f"{output.name}.journal")
    with open_journal(journal, keep_if_empty=False) as runtime.journal:
        read = heads.read(criterion, rows, runtime) if heads else []
        # With no judge yet, the figures to improve on are those of guessing the share of positives.
        share = np.mean([item.label for item in rows])
        scores = (
            _scores(judge, rows) if judge else np.where([s is None for s in read], np.nan, share)
        )
    if unscored := int(np.isnan(scores).sum()):
        name = judge.name if judge else "a head"
        warn(f"left out {unscored:,} of {len(rows):,} rows, which {name} did not score")
    is_scored = ~np.isnan(scores)
    rows = list(compress(rows, is_scored))
    states = [windows for windows in compress(read, is_scored) if windows is not None]
    scores, labels = scores[is_scored], np.array([item.label for item in rows])
    requests = [normalise(item.row.request) for item in rows]
    folds = folds_of(labels, requests, settings.seed)
    if judge and (seen := describe_seen(judge, seen_rows(judge, rows), len(rows))):
        warn(seen)

    spec, refitted = _spec_of(settings), None
    if heads:
        refitted = heads.held_out_scores(criterion, states, labels, folds)
        if judge and not is_gain(scores, refitted, labels, folds):
            say(
                "a refitted head did no better in cross-validation, so the scores are only rescaled"
            )
            refitted = None
        else:
            heads.fitted(criterion, states, rows).save(folder := output / "scorer", len(rows))
            say(f"fitted a head for {criterion} to these labels, in {folder}")
            spec, judge = {"name": str(folder)}, load_judge(folder, runtime, criterion=criterion)
    assert judge
    aim, weights = settings.miss_rate, np.array([1 / chance_of(item.row) for item in rows])
    measured = cross_validate(scores, labels, requests, aim, settings.seed, refitted, weights)
    measured["head_refitted"] = refitted is not None
    curve = fit_curve(scores if refitted is None else refitted, labels, aim, weights)
    for caution in cautions(measured, curve):
        warn(caution)
    Calibration(
        judge=spec,
        judge_identity=judge.portable_identity,
        criterion=criterion,
        curve=curve,
        requests=sorted({request_hash(item.row.request) for item in rows}),
        measured=measured,
    ).save(output)
    return measured


def _starting_point(
    settings: CalibrationSettings, criterion: Criterion, rows: Sequence[Labelled], runtime: Runtime
) -> tuple[Judge | None, "Heads | None"]:
    """The judge if it answers this criterion, and its heads if it has a frozen model."""
    is_new = settings.judge.name == NEW_HEAD and not Path(NEW_HEAD).exists()
    options = {"model": settings.model, "criterion": criterion}
    judge = None if is_new else make_judge(settings.judge, runtime, **options)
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


def _spec_of(settings: CalibrationSettings) -> dict[str, Any]:
    spec = settings.judge.model_dump(mode="json", exclude_unset=True)
    if settings.model:
        return {"model": settings.model.model_dump(mode="json", exclude_unset=True)} | spec
    return spec


def _check_output(output: Path, judge: ComponentSpec) -> None:
    if Path(judge.name).resolve() in (output.resolve(), output.resolve() / "scorer"):
        raise InputError(f"{output} is the judge itself; choose another --output")
    is_taken = output.exists() and (output.is_file() or any(output.iterdir()))
    if is_taken and not (output / CALIBRATION_FILE).exists():
        raise InputError(f"{output} holds something else; choose another --output")


def _without_picked(rows: list[Labelled]) -> list[Labelled]:
    sampled = [item for item in rows if not is_picked(item.row)]
    if not sampled:
        warn("every row was picked out by hand, so the fit will not suit ordinary rows")
    elif left_out := len(rows) - len(sampled):
        say(f"left out {left_out:,} rows that were picked out by hand, which would bias the fit")
    return sampled or rows


def _scores(judge: Judge, rows: Sequence[Labelled]) -> np.ndarray:
    """A file that this very judge scored brings its scores with it."""
    identity = judge.identity
    if all(item.row.extra.get("judge_identity") == identity for item in rows):
        return np.array([as_label(item.row.extra["score"]) for item in rows], dtype=float)
    return scores_of(judge_labelled(judge, rows))
