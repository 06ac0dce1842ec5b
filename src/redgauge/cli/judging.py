"""`score` and `label`."""

from typing import Annotated

from typer import Argument, Context, Option

from redgauge.cli import options as o
from redgauge.cli.results import By, Require, check_requirements, show_rates
from redgauge.errors import InputError

Sources = Annotated[
    list[str] | None,
    Argument(help="Responses: files, folders, globs, Hub ids or public sets.", metavar="PATH..."),
]
UnsureOf = Annotated[
    str | None, Option(help="With --limit: the rows that this judge is least sure of.")
]


def score(
    context: Context,
    reading: o.Reading,
    sources: Sources = None,
    judge: Annotated[str | None, Option(help=o.JUDGE)] = None,
    output: o.Output = None,
    criterion: o.Criterion = None,
    by: By = None,
    require: Require = None,
    limit: o.Limit = None,
    unsure_of: UnsureOf = None,
    dry_run: o.DryRun = False,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    retry_unscored: o.RetryUnscored = False,
    config: o.MaybeConfig = None,
    overrides: o.Overrides = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    concurrency: o.Concurrency = None,
    price_in: o.PriceIn = None,
    price_out: o.PriceOut = None,
    batch_api: o.BatchApi = False,
) -> None:
    """Judge each response, write one JSON line a row, and print the rate.

    The judge is redgauge-2b, or the rubric if you name a model. A rerun pays only for new rows.
    """
    from redgauge.judging.scoring import Scoring, ScoringRecipe, is_first_process

    if config is None and not (sources and (output or dry_run)):
        raise InputError("give a FILE and --output OUT.jsonl, or a --config")
    check_requirements(require)
    served = {"concurrency": concurrency, "price_in": price_in, "price_out": price_out}
    flags = reading | o.model_flags(model, base_url, config, batch_api=batch_api, **served)
    flags |= {
        "sources": sources or None,
        "judge": judge and o.component(judge),
        "unsure_of": unsure_of and o.component(unsure_of),
        "criterion": criterion,
        "limit": limit,
        "retry_unscored": retry_unscored,
        "max_calls": max_calls,
        "max_cost": max_cost,
    }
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
