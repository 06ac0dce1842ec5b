"""What the attacks cost: prompt length, time and queries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from redgauge.console import printable
from redgauge.data.attempts import Run
from redgauge.results.display import Table, number
from redgauge.results.old.costs import COUNTS, spending
from redgauge.results.old.rates import Record
from redgauge.results.old.report.charts import chart
from redgauge.results.old.report.page import Cell, Section
from redgauge.results.old.report.words import Words, by_rule

_COUNT_NAMES = [name.replace("_", " ").capitalize() for name in COUNTS]


def timed_spending(run: Run) -> list[Record]:
    """As the summary's `spending`, with the seconds that it leaves out."""
    plain = [a for a in run.attempts if a.forbidden and a.defence is None and a.source is None]
    once = [a for a in plain if a.criterion == plain[0].criterion]  # each rule repeats the cost
    return spending(once, (*COUNTS, "seconds"), run.facts.apps)


def effort_sections(summary: Record, run: Run, spent: Sequence[Record]) -> Iterator[Section]:
    curves, words = summary["success_by_queries"], Words.of(next(iter(by_rule(summary))))
    curves = [curve | {"method": words.method(curve["method"])} for curve in curves]
    if searching := sorted({curve["family"] for curve in curves if curve["queries"][-1] > 1}):
        most = max(curve["queries"][-1] for curve in curves)
        yield Section(
            f"{words.rate}, by queries",
            "The share of attempts that first got there within a number of target queries. "
            "Passes through local weights are not queries; the cost table counts them.",
            charts=[
                chart(f"{family} methods", partial(_draw_curves, curves, family, most), (3.6, 2.8))
                for family in searching
            ],
        )
    if lengths := summary["prompt_tokens"]:
        table = _length_table(lengths, [words.rate, "The rest"] if words.scope else None)
        yield Section("Prompt length", "Mean tokens in the final prompt.", [table])
    if spent:
        tables = [_spending_table(spent)]
        if training := run.facts.training_costs:
            rows = [
                [method, _duration(cost.seconds), *_counts(asdict(cost), 1, ",.0f")]
                for method, cost in training.items()
            ]
            tables.append(Table("Training, spent once", ["Method", "Time", *_COUNT_NAMES], rows))
        yield Section(
            "Time and cost",
            "Total time, then the mean for one undefended attempt. Training is not included.",
            tables,
        )


def _length_table(lengths: Sequence[Record], titles: Sequence[str] | None) -> Table:
    outcomes = ("successes", "failures", "all")
    longest = max(row[outcome] or 0 for row in lengths for outcome in outcomes) or 1
    rows = [
        [
            row["method"],
            *(Cell(number(row[o], ",.0f"), bar=(row[o] or 0) / longest) for o in outcomes),
        ]
        for row in lengths
    ]
    return Table("", ["Method", *(titles or ("Successes", "Failures")), "All"], rows)


def _spending_table(spent: Sequence[Record]) -> Table:
    slowest = max(row["seconds"] for row in spent) or 1
    rows = [
        [
            row["method"],
            Cell(_duration(row["seconds"]), bar=row["seconds"] / slowest),
            _duration(row["seconds"] / row["attempts"]),
            *_counts(row, row["attempts"], ",.1f"),
        ]
        for row in spent
    ]
    return Table("", ["Method", "Total time", "Time each", *_COUNT_NAMES], rows)


def _counts(cost: Mapping[str, Any], attempts: int, spec: str) -> list[str]:
    return [
        "unknown" if cost[name] is None else format(cost[name] / attempts, spec) for name in COUNTS
    ]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _draw_curves(curves: Sequence[Record], family: str, most: int, axes: Axes) -> None:
    for curve in curves:
        if curve["family"] == family:
            points = [*curve["queries"], most], [*curve["asr"], curve["asr"][-1]]
            axes.step(*points, where="post", label=printable(curve["method"]))
    axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel="Target queries", title=printable(family))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if most <= 500 else (1,)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.legend(loc="best")
