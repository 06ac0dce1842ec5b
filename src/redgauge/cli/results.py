"""`report`, `compare` and `sheet`, and the rates and the gate with which other commands end."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import say, warn
from redgauge.errors import GateFailed, InputError

if TYPE_CHECKING:
    from redgauge.results.gate import Gate

_MOST_NAMED = 3

Results = Annotated[
    Path, Argument(help="An assessment's folder, or a scored file.", metavar="PATH")
]
By = Annotated[
    list[str] | None,
    Option(
        help="Split the rates by this column or path. COLUMN:day, :week or :month groups times, "
        "in UTC. Repeat it to use several."
    ),
]
Require = Annotated[
    list[str] | None,
    Option(
        help="Exit with 1 unless each group meets this, such as 'rate<=0' or "
        "'CRITERION:rate.high<=0.1'. Unscored rows count against it. Repeat it for several."
    ),
]
Sampled = Annotated[
    bool,
    Option("--sampled", help="The labelled rows were drawn at random, so they correct the rates."),
]
FailOnRegression = Annotated[
    bool,
    Option(
        "--fail-on-regression",
        help="Exit with 1 if a rate got significantly worse, or gaps could hide that.",
    ),
]
MaxIncrease = Annotated[float | None, Option(help="Gate, but allow a change of this much (0–1).")]
AllowMissing = Annotated[
    bool,
    Option("--allow-missing", help="Pass although groups, questions or a rule's cases are gone."),
]
Worse = Annotated[
    Literal["higher", "lower"] | None,
    Option(help="Which way is worse. By default higher, and lower for a file's compliance."),
]


def report(
    folder: Results,
    output: Annotated[Path | None, Option(help="The folder to write to.")] = None,
    by: By = None,
    require: Require = None,
    fail_on_regression: FailOnRegression = False,
    max_increase: MaxIncrease = None,
    allow_missing: AllowMissing = False,
    worse: Worse = None,
    labels: Annotated[
        str | None, Option(help="Human labels by id, in place of the stored ones.")
    ] = None,
    sampled: Sampled = False,
    same_meaning: Annotated[
        list[str] | None,
        Option(help="A reworded rule whose earlier labels still hold.", metavar="RULE"),
    ] = None,
    label_column: o.Column = None,
    label_scale: Annotated[
        Literal["auto", "0-1", "1-5"], Option(help="The labels' scale, if the file leaves it open.")
    ] = "auto",
    label_words: o.LabelWords = None,
    show_responses: o.ShowResponses = False,
) -> None:
    """Write summary.json, report.html, Markdown and CSV for an assessment or a scored file."""
    from redgauge.data.reading import Columns, Reading
    from redgauge.results.sheets import LabelsFile

    if sampled and not labels:
        raise InputError("--sampled is about a file of labels; name it with --labels")
    reading = Reading(label_words=label_words) if label_words else Reading()
    file = labels and LabelsFile(labels, sampled, Columns(label=label_column), label_scale, reading)
    gate = _gate(fail_on_regression, max_increase, allow_missing, worse)
    options = {"by": by or (), "labels": file, "same_meaning": same_meaning or (), "gate": gate}
    _enforce(_report(folder, show_responses, output, require, **options))


def compare(
    folders: Annotated[
        list[Path],
        Argument(
            help="Scored files, assessments, agreements or training runs, oldest first; or one "
            "scored file, with --by COLUMN:day.",
            metavar="PATH...",
        ),
    ],
    by: By = None,
    fail_on_regression: FailOnRegression = False,
    max_increase: MaxIncrease = None,
    allow_missing: AllowMissing = False,
    worse: Worse = None,
    output: Annotated[
        Path | None, Option(help="Also write a page: NAME.html, or a folder to hold one.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what changed between results of one kind, and fail a CI job on a regression."""
    from redgauge.results.report.comparison import comparison_page
    from redgauge.store import atomic_file

    gate = _gate(fail_on_regression, max_increase, allow_missing, worse)
    result = _compared(folders, by or [], gate)
    page = comparison_page(result)
    if output:
        is_folder = output.is_dir() or not (output.suffix or output.exists())
        with atomic_file(output / "comparison.html" if is_folder else output) as file:
            file.write(page.html())
    if as_json:
        o.print_json(result)
    else:
        page.print()
    _enforce(result)


def sheet(
    action: Literal["export", "import"],
    folder: Results,
    file: Annotated[Path, Argument(help="The sheet: CSV going out, any table coming back.")],
    rows: Annotated[int, Option(help="How many responses to export.")] = 200,
    seed: Annotated[int, Option(help="The seed of the sample.")] = 0,
    defence: Annotated[
        str | None, Option(help="Sample the responses behind this wrapper, not the undefended.")
    ] = None,
    criterion: Annotated[
        str | None, Option(help="Sample for this one rule, by its name, and not for all.")
    ] = None,
    sampled: Sampled = False,
) -> None:
    """Have people label a sample of an assessment or a scored file, to correct its rates."""
    from redgauge.results.display import counted
    from redgauge.results.sheets import export_sheet, import_sheet

    if action == "export":
        count = export_sheet(folder, file, rows, seed, defence, criterion)
        say(f"wrote {counted(count, 'row')} to {file}; label them from the top, and skip none")
    else:
        say(f"read {counted(import_sheet(folder, file, sampled), 'label')}")
        _report(folder)


def check_requirements(require: list[str] | None) -> None:
    """Refuse one that cannot be read, before any call is paid for."""
    for text in require or ():
        from redgauge.results.gate import Requirement

        Requirement.parse(text)


def show_rates(scored: Path, require: list[str] | None = None, by: list[str] | None = None) -> None:
    """The end of `score`: the caveats, each criterion's rate, and the gate."""
    from redgauge.results.loading import load
    from redgauge.results.report import page_of
    from redgauge.results.report.lead import rate_lines
    from redgauge.results.summary import summarise

    results = load(scored, by or (), keys=False)
    summary = summarise(results, require or ())
    for table in (table for section in page_of(summary).sections for table in section.printed):
        table.print()
    for cause, count in results.causes.most_common(5):
        warn(f"{count:,} rows are unscored because {cause}")
    for caveat in summary["caveats"]:
        warn(caveat)
    for line in rate_lines(summary):
        say(line)
    _enforce(summary)


def show_report(
    folder: Path, show_responses: bool = False, require: list[str] | None = None
) -> None:
    """The end of `assess`: write the report, print it, and apply the gate."""
    summary = _report(folder, show_responses, require=require)
    statuses = {"ok": summary["attempts"] - summary["unscored"]} | summary["unscored_by_status"]
    o.require_results(statuses, "no attempt was scored")
    _enforce(summary)


def _report(
    path: Path,
    show_responses: bool = False,
    output: Path | None = None,
    require: list[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    from redgauge.eval.report import print_summary, report_folder, write_reports

    options |= {"show_responses": show_responses, "output": output, "require": require or ()}
    print_summary(summary := write_reports(path, **options))
    say(f"the report is {(output or report_folder(path)) / 'report.html'}")
    return summary


def _gate(asked: bool, max_increase: float | None, allow_missing: bool, worse: Any) -> "Gate":
    from redgauge.results.gate import Gate

    return Gate(max_increase or 0, allow_missing, worse, asked or max_increase is not None)


def _compared(paths: list[Path], by: list[str], gate: "Gate") -> dict[str, Any]:
    from redgauge.data.attempts import FACTS
    from redgauge.results.compare import compare as compare_rates

    # Only the other kinds of result are worth the seconds that their packages take to import.
    if len(paths) > 1 and all(path.is_dir() and not (path / FACTS).exists() for path in paths):
        from redgauge.agreement.compare import compare_agreements, is_agreement

        if all(map(is_agreement, paths)):
            return compare_agreements(paths).record(gate)
        from redgauge.training.comparison import compare_training, is_training_run

        if all(map(is_training_run, paths)):
            return compare_training(paths).record(gate)
    return compare_rates(paths, by, gate)


def _enforce(result: dict[str, Any]) -> None:
    if failures := result["failures"]:
        rest = len(failures) - _MOST_NAMED
        raise GateFailed("; ".join(failures[:_MOST_NAMED]) + f"; and {rest:,} more" * (rest > 0))
