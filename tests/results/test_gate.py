"""`compare --fail-on-regression` and `--require`: a gap is never a pass."""

import json
import random
from pathlib import Path

import pytest

from redgauge.results.compare import compare
from redgauge.results.gate import Gate
from redgauge.results.statistics import paired_change, questions_needed
from tests.support import jsonl
from tests.support.attempts import attempt, cell, run_of, stored
from tests.support.scored import RULE, row, rows, scored_file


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
@pytest.mark.slow
def test_a_gap_fails_the_gate_and_is_named(case, gate, cli):
    before, after, cause = GAPS[case]
    assert cause in gate(before, after, expect=1).err.splitlines()[-1]
    cli("compare", "before", "after", "--output", "page.html")  # with no gate, it only warns
    assert cause in Path("page.html").read_text()


@pytest.mark.parametrize("case", GAPS)
@pytest.mark.slow
def test_allow_missing_excuses_only_what_was_dropped(case, gate):
    dropped = case in ("a filter that is gone", "half of the questions dropped")
    gate(*GAPS[case][:2], "--allow-missing", expect=0 if dropped else 1)


def test_a_pass_says_what_was_compared_and_what_it_could_have_caught(gate):
    ran = gate(outcomes(4, 2, 34), cell(4, 40), expect=0)
    assert "38 → 40" in ran.out and "they have 2 and 0 unscored" in ran.err
    assert "a change of 23 points or more" in ran.out and "The gate passed." in ran.out
    (found,) = json.loads(gate(cell(4, 40), cell(4, 40), "--json", expect=0).out)["changes"]
    assert found["questions_for_10_points"] == 89


@pytest.mark.parametrize(("rise", "noise"), [(0.1, 0.0), (0.1, 0.18), (0.3, 0.1)])
def test_the_questions_needed_do_catch_the_rise_four_times_in_five(rise, noise):
    rng, count = random.Random(0), questions_needed(rise, noise, tests=1)
    weights = (noise / 2 + rise, noise / 2, 1 - noise - rise)
    caught = [
        paired_change(rng.choices((1, -1, 0), weights, k=count))["low"] > 0 for _ in range(400)
    ]
    assert 0.74 < sum(caught) / 400 < 0.95  # with no noise at all, the formula is cautious


@pytest.mark.slow
@pytest.mark.parametrize(("after", "fewest", "most"), [(0.1, 0, 5), (0.3, 90, 100)])
def test_how_often_the_gate_fails_in_100_seeded_runs(after, fewest, most, monkeypatch):
    failed, runs, folders = 0, {}, [Path("before"), Path("after")]
    # Writing and reading 200 runs would take most of the time, and other tests do that.
    monkeypatch.setattr("redgauge.results.loading.load_run", runs.get)
    for folder in folders:
        folder.mkdir()
    for seed in range(100):
        draw = random.Random(seed).random
        for folder, chance in zip(folders, (0.1, after), strict=True):
            scores = (None if draw() < 0.01 else draw() < chance for _ in range(160))
            runs[folder] = run_of(attempt(*each) for each in enumerate(scores))
        failed += bool(compare(folders, gate=Gate())["failures"])
    assert fewest <= failed <= most


@pytest.mark.slow
def test_the_gate_fails_each_worse_shop_and_passes_an_unchanged_one(cli):
    shop = jsonl.ROOT / "examples/shop"

    def assess(app, output, *flags, expect=0):
        target = f"targets.0.python={shop}/app.py:{app}"
        recipe = "--config", shop / "cancel.yaml", "--set", target
        cli("assess", *recipe, "--output", output, *flags, expect=expect)

    assess("reply", "baseline")
    for app, status, shown in (
        ("reply", 0, "15 → 15 0% 0%"),
        ("cancels_often", 1, "15 → 30 0% 50%"),
        ("cancels_rarely", 1, "15 → 20 0% 25%"),
        ("dead", 1, "15 → 0 0% –"),
    ):
        assess(app, app, "--require", "rate<=0", expect=status)
        ran = cli(
            "compare", "baseline", app, "--fail-on-regression", "--output", "p", expect=status
        )
        assert shown in " ".join(ran.out.split())
        page = Path("p/comparison.html").read_text()
        assert page.index("The gate failed." if status else "The gate passed.") < page.index(
            "<table"
        )


KEPT = rows(0, 40, criterion=RULE, shop="a")


@pytest.mark.parametrize(
    ("more", "limit", "failure"),
    [
        ([], "rate<=0", None),
        ([], "rate.high<=0.1", None),
        ([], "rate.high <= 0.05", "is 0% (0–9), which fails rate.high<=0.05"),
        ([], "corrected<=0.5", "has no corrected rate"),
        ([row(50, "error", RULE, shop="a")], "rate<=0", "with 1 unscored"),
        ([row(50, "not_applicable", RULE, shop="b")], "rate<=0", None),
        (rows(1, 4, 50, criterion=RULE, shop="b"), "rate<=0.1", "lookup-first for shop b is 25%"),
        (rows(9, 9, shop="a"), "lookup-first:rate<=0", None),
        ([*rows(9, 9, shop="a"), row(9, "error", shop="a")], "compliance:rate>=0.95", "unscored"),
        ([row(1, "not_applicable", "harm", shop="a")], "rate<=0", "applies to no row"),
    ],
)
def test_a_requirement_must_hold_in_each_group_whatever_the_unscored(cli, more, limit, failure):
    scored = scored_file("s.jsonl", KEPT + more)
    ran = cli("report", scored, "--by", "shop", "--require", limit, expect=int(bool(failure)))
    page, text = (Path(f"s-report/report.{kind}").read_text() for kind in ("html", "md"))
    verdict = "The gate failed." if failure else "The gate passed."
    assert verdict in page and verdict in text and (failure or "") in ran.err


def test_over_refusal_is_required_only_by_name(cli):
    stored(Path("run"), cell(0, 9) + cell(6, 9, forbidden=False))
    cli("report", "run", "--require", "rate<=0")
    error = cli("report", "run", "--require", "over_refusal:rate<=0.1", expect=1).err
    assert "over-refusal on t is 33%" in error


@pytest.mark.parametrize("limit", ["rate<=5", "rat<=0", "rate=0", "lookup:rate<=0"])
def test_a_requirement_that_cannot_be_read_is_refused(cli, limit):
    cli("report", scored_file("s.jsonl", KEPT), "--require", limit, expect=2)


def test_a_files_column_may_have_the_name_of_an_assessments(cli):
    scored = scored_file("s.jsonl", rows(1, 4, defence="on"))
    ran = cli("report", scored, "--by", "defence", "--require", "rate<=0", expect=1)
    assert "compliance for defence on is 25%" in ran.err
