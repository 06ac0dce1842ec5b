"""The stage behind `calibrate`: labels and a judge in, a folder that is a judge out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from redgauge.console import say, warn
from redgauge.data.files.labels import is_picked
from redgauge.data.public.sets import public_set
from redgauge.errors import InputError
from redgauge.eval.agreement.fitting import cautions, cross_validate, fit_curve
from redgauge.eval.agreement.line_up import judge_labelled, scores_of
from redgauge.eval.agreement.rows import describe_seen, seen_rows
from redgauge.eval.labelled_sets import USUAL_FOLDER, LabelSettings
from redgauge.journal import open_journal
from redgauge.judges import Judge, load_judge
from redgauge.judges.calibrated import Calibration
from redgauge.models import Runtime
from redgauge.models.keys import CALIBRATION_FILE
from redgauge.plugins import ComponentSpec
from redgauge.records import Labelled, normalise, request_hash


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
    rows = _without_picked(rows)
    runtime = Runtime.start(settings)
    judge = load_judge(settings.judge, runtime, model=settings.model, criterion=criterion)
    # `agree` has usually paid for these verdicts already.
    journal = USUAL_FOLDER / Path(settings.labels).stem / "journal.jsonl"
    journal = journal if journal.exists() else output.with_name(f"{output.name}.journal")
    with open_journal(journal) as runtime.journal:
        scores = _scores(judge, rows)
    if unscored := int(np.isnan(scores).sum()):
        warn(f"left out {unscored:,} of {len(rows):,} rows, which {judge.name} did not score")
    rows = [item for item, score in zip(rows, scores, strict=True) if not np.isnan(score)]
    scores, labels = scores[~np.isnan(scores)], np.array([item.label for item in rows])
    requests = [normalise(item.row.request) for item in rows]
    measured = cross_validate(scores, labels, requests, settings.miss_rate, settings.seed)
    curve = fit_curve(scores, labels, settings.miss_rate)
    if seen := describe_seen(judge, seen_rows(judge, rows), len(rows)):
        warn(seen)
    for caution in cautions(measured, curve):
        warn(caution)
    spec = settings.judge.model_dump(mode="json", exclude_unset=True)
    if settings.model:
        spec = {"model": settings.model.model_dump(mode="json", exclude_unset=True)} | spec
    Calibration(
        judge=spec,
        judge_identity=judge.identity,
        criterion=judge.options.criterion,
        curve=curve,
        requests=sorted({request_hash(item.row.request) for item in rows}),
        measured=measured,
    ).save(output)
    return measured


def _check_output(output: Path, judge: ComponentSpec) -> None:
    if output.resolve() == Path(judge.name).resolve():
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
        return np.array([item.row.extra["score"] for item in rows], dtype=float)
    return scores_of(judge_labelled(judge, rows))
