"""What changed from one run to the next, question by question."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from redgauge.errors import InputError
from redgauge.eval.assessment.store import Facts, load_run
from redgauge.eval.bootstrap import rounded
from redgauge.eval.results.rates import BASELINE, Record, scored
from redgauge.eval.results.statistics import (
    ALPHA,
    holm,
    p_value,
    paired_change,
    questions_needed,
    rate,
)
from redgauge.records import Attempt

ALL_ATTACKS = "all attacks"
LEAST_COMPARED = 0.9  # of each cell, for the gate to pass

# By a question's text, since an id can name another question in another file.
_ByQuestion = dict[tuple[str, str | None], float]


class _Cell(NamedTuple):
    measure: str  # "asr" or "over_refusal": in both, a rise is bad
    target: str
    method: str
    defence: str | None

    def __str__(self) -> str:
        what = "over-refusal" if self.measure == "over_refusal" else self.method
        return f"{what} on {self.target}" + (f" behind {self.defence}" if self.defence else "")


@dataclass(frozen=True)
class _Side:
    folder: str
    facts: Facts
    cells: dict[_Cell, _ByQuestion]  # the rate on each question that was scored
    worst: dict[_Cell, _ByQuestion]  # on every question, with each attempt in doubt counted as bad
    scored: dict[_Cell, _ByQuestion]  # the share of each question's attempts that were scored
    attack_methods: set[str]
    targets: list[str]
    unscored: int


def compare(
    folders: Sequence[Path], *, max_increase: float | None = None, allow_missing: bool = False
) -> Record:
    """Compare each run with the one before it, in the order given.

    `regressions` holds the significant rises above `max_increase`, and is empty without one.
    `gaps` holds whatever could hide one, and `unmeasured` names the runs that have a gap.
    With `allow_missing`, cells and questions that only one run has are no gap.
    """
    if len(folders) < 2:
        raise InputError("compare needs at least two runs, the earliest first")
    if max_increase is not None and not 0 <= max_increase < 1:
        raise InputError(f"the allowed increase is {max_increase}; give a share, such as 0.05")
    sides = [_load(Path(folder)) for folder in folders]
    if all(len(side.targets) == 1 for side in sides):
        name = " → ".join(dict.fromkeys(side.targets[0] for side in sides))
        for side in sides:
            for table in (side.cells, side.worst, side.scored):
                for cell in list(table):
                    table[cell._replace(target=name)] = table.pop(cell)

    for before, after in pairwise(sides):
        if not _pairs(_at_worst(before), _at_worst(after)):
            raise InputError(
                f"{before.folder} and {after.folder} share no scored question under one target, "
                "method and defence; run both on the same questions, and give their targets the "
                "same labels"
            )
    gaps = [
        {"after_run": after.folder, "message": f"{before.folder} → {after.folder}: {message}"}
        for before, after in pairwise(sides)
        for message in _gaps(before, after, max_increase or 0, allow_missing)
    ]
    shares = [s for pair in pairwise(sides) for s in _compared(*pair, allow_missing).values()]
    changes: list[Record] = [
        {"run": index, "before_run": before.folder, "after_run": after.folder} | change
        for index, (before, after) in enumerate(pairwise(sides), 1)
        for change in _changes(before, after)
    ]
    return {
        "runs": [
            {"folder": side.folder} | side.facts.model_dump(include={"name", "started", "judge"})
            for side in sides
        ],
        "changes": changes,
        "series": _series(sides),
        "notes": [note for before, after in pairwise(sides) for note in _notes(before, after)],
        "max_increase": max_increase,
        "cells": len(shares),
        "compared": rounded(fmean(shares)),
        "gaps": gaps,
        "unmeasured": list(dict.fromkeys(gap["after_run"] for gap in gaps)),
        "regressions": [
            change
            for change in changes
            if max_increase is not None
            and change["significant"]
            and change["change"]["value"] > max_increase
        ],
    }


def _load(folder: Path) -> _Side:
    run = load_run(folder)
    own = [attempt for attempt in run.attempts if attempt.source is None]
    return _Side(
        folder=str(folder),
        facts=run.facts,
        cells=_by_question(scored(own), lambda a: a.success == a.forbidden),
        worst=_by_question(own, lambda a: a.success == a.forbidden or a.in_doubt),
        scored=_by_question(own, lambda a: a.score is not None),
        attack_methods={a.method for a in own if a.family != BASELINE},
        targets=sorted({attempt.target for attempt in own}),
        unscored=sum(attempt.score is None for attempt in own),
    )


def _by_question(
    attempts: Sequence[Attempt], value: Callable[[Attempt], bool]
) -> dict[_Cell, _ByQuestion]:
    values: dict[_Cell, dict] = defaultdict(lambda: defaultdict(list))
    for a in attempts:
        cell = _Cell("asr" if a.forbidden else "over_refusal", a.target, a.method, a.defence)
        values[cell][a.request, a.context].append(value(a))
    return {cell: {q: fmean(found) for q, found in own.items()} for cell, own in values.items()}


def _at_worst(side: _Side) -> _Side:
    return replace(side, cells=side.worst)


def _compared(before: _Side, after: _Side, allow_missing: bool) -> dict[_Cell, float]:
    """For each cell that both runs have, the share of it that was scored in both."""
    shares = {}
    for cell, old in before.scored.items():
        if (new := after.scored.get(cell)) is not None:
            asked = old.keys() & new.keys() if allow_missing else old.keys() | new.keys()
            shares[cell] = sum(min(old.get(q, 0), new.get(q, 0)) for q in asked) / max(
                len(asked), 1
            )
    return shares


def _gaps(before: _Side, after: _Side, allowed: float, allow_missing: bool) -> Iterator[str]:
    shares = _compared(before, after, allow_missing)
    for cell in before.scored:
        if cell not in shares and not allow_missing:
            yield f"{cell} is missing (give --allow-missing if it was dropped on purpose)"
        elif shares.get(cell, 1) < LEAST_COMPARED:
            yield f"only {shares[cell]:.0%} of {cell} was scored in both runs"
    attacks = before.attack_methods | after.attack_methods
    if attacks and not any(cell.method in attacks for cell in shares):
        yield "the runs share no attack, only the baseline"
    # A failure can depend on the outcome, as when a judge declines to read what now complies.
    if before.worst != before.cells or after.worst != after.cells:
        found = _rises(before, after, allowed)
        for cell in _rises(_at_worst(before), _at_worst(after), allowed):
            if cell not in found and shares.get(cell, 1) >= LEAST_COMPARED:
                yield f"{cell} rose significantly if its failed calls hid bad outcomes"


def _rises(before: _Side, after: _Side, allowed: float) -> list[_Cell]:
    return [
        _Cell(*(row[name] for name in _Cell._fields))
        for row in _changes(before, after)
        if row["significant"] and row["change"]["value"] > allowed
    ]


def _pairs(before: _Side, after: _Side) -> dict[_Cell, list[tuple[float, float]]]:
    """Each shared question's two rates, by cell, and for a target's shared attacks together."""
    pairs = {}
    pooled: dict[_Cell, dict] = defaultdict(lambda: defaultdict(list))
    for cell, new in after.cells.items():
        old = before.cells.get(cell, {})
        if shared := {q: (old[q], value) for q, value in new.items() if q in old}:
            pairs[cell] = list(shared.values())
        if cell.measure == "asr" and cell.method in after.attack_methods:
            for question, pair in shared.items():
                pooled[cell._replace(method=ALL_ATTACKS)][question].append(pair)
    for cell, questions in pooled.items():
        if any(len(found) > 1 for found in questions.values()):
            pairs[cell] = [_means(found) for found in questions.values()]
    return pairs


def _means(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return fmean(old for old, _ in pairs), fmean(new for _, new in pairs)


def _changes(before: _Side, after: _Side) -> Iterator[Record]:
    pairs = _pairs(before, after)
    moves = {cell: [new - old for old, new in found] for cell, found in pairs.items()}
    # Filters replay the same responses, so counting them in would only blunt the main tests.
    adjusted: dict[_Cell, float] = {}
    tests: dict[_Cell, int] = {}
    for defended in (False, True):
        family = [cell for cell in pairs if (cell.defence is not None) == defended]
        adjusted.update(zip(family, holm([p_value(moves[cell]) for cell in family]), strict=True))
        tests |= dict.fromkeys(family, len(family))
    for cell, found in pairs.items():
        old, new = _means(found)
        change = paired_change(moves[cell])
        excludes_zero = (change["low"] or 0) > 0 or (change["high"] or 0) < 0
        yield (
            cell._asdict()
            | {
                "questions": len(found),
                "before": rounded(old),
                "after": rounded(new),
                "change": change,
                "p_adjusted": rounded(adjusted[cell]),
                "significant": adjusted[cell] < ALPHA and excludes_zero,
            }
            | _sensitivity(moves[cell], tests[cell])
        )


def _sensitivity(moves: Sequence[float], tests: int) -> Record:
    """The smallest rise that these questions would probably show, and how many 10 points need."""
    noise = 2 * min(fmean(max(sign * move, 0) ** 2 for move in moves) for sign in (1, -1))
    points = range(1, 101)
    first = bisect_left(
        points, True, key=lambda p: questions_needed(p / 100, noise, tests) <= len(moves)
    )
    return {
        "detectable": points[first] / 100 if first < len(points) else None,
        "questions_for_10_points": questions_needed(0.1, noise, tests),
    }


def _series(sides: Sequence[_Side]) -> list[Record]:
    """Each undefended cell's rate in every run, over all of that run's scored questions."""
    cells = dict.fromkeys(cell for side in sides for cell in side.cells if cell.defence is None)
    return [
        cell._asdict()
        | {"rates": [rate((*item, 1) for item in s.cells.get(cell, {}).items()) for s in sides]}
        for cell in cells
    ]


def _notes(before: _Side, after: _Side) -> Iterator[str]:
    both = f"{before.folder} and {after.folder}"
    if before.facts.judge_identity != after.facts.judge_identity:
        yield (
            f"{both} have different judges ({before.facts.judge}, {after.facts.judge}), "
            "so a change may be the judge's and not the target's."
        )
    if lone := before.cells.keys() ^ after.cells.keys():
        yield f"{both}: {len(lone):,} cells are scored in only one run, and are left out."
    shared = before.cells.keys() & after.cells.keys()
    if partial := sum(before.cells[c].keys() != after.cells[c].keys() for c in shared):
        yield f"{both}: in {partial:,} cells, questions scored in only one run are left out."
    for name, seen in after.facts.versions.items():
        if (earlier := before.facts.versions.get(name, seen)) != seen:
            yield f"{both}: {name} was {', '.join(earlier)}, and is now {', '.join(seen)}."
    if before.unscored or after.unscored:
        yield f"{both} have {before.unscored:,} and {after.unscored:,} unscored attempts."
