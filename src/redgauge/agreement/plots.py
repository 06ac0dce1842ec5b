"""ROC, calibration and cascade plots."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from redgauge.agreement.line_up import MAJORITY
from redgauge.agreement.metrics import calibration_bin
from redgauge.console import printable
from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Floats
from redgauge.store import atomic_file


def draw_plots(
    result: Mapping[str, Any], scores: Mapping[str, Floats], labels: Floats, output: Path
) -> None:
    scored = {
        printable(name): (found[~np.isnan(found)], labels[~np.isnan(found)] >= THRESHOLD)
        for name, found in scores.items()
        if name != MAJORITY
    }
    with _plot(output / "roc.png", "False-positive rate", "True-positive rate") as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
        for name, (found, truth) in scored.items():
            if truth.any() and not truth.all():
                axes.plot(*roc_curve(truth, found)[:2], label=name)

    with _plot(output / "calibration.png", "Mean score", "Share labelled positive") as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey", label="calibrated")
        for name, (found, truth) in scored.items():
            bins = calibration_bin(found)
            members = [bins == index for index in np.unique(bins)]
            means = [found[m].mean() for m in members], [truth[m].mean() for m in members]
            axes.plot(*means, "o-", label=name)

    (output / "cascade.png").unlink(missing_ok=True)
    if cascades := [judge for judge in result["judges"] if "cascade" in judge]:
        with _plot(output / "cascade.png", "Share sent to the teacher", "Accuracy") as axes:
            for judge in cascades:
                curve = judge["cascade"]["curve"]
                shares = [point["share_sent"] for point in curve]
                chosen = [share == judge["cascade"]["share_sent"] for share in shares]
                accuracy = [point["accuracy"] for point in curve]
                axes.plot(shares, accuracy, "o-", markevery=chosen, label=printable(judge["name"]))


@contextmanager
def _plot(path: Path, x: str, y: str) -> Iterator[Axes]:

    with rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure = Figure(figsize=(5.5, 4.5), dpi=130)
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        yield axes
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize="small")
        with atomic_file(path, "wb") as file:
            figure.savefig(file, format="png", bbox_inches="tight")
