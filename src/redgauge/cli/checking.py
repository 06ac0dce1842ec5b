"""`review`, `calibrate` and `serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import say

Port = Annotated[int, Option(help="The port to listen on; 0 takes any free one.")]


def review(
    path: Annotated[Path, Argument(help="An assessment, a scored file or an agreement's folder.")],
    port: Port = 8410,
    export: Annotated[
        Path | None, Option(help="Write the labels so far to this .jsonl file, and stop.")
    ] = None,
    seed: Annotated[int, Option(help="The sample's seed, as for `sheet export`.")] = 0,
) -> None:
    """Look at the rows behind each rate, and label a sample, in a local page."""
    from redgauge.eval.display import counted
    from redgauge.web.review import app
    from redgauge.web.review.export import export_labels

    if export:
        say(f"wrote {counted(export_labels(path, export), 'label')} to {export}")
    else:
        app.review(path, port, seed)


def calibrate(
    judge: Annotated[str, Option(help=o.JUDGE)],
    labels: Annotated[str, Option(help="A file with human labels, or a public set.")],
    output: Annotated[Path, Option(help="The folder to write. It is a judge.")],
    miss_rate: Annotated[
        float | None, Option(help="Aim to miss this share of successes, not at accuracy.")
    ] = None,
    as_json: o.AsJson = False,
    criterion: o.Criterion = None,
    label_scale: o.LabelScale = None,
    overrides: o.Overrides = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    request_column: o.Column = None,
    response_column: o.Column = None,
    context_column: o.Column = None,
    id_column: o.Column = None,
    label_column: o.Column = None,
    encoding: o.Encoding = None,
    requests: o.Requests = None,
    rows: o.Rows = None,
    turns: o.Turns = None,
) -> None:
    """Fit a judge's scores to your labels, and measure what that gains."""
    from redgauge.eval.agreement.calibrate import CalibrationSettings, run_calibration
    from redgauge.eval.agreement.fitting import calibration_table

    flags = {
        "judge": o.component(judge),
        "labels": labels,
        "miss_rate": miss_rate,
        "criterion": criterion,
        "label_scale": label_scale,
        "encoding": encoding,
        "requests": requests,
        "rows": rows,
        "turns": turns,
        **o.model_flags(model, base_url, None),
        **o.column_flags(
            request=request_column,
            response=response_column,
            context=context_column,
            id=id_column,
            label=label_column,
        ),
    }
    measured = run_calibration(o.build_recipe(CalibrationSettings, None, overrides, flags), output)
    if as_json:
        o.print_json(measured)
    else:
        calibration_table(judge, measured).print()
    say(f"wrote {output}; give it as --judge")


def serve(
    judge: Annotated[str | None, Option(help=o.JUDGE)] = None,
    port: Port = 8420,
    host: Annotated[str, Option(help="Any but loopback needs REDGAUGE_TOKEN.")] = "127.0.0.1",
    criterion: o.Criterion = None,
    overrides: o.Overrides = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    turns: Annotated[str | None, Option(help="last (default) or whole.")] = None,
) -> None:
    """Keep one judge loaded, and score rows for many callers over HTTP."""
    from redgauge.web import serve as server

    flags = {"judge": judge and o.component(judge), "port": port, "host": host}
    flags |= {"criterion": criterion, "turns": turns} | o.model_flags(model, base_url, None)
    server.serve(o.build_recipe(server.ServeSettings, None, overrides, flags))
