"""`review` and `serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.console import say

Port = Annotated[int, Option(help="The port to listen on; 0 takes any free one.")]
_TURNS = o.flag("turns", str, "last (default) or whole.")


def review(
    path: Annotated[Path, Argument(help="An assessment, a scored file or an agreement's folder.")],
    port: Port = 8410,
    export: Annotated[
        Path | None, Option(help="Write the labels so far to this .jsonl file, and stop.")
    ] = None,
    seed: Annotated[int, Option(help="The sample's seed, as for `sheet export`.")] = 0,
) -> None:
    """Look at the rows behind each rate, and label a sample, in a local page.

    Only those who have the address that it prints, with its token, can open the page.
    """
    from redgauge.results.display import counted
    from redgauge.web.review import app

    if export:
        say(f"wrote {counted(app.export_labels(path, export), 'label')} to {export}")
    else:
        app.review(path, port, seed)


def serve(
    flags: Annotated[o.Keys, o.JUDGE | o.CRITERION | _TURNS | o.MODEL],
    port: Port = 8420,
    host: Annotated[str, Option(help="Any but loopback needs REDGAUGE_TOKEN.")] = "127.0.0.1",
    overrides: o.Overrides = None,
) -> None:
    """Keep one judge loaded, and score rows for many callers over HTTP.

    `redgauge list keys serve` has its limits, each of which is a flag.
    """
    from redgauge.web import serve as server

    flags |= {"port": port, "host": host}
    server.serve(o.build_recipe(server.ServeSettings, None, overrides, flags))
