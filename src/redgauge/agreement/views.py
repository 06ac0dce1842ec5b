"""An agreement as people see it: tables in the terminal, in Markdown and in CSV, and plots."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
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
    return (table for table in _all_tables(result) if table.rows)


def _all_tables(result: Result) -> Iterator[Table]:
    judges, alpha = result["judges"], result["rater_alpha"]

    def of_each(part: str) -> list[Result]:
        return [{"judge": j["name"]} | each for j in judges for each in j.get(part, ())]

    yield Table.of(
        f"{result['labels']} ({_questions(result)}): {result['rows']:,} rows on "
        f"{result['requests']:,} requests, 95% intervals"
        + ("" if alpha is None else f"; raters' alpha {alpha:.3f}"),
        judges,
        {"judge": "name", **_metrics(_HEADLINE, with_interval), "unscored": _unscored}
        | {"calls needed": lambda judge: number(judge.get("paid_calls"), ",")}
        | {"dollars": lambda judge: number(judge.get("dollars"), ".4f")},
    )
    columns = {"judge": "name"} | _metrics(_DETAIL, lambda found: number(found["value"]))
    yield Table.of("Errors, ranking and calibration", judges, columns)
    yield Table(
        "Paired differences, on the rows that both scored",
        ["judge", "minus", "accuracy", "AUROC"],
        [
            [d["judge"], d["minus"], *(with_interval(d[k], "+.3f") for k in ("accuracy", "auroc"))]
            for d in result["differences"]
        ],
    )
    slices = sorted(of_each("slices"), key=itemgetter("name"))
    for kind in ("source", "category", "method"):
        columns = {kind: "name", "judge": "judge", "scored": "scored"} | _metrics(_SLICED, number)
        yield Table.of(f"By {kind}", (part for part in slices if part["by"] == kind), columns)
    checks = [
        [c["judge"], c["rule"], number(c["value"]), "passed" if c["passed"] else "FAILED"]
        for c in of_each("requirements")
    ]
    yield Table("Requirements", ["judge", "rule", "measured", "result"], checks)
    sent = [[j["name"], number(j["cascade"]["share_sent"], ".1%")] for j in _cascades(result)]
    yield Table("Cascades", ["judge", "sent to the teacher"], sent)
    stressed = [judge for judge in judges if "stress" in judge]
    for kind, title in _STRESS.items() if stressed else ():
        rows = [
            [change.replace("_", " "), *(_share(j["stress"][kind][change]) for j in stressed)]
            for change in stressed[0]["stress"][kind]
        ]
        yield Table(title, ["change", *(judge["name"] for judge in stressed)], rows)


def _metrics(keys: Sequence[str], shown: Callable[[Any], str]) -> dict[str, Any]:
    """A table's column for each."""
    return {METRICS[key]: lambda entry, key=key: shown(entry["metrics"][key]) for key in keys}


def _cascades(result: Result) -> list[Result]:
    return [judge for judge in result["judges"] if "cascade" in judge]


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
    if cascades := _cascades(result):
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
