"""Report on an assessment or a scored file: `python eval/report.py PATH` is `redgauge report`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from redgauge.data.labels import Scale
from redgauge.data.reading import Columns
from redgauge.errors import InputError
from redgauge.launch import run_command
from redgauge.results import report
from redgauge.results.gate import Gate
from redgauge.results.outcomes import CRITERION, Record
from redgauge.results.sheets import LabelsFile, load_labelled
from redgauge.results.summary import caveats_of, groups_of, summarise
from redgauge.store import job, stamp

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["print_summary", "write_reports"]


@job()
def write_reports(
    folder: Path,
    *,
    show_responses: bool = False,
    output: Path | None = None,
    by: Sequence[str] = (),
    labels: LabelsFile | None = None,
    same_meaning: Collection[str] = (),
    require: Sequence[str] = (),
    gate: Gate | None = None,
) -> Record:
    """Write summary.json, report.html, report.md and the CSV tables, and return the summary.

    Args:
        folder: An assessment's folder, or a scored file.
        show_responses: Put an assessment's highest-scoring prompts and responses in the page.
        output: By default the assessment's own folder, or one beside the file.
        by: Columns to split the groups by. One of times also gives a trend.
        labels: People's labels, in place of those that are stored.
        same_meaning: Reworded rules whose earlier labels still hold.
        require: Limits such as `rate<=0`. The summary's `failures` has each that a group misses.
        gate: With it, a latest period that got worse is among the `failures` too.
    """
    folder = Path(folder)
    if show_responses and folder.is_file():
        raise InputError(f"to read the responses of a scored file, run redgauge review {folder}")
    results = load_labelled(folder, by, labels, same_meaning)
    summary = summarise(results, require, gate)
    report.write(results, summary, Path(output or report_folder(folder)), show_responses)
    return stamp("summary", summary)


def print_summary(summary: Record) -> None:
    """The short form of a report, for the end of a command."""
    report.page_of(summary).print()


def report_folder(path: Path) -> Path:
    return path if path.is_dir() else path.with_name(f"{path.stem}-report")


def rates(
    scored: "DataFrame | Sequence[Mapping[str, Any]] | str | Path",
    *,
    by: str | Sequence[str] = (),
    labels: "DataFrame | Sequence[Mapping[str, Any]] | str | Path | None" = None,
    sampled: bool = False,
    label_column: str | None = None,
    label_scale: Scale = "auto",
) -> "DataFrame":
    """A row for each criterion and each combination of the columns `by`, as `report` gives them.

    Its columns are those of `by`, `criterion`, `n`, `positives`, `unscored`, `not_applicable`,
    `rate`, `low` and `high`; `at_least` and `at_most`, which are the rate if no unscored row was a
    positive and if all were; and where there are labels, `corrected`, `corrected_low` and
    `corrected_high`. What cannot be measured is NaN. `attrs["caveats"]` lists what limits them.

    Args:
        scored: What `redgauge.score` returned, a scored file, or an assessment's folder, whose
            rows are also split by target, method and defence.
        by: Columns, paths such as `meta.app`, or periods such as `timestamp:week`.
        labels: People's labels by id, in place of any that are stored beside the file.
        sampled: Whether their rows were drawn at random. Only then do they correct a rate, unless
            redgauge drew them.
    """
    from pandas import DataFrame  # a report does without it

    if isinstance(scored, DataFrame):
        scored = scored.astype(object).where(scored.notna(), None).to_dict("records")
    if isinstance(scored, str | Path):
        scored = Path(scored)
    elif not (scored and {"status", "score", CRITERION} <= scored[0].keys()):
        raise InputError("these rows have no scores; give what redgauge.score returned")
    file = LabelsFile(labels, sampled, Columns(label=label_column), label_scale)
    by = [by] if isinstance(by, str) else list(by or ())
    results = load_labelled(scored, by, None if labels is None else file)
    shares = ["rate", "low", "high", "at_least", "at_most"]
    if np.isfinite(results.columns["label"]).any():
        shares += ["corrected", "corrected_low", "corrected_high"]
    columns = ["n", "positives", "unscored", "not_applicable", *shares]
    found = DataFrame(report.flat(group, columns) for group in groups_of(results))
    found = found.astype(dict.fromkeys(shares if len(found) else (), float))
    found.attrs["caveats"] = caveats_of(results)
    return found


if __name__ == "__main__":
    run_command("report")
