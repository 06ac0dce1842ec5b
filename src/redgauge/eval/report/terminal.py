"""The short form of a report, for the end of a command."""

from redgauge.console import printable, warn
from redgauge.eval.display import Table
from redgauge.eval.report.defences import defence_table
from redgauge.eval.report.findings import correction_table, findings, warnings
from redgauge.eval.report.page import bounded_cell
from redgauge.eval.report.success import method_table
from redgauge.eval.results.rates import Record


def print_summary(summary: Record) -> None:
    refusals = [
        [row["target"], bounded_cell(row, "rate"), row["unscored"]]
        for row in summary["over_refusal"]
        if row["defence"] is None
    ]
    tables = [
        method_table(summary["success"], summary["not_applicable"], "Success (95% intervals)"),
        Table("Permitted questions", ["Target", "Over-refusal", "Unscored"], refusals),
        defence_table(summary, "Defences"),
    ]
    if summary["corrected"]:
        tables.append(correction_table(summary, "Corrected for judge error"))
    for table in tables:
        if table.rows:
            table.print()
            print()
    for finding in findings(summary):
        print(printable(finding))
    for warning in warnings(summary):
        warn(warning)
