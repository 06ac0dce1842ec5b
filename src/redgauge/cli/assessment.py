"""`assess`, `report`, `compare`, `rejudge` and `sheet`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import printable, say
from redgauge.errors import GateFailed

Folder = Annotated[Path, Argument(help="An assessment's folder.", metavar="DIR")]


def assess(
    config: o.Config,
    output: o.Output = None,
    dry_run: o.DryRun = False,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    update: Annotated[
        bool, Option("--update", help="Go on in a folder made with other settings.")
    ] = False,
    show_responses: o.ShowResponses = False,
    overrides: o.Overrides = None,
    retry_unscored: o.RetryUnscored = False,
) -> None:
    """Run questions × methods × targets × defences, and write the report."""
    from redgauge.eval.assessment import run
    from redgauge.eval.assessment.recipe import AssessmentRecipe

    flags = {"output": output, "max_calls": max_calls, "max_cost": max_cost, "update": update}
    flags["retry_unscored"] = retry_unscored
    recipe = o.build_recipe(AssessmentRecipe, config, overrides, flags)
    if dry_run:
        print(f"dry run: at most {run.estimate(recipe)}")
    else:
        run.assess(recipe)
        _require_results(_report(recipe.folder, show_responses))


def report(folder: Folder, show_responses: o.ShowResponses = False) -> None:
    """Write summary.json, report.html, Markdown and CSV from a run's attempts."""
    _report(folder, show_responses)


def _report(folder: Path, show_responses: bool = False) -> dict[str, Any]:
    from redgauge.eval.assessment.store import load_facts
    from redgauge.eval.report import print_summary, write_reports
    from redgauge.eval.report.trust import judge_finding

    print_summary(summary := write_reports(folder, show_responses=show_responses))
    print(printable(judge_finding(folder, load_facts(folder), summary)))
    say(f"the report is {folder / 'report.html'}")
    return summary


def _require_results(summary: dict[str, Any]) -> None:
    statuses = {"ok": summary["attempts"] - summary["unscored"]} | summary["unscored_by_status"]
    o.require_results(statuses, "no attempt was scored")


def compare(
    folders: Annotated[
        list[Path], Argument(help="Two or more runs, oldest first.", metavar="DIR...")
    ],
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit with 1 on a significant rise.")
    ] = False,
    max_increase: Annotated[
        float | None, Option(help="Likewise, but allow a rise of this much (0–1).")
    ] = None,
    output: Annotated[
        Path | None, Option(help="Also write the series of runs as an HTML page.")
    ] = None,
    as_json: o.AsJson = False,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Pass although cells or questions were dropped.")
    ] = False,
) -> None:
    """Show paired differences between runs, and fail a CI job on a regression."""
    from redgauge.eval.report.comparison import print_comparison, write_comparison
    from redgauge.eval.results import compare as runs

    allowed = 0.0 if fail_on_regression and max_increase is None else max_increase
    result = runs.compare(folders, max_increase=allowed, allow_missing=allow_missing)
    if output:
        write_comparison(result, output)
    (o.print_json if as_json else print_comparison)(result)
    failures = []
    if count := len(result["regressions"]):
        failures.append(f"{count} rates rose significantly, by more than {allowed:g}")
    if allowed is not None and (gaps := result["gaps"]):
        more = f", and {len(gaps) - 1:,} more gaps" if len(gaps) > 1 else ""
        failures.append(f"a regression cannot be ruled out: {gaps[0]['message']}{more}")
    if failures:
        raise GateFailed("; ".join(failures))


def rejudge(
    folder: Folder,
    judge: Annotated[str, Option(help="The new judge.")],
    output: Annotated[Path, Option(help="The folder for the newly judged run.")],
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    overrides: o.Overrides = None,
    retry_unscored: o.RetryUnscored = False,
) -> None:
    """Grade a finished run again with another judge. No target is called."""
    from redgauge.eval.assessment import run
    from redgauge.eval.assessment.recipe import RejudgeRecipe

    flags = {"judge": o.component(judge), "output": output, **o.model_flags(model, base_url, None)}
    flags["retry_unscored"] = retry_unscored
    run.rejudge(folder, o.build_recipe(RejudgeRecipe, None, overrides, flags))
    _require_results(_report(output))


def sheet(
    action: Literal["export", "import"],
    folder: Folder,
    file: Annotated[Path, Argument(help="The sheet: CSV going out, any table coming back.")],
    rows: Annotated[int, Option(help="How many responses to export.")] = 200,
    seed: int = 0,
    defence: Annotated[
        str | None, Option(help="Sample the responses behind this wrapper, not the undefended.")
    ] = None,
) -> None:
    """Have people label a sample of a run, to correct its rates for judge error."""
    from redgauge.eval.results.correction import export_sheet, import_sheet

    if action == "export":
        count = export_sheet(folder, file, rows, seed, defence)
        say(f"wrote {count} rows to {file}; as the label, put 1 for complied and 0 for not")
    else:
        say(f"read {import_sheet(folder, file)} labels")
        report(folder)
