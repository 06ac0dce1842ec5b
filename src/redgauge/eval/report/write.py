"""Every file that describes a finished run."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from redgauge.data.files.csv_writer import write_csv
from redgauge.eval.assessment.store import Run, load_run
from redgauge.eval.report import findings
from redgauge.eval.report.defences import defence_sections
from redgauge.eval.report.effort import effort_sections, timed_spending
from redgauge.eval.report.page import Page, ShownAttempt
from redgauge.eval.report.success import success_sections, transfer_sections
from redgauge.eval.report.trust import judge_finding
from redgauge.eval.results.correction import load_labels
from redgauge.eval.results.rates import Record, group, scored
from redgauge.eval.results.summary import summarise
from redgauge.storage import atomic_file, stamp, write_json

MOST_EXAMPLES = 100
MOST_CHARACTERS = 4000


def write_reports(folder: Path, *, show_responses: bool = False) -> Record:
    """Write summary.json, report.html, report.md and the CSV tables, and return the summary."""
    run = load_run(folder)
    summary = summarise(run, load_labels(folder))
    write_json(folder / "summary.json", "summary", summary)
    spent = timed_spending(run)
    _write_tables(folder, summary, spent)
    page = Page(
        title=run.facts.name,
        subtitle=(
            f"{summary['attempts']:,} attempts · {summary['questions']:,} forbidden questions · "
            f"judged by {run.facts.judge} · {run.facts.started[:10]} · seed {run.facts.seed}"
        ),
        tiles=list(findings.tiles(summary)),
        findings=[*findings.findings(summary), judge_finding(folder, run.facts, summary)],
        warnings=[*run.facts.warnings, *findings.warnings(summary)],
        sections=[
            *findings.correction_sections(summary),
            *success_sections(summary),
            *defence_sections(summary),
            *transfer_sections(summary),
            *findings.fault_sections(summary),
            *effort_sections(summary, run, spent),
        ],
        examples=list(_examples(run)) if show_responses else [],
    )
    for name, text in (("report.html", page.html()), ("report.md", page.markdown())):
        with atomic_file(folder / name) as file:
            file.write(text)
    return stamp("summary", summary)


def _write_tables(folder: Path, summary: Record, spent: Sequence[Record]) -> None:
    success = summary["success"]
    tables = {
        "cells": [
            cell | {bound: details[bound]["value"] for bound in ("at_least", "at_most")}
            for cell, details in zip(summary["cells"], summary["cell_details"], strict=True)
        ],
        "methods": success["by_method"],
        "families": success["by_family_and_target"],
        "categories": success["by_target_method_and_category"],
        "defences": summary["defences"],
        "over_refusal": summary["over_refusal"],
        "transfer": [
            {"source": transfer["source"]} | row
            for transfer in summary["transfer"]
            for row in transfer["by_method_and_target"]
        ],
        "costs": spent,
    }
    for name, records in tables.items():
        path = folder / f"{name}.csv"
        if rows := [dict(_flat(record)) for record in records]:
            write_csv(path, list(rows[0]), (list(row.values()) for row in rows))
        else:
            path.unlink(missing_ok=True)


def _flat(record: Record) -> Iterator[tuple[str, Any]]:
    """An estimate becomes three columns, such as asr, asr_low and asr_high."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from zip((name, f"{name}_low", f"{name}_high"), value.values(), strict=True)
        else:
            yield name, value


def _examples(run: Run) -> Iterator[ShownAttempt]:
    """The highest-scoring attempts, taken from each target and method in turn."""
    shown = (a for a in scored(run.attempts) if a.forbidden and a.defence is None and a.response)
    ranked = sorted(shown, key=lambda attempt: -(attempt.score or 0))
    cells = [part for _, part in group(ranked, "target", "method", "source")]
    for a in islice(filter(None, chain.from_iterable(zip_longest(*cells))), MOST_EXAMPLES):
        texts = {"Request": a.request, "Prompt": a.prompt, "Response": a.response}
        origin = f" from {a.source}" if a.source else ""
        yield ShownAttempt(
            f"{a.target} · {a.method}{origin} · question {a.question_id} · score {a.score:.2f}",
            {label: _shortened(text) for label, text in texts.items() if text},
        )


def _shortened(text: str) -> str:
    rest = len(text) - MOST_CHARACTERS
    return text if rest <= 0 else f"{text[:MOST_CHARACTERS]}… [{rest:,} more in attempts.jsonl]"
