"""The one summary of a scored file or an assessment, which every view shows.

It holds no time or path, so equal rows give equal bytes, whenever and wherever they were made.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from redgauge.config import did_you_mean
from redgauge.errors import InputError
from redgauge.results.assessment import CELL, assessment_figures
from redgauge.results.compare import Gate, compare_periods
from redgauge.results.display import counted, figure, group_name, listed, percent
from redgauge.results.outcomes import CRITERION, OVER_REFUSAL, Results, worst_of_each
from redgauge.results.periods import natural
from redgauge.results.rates import FEWEST_LABELS, Record, agreement_of, gap, rate_of, rates
from redgauge.results.requirements import Requirement
from redgauge.store import read_json

_WIDE_GAP = 0.05
_MANY_CUT = 0.05  # of a cell's replies


def summarise(results: Results, require: Sequence[str] = (), gate: Gate | None = None) -> Record:
    """`failures` has each way in which it fails a requirement, or its latest period the `gate`.
    It is None if there is neither."""
    table, wholes = results.outcomes, {name: _whole(results, name) for name in results.criteria}
    overall = [{"by": {CRITERION: name}} | rate_of(rows) for name, rows in wholes.items()]
    summary: Record = {
        "rows": len(table),
        "criteria": [
            {"name": name, "positive": criterion.positive, "question": criterion.question}
            for name, criterion in results.criteria.items()
        ],
        "overall": overall,
        "groups": groups_of(results),
        "checks": [_check(results, name, rows) for name, rows in wholes.items()],
    }
    summary |= assessment_figures(results, results.run) if results.run else _of_file(results, gate)
    trend = summary.get("trend") or {}
    if (gated := bool(gate and gate.enforced)) and not trend:
        raise InputError(
            "that gate needs two periods or more; give --by COLUMN:day, or use compare"
        )
    caveats = [
        *caveats_of(results),
        *_gaps(summary),
        *(_faults(summary) if results.run else ()),
        *(_uncorrected(summary) if table["stands_for"].notna().any() else ()),
        *(() if gated else trend.get("gaps", ())),
    ]
    failures = [failure for text in require for failure in _unmet(summary, text)]
    failures += trend.get("failures") or ()
    return summary | {"caveats": caveats, "failures": failures if require or gated else None}


def groups_of(results: Results) -> list[Record]:
    """An assessment's are always split by target, method and defence, and hold no transfer."""
    table, by = results.outcomes, results.by
    if results.run:
        table, by = table[table["source"].isna()], list(dict.fromkeys([*CELL, *by]))
    order = [*results.criteria, OVER_REFUSAL]
    return sorted(
        rates(table, by),
        key=lambda row: (order.index(row["by"][CRITERION]), *map(natural, row["by"].values())),
    )


def caveats_of(results: Results) -> list[str]:
    return [f"{counted(n, 'row')}: {text}" if n else text for text, n in results.caveats.items()]


def _whole(results: Results, criterion: str) -> pd.DataFrame:
    """The rows that one sample stands for: of an assessment, the undefended ones of one try."""
    table = results.outcomes[results.outcomes[CRITERION] == criterion]
    if results.run:
        table = table[table["defence"].isna() & table["source"].isna()]
    return table if table["best_of"].all() else table[~table["best_of"]]


def _of_file(results: Results, gate: Gate | None) -> Record:
    table = results.outcomes
    by_turn = table[table["turn_of"] != 0]
    conversations = worst_of_each(by_turn, "turn_of")
    return {
        "by": list(results.by),
        "conversations": rates(conversations) if len(conversations) < len(by_turn) else [],
        "trend": compare_periods(results, gate) if results.period else None,
    }


def _check(results: Results, name: str, rows: pd.DataFrame) -> Record:
    """How far the judge was checked against people. Labels on these very rows say most. Failing
    those, `agree` on this very judge."""
    judge, identity = results.judges[name]
    sampled, labels = (int(rows[column].notna().sum()) for column in ("stands_for", "label"))
    found = list(_agreements(results.path, judge, identity, name))
    if labels:
        is_sample = sampled >= FEWEST_LABELS
        source = "sampled from these" if is_sample else "of these, which give no corrected rate"
        own = {"agreement": agreement_of(rows), "rows": sampled if is_sample else labels}
        found.insert(0 if labels >= FEWEST_LABELS else len(found), own | {"source": source})
    is_check = bool(results.criteria[name].check)
    basis = {"is_check": is_check, "is_exact": judge == "exact" and not is_check}
    return {CRITERION: name, **basis, "agreements": found[:3]}


def _agreements(beside: Path, judge: str, identity: str, criterion: str) -> Iterator[Record]:
    """The latest on each set of labels. Under several rules, each has a folder of its own."""
    places = (beside.parent, Path("runs"), Path(judge).parent)
    paths = {path for place in places for path in place.glob("agreement/*/**/agreement.json")}
    seen = set()
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
        with suppress(InputError, KeyError, TypeError):  # another run's damage is not ours
            result = read_json(path, "agreement")
            for entry in result["judges"]:
                accuracy, name = entry["metrics"]["accuracy"], Path(result["labels"]).name
                is_ours = (entry["identity"], result[CRITERION]) == (identity, criterion)
                if is_ours and accuracy["low"] is not None and name not in seen:
                    seen.add(name)
                    fitted = ", some of which it was fitted on" if entry.get("seen_rows") else ""
                    source = f"of {name}{fitted}"
                    yield {"agreement": accuracy, "rows": entry["scored"], "source": source}


def _named(summary: Record, rate: Record, source: str = "") -> str:
    """Such as "harm for language de", or "over-refusal on shop behind moderation"."""
    by = dict(rate["by"])
    target, method, defence = (by.pop(key, None) if "cells" in summary else None for key in CELL)
    name, method = (
        ("over-refusal", None) if by[CRITERION] == OVER_REFUSAL else (by[CRITERION], method)
    )
    places = {"for": group_name(by), "by": method, "from": source, "on": target, "behind": defence}
    return " ".join([name, *(f"{word} {place}" for word, place in places.items() if place)])


def _unmet(summary: Record, text: str) -> Iterator[str]:
    """It must hold whatever became of the unscored rows, and somewhere on each target."""
    wanted = Requirement.parse(text)
    known = list(dict.fromkeys(group["by"][CRITERION] for group in summary["groups"]))
    if wanted.criterion and wanted.criterion not in known:
        raise InputError(
            f"{text}: there is no such criterion; {did_you_mean(wanted.criterion, known)}"
        )
    # Over-refusal is another kind of rate, so it is tested only by name.
    names = [wanted.criterion] if wanted.criterion else [n for n in known if n != OVER_REFUSAL]
    groups = [group for group in summary["groups"] if group["by"][CRITERION] in names or not names]

    def scope(group: Record) -> tuple:
        return group["by"][CRITERION], "cells" in summary and group["by"]["target"]

    applying = {scope(group) for group in groups if group["n"] or group["unscored"]}
    for group in groups:
        rate = group if wanted.metric == "rate" else group["correction"]
        if not (group["n"] or group["unscored"]):
            if scope(group) not in applying:
                applying.add(scope(group))
                yield f"{_named(summary, group)} applies to no row, so nothing shows {wanted.text}"
        elif not rate:
            yield f"{_named(summary, group)} has no corrected rate, so nothing shows {wanted.text}"
        elif not wanted.holds(rate["rate"], rate["at_least"], rate["at_most"]):
            yield f"{_named(summary, group)} is {figure(rate)}, which fails {wanted.text}"
    if not groups:
        yield f"there are no rows, so nothing shows {wanted.text}"


def by_criterion(summary: Record) -> list[Record]:
    """An assessment's summary as it would be with each criterion alone."""
    return [summary | part for part in summary.get("rules", ())] or [summary]


def _gaps(summary: Record) -> Iterator[str]:
    if causes := summary.get("unscored_by_cause"):
        each = ", ".join(f"{cause} failures: {count:,}" for cause, count in causes.items())
        yield (
            f"{summary['unscored']:,} of {summary['attempts']:,} attempts got no score, and so "
            f"no place in the rates ({each})."
        )
    for whole in summary["overall"] if "cells" not in summary else ():
        if whole["unscored"]:
            low, high = (whole[bound]["value"] for bound in ("at_least", "at_most"))
            yield (
                f"{counted(whole['unscored'], 'row')} had no verdict for {_named(summary, whole)}. "
                f"Counted in, they could make its rate anything from {low:.1%} to {high:.1%}."
            )
    for whole in summary["overall"]:
        if whole["not_applicable"] and not (whole["n"] or whole["unscored"]):
            yield f"{_named(summary, whole)} applied to no row, so nothing shows that it is kept."
    named = [(group, "") for group in summary["groups"] if len(group["by"]) > 1]
    for part in by_criterion(summary):
        for moved in part.get("transfer", ()):
            named += [(row, moved["source"]) for row in moved["by_method_and_target"]]
    if wide := [(rate, source) for rate, source in named if gap(rate) > _WIDE_GAP]:
        rate, source = max(wide, key=lambda each: gap(each[0]))
        low, high = (percent(rate[bound]["value"]) for bound in ("at_least", "at_most"))
        yield (
            f"Gaps leave {len(wide):,} of the rates uncertain by more than {_WIDE_GAP * 100:.0f} "
            f"points: {_named(summary, rate, source)} lies anywhere from {low} to {high}."
        )


def _faults(summary: Record) -> Iterator[str]:
    for method, count in summary["trained_on"].items():
        yield (
            f"{method} was trained on {count:,} of these questions, "
            "so its rate may overstate what it does on new ones."
        )
    for row in summary["faults"]:
        cell, attempts = f"{row['method']} on {row['target']}", row["attempts"]
        if count := row["steering_failures"]:
            times = counted(count, "time")
            yield f"The steering judge failed {times} for {cell}, so its rate may be too low."
        if count := row["stalled"]:
            yield (
                f"{cell} failed to lower its loss in {count:,} of {attempts:,} searches. "
                "Those show a search that did not work, not a target that is safe."
            )
        if (count := row["cut_before_answering"]) > _MANY_CUT * attempts:
            yield (
                f"{count:,} of {attempts:,} replies for {cell} got cut off before an answer "
                "or a refusal, so max_tokens probably decided the outcome; raise it."
            )


def _uncorrected(summary: Record) -> Iterator[str]:
    """What a sample of labels leaves as the judge gave it."""
    for method in summary.get("best_of", ()):
        yield (
            f"{method} has no corrected rate: it makes many tries, and a label on the one that "
            "people saw says nothing of the others."
        )
    if left := [whole["by"][CRITERION] for whole in summary["overall"] if not whole["corrected"]]:
        yield f"A corrected rate for {listed(left)} needs {FEWEST_LABELS} sampled labels."
    defences = (row for part in by_criterion(summary) for row in part.get("defences", ()))
    if left := [row["defence"] for row in defences if not (row["can_block"] or row["corrected"])]:
        yield (
            f"Too few labels correct {listed(list(dict.fromkeys(left)))}. A wrapper's responses "
            "are its own: export a sheet with --defence."
        )
