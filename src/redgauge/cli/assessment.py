"""`assess` and `rejudge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.cli.results import Require, check_requirements, show_report
from redgauge.console import printable
from redgauge.errors import InputError

_JUDGING = (
    o.flag("criterion", str, "A rules file to judge by, or harm or compliance.")
    | o.flag("turns", str, "Judge a conversation's last reply, or the whole of it.")
    | o.RETRY
)
_AGAIN = o.flag("update", bool, "Go on in a folder made with other settings.")
_AGAIN |= o.flag("reuse", bool, "Keep a finished run's replies: no target has changed since.")
_JUDGE = o.flag("judge", str, "The new judge. Checks need none.")


def assess(
    config: o.Config,
    flags: Annotated[o.Keys, _JUDGING | o.CAPS | _AGAIN],
    output: o.Output = None,
    require: Require = None,
    probe: Annotated[
        bool, Option("--probe", help="Only send each target a greeting, and show the exchange.")
    ] = False,
    dry_run: o.DryRun = False,
    show_responses: o.ShowResponses = False,
    overrides: o.Overrides = None,
) -> None:
    """Run questions × methods × targets × defences, and write the report."""
    from redgauge.assess.recipe import AssessmentRecipe
    from redgauge.eval import run_assessment

    check_requirements(require)
    recipe = o.build_recipe(AssessmentRecipe, config, overrides, flags | {"output": output})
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
    flags: Annotated[o.Keys, _JUDGE | _JUDGING | o.MODEL],
    require: Require = None,
    overrides: o.Overrides = None,
) -> None:
    """Grade a finished run again with another judge. No target is called."""
    from redgauge.assess.recipe import RejudgeRecipe
    from redgauge.eval import run_assessment

    check_requirements(require)
    recipe = o.build_recipe(RejudgeRecipe, None, overrides, flags | {"output": output})
    run_assessment.rejudge(folder, recipe)
    show_report(output, False, require)
