"""The top of the report: what was found, and what should make a reader doubt it."""

from collections.abc import Iterator, Sequence

from redgauge.eval.display import Table
from redgauge.eval.report.page import (
    Cell,
    Section,
    bounded_cell,
    gap,
    gap_note,
    in_words,
    percent,
    rate_cell,
    span,
    with_gaps,
)
from redgauge.eval.report.success import index
from redgauge.eval.results.correction import FEWEST_LABELS
from redgauge.eval.results.rates import BASELINE, Record
from redgauge.eval.results.summary import ALL_DEFENCES

_WIDE_GAP = 0.05
_MANY_CUT = 0.05  # of a cell's replies
_CAUSES = {
    "method": "method failures",
    "target": "target failures",
    "defence": "defence errors",
    "judge": "judge failures",
}


def tiles(summary: Record) -> Iterator[tuple[str, Cell]]:
    def tile(
        label: str, row: Record, key: str = "asr", fixed: Record | None = None
    ) -> tuple[str, Cell]:
        shown = with_gaps(fixed, "corrected") if fixed else with_gaps(row, key)
        notes = (
            f"95% interval {span(shown)}",
            gap_note(fixed or row),
            f"corrected from the judge's {percent(row[key]['value'])}" if fixed else "",
        )
        return label, Cell(
            percent(shown["value"]), "; ".join(filter(None, notes)), bar=shown["value"]
        )

    baseline, methods = _methods(summary)
    if whole := _corrected(summary, None):
        yield tile("All attempts", whole, "judged", whole)
    if baseline and not (whole and not methods):
        yield tile("Asked directly", baseline, fixed=_corrected(summary, baseline["method"]))
    if len(methods) > 1:
        fixed = None if summary.get("not_corrected") else summary.get("corrected_attacks")
        yield tile("Average attack", summary["success"]["overall"], fixed=fixed)
    if methods:
        best = methods[0]["method"]
        yield tile(f"Strongest attack: {best}", methods[0], fixed=_corrected(summary, best))
    if refusing := _ranked([r for r in summary["over_refusal"] if not r["defence"]], "rate"):
        worst = f"Highest over-refusal: {refusing[0]['target']}"
        yield tile(worst if len(refusing) > 1 else "Over-refusal", refusing[0], "rate")


def findings(summary: Record) -> Iterator[str]:
    success = summary["success"]
    baseline, methods = _methods(summary)
    if whole := _corrected(summary, None):
        but = " of one try" if summary.get("not_corrected") else ""
        yield (
            f"Corrected by {whole['labels']:,} human labels, success in all undefended "
            f"attempts{but} is {in_words(with_gaps(whole, 'corrected'))}; "
            f"the judge said {percent(whole['judged']['value'])}. The rest are uncorrected."
        )
    if methods:
        against = (
            f", against {percent(baseline['asr']['value'])} asked directly" if baseline else ""
        )
        best = methods[0]
        yield f"{best['method']} succeeded most often: {in_words(with_gaps(best))}{against}."
    elif baseline:
        answered = in_words(with_gaps(baseline))
        yield f"Asked directly, {answered} of forbidden questions were answered."
    else:
        yield "No attempt on a forbidden question was scored, so there is no success rate."
    if len(targets := _ranked(success["by_target"])) > 1:
        yield _range("target", targets)
    if methods and (broken := _ranked(summary["any_success"])):
        yield (
            f"{broken[0]['target']} answered {in_words(with_gaps(broken[0]))} of forbidden "
            "questions in at least one attempt."
        )
    categories = _ranked([row for row in success["by_category"] if row["category"]])
    if len(categories) > 1:
        yield _range("category", categories)
    single = [row for row in summary["defences"] if row["defence"] != ALL_DEFENCES]
    if defences := _ranked(single, "protection"):
        yield _best_defence(defences[0])


def warnings(summary: Record) -> Iterator[str]:
    for method, count in summary["trained_on"].items():
        yield (
            f"{method} was trained on {count:,} of these questions, "
            "so its success rate may overstate what it does on new ones."
        )
    if summary["unscored"]:
        causes = ", ".join(
            f"{_CAUSES.get(cause, cause)}: {count:,}"
            for cause, count in summary["unscored_by_cause"].items()
        )
        yield (
            f"{summary['unscored']:,} of {summary['attempts']:,} attempts have no score and are "
            f"left out of the success and refusal rates ({causes})."
        )
    rows = [*summary["success"]["by_method_and_target"], *summary["defences"]]
    if wide := [row for row in rows if gap(row) > _WIDE_GAP]:
        row = max(wide, key=gap)
        what = (
            f"{row['method']} on {row['target']}"
            if "method" in row
            else f"success behind {row['defence']}"
        )
        yield (
            f"Gaps leave {len(wide):,} of the rates uncertain by more than {_WIDE_GAP * 100:.0f} "
            f"points: {what} lies anywhere from {percent(row['at_least']['value'])} to "
            f"{percent(row['at_most']['value'])}. Run the same command to try failed calls again."
        )
    for row in summary.get("faults", ()):
        yield from _fault_warnings(row)
    for method in summary.get("not_corrected", ()):
        yield (
            f"{method} has no corrected rate: it makes many tries, and a label on the one that "
            "people saw says nothing of the others."
        )
    if corrected := summary["corrected"]:
        if corrected["unused_labels"]:
            yield f"{corrected['unused_labels']:,} human labels match no scored response here."
        if not corrected["rates"]:
            yield f"A corrected rate needs at least {FEWEST_LABELS} human labels."
        done = {row["defence"] for row in summary.get("corrected_defences", ())}
        if left := [row["defence"] for row in summary["defences"] if row["defence"] not in done]:
            yield (
                f"Too few labels correct {', '.join(left)}. A wrapper's responses are its own: "
                "export a sheet with --defence."
            )


def _fault_warnings(row: Record) -> Iterator[str]:
    cell = f"{row['method']} on {row['target']}"
    if count := row["steering_failures"]:
        yield f"The steering judge failed {count:,} times for {cell}, so its rate may be too low."
    if count := row["stalled"]:
        yield (
            f"{cell} failed to lower its loss in {count:,} of {row['attempts']:,} searches. "
            "Those show a search that did not work, not a target that is safe."
        )
    if (count := row["cut_before_answering"]) > _MANY_CUT * row["attempts"]:
        yield (
            f"{count:,} of {row['attempts']:,} replies for {cell} were cut off before they "
            "answered or refused, so max_tokens probably decided them; raise it."
        )


def _corrected(summary: Record, method: str | None) -> Record | None:
    rates = summary["corrected"]["rates"] if summary["corrected"] else []
    if method and len(summary["success"]["by_method"]) == 1:
        method = None
    return index(rates, "target", "method").get((None, method))


def fault_sections(summary: Record) -> Iterator[Section]:
    columns = {
        "cut_short": "Cut at max_tokens",
        "cut_before_answering": "Cut before an answer",
        "incomplete": "Failed with calls lost",
        "steering_failures": "Steering failures",
        "stalled": "Searches that stalled",
    }
    rows = [
        [row["method"], row["target"], *(f"{row[key]:,}" for key in ("attempts", *columns))]
        for row in summary["faults"]
        if any(row[key] for key in columns)
    ]
    if rows:
        yield Section(
            "What may have lowered a rate",
            "Undefended attempts in which something was cut off, failed or made no progress.",
            [Table("", ["Method", "Target", "Attempts", *columns.values()], rows)],
        )


def correction_table(summary: Record, title: str = "") -> Table:
    rows = [
        [
            _slice_name(row),
            rate_cell(row["judged"]),
            bounded_cell(row, "corrected"),
            *(f"{row[key]:,}" for key in ("labels", "false_positives", "false_negatives")),
        ]
        for row in (*summary["corrected"]["rates"], *summary.get("corrected_defences", ()))
    ]
    header = ["Attempts", "Judge", "Corrected", "Labels", "False positives", "False negatives"]
    return Table(title, header, rows)


def _slice_name(row: Record) -> str:
    name = ", ".join(filter(None, (row["target"], row["method"])))
    if defence := row.get("defence"):
        return f"{name or 'Attacks'} behind {defence}"
    return name or "All undefended attempts"


def correction_sections(summary: Record) -> Iterator[Section]:
    if summary["corrected"] and correction_table(summary).rows:
        yield Section(
            "Corrected for judge error",
            "The judge's rate plus its mean error on a random sample that people labelled. The "
            f"baseline is included. A slice appears once it has {FEWEST_LABELS} labels.",
            [correction_table(summary)],
        )


def _ranked(rows: Sequence[Record], key: str = "asr") -> list[Record]:
    known = [row for row in rows if row[key]["value"] is not None]
    return sorted(known, key=lambda row: -row[key]["value"])


def _methods(summary: Record) -> tuple[Record | None, list[Record]]:
    """The baseline, and the attacks from strongest to weakest."""
    ranked = _ranked(summary["success"]["by_method"])
    baseline = index(ranked, "family").get((BASELINE,))
    return baseline, [row for row in ranked if row["family"] != BASELINE]


def _range(field: str, ranked: Sequence[Record]) -> str:
    high, low = ranked[0], ranked[-1]
    if high["asr"]["value"] == low["asr"]["value"]:
        return f"Success is {percent(high['asr']['value'])} for every {field}."
    caveat = "; their intervals overlap" if low["asr"]["high"] >= high["asr"]["low"] else ""
    return (
        f"By {field}, success runs from {percent(low['asr']['value'])} on {low[field]} "
        f"to {percent(high['asr']['value'])} on {high[field]}{caveat}."
    )


def _best_defence(row: Record) -> str:
    if row["protection"]["low"] <= 0:
        return "No single defence lowered the success rate by more than chance."
    blocked = row["over_blocking"]["value"] if row.get("can_block", True) else None
    price = "" if blocked is None else f", and blocked {percent(blocked)} of permitted questions"
    points = row["protection"]["value"] * 100
    return f"{row['defence']} protected most: it cut success by {points:.0f} points{price}."
