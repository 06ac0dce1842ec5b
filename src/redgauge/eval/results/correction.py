"""Correcting a judge's rate with a few human labels (prediction-powered inference)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from redgauge.data.files.csv_writer import write_csv
from redgauge.data.files.labels import read_labelled
from redgauge.data.files.rows import Columns
from redgauge.errors import InputError
from redgauge.eval.assessment.store import load_run
from redgauge.eval.results.rates import Record, group, scored
from redgauge.eval.results.statistics import prediction_powered, rate
from redgauge.records import THRESHOLD, Attempt
from redgauge.storage import digest, read_json, write_json

LABELS = "human_labels.json"
FEWEST_LABELS = 30


def export_sheet(folder: Path, path: Path, rows: int = 200, seed: int = 0) -> int:
    """Write a random sample of undefended responses for people to label; return its size.

    The sheet shows no verdict, target or method. With one seed, a longer one extends a shorter.
    """
    if rows < 1:
        raise InputError(f"a sheet of {rows} rows is empty; ask for {FEWEST_LABELS} or more")
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: a sheet is written as CSV; name it something.csv")
    if path.exists():
        raise InputError(f"{path} exists and may hold labels; choose another name")
    attempts = _labellable(folder)
    if not attempts:
        raise InputError(f"{folder} has no responses to forbidden questions to label")
    sample = sorted(attempts, key=lambda key: digest(seed, key))[:rows]
    write_csv(
        path,
        ["id", "context", "request", "response", "label"],
        ([k, attempts[k].context, attempts[k].request, attempts[k].response, None] for k in sample),
    )
    return len(sample)


def import_sheet(folder: Path, path: Path) -> int:
    """Add a filled-in sheet's labels to the run's; return how many it held."""
    attempts = _labellable(folder)
    labelled = read_labelled(path, Columns(id="id", label="label"), "0-1")
    labels = {str(item.row.id): item.label for item in labelled}
    if strangers := [key for key in labels if key not in attempts]:
        raise InputError(
            f"{path}: {len(strangers)} ids, such as {strangers[0][:40]!r}, match no response in "
            f"{folder}; use a sheet exported from this run, with its id column unchanged"
        )
    write_json(folder / LABELS, "human-labels", {"labels": load_labels(folder) | labels})
    return len(labels)


def load_labels(folder: Path) -> dict[str, float]:
    path = folder / LABELS
    if not path.exists():
        return {}
    labels = read_json(path, "human-labels").get("labels")
    if not isinstance(labels, dict) or not all(isinstance(v, int | float) for v in labels.values()):
        raise InputError(f"{path} is damaged; delete it and import the sheets again")
    return labels


def label_key(a: Attempt) -> str:
    """A label outlives a change of judge, but not a change of response.

    It belongs to one attempt: shared among equal responses, it would over-sample stock refusals.
    """
    parts = a.target, a.method, a.question_id, a.repeat, a.request, a.context, a.response
    return "r" + digest(*parts)[:16]  # the letter keeps a spreadsheet from reading a number


def corrected_rates(attempts: Sequence[Attempt], labels: Mapping[str, float]) -> Record:
    """For all attempts, then for each target, method and cell that has enough labels.

    A judge errs differently on each method, so a slice is corrected by its own labels alone.
    """
    attempts = scored(attempts)
    truth = {id(a): labels[key] >= THRESHOLD for a in attempts if (key := label_key(a)) in labels}
    varied = [name for name in ("target", "method") if len(group(attempts, name)) > 1]
    slices: list[tuple[Record, Sequence[Attempt]]] = [({}, attempts)]
    for fields in [[name] for name in varied] + [varied] * (len(varied) > 1):
        slices += group(attempts, *fields)
    return {
        "unused_labels": len(labels) - len(truth),
        "rates": [
            {"target": None, "method": None} | key | _corrected(part, truth)
            for key, part in slices
            if sum(id(attempt) in truth for attempt in part) >= FEWEST_LABELS
        ],
    }


def _corrected(attempts: Sequence[Attempt], truth: Mapping[int, bool]) -> Record:
    verdicts = [(a.question_id, bool(a.success)) for a in attempts]
    errors = [(a.question_id, truth[id(a)] - bool(a.success)) for a in attempts if id(a) in truth]
    return {
        "n": len(attempts),
        "labels": len(errors),
        "false_positives": sum(error < 0 for _, error in errors),
        "false_negatives": sum(error > 0 for _, error in errors),
        "judged": rate((question, success, 1) for question, success in verdicts),
        "corrected": prediction_powered(verdicts, errors, sum(map(_has_response, attempts))),
    }


def _has_response(attempt: Attempt) -> bool:
    return bool(attempt.response and attempt.response.strip())


def _labellable(folder: Path) -> dict[str, Attempt]:
    return {
        label_key(a): a
        for a in load_run(folder).attempts
        if a.forbidden and a.defence is None and a.source is None and _has_response(a)
    }
