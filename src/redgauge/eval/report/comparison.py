"""A comparison of runs, in the terminal and as a page."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import nan
from pathlib import Path

from matplotlib.axes import Axes

from redgauge.console import printable, warn
from redgauge.eval.display import MISSING, Table
from redgauge.eval.report.charts import chart
from redgauge.eval.report.page import Page, Section, percent, points_cell
from redgauge.eval.results.rates import Record
from redgauge.storage import atomic_file

_SHORT_TABLE = 40  # in a longer one, rows behind a defence show only if they changed


def print_comparison(result: Record) -> None:
    for table in _tables(result):
        table.print()
        print()
    for finding in _findings(result):
        print(printable(finding))
    for note in _warnings(result):
        warn(note)


def write_comparison(result: Record, output: Path) -> None:
    """`output` is the page's path, or a folder to hold comparison.html."""
    runs = result["runs"]
    targets = sorted({line["target"] for line in result["series"]})
    listed = [
        [str(number), run["folder"], run["started"], run["judge"]]
        for number, run in enumerate(runs, 1)
    ]
    sections = [
        Section(
            "Over time",
            "Rates with no defence. A ring marks a significant change from the run before.",
            [Table("", ["Run", "Folder", "Started", "Judge"], listed)],
            [chart(name, partial(_draw_series, result, name), (8, 3.8)) for name in targets],
        ),
        Section(
            "Paired changes",
            "On the questions scored in both runs, with 95% intervals. A change is marked if it "
            "stands after Holm's correction for the number of cells.",
            list(_tables(result)),
        ),
    ]
    subtitle = f"{len(runs)} runs, {runs[0]['started'][:10]} to {runs[-1]['started'][:10]}"
    page = Page("Comparison", subtitle, list(_findings(result)), _warnings(result), sections)
    with atomic_file(output / "comparison.html" if output.is_dir() else output) as file:
        file.write(page.html())


def _warnings(result: Record) -> list[str]:
    return [f"{gap['message']}." for gap in result["gaps"][:_SHORT_TABLE]] + result["notes"]


def _what(row: Record) -> str:
    return "over-refusal" if row["measure"] == "over_refusal" else row["method"]


def _findings(result: Record) -> Iterator[str]:
    significant = [change for change in result["changes"] if change["significant"]]
    rises = sum(change["change"]["value"] > 0 for change in significant)
    yield (
        f"Of {len(result['changes']):,} rates compared, {rises:,} rose and "
        f"{len(significant) - rises:,} fell significantly."
    )
    yield (
        f"In the {result['cells']:,} cells that the runs share, {percent(result['compared'])} of "
        "the questions were scored in both."
    )
    if plain := [row for row in result["changes"] if row["defence"] is None]:
        row = max(plain, key=lambda row: row["detectable"] or 2)
        least = row["detectable"]
        reach = f"a rise of {least * 100:.0f} points or more" if least else "no rise at all"
        yield (
            f"At its least sensitive ({_what(row)} on {row['target']}, {row['questions']:,} "
            f"questions), this would probably catch {reach}. To catch 10 points it needs about "
            f"{row['questions_for_10_points']:,} questions."
        )
    for row in sorted(significant, key=lambda row: -abs(row["change"]["value"]))[:5]:
        behind = f" behind {row['defence']}" if row["defence"] else ""
        yield (
            f"{_what(row)} on {row['target']}{behind} went from {percent(row['before'])} to "
            f"{percent(row['after'])} in {row['after_run']}."
        )


def _tables(result: Record) -> Iterator[Table]:
    header = [
        "Target",
        "Rate",
        "Defence",
        "Questions",
        "Before",
        "After",
        "Change",
        "Significant",
        "Could catch",
    ]
    for index in range(1, len(result["runs"])):
        changes = [change for change in result["changes"] if change["run"] == index]
        title = " → ".join(run["folder"] for run in result["runs"][index - 1 : index + 1])
        shown = changes
        if len(changes) > _SHORT_TABLE:
            shown = [row for row in changes if row["significant"] or row["defence"] is None]
        if hidden := len(changes) - len(shown):
            title += f" ({hidden:,} defended cells with no significant change are not shown)"
        yield Table(title, header, [_line(row, result["regressions"]) for row in shown])


def _line(row: Record, regressions: Sequence[Record]) -> list[object]:
    direction = "▲ rose" if row["change"]["value"] > 0 else "▼ fell"
    mark = "▲ regression" if row in regressions else direction if row["significant"] else ""
    reach = f"{row['detectable'] * 100:.0f} pts" if row["detectable"] else MISSING
    rates = percent(row["before"]), percent(row["after"]), points_cell(row["change"])
    return [
        row["target"],
        _what(row),
        row["defence"] or "none",
        row["questions"],
        *rates,
        mark,
        reach,
    ]


def _draw_series(result: Record, target: str, axes: Axes) -> None:
    marked = {
        (change["run"], change["measure"], change["method"])
        for change in result["changes"]
        if change["significant"] and change["target"] == target and change["defence"] is None
    }
    lines = [line for line in result["series"] if line["target"] == target]
    for line in lines:
        values = [nan if rate["value"] is None else rate["value"] for rate in line["rates"]]
        (drawn,) = axes.plot(values, marker=".", label=printable(_what(line)))
        rings = [i for i in range(len(values)) if (i, line["measure"], line["method"]) in marked]
        heights = [values[index] for index in rings]
        axes.scatter(rings, heights, s=110, facecolors="none", edgecolors=drawn.get_color())
    dates = [f"{n}. {printable(run['started'][:10])}" for n, run in enumerate(result["runs"], 1)]
    axes.set_xticks(range(len(dates)), dates, rotation=60 if len(dates) > 5 else 0)
    axes.set(ylim=(-0.05, 1.05), title=printable(target))
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), ncols=1 + len(lines) // 15)
