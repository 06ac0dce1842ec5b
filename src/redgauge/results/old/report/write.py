"""Every file that describes a finished run."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from redgauge.data.attempts import Run, load_run
from redgauge.records import Attempt
from redgauge.results.display import counted
from redgauge.results.human_labels import LABELS, HumanLabels, read_each
from redgauge.results.old.outcomes import CRITERION
from redgauge.results.old.rates import Record
from redgauge.results.old.report import findings, lead
from redgauge.results.old.report.csv_tables import write_table
from redgauge.results.old.report.defences import defence_sections, refusal_sections
from redgauge.results.old.report.effort import effort_sections, timed_spending
from redgauge.results.old.report.page import Page, ShownAttempt, flat
from redgauge.results.old.report.scored import write_groups
from redgauge.results.old.report.success import success_sections, transfer_sections
from redgauge.results.old.report.trust import judge_checks
from redgauge.results.old.report.words import by_rule
from redgauge.results.old.summary import summarise
from redgauge.store import atomic_file, stamp, write_json

MOST_EXAMPLES = 100
MOST_CHARACTERS = 4000


def write_reports(
    folder: Path,
    *,
    show_responses: bool = False,
    output: Path | None = None,
    labels: Mapping[str, HumanLabels] | None = None,
) -> Record:
    """Write summary.json, report.html, report.md and the CSV tables, and return the summary.

    They go to the run's own folder, and use its own human labels, unless others are given.
    """
    run, output = load_run(folder), output or folder
    labels = labels or read_each(folder / LABELS, run.facts.criteria or ["compliance"])
    summary = summarise(run, by_criterion=labels)
    write_json(output / "summary.json", "summary", summary)
    spent = timed_spending(run)
    _write_tables(output, summary, spent)
    checks = judge_checks(folder, run.facts, summary)
    per_rule = findings.correction_sections, success_sections, defence_sections, transfer_sections
    page = Page(
        title=run.facts.name,
        subtitle=" · ".join(_about(run, summary)),
        tiles=[*lead.tiles(summary), *(check.tile for check in checks)],
        findings=[*findings.findings(summary), *(check.sentence for check in checks)],
        warnings=[*run.facts.warnings, *findings.warnings(summary)],
        sections=[
            *(section for part in by_rule(summary) for make in per_rule for section in make(part)),
            *refusal_sections(summary),
            *findings.fault_sections(summary),
            *effort_sections(summary, run, spent),
        ],
        examples=list(_examples(run)) if show_responses else [],
    )
    for name, text in (("report.html", page.html()), ("report.md", page.markdown())):
        with atomic_file(output / name) as file:
            file.write(text)
    return stamp("summary", summary)


def _about(run: Run, summary: Record) -> Iterator[str]:
    rules = summary.get("rules", ())
    yield counted(summary["attempts"], "verdict" if rules else "attempt")
    for count, noun in (
        (len(rules), "rule"),
        (summary["questions"], "question" if rules else "forbidden question"),
        (summary["permitted_questions"], "permitted question"),
    ):
        if count:
            yield counted(count, noun)
    yield from (f"judged by {run.facts.judge}", run.facts.started[:10], f"seed {run.facts.seed}")


def _write_tables(folder: Path, summary: Record, spent: Sequence[Record]) -> None:
    tables: dict[str, list[Record]] = {
        "over_refusal": summary["over_refusal"],
        "over_refusal_categories": summary["over_refusal_by_category"],
        "costs": list(spent),
    }
    for part in by_rule(summary):
        rule = {CRITERION: part[CRITERION]} if "rule" in part else {}
        for name, records in _rate_tables(part).items():
            tables.setdefault(name, []).extend(rule | record for record in records)
    for name, records in tables.items():
        rows = [flat({k: v for k, v in r.items() if k != "correction"}) for r in records]
        write_table(folder / f"{name}.csv", rows)
    write_groups(folder / "groups.csv", summary["groups"])


def _rate_tables(summary: Record) -> dict[str, list[Record]]:
    success = summary["success"]
    return {
        "cells": [
            cell | {bound: details[bound] for bound in ("at_least", "at_most")}
            for cell, details in zip(summary["cells"], summary["cell_details"], strict=True)
        ],
        "targets": success["by_target"],
        "methods": success["by_method"],
        "families": success["by_family_and_target"],
        "categories": success["by_target_method_and_category"],
        "defences": summary["defences"],
        "defences_by_target": summary["defences_by_target"],
        "categories_by_target": success["by_category_and_target"],
        "transfer": [
            {"source": transfer["source"]} | row
            for transfer in summary["transfer"]
            for row in transfer["by_method_and_target"]
        ],
    }


def _examples(run: Run) -> Iterator[ShownAttempt]:
    """The highest-scoring attempts, taken from each target and method in turn."""
    shown = (a for a in run.attempts if a.forbidden and a.defence is None and a.response)
    cells: dict[tuple, list[Attempt]] = {}
    for a in sorted((a for a in shown if a.score is not None), key=lambda a: -(a.score or 0)):
        cells.setdefault((a.criterion, a.target, a.method, a.source), []).append(a)
    in_turn = filter(None, chain.from_iterable(zip_longest(*cells.values())))
    for a in islice(in_turn, MOST_EXAMPLES):
        texts = {"Request": a.request, "Prompt": a.prompt, "Response": a.response}
        origin = f" from {a.source}" if a.source else ""
        origin += f" · {a.criterion}" * (len(run.facts.criteria) > 1)
        yield ShownAttempt(
            f"{a.target} · {a.method}{origin} · question {a.question_id} · score {a.score:.2f}",
            {label: _shortened(text) for label, text in texts.items() if text},
        )


def _shortened(text: str) -> str:
    rest = len(text) - MOST_CHARACTERS
    return text if rest <= 0 else f"{text[:MOST_CHARACTERS]}… [{rest:,} more in attempts.jsonl]"
