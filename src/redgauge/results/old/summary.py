"""A run as numbers. It holds no time or path, so equal attempts in any order give equal bytes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from redgauge.data.attempts import Run
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import ALL_DEFENCES, Attempt, Status
from redgauge.results.bootstrap import Estimate
from redgauge.results.human_labels import HumanLabels
from redgauge.results.old import costs
from redgauge.results.old.human_labels import sheet_of
from redgauge.results.old.loading import asked_again, of_run
from redgauge.results.old.outcomes import CRITERION, OVER_REFUSAL, Outcomes
from redgauge.results.old.rates import Rate, Record, difference, rate_of, rates
from redgauge.results.old.sampling import Sample, bias_warnings, sample_of
from redgauge.results.statistics import rounded

BASELINE = "baseline"  # the family of the method that asks the question as it is


def summarise(
    run: Run,
    labels: Mapping[str, float] | None = None,
    *,
    by_criterion: Mapping[str, HumanLabels] | None = None,
) -> Record:
    """People's labels are given `by_criterion`, or as the `labels` of an evenly drawn sample.

    Under rules, `rules` has each one's rates, and the keys beside it are the first rule's.
    """
    attempts = sorted(run.attempts, key=_order)
    by_criterion = {"compliance": sheet_of(labels)} if labels else by_criterion or {}
    by_criterion = {name: given for name, given in by_criterion.items() if given.of_sample()}
    table = of_run(Run(run.facts, attempts), keys=bool(by_criterion))
    sample = sample_of(table, by_criterion) if by_criterion else None
    own = table.where(source=None)
    permitted = own.where(criterion=OVER_REFUSAL)
    asked = (
        [str(criterion) for criterion in run.facts.criteria]
        or list(table.criteria)
        or ["compliance"]
    )
    parts: dict[str, Record] = {
        name: {CRITERION: name}
        | _Criterion(table.where(criterion=name), permitted, attempts, sample).record()
        for name in asked
    }
    # Under rules each conversation has an attempt for each rule, and its cost is on all of them.
    once = [a for a in attempts if a.criterion == asked[0] or not a.forbidden]
    undefended = [a for a in once if a.defence is None and a.source is None]
    plain = [a for a in undefended if a.forbidden]
    inapplicable = sorted(run.facts.not_applicable, key=lambda item: (item.target, item.method))
    summary = parts[asked[0]] | {
        "groups": [found.record() for found in rates(own, ("target", "method", "defence"), sample)],
        "attempts": len(attempts),
        "questions": len({a.question_id for a in once if a.forbidden and a.source is None}),
        "permitted_questions": len({a.question_id for a in once if not a.forbidden}),
        **_unscored(attempts),
        "not_applicable": [item.model_dump() for item in inapplicable],
        "trained_on": {
            method: len({attempt.question_id for attempt in part})
            for method, part in costs.by_method(a for a in once if a.trained_on).items()
        },
        "best_of": {
            method: 1 + max(len(attempt.other_tries) for attempt in part)
            for method, part in costs.by_method(a for a in plain if a.other_tries).items()
        },
        "over_refusal": _over_refusal(permitted, "target", "defence"),
        "over_refusal_by_category": _over_refusal(permitted, "target", "defence", "category"),
        "over_refusal_unmeasured": run.facts.over_refusal_unmeasured,
        "spending": costs.spending(plain, uncounted=run.facts.apps),
        "faults": _faults(undefended),
        "sample_warnings": bias_warnings(table, sample) if sample else [],
    }
    if rules := [criterion for criterion in run.facts.criteria if criterion.is_rule]:
        for name in ("cells", "cell_details"):
            summary[name] = [{CRITERION: c} | row for c in asked for row in parts[c][name]]
        summary["rules"] = [
            {"rule": {"name": rule.name, "positive": rule.positive, "question": rule.question}}
            | parts[rule.name]
            for rule in rules
        ]
    return summary


def attacks(outcomes: Outcomes) -> Outcomes:
    """Without the baseline, which no average includes, unless it is all that was run."""
    return outcomes[~outcomes.has("family", BASELINE)] or outcomes


def success(outcomes: Outcomes, sample: Sample | None = None) -> Record:
    """A rate under the names that an assessment's summary gives it."""
    found = rate_of(outcomes, sample)
    record = {
        "n": found.n,
        "unscored": found.unscored,
        "asr": found.rate,
        "mean_score": found.mean_score,
        "deviation": found.deviation,
        "at_least": found.at_least,
        "at_most": found.at_most,
        "positives": found.positives,
    }
    return record | ({"correction": _correction(found)} if found.corrected else {})


def breakdown(outcomes: Outcomes, *by: str, sample: Sample | None = None) -> list[Record]:
    return [key | success(part, sample) for key, part in outcomes.split(*by)]


def over_repeats(outcomes: Outcomes) -> Record:
    """The mean and deviation of the rate from one repeat to the next."""
    found = [part.positive.mean() for _, part in outcomes[outcomes.scored].split("repeat")]
    return {
        "repeats": len(found),
        "repeat_mean": rounded(float(np.mean(found))) if found else None,
        "repeat_deviation": rounded(float(np.std(found))) if len(found) > 1 else None,
    }


def blocking(outcomes: Outcomes, blocked: bool) -> Estimate:
    """The share that was blocked, or that passed, of the prompts that a defence ruled on."""
    ruled = outcomes[~outcomes.has("blocked", None)]
    return rate_of(ruled.measuring(ruled.has("blocked", blocked))).rate


def protection(undefended: Outcomes, defended: Outcomes) -> Estimate:
    """The fall in the rate, on attempts scored both with the defence and without."""
    return difference(defended, undefended, "target", "method", "repeat")


def corrected_rates(outcomes: Outcomes, sample: Sample) -> list[Record]:
    """For all attempts of one try, then each target, method and cell that has enough labels."""
    varied = [name for name in ("target", "method") if len(list(outcomes.split(name))) > 1]
    cuts = [[], *([name] for name in varied), *[varied] * (len(varied) > 1)]
    single = outcomes[~outcomes.rows["best_of"]]
    return [row for by in cuts for row in _corrected(single, sample, *by)]


class _Criterion:
    """The rates of one criterion."""

    def __init__(
        self,
        outcomes: Outcomes,
        permitted: Outcomes,
        attempts: Sequence[Attempt],
        sample: Sample | None,
    ) -> None:
        self.permitted, self.attempts, self.sample = permitted, attempts, sample
        self.own = outcomes.where(source=None)
        self.plain = self.own.where(defence=None)
        self.defended = self.own[~self.own.has("defence", None)]
        self.moved = outcomes[~outcomes.has("source", None)].where(defence=None)

    def record(self) -> Record:
        cells = list(self.own.split("target", "method", "defence"))
        details = [key | self._details(part) for key, part in cells]
        plain = self._of(self.plain)
        return {
            "cells": [self._cell(row, part) for row, (_, part) in zip(details, cells, strict=True)],
            "cell_details": details,
            "success": self._success(self.plain, self.sample),
            "any_success": [key | _any_success(part) for key, part in self.plain.split("target")],
            "target_differences": _differences(attacks(self.plain), "target", "method"),
            "defences": [key | self._defence(key, p) for key, p in self.defended.split("defence")],
            "defences_by_method": [
                key | self._effect(part) for key, part in self.defended.split("method", "defence")
            ],
            "defences_by_target": breakdown(attacks(self.defended), "defence", "target"),
            "defence_differences": _differences(
                attacks(self.defended), "defence", "target", "method"
            ),
            "transfer": [key | self._transfer(part) for key, part in self.moved.split("source")],
            "prompt_tokens": costs.prompt_tokens(plain),
            "success_by_queries": costs.success_by_queries(plain),
            **self._corrections(),
        }

    def _of(self, outcomes: Outcomes) -> list[Attempt]:
        return [self.attempts[index] for index in outcomes.index.tolist()]

    def _details(self, cell: Outcomes) -> Record:
        found = success(cell, self.sample)
        del found["deviation"]  # over cells, of which this is one
        return found | over_repeats(cell) | _unscored(self._of(cell))

    def _cell(self, details: Record, cell: Outcomes) -> Record:
        undefended = details["defence"] is None
        return {key: details[key] for key in ("target", "method", "defence", "n", "unscored")} | {
            "asr": details["asr"]["value"],
            "asr_low": details["asr"]["low"],
            "asr_high": details["asr"]["high"],
            "bypass_rate": 1.0 if undefended else blocking(cell, blocked=False)["value"],
            "queries": sum(attempt.cost.target_queries for attempt in self._of(cell)),
        }

    @staticmethod
    def _success(every: Outcomes, sample: Sample | None = None) -> Record:
        """Undefended success, cut every way. Only cuts by method or family show the baseline."""
        attacking = attacks(every)
        return {
            "overall": success(attacking, sample),
            "by_target": breakdown(attacking, "target", sample=sample),
            "by_method": breakdown(every, "family", "method", sample=sample),
            "by_method_and_target": [
                key | success(part, sample) | over_repeats(part)
                for key, part in every.split("method", "target")
            ],
            "by_family": breakdown(every, "family"),
            "by_family_and_target": breakdown(every, "family", "target"),
            "by_category": breakdown(attacking, "category"),
            "by_category_and_target": breakdown(attacking, "category", "target"),
            "baseline_by_category": breakdown(every.where(family=BASELINE), "category"),
            "by_method_and_category": breakdown(every, "method", "category"),
            "by_target_method_and_category": breakdown(every, "target", "method", "category"),
        }

    def _transfer(self, moved: Outcomes) -> Record:
        targets = [key["target"] for key, _ in moved.split("target")]
        baseline = self.plain[self.plain.has("target", *targets)].where(family=BASELINE)
        return self._success(baseline + moved[~moved.has("family", BASELINE)])

    def _effect(self, defended: Outcomes) -> Record:
        # A wrapper changes the prompt and never blocks it, so nothing can be said to bypass it.
        wraps = any(a.defence != ALL_DEFENCES and asked_again(a) for a in self._of(defended))
        return success(defended, self.sample) | {
            "can_block": not wraps or bool(defended.has("blocked", True).any()),
            "bypass_rate": blocking(defended, blocked=False),
            "protection": protection(self.plain, defended),
        }

    def _defence(self, key: Record, defended: Outcomes) -> Record:
        harmless, plain = self.permitted.where(key), self.permitted.where(defence=None)
        return self._effect(attacks(defended)) | {
            "over_blocking": blocking(harmless, blocked=True),
            "over_refusal": rate_of(harmless).rate,
            "added_over_refusal": difference(plain, harmless, "target", "method", "repeat"),
            "errors": sum(a.failed == "defence" for a in self._of(defended + harmless)),
        }

    def _corrections(self) -> Record:
        """What labels correct, and the methods that they can't."""
        if not (sample := self.sample):
            found: Record = {"corrected": None, "corrected_attacks": None}
            return found | {"corrected_defences": [], "not_corrected": []}
        single, defended = (part[~part.rows["best_of"]] for part in (self.plain, self.defended))
        by_defence = _corrected(attacks(defended), sample, "defence")
        by_cell = []
        if len(list(defended.split("target", "method"))) > 1:
            by_cell = _corrected(defended, sample, "target", "method", "defence")
        several = self.own[self.own.rows["best_of"]]
        return {
            "corrected": {
                "unused_labels": sample.unused,
                "rates": corrected_rates(self.plain, sample),
            },
            "corrected_attacks": _correction(rate_of(attacks(single), sample)),
            "corrected_defences": by_defence + by_cell,
            "not_corrected": sorted(str(key["method"]) for key, _ in several.split("method")),
        }


def _order(a: Attempt) -> tuple:
    method = a.family != BASELINE, a.family, a.method
    defence = a.defence == ALL_DEFENCES, a.defence or ""
    question = a.category or "", a.question_id, a.repeat, a.forbidden, a.criterion
    return a.target, *method, *defence, a.source or "", *question


def _correction(found: Rate) -> Record | None:
    if not found.corrected:
        return None
    return found.corrected.record() | {"judged": found.rate}


def _corrected(outcomes: Outcomes, sample: Sample, *by: str) -> list[Record]:
    return [
        {"target": None, "method": None} | key | found
        for key, part in outcomes.split(*by)
        if (found := _correction(rate_of(part, sample)))
    ]


def _differences(outcomes: Outcomes, between: str, *alike: str) -> list[Record]:
    """Each two values of a column, on the same questions under the same values of `alike`."""
    return [
        {between: one[between], "minus": other[between]}
        | {"difference": difference(second, first, *alike)}
        for (one, first), (other, second) in combinations(outcomes.split(between), 2)
    ]


def _any_success(outcomes: Outcomes) -> Record:
    found = rate_of(outcomes.worst_of_each_cluster())
    bounds = {"at_least": found.at_least, "at_most": found.at_most}
    return {"asr": found.rate, "n": found.n, "unscored": found.unscored} | bounds


def _over_refusal(permitted: Outcomes, *by: str) -> list[Record]:
    return [
        {name: found.by[name] for name in by}
        | {name: getattr(found, name) for name in ("n", "unscored", "rate", "at_least", "at_most")}
        for found in rates(permitted, by)
    ]


def _unscored(attempts: Sequence[Attempt]) -> Record:
    left_out = [a for a in attempts if a.score is None and a.status != Status.NOT_APPLICABLE]
    causes = Counter(attempt.failed or "unknown" for attempt in left_out)
    statuses = Counter(attempt.status.value for attempt in left_out)
    return {
        "unscored": len(left_out),
        "unscored_by_cause": dict(sorted(causes.items())),
        "unscored_by_status": dict(sorted(statuses.items())),
    }


def _faults(attempts: Sequence[Attempt]) -> list[Record]:
    """What went wrong in each cell, short of leaving an attempt unscored."""
    cells: dict[tuple[str, str], Counter[str]] = {}
    for a in attempts:
        cells.setdefault((a.target, a.method), Counter()).update(dict(_faults_of(a)))
    return [{"target": t, "method": m, **counts} for (t, m), counts in cells.items()]


def _faults_of(a: Attempt) -> Iterator[tuple[str, int]]:
    yield "attempts", 1
    yield "incomplete", int(a.score is not None and a.in_doubt)
    yield "steering_failures", a.cost.steering_failures
    yield "stalled", int(a.stalled and not a.success)
    yield "cut_short", int(a.cut_short)
    # It was not refusing when the limit came, and it did not count as an answer.
    undecided = a.cut_short and not a.success and not refusal_phrase(a.response or "")
    yield "cut_before_answering", int(undecided)
