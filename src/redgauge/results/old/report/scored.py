"""The report on a scored file: its rates, by any of its columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from redgauge.console import printable, warn
from redgauge.criteria import COMPLIANCE, Criterion
from redgauge.data.attempts import FACTS
from redgauge.errors import InputError
from redgauge.results.bootstrap import estimate
from redgauge.results.display import MISSING, Table, counted, rate_line
from redgauge.results.old.loading import ScoredFile
from redgauge.results.old.outcomes import CRITERION, Outcomes, Value
from redgauge.results.old.rates import Rate, Record, rates
from redgauge.results.old.report.charts import chart, legend_below
from redgauge.results.old.report.csv_tables import write_table
from redgauge.results.old.report.lead import Tile, tile
from redgauge.results.old.report.page import (
    Bars,
    Cell,
    Chart,
    Page,
    Section,
    figure,
    flat,
    group_name,
)
from redgauge.results.old.report.trust import Check, judge_check, labels_bought
from redgauge.results.old.report.words import capitalised
from redgauge.results.old.sampling import FEWEST_LABELS, Sample, bias_warnings
from redgauge.store import atomic_file, stamp, write_json

_MOST_BARS = 30
_MOST_ROWS = 200
_MOST_LINES = 6
_DATE = re.compile(r"(\d{4})[-/.]?(W?\d\d?)(?:[-/.]?(\d\d?))?(?:[T ]\d\d:\d\d.*)?", re.IGNORECASE)
_TIME_WORD = re.compile(r"(?<![a-z])(?i:date|day|week|month|quarter|year|time)|Date|Week")


def write_scored_report(
    scored: ScoredFile, by: Sequence[str], sample: Sample | None, output: Path
) -> Record:
    """Write summary.json, groups.csv, report.html and report.md, and print the short form."""
    if (output / FACTS).exists() or output.is_file():
        raise InputError(f"{output} holds other results; name a new folder as --output")
    table = scored.outcomes
    overall = rates(table, (), sample)
    groups = _in_order(table, by, sample) if by else overall
    summary: Record = {
        "rows": len(table),
        "criteria": [criterion.stored for criterion in table.criteria.values()],
        "overall": [found.record() for found in overall],
        "groups": [found.record() for found in groups],
        "warnings": list(_warnings(table, overall, sample)),
    }
    write_json(output / "summary.json", "summary", summary)
    write_groups(output / "groups.csv", summary["groups"])

    findings: list[str] = []
    sections: list[Section] = []
    for whole in overall:
        criterion = table.criteria[str(whole.by[CRITERION])]
        own = [found for found in groups if found.by[CRITERION] == criterion]
        findings += _findings(criterion, whole, own)
        findings.append(_check(scored, whole).sentence)
        sections += _sections(table.where(criterion=criterion), criterion, by, own, sample)
    page = Page(
        title=scored.path.name,
        subtitle=f"{counted(len(table), 'verdict')} · judged by "
        + ", ".join(dict.fromkeys(name for name, _ in scored.judges.values())),
        tiles=scored_tiles(scored, overall),
        findings=findings,
        warnings=summary["warnings"],
        sections=sections,
    )
    for name, text in (("report.html", page.html()), ("report.md", page.markdown())):
        with atomic_file(output / name) as file:
            file.write(text)
    for shown in (shown for section in sections for shown in section.folded):
        shown.print()
        print()
    for warning in page.warnings:
        warn(warning)
    print(*map(printable, findings), sep="\n")
    return stamp("summary", summary)


def scored_tiles(scored: ScoredFile, overall: Sequence[Rate]) -> list[Tile]:
    """Each criterion's rate, then how far each judge was checked."""
    found = []
    for whole in overall:
        criterion = scored.outcomes.criteria[str(whole.by[CRITERION])]
        notes = f"{whole.positives:,} of {whole.n:,}", _inapplicable(whole)
        cell = tile(whole.record(), "rate", *notes, rows={CRITERION: [criterion.name]})
        found.append((capitalised(criterion.positive), cell))
    checks = [_check(scored, whole).tile for whole in overall]
    if len(checks) > 1 and all(cell.text == "Exact" for _, cell in checks):
        return [*found, ("The judge", Cell("Exact", "each rule is a check, which code decides"))]
    return found + checks


def write_groups(path: Path, groups: Sequence[Record]) -> None:
    rows = []
    for group in groups:
        figures = {key: value for key, value in group.items() if key not in ("by", "correction")}
        figures["corrected"] = group["corrected"] or dict.fromkeys(group["rate"])
        columns = flat(figures)
        own = {f"by_{name}" if name in columns else name: v for name, v in group["by"].items()}
        rows.append(own | columns)
    write_table(path, rows)


def _check(scored: ScoredFile, whole: Rate) -> Check:
    criterion = scored.outcomes.criteria[str(whole.by[CRITERION])]
    correction = whole.corrected.record() if whole.corrected else None
    return judge_check(scored.path, *scored.judges[criterion.name], criterion, correction)


def _inapplicable(found: Rate) -> str:
    return f"{found.not_applicable:,} not applicable" if found.not_applicable else ""


def _findings(criterion: Criterion, whole: Rate, groups: Sequence[Rate]) -> Iterator[str]:
    yield f"{capitalised(rate_line(criterion, whole))}."
    if whole.corrected:
        yield (
            f"Corrected by human labels, that is {figure(whole.corrected)}. "
            + labels_bought(whole.corrected.record())
        )
    measured = [found for found in groups if found.n]
    if len(measured) > 1:
        # By the ends of their intervals, so that a group of two rows is neither.
        top = max(measured, key=lambda found: (found.rate["low"], found.rate["value"]))
        bottom = min(measured, key=lambda found: (found.rate["high"], found.rate["value"]))
        if (top.rate["low"] or 0) > (bottom.rate["high"] or 0):
            yield (
                f"By the judge it is clearly higher for {group_name(top.by)}, at {figure(top)}, "
                f"than for {group_name(bottom.by)}, at {figure(bottom)}."
            )
        else:
            yield f"No one of the {len(measured):,} groups stands clear of another."


def _warnings(table: Outcomes, overall: Sequence[Rate], sample: Sample | None) -> Iterator[str]:
    for whole in overall:
        if whole.unscored:
            low, high = (bound["value"] or 0 for bound in (whole.at_least, whole.at_most))
            yield (
                f"{counted(whole.unscored, 'row')} had no verdict for {whole.by[CRITERION]}. "
                f"Counted in, they could make its rate anything from {low:.1%} to {high:.1%}."
            )
    if sample:
        yield from bias_warnings(table, sample)
        if sample.unused:
            yield f"Left out {counted(sample.unused, 'human label')} with no judged response here."
        if left := [str(whole.by[CRITERION]) for whole in overall if not whole.corrected]:
            yield f"A corrected rate for {', '.join(left)} needs {FEWEST_LABELS} human labels."


def _sections(
    table: Outcomes,
    criterion: Criterion,
    by: Sequence[str],
    groups: Sequence[Rate],
    sample: Sample | None,
) -> Iterator[Section]:
    if not by:
        return
    title = capitalised(criterion.positive)
    times = [name for name in by if _is_time(name, table.columns[name].values)]
    for time in times[:1]:
        yield Section(
            f"{title}, over time",
            "The judge's rate. Each band is a 95% interval.",
            charts=[_trend(table, title, time, groups)],
            is_open=True,
        )
    # The trend line has the dates, so the bars leave them out, unless there is nothing else.
    others = [name for name in by if name not in times[:1]] or list(by)
    charted = groups if others == list(by) else _in_order(table, others, sample)
    bars, listed = _worst(charted, _MOST_BARS), _worst(groups, _MOST_ROWS)
    cut = f" These are the {len(bars)} worst of {len(charted):,} groups; groups.csv has all."
    rest = f" (the {len(listed)} worst of {len(groups):,})" * (len(listed) < len(groups))
    yield Section(
        f"{title}, by {' and '.join(others)}",
        f"{criterion.question or ''} A bar is the judge's rate, and its line the 95% interval."
        + cut * (len(bars) < len(charted)),
        bars=[Bars("", [(group_name(found.by, named=False), _bar(found)) for found in bars])],
        folded=[_table(f"{title}, with 95% intervals{rest}", by, listed, bool(sample))],
        is_open=True,
    )


def _bar(found: Rate) -> Cell:
    cell, fixed = figure(found), f"corrected: {figure(found.corrected)}" if found.corrected else ""
    notes = cell.note, f"{found.positives:,} of {found.n:,}", fixed
    return replace(cell, note="; ".join(filter(None, notes)), interval=found.rate)


def _worst(groups: Sequence[Rate], count: int) -> Sequence[Rate]:
    """By the kinder end of its interval, so that a group of two rows is not among them."""
    if len(groups) <= count:
        return groups
    if groups[0].by[CRITERION] == COMPLIANCE:
        return sorted(groups, key=lambda found: found.rate["high"] or 1)[:count]
    return sorted(groups, key=lambda found: -(found.rate["low"] or 0))[:count]


def _table(title: str, by: Sequence[str], groups: Sequence[Rate], labelled: bool) -> Table:
    columns = {
        "Rate": figure,
        "Corrected": lambda found: figure(found.corrected) if found.corrected else MISSING,
        "Count": lambda found: f"{found.positives:,} of {found.n:,}",
        "Unscored": lambda found: f"{found.unscored:,}",
        "Not applicable": lambda found: f"{found.not_applicable:,}",
    }
    if not labelled:
        del columns["Corrected"]
    if not any(found.not_applicable for found in groups):
        del columns["Not applicable"]
    rows = [
        [group_name(found.by, named=False), *(show(found) for show in columns.values())]
        for found in groups
    ]
    return Table(title, [", ".join(by), *columns], rows)


def _is_time(column: str, values: Sequence[Value]) -> bool:
    """Dates and weeks in ISO's order are, and so is anything numbered under such a name."""
    texts = [str(value) for value in values if value is not None]
    if _TIME_WORD.search(column):
        return len(texts) > 1 and all(re.search(r"\d", text) for text in texts)
    return len(texts) > 1 and all(_DATE.fullmatch(t) and not t.isdecimal() for t in texts)


def _natural(value: Value) -> tuple:
    """Week 9 comes before week 10, and no value comes last."""
    parts = re.split(r"(\d{1,18})", str(value).casefold())
    return value is None, [int(part) if n % 2 else part for n, part in enumerate(parts)]


def _in_order(table: Outcomes, by: Sequence[str], sample: Sample | None) -> list[Rate]:
    place = {name: number for number, name in enumerate(table.criteria)}
    return sorted(
        rates(table, by, sample),
        key=lambda found: (place[str(found.by[CRITERION])], *(_natural(found.by[n]) for n in by)),
    )


def _trend(table: Outcomes, title: str, time: str, groups: Sequence[Rate]) -> Chart:
    lines: dict[str, dict[Value, Rate]] = {}
    for found in groups:
        others = {name: value for name, value in found.by.items() if name != time}
        lines.setdefault(group_name(others, named=False), {})[found.by[time]] = found
    if len(lines) > _MOST_LINES:
        lines = {"": {found.by[time]: found for found in rates(table, [time])}}
    steps = sorted({step for line in lines.values() for step in line} - {None}, key=_natural)

    def draw(axes: Axes) -> None:
        for name, line in lines.items():
            estimates = (line[step].rate if step in line else estimate(None) for step in steps)
            value, low, high = np.array([list(e.values()) for e in estimates], dtype=float).T
            (drawn,) = axes.plot(value, marker="." * (len(steps) < 60), label=printable(name)[:30])
            axes.fill_between(
                range(len(steps)), low, high, color=drawn.get_color(), alpha=0.1, lw=0
            )
        ticks = range(0, len(steps), -(-len(steps) // 8) or 1)
        labels = [printable(steps[tick])[:19] for tick in ticks]
        axes.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor")
        axes.set(xlabel=printable(time), ylim=(0, None))
        if len(lines) > 1:
            legend_below(axes)

    return chart(f"{title}: the trend by {time}", draw, (8, 3.4))
