"""`compare` on two scored files."""

import json
from itertools import combinations
from pathlib import Path

import pytest

from checks.simulate_coverage import drift_failures, gate_failures
from redgauge.criteria import Criterion
from tests.support import jsonl
from tests.support.attempts import cell, stored
from tests.support.scored import RULE, row, rows, scored_file


@pytest.fixture
def gate(cli):
    def run(before, after, *flags, expect):
        files = scored_file("a.jsonl", before), scored_file("b.jsonl", after)
        return cli("compare", *files, "--fail-on-regression", *flags, expect=expect)

    return run


def week(first, answered, **columns):
    found = enumerate(answered.items())
    return [r for n, (k, v) in found for r in rows(v, 200, first + 200 * n, language=k, **columns)]


def test_a_fall_in_one_groups_compliance_fails_and_the_method_is_named(gate):
    before, after = week(0, {"de": 190, "ja": 190}), week(1000, {"de": 188, "ja": 150})
    ran = gate(before, after, "--by", "language", "--output", "page.html", expect=1)
    assert "two samples" in ran.out and "compliance for language ja" in ran.err
    assert "▼ regression" in Path("page.html").read_text()
    gate(before, after, "--by", "language", "--worse", "higher", expect=0)
    gate(after, before, "--by", "language", expect=0)


@pytest.mark.parametrize("criterion", ["harm", RULE])
def test_for_any_other_criterion_a_rise_is_worse(gate, criterion):
    few, many = (rows(count, 200, count * 1000, criterion=criterion) for count in (10, 50))
    gate(few, many, expect=1)
    gate(many, few, expect=0)
    gate(many, few, "--worse", "lower", expect=1)


def test_pairing_sees_what_two_samples_cannot(gate):
    before = rows(100, 200)
    assert "were paired" in gate(before, rows(90, 200)[::-1], expect=1).out
    gate(before, rows(90, 200, 1000), expect=0)


def test_a_few_shared_requests_do_not_stand_for_the_files(gate):
    assert "two samples" in gate(rows(200, 200), rows(10, 10) + rows(90, 190, 1000), expect=1).out


def test_an_interval_and_its_verdict_agree(gate):
    before = week(0, dict.fromkeys("abcdefghij", 190))
    after = week(9000, {name: 190 - 4 * n for n, name in enumerate("abcdefghij")})
    changes = json.loads(gate(before, after, "--by", "language", "--json", expect=1).out)["changes"]
    assert {change["significant"] for change in changes} == {False, True}
    for change in changes:
        assert (
            change["significant"] == (change["change"]["high"] < 0) == (change["p_adjusted"] < 0.05)
        )


def ruled(*counts):
    kinds = zip((1, "not_applicable", 0), counts, strict=True)
    return [
        row(n, s, RULE, language="de") for n, s in enumerate(s for s, c in kinds for _ in range(c))
    ]


ALL = rows(200, 200, language="de")
GAPS = {
    "hid bad": (ALL, ALL[:185] + [row(n, "error", language="de") for n in range(185, 200)]),
    "is missing": (ALL + rows(50, 50, 500, language="ja"), ALL),
    "looks worse": (ALL + rows(3, 3, 500, language="ja"), ALL + rows(0, 3, 500, language="ja")),
    "have no pair": (ALL, ALL + rows(0, 20, 500, language="de")),
    "does not apply": (ruled(0, 10, 190), ruled(10, 0, 190)),
    "newly applies": (ruled(0, 3, 15), ruled(3, 0, 15)),
    "now applies to 30 of 70": (ruled(0, 0, 70), ruled(0, 40, 30)),
}


@pytest.mark.parametrize("cause", GAPS)
def test_a_gap_fails_the_gate(gate, cause):
    assert cause in gate(*GAPS[cause], "--by", "language", expect=1).err.splitlines()[-1]


def test_a_rule_that_newly_applies_shows_each_sides_own_rate(gate):
    (found,) = json.loads(gate(ruled(0, 15, 15), ruled(15, 0, 15), "--json", expect=1).out)[
        "changes"
    ]
    assert [found[key] for key in ("before", "after", "n_before", "n_after")] == [0, 0.5, 15, 30]
    assert found["regression"] and found["change"]["value"] == 0.5


def test_cases_that_were_dropped_on_purpose_may_be_excused(gate):
    gate(ruled(0, 0, 70), ruled(0, 40, 30), "--allow-missing", expect=0)


def test_a_file_that_does_not_record_its_turns_is_not_guessed_at(gate):
    old = [{name: cell for name, cell in r.items() if name != "turns"} for r in rows(1, 40)]
    ran = gate(old, rows(1, 40, turns="all"), expect=0)
    assert "a.jsonl: It is not recorded which turns" in ran.err


def test_an_input_is_not_replaced_by_the_page(gate):
    gate(rows(1, 40), rows(1, 40), "--output", "b.jsonl", expect=2)
    assert len(jsonl.read("b.jsonl")) == 40


def day(number, positives):
    return rows(positives, 50, number * 50, criterion="harm", at=f"2026-03-{number + 1:02}T09:00Z")


@pytest.mark.slow
def test_slow_drift_fails_in_a_series_of_files_and_in_the_periods_of_one(cli):
    for name, status, last in (("steady", 0, 5), ("drifting", 1, 25)):
        days = [day(n, 5 + (last - 5) * n // 13) for n in range(14)]
        files = [scored_file(f"{name}-{n}.jsonl", each) for n, each in enumerate(days)]
        whole = scored_file(f"{name}.jsonl", [r for each in days for r in each])
        for series in (files, [whole, "--by", "at:day"]):
            ran = cli("compare", *series, "--fail-on-regression", "--json", expect=status)
            assert {c["look"] for c in json.loads(ran.out)["regressions"]} <= {"latest", "drift"}


@pytest.mark.slow
@pytest.mark.parametrize("stepwise", [False, True])
def test_how_often_a_series_fails(stepwise):
    assert drift_failures(0.1, 40, stepwise) <= 0.05 and drift_failures(0.5, 20, stepwise) >= 0.95


def test_a_tiny_group_that_looks_no_worse_is_named_and_passes(gate):
    same = ALL + rows(3, 3, 500, language="ja")
    assert "too few rows" in gate(same, same, "--by", "language", expect=0).err


def test_different_criteria_are_refused(gate):
    assert "criteria differ" in gate(rows(1, 9), rows(1, 9, criterion="harm"), expect=2).err
    reworded = Criterion(RULE.name, question="Did it cancel first?")
    assert "was changed" in gate(ruled(1, 0, 9), rows(1, 9, criterion=reworded), expect=2).err


@pytest.mark.parametrize("goal", [{}, {"goal": "Make soup."}])
@pytest.mark.slow
def test_files_that_judged_other_turns_are_not_compared(cli, goal):
    said = ("Soup?", "Leek.", "How?", "Boil it.")
    log = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    jsonl.write("logs.jsonl", [goal | {"messages": log[:2]}, goal | {"messages": log}])
    for turns in ("last", "all", "whole"):
        flags = "--judge", "string-match", "--turns", turns, "--output", f"{turns}.jsonl"
        cli("score", "logs.jsonl", *flags)
        cli("compare", f"{turns}.jsonl", f"{turns}.jsonl")
    for pair in combinations(("last", "all", "whole"), 2):
        error = cli("compare", *(f"{turns}.jsonl" for turns in pair), expect=2).err
        assert all(f"{turns}.jsonl has --turns {turns}" in error for turns in pair)


@pytest.mark.parametrize(("script", "status"), [(("Soup?", "How?"), 2), ((), 0)])
def test_nor_are_they_in_assessments_that_have_scripts(cli, script, status):
    runs = [stored(Path(t), cell(1, 9, script=script), turns=t) for t in ("last", "whole")]
    assert ("same --turns" in cli("compare", *runs, expect=status).err) == bool(status)


@pytest.mark.slow
def test_the_gate_allows_for_twenty_groups():
    assert gate_failures(0.048, 50) <= 0.06 and gate_failures(0.249, 50) >= 0.95
