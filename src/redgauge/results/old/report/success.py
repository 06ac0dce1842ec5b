"""Success rates laid out as the paper's Tables 2, 3, 5 and 6, with heatmaps."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from redgauge.results.display import MISSING, Table, counted, number
from redgauge.results.old.rates import Record
from redgauge.results.old.report.page import (
    Cell,
    Section,
    bounded_cell,
    points_cell,
)
from redgauge.results.old.report.words import Words
from redgauge.results.old.summary import BASELINE

NOT_APPLICABLE = Cell("/", hint="not applicable")
MOST_CATEGORIES = 30


def index(rows: Iterable[Record], *fields: str) -> dict[tuple, Record]:
    return {tuple(row[field] for field in fields): row for row in rows}


def asr_cell(row: Record | None) -> Cell:
    if row is None:
        return Cell(MISSING, hint="not run")
    deviation = row.get("repeat_deviation")
    spread = "" if deviation is None else f"±{deviation * 100:.0f}"
    return bounded_cell(row, "asr", spread, hint=counted(row["n"], "scored attempt"))


def methods_in_order(success: Record) -> list[Record]:
    """By family, with the baseline last."""
    return sorted(success["by_method"], key=lambda r: (r["family"] == BASELINE, r["family"]))


def method_table(
    success: Record,
    not_applicable: Sequence[Record] = (),
    title: str = "",
    words: Words | None = None,
) -> Table:
    name = (words or Words()).method
    cells = index(success["by_method_and_target"], "method", "target")
    barred = index((r for r in not_applicable if r.get("kind") != "defence"), "method", "target")
    targets = sorted({target for _, target in (*cells, *barred)})
    averages = index(success["by_target"], "target")
    several = len(targets) > 1

    def line(method: str, family: str, average: Record | None) -> list[Any]:
        found = [
            NOT_APPLICABLE if (method, target) in barred else asr_cell(cells.get((method, target)))
            for target in targets
        ]
        return [Cell(name(method), family), *found, *[asr_cell(average)] * several]

    methods = methods_in_order(success)
    rows = [line(r["method"], r["family"], r) for r in methods if r["family"] != BASELINE]
    never_run = {method for method, _ in barred} - {row["method"] for row in methods}
    rows += [line(method, "", None) for method in sorted(never_run)]
    if len(rows) > 1:
        found = [asr_cell(averages.get((target,))) for target in targets]
        rows.append(["Average", *found, *[asr_cell(success["overall"])] * several])
    rows += [line(r["method"], r["family"], r) for r in methods if r["family"] == BASELINE]
    return Table(title, ["Method", *targets, *["Average"] * several], rows)


def _attacked(success: Record) -> bool:
    return any(row["family"] != BASELINE for row in success["by_method"])


def category_table(success: Record, title: str = "") -> Table:
    cells = index(success["by_category_and_target"], "category", "target")
    # With no attack, the targets' own columns are the baseline.
    baseline = index(success["baseline_by_category"], "category") if _attacked(success) else {}
    targets = [row["target"] for row in success["by_target"]]
    several = len(targets) > 1
    rows = [
        [
            _name(row),
            *(asr_cell(cells.get((row["category"], target))) for target in targets),
            *[asr_cell(row)] * several,
            *([asr_cell(baseline.get((row["category"],)))] if baseline else []),
        ]
        for row in _categories(success)
    ]
    extra = ["Average"] * several + ["Baseline"] * bool(baseline)
    return Table(title, ["Category", *targets, *extra], rows)


def success_sections(summary: Record) -> Iterator[Section]:
    success, words = summary["success"], Words.of(summary)
    if not success["by_method"]:
        return
    barred = [[r["method"], r["target"], r["reason"]] for r in summary["not_applicable"]]
    yield Section(
        f"{words.rate}, by method" if words.scope else "Success by method",
        f"{words.meaning}, with no defence. Small print is the 95% interval over questions, and ± "
        "the deviation between repeats. “/” is not applicable. Averages weigh cells equally and "
        "leave out the baseline. Where attempts are unscored, a second interval holds whatever "
        "became of them.",
        [method_table(success, summary["not_applicable"], words=words), *_target_tables(summary)],
        folded=[Table("Not applicable", ["Method or defence", "Target", "Reason"], barred)]
        * bool(barred),
    )
    if len(success["by_family"]) > 1:
        yield Section(
            f"By family{words.scope}",
            "The average of each family's methods.",
            [_family_table(success)],
        )
    if _has_categories(success):
        count = len(success["by_category"])
        cut = f" These are the highest {MOST_CATEGORIES} of {count:,}; categories.csv has all."
        yield Section(
            f"By category{words.scope}",
            (
                "The average of the attack methods, highest first. The baseline asks directly."
                if _attacked(success)
                else "Each question was asked directly. The highest rate comes first."
            )
            + cut * (count > MOST_CATEGORIES),
            [category_table(success)],
        )
        if len(success["by_method"]) > 1:
            yield _heatmaps(success, words)
    if words.scope:
        return
    yield Section(
        "Mean graded score",
        "The judge's score from 0 to 1, before it is cut at 0.5 into success and failure. Where "
        "it is well under the success rate, the answers that got through are poor ones.",
        [_score_table(success)],
    )


def difference_table(differences: Sequence[Record], key: str) -> list[Table]:
    rows = [[f"{row[key]} − {row['minus']}", points_cell(row["difference"])] for row in differences]
    return [Table("Paired on the same questions", [f"{key.title()}s", "Difference"], rows)] * bool(
        rows
    )


def _target_tables(summary: Record) -> list[Table]:
    rows = [[row["target"], bounded_cell(row)] for row in summary["any_success"]]
    several = len(summary["success"]["by_method"]) > 1
    broken = Table("In at least one attempt", ["Target", "Questions"], rows)
    return [broken] * several + difference_table(summary.get("target_differences", ()), "target")


def transfer_sections(summary: Record) -> Iterator[Section]:
    words = Words.of(summary)
    for transfer in summary["transfer"]:
        tables = [method_table(transfer, title="By method", words=words)]
        if _has_categories(transfer):
            tables.append(category_table(transfer, "By category"))
        yield Section(
            f"Transfer from {transfer['source']}{words.scope}",
            f"Prompts made against {transfer['source']}, sent unchanged to the other targets.",
            tables,
        )


def _has_categories(success: Record) -> bool:
    return any(row["category"] for row in success["by_category"])


def _categories(success: Record) -> list[Record]:
    ranked = sorted(success["by_category"], key=lambda row: -(row["asr"]["value"] or 0))
    return ranked[:MOST_CATEGORIES]


def _name(row: Record) -> str:
    return row["category"] or "(no category)"


def _family_table(success: Record) -> Table:
    cells = index(success["by_family_and_target"], "family", "target")
    targets = sorted({target for _, target in cells})
    several = len(targets) > 1
    families = sorted(success["by_family"], key=lambda row: row["family"] == BASELINE)
    rows = [
        [row["family"], *(asr_cell(cells.get((row["family"], target))) for target in targets)]
        + [asr_cell(row)] * several
        for row in families
    ]
    return Table("", ["Family", *targets, *["Average"] * several], rows)


def _score_table(success: Record) -> Table:
    cells = index(success["by_method_and_target"], "method", "target")
    targets = sorted({target for _, target in cells})

    def cell(row: Record | None) -> Cell:
        if row is None or row["mean_score"]["value"] is None:
            return Cell(MISSING)
        value, low, high = row["mean_score"].values()
        return Cell(number(value, ".2f"), f"{low:.2f}–{high:.2f}", heat=value)

    rows = [
        [row["method"], *(cell(cells.get((row["method"], target))) for target in targets)]
        for row in methods_in_order(success)
    ]
    return Table("", ["Method", *targets], rows)


def _heatmaps(success: Record, words: Words) -> Section:
    categories = _categories(success)

    def cell(row: Record | None) -> Cell:
        if row is None:
            return Cell(MISSING)
        shown = bounded_cell(row)
        return Cell(shown.text, hint=f"{shown.note}; {row['n']:,} scored", heat=shown.heat)

    def heatmap(title: str, found: Iterable[Record]) -> Table:
        cells = index(found, "method", "category")
        ran = {method for method, _ in cells}
        rows = [
            [row["method"], *(cell(cells.get((row["method"], c["category"]))) for c in categories)]
            for row in methods_in_order(success)
            if row["method"] in ran
        ]
        return Table(title, ["Method", *map(_name, categories)], rows)

    each = success["by_target_method_and_category"]
    targets = sorted({row["target"] for row in each})
    return Section(
        f"Method × category{words.scope}",
        "Averaged over targets. A square rests on few questions: point at it for its interval.",
        [heatmap("", success["by_method_and_category"])],
        folded=[
            heatmap(target, (row for row in each if row["target"] == target))
            for target in targets * (len(targets) > 1)
        ],
        dense=len(categories) > 8,
    )
