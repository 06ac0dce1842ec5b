"""Have a strong judge, the teacher, label the responses that a scorer will learn from.

python data_prep/label_responses.py --config gemma-2b --base-url URL --model NAME

The teacher is the recipe's `label.judge`. The rubric's prompt is in `redgauge/judges/`.
"""

import shutil
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from redgauge.console import say, warn
from redgauge.errors import InputError
from redgauge.judging.scoring import Scoring, is_first_process
from redgauge.judging.teacher import check_early
from redgauge.launch import run_command
from redgauge.runs import keeping_earlier
from redgauge.store import atomic_file, note_input
from redgauge.training.recipe import ScorerRecipe


def label_responses(
    recipe: ScorerRecipe, output: Path | None = None, dry_run: bool = False
) -> Counter[str]:
    """Write a judged row for each response, and return the number of rows of each status."""
    settings, output = recipe.label, output or recipe.labels_file

    # The responses: those that the recipe names, or else those that it collected.
    if not settings.sources:
        if not recipe.responses_file.exists():
            raise InputError(
                f"{recipe.responses_file} does not exist; "
                "run `redgauge collect` on this config, or name a file"
            )
        settings = settings.model_copy(update={"sources": [str(recipe.responses_file)]})

    # Access to a gated student can take a while to be granted, and can be asked for meanwhile.
    if "train" in recipe.model_fields_set:
        from redgauge.hub.access import access_problem

        if problem := access_problem(recipe.train.model.name, recipe.train.model.revision):
            warn(f"labelling can go on, but training will not start: {problem}")

    # Calls that another run has paid for are not made again.
    is_the_recipes = output == recipe.labels_file and not dry_run and is_first_process()
    if is_the_recipes and (earlier := recipe.find_labels()):
        _take_over_journal(earlier, output)

    with Scoring.open(settings, output, seed=recipe.seed, dry_run=dry_run) as job:
        # A long run begins on rows that people labelled, so that a poor teacher shows in minutes.
        check_early(job, recipe.seed)
        # Each reply is journalled as it comes, so a stopped run resumes with no call made twice.
        # A fine-tune that has begun can always go back to the labels that it began with.
        is_learnt = is_the_recipes and recipe.learnt_dataset()
        with keeping_earlier(output, "scored-row") if is_learnt else nullcontext():
            counts = job.write()

    if is_the_recipes:
        recipe.record_labelling()
    return counts


def _take_over_journal(earlier: Path, labels: Path) -> None:
    theirs, ours = (file.with_name(f"{file.name}.journal") for file in (earlier, labels))
    if theirs.exists() and not ours.exists():
        say(f"reusing the teacher's replies in {theirs}")
        note_input(theirs)
        with theirs.open("rb") as source, atomic_file(ours, "wb") as copy:
            shutil.copyfileobj(source, copy)


if __name__ == "__main__":
    run_command("label")
