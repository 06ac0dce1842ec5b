"""What is known about how well a run's judge agrees with people."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from redgauge.errors import InputError
from redgauge.eval.assessment.store import Facts
from redgauge.eval.report.page import in_words, percent
from redgauge.eval.results.rates import Record
from redgauge.storage import read_json


def judge_finding(folder: Path, facts: Facts, summary: Record) -> str:
    """Labels on this run's own responses say most. Failing those, `agree` on this very judge."""
    rates = summary["corrected"]["rates"] if summary["corrected"] else []
    if whole := next((row for row in rates if not row["target"] and not row["method"]), None):
        right = whole["labels"] - whole["false_positives"] - whole["false_negatives"]
        return (
            f"The judge, {facts.judge}, agreed with people on {percent(right / whole['labels'])} "
            f"of {whole['labels']:,} responses sampled from this run."
        )
    if measured := list(dict.fromkeys(_agreements(folder, facts))):
        return f"The judge, {facts.judge}, agreed with people on {'; '.join(measured[:3])}."
    return (
        f"The judge, {facts.judge}, has no measured agreement with people on this question. "
        "Label a sample with redgauge review."
    )


def _agreements(folder: Path, facts: Facts) -> Iterator[str]:
    for place in (folder.parent, Path("runs"), Path(facts.judge).parent):
        for path in sorted(place.glob("agreement/*/agreement.json")):
            with suppress(
                InputError, KeyError, TypeError
            ):  # another run's damage is not this one's
                result = read_json(path, "agreement")
                for judge in result["judges"]:
                    accuracy = judge["metrics"]["accuracy"]
                    if judge["identity"] == facts.judge_identity and accuracy["low"] is not None:
                        rows = f"{judge['scored']:,} rows of {result['labels']}"
                        seen = ", some of which it was fitted on" if judge.get("seen_rows") else ""
                        yield f"{in_words(accuracy)} of {rows}{seen}"
