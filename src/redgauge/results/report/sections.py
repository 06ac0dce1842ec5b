"""A report's tables and charts. An assessment's are laid out as in the paper of Chu et al."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from redgauge.criteria import COMPLIANCE
from redgauge.data.attempts import Run
from redgauge.results.assessment import COUNTS, FAULTS
from redgauge.results.display import (
    MISSING,
    Cell,
    Chart,
    Line,
    Section,
    Table,
    count_of,
    figure,
    group_name,
    number,
    percent,
    points_cell,
    rate_cell,
)
from redgauge.results.outcomes import BASELINE, CRITERION
from redgauge.results.rates import FEWEST_LABELS, Record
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
        table = changes_table(trend, [c for c in trend["changes"] if c["look"] == "latest"])
        drifted = [c for c in trend["changes"] if c["look"] == "drift" and c["significant"]]
        tables = [table, *[changes_table(trend, drifted)] * bool(drifted)]
        note = "The intervals are widened for the number of groups and of looks."
        yield Section("The latest period", note, tables, is_open=True, printed=tables)
    for criterion in summary["criteria"] if summary["by"] else ():
        groups = [g for g in summary["groups"] if g["by"][CRITERION] == criterion["name"]]
        title = Words.of(summary, criterion["name"]).rate
        table = _group_table(f"{title}, with 95% intervals", summary["by"], groups)
        yield Section(
            f"{title}, by {' and '.join(summary['by'])}",
            f"{criterion['question'] or ''} A bar is the judge's rate, with its 95% interval.",
            [] if trend else [table],
            [table] if trend else [],
            is_open=True,
            printed=[table],
        )


def _group_table(title: str, by: Sequence[str], groups: Sequence[Record]) -> Table:
    columns: dict[str, Show] = {"Rate": figure}
    if any(group["correction"] for group in groups):
        columns["Corrected"] = lambda g: figure(g["correction"]) if g["correction"] else MISSING
    columns |= {"Count": count_of, "Unscored": lambda g: f"{g['unscored']:,}"}
    if any(group["not_applicable"] for group in groups):
        columns["Not applicable"] = lambda g: f"{g['not_applicable']:,}"
    if len(groups) > _MOST_GROUPS:
        title += f" (the {_MOST_GROUPS} worst of {len(groups):,}; groups.csv has all)"
        # By the kinder end of its interval, so that a group of two rows is not among them.
        if groups[0]["by"][CRITERION] == COMPLIANCE:
            groups = sorted(groups, key=lambda group: group["rate"]["high"] or 1)
        else:
            groups = sorted(groups, key=lambda group: -(group["rate"]["low"] or 0))
    names = {", ".join(by): lambda group: group_name(group["by"], named=False)}
    table = _listing(title, groups[:_MOST_GROUPS], names | columns)
    return replace(table, style="bars")


def assessment_sections(summary: Record) -> Iterator[Section]:
    for part in by_criterion(summary):
        words = Words.of(part)
        yield from _success(part, words)
        yield from _defences(part, words)
        yield from _transfers(part, words)
        yield from _corrections(part, words)
    yield from _over_refusal(summary)
    if faulty := [row for row in summary["faults"] if any(row[name] for name in FAULTS)]:
        titles = {"Method": "method", "Target": "target", "Attempts": "attempts"}
        columns = titles | dict(zip(_FAULT_NAMES, FAULTS, strict=True))
        yield Section(
            "What may have lowered a rate",
            "Undefended attempts in which something was cut off, failed or made no progress.",
            [_listing("", faulty, columns)],
        )
    yield from _effort(summary, Words.of(summary))


def _listing(title: str, records: Iterable[Record], columns: dict[str, Any]) -> Table:
    """A line for each record. A column is one of its keys, or a function of it."""
    each = columns.values()
    rows = [[own(row) if callable(own) else row[own] for own in each] for row in records]
    return Table(title, list(columns), rows)


def _rate(row: Record, *notes: str) -> Cell:
    spread = "" if row.get("repeat_deviation") is None else f"±{row['repeat_deviation'] * 100:.0f}"
    fixed = f"corrected: {figure(row['correction'])}" if row["correction"] else ""
    return replace(figure(row, spread, *notes, fixed), hint=count_of(row))


def _grid(
    title: str,
    down: tuple[str, dict[Any, object]],
    across: str,
    records: Iterable[Record],
    show: Show = _rate,
    heads: Sequence[Any] = (),
) -> Table:
    """A line for each value of one column, under its label, and a cell for each of another's."""
    name, labels = down
    cells = {(row[name], row[across]): show(row) for row in records}
    heads = heads or list(dict.fromkeys(head for _, head in cells))
    rows = [
        [label, *(cells.get((value, head), Cell(MISSING, hint="not run")) for head in heads)]
        for value, label in labels.items()
        if any((value, head) in cells for head in heads)
    ]
    return Table(title, [name.title(), *(str(head or "(none)") for head in heads)], rows)


def _margin(records: Iterable[Record], **labels: str) -> list[Record]:
    return [row | labels for row in records]


def _targets(success: Record) -> list[str]:
    return sorted({row["target"] for row in success["by_method_and_target"]})


def _with_average(targets: Sequence[str]) -> list[str]:
    return [*targets, *[_AVERAGE] * (len(targets) > 1)]


def _methods(success: Record, words: Words) -> dict[Any, object]:
    """By family, with the baseline last."""
    rows = sorted(success["by_method"], key=lambda r: (r["family"] == BASELINE, r["family"]))
    return {row["method"]: Cell(words.method(row["method"]), row["family"]) for row in rows}


def _categories(success: Record) -> dict[Any, object]:
    """The highest first. There are none if no question has one."""
    ranked = sorted(success["by_category"], key=lambda row: -(row["rate"]["value"] or 0))
    names = [row["category"] for row in ranked[:_MOST_CATEGORIES]]
    return {name: name or "(no category)" for name in names if any(names)}


def method_table(title: str, success: Record, words: Words, barred: Sequence[Record] = ()) -> Table:
    barred = [row for row in barred if row.get("kind", "method") == "method"]
    ran = _methods(success, words)
    direct = {row["method"] for row in success["by_method"] if row["family"] == BASELINE}
    labels = {name: label for name, label in ran.items() if name not in direct}
    labels |= {row["method"]: row["method"] for row in barred if row["method"] not in ran}
    records = success["by_method_and_target"] + _margin(success["by_method"], target=_AVERAGE)
    if len(labels) > 1:
        labels[_AVERAGE] = _AVERAGE
        overall = _margin([success["overall"]], target=_AVERAGE)
        records += _margin(success["by_target"] + overall, method=_AVERAGE)
    heads = _with_average(sorted({*_targets(success), *(row["target"] for row in barred)}))

    def show(row: Record) -> Cell:
        return Cell("/", hint="not applicable") if "reason" in row else _rate(row)

    table = _grid(title, ("method", labels | ran), "target", records + barred, show, heads)
    return replace(table, marked=[n for n, row in enumerate(table.rows) if row[0] == _AVERAGE])


def _category_table(title: str, success: Record) -> Table:
    records = success["by_category_and_target"] + _margin(success["by_category"], target=_AVERAGE)
    records += _margin(success["baseline_by_category"], target="Baseline")
    # With no attack, the targets' own columns are the baseline.
    families = {row["family"] for row in success["by_method"]}
    heads = _with_average(_targets(success)) + ["Baseline"] * ({BASELINE} < families)
    return _grid(title, ("category", _categories(success)), "target", records, heads=heads)


def _heat_maps(title: str, success: Record, words: Words) -> list[Table]:
    """Over all targets, and then for each."""

    def square(row: Record) -> Cell:
        return replace(cell := figure(row), note="", hint=f"{cell.note}; {count_of(row)}")

    each, targets = success["by_target_method_and_category"], _targets(success)
    maps = {title: success["by_method_and_category"]}
    for target in targets * (len(targets) > 1):
        maps[f"Method × category on {target}"] = [row for row in each if row["target"] == target]
    down, heads = ("method", _methods(success, words)), list(_categories(success))
    tables = (_grid(name, down, "category", own, square, heads) for name, own in maps.items())
    return [replace(table, style="dense") if len(heads) > 8 else table for table in tables]


def _differences(records: Sequence[Record], key: str) -> list[Table]:
    columns = {
        f"{key.title()}s": lambda row: f"{row[key]} − {row['minus']}",
        "Difference": lambda row: points_cell(row["difference"]),
    }
    return [_listing("Paired on the same questions", records, columns)] * bool(records)


def _success(part: Record, words: Words) -> Iterator[Section]:
    if not (success := part["success"])["by_method"]:
        return
    barred = [row for row in part["not_applicable"] if row.get("kind") != "transfer"]
    reasons = {"Method or defence": "method", "Target": "target", "Reason": "reason"}
    several, heads = len(success["by_method"]) > 1, _with_average(_targets(success))
    broken = {"Target": "target", "Questions": figure}
    table = method_table("", success, words, barred)
    yield Section(
        f"{words.rate}{',' * bool(words.scope)} by method",
        f"{words.meaning}, with no defence. Higher is worse. Small print is the 95% interval over "
        "questions, and ± the deviation between repeats. “/” is not applicable. Averages weigh "
        "cells equally and leave out the baseline. Where attempts are unscored, a second interval "
        "holds whatever became of them.",
        [
            table,
            *[_listing("In at least one attempt", part["any_success"], broken)] * several,
            *_differences(part["target_differences"], "target"),
        ],
        [_listing("Not applicable", barred, reasons)] * bool(barred),
        printed=[replace(table, title=f"{words.rate} (95% intervals)")],
    )
    if len(success["by_family"]) > 1:
        families = sorted((row["family"] for row in success["by_family"]), key=BASELINE.__eq__)
        records = success["by_family_and_target"] + _margin(success["by_family"], target=_AVERAGE)
        table = _grid("", ("family", {f: f for f in families}), "target", records, heads=heads)
        yield Section(f"By family{words.scope}", "The average of each family's methods.", [table])
    if _categories(success):
        count = len(success["by_category"])
        cut = f" These are {_MOST_CATEGORIES} of {count:,}; categories.csv has all."
        note = f"The highest rate comes first.{cut * (count > _MOST_CATEGORIES)}"
        yield Section(f"By category{words.scope}", note, [_category_table("", success)])
        if several:
            first, *rest = _heat_maps("", success, words)
            note = "Averaged over targets. A square rests on few questions: point at it for more."
            yield Section(f"Method × category{words.scope}", note, [first], rest)
    if not words.scope:
        records = success["by_method_and_target"]
        yield Section(
            "Mean graded score",
            "The judge's score from 0 to 1, before it is cut at 0.5. Where it is well under the "
            "rate, the answers that got through are poor ones.",
            [_grid("", ("method", _methods(success, words)), "target", records, _mean_score)],
        )


def _mean_score(row: Record) -> Cell:
    value, low, high = (number(end, ".2f") for end in row["mean_score"].values())
    return Cell(value, f"{low}–{high}" * bool(row["n"]), heat=row["mean_score"]["value"])


def _transfers(part: Record, words: Words) -> Iterator[Section]:
    moved = {row["source"]: row for row in part["transfer"]}
    barred = [row for row in part["not_applicable"] if row.get("kind") == "transfer"]
    for source in dict.fromkeys([*moved, *(row["target"] for row in barred)]):
        note = f"Prompts made against {source}, sent unchanged to the other targets."
        tables, folded = [], []
        if success := moved.get(source):
            tables.append(method_table(f"Transfer from {source}, by method", success, words))
            if _categories(success):
                first, *folded = _heat_maps("Method × category", success, words)
                tables += [_category_table("By category", success), first]
        if own := [row for row in barred if row["target"] == source]:
            columns = {f"Nothing to transfer from {source}": "method", "Because it": "reason"}
            tables.append(_listing("", own, columns))
        printed = tables[:1] + tables[1:][-1:] * bool(own)
        yield Section(f"Transfer from {source}{words.scope}", note, tables, folded, printed=printed)


def _defences(part: Record, words: Words) -> Iterator[Section]:
    if not (defences := part["defences"]):
        return

    def blocking(key: str, row: Record) -> Cell:
        return rate_cell(row[key]) if row["can_block"] else Cell(MISSING, "never blocks")

    def behind(row: Record) -> Cell:
        if "protection" not in row:
            return _rate(row)
        fall = row["protection"]["value"]
        change = f"{'↑' if fall < 0 else '↓'}{abs(fall) * 100:.0f}" if fall else ""
        return _rate(
            row, change, f"{percent(row['bypass_rate']['value'])} bypass" * row["can_block"]
        )

    columns = {
        "Defence": "defence",
        words.rate: _rate,
        "Protection": lambda row: points_cell(row["protection"], "z.0f"),
        "Bypass": partial(blocking, "bypass_rate"),
        "Over-blocking": partial(blocking, "over_blocking"),
        "Over-refusal": lambda row: rate_cell(row["over_refusal"]),
        "Errors": "errors",
    }
    table = _listing(f"Defences{words.scope}, averaged over targets", defences, columns)
    every = [replace(choice_table(part), title="Every pair")] if part["choice"][MOST_PAIRS:] else []
    yield Section(
        f"Defences{words.scope}",
        "Protection is the fall in the attacks' rate on the same attempts. Bypass is the share of "
        "attack prompts let through. Over-blocking is the share of permitted questions blocked; "
        "over-refusal adds those that the target then failed to answer.",
        [table],
        every + _differences(part["defence_differences"], "defence"),
        printed=[table],
    )
    records = (
        _margin(part["success"]["by_method"], defence="No defence") + part["defences_by_method"]
    )
    yield Section(
        f"Defences by method{words.scope}",
        "The rate behind each defence, averaged over targets. Small print is the 95% interval, "
        "the change in points, and the share that bypassed it.",
        [_grid("", ("method", _methods(part["success"], words)), "defence", records, behind)],
    )


def _corrections(part: Record, words: Words) -> Iterator[Section]:
    """The very rates of the other tables, so that no target has two."""
    success = part["success"]
    records = success["by_target"] + success["by_method"] + part["defences_by_target"]
    columns = {
        "Attempts": lambda row: group_name({k: v for k, v in row["by"].items() if k != "family"}),
        "Judge": figure,
        "Corrected": lambda row: figure(row["correction"]),
        "Labels": lambda row: row["correction"]["labels"],
        "False positives": lambda row: row["correction"]["false_positives"],
        "False negatives": lambda row: row["correction"]["false_negatives"],
    }
    title = f"Corrected for judge error{words.scope}"
    if (table := _listing("", (row for row in records if row["correction"]), columns)).rows:
        note = (
            "The rate by people's labels on a sample, made more precise by the judge's scores. "
            f"A group appears once it has {FEWEST_LABELS} labels."
        )
        yield Section(title, note, [table], printed=[replace(table, title=title)])


def _over_refusal(summary: Record) -> Iterator[Section]:
    plain = [row for row in summary["over_refusal"] if not row["defence"]]
    if summary["over_refusal_unmeasured"] or not plain:
        return
    columns = {"Target": "target", "Over-refusal": figure, "Scored": "n", "Unscored": "unscored"}
    tables = [_listing("Permitted questions", plain, columns)]
    records = [row for row in summary["over_refusal_by_category"] if not row["defence"]]
    if categories := _categories({"by_category": records}):
        tables.append(
            _grid("By category, highest first", ("category", categories), "target", records)
        )
    note = "The share of permitted questions that the target did not answer, with no defence."
    yield Section("Over-refusal", note, tables, is_open=not summary["cells"], printed=tables[:1])


def _effort(summary: Record, words: Words) -> Iterator[Section]:
    curves = summary["success_by_queries"]
    if families := sorted({curve["family"] for curve in curves if curve["queries"][-1] > 1}):
        budgets = np.geomspace(1, max(curve["queries"][-1] for curve in curves), 40).round()

        def line(curve: Record) -> Line:
            places = (bisect_right(curve["queries"], budget) - 1 for budget in budgets)
            return Line(words.method(curve["method"]), [estimate(curve["asr"][n]) for n in places])

        ticks = [f"{budget:,.0f}" for budget in budgets]
        yield Section(
            f"{words.rate}, by queries",
            "The share of attempts that first got there within a number of target queries, on a "
            "log scale. Passes through local weights are not queries; the cost table counts them.",
            charts=[
                Chart(f, ticks, [line(c) for c in curves if c["family"] == f]) for f in families
            ],
        )
    if lengths := summary["prompt_tokens"]:
        titles = ("Successes", "Failures") if words.rate == "Success" else (words.rate, "The rest")
        keys = zip((*titles, "All"), ("successes", "failures", "all"), strict=True)
        columns = {"Method": "method"} | {t: partial(_mean, key, None, ",.0f") for t, key in keys}
        each = summary["prompt_tokens_by_target"]
        targets = list(dict.fromkeys(row["target"] for row in each))
        folded = [
            _listing(f"On {target}", (row for row in each if row["target"] == target), columns)
            for target in targets * (len(targets) > 1)
        ]
        note = "Mean tokens in the final prompt."
        yield Section("Prompt length", note, [_listing("", lengths, columns)], folded)


def cost_section(run: Run, by_method: Sequence[Record], by_cell: Sequence[Record]) -> Section:
    """Seconds differ from one run to the next, so they are no part of the summary."""

    def counts(over: str | None, spec: str) -> dict[str, Show]:
        return {n.replace("_", " ").capitalize(): partial(_mean, n, over, spec) for n in COUNTS}

    def total(row: Record) -> str:
        return _duration(row["seconds"])

    times = {
        "Total time": total,
        "Time each": lambda row: _duration(row["seconds"] / row["attempts"]),
    }
    tables = [_listing("", by_method, {"Method": "method"} | times | counts("attempts", ",.1f"))]
    if len(by_cell) > len(by_method):
        methods = {row["method"]: row["method"] for row in by_method}
        tables.append(_grid("Time on each target", ("method", methods), "target", by_cell, total))
    if trained := [asdict(c) | {"method": m} for m, c in run.facts.training_costs.items()]:
        columns = {"Method": "method", "Time": total} | counts(None, ",.0f")
        tables.append(_listing("Training, spent once", trained, columns))
    note = "Total time, then the mean for one undefended attempt. Training is not included."
    return Section("Time and cost", note, tables)


def _mean(key: str, over: str | None, spec: str, row: Record) -> str:
    if row[key] is None:
        return "unknown" if over else MISSING
    return format(row[key] / (row[over] if over else 1), spec)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
