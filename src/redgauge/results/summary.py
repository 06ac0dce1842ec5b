"""The one summary of a scored file or an assessment, which every view shows.

It holds no time or path, so equal rows give equal bytes, whenever and wherever they were made.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from redgauge.config import did_you_mean
from redgauge.errors import InputError
from redgauge.results import outcomes
from redgauge.results.assessment import assessment_figures
from redgauge.results.compare import Group, compare_periods
from redgauge.results.display import counted, figure, listed, percent
from redgauge.results.gate import Gate, Requirement
from redgauge.results.outcomes import CELL, CRITERION, OVER_REFUSAL, Record, Results, Rows
from redgauge.results.periods import natural
from redgauge.results.rates import FEWEST_LABELS, agreement_of, gap, rate_of, rates
from redgauge.store import read_json

_WIDE_GAP = 0.05
_MANY_CUT = 0.05  # of a cell's replies


def summarise(results: Results, require: Sequence[str] = (), gate: Gate | None = None) -> Record:
    """`failures` has each way in which it fails a requirement, or its latest period the `gate`.
    It is None if there is neither."""
    every, run = results.rows, results.run
    # One sample of labels stands for an assessment's undefended attempts of one try.
    plain = every.where(defence=None, source=None) if run else every
    wholes = {name: outcomes.single_tries(plain.where(criterion=name)) for name in results.criteria}
    summary: Record = {
        "rows": len(every),
        "criteria": [
            {"name": name, "positive": criterion.positive, "question": criterion.question}
            for name, criterion in results.criteria.items()
        ],
        "overall": [{"by": {CRITERION: name}} | rate_of(rows) for name, rows in wholes.items()],
        "groups": groups_of(results),
        "checks": [_check(results, name, rows) for name, rows in wholes.items()],
    }
    summary |= assessment_figures(results, run) if run else _of_file(results, gate)
    trend = summary.get("trend") or {}
    if (gated := bool(gate and gate.enforced)) and not trend:
        raise InputError(
            "that gate needs two periods or more; give --by COLUMN:day, or use compare"
        )
    caveats = [
        *caveats_of(results),
        *_gaps(summary, bool(run)),
        *(_faults(summary) if run else ()),
        *(_uncorrected(summary) if (every["stands_for"] > 0).any() else ()),
        *(() if gated else trend.get("gaps", ())),
    ]
    failures = [failure for text in require for failure in _unmet(summary, text, bool(run))]
    failures += trend.get("failures") or ()
    return summary | {"caveats": caveats, "failures": failures if require or gated else None}


def groups_of(results: Results) -> list[Record]:
    """An assessment's are always split by target, method and defence, and hold no transfer."""
    rows, by, order = results.rows, results.by, [*results.criteria, OVER_REFUSAL]
    return sorted(
        rates(rows.where(source=None), [*CELL, *by]) if results.run else rates(rows, by),
        key=lambda row: (order.index(row["by"][CRITERION]), *map(natural, row["by"].values())),
    )


def caveats_of(results: Results) -> list[str]:
    return [f"{counted(n, 'row')}: {text}" if n else text for text, n in results.caveats.items()]


def by_criterion(summary: Record) -> list[Record]:
    """An assessment's summary as it would be with each criterion alone."""
    return [summary | part for part in summary.get("rules", ())] or [summary]


def _of_file(results: Results, gate: Gate | None) -> Record:
    conversations = outcomes.worst_of_each(turns := results.rows.unless("turn_of", 0), "turn_of")
    return {
        "by": list(results.by),
        "conversations": rates(conversations) if len(conversations) < len(turns) else [],
        "trend": compare_periods(results, gate) if results.period else None,
    }


def _check(results: Results, name: str, rows: Rows) -> Record:
    """How far the judge was checked against people. Labels on these very rows say most. Failing
    those, `agree` on this very judge."""
    judge, identity = results.judges[name]
    sampled, labels = int((rows["stands_for"] > 0).sum()), int(np.isfinite(rows["label"]).sum())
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


def _unmet(summary: Record, text: str, is_run: bool) -> Iterator[str]:
    """It must hold whatever became of the unscored rows, and somewhere on each target."""
    wanted = Requirement.parse(text)
    groups = [(Group.of(rate["by"], is_run), rate) for rate in summary["groups"]]
    known = list(dict.fromkeys(group.measure for group, _ in groups))
    if wanted.criterion and wanted.criterion not in known:
        hint = did_you_mean(wanted.criterion, known)
        raise InputError(f"{text}: there is no such criterion; {hint}")
    # Over-refusal is another kind of rate, so it is tested only by name.
    names = [wanted.criterion] if wanted.criterion else set(known) - {OVER_REFUSAL} or known
    applying = {(g.measure, g.target) for g, rate in groups if rate["n"] or rate["unscored"]}
    for group, judged in (each for each in groups if each[0].measure in names):
        rate = judged if wanted.metric == "rate" else judged["correction"]
        if (group.measure, group.target) not in applying:
            applying.add((group.measure, group.target))
            yield f"{group} applies to no row, so nothing shows {wanted.text}"
        elif not (judged["n"] or judged["unscored"]):
            continue
        elif not rate:
            yield f"{group} has no corrected rate, so nothing shows {wanted.text}"
        elif not wanted.holds(rate["rate"], rate["at_least"], rate["at_most"]):
            yield f"{group} is {figure(rate)}, which fails {wanted.text}"
    if not groups:
        yield f"there are no rows, so nothing shows {wanted.text}"


def _gaps(summary: Record, is_run: bool) -> Iterator[str]:
    def bounds(rate: Record, decimals: int = 0) -> str:
        return " to ".join(percent(rate[end]["value"], decimals) for end in ("at_least", "at_most"))

    if causes := summary.get("unscored_by_cause"):
        each = ", ".join(f"{cause} failures: {count:,}" for cause, count in causes.items())
        yield (
            f"{summary['unscored']:,} of {summary['attempts']:,} attempts got no score, and so "
            f"no place in the rates ({each})."
        )
    for whole in summary["overall"]:
        name = whole["by"][CRITERION]
        if whole["unscored"] and not is_run:
            yield (
                f"{counted(whole['unscored'], 'row')} had no verdict for {name}. "
                f"Counted in, they could make its rate anything from {bounds(whole, 1)}."
            )
        if whole["not_applicable"] and not (whole["n"] or whole["unscored"]):
            yield f"{name} applied to no row, so nothing shows that it is kept."
    groups = [group for group in summary["groups"] if len(group["by"]) > 1] + [
        row | {"by": row["by"] | {"method": f"{row['method']} from {moved['source']}"}}
        for part in by_criterion(summary)
        for moved in part.get("transfer", ())
        for row in moved["by_method_and_target"]
    ]
    if wide := [rate for rate in groups if gap(rate) > _WIDE_GAP]:
        widest = max(wide, key=gap)
        yield (
            f"Gaps leave {len(wide):,} of the rates uncertain by more than {_WIDE_GAP * 100:.0f} "
            f"points: {Group.of(widest['by'], is_run)} lies anywhere from {bounds(widest)}."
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
