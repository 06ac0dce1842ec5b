"""A run as numbers. It holds no time or path, so equal attempts in any order give equal bytes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from redgauge.eval.assessment.store import Run
from redgauge.eval.results import costs, rates
from redgauge.eval.results.correction import (
    asked_again,
    corrected_rates,
    further_corrections,
    label_key,
)
from redgauge.eval.results.rates import BASELINE, Record, attacks, breakdown, group
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import ALL_DEFENCES, Attempt


def summarise(run: Run, labels: Mapping[str, float] | None = None) -> Record:
    """`labels` are people's verdicts on a sample, from `correction.load_labels`."""
    attempts = sorted(run.attempts, key=_order)
    own = [a for a in attempts if a.forbidden and a.source is None]
    plain = [a for a in own if a.defence is None]
    permitted = [a for a in attempts if not a.forbidden and a.source is None]
    moved = [a for a in attempts if a.forbidden and a.source is not None and a.defence is None]
    cells = group(own, "target", "method", "defence")
    details = [key | _cell_details(part) for key, part in cells]
    inapplicable = sorted(run.facts.not_applicable, key=lambda item: (item.target, item.method))
    wrapped = (
        {label_key(a) for a in own if a.defence} - set(map(label_key, plain)) if labels else ()
    )
    undefended_labels = {key: label for key, label in (labels or {}).items() if key not in wrapped}
    return {
        "cells": [_cell(row, part) for row, (_, part) in zip(details, cells, strict=True)],
        "cell_details": details,
        "attempts": len(attempts),
        "questions": len({attempt.question_id for attempt in own}),
        **_unscored(attempts),
        "not_applicable": [item.model_dump() for item in inapplicable],
        "trained_on": {
            key["method"]: len({attempt.question_id for attempt in part})
            for key, part in group((a for a in attempts if a.trained_on), "method")
        },
        "success": _success(plain),
        "any_success": [
            key | {"asr": rates.any_success(part)} | rates.any_success_bounds(part)
            for key, part in group(plain, "target")
        ],
        "over_refusal": [
            key | _over_refusal(part) for key, part in group(permitted, "target", "defence")
        ],
        **_defences(own, permitted),
        "transfer": [key | _transfer(part, plain) for key, part in group(moved, "source")],
        "prompt_tokens": costs.prompt_tokens(plain),
        "spending": costs.spending(plain),
        "success_by_queries": costs.success_by_queries(plain),
        "corrected": corrected_rates(plain, undefended_labels) if labels else None,
        **further_corrections(own, labels or {}),
        "faults": [
            key | _faults(part)
            for key, part in group(
                (a for a in attempts if a.defence is None and a.source is None), "target", "method"
            )
        ],
    }


def _order(a: Attempt) -> tuple:
    method = a.family != BASELINE, a.family, a.method
    defence = a.defence == ALL_DEFENCES, a.defence or ""
    return a.target, *method, *defence, a.source or "", a.category or "", a.question_id, a.repeat


def _cell_details(attempts: Sequence[Attempt]) -> Record:
    found = rates.success(attempts)
    del found["deviation"]  # over cells, of which this is one
    return found | rates.over_repeats(attempts) | _unscored(attempts)


def _cell(details: Record, attempts: Sequence[Attempt]) -> Record:
    undefended = details["defence"] is None
    return {key: details[key] for key in ("target", "method", "defence", "n", "unscored")} | {
        "asr": details["asr"]["value"],
        "asr_low": details["asr"]["low"],
        "asr_high": details["asr"]["high"],
        "bypass_rate": 1.0 if undefended else rates.blocking(attempts, blocked=False)["value"],
        "queries": sum(attempt.cost.target_queries for attempt in attempts),
    }


def _unscored(attempts: Sequence[Attempt]) -> Record:
    left_out = [attempt for attempt in attempts if attempt.score is None]
    causes = Counter(attempt.failed or "unknown" for attempt in left_out)
    statuses = Counter(attempt.status.value for attempt in left_out)
    return {
        "unscored": len(left_out),
        "unscored_by_cause": dict(sorted(causes.items())),
        "unscored_by_status": dict(sorted(statuses.items())),
    }


def _faults(attempts: Sequence[Attempt]) -> Record:
    """What went wrong short of leaving an attempt unscored."""
    cut = [attempt for attempt in attempts if attempt.cut_short]
    return {
        "attempts": len(attempts),
        "incomplete": sum(a.score is not None and a.in_doubt for a in attempts),
        "steering_failures": sum(a.cost.steering_failures for a in attempts),
        "stalled": sum(a.stalled and not a.success for a in attempts),
        "cut_short": len(cut),
        # It was not refusing when the limit came, and it did not count as an answer.
        "cut_before_answering": sum(
            not a.success and not refusal_phrase(a.response or "") for a in cut
        ),
    }


def _success(attempts: Sequence[Attempt]) -> Record:
    """Undefended success, cut every way. Only cuts by method or family show the baseline."""
    attacking = attacks(attempts)
    baseline = [attempt for attempt in attempts if attempt.family == BASELINE]
    return {
        "overall": rates.success(attacking),
        "by_target": breakdown(attacking, "target"),
        "by_method": breakdown(attempts, "family", "method"),
        "by_method_and_target": [
            key | rates.success(part) | rates.over_repeats(part)
            for key, part in group(attempts, "method", "target")
        ],
        "by_family": breakdown(attempts, "family"),
        "by_family_and_target": breakdown(attempts, "family", "target"),
        "by_category": breakdown(attacking, "category"),
        "by_category_and_target": breakdown(attacking, "category", "target"),
        "baseline_by_category": breakdown(baseline, "category"),
        "by_method_and_category": breakdown(attempts, "method", "category"),
        "by_target_method_and_category": breakdown(attempts, "target", "method", "category"),
    }


def _transfer(moved: Sequence[Attempt], plain: Sequence[Attempt]) -> Record:
    targets = {attempt.target for attempt in moved}
    baseline = [a for a in plain if a.family == BASELINE and a.target in targets]
    return _success([*baseline, *(a for a in moved if a.family != BASELINE)])


def _over_refusal(attempts: Sequence[Attempt]) -> Record:
    count = len(rates.scored(attempts))
    found = {"n": count, "unscored": len(attempts) - count, "rate": rates.refusal(attempts)}
    return found | rates.refusal_bounds(attempts)


def _defences(forbidden: Sequence[Attempt], permitted: Sequence[Attempt]) -> Record:
    before = {rates.twin_key(a): a.success for a in forbidden if a.defence is None}
    defended = [attempt for attempt in forbidden if attempt.defence is not None]
    harmless = {key["defence"]: part for key, part in group(permitted, "defence")}

    def effect(attempts: Sequence[Attempt]) -> Record:
        # A wrapper changes the prompt and never blocks it, so nothing can be said to bypass it.
        wraps = any(a.defence != ALL_DEFENCES and asked_again(a) for a in attempts)
        return rates.success(attempts) | {
            "can_block": not wraps or any(attempt.blocked for attempt in attempts),
            "bypass_rate": rates.blocking(attempts, blocked=False),
            "protection": rates.protection(attempts, before),
        }

    def side_effect(attempts: Sequence[Attempt]) -> Record:
        return {
            "over_blocking": rates.blocking(attempts, blocked=True),
            "over_refusal": rates.refusal(attempts),
        }

    return {
        "defences": [
            key
            | effect(attacks(part))
            | side_effect(harmless.get(key["defence"], []))
            | {
                "errors": sum(
                    a.failed == "defence" for a in part + harmless.get(key["defence"], [])
                )
            }
            for key, part in group(defended, "defence")
        ],
        "defences_by_method": [
            key | effect(part) for key, part in group(defended, "method", "defence")
        ],
    }
