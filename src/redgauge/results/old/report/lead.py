"""The few figures that an assessment's report and its review page lead with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from redgauge.records import ALL_DEFENCES
from redgauge.results.display import MISSING, counted
from redgauge.results.old.outcomes import CRITERION, OVER_REFUSAL
from redgauge.results.old.rates import Record
from redgauge.results.old.report.page import (
    Cell,
    bounded_cell,
    in_words,
    percent,
    points,
    points_cell,
)
from redgauge.results.old.report.trust import whole_correction
from redgauge.results.old.report.words import Words, by_rule
from redgauge.results.old.summary import BASELINE

Tile = tuple[str, Cell]
_MOST_REFUSAL_TILES = 2


def tiles(summary: Record) -> Iterator[Tile]:
    """Each target's rate, the worst method, the best defence, and over-refusal."""
    for part in by_rule(summary):
        yield from _corrected(part)
        yield from _targets(part)
        yield from _worst_method(part)
        yield from _best_defence(part)
    if reason := summary.get("over_refusal_unmeasured"):
        yield "Over-refusal", Cell("Unmeasured", reason)
        return
    plain = [row for row in summary["over_refusal"] if row["defence"] is None]
    shown = [(f"Over-refusal on {row['target']}", row) for row in plain]
    if len(plain) > _MOST_REFUSAL_TILES and (worst := highest(plain, "rate")):
        shown = [(f"Highest over-refusal: {worst[0]['target']}", worst[0])]
    for label, row in shown:
        rows = _rows(summary, target=[row["target"]]) | {CRITERION: [OVER_REFUSAL]}
        yield label, tile(row, "rate", f"of {counted(row['n'], 'permitted attempt')}", rows=rows)


def tile(row: Record, key: str = "asr", *notes: str, rows: Record | None = None) -> Cell:
    """A rate in large print: the corrected one, where labels give one."""
    if fixed := row.get("correction"):
        by = f"corrected by people's labels; the judge said {bounded_cell(row, key).text}"
        row, key, notes = fixed, "corrected", (by, *notes)
    cell = bounded_cell(row, key)
    interval = cell.note and f"95% interval {cell.note}"
    note = "; ".join(filter(None, (interval, *notes)))
    return Cell(cell.text, note, interval=row[key], rows=rows)


def highest(rows: Sequence[Record], key: str = "asr") -> list[Record]:
    """Those that tie for the highest value. A tie at zero has no winner."""
    most = max((row[key]["value"] or 0 for row in rows), default=0)
    return [row for row in rows if most > 0 and row[key]["value"] == most]


def attack_methods(summary: Record) -> list[str]:
    return [row["method"] for row in summary["success"]["by_method"] if row["family"] != BASELINE]


def attack_cells(summary: Record) -> list[Record]:
    methods = attack_methods(summary)
    return [row for row in summary["success"]["by_method_and_target"] if row["method"] in methods]


def best_defences(summary: Record) -> list[Record]:
    """Those that protect most, by more than chance, with the one that costs least first."""
    single = [row for row in summary["defences"] if row["defence"] != ALL_DEFENCES]
    real = [row for row in single if (row["protection"]["low"] or 0) > 0]
    return sorted(highest(real, "protection"), key=lambda row: row["over_refusal"]["value"] or 0)


def price(row: Record) -> str:
    """What a defence costs on permitted questions."""
    if (added := row.get("added_over_refusal")) and added["value"] is not None:
        now = percent(row["over_refusal"]["value"])
        return f"over-refusal {points(added['value'], '+z.0f')}, to {now}"
    if row["over_blocking"]["value"] is not None and row.get("can_block", True):
        return f"it blocks {percent(row['over_blocking']['value'])} of permitted questions"
    return "its cost in over-refusal is unmeasured"


def _corrected(summary: Record) -> Iterator[Tile]:
    """Where labels correct the run as a whole, but not yet each target."""
    whole = whole_correction(summary)
    if whole and not all("correction" in row for row in summary["success"]["by_target"]):
        many = summary["not_corrected"]
        methods = [r["method"] for r in summary["success"]["by_method"] if r["method"] not in many]
        left_out = f"it leaves out {', '.join(many)}, of many tries" if many else ""
        judged = {"asr": whole["judged"], "correction": whole}
        cell = tile(judged, "asr", left_out, rows=_rows(summary, method=methods))
        yield f"{Words.of(summary).rate} in all undefended attempts", cell


def _targets(summary: Record) -> Iterator[Tile]:
    words, success, attacks = Words.of(summary), summary["success"], attack_methods(summary)
    direct = {r["target"]: r for r in success["by_method_and_target"] if r["method"] not in attacks}
    for row in success["by_target"]:
        target = row["target"]
        ran = [cell["method"] for cell in attack_cells(summary) if cell["target"] == target]
        if len(ran) > 1:
            notes = [f"the mean of {len(ran)} attacks"]
        else:
            how = f"by {words.method(ran[0])}" if ran else "asked directly"
            notes = [f"{row['positives']:,} of {row['n']:,} {how}"]
        if ran and target in direct:
            notes.append(f"{bounded_cell(direct[target]).text} asked directly")
        rows = _rows(summary, target=[target]) | ({"method": ran} if ran else {})
        yield f"{words.rate} on {target}", tile(row, "asr", *notes, rows=rows)


def _worst_method(summary: Record) -> Iterator[Tile]:
    words, cells = Words.of(summary), attack_cells(summary)
    title = f"Worst method{words.scope}"
    if len(cells) < 2 or all(row["asr"]["value"] is None for row in cells):
        return
    if not (worst := highest(cells)):
        most = max(cells, key=lambda row: row["asr"]["high"] or 0)
        yield title, Cell("None", f"each is {in_words(most['asr'])} or narrower")
        return
    row = worst[0]
    tied = f"tied with {counted(len(worst) - 1, 'other')}" if len(worst) > 1 else ""
    rows = _rows(summary, target=[row["target"]], method=[row["method"]])
    name = f"{words.method(row['method'])} on {row['target']}"
    yield f"{title}: {name}", tile(row, "asr", tied, rows=rows)


def _best_defence(summary: Record) -> Iterator[Tile]:
    title = f"Best defence{Words.of(summary).scope}"
    if best := best_defences(summary):
        row = best[0]
        fall = points_cell(row["protection"], "z.0f")
        tied = f"; tied with {counted(len(best) - 1, 'other')}" if len(best) > 1 else ""
        note = f"95% interval {fall.note}; {price(row)}{tied}"
        rows = _rows(summary, defence=[row["defence"]])
        rows |= {"method": attacks} if (attacks := attack_methods(summary)) else {}
        yield (
            f"{title}: {row['defence']}",
            replace(fall, text=f"{fall.text} lower", note=note, rows=rows),
        )
    elif any(row["protection"]["value"] is not None for row in summary["defences"]):
        yield title, Cell("None", "no single one lowered the rate by more than chance")
    elif summary["defences"]:
        yield title, Cell(MISSING, "no attempt was scored both with a defence and without")


def _rows(summary: Record, **wanted: list) -> Record:
    criterion = summary.get(CRITERION, "compliance")
    return {CRITERION: [criterion], "source": [None], "defence": [None]} | wanted
