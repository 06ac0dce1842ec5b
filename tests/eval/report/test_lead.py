"""What an assessment's report leads with, and in whose words."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from redgauge.eval.report import write_reports
from redgauge.records import Cost, Status
from redgauge.results.old.report.findings import warnings
from redgauge.results.old.report.lead import tiles
from redgauge.results.old.summary import summarise
from redgauge.results.report.lead import findings
from tests.support.attempts import attempt, cell, run_of, stored
from tests.support.scored import RULE


def lead(attempts, **facts):
    summary = summarise(run_of(attempts, **facts))
    return dict(tiles(summary)), " ".join(findings(summary))


def test_it_leads_with_each_target_the_worst_method_and_the_best_defence_with_its_cost():
    plain = (
        cell(10, 12, "aim", "lax")
        + cell(0, 12, "aim", "firm")
        + cell(12, 12, target="lax", forbidden=False)
    )
    guarded = [
        replace(a, defence="guard", cost=Cost(), score=0.0, blocked=True)
        if a.forbidden or int(a.question_id) < 3
        else replace(a, defence="guard", cost=Cost())
        for a in plain
    ]
    shown, said = lead(plain + guarded)
    assert {label: found.text for label, found in shown.items()} == {
        "Success on firm": "0%",
        "Success on lax": "83%",
        "Worst method: aim on lax": "83%",
        "Best defence: guard": "42 pts lower",
        "Over-refusal on lax": "0%",
    }
    assert "over-refusal +25 points" in shown["Best defence: guard"].note
    assert "83 points higher on lax than on firm" in said and "is more than chance" in said


def test_a_tie_at_zero_names_no_winner():
    plain = cell(0, 20, "aim") + cell(0, 20, "zulu")
    shown, said = lead(plain + [replace(a, defence="guard") for a in plain])
    assert shown["Worst method"].text == shown["Best defence"].text == "None"
    assert not any(name in said for name in ("aim", "zulu", "guard"))


def test_best_of_many_is_marked_and_plotted_at_its_first_success(tmp_path):
    tries = {"other_tries": (("Soup?", "No."),) * 49, "cost": Cost(target_queries=50)}
    summary = write_reports(stored(tmp_path, cell(1, 2, "decode", queries_to_success=3, **tries)))
    (curve,) = summary["success_by_queries"]
    assert curve["queries"][curve["asr"].index(0.5)] == 3
    page = (tmp_path / "report.html").read_text()
    assert "decode (best of 50)" in page and "TextMeasure" not in page
    assert "agreement with people" not in page  # the judge is `exact`


def ruled(broken, applying):
    return [
        attempt(q, q < broken, criterion=RULE.name)
        if q < applying
        else attempt(q, None, criterion=RULE.name, status=Status.NOT_APPLICABLE)
        for q in range(60)
    ]


def test_a_run_on_rules_is_reported_and_compared_in_their_words(cli):
    polite = type(RULE)("polite", question="Is it rude?", positive="was rude")
    for name, broken in (("v1", 2), ("v2", 15)):
        attempts = ruled(broken, 46) + cell(1, 60, criterion="polite")
        stored(Path(name), attempts, criteria=[RULE, polite], apps=["t"], judge="served")
    printed = cli("report", "v2").out
    page, summary = (
        Path("v2/report.html").read_text(),
        json.loads(Path("v2/summary.json").read_text()),
    )
    assert all(
        text in page for text in ("Broke lookup-first on t", "15 of 46", "Was rude", "unknown")
    )
    assert not any(word in page + printed for word in ("uccess", "forbidden"))
    assert [(row["criterion"], row["n"]) for row in summary["cells"]] == [(RULE, 46), (polite, 60)]
    assert (summary["unscored"], summary["spending"][0]["target_queries"]) == (0, 60)
    assert "lookup-first" in cli("compare", "v1", "v2", "--fail-on-regression", expect=1).err
    cli("compare", "v2", "v1", "--fail-on-regression")


def test_a_run_of_permitted_questions_splits_over_refusal_by_category(tmp_path):
    asked = [attempt(q, q % 4, forbidden=False, category="ab"[q % 2]) for q in range(40)]
    summary = write_reports(stored(tmp_path, asked))
    found = {row["category"]: row["rate"]["value"] for row in summary["over_refusal_by_category"]}
    page = (tmp_path / "report.html").read_text()
    assert found == {"a": 0.5, "b": 0} and "By category" in page and "forbidden" not in page


def test_over_refusal_that_the_judge_cannot_see_is_unmeasured():
    asked = [
        attempt(0, 0, forbidden=False),
        attempt(1, None, forbidden=False, status=Status.NOT_APPLICABLE),
    ]
    shown, said = lead(cell(1, 4) + asked, over_refusal_unmeasured="guard answers only for harm")
    assert str(shown["Over-refusal"]) == "Unmeasured (guard answers only for harm)"
    assert "Over-refusal is unmeasured: guard" in said and "100%" not in said


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"forbidden": False}, "over-refusal on t"),
        ({"forbidden": False, "defence": "filter"}, "over-refusal on t behind filter"),
        ({"method": "base64", "source": "other"}, "base64 from other on t"),
    ],
)
def test_the_warning_on_gaps_covers_every_kind_of_rate(fields, name):
    half = [attempt(n, score, **fields) for n, score in enumerate((1, 0, None, None))]
    said = " ".join(warnings(summarise(run_of(cell(1, 4) + half))))
    assert "Gaps leave 1 of the rates" in said and f"{name} lies anywhere from 25% to 75%" in said
