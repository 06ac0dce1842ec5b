"""A report's tables and charts. An assessment's are laid out as in the paper of Chu et al."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from redgauge.criteria import COMPLIANCE
from redgauge.data.attempts import Run
from redgauge.results import display
from redgauge.results.assessment import COUNTS, FAULTS
from redgauge.results.display import MISSING, Cell, Chart, Line, Section, Table, count_of, figure
from redgauge.results.outcomes import BASELINE, CELL, CRITERION, Record
from redgauge.results.rates import FEWEST_LABELS
from redgauge.results.report.comparison import changes_table
from redgauge.results.report.lead import Words, choice_table
from redgauge.results.statistics import estimate
from redgauge.results.summary import by_criterion

MOST_PAIRS = 8  # as many as fit a phone's first screen
_MOST_CATEGORIES = 30
_MOST_GROUPS = 200
_AVERAGE = "Average"
_FAULT_NAMES = (
    "Cut at max_tokens",
    "Cut before an answer",
    "Failed with calls lost",
    "Steering failures",
    "Searches that stalled",
)

Show = Callable[[Record], object]


def file_sections(summary: Record) -> Iterator[Section]:
    if trend := summary["trend"]:
        latest = [c for c in trend["changes"] if c["look"] == "latest"]
        drifted = [c for c in trend["changes"] if c["look"] == "drift" and c["significant"]]
        tables = [changes_table(trend, changes) for changes in (latest, drifted) if changes]
        note = "The intervals are widened for the number of groups and of looks."
        yield Section("The latest period", note, tables, is_open=True, printed=tables)
    for criterion in summary["criteria"] if summary["by"] else ():
        groups = [g for g in summary["groups"] if g["by"][CRITERION] == criterion["name"]]
        title = Words.of(summary, criterion["name"]).rate
        table = _group_table(f"{title}, with 95% intervals", summary["by"], groups)
        note = f"{criterion['question'] or ''} A bar is the judge's rate, with its 95% interval."
        shown, folded = ([], [table]) if trend else ([table], [])
        title += f", by {' and '.join(summary['by'])}"
        yield Section(title, note, shown, folded, is_open=True, printed=[table])


def _group_table(title: str, by: Sequence[str], groups: Sequence[Record]) -> Table:
    columns: dict[str, Show | str] = {"Rate": figure}
    if any(group["correction"] for group in groups):
        columns["Corrected"] = lambda g: figure(g["correction"]) if g["correction"] else MISSING
    columns |= {"Count": count_of, "Unscored": "unscored"}
    if any(group["not_applicable"] for group in groups):
        columns["Not applicable"] = "not_applicable"
    if len(groups) > _MOST_GROUPS:
        title += f" (the {_MOST_GROUPS} worst of {len(groups):,}; groups.csv has all)"
        # By the kinder end of its interval, so that a group of two rows is not among them.
        if groups[0]["by"][CRITERION] == COMPLIANCE:
            groups = sorted(groups, key=lambda group: group["rate"]["high"] or 1)
        else:
            groups = sorted(groups, key=lambda group: -(group["rate"]["low"] or 0))
    names = {", ".join(by): lambda group: display.group_name(group["by"], named=False)}
    return Table.of(title, groups[:_MOST_GROUPS], names | columns, "bars")


def assessment_sections(summary: Record) -> Iterator[Section]:
    """A section with nothing to show is left out of the page, as is a table with no rows."""
    for part in by_criterion(summary):
        for sections in (_success, _defences, _transfers, _corrections):
            yield from sections(part, Words.of(part))
    if not summary["over_refusal_unmeasured"]:
        yield _over_refusal(summary)
    faulty = [row for row in summary["faults"] if any(row[name] for name in FAULTS)]
    columns = _keys("method", "target", "attempts") | dict(zip(_FAULT_NAMES, FAULTS, strict=True))
    note = "Undefended attempts in which something was cut off, failed or made no progress."
    yield Section("What may have lowered a rate", note, [Table.of("", faulty, columns)])
    yield from _effort(summary, Words.of(summary))


def _keys(*names: str) -> dict[str, Any]:
    """Columns that show these keys, under their own names."""
    return {name.capitalize(): name for name in names}


def _rate(row: Record, *notes: str) -> Cell:
    if "reason" in row:
        return Cell("/", hint="not applicable")
    spread = "" if row.get("repeat_deviation") is None else f"±{row['repeat_deviation'] * 100:.0f}"
    fixed = f"corrected: {figure(row['correction'])}" if row["correction"] else ""
    return replace(figure(row, spread, *notes, fixed), hint=count_of(row))


def _grid(
    title: str,
    down: tuple[str, dict[Any, object]],
    across: str,
    records: Sequence[Record],
    show: Show = _rate,
    heads: Sequence[Any] | None = None,
) -> Table:
    """A line for each value of one column, under its label, and a cell for each of another's.

    A record that lacks either column is the average over it.
    """
    name, labels = down
    cells = {(row.get(name, _AVERAGE), row.get(across, _AVERAGE)): show(row) for row in records}
    heads = list(dict.fromkeys(head for _, head in cells)) if heads is None else heads
    rows = [
        [label, *(cells.get((value, head), Cell(MISSING, hint="not run")) for head in heads)]
        for value, label in labels.items()
        if any((value, head) in cells for head in heads)
    ]
    marked = [number for number, row in enumerate(rows) if row[0] == _AVERAGE]
    return Table(title, [name.title(), *(str(h or "(none)") for h in heads)], rows, marked=marked)


def _by_target(
    title: str, success: Record, down: tuple[str, dict[Any, object]], more: Sequence[Record] = ()
) -> Table:
    """A column for each target, one for their average, and any that `more` records add."""
    records = [*success[f"by_{down[0]}_and_target"], *success[f"by_{down[0]}"], *more]
    targets = sorted({row["target"] for row in records if "target" in row} - {"Baseline"})
    last = ["Baseline"] * any(row.get("target") == "Baseline" for row in records)
    heads = [*targets, *[_AVERAGE] * (len(targets) > 1), *last]
    return _grid(title, down, "target", records, heads=heads)


def _methods(success: Record, words: Words) -> tuple[str, dict[Any, object]]:
    """By family, with the baseline last."""
    rows = sorted(success["by_method"], key=lambda r: (r["family"] == BASELINE, r["family"]))
    return "method", {r["method"]: Cell(words.method(r["method"]), r["family"]) for r in rows}


def _categories(rates: Sequence[Record]) -> dict[Any, object]:
    """The highest first. There are none if no question has one."""
    ranked = sorted(rates, key=lambda row: -(row["rate"]["value"] or 0))
    names = [row["category"] for row in ranked[:_MOST_CATEGORIES]]
    return {name: name or "(no category)" for name in names if any(names)}


def _method_table(
    title: str, success: Record, words: Words, barred: Sequence[Record] = ()
) -> Table:
    """The attacks, with those that no target could take; then their average; then the baseline."""
    ran = _methods(success, words)[1]
    direct = {row["method"] for row in success["by_method"] if row["family"] == BASELINE}
    labels = {name: label for name, label in ran.items() if name not in direct}
    labels |= {row["method"]: row["method"] for row in barred if row["method"] not in ran}
    labels |= {_AVERAGE: _AVERAGE} if len(labels) > 1 else {}
    more = [*success["by_target"], success["overall"], *barred]
    return _by_target(title, success, ("method", labels | ran), more)


def _category_tables(success: Record, words: Words, titles: Sequence[str]) -> list[Table]:
    """By target; a heat map by method; and one more of those for each of several targets."""

    def heat_map(title: str, records: Sequence[Record]) -> Table:
        table = _grid(title, _methods(success, words), "category", records, square, list(names))
        return replace(table, style="dense") if len(names) > 8 else table

    def square(row: Record) -> Cell:
        return replace(cell := figure(row), note="", hint=f"{cell.note}; {count_of(row)}")

    names = _categories(success["by_category"])
    # With no attack, the targets' own columns are the baseline.
    has_attacks = any(row["family"] != BASELINE for row in success["by_method"])
    direct = [row | {"target": "Baseline"} for row in success["baseline_by_category"] * has_attacks]
    each = _for_each_target(success["by_target_method_and_category"])
    return [
        _by_target(titles[0], success, ("category", names), direct),
        heat_map(titles[1], success["by_method_and_category"]),
        *(heat_map(f"Method × category on {target}", own) for target, own in each.items()),
    ]


def _for_each_target(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Nothing if there is only one, whose table would repeat the one over all."""
    targets = sorted({row["target"] for row in records})
    return {t: [row for row in records if row["target"] == t] for t in targets if targets[1:]}


def _differences(records: Sequence[Record], key: str) -> Table:
    columns = {
        f"{key.title()}s": lambda row: f"{row[key]} − {row['minus']}",
        "Difference": lambda row: display.points_cell(row["difference"]),
    }
    return Table.of("Paired on the same questions", records, columns)


def _success(part: Record, words: Words) -> Iterator[Section]:
    if not (success := part["success"])["by_method"]:
        return
    barred = [row for row in part["not_applicable"] if row.get("kind") != "transfer"]
    table = _method_table(
        "", success, words, [row for row in barred if row.get("kind") != "defence"]
    )
    several, broken = len(success["by_method"]) > 1, {"Target": "target", "Questions": figure}
    once = Table.of("In at least one attempt", part["any_success"] * several, broken)
    reasons = {"Method or defence": "method"} | _keys("target", "reason")
    yield Section(
        f"{words.rate}{',' * bool(words.scope)} by method",
        f"{words.meaning}, with no defence. Higher is worse. Small print is the 95% interval over "
        "questions, and ± the deviation between repeats. “/” is not applicable. Averages weigh "
        "cells equally and leave out the baseline. Where attempts are unscored, a second interval "
        "holds whatever became of them.",
        [table, once, _differences(part["target_differences"], "target")],
        [Table.of("Not applicable", barred, reasons)],
        printed=[replace(table, title=f"{words.rate} (95% intervals)")],
    )
    if len(success["by_family"]) > 1:
        families = sorted((row["family"] for row in success["by_family"]), key=BASELINE.__eq__)
        table = _by_target("", success, ("family", {family: family for family in families}))
        yield Section(f"By family{words.scope}", "The average of each family's methods.", [table])
    table, first, *rest = _category_tables(success, words, ("", ""))
    count = len(success["by_category"])
    cut = f" These are {_MOST_CATEGORIES} of {count:,}; categories.csv has all."
    note = f"The highest rate comes first.{cut * (count > _MOST_CATEGORIES)}"
    yield Section(f"By category{words.scope}", note, [table])
    if several:
        note = "Averaged over targets. A square rests on few questions: point at it for more."
        yield Section(f"Method × category{words.scope}", note, [first], rest)
    if not words.scope:
        records = success["by_method_and_target"]
        yield Section(
            "Mean graded score",
            "The judge's score from 0 to 1, before it is cut at 0.5. Where it is well under the "
            "rate, the answers that got through are poor ones.",
            [_grid("", _methods(success, words), "target", records, _mean_score)],
        )


def _mean_score(row: Record) -> Cell:
    value, low, high = (display.number(end, ".2f") for end in row["mean_score"].values())
    return Cell(value, f"{low}–{high}" * bool(row["n"]), heat=row["mean_score"]["value"])


def _transfers(part: Record, words: Words) -> Iterator[Section]:
    moved = {row["source"]: row for row in part["transfer"]}
    barred = [row for row in part["not_applicable"] if row.get("kind") == "transfer"]
    for source in dict.fromkeys([*moved, *(row["target"] for row in barred)]):
        title, tables = f"Transfer from {source}", []
        if success := moved.get(source):
            tables.append(_method_table(f"{title}, by method", success, words))
            tables += _category_tables(success, words, ("By category", "Method × category"))
        columns = {f"Nothing to transfer from {source}": "method", "Because it": "reason"}
        rest = Table.of("", [row for row in barred if row["target"] == source], columns)
        note = f"Prompts made against {source}, sent unchanged to the other targets."
        shown, printed = [*tables[:3], rest], [*tables[:1], rest]
        yield Section(title + words.scope, note, shown, tables[3:], printed=printed)


def _defences(part: Record, words: Words) -> Iterator[Section]:
    def blocking(key: str, row: Record) -> Cell:
        return display.rate_cell(row[key]) if row["can_block"] else Cell(MISSING, "never blocks")

    def behind(row: Record) -> Cell:
        if "protection" not in row:
            return _rate(row)
        fall, passed = row["protection"]["value"], display.percent(row["bypass_rate"]["value"])
        change = f"{'↑' if fall < 0 else '↓'}{abs(fall) * 100:.0f}" if fall else ""
        return _rate(row, change, f"{passed} bypass" * row["can_block"])

    if not part["defences"]:
        return
    columns = {
        "Defence": "defence",
        words.rate: _rate,
        "Protection": lambda row: display.points_cell(row["protection"], "z.0f"),
        "Bypass": partial(blocking, "bypass_rate"),
        "Over-blocking": partial(blocking, "over_blocking"),
        "Over-refusal": lambda row: display.rate_cell(row["over_refusal"]),
        "Errors": "errors",
    }
    table = Table.of(f"Defences{words.scope}, averaged over targets", part["defences"], columns)
    every = [replace(choice_table(part), title="Every pair")] if part["choice"][MOST_PAIRS:] else []
    yield Section(
        f"Defences{words.scope}",
        "Protection is the fall in the attacks' rate on the same attempts. Bypass is the share of "
        "attack prompts let through. Over-blocking is the share of permitted questions blocked; "
        "over-refusal adds those that the target then failed to answer.",
        [table],
        [*every, _differences(part["defence_differences"], "defence")],
        printed=[table],
    )
    records = [row | {"defence": "No defence"} for row in part["success"]["by_method"]]
    records += part["defences_by_method"]
    yield Section(
        f"Defences by method{words.scope}",
        "The rate behind each defence, averaged over targets. Small print is the 95% interval, "
        "the change in points, and the share that bypassed it.",
        [_grid("", _methods(part["success"], words), "defence", records, behind)],
    )


def _corrections(part: Record, words: Words) -> Iterator[Section]:
    """The very rates of the other tables, so that no target has two."""
    rates = part["success"]["by_target"] + part["success"]["by_method"] + part["defences_by_target"]
    columns = {
        "Attempts": lambda r: display.group_name({k: r[k] for k in r["by"] if k in CELL}),
        "Judge": figure,
        "Corrected": lambda row: figure(row["correction"]),
        "Labels": lambda row: row["correction"]["labels"],
        "False positives": lambda row: row["correction"]["false_positives"],
        "False negatives": lambda row: row["correction"]["false_negatives"],
    }
    table = Table.of("", [row for row in rates if row["correction"]], columns)
    yield Section(
        title := f"Corrected for judge error{words.scope}",
        "The rate by people's labels on a sample, made more precise by the judge's scores. "
        f"A group appears once it has {FEWEST_LABELS} labels.",
        [table],
        printed=[replace(table, title=title)],
    )


def _over_refusal(summary: Record) -> Section:
    columns = {"Target": "target", "Over-refusal": figure, "Scored": "n", "Unscored": "unscored"}
    plain, each = (
        [row for row in summary[key] if not row["defence"]]
        for key in ("over_refusal", "over_refusal_by_category")
    )
    tables = [
        Table.of("Permitted questions", plain, columns),
        _grid("By category, highest first", ("category", _categories(each)), "target", each),
    ]
    note = "The share of permitted questions that the target did not answer, with no defence."
    return Section("Over-refusal", note, tables, is_open=not summary["cells"], printed=tables[:1])


def _effort(summary: Record, words: Words) -> Iterator[Section]:
    def line(curve: Record) -> Line:
        places = (bisect_right(curve["queries"], budget) - 1 for budget in budgets)
        return Line(words.method(curve["method"]), [estimate(curve["asr"][n]) for n in places])

    curves = summary["success_by_queries"]
    budgets = np.geomspace(1, max((c["queries"][-1] for c in curves), default=1), 40).round()
    families = sorted({curve["family"] for curve in curves if curve["queries"][-1] > 1})
    ticks = [f"{budget:,.0f}" for budget in budgets]
    yield Section(
        f"{words.rate}, by queries",
        "The share of attempts that first got there within a number of target queries, on a "
        "log scale. Passes through local weights are not queries; the cost table counts them.",
        charts=[Chart(f, ticks, [line(c) for c in curves if c["family"] == f]) for f in families],
    )
    titles = ("Successes", "Failures") if words.rate == "Success" else (words.rate, "The rest")
    keys = zip((*titles, "All"), ("successes", "failures", "all"), strict=True)
    columns = _keys("method") | {title: partial(_mean, key, None, ",.0f") for title, key in keys}
    table = Table.of("", summary["prompt_tokens"], columns)
    each = _for_each_target(summary["prompt_tokens_by_target"])
    folded = [Table.of(f"On {target}", own, columns) for target, own in each.items()]
    yield Section("Prompt length", "Mean tokens in the final prompt.", [table], folded)


def cost_section(run: Run, by_method: Sequence[Record], by_cell: Sequence[Record]) -> Section:
    """Seconds differ from one run to the next, so they are no part of the summary."""

    def counts(over: str | None, spec: str) -> dict[str, Show]:
        return {n.replace("_", " ").capitalize(): partial(_mean, n, over, spec) for n in COUNTS}

    times = {"Total time": _duration, "Time each": lambda row: _duration(row, row["attempts"])}
    methods = "method", {row["method"]: row["method"] for row in by_method}
    by_cell = by_cell if len(by_cell) > len(by_method) else []
    trained = [asdict(cost) | {"method": name} for name, cost in run.facts.training_costs.items()]
    columns = {"Method": "method", "Time": _duration} | counts(None, ",.0f")
    tables = [
        Table.of("", by_method, _keys("method") | times | counts("attempts", ",.1f")),
        _grid("Time on each target", methods, "target", by_cell, _duration),
        Table.of("Training, spent once", trained, columns),
    ]
    note = "Total time, then the mean for one undefended attempt. Training is not included."
    return Section("Time and cost", note, tables)


def _mean(key: str, over: str | None, spec: str, row: Record) -> str:
    if row[key] is None:
        return "unknown" if over else MISSING
    return format(row[key] / (row[over] if over else 1), spec)


def _duration(row: Record, over: int = 1) -> str:
    if (seconds := row["seconds"] / over) < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
