"""The scorer's stages, as the command line runs them. Each is told in full by its own script."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from redgauge.data_prep.build_dataset import prepare_dataset
from redgauge.data_prep.collect_responses import collect
from redgauge.data_prep.label_responses import label_responses
from redgauge.store import job
from redgauge.training.recipe import TRAIN_AGAIN, ScorerRecipe
from redgauge.training.tracking import tracked

__all__ = ["ScorerRecipe", "run_agreement", "run_collect", "run_dataset", "run_label", "run_train"]


@job()
def run_collect(recipe: ScorerRecipe, output: Path | None = None) -> Counter[str]:
    """Returns the number of rows of each status."""
    return collect(recipe.collect, output or recipe.responses_file, recipe.seed)


@job()
def run_label(
    recipe: ScorerRecipe, output: Path | None = None, dry_run: bool = False
) -> Counter[str]:
    """With no sources named, it labels the responses that the recipe collected."""
    return label_responses(recipe, output, dry_run)


@job()
def run_dataset(recipe: ScorerRecipe) -> None:
    """Build the dataset, unless there is one that came from the same inputs."""
    prepare_dataset(recipe)


@job()
def run_train(recipe: ScorerRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Returns the metrics. A dry run checks access, data and memory, and returns what would run."""
    from redgauge.models.local.devices import processes
    from redgauge.train.train_scorer import plan_scorer, train_scorer
    from redgauge.training.heads import plan_heads, train_heads
    from redgauge.training.resuming import check_training_run, keeping_step_size
    from redgauge.training.setup import check_can_train

    check_can_train(recipe.train.model, recipe.train, instead="granite-2b-cpu")
    recipe = recipe.as_begun()
    tuning = keeping_step_size(recipe.folder, recipe.train)
    recipe = recipe.model_copy(update={"train": tuning})
    if recipe.learnt_dataset():
        check_training_run(recipe, recipe.training_config, {}, TRAIN_AGAIN)
    if dry_run:
        with TemporaryDirectory() as scratch:
            dataset = prepare_dataset(recipe, Path(scratch, "dataset"))
            return (
                plan_heads(recipe, tuning, dataset) if tuning.head else plan_scorer(recipe, dataset)
            )
    if processes().is_main_process:
        prepare_dataset(recipe)
    processes().wait_for_everyone()
    if not tuning.head:
        return train_scorer(recipe, recipe.dataset_folder)
    metrics = train_heads(recipe, tuning, recipe.dataset_folder)
    with tracked(recipe.folder, recipe) as send:
        send(metrics)
    return metrics


@job()
def run_agreement(
    recipe: ScorerRecipe, output: Path | None = None, dry_run: bool = False
) -> list[dict[str, Any]]:
    """Measure the judges on each set, into a folder for each under `output`.

    A dry run checks the labels and the judges' models, prints what would run, and has no results.
    """
    from redgauge.eval.benchmark_judges import benchmark_judges

    if output and (output / "final").is_dir():  # as `train` was given it
        recipe, output = recipe.model_copy(update={"output": output}), None
    results = benchmark_judges(recipe, output, dry_run)
    if results and recipe.file:
        with tracked(recipe.folder) as send:
            for result in results:
                judges = {
                    Path(judge["name"]).name: {k: v["value"] for k, v in judge["metrics"].items()}
                    for judge in result["judges"]
                }
                send({"agreement": {result["labels"]: {result["criterion"]: judges}}})
    return results
