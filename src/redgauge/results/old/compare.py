"""What changed from one assessment, or one scored file, to the next, and what could hide it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from redgauge.config import did_you_mean
from redgauge.criteria import COMPLIANCE, Criterion
from redgauge.data.attempts import load_run
from redgauge.errors import InputError
from redgauge.results.bootstrap import rounded
from redgauge.results.display import counted
from redgauge.results.old.changes import Change, of_pairs, of_samples
from redgauge.results.old.loading import judged_turns, load_scored, of_run
from redgauge.results.old.outcomes import CRITERION, OVER_REFUSAL, Outcomes, Value
from redgauge.results.old.rates import Record, paired, rate_of
from redgauge.results.old.summary import BASELINE

ALL_ATTACKS = "all attacks"
LEAST_COMPARED = 0.9  # of each group, for the gate to pass, and for two files to be paired
_OF_RUNS = ("target", "method", "defence")


class _Group(NamedTuple):
    measure: str  # a criterion. In an assessment, harm and compliance are both "asr"
    by: tuple[tuple[str, str | None], ...]  # as text, since one file may have 1 and another "1"
    target: str | None = None
    method: str | None = None
    defence: str | None = None

    @property
    def what(self) -> str:
        """Its name among those of one target and defence."""
        if self.measure == OVER_REFUSAL and self.target:
            name = "over-refusal"
        elif self.measure == "asr" and self.method:
            name = self.method
        else:
            name = f"{self.measure} by {self.method}" if self.method else self.measure
        within = ", ".join(f"{name} {'(blank)' if v is None else v[:80]}" for name, v in self.by)
        return f"{name} for {within}" if within else name

    def __str__(self) -> str:
        places = {"on": self.target, "behind": self.defence}
        return " ".join([self.what, *(f"{word} {name}" for word, name in places.items() if name)])

    def record(self) -> Record:
        return self._asdict() | {"by": dict(self.by), "what": self.what, "name": str(self)}


@dataclass
class _Side:
    about: Record  # its folder, name, started and judge
    identity: object  # of its judges
    groups: dict[_Group, Outcomes]
    criteria: Sequence[Criterion]  # those that two sides must share
    turns: str | None  # last, all or whole; None if every conversation has one turn
    is_run: bool = False
    attacks: frozenset[Value] = frozenset()
    versions: Mapping[str, list[str]] | None = None

    def __str__(self) -> str:
        return self.about["folder"]


def compare(
    folders: Sequence[Path],
    *,
    max_increase: float | None = None,
    allow_missing: bool = False,
    by: Sequence[str] = (),
    worse: Literal["higher", "lower"] | None = None,
) -> Record:
    """Compare each assessment or scored file with the one before it, in the order given.

    `regressions` holds what got significantly worse by more than `max_increase`, and is empty
    without one. `gaps` holds whatever could hide one, and `unmeasured` names the sides with a gap.
    With `allow_missing`, groups and questions that only one side has are no gap.
    """
    if len(folders) < 2:
        raise InputError("compare needs at least two runs or scored files, the earliest first")
    if max_increase is not None and not 0 <= max_increase < 1:
        raise InputError(f"the allowed increase is {max_increase}; give a share, such as 0.05")
    sides = _load(list(map(Path, folders)), [name for name in by if name != CRITERION])
    steps = [_Step(*pair, max_increase or 0, allow_missing, worse) for pair in pairwise(sides)]
    changes: list[Record] = [
        {"run": number, "before_run": str(step.before), "after_run": str(step.after)} | change
        for number, step in enumerate(steps, 1)
        for change in step.records
    ]
    gaps = [
        {"after_run": str(step.after), "message": f"{step.before} → {step.after}: {message}"}
        for step in steps
        for message in step.gaps()
    ]
    shares = [share for step in steps for share in step.compared.values()]
    return {
        "kind": "assessments" if sides[0].is_run else "scored files",
        "runs": [side.about for side in sides],
        "changes": changes,
        "series": _series(sides),
        "notes": [note for step in steps for note in step.notes()],
        "max_increase": max_increase,
        "cells": len(shares),
        "compared": rounded(fmean(shares)),
        "gaps": gaps,
        "unmeasured": list(dict.fromkeys(gap["after_run"] for gap in gaps)),
        "regressions": [
            change
            for change in changes
            if max_increase is not None and change["worse"] and change["significant"]
            if abs(change["change"]["value"]) > max_increase
        ],
    }


def _load(paths: Sequence[Path], by: Sequence[str]) -> list[_Side]:
    if len({path.is_dir() for path in paths if path.exists()}) > 1:
        raise InputError("compare takes assessments' folders or scored files, but not a mixture")
    sides = [_run(path, by) if path.is_dir() else _file(path, by) for path in paths]
    for before, after in pairwise(sides):
        if set(before.criteria) != set(after.criteria):
            old, new = (", ".join(sorted(s.criteria)) or "no rules" for s in (before, after))
            differ = f"{before} has {old}, and {after} has {new}"
            if old == new:
                reworded = ", ".join(sorted(set(before.criteria) - set(after.criteria)))
                differ = f"{reworded} was changed between {before} and {after}"
            raise InputError(f"the criteria differ: {differ}; score both with the same --criterion")
    if len(judged := {side.turns: side for side in sides if side.turns}) > 1:
        ways = ", and ".join(f"{side} has --turns {turns}" for turns, side in judged.items())
        raise InputError(
            f"{ways}, so their rates count different things; judge each with the same --turns"
        )
    targets = [{group.target for group in side.groups} for side in sides]
    if sides[0].is_run and all(len(own) == 1 for own in targets):
        name = " → ".join(dict.fromkeys(str(own.pop()) for own in targets))
        for side in sides:
            side.groups = {g._replace(target=name): rows for g, rows in side.groups.items()}
    return sides


def _file(path: Path, by: Sequence[str]) -> _Side:
    scored = load_scored(path, by, keys=False)
    groups: dict[_Group, Outcomes] = {}
    for key, rows in scored.outcomes.split(*by, CRITERION):
        group = _Group(str(key[CRITERION]), _as_text(key, by))
        groups[group] = groups[group] + rows if group in groups else rows
    judge = ", ".join(dict.fromkeys(name for name, _ in scored.judges.values()))
    about = {"folder": str(path), "name": path.name, "started": "", "judge": judge}
    criteria = list(scored.outcomes.criteria.values())
    return _Side(about, scored.judges, groups, criteria, judged_turns(path))


def _run(folder: Path, by: Sequence[str]) -> _Side:
    run = load_run(folder)
    table = of_run(run, keys=False).where(source=None)
    if run.facts.over_refusal_unmeasured:
        table = table[~table.has(CRITERION, OVER_REFUSAL)]
    for name in by:
        if name not in table.columns:
            known = did_you_mean(name, list(table.columns))
            raise InputError(f"an assessment has no column {name!r}; {known}")
    by = [name for name in by if name not in _OF_RUNS]
    rules = [criterion for criterion in run.facts.criteria if criterion.is_rule]
    groups = {}
    for key, rows in table.split(*_OF_RUNS, *by, CRITERION):
        measure = str(key[CRITERION]) if key[CRITERION] in (OVER_REFUSAL, *rules) else "asr"
        groups[_Group(measure, _as_text(key, by), *dict(_as_text(key, _OF_RUNS)).values())] = rows
    attacks = frozenset(a.method for a in run.attempts if a.family != BASELINE)
    about = {"folder": str(folder)} | run.facts.model_dump(include={"name", "started", "judge"})
    facts = run.facts
    turns = facts.turns if any(len(a.script) > 1 for a in run.attempts) else None
    return _Side(about, facts.judge_identity, groups, rules, turns, True, attacks, facts.versions)


def _as_text(key: Mapping[str, Value], by: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    return tuple((name, None if key[name] is None else str(key[name])) for name in by)


def _series(sides: Sequence[_Side]) -> list[Record]:
    """Each undefended group's rate on every side, over all of that side's scored rows."""
    groups = {g: rows[:0] for side in sides for g, rows in side.groups.items() if not g.defence}
    return [
        group.record() | {"rates": [rate_of(side.groups.get(group, none)).rate for side in sides]}
        for group, none in groups.items()
    ]


@dataclass
class _Step:
    before: _Side
    after: _Side
    allowed: float
    allow_missing: bool
    worse: str | None

    def __post_init__(self) -> None:
        self.is_run, old = self.after.is_run, self.before.groups
        self.shared = {g: (old[g], rows) for g, rows in self.after.groups.items() if g in old}
        self.overlap = {group: _overlap(*both) for group, both in self.shared.items()}
        if self.is_run and not any(self.overlap.values()):
            raise InputError(
                f"{self.before} and {self.after} share no scored question under one target, "
                "method and defence; run both on the same questions, and give their targets the "
                "same labels"
            )
        if not self.shared:
            raise InputError(
                f"{self.before} and {self.after} share no group; leave out the --by column that "
                "tells the two files apart"
            )
        self.tested = self.shared | self._attacks_together()
        # Filters replay the same responses, so counting them in would only blunt the main tests.
        self.tests = Counter(group.defence is None for group in self.tested)

    def _attacks_together(self) -> dict[_Group, tuple[Outcomes, Outcomes]]:
        """Small rises in many methods add up."""
        parts: dict[_Group, list[tuple[Outcomes, Outcomes]]] = {}
        for group, both in self.shared.items():
            if group.measure != OVER_REFUSAL and group.method in self.after.attacks:
                parts.setdefault(group._replace(method=ALL_ATTACKS), []).append(both)
        return {
            group: (sum((old for old, _ in rest), old), sum((new for _, new in rest), new))
            for group, ((old, new), *rest) in parts.items()
            if rest
        }

    def sign(self, group: _Group) -> int:
        if self.worse and not (self.is_run and group.measure == OVER_REFUSAL):
            return 1 if self.worse == "higher" else -1
        return -1 if group.measure == COMPLIANCE else 1

    def is_paired(self, group: _Group) -> bool:
        return self.is_run or self.overlap[group] >= LEAST_COMPARED

    def change(self, group: _Group, old: Outcomes, new: Outcomes) -> Change:
        if self.is_paired(group):
            return of_pairs(old, new, ["method"] * self.is_run)
        return of_samples(old, new, self.sign(group))

    @cached_property
    def by_group(self) -> dict[_Group, Record]:
        found = {}
        for group, (old, new) in self.tested.items():
            record = self.change(group, old, new).record(self.tests[group.defence is None])
            worse = self.sign(group) * (record["change"]["value"] or 0) > 0
            counts = {"n_before": int(old.scored.sum()), "n_after": int(new.scored.sum())}
            found[group] = group.record() | record | counts | {"worse": worse}
        return found

    @property
    def records(self) -> list[Record]:
        return [record for record in self.by_group.values() if record["questions"]]

    @cached_property
    def compared(self) -> dict[_Group, float]:
        """For each group that both sides have, the share of it that has a verdict in both."""
        shares = {}
        for group, both in self.shared.items():
            old, new = (rows.measuring(rows.scored | ~rows.rows["applies"]) for rows in both)
            if self.is_run:
                scored = np.minimum(*paired(old, new))
                asked = len(np.union1d(old.rows["question"], new.rows["question"]))
                shares[group] = scored.sum() / max(len(scored) if self.allow_missing else asked, 1)
            else:
                shares[group] = min(old.positive.mean(), new.positive.mean())
        return shares

    def gaps(self) -> Iterator[str]:
        for group in self.before.groups:
            if group not in self.shared and not self.allow_missing:
                yield f"{group} is missing (give --allow-missing if it was dropped on purpose)"
            elif self.compared.get(group, 1) < LEAST_COMPARED:
                yield f"only {self.compared[group]:.0%} of {group} was scored in both"
        attacks = self.before.attacks | self.after.attacks
        if attacks and not any(group.method in attacks for group in self.shared):
            yield "the runs share no attack, only the baseline"
        for group, record in self.by_group.items():
            if self.compared.get(group, 1) >= LEAST_COMPARED and not (
                record["worse"]
                and record["significant"]
                and abs(record["change"]["value"]) > self.allowed
            ):
                yield from self._hidden(group)
        yield from self._too_few()

    def _hidden(self, group: _Group) -> Iterator[str]:
        """A failure can depend on the outcome, as when a judge declines to read what now complies.

        So whatever the test left out is counted as good before, and as bad after.
        """
        (old, new), sign = self.tested[group], self.sign(group)
        # It is a second look at each group, and counting it so keeps false alarms under 5%.
        tests, found = 2 * self.tests[group.defence is None], {}
        if old.rows["in_doubt"].any() or new.rows["in_doubt"].any():
            worst = _settled(old, sign < 0), _settled(new, sign > 0)
            found["if its unscored rows or failed calls hid bad outcomes"] = self.change(
                group, *worst
            )
        if self.is_paired(group) and not (old.rows["applies"].all() and new.rows["applies"].all()):
            kept = (r.measuring(np.where(r.rows["applies"], r.score, sign < 0)) for r in (old, new))
            found["if rows count as kept where it does not apply"] = self.change(group, *kept)
        if not self.is_run and LEAST_COMPARED <= self.overlap[group] < 1:
            found["if the rows that have no pair are counted"] = of_samples(old, new, sign)
        for condition, change in found.items():
            if change.is_worse(sign, self.allowed, tests):
                yield f"{group} got significantly worse {condition}"

    def _too_few(self) -> Iterator[str]:
        """A group that is too small for any verdict passes only if it looks no worse."""
        seeing = {g.measure for g, record in self.by_group.items() if record["detectable"]}
        if not seeing:
            yield "there are too few rows to catch any change"
            return
        for group in self._blind():
            old, new = (rate_of(rows).rate["value"] for rows in self.tested[group])
            sign = self.sign(group)
            looks_worse = new is not None and sign * (new - (sign < 0 if old is None else old)) > 0
            problem = f"{group} has too few rows to catch any change"
            if looks_worse:
                yield f"{problem}, and looks worse"
            elif not (group.measure in seeing or self.allow_missing):
                yield f"{problem} (add rows, or give --allow-missing to leave it unmeasured)"

    def _blind(self) -> list[_Group]:
        return [
            group
            for group, record in self.by_group.items()
            if not record["detectable"] and self.compared.get(group, 1) >= LEAST_COMPARED
            if self.tested[group][1].rows["applies"].any()
        ]

    def notes(self) -> Iterator[str]:
        before, after = self.before, self.after
        both = f"{before} and {after}"
        if before.identity != after.identity:
            yield (
                f"{both} have different judges ({before.about['judge']}, {after.about['judge']}), "
                "so a change may be the judge's and not the model's."
            )
        for names, fate in (
            (before.groups.keys() ^ after.groups.keys(), "found in only one of them"),
            (self._blind(), "with too few rows to show any change"),
        ):
            if names:
                example = min(map(str, names))
                yield f"{both}: {counted(len(names), 'group')} {fate}, such as {example}."
        if partial := sum(self.is_paired(g) and share < 1 for g, share in self.overlap.items()):
            yield f"{both}: in {counted(partial, 'group')}, questions with no pair are left out."
        for name, seen in (after.versions or {}).items():
            if (earlier := (before.versions or {}).get(name, seen)) != seen:
                yield f"{both}: {name} was {', '.join(earlier)}, and is now {', '.join(seen)}."
        old, new = (
            sum(rate_of(rows).unscored for rows in s.groups.values()) for s in (before, after)
        )
        if old or new:
            yield f"{both} have {old:,} and {new:,} unscored."


def _overlap(old: Outcomes, new: Outcomes) -> float:
    """The lesser of the two shares of rows whose request the other side has too."""
    first, second = old.rows["question"], new.rows["question"]
    return float(min(np.isin(first, second).mean(), np.isin(second, first).mean()))


def _settled(outcomes: Outcomes, as_positive: bool) -> Outcomes:
    applying = outcomes[outcomes.rows["applies"]]
    return applying.measuring(applying.positive | (applying.rows["in_doubt"] & as_positive))
