"""A comparison as a page. It leads with the gate's verdict, and with what got worse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from redgauge.results import display
from redgauge.results.display import Chart, Line, Page, Section, Table, counted, listed, percent
from redgauge.results.gate import went
from redgauge.results.outcomes import Record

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
    runs = [
        [run["folder"], run.get("started", "")[:16], run.get("judge", "")]
        for run in result["runs"]
        if run.get("started") or run.get("judge")
    ]
    about = Table("", ["Name", "Started", "Judge"], runs, "cards")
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
        sections=[
            Section("Changes", note, tables, is_open=True, printed=tables),
            Section("What was compared", "The earliest comes first.", [about]),
        ],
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
    moved.sort(key=lambda change: (not change["worse"], -abs(change["change"]["value"])))
    yield from (f"{went(c)}, which is {display.verdict_on(c)}." for c in moved[:_MOST_NAMED])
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
        reach = least and f"would probably catch a change of {display.points(least)} or more"
        yield (
            f"At its least sensitive ({weakest['name']}, {counted(weakest['questions'], unit)}), "
            f"this {reach or 'can catch nothing'}. To catch 10 points it needs about "
            f"{counted(weakest['questions_for_10_points'], unit)}."
        )


def changes_table(result: Record, changes: Sequence[Record]) -> Table:
    """Of one step. What got worse stands out."""

    def verdict(change: Record) -> str:
        arrow, verb = ("▲", "rose") if (change["change"]["value"] or 0) > 0 else ("▼", "fell")
        return f"{arrow} {'regression' if change['regression'] else verb}" * change["significant"]

    def reach(change: Record) -> str:
        return f"{least * 100:.0f} pts" if (least := change["detectable"]) else display.MISSING

    title = f"{changes[0]['before_run']} → {changes[0]['after_run']}"
    if len(every := changes) > _SHORT_TABLE:
        changes = [change for change in every if change["significant"] or not change.get("defence")]
    if hidden := len(every) - len(changes):
        title += f" (not shown: {counted(hidden, 'defended cell')} with no significant change)"
    decimals = int(not (are_rates := bool(result["series"])))
    columns = {
        "Rate" if are_rates else "Figure": "name",
        "Compared as": lambda change: "pairs" if change.get("paired", True) else "two samples",
        "Rows": lambda change: f"{change['n_before']:,} → {change['n_after']:,}",
        "Before": lambda change: percent(change["before"], decimals),
        "After": lambda change: percent(change["after"], decimals),
        "Change": lambda change: display.points_cell(change["change"], f"+z.{decimals}f"),
        "Significant": verdict,
    } | ({"Could catch": reach} if are_rates else {})
    worse = [n for n, change in enumerate(changes) if change["worse"] and change["significant"]]
    return Table.of(title, changes, columns, "cards", worse)


def series_charts(result: Record) -> list[Chart]:
    """One for each target or criterion. The lines that changed come first."""
    names = [run["folder"] for run in result["runs"]]
    ticks = [
        run.get("started", "")[:10] or run.get("name", run["folder"]) for run in result["runs"]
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
    charts = []
    for title, own in lines.items():
        cut = f" ({_MOST_LINES} of {len(own):,} lines)" * (len(own) > _MOST_LINES)
        charts.append(Chart(title + cut, ticks, own[:_MOST_LINES]))
    return charts
