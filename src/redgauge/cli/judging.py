"""`label` and `score`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import say, warn
from redgauge.errors import InputError

File = Annotated[
    str | None, Argument(help="Responses: a file, a datasets folder, a Hub id or a public set.")
]


def score(
    file: File = None,
    judge: Annotated[list[str] | None, Option(help=o.JUDGE)] = None,
    output: o.Output = None,
    criterion: o.Criterion = None,
    limit: o.Limit = None,
    unsure_of: Annotated[
        str | None, Option(help="With --limit: the rows that this judge is least sure of.")
    ] = None,
    dry_run: o.DryRun = False,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    config: o.MaybeConfig = None,
    overrides: o.Overrides = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    concurrency: o.Concurrency = None,
    price_in: o.PriceIn = None,
    price_out: o.PriceOut = None,
    batch_api: o.BatchApi = False,
    request_column: o.Column = None,
    response_column: o.Column = None,
    context_column: o.Column = None,
    id_column: o.Column = None,
    label_column: o.Column = None,
    encoding: o.Encoding = None,
    turns: o.Turns = None,
    requests: o.Requests = None,
    rows: o.Rows = None,
    retry_unscored: o.RetryUnscored = False,
) -> None:
    """Judge each response (by default with the rubric), and write one JSON line a row."""
    from redgauge.pipeline import ScorerRecipe, run_label

    if config is None and (file is None or (output is None and not dry_run)):
        raise InputError("give a FILE and --output OUT.jsonl, or a --config")
    if judge and len(judge) > 1:
        warn(
            f"--judge was given {len(judge)} times, and only the last, {judge[-1]}, is used. For "
            "the mean of several, with each one's verdict kept, give "
            f"--judge '{{name: panel, judges: [{', '.join(judge)}]}}'"
        )
    flags = {
        "sources": file and [file],
        "judge": o.component(judge[-1]) if judge else None,
        "unsure_of": unsure_of and o.component(unsure_of),
        "criterion": criterion,
        "limit": limit,
        "encoding": encoding,
        "turns": turns,
        "requests": requests,
        "rows": rows,
        "retry_unscored": retry_unscored,
        "max_calls": max_calls,
        "max_cost": max_cost,
        **o.model_flags(
            model,
            base_url,
            config,
            concurrency=concurrency,
            batch_api=batch_api,
            price_in=price_in,
            price_out=price_out,
        ),
        **o.column_flags(
            request=request_column,
            response=response_column,
            context=context_column,
            id=id_column,
            label=label_column,
        ),
    }
    recipe = o.build_recipe(ScorerRecipe, config, overrides, flags, "label")
    counts = run_label(recipe, output, dry_run)
    if not dry_run:
        o.require_results(counts, "no row was scored")
        if int(os.environ.get("RANK", 0)) == 0:  # the process that wrote the file
            _say_rates(output or recipe.labels_file)


def _say_rates(scored: Path) -> None:
    from redgauge.results.display import rate_line
    from redgauge.results.loading import of_rows, scored_rows
    from redgauge.results.rates import rates

    table = of_rows(scored_rows(scored), scored, keys=False, refusing=False)
    for found in rates(table):
        say(rate_line(table.criteria[str(found.by["criterion"])], found))
