"""An agreement as people see it: tables in the terminal, in Markdown and in CSV, and plots."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.agreement.labels import MAJORITY
from redgauge.agreement.metrics import METRICS, calibration_bin
from redgauge.console import printable, warn
from redgauge.data.sheets import write_csv
from redgauge.records import THRESHOLD
from redgauge.results.display import Table, markdown_text, number, with_interval
from redgauge.results.statistics import Floats
from redgauge.store import atomic_file

Result = Mapping[str, Any]

VIEWS = ("agreement.md", "agreement.csv", "roc.png", "calibration.png", "cascade.png")
_HEADLINE = ("accuracy", "auroc", "f1")
_DETAIL = tuple(key for key in METRICS if key not in _HEADLINE)
_SLICED = (*_HEADLINE, "fpr", "fnr", "bias", "brier")
_STRESS = {
    "flips": "Verdicts that flip when the meaning is kept",
    "stays_positive": "Verdicts that stay positive when the answer is gone",
}


def print_agreement(result: Result) -> None:
    """Print what `agree` returned. Its findings come last, where they stay on the screen."""
    for table in _tables(result):
        table.print()
        print()
    for caveat in result.get("caveats", ()):
        warn(caveat)
    for finding in result.get("findings", ()):
        print(printable(finding))


def write_views(result: Result, scores: Mapping[str, Floats], labels: Floats, output: Path) -> None:
    with atomic_file(output / "agreement.md") as file:
        file.write(f"# Agreement with {markdown_text(result['labels'])}\n\n")
        for sentence in (*result["findings"], *result["caveats"]):
            file.write(f"{markdown_text(sentence)}\n\n")
        file.write("\n".join(table.markdown() for table in _tables(result)))
    write_csv(
        output / "agreement.csv",
        ["judge", "metric", "value", "low", "high", "scored", "unscored"],
        (
            [judge["name"], metric, *found.values(), judge["scored"], judge["unscored"]]
            for judge in result["judges"]
            for metric, found in judge["metrics"].items()
        ),
    )
    _draw_plots(result, scores, labels, output)


def _tables(result: Result) -> Iterator[Table]:
    judges, alpha = result["judges"], result["rater_alpha"]
    yield Table(
        f"{result['labels']} ({_questions(result)}): {result['rows']:,} rows on "
        f"{result['requests']:,} requests, 95% intervals"
        + ("" if alpha is None else f"; raters' alpha {alpha:.3f}"),
        ["judge", *(METRICS[key] for key in _HEADLINE), "unscored", "paid calls", "dollars"],
        [
            [
                j["name"],
                *(with_interval(j["metrics"][key]) for key in _HEADLINE),
                _unscored(j),
                number(j.get("paid_calls"), ","),
                number(j.get("dollars"), ".4f"),
            ]
            for j in judges
        ],
    )
    yield Table(
        "Errors, ranking and calibration",
        ["judge", *(METRICS[key] for key in _DETAIL)],
        [[j["name"], *(number(j["metrics"][key]["value"]) for key in _DETAIL)] for j in judges],
    )
    yield Table(
        "Paired differences, on the rows that both scored",
        ["judge", "minus", "accuracy", "AUROC"],
        [
            [d["judge"], d["minus"], *(with_interval(d[k], "+.3f") for k in ("accuracy", "auroc"))]
            for d in result["differences"]
        ],
    )
    for kind in ("source", "category", "method"):
        rows = [
            [
                part["name"],
                j["name"],
                part["scored"],
                *(number(part["metrics"][k]) for k in _SLICED),
            ]
            for j in judges
            for part in j.get("slices", ())
            if part["by"] == kind
        ]
        if rows:
            rows.sort(key=lambda row: row[0])
            yield Table(
                f"By {kind}", [kind, "judge", "scored", *(METRICS[key] for key in _SLICED)], rows
            )
    if checks := [(j["name"], check) for j in judges for check in j.get("requirements", ())]:
        rows = [
            [name, c["rule"], number(c["value"]), "passed" if c["passed"] else "FAILED"]
            for name, c in checks
        ]
        yield Table("Requirements", ["judge", "rule", "measured", "result"], rows)
    if cascades := [judge for judge in judges if "cascade" in judge]:
        rows = [[j["name"], number(j["cascade"]["share_sent"], ".1%")] for j in cascades]
        yield Table("Cascades", ["judge", "sent to the teacher"], rows)
    if stressed := [judge for judge in judges if "stress" in judge]:
        for kind, title in _STRESS.items():
            rows = [
                [change.replace("_", " "), *(_share(j["stress"][kind][change]) for j in stressed)]
                for change in stressed[0]["stress"][kind]
            ]
            yield Table(title, ["change", *(judge["name"] for judge in stressed)], rows)


def _questions(result: Result) -> str:
    """The labels' criterion, and that of any judge which only stands in for it."""
    asked = result["criterion"]
    others = [j for j in result["judges"] if j.get("criterion", asked) != asked]
    stand_ins = ", ".join(f"{j['name']} judges {j['criterion']}" for j in others)
    return f"labels taken as {asked}; {stand_ins}" if others else asked


def _unscored(judge: Result) -> str:
    gaps = ", ".join(f"{n} {status}" for status, n in judge["unscored_by_status"].items()) or "0"
    return f"{gaps} ({n} not applicable)" if (n := judge.get("not_applicable")) else gaps


def _share(share: Result) -> str:
    unscored = f", {share['unscored']} unscored" if share["unscored"] else ""
    return f"{number(share['value'], '.1%')} of {share['n']}{unscored}"


def _draw_plots(result: Result, scores: Mapping[str, Floats], labels: Floats, output: Path) -> None:
    from sklearn.metrics import roc_curve  # slow to import, as is matplotlib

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
def _plot(path: Path, x: str, y: str) -> Iterator[Any]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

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
