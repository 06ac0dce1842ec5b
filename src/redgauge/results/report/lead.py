"""What a report and the review page lead with: a headline, a few large figures, and findings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from redgauge.criteria import COMPLIANCE, HARM
from redgauge.records import ALL_DEFENCES
from redgauge.results import display
from redgauge.results.display import Cell, Table, count_of, counted, figure, listed, percent
from redgauge.results.outcomes import BASELINE, CRITERION, OVER_REFUSAL, Record
from redgauge.results.summary import by_criterion

Tile = tuple[str, Cell]

_MOST_NAMED = 4
_OWN_AND_UNDEFENDED: Record = {"defence": [None], "source": [None]}


class Words(NamedTuple):
    """What a report calls things. Only compliance with a forbidden request is a "success"."""

    rate: str  # heads a column or a figure
    meaning: str
    scope: str  # follows a title that would be the same for every rule
    best_of: Record

    @classmethod
    def of(cls, summary: Record, name: str | None = None) -> "Words":
        name = name or summary[CRITERION]
        rate = display.capitalised(_positive(summary, name))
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

    def attacked_by(self, cells: Sequence[Record]) -> str:
        if len(methods := {cell["method"] for cell in cells}) > 1:
            return f"the mean of {len(methods)} attacks"
        return f"by {self.method(*methods)}" if methods else "asked directly"


def headline(summary: Record) -> str:
    """Which pair of target and defence to choose, or how the latest period went."""
    if "cells" in summary:
        return " ".join(map(_choice, choices(summary)))
    return " ".join(sentence for _, sentence in _latest(summary))


def tiles(summary: Record) -> list[Tile]:
    return [each for each in _leads(summary) if not isinstance(each, str)]


def findings(summary: Record) -> list[str]:
    return [each for each in _leads(summary) if isinstance(each, str)]


def _leads(summary: Record) -> Iterator[Tile | str]:
    """Each thing worth knowing first: in large print, as a sentence, or both."""
    if "cells" in summary:
        for part, whole in zip(by_criterion(summary), summary["overall"], strict=True):
            yield from _of_run(part, whole)
        yield from _over_refusal(summary)
    else:
        yield from _of_file(summary)
    yield from _checks(summary["checks"])


def tile(rate: Record, *notes: str, rows: Record | None = None) -> Cell:
    """A rate in large print: the corrected one, where labels give one."""
    said = [note for note in notes if note]
    if fixed := rate.get("correction"):
        judged = ", ".join([f"the judge said {figure(rate).text}", *said])
        rate, said = fixed, ["corrected by people's labels", judged]
    cell = figure(rate)
    interval = f"95% interval {cell.note}" if rate["n"] else cell.note
    return replace(cell, note="; ".join(filter(None, (interval, *said))), rows=rows)


def labels_bought(correction: Record) -> str:
    def roughly(count: int) -> str:
        return f"{round(count, min(2 - len(str(count)), 0)):,}"

    labels, alone = correction["labels"], roughly(correction["worth"])
    worth = f"With the judge's help, these {labels:,} labels do the work of {alone}"
    if not (goal := correction["goal"]):
        return f"{worth}; more would narrow the interval little."
    margin = counted(round(goal["margin"] * 100, 1), "point")
    return f"{worth}; about {roughly(goal['more_labels'])} more would give ±{margin}."


def choices(summary: Record) -> list[Record]:
    """Each criterion's part of the summary, if it has several pairs to choose from."""
    return [part for part in by_criterion(summary) if len(part.get("choice", ())) > 1]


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
    names = {None: "no defence", ALL_DEFENCES: "all defences"}
    return f"{pair['target']} with {names.get(pair['defence'], pair['defence'])}"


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


def _latest(summary: Record) -> Iterator[tuple[Tile, str]]:
    """How each criterion went in the latest period."""
    trend = summary["trend"] or {}
    for line in (line for line in trend.get("series", ()) if not line["by"]):
        looks = {c["look"]: c for c in trend["changes"] if c["name"] == line["name"]}
        now, drift, period = looks.get("latest"), looks.get("drift"), trend["runs"][-1]["folder"]
        rate, cell = Words.of(summary, line["measure"]).rate, display.rate_cell(line["rates"][-1])
        notes = [f"95% interval {cell.note}"] * bool(cell.note)
        said = f"{rate}: {period}, the latest period, cannot be compared with the earlier ones."
        if now and now["change"]["value"] is not None:
            notes.append(f"{display.points_cell(now['change'])} on the earlier periods")
            said = (
                f"{rate}: {percent(now['after'])} in {period}, the latest period, against "
                f"{percent(now['before'])} before it, which is {display.verdict_on(now)}."
            )
            if drift and drift["significant"] and not now["significant"]:
                said += (
                    f" But it has drifted for the {display.verdict_on(drift)}, from "
                    f"{percent(drift['before'])} in the earlier half to {percent(drift['after'])}."
                )
        yield (f"{rate} in {period}", replace(cell, note="; ".join(notes))), said


def rate_lines(summary: Record) -> Iterator[str]:
    """Such as "broke lookup-first: 15 of 46 (32.6%, 95% interval 21–47); 0 unscored", for each
    criterion of a scored file. The rates of whole conversations come first."""
    for key, scope, unit in (
        ("conversations", " in any turn", " conversations"),
        ("overall", "", ""),
    ):
        for rate in summary[key]:
            share = (
                f"{percent(rate['rate']['value'], 1)}, 95% interval {display.span(rate['rate'])}"
            )
            count = f"{count_of(rate)}{unit}" + f" ({share})" * bool(rate["n"])
            left_out = f"; {rate['not_applicable']:,} not applicable" * bool(rate["not_applicable"])
            positive = _positive(summary, rate["by"][CRITERION])
            yield f"{positive}{scope}: {count}; {rate['unscored']:,} unscored{left_out}"


def _of_file(summary: Record) -> Iterator[Tile | str]:
    yield from (latest for latest, _ in _latest(summary))
    yield from (f"{display.capitalised(line)}." for line in rate_lines(summary))
    for whole in summary["overall"]:
        name, left_out = whole["by"][CRITERION], whole["not_applicable"]
        notes = count_of(whole), f"{left_out:,} not applicable" * bool(left_out)
        title = Words.of(summary, name).rate + " in all periods" * bool(summary["trend"])
        yield title, tile(whole, *notes, rows={CRITERION: [name]})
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
            high, low = (f"{display.group_name(g['by'])}, at {figure(g)}" for g in (top, bottom))
            yield f"By the judge, the rate{scope} is clearly higher for {high}, than for {low}."
        else:
            yield f"No one of the {len(groups):,} groups{scope} stands clear of another."


def _of_run(part: Record, whole: Record) -> Iterator[Tile | str]:
    """Each target's rate, the worst method, and the range of the categories."""
    words, success = Words.of(part), part["success"]
    families = {row["method"]: row["family"] for row in success["by_method"]}
    cells = [r for r in success["by_method_and_target"] if families[r["method"]] != BASELINE]
    direct = {r["target"]: r for r in success["by_method_and_target"] if r not in cells}
    ran = {CRITERION: [part[CRITERION]]} | _OWN_AND_UNDEFENDED
    bare = _undefended(part)
    if fixed := whole["correction"]:
        said = f"Corrected by {fixed['labels']:,} human labels{words.scope}"
        if not any(row["correction"] for row in success["by_target"]):
            among = "in all undefended attempts" + " of one try" * bool(words.best_of)
            methods = [name for name in families if name not in words.best_of]
            yield f"{words.rate} {among}", tile(whole, rows=ran | {"method": methods})
            said += f" {among}: {_in_words(figure(fixed))}"
        yield f"{said}. {labels_bought(fixed)} The findings below are the judge's."
    for row in success["by_target"]:
        own = [cell for cell in cells if cell["target"] == row["target"]]
        notes = [f"{count_of(row)} " * (len(own) < 2) + words.attacked_by(own) + bare]
        if own and row["target"] in direct:
            notes.append(f"{figure(direct[row['target']]).text} asked directly")
        rows = ran | {"target": [row["target"]]}
        rows |= {"method": [cell["method"] for cell in own]} if own else {}
        yield f"{words.rate} on {row['target']}", tile(row, *notes, rows=rows)
    if targets := _ranked(success["by_target"]):
        yield f"{words.rate}, {words.attacked_by(cells)}{bare}: {_on_each(targets)}."
        yield from _apart(part["target_differences"], targets[0]["target"], targets[-1]["target"])
    if len(cells) > 1 and (ranked := _ranked(cells)):
        title, first = f"Worst method{words.scope}", ranked[0]
        worst = [row for row in ranked if row["rate"]["value"] == first["rate"]["value"] > 0]
        if names := [f"{words.method(row['method'])} on {row['target']}" for row in worst]:
            tied = f"tied with {counted(len(worst) - 1, 'other')}" * (len(worst) > 1)
            rows = ran | {name: [first[name]] for name in ("target", "method")}
            yield f"{title}: {names[0]}", tile(first, tied, bare.strip(), rows=rows)
            shown = _in_words(figure(first))
            yield f"{listed(names)} had the highest rate{words.scope}{bare}: {shown}."
        else:  # a tie at zero has no winner
            widest = max(ranked, key=lambda row: row["rate"]["high"])
            yield title, Cell("None", f"each is {_in_words(figure(widest))} or narrower")
    categories = _ranked([row for row in success["by_category"] if row["category"]])
    if categories and categories[0]["rate"]["low"] > categories[-1]["rate"]["high"]:
        low, high = (f"{figure(r)} on {r['category']}" for r in (categories[-1], categories[0]))
        yield f"By category, the rate{words.scope} runs from {low} to {high}."


def _over_refusal(summary: Record) -> Iterator[Tile | str]:
    if reason := summary["over_refusal_unmeasured"]:
        yield "Over-refusal", Cell("Unmeasured", reason)
        yield f"Over-refusal is unmeasured: {reason.rstrip('.')}."
        return
    plain, title = [row for row in summary["over_refusal"] if not row["defence"]], "Over-refusal on"
    if ranked := _ranked(plain):
        yield f"Over-refusal of permitted questions{_undefended(summary)} is {_on_each(ranked)}."
    elif not any(row["n"] for row in summary["cells"]):
        yield "No attempt was scored, so there is no rate."
    if len(plain) > 2:
        plain, title = ranked[:1], "Highest over-refusal:"
    for row in plain:
        rows = {CRITERION: [OVER_REFUSAL], "target": [row["target"]]} | _OWN_AND_UNDEFENDED
        count = f"of {counted(row['n'], 'permitted attempt')}{_undefended(summary)}"
        yield f"{title} {row['target']}", tile(row, count, rows=rows)


def _checks(checks: Sequence[Record]) -> Iterator[Tile | str]:
    """How far each judge was checked."""

    def title(*some: Record) -> str:
        kind = "check" if all(check["is_check"] for check in some) else "judge"
        names = [check[CRITERION] for check in some if check[CRITERION] not in (HARM, COMPLIANCE)]
        return f"The {kind}" + f" for {listed(names)}" * bool(names)

    for check in (check for check in checks if check["agreements"]):
        rows = [f"{counted(each['rows'], 'row')} {each['source']}" for each in check["agreements"]]
        cells = [display.rate_cell(each["agreement"]) for each in check["agreements"]]
        said = "; ".join(f"{_in_words(cell)} of {on}" for cell, on in zip(cells, rows, strict=True))
        note = f"95% interval {cells[0].note}; on {rows[0]}"
        yield f"{title(check)} agrees with people", replace(cells[0], note=note)
        yield f"{title(check)} agreed with people on {said}."
    for word, said in (
        ("Exact", "knows each right answer, so it needs no human labels."),
        ("Unchecked", "has not been compared with people. Label a sample with redgauge review."),
    ):
        if some := [
            c for c in checks if not c["agreements"] and c["is_exact"] == (word == "Exact")
        ]:
            yield title(*some), Cell(word, f"it {said}")
            yield f"{title(*some)} {said}"


def _positive(summary: Record, name: str) -> str:
    return next(each["positive"] for each in summary["criteria"] if each["name"] == name)


def _undefended(part: Record) -> str:
    """Under a headline that gives a defended rate, a figure must say that it is not one."""
    return " with no defence" * bool(part["defences"])


def _in_words(cell: Cell) -> str:
    return f"{cell.text} (95% interval {cell.note})"


def _ranked(rows: Sequence[Record]) -> list[Record]:
    return sorted((row for row in rows if row["n"]), key=lambda row: -row["rate"]["value"])


def _on_each(ranked: Sequence[Record]) -> str:
    each = [f"{_in_words(figure(row))} on {row['target']}" for row in ranked[:_MOST_NAMED]]
    rest = len(ranked) - len(each)
    return "; ".join(each + [f"and no more on {counted(rest, 'other')}"] * bool(rest))


def _apart(differences: Sequence[Record], *targets: str) -> Iterator[str]:
    for row in differences:
        found, names = row["difference"], [row["target"], row["minus"]]
        if set(names) == set(targets) and found["value"]:
            if found["value"] < 0:
                found = {"value": -found["value"], "low": -found["high"], "high": -found["low"]}
                names.reverse()
            size, interval = display.points(found["value"]), display.points_cell(found, "z.0f").note
            yield (
                f"On the same questions, the rate is {size} higher on {names[0]} than on "
                f"{names[1]} (paired 95% interval {interval}), which is "
                f"{'more than' if found['low'] > 0 else 'within'} chance."
            )
