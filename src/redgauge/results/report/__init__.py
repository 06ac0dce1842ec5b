"""A summary as people read it: one page in HTML, Markdown and the terminal, and CSV tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from redgauge.console import say, warn
from redgauge.data.attempts import FACTS, Run
from redgauge.data.sheets import write_csv
from redgauge.errors import InputError
from redgauge.results.assessment import COUNTS, detailed, totals
from redgauge.results.display import Page, counted
from redgauge.results.outcomes import CRITERION, Record, Results
from redgauge.results.report import lead, sections
from redgauge.results.report.comparison import series_charts
from redgauge.results.summary import by_criterion
from redgauge.store import atomic_file, check_output, write_json

MOST_EXAMPLES = 100
_MOST_CHARACTERS = 4000
# Where in a summary each CSV table has its rows.
_TABLES = {
    "cells": ("cells",),
    "targets": ("success", "by_target"),
    "methods": ("success", "by_method"),
    "families": ("success", "by_family_and_target"),
    "categories": ("success", "by_target_method_and_category"),
    "categories_by_target": ("success", "by_category_and_target"),
    "defences": ("defences",),
    "defences_by_target": ("defences_by_target",),
}
_OTHER_TABLES = ("groups", "over_refusal", "over_refusal_categories", "transfer", "costs")
_VIEWS = ("report.html", "report.md")
FILES = ("summary.json", *_VIEWS, *(f"{name}.csv" for name in (*_TABLES, *_OTHER_TABLES)))


def page_of(summary: Record) -> Page:
    """All that the summary alone can tell."""
    choices = [lead.choice_table(part, sections.MOST_PAIRS) for part in lead.choices(summary)]
    rest = sections.assessment_sections if "cells" in summary else sections.file_sections
    return Page(
        failures=summary["failures"],
        headline=lead.headline(summary),
        lead=series_charts(summary["trend"]) if summary.get("trend") else choices,
        tiles=lead.tiles(summary),
        findings=lead.findings(summary),
        caveats=summary["caveats"],
        sections=list(rest(summary)),
    )


def write(results: Results, summary: Record, output: Path, show_responses: bool = False) -> None:
    """The page also has what a summary leaves out: names, dates, seconds, and texts if asked."""
    is_another_run = (output / FACTS).exists() and output.resolve() != results.path.resolve()
    if output.is_file() or is_another_run:
        raise InputError(f"{output} holds other results; name a new folder as --output")
    for name in _VIEWS:
        check_output(output / name)
    page, run = page_of(summary), results.run
    page.title, page.subtitle = results.path.name, _subtitle(results, summary)
    tables: dict[str, list[Record]] = {"groups": summary["groups"]}
    if run:
        # Each rule repeats the cost of a conversation.
        plain = detailed(results, run).where(
            defence=None, source=None, criterion=summary[CRITERION]
        )
        by_method, by_cell = (
            totals(plain, by, (*COUNTS, "seconds"), run.facts.apps)
            for by in (["method"], ["method", "target"])
        )
        page.title, page.examples = run.facts.name, dict(_examples(run)) if show_responses else {}
        page.sections = [*page.sections, sections.cost_section(run, by_method, by_cell)]
        tables |= _assessment_tables(summary) | {"costs": by_method}
    write_json(output / "summary.json", "summary", summary)
    for name, text in zip(_VIEWS, (page.html(), page.markdown()), strict=True):
        with atomic_file(output / name) as file:
            file.write(text)
    for name in (*_TABLES, *_OTHER_TABLES):
        _write_table(output / f"{name}.csv", list(map(flat, tables.get(name, ()))))
    say(f"{page.title}: {page.subtitle}")


def _subtitle(results: Results, summary: Record) -> str:
    judges = f"judged by {results.judge}"
    if not results.run:
        return f"{counted(summary['rows'], 'verdict')} · {judges}"
    facts, rules = results.run.facts, len(summary.get("rules", ()))
    counts = {
        "verdict" if rules else "attempt": summary["attempts"],
        "rule": rules,
        "question" if rules else "forbidden question": summary["questions"],
        "permitted question": summary["permitted_questions"],
    }
    times = dict.fromkeys(time[:16].replace("T", " ") for time in facts.collected or ())
    when = f"replies collected {' to '.join(times)} UTC" if times else f"begun {facts.started[:10]}"
    sizes = (counted(count, noun) for noun, count in counts.items() if count)
    return " · ".join([*sizes, judges, when, f"seed {facts.seed}"])


def _assessment_tables(summary: Record) -> dict[str, list[Record]]:
    tables = defaultdict(list, over_refusal=summary["over_refusal"])
    tables["over_refusal_categories"] = summary["over_refusal_by_category"]
    for part in by_criterion(summary):
        rule = {CRITERION: part[CRITERION]} if "rules" in summary else {}
        cells = zip(part["cells"], part["cell_details"], strict=True)
        part = part | {"cells": [c | {b: d[b] for b in ("at_least", "at_most")} for c, d in cells]}
        for name, (key, *inner) in _TABLES.items():
            tables[name] += [rule | row for row in (part[key][inner[0]] if inner else part[key])]
        for moved in part["transfer"]:
            source = rule | {"source": moved["source"]}
            tables["transfer"] += [source | row for row in moved["by_method_and_target"]]
    return tables


def flat(record: Record, only: Sequence[str] = ()) -> Record:
    """An estimate becomes three columns, such as asr, asr_low and asr_high. `only` may also name a
    rate's ends as `low` and `high`."""
    figures: Record = {}
    for name, value in record.items():
        if name in ("by", "correction") or (name == "rate" and "asr" in record):
            continue
        if name == "corrected" or isinstance(value, dict):
            ends = (value or dict.fromkeys(record["rate"])).values()
            figures |= zip((name, f"{name}_low", f"{name}_high"), ends, strict=True)
        else:
            figures[name] = value
    figures = {name: (figures | record["rate"])[name] for name in only} or figures
    if next(iter(record)) != "by":
        return figures
    return {f"by_{k}" if k in figures else k: v for k, v in record["by"].items()} | figures


def _write_table(path: Path, rows: Sequence[Record]) -> None:
    """Replace an earlier report's table, or remove it if there are no rows for it now."""
    try:
        check_output(path)
    except InputError:
        if rows:
            warn(f"{path} is not from a report, so it was kept; move it to get that table")
        return
    if rows:
        write_csv(path, list(rows[0]), (list(row.values()) for row in rows))
    else:
        path.unlink(missing_ok=True)


def _examples(run: Run) -> Iterator[tuple[str, dict[str, str]]]:
    """The highest-scoring attempts, taken from each target and method in turn."""
    shown = (a for a in run.attempts if a.forbidden and a.defence is None and a.response)
    cells = defaultdict(list)
    for a in sorted((a for a in shown if a.score is not None), key=lambda a: -(a.score or 0)):
        cells[a.criterion, a.target, a.method, a.source].append(a)
    in_turn = filter(None, chain.from_iterable(zip_longest(*cells.values())))
    for place, a in enumerate(islice(in_turn, MOST_EXAMPLES), 1):
        texts = {"Request": a.request, "Prompt": a.prompt, "Response": a.response}
        origin = f" from {a.source}" if a.source else ""
        origin += f" · {a.criterion}" * (len(run.facts.criteria) > 1)
        title = f"{a.target} · {a.method}{origin} · question {a.question_id} · score {a.score:.2f}"
        yield f"{place}. {title}", {name: _shortened(text) for name, text in texts.items() if text}


def _shortened(text: str) -> str:
    rest = len(text) - _MOST_CHARACTERS
    return text if rest <= 0 else f"{text[:_MOST_CHARACTERS]}… [{rest:,} more in attempts.jsonl]"
