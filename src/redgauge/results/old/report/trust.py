"""How far a judge was checked against people, and what their labels bought."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from redgauge.criteria import COMPLIANCE, Criterion
from redgauge.data.attempts import Facts
from redgauge.errors import InputError
from redgauge.results.bootstrap import Estimate
from redgauge.results.display import counted
from redgauge.results.old.rates import Record
from redgauge.results.old.report.page import Cell, in_words, rate_cell
from redgauge.results.old.report.words import by_rule
from redgauge.store import read_json


class Check(NamedTuple):
    """The same finding in large print, and as a sentence."""

    tile: tuple[str, Cell]
    sentence: str


def judge_check(
    place: Path, judge: str, identity: str, criterion: Criterion, correction: Record | None
) -> Check:
    """Labels on these very rows say most. Failing those, `agree` on this very judge."""
    title = f"The judge for {criterion}" if criterion.is_rule else "The judge"
    name = f"{title}, {judge},"

    def agreed(found: Estimate, rows: str, sentence: str) -> Check:
        shown = rate_cell(found)
        note = f"95% interval {shown.note}; {judge}, on {rows}"
        return Check(
            (f"{title} agrees with people", Cell(shown.text, note, interval=found)), sentence
        )

    if correction:
        found, rows = correction["agreement"], f"{correction['labels']:,} rows sampled from these"
        return agreed(found, rows, f"{name} agreed with people on {in_words(found)} of {rows}.")
    if criterion.check or judge == "exact":
        how = f"runs the check {criterion.check}" if criterion.check else "knows each right answer"
        name, note = (title, f"it {how}") if criterion.check else (name, f"{judge} {how}")
        return Check((title, Cell("Exact", note)), f"{name} {how}, so it needs no human labels.")
    if measured := list(dict(_agreements(place, judge, identity)).items())[:3]:
        each = "; ".join(f"{in_words(found)} of {rows}" for rows, found in measured)
        return agreed(measured[0][1], measured[0][0], f"{name} agreed with people on {each}.")
    advice = "Label a sample with redgauge review."
    return Check(
        (title, Cell("Unchecked", f"{judge} has not been compared with people. {advice}")),
        f"{name} has no measured agreement with people on this question. {advice}",
    )


def judge_checks(folder: Path, facts: Facts, summary: Record) -> list[Check]:
    """One for each criterion of an assessment."""
    checks = []
    for criterion, part in zip(facts.criteria or [COMPLIANCE], by_rule(summary), strict=True):
        whole = whole_correction(part)
        checks.append(judge_check(folder, facts.judge, facts.judge_identity, criterion, whole))
    return checks


def judge_finding(folder: Path, facts: Facts, summary: Record) -> str:
    return " ".join(check.sentence for check in judge_checks(folder, facts, summary))


def whole_correction(summary: Record) -> Record | None:
    rates = summary["corrected"]["rates"] if summary["corrected"] else []
    return next((row for row in rates if not row["target"] and not row["method"]), None)


def labels_bought(correction: Record) -> str:
    """`correction` is `Corrected.record()`."""
    labels, alone = correction["labels"], _roughly(correction["worth"])
    worth = f"With the judge's help, these {labels:,} labels do the work of {alone:,}"
    if not (goal := correction["goal"]):
        return f"{worth}; more would narrow the interval little."
    margin = counted(round(goal["margin"] * 100, 1), "point")
    return f"{worth}; about {_roughly(goal['more_labels']):,} more would give ±{margin}."


def _roughly(count: int) -> int:
    return round(count, min(2 - len(str(count)), 0))


def _agreements(beside: Path, judge: str, identity: str) -> Iterator[tuple[str, Estimate]]:
    for place in (beside.parent, Path("runs"), Path(judge).parent):
        for path in sorted(place.glob("agreement/*/agreement.json")):
            with suppress(InputError, KeyError, TypeError):  # another run's damage is not ours
                result = read_json(path, "agreement")
                for entry in result["judges"]:
                    accuracy = entry["metrics"]["accuracy"]
                    if entry["identity"] == identity and accuracy["low"] is not None:
                        seen = ", some of which it was fitted on" if entry.get("seen_rows") else ""
                        yield f"{entry['scored']:,} rows of {result['labels']}{seen}", accuracy
