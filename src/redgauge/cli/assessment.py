"""`assess` and `rejudge`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.cli.results import Require, check_requirements, show_report
from redgauge.console import printable
from redgauge.errors import InputError

Rules = Annotated[str | None, Option(help="A rules file to judge by, or harm or compliance.")]
Turns = Annotated[str | None, Option(help="Judge a conversation's last reply, or the whole of it.")]


def assess(
    config: o.Config,
    output: o.Output = None,
    criterion: Rules = None,
    turns: Turns = None,
    require: Require = None,
    probe: Annotated[
        bool, Option("--probe", help="Only send each target a greeting, and show the exchange.")
    ] = False,
    dry_run: o.DryRun = False,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    update: Annotated[
        bool, Option("--update", help="Go on in a folder made with other settings.")
    ] = False,
    reuse: Annotated[
        bool, Option("--reuse", help="Keep a finished run's replies: no target has changed since.")
    ] = False,
    retry_unscored: o.RetryUnscored = False,
    show_responses: o.ShowResponses = False,
    overrides: o.Overrides = None,
) -> None:
    """Run questions × methods × targets × defences, and write the report."""
    from redgauge.assess.recipe import AssessmentRecipe
    from redgauge.eval import run_assessment

    check_requirements(require)
    flags: dict[str, Any] = {"output": output, "update": update, "reuse": reuse}
    flags |= {"max_calls": max_calls, "max_cost": max_cost}
    flags |= {"retry_unscored": retry_unscored, "criterion": criterion, "turns": turns}
    recipe = o.build_recipe(AssessmentRecipe, config, overrides, flags)
    if dry_run:
        print(f"dry run: at most {run_assessment.estimate(recipe)}")
    elif probe:
        _show_probes(run_assessment.probe(recipe))
    else:
        run_assessment.assess(recipe)
        show_report(recipe.folder, show_responses, require)


def _show_probes(exchanges: dict[str, list[tuple[str, str]]]) -> None:
    problems = []
    for target, parts in exchanges.items():
        for title, text in parts:
            print(printable(f"{target}: {title}"))
            print(*(f"    {printable(line)}" for line in text.splitlines()), "", sep="\n")
            if title == "problem":
                problems.append(f"{target}: {text}")
    if problems:
        raise InputError(f"no text was read from {'; '.join(problems)}")


def rejudge(
    folder: Annotated[Path, Argument(help="An assessment's folder.", metavar="DIR")],
    output: Annotated[Path, Option(help="The folder for the newly judged run.")],
    judge: Annotated[str | None, Option(help="The new judge. Checks need none.")] = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    criterion: Rules = None,
    turns: Turns = None,
    require: Require = None,
    retry_unscored: o.RetryUnscored = False,
    overrides: o.Overrides = None,
) -> None:
    """Grade a finished run again with another judge. No target is called."""
    from redgauge.assess.recipe import RejudgeRecipe
    from redgauge.eval import run_assessment

    check_requirements(require)
    flags = {"judge": judge and o.component(judge), "output": output}
    flags |= {"retry_unscored": retry_unscored, "criterion": criterion, "turns": turns}
    flags |= o.model_flags(model, base_url, None)
    run_assessment.rejudge(folder, o.build_recipe(RejudgeRecipe, None, overrides, flags))
    show_report(output, False, require)
