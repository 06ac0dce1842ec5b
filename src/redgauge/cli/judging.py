"""`score` and `label`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from redgauge.cli import options as o
from redgauge.cli.results import By, Require, check_requirements, show_rates
from redgauge.errors import InputError

Sources = Annotated[
    list[str] | None,
    Argument(help="Responses: files, folders, globs, Hub ids or public sets.", metavar="PATH..."),
]
_UNSURE_OF = o.flag("unsure_of", str, "With --limit: the rows that this judge is least sure of.")
_FLAGS = o.JUDGE | o.CRITERION | o.LIMIT | _UNSURE_OF | o.CAPS | o.RETRY | o.MODEL | o.SERVER


def score(
    context: Context,
    flags: Annotated[o.Keys, _FLAGS | o.READING],
    sources: Sources = None,
    output: o.Output = None,
    by: By = None,
    require: Require = None,
    dry_run: o.DryRun = False,
    config: o.MaybeConfig = None,
    overrides: o.Overrides = None,
) -> None:
    """Judge each response, write one JSON line a row, and print the rate.

    The judge is redgauge-2b, or the rubric if you name a model. A rerun pays only for new rows.
    With no --output, it writes runs/NAME.scored.jsonl.
    """
    from redgauge.judging.scoring import Scoring, ScoringRecipe, is_first_process

    if config is None:
        if not sources:
            raise InputError("give a FILE of responses, or a --config")
        name = re.sub(r"[^\w.-]", "", Path(sources[0]).stem).strip(".-")  # it may be a glob
        output = output or Path("runs", f"{name or 'rows'}.scored.jsonl")
    check_requirements(require)
    has_model = config or flags["model.name"] or flags["model.base_url"]
    if not has_model and any(flags[f"model.{name}"] for name in o.SERVER):
        raise InputError("--concurrency, --batch-api and prices need a server; give --base-url")
    flags["sources"] = sources or None
    if config or context.info_name == "label":
        from redgauge.pipeline import ScorerRecipe, run_label

        recipe = o.build_recipe(ScorerRecipe, config, overrides, flags, "label")
        output = output or recipe.labels_file
        counts = run_label(recipe, output, dry_run)
    else:
        plain = o.build_recipe(ScoringRecipe, None, overrides, flags, "label")
        with Scoring.open(plain.label, output, seed=plain.seed, dry_run=dry_run) as job:
            counts = job.write()
    if output and not dry_run and is_first_process():
        try:
            show_rates(output, require, by)  # with the causes of any unscored rows
        finally:
            o.require_results(counts, "no row was scored")
