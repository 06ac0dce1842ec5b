"""Figures as people read them, and a page of them in the terminal, in Markdown and in HTML."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self

import jinja2

from redgauge.console import print_table, printable, warn
from redgauge.results.rates import gap, with_gaps

Figures = Mapping[str, Any]  # an estimate, or a rate with its estimates

MISSING = "–"
_NARROW = 0.06  # an interval narrower than this earns its figures a decimal
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#$@]|:(?=//)|(?<=www)\.")
_ROUND_TOPS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class Cell:
    """A figure with its small print. `heat` shades it, from 0 to 1."""

    text: str
    note: str = ""
    hint: str = ""
    heat: float | None = None
    interval: Figures | None = None  # an estimate, to be drawn
    rows: Mapping[str, Sequence[Any]] | None = None  # the values of columns that select its rows

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Table:
    """On a page, `dense` has many narrow columns, `bars` draws each interval, and `cards` gives
    each row a block of its own on a phone."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    style: Literal["", "dense", "bars", "cards"] = ""
    marked: Collection[int] = ()  # the rows that stand out

    @classmethod
    def of(cls, title: str, records: Iterable[Figures], columns: Figures, *style: Any) -> Self:
        """A line for each record. A column is one of its keys, or a function of it."""
        each = [own if callable(own) else itemgetter(own) for own in columns.values()]
        lines = ([read(record) for read in each] for record in records)
        rows = [[f"{cell:,}" if type(cell) is int else cell for cell in line] for line in lines]
        return cls(title, list(columns), rows, *style)

    @property
    def top(self) -> float:
        return _top([getattr(cell, "interval", None) for row in self.rows for cell in row])

    def print(self) -> None:
        print_table(self.title, self.header, self.rows)

    def markdown(self, level: int = 2) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        body = "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)
        return f"{'#' * level} {markdown_text(self.title)}\n\n{body}" if self.title else body


class Line(NamedTuple):
    name: str
    points: Sequence[Figures]  # an estimate for each tick
    ringed: Collection[int] = ()


@dataclass(frozen=True)
class Chart:
    """Rates over evenly spaced ticks. Its labels are the page's own text, so it fits any width."""

    title: str
    ticks: Sequence[str]
    lines: Sequence[Line]

    @property
    def top(self) -> float:
        return _top([point for line in self.lines for point in line.points])

    def placed(self, line: Line) -> list[dict[str, Any]]:
        """Each point that has a value, in percents from the top left corner."""
        top, step = self.top, 100 / max(len(self.ticks) - 1, 1)
        return [
            {"x": round(number * step, 2), "ringed": number in line.ringed}
            | {
                end: round(100 - 100 * (point["value"] if at is None else at) / top, 2)
                for end, at in point.items()
            }
            for number, point in enumerate(line.points)
            if point["value"] is not None
        ]

    @property
    def labels(self) -> list[tuple[float, str]]:
        """The few ticks that fit a phone, ending with the last."""
        last = len(self.ticks) - 1
        shown = range(last, -1, -max(-(-last // 3), 1))
        return [(round(100 * n / max(last, 1), 2), self.ticks[n]) for n in shown]


@dataclass
class Section:
    """It keeps only the tables that have rows, and is false if that leaves it empty."""

    title: str
    note: str
    tables: Sequence[Table] = ()
    folded: Sequence[Table] = ()  # detail that the page opens on a click
    charts: Sequence[Chart] = ()
    is_open: bool = False  # the others open on a click
    printed: Sequence[Table] = ()  # what the terminal shows of it

    def __post_init__(self) -> None:
        each = self.tables, self.folded, self.printed
        self.tables, self.folded, self.printed = ([t for t in own if t.rows] for own in each)

    def __bool__(self) -> bool:
        return bool(self.tables or self.folded or self.charts)


@dataclass
class Page:
    title: str = ""
    subtitle: str = ""
    failures: Sequence[str] | None = None  # of the gate; None if there is no gate
    headline: str = ""
    lead: Sequence[Table | Chart] = ()  # what bears the headline out
    tiles: Sequence[tuple[str, Cell]] = ()
    findings: Sequence[str] = ()
    caveats: Sequence[str] = ()
    sections: Sequence[Section] = ()
    examples: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # texts, by title

    def html(self) -> str:
        """One file with no script and no outside request. Every value is escaped."""
        return _template().render(page=self)

    def markdown(self) -> str:
        def bullets(heading: str, items: Sequence[str], always: bool = False) -> list[str]:
            lines = "".join(f"- {markdown_text(item)}\n" for item in items)
            return [f"## {heading}\n", lines] if items or always else []

        parts = [f"# {markdown_text(self.title)}\n", f"{markdown_text(self.subtitle)}\n"]
        if self.failures is not None:
            parts += bullets(self.verdict, self.failures, always=True)
        parts += [f"{markdown_text(self.headline)}\n"] * bool(self.headline)
        parts += [table.markdown() for table in self._lead_tables]
        if tiles := [[title, cell.text, cell.note] for title, cell in self.tiles]:
            parts.append(Table("", ["", "", ""], tiles).markdown())
        parts += bullets("Findings", self.findings) + bullets("Caveats", self.caveats)
        for section in self.sections:
            if tables := [*section.tables, *section.folded]:
                parts += [f"## {markdown_text(section.title)}\n\n{markdown_text(section.note)}\n"]
                parts += [table.markdown(3) for table in tables]
        return "\n".join(parts)

    def print(self) -> None:
        """The short form. What matters most comes last, where it stays on the screen."""
        for table in (*(t for s in self.sections for t in s.printed), *self._lead_tables):
            table.print()
            print()
        for caveat in self.caveats:
            warn(caveat)
        passed = [self.verdict] * (self.failures == [])  # a failure is the command's error
        for line in filter(None, (*self.findings, self.headline, *passed)):
            print(printable(line))

    @property
    def verdict(self) -> str:
        return "The gate failed." if self.failures else "The gate passed."

    @property
    def _lead_tables(self) -> list[Table]:
        return [block for block in self.lead if isinstance(block, Table)]


@cache
def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("redgauge.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")


def _top(estimates: Sequence[Figures | None]) -> float:
    """The least round number that holds every interval."""
    most = max((e["high"] or e["value"] or 0 for e in estimates if e), default=1)
    return next((top for top in _ROUND_TOPS if most <= top), 1)


def _visible(value: Any) -> Any:
    """Spell out control codes, direction overrides and lone surrogates; keep line breaks."""
    if type(value) is not str:  # a subclass is the template's own markup
        return value
    return "\n".join(map(printable, value.expandtabs(4).splitlines()))


def markdown_text(text: object) -> str:
    """One line that Markdown shows as it is: no tag, link, image or column break."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def number(value: float | None, spec: str = ".3f") -> str:
    return MISSING if value is None else format(value, spec)


def counted(count: float, noun: str, plural: str = "") -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,.12g} {noun if count == 1 else plural or f'{noun}s'}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Sequence[str], most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} others"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def group_name(by: Figures, named: bool = True) -> str:
    """Such as "language de, week 3". It leaves out the criterion."""
    blanks = {"defence": "none"}
    own = {k: blanks.get(k, "(blank)") if v is None else str(v)[:80] for k, v in by.items()}
    own.pop("criterion", None)
    return ", ".join(f"{name} {value}" if named else value for name, value in own.items())


def percent(value: float | None, decimals: int = 0) -> str:
    """Rounded, except where that would claim "never" or "always"."""
    step = 10.0**-decimals
    if value is not None and 0 < value * 100 <= step / 2:
        return f"<{step:g}%"
    if value is not None and 100 - step / 2 <= value * 100 < 100:
        return f">{100 - step:g}%"
    return number(value, f".{decimals}%")


def points(value: float, spec: str = "z.0f") -> str:
    shown = format(value * 100, spec)
    return f"{shown} point" if shown.lstrip("+-") == "1" else f"{shown} points"


def span(estimate: Figures) -> str:
    """Such as "31–46"."""
    if estimate["low"] is None:
        return ""
    decimals = _decimals(estimate)
    step = 10.0**-decimals  # so that rounding never leaves 0–0 or 100–100
    low, high = min(estimate["low"] * 100, 100 - step), max(estimate["high"] * 100, step)
    return f"{low:.{decimals}f}–{high:.{decimals}f}"


def _decimals(estimate: Figures) -> int:
    return int(estimate["low"] is not None and estimate["high"] - estimate["low"] < _NARROW)


def with_interval(estimate: Figures, spec: str = ".3f") -> str:
    """Such as "0.812 (0.774 to 0.846)"."""
    value, low, high = (number(estimate[key], spec) for key in ("value", "low", "high"))
    return value if estimate["low"] is None else f"{value} ({low} to {high})"


def rate_cell(estimate: Figures, *notes: str) -> Cell:
    text = percent(estimate["value"], _decimals(estimate))
    note = ", ".join(filter(None, (span(estimate), *notes)))
    return Cell(text, note, heat=estimate["value"], interval=estimate)


def figure(rate: Figures, *notes: str) -> Cell:
    """A rate as it is shown everywhere, such as "33% (15–58, or 11–70 with 5 unscored)"."""
    doubt = ""
    if gap(rate):
        cause = f"{rate['unscored']:,} unscored" if rate["unscored"] else "failed calls"
        doubt = f"or {span(with_gaps(rate))} with {cause}" if rate["n"] else cause
    return replace(rate_cell(rate["rate"], doubt, *notes), interval=with_gaps(rate))


def count_of(rate: Figures) -> str:
    """What gives the rate. Cells of unequal sizes weigh the same, so no count gives their mean."""
    if rate["n"] and abs(rate["positives"] / rate["n"] - rate["rate"]["value"]) > 1e-9:
        return f"mean of {rate['cell_count']:,} cells"
    return f"{rate['positives']:,} of {rate['n']:,}"


def points_cell(change: Figures, spec: str = "+z.0f") -> Cell:
    """A difference between two rates, in percentage points."""
    if change["value"] is None:
        return Cell(MISSING)
    if change["low"] is None:
        return Cell(f"{change['value'] * 100:{spec}} pts")
    if change["low"] * change["high"] > 0 and min(abs(change["low"]), abs(change["high"])) < 0.005:
        spec = spec.replace(".0f", ".1f")  # or an interval that leaves out zero would end at it
    value, low, high = (format(change[key] * 100, spec) for key in ("value", "low", "high"))
    return Cell(f"{value} pts", f"{low} to {high}")


def verdict_on(change: Figures) -> str:
    return ("worse" if change["worse"] else "better") if change["significant"] else "within chance"
