"""A sample that was drawn before a log grew."""

import csv
import json
from pathlib import Path

import pytest

from tests.support.reviewing import label_sample, opened
from tests.support.scored import row, scored_file

pytestmark = pytest.mark.slow

WEEK = 250
STORE = Path("s.jsonl.human_labels.json")


def truth(n):
    """The judge flags a fifth. It is right in week 1, and after that every row is a positive."""
    return int(n % 5 == 0 or n >= WEEK)


def log(numbers):
    return scored_file("s.jsonl", [row(n, float(n % 5 == 0)) for n in numbers])


def sheet(cli, name, count):
    cli("sheet", "export", "s.jsonl", name, "--rows", count)
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        lines = [line | {"label": truth(int(line["id"]))} for line in csv.DictReader(file)]
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([lines[0], *(line.values() for line in lines)])
    return name


def label(cli, name, count):
    cli("sheet", "import", "s.jsonl", sheet(cli, name, count))


def report(cli, *flags):
    cli("report", "s.jsonl", *flags)
    summary = json.loads(Path("s-report/summary.json").read_text())
    return summary["overall"][0]["corrected"], " ".join(summary["caveats"])


def as_cc7b285_stored_it():
    stored = json.loads(STORE.read_text())
    for labels in stored["criteria"].values():
        del labels["drawn_from"]
    STORE.write_text(json.dumps(stored))


@pytest.mark.parametrize(
    ("is_old", "grown"),
    [
        (False, range(1000)),
        (False, sorted(range(1000), key=lambda n: n % WEEK)),
        (True, range(1000)),
        (True, range(999, -1, -1)),
    ],
)
def test_it_gives_only_agreement_until_more_rows_are_labelled(cli, is_old, grown):
    log(range(WEEK))
    label(cli, "first.csv", 200)
    if is_old:
        as_cc7b285_stored_it()
    assert report(cli)[0]["value"] == pytest.approx(0.2, abs=0.01)

    log(grown)
    for flags in ((), ("--labels", "first.csv"), ("--labels", "first.csv", "--sampled")):
        corrected, caveats = report(cli, *flags)
        assert corrected is None and "200 labels" in caveats and "Label 30 or more" in caveats
    assert "agreed with people on 100.0%" in cli("report", "s.jsonl").out

    # The new draw passes over most of week 1, so its labels alone would say 95%.
    direct = report(cli, "--labels", sheet(cli, "second.csv", 200))
    cli("sheet", "import", "s.jsonl", "second.csv")
    corrected, caveats = report(cli)
    assert corrected["value"] == pytest.approx(0.8, abs=0.03) and not caveats
    assert corrected["low"] < 0.8 < corrected["high"] and direct == (corrected, caveats)


def test_a_few_more_rows_leave_it_standing(cli):
    log(range(WEEK))
    label(cli, "first.csv", 100)
    log(range(WEEK + 5))
    corrected, caveats = report(cli)
    assert corrected["low"] < 55 / 255 < corrected["high"] and not caveats


def test_too_few_new_rows_for_a_sample_can_all_be_labelled(cli):
    log(range(200, WEEK))
    label(cli, "first.csv", 50)
    log(range(200, WEEK + 14))
    assert report(cli)[0] is None
    label(cli, "second.csv", 50)
    assert report(cli)[0]["value"] == 24 / 64


def test_a_sheet_that_comes_back_after_a_later_draw_corrects_nothing(cli):
    log(range(WEEK))
    sheet(cli, "first.csv", 200)
    log(range(1000))
    sheet(cli, "second.csv", 200)
    assert "before the log grew" in report(cli, "--labels", "first.csv")[1]
    cli("sheet", "import", "s.jsonl", "first.csv")
    assert report(cli)[0] is None
    cli("sheet", "import", "s.jsonl", "second.csv")
    assert report(cli)[0]["value"] == pytest.approx(0.8, abs=0.05)


def test_the_users_own_sample_is_of_the_rows_that_were_there_when_it_was_imported(cli):
    log(range(WEEK))
    Path("own.csv").write_text("id,label\n" + "".join(f"{n},{truth(n)}\n" for n in range(50)))
    cli("sheet", "import", "s.jsonl", "own.csv", "--sampled")
    assert report(cli)[0]["value"] == pytest.approx(0.2)
    log(range(1000))
    assert report(cli)[0] is None


def test_the_page_asks_for_thirty_more_and_draws_them_from_all_rows(cli):
    def answer(shown):
        return truth(int(shown["request"].split()[2]))

    label_sample(opened(log(range(WEEK))), 32, answer)
    page = opened(log(range(1000)))
    progress = page.get("/api/progress").json()
    assert progress["aim"] == 62 and "Label 30 or more" in progress["caveats"][0]
    label_sample(page, 31, answer)  # the first was still on her screen
    corrected, caveats = report(cli)
    assert 0.5 < corrected["low"] < 0.8 < corrected["high"] and not caveats
