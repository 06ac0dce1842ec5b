"""A page of findings, tables and charts, and its two renderings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from redgauge.console import printable
from redgauge.results.display import MISSING, Table, _decimals, markdown_text, percent, span
from redgauge.results.old import rates
from redgauge.results.old.outcomes import CRITERION, Value


@dataclass(frozen=True)
class Cell:
    """A figure with its small print. `heat` shades it and `bar` underlines it, from 0 to 1."""

    text: str
    note: str = ""
    hint: str = ""
    heat: float | None = None
    bar: float | None = None
    interval: Mapping[str, Any] | None = None  # an estimate, to be drawn
    rows: Mapping[str, Sequence[Value]] | None = None  # the values of columns that select its rows

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Chart:
    description: str
    data_url: str
    narrow_url: str = ""


@dataclass(frozen=True)
class Bars:
    """A bar chart made of the page's own text, so that it reads at any width."""

    title: str
    rows: Sequence[tuple[str, Cell]]

    @property
    def top(self) -> float:
        """The least round number that holds every interval."""
        most = max((c.interval["high"] or 0 for _, c in self.rows if c.interval), default=1)
        return next(
            top for top in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1) if most <= top
        )


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    folded: Sequence[Table] = ()  # detail that the page opens on a click
    dense: bool = False  # many narrow columns
    bars: Sequence[Bars] = ()
    is_open: bool = False  # the others open on a click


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
        if self.tiles:
            lead = [[label, cell.text, cell.note] for label, cell in self.tiles]
            parts.append(Table("", ["", "", ""], lead).markdown())
        for heading, items in (("Findings", self.findings), ("Warnings", self.warnings)):
            if items:
                parts += [f"## {heading}\n", "".join(f"- {markdown_text(i)}\n" for i in items)]
        for section in self.sections:
            if tables := section.tables or section.folded:
                parts += [
                    f"## {markdown_text(section.title)}\n",
                    f"{markdown_text(section.note)}\n",
                ]
                parts += [table.markdown(level=3) for table in tables]
        return "\n".join(parts)


def _visible(value: Any) -> Any:
    """Spell out control codes, direction overrides and lone surrogates; keep line breaks."""
    if type(value) is not str:  # a subclass is the template's own markup
        return value
    return "\n".join(map(printable, value.expandtabs(4).splitlines()))


def rate_cell(estimate: Mapping[str, Any], *notes: str, hint: str = "") -> Cell:
    note = ", ".join(filter(None, (span(estimate), *notes)))
    return Cell(percent(estimate["value"], _decimals(estimate)), note, hint, heat=estimate["value"])


def with_gaps(row: Mapping[str, Any], key: str = "asr") -> Mapping[str, Any]:
    return rates.with_gaps(row[key], row["at_least"], row["at_most"]) if gap(row) else row[key]


def gap(row: Mapping[str, Any]) -> float:
    """How far apart a rate's bounds are."""
    if "at_most" not in row:
        return 0
    return (row["at_most"]["value"] or 0) - (row["at_least"]["value"] or 0)


def gap_note(row: Mapping[str, Any], key: str = "asr") -> str:
    """Such as "or 9–61 with 7 unscored"."""
    if not gap(row):
        return ""
    cause = f"{row['unscored']:,} unscored" if row["unscored"] else "failed calls"
    return f"or {span(with_gaps(row, key))} with {cause}" if row["n"] else cause


def bounded_cell(row: Mapping[str, Any], key: str = "asr", *notes: str, hint: str = "") -> Cell:
    return rate_cell(row[key], gap_note(row, key), *notes, hint=hint)


def figure(found: rates.Measured) -> Cell:
    """A rate, or a corrected one, as it is shown everywhere."""
    return bounded_cell(vars(found), "rate")


def group_name(by: Mapping[str, Value], named: bool = True) -> str:
    """Such as "language de, week 3"."""
    own = {k: "(blank)" if v is None else str(v)[:80] for k, v in by.items() if k != CRITERION}
    return ", ".join(f"{name} {value}" if named else value for name, value in own.items())


def flat(record: Mapping[str, Any]) -> dict[str, Any]:
    """For a CSV file. An estimate becomes three columns, such as asr, asr_low and asr_high."""
    columns: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            columns |= zip((name, f"{name}_low", f"{name}_high"), value.values(), strict=True)
        else:
            columns[name] = value
    return columns


def points(value: float, spec: str = "z.0f") -> str:
    shown = format(value * 100, spec)
    return f"{shown} point" if shown.lstrip("+-") == "1" else f"{shown} points"


def points_cell(change: Mapping[str, Any], spec: str = "+z.0f") -> Cell:
    """A difference between two rates, in percentage points."""
    if change["value"] is None:
        return Cell(MISSING)
    value, low, high = (format(change[key] * 100, spec) for key in ("value", "low", "high"))
    return Cell(f"{value} pts", f"{low} to {high}")


def in_words(estimate: Mapping[str, Any], *notes: str) -> str:
    cell = rate_cell(estimate, *notes)
    return f"{cell.text} (95% interval {cell.note})"
