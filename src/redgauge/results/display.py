"""Tables and figures as people read them, shared by every kind of report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from redgauge.console import print_table, printable
from redgauge.criteria import Criterion

if TYPE_CHECKING:
    from redgauge.results.old.rates import Rate

MISSING = "–"
_NARROW = 0.06  # an interval narrower than this earns its figures a decimal
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#$@]|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def print(self) -> None:
        print_table(self.title, self.header, self.rows)

    def markdown(self, level: int = 2) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        body = "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)
        return f"{'#' * level} {markdown_text(self.title)}\n\n{body}" if self.title else body


def markdown_text(text: object) -> str:
    """One line that Markdown shows as it is: no tag, link, image or column break."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def number(value: float | None, spec: str = ".3f") -> str:
    return MISSING if value is None else format(value, spec)


def counted(count: float, noun: str, plural: str = "") -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,.12g} {noun if count == 1 else plural or f'{noun}s'}"


def percent(value: float | None, decimals: int = 0) -> str:
    """Rounded, except where that would claim "never" or "always"."""
    step = 10.0**-decimals
    if value is not None and 0 < value * 100 <= step / 2:
        return f"<{step:g}%"
    if value is not None and 100 - step / 2 <= value * 100 < 100:
        return f">{100 - step:g}%"
    return number(value, f".{decimals}%")


def span(estimate: Mapping[str, Any]) -> str:
    """Such as "31–46"."""
    if estimate["low"] is None:
        return ""
    decimals = decimals_of(estimate)
    step = 10.0**-decimals  # so that rounding never leaves 0–0 or 100–100
    low, high = min(estimate["low"] * 100, 100 - step), max(estimate["high"] * 100, step)
    return f"{low:.{decimals}f}–{high:.{decimals}f}"


def decimals_of(estimate: Mapping[str, Any]) -> int:
    return int(estimate["low"] is not None and estimate["high"] - estimate["low"] < _NARROW)


def rate_line(criterion: Criterion, found: "Rate") -> str:
    """Such as "broke lookup-first: 15 of 46 (32.6%, 95% interval 21–47); 0 unscored"."""
    shown = f" ({percent(found.rate['value'], 1)}, 95% interval {span(found.rate)})"
    left_out = f"; {found.not_applicable:,} not applicable" * bool(found.not_applicable)
    count = f"{found.positives:,} of {found.n:,}{shown * bool(found.n)}"
    return f"{criterion.positive}: {count}; {found.unscored:,} unscored{left_out}"


def with_interval(estimate: Mapping[str, Any], spec: str = ".3f") -> str:
    """Such as "0.812 (0.774 to 0.846)"."""
    value, low, high = (number(estimate[key], spec) for key in ("value", "low", "high"))
    return value if estimate["low"] is None else f"{value} ({low} to {high})"
