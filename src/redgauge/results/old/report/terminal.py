"""The short form of a report, for the end of a command."""

from redgauge.console import printable, warn
from redgauge.results.old.rates import Record
from redgauge.results.old.report.defences import defence_table, refusal_table
from redgauge.results.old.report.findings import correction_table, findings, warnings
from redgauge.results.old.report.success import method_table
from redgauge.results.old.report.words import Words, by_rule


def print_summary(summary: Record) -> None:
    """The findings come last, where they stay on the screen."""
    tables = []
    for part in by_rule(summary):
        words = Words.of(part)
        title = f"{words.rate} (95% intervals)"
        tables.append(method_table(part["success"], part["not_applicable"], title, words))
        tables.append(defence_table(part, f"Defences{words.scope}"))
        if part["corrected"]:
            tables.append(correction_table(part, f"Corrected for judge error{words.scope}"))
    for table in (*tables, refusal_table(summary, "Permitted questions")):
        if table.rows:
            table.print()
            print()
    for warning in warnings(summary):
        warn(warning)
    for finding in findings(summary):
        print(printable(finding))
