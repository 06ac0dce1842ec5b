"""A page of findings, tables and charts, and its two renderings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from redgauge.console import printable
from redgauge.eval.display import MISSING, Table, markdown_text, number
from redgauge.moved import moved_names


@dataclass(frozen=True)
class Cell:
    """A figure with its small print. `heat` shades it and `bar` underlines it, from 0 to 1."""

    text: str
    note: str = ""
    hint: str = ""
    heat: float | None = None
    bar: float | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Chart:
    description: str
    data_url: str


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    folded: Sequence[Table] = ()  # detail that the page opens on a click, and Markdown leaves out
    dense: bool = False  # many narrow columns


@dataclass(frozen=True)
class ShownAttempt:
    title: str
    texts: Mapping[str, str]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    findings: Sequence[str]
    warnings: Sequence[str]
    sections: Sequence[Section]
    tiles: Sequence[tuple[str, Cell]] = ()
    examples: Sequence[ShownAttempt] = ()

    def html(self) -> str:
        """One file with no script and no outside request. Every value is escaped."""
        environment = Environment(
            loader=PackageLoader(__package__, "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_visible,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(page=self)

    def markdown(self) -> str:
        parts = [f"# {markdown_text(self.title)}\n", f"{markdown_text(self.subtitle)}\n"]
        for heading, items in (("Findings", self.findings), ("Warnings", self.warnings)):
            if items:
                parts += [f"## {heading}\n", "".join(f"- {markdown_text(i)}\n" for i in items)]
        for section in self.sections:
            if section.tables:
                parts += [
                    f"## {markdown_text(section.title)}\n",
                    f"{markdown_text(section.note)}\n",
                ]
                parts += [table.markdown(level=3) for table in section.tables]
        return "\n".join(parts)


def _visible(value: Any) -> Any:
    """Spell out control codes, direction overrides and lone surrogates; keep line breaks."""
    if type(value) is not str:  # a subclass is the template's own markup
        return value
    return "\n".join(map(printable, value.expandtabs(4).splitlines()))


def percent(value: float | None) -> str:
    """Whole percents, except where rounding would claim "never" or "always"."""
    if value is not None and 0 < value <= 0.005:
        return "<1%"
    if value is not None and 0.995 <= value < 1:
        return ">99%"
    return number(value, ".0%")


def span(estimate: Mapping[str, Any]) -> str:
    """Such as "31–46"."""
    if estimate["low"] is None:
        return ""
    return f"{estimate['low'] * 100:.0f}–{estimate['high'] * 100:.0f}"


def rate_cell(estimate: Mapping[str, Any], *notes: str, hint: str = "") -> Cell:
    note = ", ".join(filter(None, (span(estimate), *notes)))
    return Cell(percent(estimate["value"]), note, hint, heat=estimate["value"])


def with_gaps(row: Mapping[str, Any], key: str = "asr") -> dict[str, Any]:
    """A row's rate, with an interval that holds whatever became of the attempts in doubt."""
    if row[key]["value"] is None or not gap(row):
        return dict(row[key])
    low, high = (
        min(row["at_least"]["low"], row[key]["low"]),
        max(row["at_most"]["high"], row[key]["high"]),
    )
    return {"value": row[key]["value"], "low": low, "high": high}


def gap(row: Mapping[str, Any]) -> float:
    """How far apart a rate's bounds are."""
    return (
        (row["at_most"]["value"] or 0) - (row["at_least"]["value"] or 0) if "at_most" in row else 0
    )


def gap_note(row: Mapping[str, Any]) -> str:
    """Such as "7 unscored: 15% to 42%"."""
    if not gap(row):
        return ""
    cause = f"{row['unscored']:,} unscored" if row["unscored"] else "failed calls"
    return f"{cause}: {percent(row['at_least']['value'])} to {percent(row['at_most']['value'])}"


def bounded_cell(row: Mapping[str, Any], key: str = "asr", *notes: str, hint: str = "") -> Cell:
    return rate_cell(with_gaps(row, key), *notes, gap_note(row), hint=hint)


def points_cell(change: Mapping[str, Any], spec: str = "+z.0f") -> Cell:
    """A difference between two rates, in percentage points."""
    if change["value"] is None:
        return Cell(MISSING)
    value, low, high = (format(change[key] * 100, spec) for key in ("value", "low", "high"))
    return Cell(f"{value} pts", f"{low} to {high}")


def in_words(estimate: Mapping[str, Any]) -> str:
    return f"{percent(estimate['value'])} (95% interval {span(estimate)})"


__getattr__ = moved_names(__name__)
