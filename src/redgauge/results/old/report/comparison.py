"""A comparison of assessments or of scored files, in the terminal and as a page."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import nan
from pathlib import Path

from matplotlib.axes import Axes

from redgauge.console import printable, warn
from redgauge.results.display import MISSING, Table, counted
from redgauge.results.old.rates import Record
from redgauge.results.old.report.charts import chart, legend_below
from redgauge.results.old.report.page import Page, Section, percent, points, points_cell
from redgauge.store import atomic_file

_SHORT_TABLE = 40  # in a longer one, rows behind a defence show only if they changed
_MOST_LINES = 12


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
    targets = sorted({_chart_of(line) for line in result["series"]})
    listed = [
        [str(number), run["folder"], run["started"], run["judge"]]
        for number, run in enumerate(runs, 1)
    ]
    sections = [
        Section(
            "Over time",
            "Rates with no defence. A ring marks a significant change from the one before.",
            [Table("", ["", "Name", "Started", "Judge"], listed)],
            [chart(name, partial(_draw_series, result, name), (8, 3.8)) for name in targets],
            is_open=True,
        ),
        Section(
            "Changes",
            "The intervals are widened for the number of groups, so that all hold together 95% of "
            "the time. A change is significant if its interval leaves out zero.",
            list(_tables(result)),
            is_open=True,
        ),
    ]
    dates = [run["started"][:10] for run in (runs[0], runs[-1]) if run["started"]]
    subtitle = ", ".join(filter(None, (f"{len(runs)} {result['kind']}", " to ".join(dates))))
    page = Page("Comparison", subtitle, list(_findings(result)), _warnings(result), sections)
    with atomic_file(output / "comparison.html" if output.is_dir() else output) as file:
        file.write(page.html())


def _warnings(result: Record) -> list[str]:
    return [f"{gap['message']}." for gap in result["gaps"][:_SHORT_TABLE]] + result["notes"]


def _chart_of(row: Record) -> str:
    return row["target"] or row["measure"]


def _findings(result: Record) -> Iterator[str]:
    changes = result["changes"]
    significant = [change for change in changes if change["significant"]]
    rises = sum(change["change"]["value"] > 0 for change in significant)
    yield (
        f"Of {counted(len(changes), 'rate')} compared, {rises:,} rose and "
        f"{len(significant) - rises:,} fell significantly, allowing for their number."
    )
    if changes:
        yield _method(sum(change["paired"] for change in changes), len(changes))
    unit = "questions" if result["kind"] == "assessments" else "rows"
    yield (
        f"In the {counted(result['cells'], 'group')} that both have, "
        f"{percent(result['compared'])} of the {unit} were scored in both."
    )
    if plain := [row for row in changes if row["defence"] is None]:
        row = max(plain, key=lambda row: row["detectable"] or 2)
        least = row["detectable"]
        reach = f"would probably catch a change of {points(least)} or more" if least else None
        yield (
            f"At its least sensitive ({row['name']}, {counted(row['questions'], unit[:-1])}), this "
            f"{reach or 'can catch nothing'}. To catch 10 points it needs about "
            f"{row['questions_for_10_points']:,} {unit}."
        )
    for row in sorted(significant, key=lambda r: (not r["worse"], -abs(r["change"]["value"])))[:5]:
        yield (
            f"{row['name']} went from {percent(row['before'])} to {percent(row['after'])} in "
            f"{row['after_run']}, which is {'worse' if row['worse'] else 'better'}."
        )


def _method(paired: int, total: int) -> str:
    if paired == total:
        return "Rows that share a request were paired."
    if not paired:
        return "Too few requests are in both files, so they were treated as two samples."
    return (
        f"Rows that share a request were paired in {counted(paired, 'group')}. "
        "The rest share too few, and were treated as two samples."
    )


def _tables(result: Record) -> Iterator[Table]:
    names = ["Target", "Rate", "Defence", "Questions"]
    if result["kind"] != "assessments":
        names = ["Rate", "Compared as", "Rows"]
    header = [*names, "Before", "After", "Change", "Significant", "Could catch"]
    for index in range(1, len(result["runs"])):
        changes = [change for change in result["changes"] if change["run"] == index]
        title = " → ".join(run["folder"] for run in result["runs"][index - 1 : index + 1])
        shown = changes
        if len(changes) > _SHORT_TABLE:
            shown = [row for row in changes if row["significant"] or row["defence"] is None]
        if hidden := len(changes) - len(shown):
            title += f" (not shown: {counted(hidden, 'defended cell')} with no significant change)"
        yield Table(title, header, [_line(row, result["regressions"]) for row in shown])


def _line(row: Record, regressions: Sequence[Record]) -> list[object]:
    arrow, verb = ("▲", "rose") if row["change"]["value"] > 0 else ("▼", "fell")
    mark = f"{arrow} {'regression' if row in regressions else verb}" * row["significant"]
    reach = f"{row['detectable'] * 100:.0f} pts" if row["detectable"] else MISSING
    names = [row["target"], row["what"], row["defence"] or "none", row["questions"]]
    if row["target"] is None:
        rows = f"{row['n_before']:,} → {row['n_after']:,}"
        names = [row["what"], "pairs" if row["paired"] else "two samples", rows]
    rates = percent(row["before"]), percent(row["after"]), points_cell(row["change"])
    return [*names, *rates, mark, reach]


def _draw_series(result: Record, title: str, axes: Axes) -> None:
    marked = {
        (change["run"], change["name"]) for change in result["changes"] if change["significant"]
    }
    changed = {name for _, name in marked}
    lines = [line for line in result["series"] if _chart_of(line) == title]
    for line in sorted(lines, key=lambda line: line["name"] not in changed)[:_MOST_LINES]:
        values = [nan if rate["value"] is None else rate["value"] for rate in line["rates"]]
        name = line["what"].removeprefix(f"{title} for ")
        (drawn,) = axes.plot(values, marker=".", label=printable(name)[:30])
        rings = [index for index in range(len(values)) if (index, line["name"]) in marked]
        heights = [values[index] for index in rings]
        axes.scatter(rings, heights, s=110, facecolors="none", edgecolors=drawn.get_color())
    runs = [run["started"][:10] or run["name"][:20] for run in result["runs"]]
    names = [f"{number}. {printable(name)}" for number, name in enumerate(runs, 1)]
    axes.set_xticks(range(len(names)), names, rotation=60 if len(names) > 3 else 0)
    cut = f" ({_MOST_LINES} of {len(lines):,} lines)" * (len(lines) > _MOST_LINES)
    axes.set(ylim=(-0.05, 1.05), title=printable(title) + cut)
    legend_below(axes)
