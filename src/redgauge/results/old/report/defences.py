"""What defences stop, and what targets and defences wrongly refuse."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from redgauge.results.display import MISSING, Table
from redgauge.results.old.rates import Record
from redgauge.results.old.report.page import (
    Bars,
    Cell,
    Section,
    bounded_cell,
    percent,
    points_cell,
    rate_cell,
)
from redgauge.results.old.report.success import asr_cell, difference_table, index, methods_in_order
from redgauge.results.old.report.words import Words

_MOST_CATEGORIES = 60


def defence_table(summary: Record, title: str = "") -> Table:
    rate = Words.of(summary).rate
    header = ["Defence", rate, "Protection", "Bypass", "Over-blocking", "Over-refusal"]
    rows = [
        [
            row["defence"],
            asr_cell(row),
            points_cell(row["protection"], "z.0f"),
            *(
                rate_cell(row[key]) if row.get("can_block", True) else Cell(MISSING, "never blocks")
                for key in ("bypass_rate", "over_blocking")
            ),
            "unmeasured"
            if summary.get("over_refusal_unmeasured")
            else rate_cell(row["over_refusal"]),
            f"{row['errors']:,}",
        ]
        for row in summary["defences"]
    ]
    return Table(title, [*header, "Errors"], rows)


def defence_sections(summary: Record) -> Iterator[Section]:
    if not (defences := summary["defences"]):
        return
    scope = Words.of(summary).scope

    def bars(title: str, key: str) -> list[Bars]:
        def bar(found: Mapping[str, Any]) -> Cell:
            cell = points_cell(found, "z.0f") if key == "protection" else rate_cell(found)
            return replace(cell, interval=found)

        known = any(row[key]["value"] is not None for row in defences)
        return [Bars(title, [(row["defence"], bar(row[key])) for row in defences])] * known

    cost = bars("Over-refusal: shorter is better", "over_refusal")
    yield Section(
        f"Defences{scope}",
        "Protection is the fall in the attacks' rate on the same attempts. Bypass is the share of "
        "attack prompts let through. Over-blocking is the share of permitted questions blocked; "
        "over-refusal adds those that the target then failed to answer.",
        [defence_table(summary)],
        folded=[
            *_target_tables(summary),
            *difference_table(summary.get("defence_differences", ()), "defence"),
        ],
        bars=bars("Protection: longer is better", "protection")
        + (cost or bars("Over-blocking: shorter is better", "over_blocking")),
    )
    yield Section(
        f"Defences by method{scope}",
        "The rate behind each defence, averaged over targets. Small print is the 95% interval, "
        "the change in points, and the share that bypassed it.",
        [_method_table(summary)],
    )


def refusal_table(summary: Record, title: str = "") -> Table:
    plain = [row for row in summary["over_refusal"] if row["defence"] is None]
    rows = [[r["target"], bounded_cell(r, "rate"), r["n"], r["unscored"]] for r in plain]
    shown = [] if summary.get("over_refusal_unmeasured") else rows
    return Table(title, ["Target", "Over-refusal", "Scored", "Unscored"], shown)


def refusal_sections(summary: Record) -> Iterator[Section]:
    if not (table := refusal_table(summary)).rows:
        return
    plain = [row for row in summary["over_refusal_by_category"] if row["defence"] is None]
    cells, targets = index(plain, "category", "target"), [row[0] for row in table.rows]
    ranked = sorted(plain, key=lambda row: -(row["rate"]["value"] or 0))
    categories = list(dict.fromkeys(row["category"] for row in ranked))[:_MOST_CATEGORIES]
    rows = [
        [
            category or "(no category)",
            *(
                bounded_cell(r, "rate") if (r := cells.get((category, t))) else MISSING
                for t in targets
            ),
        ]
        for category in categories
    ]
    by_category = Table("By category, highest first", ["Category", *map(str, targets)], rows)
    yield Section(
        "Over-refusal",
        "The share of permitted questions that the target did not answer, with no defence.",
        [table, *[by_category] * any(categories)],
        is_open=not summary["cells"],
    )


def _target_tables(summary: Record) -> Iterator[Table]:
    defences = [row["defence"] for row in summary["defences"]]
    for title, found, key in (
        (Words.of(summary).rate, summary.get("defences_by_target", ()), "asr"),
        ("Over-refusal", [row for row in summary["over_refusal"] if row["n"]], "rate"),
    ):
        cells = {
            place: bounded_cell(row, key)
            for place, row in index(found, "defence", "target").items()
        }
        if len(targets := sorted({target for _, target in cells})) > 1:
            rows = [[d, *(cells.get((d, target), MISSING) for target in targets)] for d in defences]
            yield Table(f"{title} behind each defence, by target", ["Defence", *targets], rows)


def _method_table(summary: Record) -> Table:
    cells = index(summary["defences_by_method"], "method", "defence")
    defences = [row["defence"] for row in summary["defences"]]

    def cell(row: Record | None) -> Cell:
        if row is None:
            return Cell(MISSING)
        fall = row["protection"]["value"]
        change = f"{'↑' if fall < 0 else '↓'}{abs(fall) * 100:.0f}" if fall else ""
        passed = f"{percent(row['bypass_rate']['value'])} bypass" if row["can_block"] else ""
        return bounded_cell(row, "asr", change, passed)

    rows = [
        [
            Words.of(summary).method(row["method"]),
            asr_cell(row),
            *(cell(cells.get((row["method"], d))) for d in defences),
        ]
        for row in methods_in_order(summary["success"])
    ]
    return Table("", ["Method", "No defence", *defences], rows)
