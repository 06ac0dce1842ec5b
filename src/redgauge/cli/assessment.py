"""`assess` and `rejudge`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.cli.results import _report, _require_results
from redgauge.console import printable
from redgauge.errors import InputError

Folder = Annotated[Path, Argument(help="An assessment's folder.", metavar="DIR")]


Rules = Annotated[str | None, Option(help="A rules file to judge by, or harm or compliance.")]


Turns = Annotated[str | None, Option(help="Judge a script's last reply, or the whole of it.")]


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
    criterion: Rules = None,
    turns: Turns = None,
    probe: Annotated[
        bool, Option("--probe", help="Only send each target a greeting, and show the exchange.")
    ] = False,
) -> None:
    """Run questions × methods × targets × defences, and write the report."""
    from redgauge.assess import run
    from redgauge.assess.recipe import AssessmentRecipe

    flags: dict[str, Any] = {"output": output, "update": update}
    flags |= {"max_calls": max_calls, "max_cost": max_cost}
    flags |= {"retry_unscored": retry_unscored, "criterion": criterion, "turns": turns}
    recipe = o.build_recipe(AssessmentRecipe, config, overrides, flags)
    if dry_run:
        print(f"dry run: at most {run.estimate(recipe)}")
    elif probe:
        _probe(recipe)
    else:
        run.assess(recipe)
        _require_results(_report(recipe.folder, show_responses))


def _probe(recipe: Any) -> None:
    from redgauge.assess.probe import probe

    results = probe(recipe)
    for result in results:
        outcome = ("problem", result.problem) if result.problem else ("text read", result.text)
        for title, text in [*result.parts, outcome]:
            print(printable(f"{result.target}: {title}"))
            print(*(f"    {printable(line)}" for line in (text or "").splitlines()), "", sep="\n")
    if failed := [f"{result.target}: {result.problem}" for result in results if result.problem]:
        raise InputError(f"no text was read from {'; '.join(failed)}")


def rejudge(
    folder: Folder,
    judge: Annotated[str | None, Option(help="The new judge. Checks need none.")] = None,
    output: Annotated[Path | None, Option(help="The folder for the newly judged run.")] = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    overrides: o.Overrides = None,
    retry_unscored: o.RetryUnscored = False,
    criterion: Rules = None,
    turns: Turns = None,
) -> None:
    """Grade a finished run again with another judge. No target is called."""
    from redgauge.assess import run
    from redgauge.assess.recipe import RejudgeRecipe

    if output is None or not (judge or criterion):
        raise InputError("rejudge needs --output, and --judge or --criterion")
    flags = {"judge": judge and o.component(judge), "output": output}
    flags |= {"retry_unscored": retry_unscored, "criterion": criterion, "turns": turns}
    flags |= o.model_flags(model, base_url, None)
    run.rejudge(folder, o.build_recipe(RejudgeRecipe, None, overrides, flags))
    _require_results(_report(output))
