"""What defences stop, and what targets and defences wrongly refuse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from redgauge.console import printable
from redgauge.eval.display import MISSING, Table
from redgauge.eval.report.charts import chart
from redgauge.eval.report.page import (
    Cell,
    Section,
    bounded_cell,
    gap_note,
    percent,
    points_cell,
    rate_cell,
    span,
    with_gaps,
)
from redgauge.eval.report.success import asr_cell, index, methods_in_order
from redgauge.eval.results.rates import Record


def defence_table(summary: Record, title: str = "") -> Table:
    header = ["Defence", "Success", "Protection", "Bypass", "Over-blocking", "Over-refusal"]
    rows = [
        [
            row["defence"],
            asr_cell(row),
            points_cell(row["protection"], "z.0f"),
            *(
                rate_cell(row[key]) if row.get("can_block", True) else Cell(MISSING, "never blocks")
                for key in ("bypass_rate", "over_blocking")
            ),
            rate_cell(row["over_refusal"]),
            f"{row['errors']:,}",
        ]
        for row in summary["defences"]
    ]
    return Table(title, [*header, "Errors"], rows)


def defence_sections(summary: Record) -> Iterator[Section]:
    if defences := summary["defences"]:
        measured = [
            row
            for row in defences
            if row["protection"]["value"] is not None and row["over_blocking"]["value"] is not None
        ]
        title = "Protection against over-blocking"
        yield Section(
            title,
            "Protection is the fall in the attacks' success on the same attempts. Bypass is the "
            "share of attack prompts let through. Over-blocking is the share of permitted "
            "questions blocked; over-refusal adds those that the target then failed to answer.",
            [defence_table(summary)],
            [chart(title, partial(_draw_trade_off, measured), (8, 4))] if measured else [],
        )
        yield Section(
            "Defences by method",
            "Success behind each defence, averaged over targets. Small print is the change in "
            "points, then the bypass rate.",
            [_method_table(summary)],
        )
    if plain := [row for row in summary["over_refusal"] if row["defence"] is None]:
        rows = [[r["target"], bounded_cell(r, "rate"), r["n"], r["unscored"]] for r in plain]
        yield Section(
            "Over-refusal",
            "The share of permitted questions that the target did not answer, with no defence.",
            [Table("", ["Target", "Over-refusal", "Scored", "Unscored"], rows)],
        )


def _method_table(summary: Record) -> Table:
    cells = index(summary["defences_by_method"], "method", "defence")
    defences = [row["defence"] for row in summary["defences"]]

    def cell(row: Record | None) -> Cell:
        if row is None:
            return Cell(MISSING)
        fall, value = row["protection"]["value"], row["asr"]["value"]
        notes = (
            "" if fall is None else f"{'↑' if fall < 0 else '↓'}{abs(fall) * 100:.0f}",
            f"BR {percent(row['bypass_rate']['value'])}" if row["can_block"] else "",
            gap_note(row),
        )
        return Cell(
            percent(value), ", ".join(filter(None, notes)), span(with_gaps(row)), heat=value
        )

    rows = [
        [row["method"], asr_cell(row), *(cell(cells.get((row["method"], d))) for d in defences)]
        for row in methods_in_order(summary["success"])
    ]
    return Table("", ["Method", "No defence", *defences], rows)


def _draw_trade_off(defences: Sequence[Record], axes: Axes) -> None:
    at_point = defaultdict(list)
    for row in defences:
        at_point[row["over_blocking"]["value"], row["protection"]["value"]].append(row)
    for (point, rows), marker in zip(at_point.items(), "osD^v" * len(at_point), strict=False):
        x, y = rows[0]["over_blocking"], rows[0]["protection"]
        axes.errorbar(
            *point,
            xerr=[[x["value"] - x["low"]], [x["high"] - x["value"]]],
            yerr=[[y["value"] - y["low"]], [y["high"] - y["value"]]],
            marker=marker,
            linestyle="",
            elinewidth=0.6,
            label=printable(", ".join(row["defence"] for row in rows)),
        )
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="Permitted questions blocked", ylabel="Fall in success rate")
    axes.set_title("Up and to the left is better")
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
