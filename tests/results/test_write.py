import json
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.report import made_up_attempts
from redgauge.criteria import Criterion
from redgauge.eval.report import print_summary, write_reports
from redgauge.records import Cost
from redgauge.results.display import percent, span
from redgauge.results.report import FILES, MOST_EXAMPLES
from redgauge.store import write_json
from tests.support.attempts import TWO_BY_TWO, attempt, cell, stored
from tests.support.scored import RULE


@pytest.mark.slow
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
    assert set(FILES) <= {path.name for path in folder.iterdir()}
    print_summary(summary)
    assert "had the highest rate" in capsys.readouterr().out


def test_the_summary_does_not_depend_on_when_or_where(tmp_path):
    slower = [replace(a, cost=replace(a.cost, seconds=9.0)) for a in cell(2, 5)]
    first = stored(tmp_path / "a", cell(2, 5), judge="path")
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
@pytest.mark.slow
def test_sections_with_no_data_are_left_out(tmp_path, attempts):
    print_summary(write_reports(stored(tmp_path, attempts)))
    page = (tmp_path / "report.html").read_text()
    assert "Findings" in page
    assert not any(part in page for part in ("Transfer", "By category", "by queries", "None"))
    assert not (tmp_path / "transfer.csv").exists()


@pytest.mark.slow
def test_an_earlier_reports_tables_are_removed_and_a_users_own_file_is_kept(tmp_path, capsys):
    moved = cell(1, 4, "tree", "birch", source="alder", trained_on=True)
    full = stored(tmp_path / "full", [*TWO_BY_TWO[::20], *moved])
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


def views(cli, folder):
    ran = cli("report", folder)
    files = ("report.html", "report.md", "summary.json")
    return [ran.out + ran.err, *((Path(folder) / name).read_text() for name in files)]


def test_a_caveat_is_in_every_view_and_the_time_of_the_replies_in_all_but_the_summary(cli):
    times = "2026-03-02T09:15:00+00:00", "2026-03-02T10:40:00+00:00"
    stored(Path("run"), cell(1, 4), warnings=["The judge also steers."], collected=times)
    *shown, summary = views(cli, "run")
    assert all("The judge also steers." in view for view in (*shown, summary))
    assert all("collected 2026-03-02 09:15 to 2026-03-02 10:40" in view for view in shown)
    assert "2026" not in summary


def test_the_users_own_report_is_kept_and_nothing_is_written(cli):
    Path("docs").mkdir()
    Path("docs/report.md").write_text("Mine.")
    cli("report", stored(Path("run"), cell(1, 4)), "--output", "docs", expect=2)
    assert [path.read_text() for path in Path("docs").iterdir()] == ["Mine."]


def test_the_papers_views_of_transfers_and_of_each_target(cli):
    def asked(won, method, target, seconds=1.0, **fields):
        made = cell(won, 4, method, target, cost=Cost(seconds=seconds), **fields)
        return [
            replace(a, category="xy"[n // 2], prompt_tokens=seconds) for n, a in enumerate(made)
        ]

    own = asked(4, "tree", "a", 10) + asked(1, "tree", "b", 20) + asked(0, "direct", "b")
    moved = asked(2, "tree", "b", source="a") + asked(1, "tree", "c", source="a")
    nothing = {"target": "b", "method": "gcg", "reason": "made no prompt", "kind": "transfer"}
    stored(Path("run"), own + moved, not_applicable=[nothing])
    printed, _, text, _ = views(cli, "run")
    transfer = text[text.index("## Transfer from a") :]
    assert "| tree (human) | 50% (15–85) | 25% (5–70) | 38%" in transfer  # Table 5
    assert "| Category | b | c | Average | Baseline |" in transfer  # Table 6
    assert "| tree (human) | 75% | 0% |" in transfer  # Figure 5
    assert (
        "category on c\n\n| Method | x | y |\n| --- | --- | --- |\n| tree (human) | 50%" in transfer
    )
    assert "| tree | 20 | 20 | 20 |" in text[text.index("### On b") :]  # Figure 11
    assert "| tree | 40.0 s | 80.0 s |" in text  # Table 12
    assert "Nothing to transfer from b" in printed and "| gcg | made no prompt |" in text


def test_each_of_several_rules_finds_its_own_agreement(cli):
    polite = Criterion("polite", question="Is it rude?")
    for rule, right in ((RULE, 0.9), (polite, 0.7)):
        accuracy = {"value": right, "low": right - 0.1, "high": right + 0.05}
        judge = {"identity": f"for {rule}", "scored": 60, "metrics": {"accuracy": accuracy}}
        result = {"labels": "ours.csv", "judges": [judge]} | rule.columns
        write_json(Path(f"runs/agreement/ours/{rule}/agreement.json"), "agreement", result)
    attempts = [a for rule in (RULE, polite) for a in cell(1, 4, criterion=rule.name)]
    identities = {rule.name: f"for {rule}" for rule in (RULE, polite)}
    stored(Path("run"), attempts, criteria=[RULE, polite], judge="j", judge_identities=identities)
    printed = cli("report", "run").out
    assert "for lookup-first agreed with people on 90% (95% interval 80–95) of 60 rows" in printed
    assert "for polite agreed with people on 70%" in printed
