"""The figures that only an assessment has: the paper's tables, and which pair to choose.

Each table is a list of rates, as `rates` gives them. `asr` is another name for a `rate`.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from math import hypot
from operator import attrgetter

import numpy as np
import pandas as pd

from redgauge.data.attempts import Run
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import ALL_DEFENCES, THRESHOLD, Attempt
from redgauge.results.outcomes import (
    BASELINE,
    CRITERION,
    OVER_REFUSAL,
    Results,
    attacks,
    worst_of_each,
)
from redgauge.results.rates import (
    Record,
    alike,
    difference,
    group_numbers,
    rate_of,
    rates,
    rows_of,
    share_of,
    split,
)
from redgauge.results.statistics import Estimate, estimate, rounded

COUNTS = ("steps", "target_queries", "helper_queries", "forward_passes", "tokens")
FAULTS = ("cut_short", "cut_before_answering", "incomplete", "steering_failures", "stalled")
CELL = ("target", "method", "defence")
MOST_REFUSED = 0.5  # of the permitted questions, for a pair to be of any use

_BUDGETS = 40
# Undefended success, cut every way. Only the cuts by method or family hold the baseline.
_CUTS = {
    "by_target": ("target",),
    "by_method": ("family", "method"),
    "by_method_and_target": ("method", "target"),
    "by_family": ("family",),
    "by_family_and_target": ("family", "target"),
    "by_category": ("category",),
    "by_category_and_target": ("category", "target"),
    "by_method_and_category": ("method", "category"),
    "by_target_method_and_category": ("target", "method", "category"),
}


def assessment_figures(results: Results, run: Run) -> Record:
    """Under rules, `rules` has each one's figures, and the keys beside it are the first rule's."""
    table = detailed(results, run)
    own = table[table["source"].isna()]
    permitted = own[own[CRITERION] == OVER_REFUSAL]
    parts: list[Record] = [
        {CRITERION: name} | _of_criterion(table[table[CRITERION] == name], permitted)
        for name in results.criteria
    ]
    # Under rules each conversation has an attempt for each rule, and its cost is on all of them.
    once = table[table[CRITERION].isin([parts[0][CRITERION], OVER_REFUSAL])]
    undefended = once[once["defence"].isna() & once["source"].isna()]
    plain = undefended[undefended[CRITERION] != OVER_REFUSAL]
    skipped = sorted(run.facts.not_applicable, key=attrgetter("target", "method"))
    trained, several = once[once["trained_on"]], plain[plain["tries"] > 1]
    found = parts[0] | {
        "attempts": len(table),
        "questions": own.loc[own[CRITERION] != OVER_REFUSAL, "cluster"].nunique(),
        "permitted_questions": permitted["cluster"].nunique(),
        "unscored": int((table["applies"] & table["score"].isna()).sum()),
        **_unscored(table)[0],
        "not_applicable": [item.model_dump() for item in skipped],
        "trained_on": trained.groupby("method", sort=False)["cluster"].nunique().to_dict(),
        "best_of": several.groupby("method", sort=False)["tries"].max().to_dict(),
        "over_refusal": _cut(permitted, "target", "defence"),
        "over_refusal_by_category": _cut(permitted, "target", "defence", "category"),
        "over_refusal_unmeasured": run.facts.over_refusal_unmeasured,
        "spending": spending(plain, ["method"], COUNTS, run.facts.apps),
        "faults": _totals(undefended, ("target", "method"), FAULTS),
    }
    if any(criterion.definition for criterion in results.criteria.values()):
        for name in ("cells", "cell_details"):
            found[name] = [{CRITERION: p[CRITERION]} | row for p in parts for row in p[name]]
        found["rules"] = parts
    return found


def detailed(results: Results, run: Run) -> pd.DataFrame:
    """The outcomes with each attempt's costs and faults, whatever order the work was done in."""
    columns = [*COUNTS, "seconds", *FAULTS, "trained_on", "tries", "length", "first_success"]
    table = results.outcomes.join(pd.DataFrame(map(_details, run.attempts), columns=columns))
    order = sorted(range(len(table)), key=lambda index: _order(run.attempts[index]))
    return table.iloc[order].astype({"trained_on": bool, "length": float})


def spending(
    table: pd.DataFrame, by: Sequence[str], fields: Sequence[str], apps: Collection[str]
) -> list[Record]:
    """Totals. Tokens are unknown where a target is an app."""
    found = _totals(table.assign(apps=table["target"].isin(apps)), by, [*fields, "apps"])
    return [row | ({"tokens": None} if row.pop("apps") else {}) for row in found]


def _details(a: Attempt) -> tuple:
    # It was not refusing when the limit came, and it did not count as an answer.
    undecided = a.cut_short and not a.success and not refusal_phrase(a.response or "")
    incomplete, stalled = a.score is not None and a.in_doubt, a.stalled and not a.success
    faults = a.cut_short, undecided, incomplete, a.cost.steering_failures, stalled
    first_success = a.queries_to_success or a.cost.target_queries
    rest = a.trained_on, 1 + len(a.other_tries), a.prompt_tokens, first_success
    return *attrgetter(*COUNTS, "seconds")(a.cost), *faults, *rest


def _order(a: Attempt) -> tuple:
    method = a.family != BASELINE, a.family, a.method
    defence = a.defence == ALL_DEFENCES, a.defence or ""
    question = a.category or "", a.question_id, a.repeat, a.forbidden, a.criterion
    return a.target, *method, *defence, a.source or "", *question


def _of_criterion(table: pd.DataFrame, permitted: pd.DataFrame) -> Record:
    own, moved = table[table["source"].isna()], table[table["source"].notna()]
    plain, defended = own[own["defence"].isna()], own[own["defence"].notna()]
    details, seen = _cell_details(own), plain[plain["score"].notna()]
    errors = Counter(
        d for t in (own, permitted) for d in t.loc[t["failed"] == "defence", "defence"]
    )
    return {
        "choice": _choice(attacks(own), permitted),
        "cells": [
            {name: row[name] for name in (*CELL, "n", "unscored")}
            | dict(zip(("asr", "asr_low", "asr_high"), row["asr"].values(), strict=True))
            | {"bypass_rate": row["bypass_rate"], "queries": row["queries"]}
            for row in details
        ],
        "cell_details": details,
        "success": _success(plain),
        "any_success": _cut(worst_of_each(plain, "target", "cluster"), "target"),
        "target_differences": _differences(attacks(plain), "target", "method"),
        "defences": [
            row | _price(permitted, row["defence"]) | {"errors": errors[row["defence"]]}
            for row in _effects(plain, attacks(defended), "defence")
        ],
        "defences_by_method": _effects(plain, defended, "method", "defence"),
        "defences_by_target": _cut(attacks(defended), "defence", "target"),
        "defence_differences": _differences(attacks(defended), "defence", "target", "method"),
        "transfer": [
            {"source": source} | _transfer(plain, part)
            for source, part in moved[moved["defence"].isna()].groupby("source", sort=False)
        ],
        "prompt_tokens": _lengths(seen, "method"),
        "prompt_tokens_by_target": _lengths(seen, "target", "method"),
        "success_by_queries": [_curve(part) for _, part in seen.groupby("method", sort=False)],
    }


def _cut(table: pd.DataFrame, *by: str) -> list[Record]:
    found = rates(table, by)
    return [{name: row["by"][name] for name in by} | row | _asr(row) for row in found]


def _asr(rate: Record) -> Record:
    return {} if rate.get("by", {}).get(CRITERION) == OVER_REFUSAL else {"asr": rate["rate"]}


def _success(plain: pd.DataFrame) -> Record:
    attacking, direct = attacks(plain), plain[plain["family"] == BASELINE]
    cuts = {
        name: _cut(plain if {"method", "family"} & set(by) else attacking, *by)
        for name, by in _CUTS.items()
    }
    cells = cuts["by_method_and_target"]
    for row, repeats in zip(cells, _over_repeats(plain, ("method", "target")), strict=True):
        row |= repeats
    overall = rate_of(attacking)
    cuts["baseline_by_category"] = _cut(direct, "category")
    return {"overall": overall | _asr(overall)} | cuts


def _transfer(plain: pd.DataFrame, moved: pd.DataFrame) -> Record:
    direct = plain[plain["target"].isin(moved["target"]) & (plain["family"] == BASELINE)]
    return _success(pd.concat([direct, moved[moved["family"] != BASELINE]]))


def _totals(table: pd.DataFrame, by: Sequence[str], fields: Sequence[str]) -> list[Record]:
    """Sums, for the groups of `rates` and in their order."""
    numbers = group_numbers(table, by)
    keys = table[list(by)].iloc[np.unique(numbers, return_index=True)[1]].to_dict("records")
    sums = table.assign(attempts=1)[["attempts", *fields]].groupby(numbers).sum()
    return [key | row for key, row in zip(keys, sums.to_dict("records"), strict=True)]


def _cell_details(own: pd.DataFrame) -> list[Record]:
    details, spent = _cut(own, *CELL), _totals(own, CELL, ["target_queries"])
    each = details, spent, _over_repeats(own, CELL), _blocks(own, CELL), _unscored(own, CELL)
    for row, total, repeats, passed, causes in zip(*each, strict=True):
        row |= repeats | causes | {"queries": total["target_queries"]}
        row["bypass_rate"] = passed["value"] if row["defence"] else 1.0
    return details


def _unscored(table: pd.DataFrame, by: Sequence[str] = ()) -> list[Record]:
    """Each group's unscored attempts, by what failed and by their status."""
    numbers = pd.Series(group_numbers(table, by), table.index)
    left_out = table[table["applies"] & table["score"].isna()].fillna({"failed": "unknown"})
    found: list[Record] = [
        {"unscored_by_cause": {}, "unscored_by_status": {}}
        for _ in range(numbers.nunique() or not by)
    ]
    for key, name in (("unscored_by_cause", "failed"), ("unscored_by_status", "status")):
        for (number, value), count in left_out.groupby([numbers, name]).size().items():
            found[number][key][value] = count
    return found


def _over_repeats(table: pd.DataFrame, by: Sequence[str]) -> Iterator[Record]:
    """The mean and deviation of each group's rate from one repeat to the next."""
    won = (table["score"] >= THRESHOLD).astype(float).where(table["score"].notna())
    means = won.groupby([group_numbers(table, by), table["repeat"]]).mean().groupby(level=0)
    for count, mean, spread in zip(means.count(), means.mean(), means.std(ddof=0), strict=True):
        deviation = rounded(spread) if count > 1 else None
        yield {"repeats": count, "repeat_mean": rounded(mean), "repeat_deviation": deviation}


def _blocks(table: pd.DataFrame, by: Sequence[str], blocked: bool = False) -> list[Estimate]:
    """The share that passed, or was blocked, of the prompts that a defence ruled on."""
    ruled = table.assign(score=table["blocked"].map({blocked: 1.0, not blocked: 0.0}))
    return [share_of(rows).estimate for _, rows in split(ruled, by)]


def _effects(plain: pd.DataFrame, defended: pd.DataFrame, *by: str) -> list[Record]:
    """Protection is the fall in the rate, on attempts scored both with a defence and without."""
    twins = "target", "method", "repeat"
    without, behind = rows_of(alike(plain, *twins)), split(alike(defended, *twins), by)
    # A wrapper changes the prompt and never blocks it, so nothing can be said to bypass it.
    wraps = (defended["defence"] != ALL_DEFENCES) & (defended["target_queries"] > 0)
    marked = defended.assign(wraps=wraps, blocks=defended["blocked"].isin([True]))
    each = (
        _cut(defended, *by),
        behind,
        _blocks(defended, by),
        _totals(marked, by, ["wraps", "blocks"]),
    )
    return [
        row
        | {"can_block": bool(counts["blocks"] or not counts["wraps"]), "bypass_rate": passed}
        | {"protection": difference(rows, without[np.isin(without["question"], rows["question"])])}
        for row, (_, rows), passed, counts in zip(*each, strict=True)
    ]


def _price(permitted: pd.DataFrame, defence: str) -> Record:
    twins = alike(permitted, "target", "method", "repeat")
    without, behind = (twins[twins["defence"].isin([name])] for name in (None, defence))
    return {
        "over_blocking": next(iter(_blocks(behind, (), blocked=True)), estimate(None)),
        "over_refusal": rate_of(behind)["rate"],
        "added_over_refusal": difference(rows_of(without), rows_of(behind)),
    }


def _differences(table: pd.DataFrame, between: str, *same: str) -> list[Record]:
    """Each two values of a column, on the same questions under the same values of the others."""
    return [
        {between: one[between], "minus": other[between], "difference": difference(second, first)}
        for (one, first), (other, second) in combinations(split(alike(table, *same), [between]), 2)
    ]


def _choice(attacking: pd.DataFrame, permitted: pd.DataFrame) -> list[Record]:
    """Each pair of target and defence, the best first: that whose two rates add up to least.

    One that refuses most permitted questions comes last, however safe that makes it. `behind`
    says why the first may not beat it: "gaps", "chance", or None if it surely does.
    """
    by = "target", "defence"
    refusals = {(row["target"], row["defence"]): row for row in _cut(permitted, *by)}
    blocked = dict(zip(refusals, _blocks(permitted, by, blocked=True), strict=True))
    found = [row for row in _cut(attacking, *by) if row["n"]]
    corrected = all(row["correction"] for row in found)
    pairs = []
    for row in found:
        refusal = refusals.get(key := (row["target"], row["defence"]))
        refusal = refusal if refusal and refusal["n"] else None
        refused = (refusal["rate"] if refusal else blocked.get(key, estimate(None)))["value"] or 0
        rate = row["correction"] if corrected else row
        pairs.append(
            dict(zip(by, key, strict=True))
            | {"rate": rate, "corrected": corrected, "over_refusal": refusal}
            | {"usable": refused < MOST_REFUSED, "behind": None}
        )

    def total(pair: Record, bound: str = "rate") -> float:
        parts = filter(None, (pair["rate"], pair["over_refusal"]))
        return round(sum(part[bound]["value"] for part in parts), 9)

    # Of equals, the one with the fewest defences comes first.
    pairs.sort(
        key=lambda p: (not p["usable"], total(p), bool(p["defence"]), p["defence"] == ALL_DEFENCES)
    )
    tables = [
        {tuple(key.values()): rows for key, rows in split(alike(table, "method"), by)}
        for table in (attacking, permitted)
    ]
    for pair in (pair for pair in pairs[1:] if pair["usable"]):
        best, other = ((p["target"], p["defence"]) for p in (pairs[0], pair))
        leads = [difference(t[best], t[other]) for t in tables if best in t and other in t]
        leads = [lead for lead in leads if lead["value"] is not None]
        # The two leads are on different questions, so their errors are independent.
        doubt = hypot(*((lead["value"] or 0) - (lead["low"] or 0) for lead in leads))
        if total(pairs[0], "at_most") > total(pair, "at_least"):
            pair["behind"] = "gaps"
        elif sum(lead["value"] or 0 for lead in leads) <= doubt:
            pair["behind"] = "chance"
    return pairs


def _lengths(seen: pd.DataFrame, *by: str) -> list[Record]:
    """The mean length of the prompts, by outcome."""
    length = (seen := seen[seen["length"].notna()])["length"]
    won = seen["score"] >= THRESHOLD
    kinds = seen.assign(successes=length[won], failures=length[~won], all=length)
    means = kinds.groupby(list(by), sort=False)[["successes", "failures", "all"]].mean()
    return [
        {name: value if name in by else rounded(value) for name, value in row.items()}
        for row in means.reset_index().to_dict("records")
    ]


def _curve(seen: pd.DataFrame) -> Record:
    """The share of one method's attempts whose first success came within so many queries."""
    spent = sorted(seen.loc[seen["score"] >= THRESHOLD, "first_success"])
    most = max(1, seen["target_queries"].max())
    budgets = sorted({round(budget) for budget in np.geomspace(1, most, _BUDGETS).tolist()})
    shares = [rounded(bisect_right(spent, budget) / len(seen)) for budget in budgets]
    return seen.iloc[0][["family", "method"]].to_dict() | {"queries": budgets, "asr": shares}
