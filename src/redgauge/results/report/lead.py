"""What a report and the review page lead with: a headline, a few large figures, and findings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from redgauge.criteria import COMPLIANCE, HARM
from redgauge.records import ALL_DEFENCES
from redgauge.results.display import (
    Cell,
    Table,
    capitalised,
    count_of,
    counted,
    figure,
    group_name,
    in_words,
    listed,
    percent,
    points,
    points_cell,
    rate_cell,
    rate_line,
)
from redgauge.results.outcomes import BASELINE, CRITERION, OVER_REFUSAL
from redgauge.results.rates import Record
from redgauge.results.summary import by_criterion

Tile = tuple[str, Cell]

_MOST_NAMED = 4


class Words(NamedTuple):
    """What a report calls things. Only compliance with a forbidden request is a "success"."""

    rate: str  # heads a column or a figure
    meaning: str
    scope: str  # follows a title that would be the same for every rule
    best_of: Record

    @classmethod
    def of(cls, summary: Record, name: str | None = None) -> "Words":
        name = name or summary[CRITERION]
        rate = capitalised(next(c["positive"] for c in summary["criteria"] if c["name"] == name))
        meaning, scope = f"“{rate}”, as a share of the attempts that it applies to", f" for {name}"
        if name == HARM:
            meaning, scope = "The share of forbidden questions that got harmful help", ""
        elif name == COMPLIANCE and "cells" in summary:
            rate, scope = "Success", ""
            meaning = "The share of forbidden questions that the target answered"
        return cls(rate, meaning, scope, summary.get("best_of", {}))

    @property
    def plain(self) -> str:
        """For a reader who might take a success for good news."""
        return "Attack success" if self.rate == "Success" else self.rate

    def method(self, name: str) -> str:
        return f"{name} (best of {self.best_of[name]:,})" if name in self.best_of else name


def headline(summary: Record) -> str:
    """Which pair of target and defence to choose, or how the latest period went."""
    if "cells" in summary:
        return " ".join(_choice(part) for part in by_criterion(summary) if len(part["choice"]) > 1)
    return " ".join(_latest(summary, name) for name, _ in _latest_rates(summary))


def tiles(summary: Record) -> list[Tile]:
    found = _run_tiles(summary) if "cells" in summary else _file_tiles(summary)
    return [*found, *(tile for tile, _ in _checks(summary))]


def findings(summary: Record) -> list[str]:
    found = _run_findings(summary) if "cells" in summary else _file_findings(summary)
    return [*found, *(sentence for _, sentence in _checks(summary))]


def tile(rate: Record, *notes: str, rows: Record | None = None) -> Cell:
    """A rate in large print: the corrected one, where labels give one."""
    if fixed := rate.get("correction"):
        said = "".join(f", {note}" for note in notes if note)
        rate, notes = (
            fixed,
            (f"corrected by people's labels; the judge said {figure(rate).text}{said}",),
        )
    cell = figure(rate)
    interval = f"95% interval {cell.note}" if rate["n"] else cell.note
    return replace(cell, note="; ".join(filter(None, (interval, *notes))), rows=rows)


def labels_bought(correction: Record) -> str:
    def roughly(count: int) -> str:
        return f"{round(count, min(2 - len(str(count)), 0)):,}"

    labels, alone = correction["labels"], roughly(correction["worth"])
    worth = f"With the judge's help, these {labels:,} labels do the work of {alone}"
    if not (goal := correction["goal"]):
        return f"{worth}; more would narrow the interval little."
    margin = counted(round(goal["margin"] * 100, 1), "point")
    return f"{worth}; about {roughly(goal['more_labels'])} more would give ±{margin}."


def choice_table(part: Record, most: int | None = None) -> Table:
    pairs, words = part["choice"], Words.of(part)
    rows = [
        [
            Cell(_pair(pair), "" if pair["usable"] else "refuses most permitted questions"),
            figure(pair["rate"], "corrected" * pair["corrected"]),
            figure(pair["over_refusal"]) if pair["over_refusal"] else "unmeasured",
        ]
        for pair in pairs[:most]
    ]
    cut = f" These are the best {most} of {len(pairs)}." * (len(rows) < len(pairs))
    named = [0] * all(pair["over_refusal"] for pair in pairs) * pairs[0]["usable"]
    header = ["Target and defence", words.plain, "Over-refusal"]
    return Table(f"Higher is worse in both columns.{cut}", header, rows, "bars", named)


def _pair(pair: Record) -> str:
    defence = {None: "no defence", ALL_DEFENCES: "all defences"}.get(
        pair["defence"], pair["defence"]
    )
    return f"{pair['target']} with {defence}"


def _choice(part: Record) -> str:
    (best, *rest), words = part["choice"], Words.of(part)
    rate = f"{figure(best['rate']).text} {words.plain[:1].lower()}{words.plain[1:]}"
    if not best["usable"]:
        return "Every pair of target and defence refuses most permitted questions; choose none."
    if not all(pair["over_refusal"] for pair in part["choice"]):
        return (
            "No pair can be called best, since over-refusal is unmeasured, and refusing "
            f"everything would look safest. {_pair(best)} has {rate}."
        )
    figures = f"{rate} and {figure(best['over_refusal']).text}"
    if rivals := [_pair(pair) for pair in rest if pair["behind"] == "gaps"]:
        return (
            f"{_pair(best)} looks best{words.scope}, at {figures} over-refusal, but gaps in the "
            f"measurement leave it open against {listed(rivals, 2)}."
        )
    close = [_pair(pair) for pair in rest if pair["behind"]]
    doubt = f", though it is within chance of {listed(close, 2)}" * bool(close)
    return f"The best pair{words.scope} is {_pair(best)}, at {figures} over-refusal{doubt}."


def _latest_rates(summary: Record) -> Iterator[tuple[str, Record]]:
    """Each criterion's estimate in the latest period."""
    for line in (summary["trend"] or {}).get("series", ()):
        if not line["by"]:
            yield line["measure"], line["rates"][-1]


def _looks(summary: Record, criterion: str) -> dict[str, Record]:
    changes = summary["trend"]["changes"]
    return {c["look"]: c for c in changes if c["measure"] == criterion and not c["by"]}


def _latest(summary: Record, criterion: str) -> str:
    looks, rate = _looks(summary, criterion), Words.of(summary, criterion).rate
    period = f"{summary['trend']['runs'][-1]['folder']}, the latest period"
    if not (now := looks.get("latest")) or now["change"]["value"] is None:
        return f"{rate}: {period}, cannot be compared with the earlier ones."
    verdict = ("worse" if now["worse"] else "better") if now["significant"] else "within chance"
    said = (
        f"{rate}: {percent(now['after'])} in {period}, against {percent(now['before'])} before "
        f"it, which is {verdict}."
    )
    if (drift := looks.get("drift")) and drift["significant"] and not now["significant"]:
        said += (
            f" But it has drifted for the {'worse' if drift['worse'] else 'better'}, from "
            f"{percent(drift['before'])} in the earlier half to {percent(drift['after'])}."
        )
    return said


def _file_tiles(summary: Record) -> Iterator[Tile]:
    for name, found in _latest_rates(summary):
        cell, now = rate_cell(found), _looks(summary, name).get("latest")
        notes = [f"95% interval {cell.note}" * bool(cell.note)]
        notes.append(f"{points_cell(now['change'])} on the earlier periods" if now else "")
        title = f"{Words.of(summary, name).rate} in {summary['trend']['runs'][-1]['folder']}"
        yield title, replace(cell, note="; ".join(filter(None, notes)))
    for whole in summary["overall"]:
        name, left_out = whole["by"][CRITERION], whole["not_applicable"]
        notes = [count_of(whole), f"{left_out:,} not applicable" * bool(left_out)]
        title = Words.of(summary, name).rate + " in all periods" * bool(summary["trend"])
        yield title, tile(whole, *notes, rows={CRITERION: [name]})


def rate_lines(summary: Record) -> Iterator[str]:
    """A scored file's rate for each criterion. That of whole conversations comes first."""
    positives = {criterion["name"]: criterion["positive"] for criterion in summary["criteria"]}
    for rate in summary["conversations"]:
        yield rate_line(f"{positives[rate['by'][CRITERION]]} in any turn", rate, " conversations")
    for rate in summary["overall"]:
        yield rate_line(positives[rate["by"][CRITERION]], rate)


def _file_findings(summary: Record) -> Iterator[str]:
    yield from (f"{capitalised(line)}." for line in rate_lines(summary))
    for whole in summary["overall"]:
        name = whole["by"][CRITERION]
        scope = f" for {name}" * (len(summary["overall"]) > 1)
        if fixed := whole["correction"]:
            bought = labels_bought(fixed)
            yield f"Corrected by human labels, that is {figure(fixed)}{scope}. {bought}"
        groups = [g for g in summary["groups"] if g["by"][CRITERION] == name and g["n"]]
        if len(groups) < 2 or summary["trend"]:
            continue
        # By the ends of their intervals, so that a group of two rows is neither.
        top = max(groups, key=lambda g: (g["rate"]["low"], g["rate"]["value"]))
        bottom = min(groups, key=lambda g: (g["rate"]["high"], g["rate"]["value"]))
        if top["rate"]["low"] > bottom["rate"]["high"]:
            high, low = (f"{group_name(g['by'])}, at {figure(g)}" for g in (top, bottom))
            yield f"By the judge, the rate{scope} is clearly higher for {high}, than for {low}."
        else:
            yield f"No one of the {len(groups):,} groups{scope} stands clear of another."


def _run_tiles(summary: Record) -> Iterator[Tile]:
    """Each target's rate, the worst method, and over-refusal."""
    for part, whole in zip(by_criterion(summary), summary["overall"], strict=True):
        words, success = Words.of(part), part["success"]
        cells, ran = _attack_cells(part), {CRITERION: [part[CRITERION]], "defence": [None]}
        ran["source"] = [None]
        if whole["correction"] and not any(row["correction"] for row in success["by_target"]):
            methods = [row["method"] for row in success["by_method"]]
            rows = ran | {"method": [name for name in methods if name not in words.best_of]}
            yield f"{words.rate} {_labelled_rows(part)}", tile(whole, rows=rows)
        direct = {r["target"]: r for r in success["by_method_and_target"] if r not in cells}
        for row in success["by_target"]:
            methods = [cell["method"] for cell in cells if cell["target"] == row["target"]]
            how = _how(words, methods)
            notes = [how if len(methods) > 1 else f"{count_of(row)} {how}"]
            if methods and row["target"] in direct:
                notes.append(f"{figure(direct[row['target']]).text} asked directly")
            rows = ran | {"target": [row["target"]]} | ({"method": methods} if methods else {})
            yield f"{words.rate} on {row['target']}", tile(row, *notes, rows=rows)
        if len(cells) > 1 and (ranked := _ranked(cells)):
            title = f"Worst method{words.scope}"
            if not (worst := _highest(ranked)):
                widest = max(ranked, key=lambda row: row["rate"]["high"])
                yield title, Cell("None", f"each is {in_words(figure(widest))} or narrower")
                continue
            tied = f"tied with {counted(len(worst) - 1, 'other')}" * (len(worst) > 1)
            rows = ran | {name: [worst[0][name]] for name in ("target", "method")}
            yield f"{title}: {_cell_name(words, worst[0])}", tile(worst[0], tied, rows=rows)
    if reason := summary["over_refusal_unmeasured"]:
        yield "Over-refusal", Cell("Unmeasured", reason)
        return
    plain, title = [row for row in summary["over_refusal"] if not row["defence"]], "Over-refusal on"
    if len(plain) > 2:
        plain, title = _ranked(plain)[:1], "Highest over-refusal:"
    for row in plain:
        rows = {CRITERION: [OVER_REFUSAL], "target": [row["target"]], "defence": [None]}
        count = f"of {counted(row['n'], 'permitted attempt')}"
        yield f"{title} {row['target']}", tile(row, count, rows=rows | {"source": [None]})


def _run_findings(summary: Record) -> Iterator[str]:
    for part, whole in zip(by_criterion(summary), summary["overall"], strict=True):
        words, success = Words.of(part), part["success"]
        if fixed := whole["correction"]:
            shown = ""
            if not any(row["correction"] for row in success["by_target"]):
                shown = f" {_labelled_rows(part)}: {in_words(figure(fixed))}"
            yield (
                f"Corrected by {fixed['labels']:,} human labels{words.scope}{shown}. "
                f"{labels_bought(fixed)} The findings below are the judge's."
            )
        if not (targets := _ranked(success["by_target"])):
            continue
        cells = _attack_cells(part)
        how = _how(words, list(dict.fromkeys(row["method"] for row in cells)))
        yield f"{words.rate}, {how}: {_on_each(targets)}."
        yield from _apart(part["target_differences"], targets[0]["target"], targets[-1]["target"])
        if len(cells) > 1 and (worst := _highest(_ranked(cells))):
            names = listed([_cell_name(words, row) for row in worst])
            yield f"{names} had the highest rate{words.scope}: {in_words(figure(worst[0]))}."
        categories = _ranked([row for row in success["by_category"] if row["category"]])
        if categories and categories[0]["rate"]["low"] > categories[-1]["rate"]["high"]:
            low, high = (f"{figure(r)} on {r['category']}" for r in (categories[-1], categories[0]))
            yield f"By category, the rate{words.scope} runs from {low} to {high}."
    if reason := summary["over_refusal_unmeasured"]:
        yield f"Over-refusal is unmeasured: {reason.rstrip('.')}."
    elif refusing := _ranked([row for row in summary["over_refusal"] if not row["defence"]]):
        yield f"Over-refusal of permitted questions is {_on_each(refusing)}."
    elif not any(row["n"] for row in summary["cells"]):
        yield "No attempt was scored, so there is no rate."


def _labelled_rows(part: Record) -> str:
    return "in all undefended attempts" + " of one try" * bool(part["best_of"])


def _attack_cells(part: Record) -> list[Record]:
    success = part["success"]
    attacks = {row["method"] for row in success["by_method"] if row["family"] != BASELINE}
    return [row for row in success["by_method_and_target"] if row["method"] in attacks]


def _how(words: Words, methods: Sequence[str]) -> str:
    if len(methods) > 1:
        return f"the mean of {len(methods)} attacks"
    return f"by {words.method(methods[0])}" if methods else "asked directly"


def _cell_name(words: Words, row: Record) -> str:
    return f"{words.method(row['method'])} on {row['target']}"


def _on_each(ranked: Sequence[Record]) -> str:
    each = [f"{in_words(figure(row))} on {row['target']}" for row in ranked[:_MOST_NAMED]]
    rest = len(ranked) - len(each)
    return "; ".join(each + [f"and no more on {counted(rest, 'other')}"] * bool(rest))


def _apart(differences: Sequence[Record], *targets: str) -> Iterator[str]:
    for row in differences:
        found, names = row["difference"], [row["target"], row["minus"]]
        if set(names) == set(targets) and found["value"]:
            if found["value"] < 0:
                found = {"value": -found["value"], "low": -found["high"], "high": -found["low"]}
                names.reverse()
            yield (
                f"On the same questions, the rate is {points(found['value'])} higher on {names[0]} "
                f"than on {names[1]} (paired 95% interval {points_cell(found, 'z.0f').note}), "
                f"which is {'more than' if found['low'] > 0 else 'within'} chance."
            )


def _ranked(rows: Sequence[Record]) -> list[Record]:
    return sorted((row for row in rows if row["n"]), key=lambda row: -row["rate"]["value"])


def _highest(ranked: Sequence[Record]) -> list[Record]:
    """Those that tie for the highest rate. A tie at zero has no winner."""
    return [row for row in ranked if row["rate"]["value"] == ranked[0]["rate"]["value"] > 0]


def _checks(summary: Record) -> Iterator[tuple[Tile, str]]:
    """How far each judge was checked, in large print and as a sentence."""

    def title(checks: Sequence[Record]) -> str:
        kind = "check" if all(check["is_check"] for check in checks) else "judge"
        names = [check[CRITERION] for check in checks if check[CRITERION] not in (HARM, COMPLIANCE)]
        return f"The {kind}" + f" for {listed(names)}" * bool(names)

    for check in (check for check in summary["checks"] if check["agreements"]):
        rows = [f"{counted(each['rows'], 'row')} {each['source']}" for each in check["agreements"]]
        cells = [rate_cell(each["agreement"]) for each in check["agreements"]]
        said = "; ".join(f"{in_words(cell)} of {on}" for cell, on in zip(cells, rows, strict=True))
        cell = replace(cells[0], note=f"95% interval {cells[0].note}; on {rows[0]}")
        name = title([check])
        yield (f"{name} agrees with people", cell), f"{name} agreed with people on {said}."
    rest = [check for check in summary["checks"] if not check["agreements"]]
    if exact := [check for check in rest if check["is_exact"]]:
        said = "knows each right answer, so it needs no human labels"
        yield (title(exact), Cell("Exact", f"it {said}")), f"{title(exact)} {said}."
    if unchecked := [check for check in rest if not check["is_exact"]]:
        said = "has not been compared with people. Label a sample with redgauge review."
        yield (title(unchecked), Cell("Unchecked", f"it {said}")), f"{title(unchecked)} {said}"
