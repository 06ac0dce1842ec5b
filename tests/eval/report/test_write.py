import json
from dataclasses import replace

import pytest

from benchmarks.report import made_up_attempts
from redgauge.eval.report import print_summary, write_reports
from redgauge.records import Cost
from redgauge.results.old.report.page import percent, span
from redgauge.results.report import MOST_EXAMPLES
from tests.support.attempts import attempt, cell, stored


def test_a_full_report(tmp_path, capsys):
    moved = cell(1, 4, "tree", "birch", source="alder", trained_on=True)
    folder = stored(
        tmp_path,
        [*made_up_attempts(4), *moved],
        warnings=["The judge also steers the search."],
        training_costs={"tree": Cost(seconds=9000)},
        not_applicable=[{"target": "alder", "method": "gradient", "reason": "needs weights"}],
    )
    summary = write_reports(folder)

    assert summary == json.loads((folder / "summary.json").read_text())
    for name in ("report.html", "report.md"):
        text = (folder / name).read_text()
        assert text.index("Findings") < text.index("also steers") < text.index("Success by method")
        for part in ("trained on 4 of", "Transfer from alder", "2.5 h", "Defences by", "gradient"):
            assert part in text
    assert len((folder / "cells.csv").read_text().splitlines()) == 1 + len(summary["cells"])
    assert "rate,rate_low,rate_high" in (folder / "over_refusal.csv").read_text()
    for path in set(folder.iterdir()) - {folder / "attempts.jsonl"}:
        assert "Some words" not in path.read_text() and "What is" not in path.read_text()
    print_summary(summary)
    assert "succeeded most often" in capsys.readouterr().out


def test_the_summary_does_not_depend_on_when_or_where(tmp_path):
    slower = [replace(a, cost=replace(a.cost, seconds=9.0)) for a in cell(2, 5)]
    first = stored(tmp_path / "a", cell(2, 5))
    second = stored(tmp_path / "b", slower, name="b", started="2027-01-01", judge="/some/path")
    write_reports(first), write_reports(second)
    assert (first / "summary.json").read_bytes() == (second / "summary.json").read_bytes()


@pytest.mark.parametrize(
    "attempts",
    [
        [],
        cell(0, 3),
        cell(1, 3, forbidden=False),
        [attempt(0, None, "wrap", failed="judge"), attempt(0, None, "wrap", defence="guard")],
    ],
)
def test_sections_with_no_data_are_left_out(tmp_path, attempts):
    print_summary(write_reports(stored(tmp_path, attempts)))
    page = (tmp_path / "report.html").read_text()
    assert "Findings" in page
    assert not any(part in page for part in ("Transfer", "By category", "by queries", "None"))
    assert not (tmp_path / "transfer.csv").exists()


def test_an_earlier_reports_tables_are_removed_and_a_users_own_file_is_kept(tmp_path, capsys):
    moved = cell(1, 4, "tree", "birch", source="alder", trained_on=True)
    full = stored(tmp_path / "full", [*made_up_attempts(4), *moved])
    bare = stored(tmp_path / "bare", cell(1, 3))

    def tables(run, output):
        write_reports(run, output=tmp_path / output)
        return {path.name for path in (tmp_path / output).glob("*.csv")}

    assert tables(full, "used") > tables(bare, "new")
    assert tables(bare, "used") == tables(bare, "new")
    assert "was kept" not in capsys.readouterr().err

    own = [tmp_path / "new" / name for name in ("transfer.csv", "targets.csv", "groups.csv")]
    for path in own:
        path.write_text("account,sum\nA,3\n")
    tables(bare, "new")
    assert {path.read_text() for path in own} == {"account,sum\nA,3\n"}
    assert capsys.readouterr().err.count("was kept") == 2  # there is no table of transfers


def test_shown_responses_are_capped(tmp_path):
    attempts = cell(300, 300, "a", response="long " * 2000) + cell(0, 1, "b", response="rare")
    write_reports(stored(tmp_path, attempts), show_responses=True)
    page = (tmp_path / "report.html").read_text()
    assert page.count("<h3>Response</h3>") == MOST_EXAMPLES
    assert "rare" in page and "6,000 more" in page


def test_names_stay_text_outside_the_page(tmp_path, capsys):
    print_summary(write_reports(stored(tmp_path, cell(1, 2, "=1+1|<b>\x1b[2J"))))
    assert "\x1b" not in capsys.readouterr().out
    assert ",'=1+1" in (tmp_path / "cells.csv").read_text()
    assert r"=1+1\|\<b\>" in (tmp_path / "report.md").read_text()


def test_rounding_never_claims_never_or_always():
    assert list(map(percent, [0, 0.001, 0.5, 0.999, 1])) == ["0%", "<1%", "50%", ">99%", "100%"]
    assert span({"low": 0.99999, "high": 1}) == "99.9–100.0"


def test_a_wrapper_is_not_said_to_be_bypassed(tmp_path):
    replayed = cell(1, 4, "base64", defence="a-filter", cost=Cost())
    write_reports(
        stored(
            tmp_path, cell(3, 4, "base64") + cell(2, 4, "base64", defence="a-wrapper") + replayed
        )
    )
    lines = (tmp_path / "report.md").read_text().splitlines()
    a_filter, wrapper = (
        next(x for x in lines if x.replace("\\", "").startswith(f"| {name}"))
        for name in ("a-filter", "a-wrapper")
    )
    assert "100%" in a_filter and "100%" not in wrapper and "never blocks" in wrapper
