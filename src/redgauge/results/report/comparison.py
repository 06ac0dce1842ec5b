"""A comparison as a page. It leads with the gate's verdict, and with what got worse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from redgauge.results.comparison import went
from redgauge.results.display import (
    MISSING,
    Chart,
    Line,
    Page,
    Section,
    Table,
    counted,
    listed,
    percent,
    points,
    points_cell,
)
from redgauge.results.rates import Record

_SHORT_TABLE = 40  # in a longer one, rows behind a defence show only if they changed
_MOST_LINES = 6
_MOST_NAMED = 5


def comparison_page(result: Record) -> Page:
    steps = defaultdict(list)
    for change in result["changes"]:
        steps[change["before_run"], change["after_run"], change.get("look")].append(change)
    # A long series shows its last looks, and those of its steps in which something changed.
    shown = [
        changes
        for number, changes in enumerate(steps.values())
        if number >= len(steps) - 3 or any(change["significant"] for change in changes)
    ]
    tables = [changes_table(result, changes) for changes in shown]
    tables += [Table(**table, style="cards") for table in result["tables"]]
    note = (
        "A change is significant if its interval leaves out zero. Before and After are each "
        "side's own figure, on all of its scored rows."
    )
    sections = [Section("Changes", note, tables, is_open=True, printed=tables)]
    if any(run.get("started") or run.get("judge") for run in result["runs"]):
        rows = [
            [r["folder"], (r.get("started") or "")[:16], r.get("judge", "")] for r in result["runs"]
        ]
        runs = Table("", ["Name", "Started", "Judge"], rows, "cards")
        sections.append(Section("What was compared", "The earliest comes first.", [runs]))
    names = [run["folder"] for run in result["runs"]]
    return Page(
        title="Comparison",
        subtitle=f"{len(names)} {result['kind']} · {names[0]} to {names[-1]}",
        failures=result["failures"],
        headline=_headline(result),
        lead=series_charts(result) if len(names) > 2 else (),
        findings=list(_findings(result)),
        # Under a gate, the gaps are among its failures.
        caveats=[gap for gap in result["gaps"] if not result["failures"]] + result["caveats"],
        sections=sections,
    )


def _headline(result: Record) -> str:
    significant = [change for change in result["changes"] if change["significant"]]
    if worse := list(dict.fromkeys(change["name"] for change in significant if change["worse"])):
        return f"Significantly worse: {listed(worse)}."
    if result["gaps"]:
        return f"{counted(len(result['gaps']), 'gap')} could hide a change for the worse."
    better = list(dict.fromkeys(change["name"] for change in significant))
    return "Nothing got significantly worse." + f" Better: {listed(better)}." * bool(better)


def _findings(result: Record) -> Iterator[str]:
    changes = result["changes"]
    moved = [change for change in changes if change["significant"] and not change["regression"]]
    for change in sorted(moved, key=lambda c: (not c["worse"], -abs(c["change"]["value"])))[
        :_MOST_NAMED
    ]:
        yield f"{went(change)}, which is {'worse' if change['worse'] else 'better'}."
    if not (rates := [change for change in changes if "paired" in change]):
        return
    ways = {True: "were paired by their request", False: "were treated as two samples"}
    counts = {way: sum(rate["paired"] == paired for rate in rates) for paired, way in ways.items()}
    each = (
        f"in {counted(count, 'comparison')}, rows {way}" for way, count in counts.items() if count
    )
    yield f"The intervals are widened so that all hold together: {'; '.join(each)}."
    if plain := [rate for rate in rates if not rate["defence"] and rate["n_after"]]:
        weakest = max(plain, key=lambda rate: rate["detectable"] or 2)
        unit, least = "question" if weakest["target"] else "row", weakest["detectable"]
        reach = f"would probably catch a change of {points(least)} or more" if least else None
        yield (
            f"At its least sensitive ({weakest['name']}, {counted(weakest['questions'], unit)}), "
            f"this {reach or 'can catch nothing'}. To catch 10 points it needs about "
            f"{counted(weakest['questions_for_10_points'], unit)}."
        )


def changes_table(result: Record, changes: Sequence[Record]) -> Table:
    """Of one step. What got worse stands out."""
    title = f"{changes[0]['before_run']} → {changes[0]['after_run']}" if changes else ""
    if len(changes) > _SHORT_TABLE:
        every, changes = changes, [c for c in changes if c["significant"] or not c.get("defence")]
        if hidden := len(every) - len(changes):
            title += f" (not shown: {counted(hidden, 'defended cell')} with no significant change)"
    lines = [_line(change, is_rate=bool(result["series"])) for change in changes]
    worse = [n for n, change in enumerate(changes) if change["worse"] and change["significant"]]
    return Table(
        title, list(lines[0]) if lines else [], [[*x.values()] for x in lines], "cards", worse
    )


def _line(change: Record, is_rate: bool) -> dict[str, object]:
    arrow, verb = ("▲", "rose") if (change["change"]["value"] or 0) > 0 else ("▼", "fell")
    line: dict[str, object] = {
        "Rate" if is_rate else "Figure": change["name"],
        "Compared as": "pairs" if change.get("paired", True) else "two samples",
        "Rows": f"{change['n_before']:,} → {change['n_after']:,}",
        "Before": percent(change["before"], int(not is_rate)),
        "After": percent(change["after"], int(not is_rate)),
        "Change": points_cell(change["change"], "+z.0f" if is_rate else "+z.1f"),
        "Significant": f"{arrow} {'regression' if change['regression'] else verb}"
        * change["significant"],
    }
    if is_rate:
        line["Could catch"] = (
            f"{change['detectable'] * 100:.0f} pts" if change["detectable"] else MISSING
        )
    return line


def series_charts(result: Record) -> list[Chart]:
    """One for each target or criterion. The lines that changed come first."""
    names = [run["folder"] for run in result["runs"]]
    ticks = [
        (run.get("started") or "")[:10] or run.get("name", run["folder"]) for run in result["runs"]
    ]
    ringed = defaultdict(list)
    for change in result["changes"]:
        if change["significant"] and change["after_run"] in names:
            ringed[change["name"]].append(names.index(change["after_run"]))
    lines = defaultdict(list)
    for line in sorted(result["series"], key=lambda x: (bool(x["by"]), x["name"] not in ringed)):
        title = line["target"] or line["measure"]
        name = "all rows" if line["what"] == title else line["what"].removeprefix(f"{title} for ")
        lines[title].append(Line(name, line["rates"], ringed.get(line["name"], ())))
    return [
        Chart(
            title + f" ({_MOST_LINES} of {len(own):,} lines)" * (len(own) > _MOST_LINES),
            ticks,
            own[:_MOST_LINES],
        )
        for title, own in lines.items()
    ]
