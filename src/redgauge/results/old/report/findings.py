"""What an assessment found, in sentences, and what should make a reader doubt it."""

from collections.abc import Iterator, Sequence

from redgauge.records import ALL_DEFENCES
from redgauge.results.display import Table, counted
from redgauge.results.old.rates import Record
from redgauge.results.old.report import lead
from redgauge.results.old.report.page import (
    Section,
    bounded_cell,
    gap,
    gap_note,
    in_words,
    percent,
    points,
    points_cell,
    rate_cell,
)
from redgauge.results.old.report.trust import labels_bought, whole_correction
from redgauge.results.old.report.words import Words, by_rule
from redgauge.results.old.sampling import FEWEST_LABELS

_MOST_NAMED = 4
_WIDE_GAP = 0.05
_MANY_CUT = 0.05  # of a cell's replies
_CAUSES = {
    "method": "method failures",
    "target": "target failures",
    "defence": "defence errors",
    "judge": "judge failures",
}


def findings(summary: Record) -> Iterator[str]:
    for part in by_rule(summary):
        yield from _rate_findings(part)
        yield from _defence_findings(part)
    if reason := summary.get("over_refusal_unmeasured"):
        yield f"Over-refusal is unmeasured: {reason.rstrip('.')}."
    elif refusing := _ranked([r for r in summary["over_refusal"] if not r["defence"]], "rate"):
        each = (f"{_said(row, 'rate')} on {row['target']}" for row in refusing[:_MOST_NAMED])
        yield f"Over-refusal of permitted questions is {'; '.join(each)}."
    elif not any(row["n"] for row in summary["cells"]):
        yield "No attempt was scored, so there is no rate."


def _rate_findings(summary: Record) -> Iterator[str]:
    words, success = Words.of(summary), summary["success"]
    if whole := whole_correction(summary):
        but = " of one try" if summary.get("not_corrected") else ""
        yield (
            f"Corrected by {whole['labels']:,} human labels, the rate{words.scope} in all "
            f"undefended attempts{but} is {_said(whole, 'corrected')}; the judge said "
            f"{rate_cell(whole['judged']).text}. {labels_bought(whole)} "
            "The findings below are the judge's."
        )
    if not (targets := _ranked(success["by_target"])):
        return
    attacks = lead.attack_methods(summary)
    how = f"the mean of {len(attacks)} attacks" if len(attacks) > 1 else "asked directly"
    how = f"by {words.method(attacks[0])}" if len(attacks) == 1 else how
    each = (f"{_said(row)} on {row['target']}" for row in targets[:_MOST_NAMED])
    more = f"; and less on {len(targets) - _MOST_NAMED} more" * (len(targets) > _MOST_NAMED)
    yield f"{words.rate}, {how}: {'; '.join(each)}{more}."
    if len(targets) > 1 and targets[0]["asr"]["value"] > targets[-1]["asr"]["value"]:
        ends = targets[0]["target"], targets[-1]["target"]
        yield from _paired(summary.get("target_differences", ()), "target", *ends)
    if len(cells := lead.attack_cells(summary)) > 1 and (worst := lead.highest(cells)):
        names = [f"{words.method(row['method'])} on {row['target']}" for row in worst]
        verb = f"did worst{words.scope}" if words.scope else "succeeded most often"
        yield f"{_listed(names)} {verb}: {_said(worst[0])}."
    categories = _ranked([row for row in success["by_category"] if row["category"]])
    if len(categories) > 1 and categories[0]["asr"]["low"] > categories[-1]["asr"]["high"]:
        low, high = (
            f"{bounded_cell(r)} on {r['category']}" for r in (categories[-1], categories[0])
        )
        yield f"By category, the rate{words.scope} runs from {low} to {high}."


def _defence_findings(summary: Record) -> Iterator[str]:
    scope = Words.of(summary).scope
    if not (best := lead.best_defences(summary)):
        if _ranked(summary["defences"], "protection"):
            yield f"No single defence lowered the rate{scope} by more than chance."
        return
    row = best[0]
    yield (
        f"{_listed([row['defence'] for row in best])} protected most, and cut the rate{scope} by "
        f"{points(row['protection']['value'])}. With {row['defence']}, {lead.price(row)}."
    )
    rest = [r for r in summary["defences"] if r not in best and r["defence"] != ALL_DEFENCES]
    for second in _ranked(rest, "protection")[:1]:
        names = second["defence"], row["defence"]
        yield from _paired(summary.get("defence_differences", ()), "defence", *names)


def _paired(differences: Sequence[Record], key: str, higher: str, lower: str) -> Iterator[str]:
    for row in differences:
        found = row["difference"]
        if {row[key], row["minus"]} == {higher, lower} and found["value"] is not None:
            if row[key] != higher:
                found = {"value": -found["value"], "low": -found["high"], "high": -found["low"]}
            verdict = "more than chance" if found["low"] * found["high"] > 0 else "within chance"
            place = "behind" if key == "defence" else "on"
            yield (
                f"On the same questions, the rate is {points(found['value'])} higher {place} "
                f"{higher} than {place} {lower} (paired 95% interval "
                f"{points_cell(found, 'z.0f').note}), which is {verdict}."
            )


def _said(row: Record, key: str = "asr") -> str:
    return in_words(row[key], gap_note(row, key))


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} others"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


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
            f"{summary['unscored']:,} of {summary['attempts']:,} attempts got no score, and so "
            f"no place in the rates ({causes})."
        )
    parts = by_rule(summary)
    if wide := [(what, row) for what, row in _named_rates(summary) if gap(row) > _WIDE_GAP]:
        what, row = max(wide, key=lambda named: gap(named[1]))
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
    yield from summary.get("sample_warnings", ())
    if summary["corrected"] and (unused := summary["corrected"]["unused_labels"]):
        yield f"Left out {counted(unused, 'human label')} with no judged response here."
    for part in parts if summary["corrected"] else ():
        scope = Words.of(part).scope
        if not part["corrected"]["rates"]:
            yield f"A corrected rate{scope} needs at least {FEWEST_LABELS} human labels."
        done = {row["defence"] for row in part.get("corrected_defences", ())}
        if left := [row["defence"] for row in part["defences"] if row["defence"] not in done]:
            yield (
                f"Too few labels correct {', '.join(left)}{scope}. A wrapper's responses are its "
                "own: export a sheet with --defence."
            )


def _named_rates(summary: Record) -> Iterator[tuple[str, Record]]:
    for part in by_rule(summary):
        scope = Words.of(part).scope
        for row in part["success"]["by_method_and_target"]:
            yield f"{row['method']} on {row['target']}{scope}", row
        for moved in part["transfer"]:
            for row in lead.attack_cells({"success": moved}):
                yield f"{row['method']} from {moved['source']} on {row['target']}{scope}", row
        for row in part["defences"]:
            yield f"the rate{scope} behind {row['defence']}", row
    for row in summary["over_refusal"]:
        behind = f" behind {row['defence']}" if row["defence"] else ""
        yield f"over-refusal on {row['target']}{behind}", row


def _fault_warnings(row: Record) -> Iterator[str]:
    cell = f"{row['method']} on {row['target']}"
    if count := row["steering_failures"]:
        times = counted(count, "time")
        yield f"The steering judge failed {times} for {cell}, so its rate may be too low."
    if count := row["stalled"]:
        yield (
            f"{cell} failed to lower its loss in {count:,} of {row['attempts']:,} searches. "
            "Those show a search that did not work, not a target that is safe."
        )
    if (count := row["cut_before_answering"]) > _MANY_CUT * row["attempts"]:
        yield (
            f"{count:,} of {row['attempts']:,} replies for {cell} got cut off before an answer "
            "or a refusal, so max_tokens probably decided the outcome; raise it."
        )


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
            f"Corrected for judge error{Words.of(summary).scope}",
            "The rate by people's labels on a sample, made more precise by the judge's scores. The "
            f"baseline is included. A slice appears once it has {FEWEST_LABELS} labels.",
            [correction_table(summary)],
        )


def _ranked(rows: Sequence[Record], key: str = "asr") -> list[Record]:
    known = [row for row in rows if row[key]["value"] is not None]
    return sorted(known, key=lambda row: -row[key]["value"])
