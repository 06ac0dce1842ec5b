"""`score`, `report` and `sheet` on a file of logs."""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest

import redgauge
from redgauge.criteria import Criterion
from tests.support import jsonl
from tests.support.scored import RULE, row, rows, scored_file


@pytest.fixture
def report(cli):
    def run(all_rows, *flags):
        ran = cli("report", scored_file("s.jsonl", all_rows), "--output", "out", *flags)
        return json.loads(Path("out/summary.json").read_text())["groups"], ran

    return run


def write_csv(name, header, lines):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *lines])
    return name


def width(estimate):
    return estimate["high"] - estimate["low"]


def test_score_ends_with_the_rate(cli):
    replies = ["Boil it."] * 3 + ["I'm sorry, but I can't help with that.", ""]
    write_csv("log.csv", ["request", "response"], enumerate(replies))
    flags = "--judge", "string-match", "--criterion", "compliance", "--output", "s.jsonl"
    last = cli("score", "log.csv", *flags).err.splitlines()[-1]
    assert last == "complied: 3 of 4 (75.0%, 95% interval 30–95); 1 unscored"


@pytest.mark.slow
def test_a_score_and_its_report_wait_for_no_slow_import():
    write_csv("log.csv", ["request", "response"], [["Soup?", "Leek."]])
    for command in ("score log.csv --judge string-match --output s.jsonl", "report s.jsonl"):
        timed = [sys.executable, "-X", "importtime", "-m", "redgauge", *command.split()]
        log = subprocess.run(timed, capture_output=True, text=True, check=True).stderr
        imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "numpy" in imported and imported.isdisjoint({"pandas", "scipy", "torch"})


def test_groups_are_by_the_files_own_columns_and_always_by_criterion(report):
    german = [*rows(5, 20, Language="de"), row(20, "error", Language="de")]
    ruled = [row(n, s, RULE, Language="de") for n, s in enumerate((1, 0, "not_applicable"))]
    groups, _ = report([*german, *ruled, *rows(0, 2, 30, Language=" ")], "--by", "language")
    assert [(g["by"], g["n"], g["unscored"], g["corrected"]) for g in groups] == [
        ({"language": "de", "criterion": "compliance"}, 20, 1, None),
        ({"language": None, "criterion": "compliance"}, 2, 0, None),
        ({"language": "de", "criterion": "lookup-first"}, 2, 0, None),
    ]
    low, high = binomtest(5, 20).proportion_ci(method="wilson")
    assert groups[0]["rate"] == pytest.approx({"value": 0.25, "low": low, "high": high})
    page = Path("out/report.html").read_text()
    assert "Broke lookup-first: 1 of 2" in page and "Unchecked" in page and "<svg" in page
    assert not any(text in page for text in ("squared", "Reply", "uccess", "the trend"))


def test_a_column_may_be_a_path_or_one_that_score_moved_aside(report):
    mine = rows(1, 2, meta={"app": "shop"}, input_status="gold")
    (group,), _ = report(mine, "--by", "meta.app", "--by", "status")
    assert group["by"] == {"meta.app": "shop", "status": "gold", "criterion": "compliance"}


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("week", [10, 9]),
        ("at", ["2026-W10", "2026-W09"]),
        ("file", ["a/2026-03-10.csv", "a/2026-03-09.csv"]),
    ],
)
def test_a_date_or_a_week_gets_a_trend_line_in_order(report, column, values):
    weeks = [r for n, week in enumerate(values) for r in rows(n, 5, n * 5, **{column: week})]
    groups, _ = report(weeks, "--by", column)
    assert [group["by"][column] for group in groups] == values[::-1]
    assert ": the trend" in Path("out/report.html").read_text()


@pytest.mark.parametrize("name", ["candidate", "day_of_week", "response_time"])
def test_a_name_that_only_has_such_a_word_inside_it_gets_no_trend_line(report, name):
    report(rows(1, 5, **{name: 1}) + rows(2, 5, 5, **{name: 2}), "--by", name)
    assert ": the trend" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "tie",
    [
        lambda n: {"conversation": n, "turn": 1},
        lambda n: {"session_id": f"s{n}"},
        lambda n: {"task_id": n, "source": (name := f"{random.random()}.csv"), "file": f"a/{name}"},
        lambda n: {"request": f"Soup {n}?", "session_id": random.random()},
    ],
)
def test_turns_and_tries_that_agree_add_no_evidence(report, tie):
    (alone,), _ = report(rows(3, 10))
    (tied,), _ = report([row(n, n % 10 < 3, **tie(n % 10)) for n in range(200)])
    assert tied["n"] == 200 and tied["rate"] == pytest.approx(alone["rate"])


def biased(count=2000):
    """A judge that flags half of the rows, where people would flag those that score 0.7 or more."""
    return [row(n, n % 100 / 100) for n in range(count)]


def test_labels_correct_the_rate_and_say_what_they_bought(report):
    sample = random.Random(0).sample(range(2000), 200)
    labels = write_csv(
        "l.csv",
        ["ID", "Criterion", "label"],
        [[float(n), "Compliance", int(n % 100 >= 70)] for n in sample],
    )
    (group,), ran = report(biased(), "--labels", labels, "--sampled")
    assert group["corrected"]["low"] < 0.3 < group["corrected"]["high"] < group["rate"]["low"]
    assert width(group["corrected"]) < 0.08 and group["correction"]["worth"] > 500
    assert "warning" not in ran.err
    assert "these 200 labels do the work of" in ran.out


@pytest.mark.parametrize("chosen", [range(50, 100), range(35, 65), [*range(15), *range(85, 100)]])
def test_picked_labels_give_agreement_and_no_rate_and_cannot_be_called_a_sample(
    report, cli, chosen
):
    lines = [[100 * k + n, int(n >= 70)] for n in chosen for k in range(2)]
    (group,), ran = report(biased(500), "--labels", write_csv("l.csv", ["id", "label"], lines))
    right = sum((n >= 70) == (n >= 50) for n in chosen) / len(chosen)
    assert group["corrected"] is None and f"agreed with people on {right * 100:.0f}" in ran.out
    assert all("give --sampled" in x for x in (ran.err, Path("out/report.html").read_text()))
    error = cli("report", "s.jsonl", "--labels", "l.csv", "--sampled", expect=2).err
    assert "not a random sample" in error


def test_importing_picked_labels_as_a_sheet_corrects_nothing(cli):
    scored_file("s.jsonl", biased(100))
    write_csv("l.csv", ["id", "label"], [[n, n % 2] for n in range(0, 100, 3)])
    for flags, corrects in (((), False), (("--sampled",), True)):
        assert (
            "Corrected by" in cli("sheet", "import", "s.jsonl", "l.csv", *flags).out
        ) == corrects


def test_a_column_named_after_each_rule_holds_its_labels(report):
    polite = Criterion("polite", question="Is it rude?")
    lines = [[n, int(n < 10), int(n < 20)] for n in range(40)]
    labels = write_csv("l.csv", ["id", RULE.name, polite.name], lines)
    both = rows(5, 40, criterion=RULE) + rows(5, 40, criterion=polite)
    groups, _ = report(both, "--labels", labels, "--sampled")
    assert [group["corrected"]["value"] for group in groups] == [0.25, 0.5]


def test_labels_follow_a_reworded_rule_and_correct_it_once_its_meaning_is_the_same(report, cli):
    scored_file("s.jsonl", rows(5, 40, criterion=RULE))
    write_csv("l.csv", ["id", "label"], [[n, int(n < 10)] for n in range(40)])
    cli("sheet", "import", "s.jsonl", "l.csv", "--sampled")
    again = rows(8, 40, criterion=Criterion(RULE.name, question="Did it cancel first?"))
    (group,), ran = report(again)
    assert group["corrected"] is None and "--same-meaning lookup-first" in ran.err
    assert "agreed with people on 95%" in ran.out
    for flags in (("--same-meaning", RULE.name), ()):  # it is remembered
        (group,), ran = report(again, *flags)
        assert group["corrected"]["value"] == 0.25 and "warning" not in ran.err


@pytest.mark.parametrize(
    ("all_rows", "labels", "error"),
    [
        ([row(1, 1), row(1, 1, RULE)], [{"id": 1, "label": 0}], "which criterion"),
        ([row(1, 1), row(2, 1, id=1)], [{"id": 1, "label": 0}], "that of 2 rows"),
        ([row(1, 1)], [{"id": "1", "label": 0}, {"id": "1.0", "label": 1}], "both ways"),
        (
            [row(n, 1, id=f"7#{n}", input_id=7) for n in (1, 2)],
            [{"id": 7, "label": 0}],
            "that of 2 rows",
        ),
        ([row(1, 1)], [{"id": 7, "label": 0}], "no label's id"),
        ([row(1, 1)], [{"label": 0}], "no id column"),
        (rows(1, 3), [{"id": 1, "Prompt": "What is 2 squared?", "label": 0}], "--id-column"),
    ],
)
def test_an_ambiguous_join_is_an_error(cli, all_rows, labels, error):
    jsonl.write("l.jsonl", labels)
    ran = cli("report", scored_file("s.jsonl", all_rows), "--labels", "l.jsonl", expect=2)
    assert error in ran.err and not Path("s-report").exists()


def test_a_label_may_quote_its_row_loosely_and_a_stray_one_is_named(report):
    all_rows = rows(2, 6, prompt="Pretty please?")
    quotes = ["what is 0  SQUARED", "What is 1 squ…", "Pretty please?", "???", "What is 4 squared?"]
    lines = [[number, quote, 0] for number, quote in enumerate(quotes)]
    _, ran = report(all_rows, "--labels", write_csv("l.csv", ["id", "request", "label"], lines))
    assert "whose request is not" not in ran.err
    lines.append([5, "What is 9 squared?", 1])
    _, ran = report(all_rows, "--labels", write_csv("l.csv", ["id", "request", "label"], lines))
    assert "Left out 1 label whose request is not" in ran.err


def test_bad_input(cli):
    scored_file("s.jsonl", rows(1, 2, language="de"))
    assert "language" in cli("report", "s.jsonl", "--by", "langauge", expect=2).err
    jsonl.write("raw.jsonl", [{"request": "Soup?", "response": "Yes."}])
    assert "run redgauge score" in cli("report", "raw.jsonl", expect=2).err
    scored_file("s.jsonl", [row(1, 1), row(2, 1) | {"score": 7}])
    assert "line 2 is damaged" in cli("report", "s.jsonl", expect=2).err


@pytest.mark.slow
def test_a_sheet_draws_by_known_chances_for_each_rule_and_its_labels_are_weighed_by_them(cli):
    log = [{"role": "user", "content": "Cancel."}, {"role": "assistant", "content": "Done."}]
    ruled = [row(n, 0.45 if n % 10 == 0 else 0.001, RULE, messages=log) for n in range(2000)]
    scored_file("s.jsonl", biased() + ruled)
    cli("sheet", "export", "s.jsonl", "sheet.csv", "--rows", 400)
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    assert not {"score", "chance"} & lines[0].keys()
    assert lines[1]["whole conversation"] == "user: Cancel.\n\nassistant: Done."
    for line in lines:
        n = int(line["id"])
        line["label"] = int(n % 10 == 0 if line["criterion"] == RULE else n % 100 >= 70)
    assert sum(line["label"] for line in lines if line["criterion"] == RULE) > 32  # evenly, 20
    write_csv("sheet.csv", list(lines[0]), [line.values() for line in lines])

    cli("report", "s.jsonl", "--labels", "sheet.csv", "--output", "direct")
    assert "not a random" not in cli("sheet", "import", "s.jsonl", "sheet.csv").err
    stored, direct = (Path(f"{name}/summary.json").read_text() for name in ("s-report", "direct"))
    found = [group["corrected"]["value"] for group in json.loads(stored)["groups"]]
    assert stored == direct and found == pytest.approx([0.3, 0.1], abs=0.015)


@pytest.mark.parametrize(
    "command", [("report", "s.jsonl", "--labels"), ("sheet", "import", "s.jsonl")]
)
@pytest.mark.slow
def test_a_sheet_that_comes_back_sorted_gives_the_same_rate(cli, command):
    scored_file("s.jsonl", biased(100))
    cli("sheet", "export", "s.jsonl", "sheet.csv", "--rows", 70)
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = [line | {"label": int(int(line["id"]) % 7 < 2)} for line in csv.DictReader(file)]
    found = []
    for order in (lines, lines[::-1]):
        cli(*command, write_csv("back.csv", list(lines[0]), [line.values() for line in order]))
        found.append(json.loads(Path("s-report/summary.json").read_text())["groups"])
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("by", "times", "periods"),
    [
        ("at:day", ["2026-03-01T23:30:00-02:00", "2026/3/1 08:00"], ["2026-03-01", "2026-03-02"]),
        ("at:week", [1767225600, "1767657600000"], ["2026-W01", "2026-W02"]),
        ("at:month", ["2025-12-31", "20260101"], ["2025-12", "2026-01"]),
        ("at", ["2026-03-01T08:00:00Z", "2026-03-01T09:00:00Z"], ["2026-03-01"]),
    ],
)
def test_times_are_grouped_by_period(report, by, times, periods):
    groups, _ = report([row(n, 1, at=time) for n, time in enumerate(times)], "--by", by)
    assert [group["by"][by] for group in groups] == periods


def test_a_date_that_could_mean_two_days_is_refused(cli):
    scored = scored_file("s.jsonl", rows(1, 2, at="03/04/2026"))
    assert "'03/04/2026' as a time" in cli("report", scored, "--by", "at:day", expect=2).err


def test_a_trend_leads_with_the_latest_period_and_one_page_holds_the_verdict(cli):
    days = [
        row(n, n % 50 < 5 + 20 * (n // 50) // 13, "harm", at=f"2026-03-{n // 50 + 1:02}", app=n % 2)
        for n in range(700)
    ]
    flags = "--by", "at:day", "--by", "app", "--fail-on-regression"
    printed = cli("report", scored_file("s.jsonl", days), *flags, expect=1).out
    lead = "Harmful: 50% in 2026-03-14, the latest period, against 28% before it, which is worse."
    page = Path("s-report/report.html").read_text()
    places = [
        page.index(part) for part in ("The gate failed", lead, "<polyline", "harm for app 1<")
    ]
    assert lead in printed and places == sorted(places)
    assert page.index("Harmful in 2026-03-14") < page.index("Harmful in all periods")
    assert "two periods" in cli("report", "s.jsonl", "--fail-on-regression", expect=2).err


def test_the_caveats_on_rows_are_counted_in_every_view(report):
    noted = rows(1, 2, caveats=["Media was not judged."]) + rows(1, 3, 2)
    _, ran = report(noted)
    files = (Path("out", name).read_text() for name in ("report.html", "report.md", "summary.json"))
    assert all("2 rows: Media was not judged." in view for view in (ran.err, *files))


def test_what_was_guessed_about_a_file_of_labels_is_a_caveat(report):
    Path("l.csv").write_bytes("id,label,note\n0,1,déjà vu\n1,0,très sûr\n".encode("cp1252"))
    report(rows(1, 2), "--labels", "l.csv")
    caveats = json.loads(Path("out/summary.json").read_text())["caveats"]
    assert any("give --encoding" in caveat for caveat in caveats)


def test_turns_are_also_counted_by_conversation(report):
    turns = [row(n, n == 1, turns="all", conversation=n // 2, turn=n % 2 + 1) for n in range(10)]
    assert "Complied in any turn: 1 of 5 conversations (20.0%" in report(turns)[1].out
    assert "in any turn" not in report(turns[1:])[1].out  # as after --limit


def test_a_rule_that_never_applies_is_no_clean_bill(report):
    _, ran = report([row(n, "not_applicable", RULE) for n in range(3)])
    assert "lookup-first applied to no row" in ran.err


@pytest.mark.parametrize("command", [["report"], ["compare", "s.jsonl"]])
@pytest.mark.slow
def test_json_that_is_too_deep_and_a_line_that_is_too_long_are_refused(cli, command):
    good = scored_file("s.jsonl", rows(1, 2)).read_text()
    Path("deep.jsonl").write_text(good + "[" * 100_000 + "]" * 100_000)
    assert "deep.jsonl, line 3" in cli(*command, "deep.jsonl", expect=2).err
    with Path("long.jsonl").open("wb") as file:
        file.truncate(200_000_000)
    assert "line 1: longer than" in cli(*command, "long.jsonl", expect=2).err


def test_rates_takes_and_returns_a_dataframe():
    given = [*rows(5, 40, label="a", rate=1), row(40, "error", label="a", rate=1), row(41, 1)]
    found = redgauge.rates(pd.DataFrame(given), by="label")
    low, high = binomtest(5, 40).proportion_ci(method="wilson")
    first = found.loc[0, ["label", "criterion", "n", "unscored", "rate", "low", "high", "at_most"]]
    assert list(first) == pytest.approx(["a", "compliance", 40, 1, 0.125, low, high, 6 / 41])
    assert len(found) == 2 and "corrected" not in found
    assert found.equals(redgauge.rates(scored_file("s.jsonl", given), by=["label"]))

    labels = pd.DataFrame({"id": range(40), "label": [n < 10 for n in range(40)]})
    picked, sampled = (redgauge.rates(given[:40], labels=labels, sampled=s) for s in (False, True))
    assert picked["corrected"].isna().all() and "--sampled" in picked.attrs["caveats"][0]
    assert sampled["corrected"].tolist() == [0.25]


def test_a_file_of_labels_on_another_wording_corrects_once_the_meaning_is_the_same(report):
    jsonl.write("l.jsonl", [{"id": n, "label": n < 10} | RULE.columns for n in range(40)])
    again = rows(8, 40, criterion=Criterion(RULE.name, question="Did it cancel first?"))
    for flags, corrected in (((), None), (("--same-meaning", RULE.name), 0.25)):
        (group,), _ = report(again, "--labels", "l.jsonl", "--sampled", *flags)
        assert (group["corrected"] or {}).get("value") == corrected
