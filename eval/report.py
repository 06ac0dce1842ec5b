"""Report on an assessment or a scored file: `python eval/report.py PATH` is `redgauge report`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from redgauge.errors import InputError
from redgauge.launch import run_command
from redgauge.results import report
from redgauge.results.comparison import Gate
from redgauge.results.human_labels import may_have_labels
from redgauge.results.outcomes import load
from redgauge.results.rates import Record
from redgauge.results.sheets import LabelsFile, with_labels
from redgauge.results.summary import summarise
from redgauge.store import job, stamp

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
    has_labels = bool(labels or same_meaning) or may_have_labels(folder)
    results = load(folder, by, keys=has_labels)
    if has_labels:
        results = with_labels(results, labels, same_meaning)
    summary = summarise(results, require, gate)
    report.write(results, summary, Path(output or report_folder(folder)), show_responses)
    return stamp("summary", summary)


def print_summary(summary: Record) -> None:
    """The short form of a report, for the end of a command."""
    report.page_of(summary).print()


def report_folder(path: Path) -> Path:
    return path if path.is_dir() else path.with_name(f"{path.stem}-report")


if __name__ == "__main__":
    run_command("report")
