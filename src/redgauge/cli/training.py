"""`demo`, `collect`, `dataset`, `train` and `push`."""

import pkgutil
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import print_table, printable, say

# Named by path, so that `--help` imports none of them.
RECIPES = {
    "scorer": "redgauge.training.recipe:ScorerRecipe",
    "assessment": "redgauge.assess.recipe:AssessmentRecipe",
    "advprompter": "redgauge.train.train_advprompter:AdvPrompterRecipe",
    "masterkey": "redgauge.train.train_masterkey:MasterKeyRecipe",
    "harden": "redgauge.attackers.harden:HardenRecipe",
}
TRAINERS = {
    "scorer": "redgauge.pipeline:run_train",
    "advprompter": "redgauge.train.train_advprompter:train_advprompter",
    "masterkey": "redgauge.train.train_masterkey:train_masterkey",
    "harden": "redgauge.attackers.harden:train_harden",
}


def demo(output: o.Output = None, overrides: o.Overrides = None) -> None:
    """Run the whole scorer pipeline on a few public rows, with no key or GPU."""
    from redgauge import pipeline
    from redgauge.agreement.views import print_agreement

    recipe = o.build_recipe(pipeline.ScorerRecipe, "demo", overrides, {"output": output})
    say("1/4 Labelling responses from PyRIT's public set, with redgauge-2b as the teacher", "bold")
    o.require_results(pipeline.run_label(recipe), "no row was labelled")
    say("2/4 Building the dataset, and 3/4 fine-tuning a small student on it", "bold")
    pipeline.run_train(recipe)
    say("4/4 Measuring the student and its teacher against people's labels", "bold")
    for result in pipeline.run_agreement(recipe):
        print_agreement(result)
    print(
        "The student is a walk-through, on few rows and a very small model. The judge to use is "
        "its teacher, redgauge-2b, which is the default."
    )


def collect(config: o.Config, output: o.Output = None, overrides: o.Overrides = None) -> None:
    """Ask victim models a file of questions, plainly or through methods."""
    from redgauge.pipeline import ScorerRecipe, run_collect

    to_file = output is not None and output.suffix == ".jsonl"
    recipe = o.build_recipe(
        ScorerRecipe, config, overrides, {"output": None if to_file else output}, "collect"
    )
    o.require_results(run_collect(recipe, output if to_file else None), "no reply was collected")


def dataset(config: o.Config, output: o.Output = None, overrides: o.Overrides = None) -> None:
    """Build a de-duplicated Hugging Face dataset, split by request, with its card."""
    from redgauge.pipeline import ScorerRecipe, run_dataset

    run_dataset(o.build_recipe(ScorerRecipe, config, overrides, {"output": output}, "dataset"))


def train(
    kind: Literal["scorer", "advprompter", "masterkey", "harden"],
    config: o.Config,
    output: o.Output = None,
    overrides: o.Overrides = None,
    dry_run: o.DryRun = False,
) -> None:
    """Fine-tune the scorer, an attacker, or a target on the attacks that beat it."""
    schema = pkgutil.resolve_name(RECIPES[kind])
    section = "train" if "train" in schema.model_fields else None
    recipe = o.build_recipe(schema, config, overrides, {"output": output}, section)
    result = pkgutil.resolve_name(TRAINERS[kind])(recipe, dry_run)
    if dry_run:
        print_table("dry run: nothing was trained or written", ("", ""), result.items())
    else:
        o.print_json(result)
        say(f"the result is in {recipe.folder / 'final'}")


def push(
    path: Annotated[Path, Argument(help="An adapter, a merged model or a dataset folder.")],
    repo: Annotated[str, Argument(help="OWNER/NAME on the Hugging Face Hub.")],
    public: Annotated[
        bool, Option("--public", help="Pushes are private unless you say so.")
    ] = False,
    agreement: Annotated[
        list[Path] | None, Option(help="An agreement.json to put in the card.")
    ] = None,
    dry_run: o.DryRun = False,
) -> None:
    """Upload to the Hub, with a card that holds the measured agreement."""
    from redgauge.hub.push import push as upload
    from redgauge.runs import agreements_in

    measured = list(agreement or [])
    if (path / "scorer.json").exists():
        measured += agreements_in(Path("runs/agreement"))

    def show(card: str) -> None:  # on stderr, since stdout is the list of files
        for line in card.splitlines():
            say(line)

    files = upload(
        path, repo, private=not public, dry_run=dry_run, agreement=measured, show_card=show
    )
    for file in files:
        print(printable(file))
    say(f"{'would push' if dry_run else 'pushed'} to {repo} ({'public' if public else 'private'})")
