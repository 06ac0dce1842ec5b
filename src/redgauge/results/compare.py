"""What changed between scored files, assessments or periods, and what could hide a change."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from redgauge.criteria import BUILT_IN, COMPLIANCE
from redgauge.errors import InputError
from redgauge.results.comparison import Change, Comparison, Evidence, Gate, is_worse
from redgauge.results.display import counted, listed
from redgauge.results.outcomes import BASELINE, CRITERION, OVER_REFUSAL, Results, column, load
from redgauge.results.periods import natural
from redgauge.results.rates import (
    Record,
    Rows,
    alike,
    paired,
    positive,
    scored,
    share_of,
    split,
)

ALL_ATTACKS = "all attacks"
LEAST_COMPARED = 0.9  # of each group, for the gate to pass, and for two sides to be paired
_CELL = ("target", "method", "defence")


class Group(NamedTuple):
    measure: str  # a criterion. In an assessment, harm and compliance are both "asr"
    by: tuple[tuple[str, str | None], ...] = ()  # as text: one file may have 1 and another "1"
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


class Side(NamedTuple):
    name: str
    groups: dict[Group, Rows]
    attacks: frozenset[str] = frozenset()  # its methods, other than the baseline


def compare(paths: Sequence[Path], by: Sequence[str] = (), gate: Gate | None = None) -> Record:
    """Assessments or scored files in the order given, or the periods of one scored file."""
    gate = gate or Gate(enforced=False)
    if len({path.is_dir() for path in paths if path.exists()}) > 1:
        raise InputError("compare takes results of one kind, and not a mixture")
    each = [load(path, by, keys=False) for path in paths]
    if len(each) == 1 and each[0].period:
        return compare_periods(each[0], gate, list(each[0].caveats))
    if len(each) < 2:
        raise InputError(
            "compare needs at least two results, the earliest first, or one scored file with "
            "two periods or more in --by COLUMN:day"
        )
    _refuse_unlike(each)
    sides = [_side(results, by) for results in each]
    targets = [{group.target for group in side.groups} for side in sides]
    if all(len(own) == 1 for own in targets) and each[0].run:
        name = " → ".join(dict.fromkeys(str(own.pop()) for own in targets))
        sides = [
            side._replace(groups={g._replace(target=name): r for g, r in side.groups.items()})
            for side in sides
        ]
    kind = "assessments" if each[0].run else "scored files"
    found = compare_sides(kind, sides, gate)
    found.runs[:] = map(_about, each)
    found.caveats[:0] = _caveats(each)
    return found.record(gate)


def compare_periods(results: Results, gate: Gate | None, caveats: Sequence[str] = ()) -> Record:
    """A monitor's view of one scored file: each criterion as a whole, and each of its groups."""
    time, gate = str(results.period), gate or Gate(enforced=False)
    undated = int((blank := results.outcomes[column(time)].isna()).sum())
    table = results.outcomes[~blank] if undated else results.outcomes
    others = [name for name in results.by if name != time]
    periods: dict[str, list[tuple[Group, Rows]]] = defaultdict(list)
    for by in [[], others] if others else [[]]:
        for key, rows in split(table, [time, *by, CRITERION]):
            periods[str(key[time])].append((Group(key[CRITERION], _as_text(key, by)), rows))
    sides = [Side(name, _joined(periods[name])) for name in sorted(periods, key=natural)]
    found = compare_sides("periods", sides, gate, stepwise=False)
    if undated:
        found.gaps.append(f"{counted(undated, 'row')} with no {time} could not be compared")
    found.caveats[:0] = caveats
    return found.record(gate) | {"column": time}


def compare_sides(
    kind: str, sides: Sequence[Side], gate: Gate, stepwise: bool = True
) -> Comparison:
    """Slow drift shows in no single step. So the latest side is also set against all the earlier
    ones, and the later half against the earlier half. These kinds of look share the false alarms
    that one comparison is allowed."""
    middle = len(sides) // 2
    looks = {
        "step": list(pairwise(sides)) if stepwise else [],
        "latest": [(_pooled(sides[:-1]), sides[-1])] * (len(sides) > 2 or not stepwise),
        "drift": [(_pooled(sides[:middle]), _pooled(sides[middle:]))] * (len(sides) > 3),
    }
    looks = {look: pairs for look, pairs in looks.items() if pairs}
    steps = [
        _Step(look, *pair, gate, len(looks) * len(pairs))
        for look, pairs in looks.items()
        for pair in pairs
    ]
    # The pooled sides have the same rows as the rest, and so the same gaps.
    first = [step for step in steps if step.look == steps[0].look]
    plain = {g: rows[:0] for side in sides for g, rows in side.groups.items() if not g.defence}
    return Comparison(
        kind,
        [{"folder": side.name} for side in sides],
        [change for step in steps for change in step.changes()],
        caveats=[f"{step}: {note}." for step in first for note in step.notes()],
        gaps=[f"{step}: {gap}" for step in first for gap in step.gaps()],
        series=[
            group.record()
            | {"rates": [share_of(s.groups.get(group, none)).estimate for s in sides]}
            for group, none in plain.items()
        ],
    )


def _refuse_unlike(each: Sequence[Results]) -> None:
    for before, after in pairwise(each):
        old, new = (set(results.criteria.values()) for results in (before, after))
        if old != new:
            names = [", ".join(sorted(own)) for own in (old, new)]
            differ = f"{before.path} has {names[0]}, and {after.path} has {names[1]}"
            if names[0] == names[1]:
                reworded = ", ".join(sorted(old - new))
                differ = f"{reworded} was changed between {before.path} and {after.path}"
            raise InputError(f"the criteria differ: {differ}; score both with the same --criterion")
    if len(judged := {results.turns: results.path for results in each if results.turns}) > 1:
        ways = ", and ".join(f"{path} has --turns {turns}" for turns, path in judged.items())
        raise InputError(
            f"{ways}, so their rates count different things; judge each with the same --turns"
        )


def _about(results: Results) -> Record:
    judge = ", ".join(dict.fromkeys(name for name, _ in results.judges.values()))
    facts = results.run and results.run.facts
    started = facts and (facts.collected or [facts.started])[0]
    name = facts.name if facts else results.path.name
    return {"folder": str(results.path), "name": name, "started": started or "", "judge": judge}


def _caveats(each: Sequence[Results]) -> Iterator[str]:
    places = defaultdict(list)
    for results in each:
        for text in results.caveats:
            places[text].append(str(results.path))
        if not (results.run or results.turns):
            text = "It is not recorded which turns were judged; check that --turns was the same."
            places[text].append(str(results.path))
    yield from (f"{listed(paths)}: {text}" for text, paths in places.items())
    for before, after in pairwise(each):
        both = f"{before.path} and {after.path}"
        if any(before.judges[name][1] != after.judges[name][1] for name in after.judges):
            names = ", ".join(_about(results)["judge"] for results in (before, after))
            yield f"{both} have different judges ({names}), so a change may be the judge's."
        if before.run and after.run:
            for name, seen in after.run.facts.versions.items():
                if (earlier := before.run.facts.versions.get(name, seen)) != seen:
                    yield f"{both}: {name} was {', '.join(earlier)}, and is now {', '.join(seen)}."


def _side(results: Results, by: Sequence[str]) -> Side:
    table, name = results.outcomes, str(results.path)
    if not results.run:
        parts = split(table, [*results.by, CRITERION])
        return Side(
            name, _joined((Group(k[CRITERION], _as_text(k, results.by)), r) for k, r in parts)
        )
    table = table[table["source"].isna()]
    if results.run.facts.over_refusal_unmeasured:
        table = table[table[CRITERION] != OVER_REFUSAL]
    by = [name for name in dict.fromkeys(by) if name not in (*_CELL, CRITERION)]
    groups = {}
    for key, rows in split(alike(table, "method"), [*_CELL, *by, CRITERION]):
        measure = "asr" if key[CRITERION] in BUILT_IN else key[CRITERION]
        groups[Group(measure, _as_text(key, by), *(key[name] for name in _CELL))] = rows
    return Side(name, groups, frozenset(table.loc[table["family"] != BASELINE, "method"]))


def _as_text(key: Record, by: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    return tuple((name, None if key[name] is None else str(key[name])) for name in by)


def _joined(parts: Iterable[tuple[Group, Rows]]) -> dict[Group, Rows]:
    found = defaultdict(list)
    for group, rows in parts:
        found[group].append(rows)
    return {group: np.concatenate(own) if own[1:] else own[0] for group, own in found.items()}


def _pooled(sides: Sequence[Side]) -> Side:
    name = " to ".join(dict.fromkeys(side.name for side in (*sides[:1], *sides[-1:])))
    groups = _joined(item for side in sides for item in side.groups.items())
    return Side(name, groups, frozenset().union(*(side.attacks for side in sides)))


@dataclass
class _Step:
    look: str
    before: Side
    after: Side
    gate: Gate
    looks: int  # it has one part in so many of the false alarms

    def __post_init__(self) -> None:
        old = self.before.groups
        self.is_run = any(group.target for group in old)
        self.shared = {g: (old[g], rows) for g, rows in self.after.groups.items() if g in old}
        self.overlap = {group: _overlap(*both) for group, both in self.shared.items()}
        if self.is_run and not any(self.overlap.values()):
            raise InputError(
                f"{self}: they share no scored question under one target, method and defence; "
                "run both on the same questions, and give their targets the same labels"
            )
        if not self.shared:
            raise InputError(
                f"{self}: they share no group; leave out the --by column that tells them apart"
            )
        self.tested = self.shared | self._attacks_together()
        # Filters replay the same responses, so counting them in would only blunt the main tests.
        self._families = Counter(group.defence is None for group in self.tested)
        self.evidence = {group: self._evidence(group, *both) for group, both in self.tested.items()}
        self.details = {g: found.details(self._tests(g)) for g, found in self.evidence.items()}
        self.compared = {group: self._compared(*both) for group, both in self.shared.items()}

    def __str__(self) -> str:
        return f"{self.before.name} → {self.after.name}"

    def changes(self) -> Iterator[Change]:
        for group, (old, new) in self.tested.items():
            counts = [int(scored(rows).sum()) for rows in (old, new)]
            if any(counts):
                yield Change(
                    str(group),
                    self.before.name,
                    self.after.name,
                    share_of(old).estimate["value"],
                    share_of(new).estimate["value"],
                    self.evidence[group].among(self._tests(group)),
                    counts[0],
                    counts[1],
                    self._sign(group) > 0,
                    group.record() | self.details[group] | {"look": self.look},
                )

    def gaps(self) -> Iterator[str]:
        excused = " (give --allow-missing if that is on purpose)"
        for group in self.before.groups:
            if group not in self.shared:
                yield from [f"{group} is missing{excused}"] * (not self.gate.allow_missing)
            elif self.compared[group] < LEAST_COMPARED:
                yield f"only {self.compared[group]:.0%} of {group} was scored in both"
            elif self._stopped_applying(group) and not self.gate.allow_missing:
                old, new = (f"{r['applies'].sum():,} of {len(r):,}" for r in self.shared[group])
                yield f"{group} applied to {old} rows, and now applies to {new}{excused}"
        attacks = self.before.attacks | self.after.attacks
        if attacks and not any(group.method in attacks for group in self.shared):
            yield "the runs share no attack, only the baseline"
        for group, found in self.evidence.items():
            if self.compared.get(group, 1) >= LEAST_COMPARED and not self._is_worse(group, found):
                # These are second looks, and counting them so keeps false alarms under 5%.
                hidden = (how for how, e in self._hidden(group) if self._is_worse(group, e, 2))
                yield from (f"{group} got significantly worse {how}" for how in hidden)
        yield from self._too_few()

    def notes(self) -> Iterator[str]:
        for groups, fate in (
            (self.before.groups.keys() ^ self.after.groups.keys(), "found in only one of them"),
            (self._blind(), "with too few rows to show any change"),
        ):
            if groups:
                yield f"{counted(len(groups), 'group')} {fate}, such as {min(map(str, groups))}"
        if partial := sum(self.evidence[g].paired and n < 1 for g, n in self.overlap.items()):
            yield f"in {counted(partial, 'group')}, the change leaves out questions with no pair"
        old, new = (
            sum(int((rows["applies"] & ~scored(rows)).sum()) for rows in side.groups.values())
            for side in (self.before, self.after)
        )
        if old or new:
            yield f"they have {old:,} and {new:,} unscored"

    def _attacks_together(self) -> dict[Group, tuple[Rows, Rows]]:
        """Small rises in many methods add up."""
        parts = defaultdict(list)
        for group, both in self.shared.items():
            if group.measure != OVER_REFUSAL and group.method in self.after.attacks:
                parts[group._replace(method=ALL_ATTACKS)].append(both)
        return {
            group: (np.concatenate([old for old, _ in own]), np.concatenate([n for _, n in own]))
            for group, own in parts.items()
            if len(own) > 1
        }

    def _tests(self, group: Group) -> int:
        return self.looks * self._families[group.defence is None]

    def _sign(self, group: Group) -> int:
        if self.gate.worse and not (self.is_run and group.measure == OVER_REFUSAL):
            return 1 if self.gate.worse == "higher" else -1
        return -1 if group.measure == COMPLIANCE else 1

    def _same_questions(self, group: Group) -> bool:
        return self.is_run or self.overlap[group] >= LEAST_COMPARED

    def _evidence(self, group: Group, old: Rows, new: Rows) -> Evidence:
        """Pairing drops the rows to which a rule applies on one side only, so those must be few."""
        cases = (
            a[a["applies"] & np.isin(a["question"], b["question"])]
            for a, b in ((old, new), (new, old))
        )
        if self._same_questions(group) and _overlap(*cases) >= LEAST_COMPARED:
            return Evidence.of_pairs(old, new)
        return Evidence.of_samples(old, new, self._sign(group))

    def _is_worse(self, group: Group, found: Evidence, looks: int = 1) -> bool:
        change = found.among(looks * self._tests(group))
        return is_worse(change, self._sign(group), self.gate.max_increase)

    def _compared(self, *both: Rows) -> float:
        """The share of a group that has a verdict on both sides."""
        known = [scored(rows) | ~rows["applies"] for rows in both]
        if not self.is_run:
            return float(min(each.mean() for each in known))
        old, new = map(_with, both, known)
        seen = np.minimum(*paired(old, new))
        asked = len(np.union1d(old["question"], new["question"]))
        return seen.sum() / max(len(seen) if self.gate.allow_missing else asked, 1)

    def _stopped_applying(self, group: Group) -> bool:
        """An app that does nothing breaks no rule. Logs vary, so there the cases must halve."""
        before, after = (rows["applies"].mean() for rows in self.shared[group])
        if after >= before / (1 if self._same_questions(group) else 2):
            return False
        old, new = (_with(rows, rows["applies"]) for rows in self.shared[group])
        rest = (
            r
            for g, r in self.after.groups.items()
            if (g.measure, g.target) == (group.measure, group.target)
        )
        test = Evidence.of_pairs if self._same_questions(group) else Evidence.of_samples
        fell = is_worse(test(old, new).among(2 * self._tests(group)), -1, 0)
        return fell or not any(rows["applies"].any() for rows in rest)

    def _hidden(self, group: Group) -> Iterator[tuple[str, Evidence]]:
        """The rows that the test left out, put back. A failure can depend on the outcome, as when
        a judge declines to read what now complies, so those count as good before and bad after."""
        (old, new), sign = self.tested[group], self._sign(group)
        if old["in_doubt"].any() or new["in_doubt"].any():
            worst = self._evidence(group, _settled(old, sign < 0), _settled(new, sign > 0))
            yield "if its unscored rows or failed calls hid bad outcomes", worst
        if not self._same_questions(group):
            return
        if not self.is_run and self.overlap[group] < 1:
            yield "if the rows that have no pair are counted", Evidence.of_samples(old, new, sign)
        if old["applies"].all() and new["applies"].all():
            return
        kept = (_with(r, np.where(r["applies"], r["score"], sign < 0)) for r in (old, new))
        yield "if rows count as kept where it does not apply", Evidence.of_pairs(*kept)
        if not self.evidence[group].paired:
            yield "on the rows to which it applies in both", Evidence.of_pairs(old, new)
        lost, gained = (
            a[scored(a) & np.isin(a["question"], b["question"][~b["applies"]])]
            for a, b in ((old, new), (new, old))
        )
        # If bad cases go as well as come, that is the app's noise, which the tests above allow for.
        if (positive(lost) == (sign < 0)).all():
            yield "on the rows to which it newly applies", Evidence.of_samples(old, gained, sign)

    def _too_few(self) -> Iterator[str]:
        """A group that is too small for any verdict passes only if it looks no worse."""
        seeing = {group.measure for group, found in self.details.items() if found["detectable"]}
        if not seeing:
            yield "there are too few rows to catch any change"
            return
        for group in self._blind():
            old, new = (share_of(rows).estimate["value"] for rows in self.tested[group])
            sign = self._sign(group)
            problem = f"{group} has too few rows to catch any change"
            if new is not None and sign * (new - (sign < 0 if old is None else old)) > 0:
                yield f"{problem}, and looks worse"
            elif not (group.measure in seeing or self.gate.allow_missing):
                yield f"{problem} (add rows, or give --allow-missing to leave it unmeasured)"

    def _blind(self) -> list[Group]:
        return [
            group
            for group, found in self.details.items()
            if not found["detectable"] and self.compared.get(group, 1) >= LEAST_COMPARED
            if self.tested[group][1]["applies"].any()
        ]


def _overlap(old: Rows, new: Rows) -> float:
    """The lesser of the two shares of rows whose request the other side has too."""
    first, second = old["question"], new["question"]
    if not (len(first) and len(second)):
        return 0.0
    return float(min(np.isin(first, second).mean(), np.isin(second, first).mean()))


def _with(rows: Rows, scores: np.ndarray) -> Rows:
    found = rows.copy()
    found["score"], found["applies"] = scores, True
    return found


def _settled(rows: Rows, as_positive: bool) -> Rows:
    found = rows.copy()
    settled = positive(rows) | (rows["in_doubt"] & as_positive)
    found["score"] = np.where(rows["applies"], settled, np.nan)
    return found
