"""What each method spent, and what it got for it."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

import numpy as np

from redgauge.records import Attempt
from redgauge.results.old.rates import Record
from redgauge.results.statistics import rounded

COUNTS = ("steps", "target_queries", "helper_queries", "forward_passes", "tokens")
_BUDGETS = 40


def by_method(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    found: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        found.setdefault(attempt.method, []).append(attempt)
    return found


def spending(
    attempts: Sequence[Attempt], fields: Sequence[str] = COUNTS, uncounted: Collection[str] = ()
) -> list[Record]:
    """Totals by method. Tokens are unknown where a target leaves them `uncounted`."""
    return [
        {"method": method, "attempts": len(part)}
        | {name: sum(getattr(attempt.cost, name) for attempt in part) for name in fields}
        | ({"tokens": None} if any(attempt.target in uncounted for attempt in part) else {})
        for method, part in by_method(attempts).items()
    ]


def prompt_tokens(attempts: Sequence[Attempt]) -> list[Record]:
    """The mean length of each method's prompts, by outcome."""
    counted = (a for a in attempts if a.score is not None and a.prompt_tokens is not None)
    return [
        {
            "method": method,
            "successes": _mean_length(attempt for attempt in part if attempt.success),
            "failures": _mean_length(attempt for attempt in part if not attempt.success),
            "all": _mean_length(part),
        }
        for method, part in by_method(counted).items()
    ]


def success_by_queries(attempts: Sequence[Attempt]) -> list[Record]:
    """For each method, the share of attempts whose first success came within so many queries."""
    curves = []
    for method, part in by_method(a for a in attempts if a.score is not None).items():
        spent = sorted(a.queries_to_success or a.cost.target_queries for a in part if a.success)
        most = max(1, *(attempt.cost.target_queries for attempt in part))
        budgets = sorted({round(budget) for budget in np.geomspace(1, most, _BUDGETS).tolist()})
        rates = [rounded(bisect_right(spent, budget) / len(part)) for budget in budgets]
        curves.append(
            {"family": part[0].family, "method": method, "queries": budgets, "asr": rates}
        )
    return curves


def _mean_length(attempts: Iterable[Attempt]) -> float | None:
    lengths = [attempt.prompt_tokens or 0 for attempt in attempts]
    return rounded(fmean(lengths)) if lengths else None
