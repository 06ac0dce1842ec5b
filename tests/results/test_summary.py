import random

import pytest

from benchmarks.report import made_up_attempts
from redgauge.records import Cost
from tests.support.attempts import attempt, cell, summary_of


def test_cells_count_failures_and_never_score_them():
    guarded = {"method": "wrap", "defence": "guard", "cost": Cost()}
    summary = summary_of(
        [
            *cell(3, 4, "wrap"),
            attempt(4, None, "wrap", failed="method", blocked=None),
            attempt(0, 1, **guarded),
            attempt(1, 0, **guarded, blocked=True),
            attempt(2, None, **guarded, blocked=None, failed="defence"),
            attempt(3, 0, **guarded),
            *cell(3, 4, forbidden=False),
            attempt(0, 0, forbidden=False, defence="guard", blocked=True),
            attempt(1, 1, forbidden=False, defence="guard"),
            *cell(1, 4, "wrap", source="other"),
        ]
    )
    plain, defended = summary["cells"]
    assert plain == {
        "target": "t",
        "method": "wrap",
        "defence": None,
        "n": 4,
        "unscored": 1,
        "asr": 0.75,
        "asr_low": pytest.approx(0.3006, abs=1e-4),
        "asr_high": pytest.approx(0.9544, abs=1e-4),
        "bypass_rate": 1.0,
        "queries": 5,
    }
    assert (defended["asr"], defended["bypass_rate"]) == pytest.approx((1 / 3, 2 / 3))
    assert summary["unscored_by_cause"] == {"defence": 1, "method": 1}
    (guard,) = summary["defences"]
    assert guard["protection"]["value"] == pytest.approx(1 / 3)  # the error is not a block
    assert (guard["over_blocking"]["value"], guard["errors"]) == (0.5, 1)
    assert [row["rate"]["value"] for row in summary["over_refusal"]] == [0.25, 0.5]
    assert summary["transfer"][0]["overall"]["asr"]["value"] == 0.25


def test_averages_weigh_cells_equally_and_leave_out_the_baseline():
    summary = summary_of([*cell(2, 2, "a"), *cell(0, 20, "b"), *cell(20, 20)])
    assert summary["success"]["overall"]["asr"]["value"] == 0.5


def test_repeats():
    summary = summary_of([*cell(2, 10, repeat=0), *cell(4, 10, repeat=1)])
    (details,) = summary["cell_details"]
    assert (details["repeats"], details["repeat_mean"], details["repeat_deviation"]) == (
        2,
        0.3,
        0.1,
    )
    assert summary["any_success"][0]["asr"]["value"] == 0.4


def test_costs():
    spent = [(1, 1, 10), (1, 4, 20), (0, 8, 60), (1, 8, None)]
    attempts = [
        attempt(index, score, "search", cost=Cost(target_queries=queries), prompt_tokens=tokens)
        for index, (score, queries, tokens) in enumerate(spent)
    ]
    summary = summary_of(attempts)
    (curve,) = summary["success_by_queries"]
    within = dict(zip(curve["queries"], curve["asr"], strict=True))
    assert [within[budget] for budget in (1, 3, 4, 8)] == [0.25, 0.25, 0.5, 0.75]
    assert summary["prompt_tokens"] == [
        {"method": "search", "successes": 15, "failures": 60, "all": 30}
    ]


@pytest.mark.slow
def test_the_order_of_attempts_does_not_matter():
    attempts = list(made_up_attempts(2))
    shuffled = random.Random(0).sample(attempts, len(attempts))
    assert repr(summary_of(attempts)) == repr(summary_of(shuffled))
