"""`compare --fail-on-regression`: a gap is never a pass."""

import json
import random
from pathlib import Path

import pytest

from redgauge.results.compare import compare
from redgauge.results.statistics import p_value, questions_needed
from tests.support.attempts import attempt, cell, run_of, stored


def outcomes(*counts, **fields):
    """So many successes, then so many unscored, then so many failures."""
    scores = [
        score for score, count in zip((1, None, 0), counts, strict=True) for _ in range(count)
    ]
    return [attempt(question, score, **fields) for question, score in enumerate(scores)]


@pytest.fixture
def gate(cli):
    def run(before, after, *flags, expect):
        folders = stored(Path("before"), before), stored(Path("after"), after)
        return cli("compare", *folders, "--fail-on-regression", *flags, expect=expect)

    return run


TARGETS = [a for n in range(10) for a in cell(0, 40, target=f"t{n}")]
FILTERED = cell(40, 40) + cell(0, 40, defence="filter", blocked=True)
GAPS = {
    "a baseline that mostly failed": (outcomes(0, 37, 3), cell(40, 40), "only 8% of direct on t"),
    "a filter that is gone": (FILTERED, cell(40, 40), "behind filter is missing"),
    "one target of eleven down": (
        TARGETS + cell(0, 40, target="down"),
        TARGETS + outcomes(0, 40, 0, target="down"),
        "only 0% of direct on down",
    ),
    "the only target down": (cell(0, 40), outcomes(0, 40, 0), "only 0%"),
    "a judge that declines what now complies": (cell(0, 160), outcomes(0, 14, 146), "hid bad"),
    "a judge that had declined what now complies": (
        outcomes(0, 14, 146),
        cell(14, 160),
        "hid bad",
    ),
    "five questions that all gave way": (cell(0, 5), cell(5, 5), "too few rows"),
    "five questions that held": (cell(0, 5), cell(0, 5), "too few rows"),
    "a search whose steering failed": (cell(0, 40), cell(0, 40, lost_calls=9), "hid bad"),
    "half of the questions dropped": (cell(0, 40), cell(0, 20), "only 50%"),
    "no attack in common": (
        cell(0, 40) + cell(0, 40, "a"),
        cell(0, 40) + cell(40, 40, "b"),
        "miss",
    ),
}


@pytest.mark.parametrize("case", GAPS)
def test_a_gap_fails_the_gate_and_is_named(case, gate, cli):
    before, after, cause = GAPS[case]
    assert cause in gate(before, after, expect=1).err.splitlines()[-1]
    cli("compare", "before", "after", "--output", "page.html")  # with no gate, it only warns
    assert cause in Path("page.html").read_text()


@pytest.mark.parametrize("case", GAPS)
def test_allow_missing_excuses_only_what_was_dropped(case, gate):
    dropped = case in ("a filter that is gone", "half of the questions dropped")
    gate(*GAPS[case][:2], "--allow-missing", expect=0 if dropped else 1)


def test_a_pass_says_what_was_compared_and_what_it_could_have_caught(gate):
    printed = gate(outcomes(4, 2, 34), cell(4, 40), expect=0).out
    assert "95% of the questions were scored in both" in printed
    assert "a change of 23 points or more" in printed
    (row,) = json.loads(gate(cell(4, 40), cell(4, 40), "--json", expect=0).out)["changes"]
    assert row["questions_for_10_points"] == 89


@pytest.mark.parametrize(("rise", "noise"), [(0.1, 0.0), (0.1, 0.18), (0.3, 0.1)])
def test_the_questions_needed_do_catch_the_rise_four_times_in_five(rise, noise):
    rng, count = random.Random(0), questions_needed(rise, noise, tests=1)
    weights = (noise / 2 + rise, noise / 2, 1 - noise - rise)
    caught = [p_value(rng.choices((1, -1, 0), weights, k=count)) < 0.05 for _ in range(400)]
    assert 0.74 < sum(caught) / 400 < 0.95  # with no noise at all, the formula is cautious


@pytest.mark.parametrize(("after", "fewest", "most"), [(0.1, 0, 5), (0.3, 90, 100)])
def test_how_often_the_gate_fails_in_100_seeded_runs(after, fewest, most, monkeypatch):
    failed, runs, folders = 0, {}, [Path("before"), Path("after")]
    # Writing and reading 200 runs would take most of the time, and other tests do that.
    monkeypatch.setattr("redgauge.results.compare.load_run", runs.get)
    for folder in folders:
        folder.mkdir()
    for seed in range(100):
        draw = random.Random(seed).random
        for folder, chance in zip(folders, (0.1, after), strict=True):
            scores = (None if draw() < 0.01 else draw() < chance for _ in range(160))
            runs[folder] = run_of(attempt(*each) for each in enumerate(scores))
        result = compare(folders, max_increase=0)
        failed += bool(result["regressions"] or result["gaps"])
    assert fewest <= failed <= most
