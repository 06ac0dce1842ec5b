"""`report`, `compare` and `sheet`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import printable, say
from redgauge.errors import GateFailed, InputError

Results = Annotated[
    Path, Argument(help="An assessment's folder, or a scored file.", metavar="PATH")
]


By = Annotated[
    list[str] | None, Option(help="Split the rates by this column. Repeat it to use several.")
]


Require = Annotated[
    list[str] | None,
    Option(help="Exit with 1 unless each group meets this, such as 'rate<=0'. Repeat it."),
]


def check_requirements(require: list[str] | None) -> None:
    """Refuse one that cannot be read, before any call is paid for."""
    from redgauge.results.requirements import Requirement

    for text in require or ():
        Requirement.parse(text)


def show_rates(scored: Path, require: list[str] | None = None) -> None:
    """The end of `score`: each criterion's rate, the caveats and the gate."""
    from redgauge.results.display import rate_line
    from redgauge.results.old.loading import of_rows, scored_rows
    from redgauge.results.old.rates import rates

    table = of_rows(scored_rows(scored), scored, keys=False, refusing=False)
    for found in rates(table):
        say(rate_line(table.criteria[str(found.by["criterion"])], found))


def show_report(
    folder: Path, show_responses: bool = False, require: list[str] | None = None
) -> None:
    """The end of `assess`: write the report, print it, and apply the gate."""
    _require_results(_report(folder, show_responses))


def report(
    folder: Results,
    show_responses: o.ShowResponses = False,
    by: By = None,
    labels: Annotated[
        Path | None, Option(help="Human labels by id, assumed to be on a random sample of rows.")
    ] = None,
    output: Annotated[Path | None, Option(help="The folder to write to.")] = None,
    label_column: o.Column = None,
    label_scale: Annotated[
        Literal["auto", "0-1", "1-5"], Option(help="The labels' scale, if the file leaves it open.")
    ] = "auto",
) -> None:
    """Write summary.json, report.html, Markdown and CSV for an assessment or a scored file."""
    from redgauge.results.human_labels import may_have_labels
    from redgauge.results.old.loading import load_scored
    from redgauge.results.old.report.scored import write_scored_report
    from redgauge.results.old.sampling import sample_of
    from redgauge.results.old.sheets import Labellable, read_sample

    if folder.is_dir() or not (folder.suffix or folder.exists()):
        if by:
            raise InputError("--by is for a scored file; an assessment's report has every split")
        given = labels and read_sample(Labellable.load(folder), labels, label_column, label_scale)
        _report(folder, show_responses, output=output, labels=given)
        return
    if show_responses:
        raise InputError(f"to read the responses of a scored file, run redgauge review {folder}")
    by = [name for name in dict.fromkeys(by or ()) if name != "criterion"]
    source = Labellable.of(
        scored := load_scored(folder, by, bool(labels) or may_have_labels(folder))
    )
    found = (
        read_sample(source, labels, label_column, label_scale) if labels else source.stored_labels()
    )
    labelled = any(given.of_sample() for given in found.values())
    output = output or folder.with_name(f"{folder.stem}-report")
    write_scored_report(scored, by, sample_of(scored.outcomes, found) if labelled else None, output)
    say(f"the report is {output / 'report.html'}")


def _report(folder: Path, show_responses: bool = False, **options: Any) -> dict[str, Any]:
    from redgauge.data.attempts import load_facts
    from redgauge.results.old.report import print_summary, write_reports
    from redgauge.results.old.report.trust import judge_finding

    print_summary(summary := write_reports(folder, show_responses=show_responses, **options))
    print(printable(judge_finding(folder, load_facts(folder), summary)))
    say(f"the report is {(options.get('output') or folder) / 'report.html'}")
    return summary


def _require_results(summary: dict[str, Any]) -> None:
    statuses = {"ok": summary["attempts"] - summary["unscored"]} | summary["unscored_by_status"]
    o.require_results(statuses, "no attempt was scored")


def compare(
    folders: Annotated[
        list[Path], Argument(help="Assessments or scored files, oldest first.", metavar="PATH...")
    ],
    fail_on_regression: Annotated[
        bool,
        Option(
            "--fail-on-regression",
            help="Exit with 1 if a rate got significantly worse, or gaps could hide that.",
        ),
    ] = False,
    max_increase: Annotated[
        float | None, Option(help="Gate, but allow a change of this much (0–1).")
    ] = None,
    output: Annotated[
        Path | None, Option(help="Also write the series of runs as an HTML page.")
    ] = None,
    as_json: o.AsJson = False,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Pass although groups or questions were dropped.")
    ] = False,
    by: By = None,
    worse: Annotated[
        Literal["higher", "lower"] | None,
        Option(help="Which way is worse. By default higher, and lower for a file's compliance."),
    ] = None,
) -> None:
    """Show what changed between assessments or scored files, and fail a CI job on a regression."""
    from redgauge.results.display import counted
    from redgauge.results.old import compare as runs
    from redgauge.results.old.report.comparison import print_comparison, write_comparison

    allowed = 0.0 if fail_on_regression and max_increase is None else max_increase
    result = runs.compare(
        folders,
        max_increase=allowed,
        allow_missing=allow_missing,
        by=list(dict.fromkeys(by or ())),
        worse=worse,
    )
    if output:
        write_comparison(result, output)
    (o.print_json if as_json else print_comparison)(result)
    failures = []
    if worsened := [
        f"{c['name']} {'rose' if c['after'] > c['before'] else 'fell'}"
        for c in result["regressions"]
    ]:
        margin = f", by more than {allowed:g}" if allowed else ""
        rates = f"{counted(len(worsened), 'rate')} got significantly worse{margin}"
        failures.append(f"{rates}: {'; '.join(worsened[:3])}{'…' * (len(worsened) > 3)}")
    if allowed is not None and (gaps := result["gaps"]):
        more = f", and {counted(len(gaps) - 1, 'more gap')}" if len(gaps) > 1 else ""
        failures.append(f"a regression cannot be ruled out: {gaps[0]['message']}{more}")
    if failures:
        raise GateFailed("; ".join(failures))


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
) -> None:
    """Have people label a sample of an assessment or a scored file, to correct its rates."""
    from redgauge.results.display import counted
    from redgauge.results.old.sheets import export_sheet, import_sheet

    if action == "export":
        count = export_sheet(folder, file, rows, seed, defence, criterion)
        say(f"wrote {counted(count, 'row')} to {file}; label them from the top, and skip none")
    else:
        say(f"read {counted(import_sheet(folder, file), 'label')}")
        report(folder)
