"""An assessment as people read it: one HTML page, Markdown, CSV and the terminal."""

from redgauge.results.old.report.terminal import print_summary
from redgauge.results.old.report.write import write_reports

__all__ = ["print_summary", "write_reports"]
