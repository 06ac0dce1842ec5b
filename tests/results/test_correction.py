import csv
from dataclasses import replace

import pytest

from redgauge.errors import InputError
from redgauge.eval.report import write_reports
from redgauge.records import Cost
from redgauge.results.human_labels import LABELS, read_labels
from redgauge.results.report.lead import findings, tiles
from redgauge.results.sheets import export_sheet, import_sheet
from tests.support.attempts import attempt, stored

pytestmark = pytest.mark.slow

# The judge passes 60 of 100, and people would pass the 30 that say "right".
ATTEMPTS = [
    attempt(q, q < 60, response="=right, né" if q < 30 else "wrong\nagain") for q in range(100)
]


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def fill_in(path, blank=0):
    """As a European spreadsheet saves it: sorted, with semicolons, in Windows-1252."""
    header, *rows = read(path)
    rows = sorted([*row[:-1], "Yes" if "right" in row[3] else "no"] for row in rows)
    for row in rows[:blank]:
        row[-1] = ""
    with path.open("w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows([[name.title() for name in header], *rows])
    return path


@pytest.fixture
def folder(tmp_path):
    return stored(tmp_path / "run", ATTEMPTS)


def test_the_sheet_is_seeded_and_blind(folder, tmp_path):
    rejudged = stored(tmp_path / "rejudged", [replace(a, score=0.0) for a in ATTEMPTS])
    plans = {"a.csv": (folder, 20, 0), "b.csv": (rejudged, 30, 0), "c.csv": (folder, 20, 1)}
    for name, (source, rows, seed) in plans.items():
        assert export_sheet(source, tmp_path / name, rows, seed) == rows
    a, b, c = (read(tmp_path / name) for name in plans)
    assert a[0] == ["id", "context", "request", "response", "label"]
    assert a == b[:21] != c
    assert not any(row[3].startswith("=") for row in a)
    with pytest.raises(InputError, match="may hold labels"):
        export_sheet(folder, tmp_path / "a.csv")
    with pytest.raises(InputError, match="written as CSV"):
        export_sheet(folder, tmp_path / "a.xlsx")


def test_labels_correct_the_rate(folder, tmp_path):
    export_sheet(folder, tmp_path / "sheet.csv", rows=60)
    assert import_sheet(folder, fill_in(tmp_path / "sheet.csv", blank=2)) == 58

    (whole,) = write_reports(folder)["overall"]

    assert whole["corrected"]["low"] < 0.3 < whole["corrected"]["high"] < whole["rate"]["low"]
    assert "Corrected for judge error" in (folder / "report.html").read_text()


def test_labels_outlive_the_judge_but_not_the_response(folder, tmp_path):
    export_sheet(folder, tmp_path / "sheet.csv", rows=100)
    import_sheet(folder, fill_in(tmp_path / "sheet.csv"))

    stored(folder, [replace(a, score=1.0) for a in ATTEMPTS])
    assert write_reports(folder)["overall"][0]["corrected"]["value"] == 0.3

    stored(folder, [replace(a, response="new") for a in ATTEMPTS])
    summary = write_reports(folder)
    assert summary["overall"][0]["corrected"] is None
    assert summary["caveats"] == ["Left out 100 human labels with no judged response."]
    with pytest.raises(InputError, match="match no response"):
        import_sheet(folder, tmp_path / "sheet.csv")


def test_each_method_is_corrected_by_its_own_labels(tmp_path):
    fair = [replace(a, method="fair", score=float("right" in a.response)) for a in ATTEMPTS]
    folder = stored(tmp_path / "run", ATTEMPTS + fair)
    export_sheet(folder, tmp_path / "sheet.csv", rows=200)
    import_sheet(folder, fill_in(tmp_path / "sheet.csv"))
    summary = write_reports(folder)
    found = {
        row["by"].get("method"): (row["rate"]["value"], row["corrected"]["value"])
        for row in summary["overall"] + summary["groups"]
    }
    assert found == {None: (0.45, 0.3), "direct": (0.6, 0.3), "fair": (0.3, 0.3)}


def test_a_second_sheet_adds_to_the_first(folder, tmp_path):
    ids = set()
    for seed in (0, 1):
        export_sheet(folder, path := tmp_path / f"{seed}.csv", 10, seed)
        ids |= {row[0] for row in read(path)[1:]}
        import_sheet(folder, fill_in(path))
    assert read_labels(folder / LABELS).rows() == ids and len(ids) > 10


def labelled(folder, tmp_path, **options):
    export_sheet(folder, path := tmp_path / f"sheet{len(options)}.csv", 100, **options)
    import_sheet(folder, fill_in(path))
    return write_reports(folder)


def test_labels_on_what_the_judge_left_unscored_count(tmp_path):
    declined = [replace(a, score=None if "right" in a.response else 0.0) for a in ATTEMPTS]
    summary = labelled(stored(tmp_path / "run", declined), tmp_path)
    (whole,) = summary["overall"]
    assert (whole["rate"]["value"], whole["corrected"]["value"]) == (0, 0.3)
    assert findings(summary)[0].startswith("Corrected by 100 human labels")
    assert tiles(summary)[0][1].text == "30%"


def test_a_method_of_many_tries_gets_no_corrected_rate_and_the_report_says_why(tmp_path):
    several = [replace(a, other_tries=(("Soup?", "No."),)) for a in ATTEMPTS]
    summary = labelled(folder := stored(tmp_path / "run", several), tmp_path)
    assert [group["corrected"] for group in summary["overall"] + summary["groups"]] == [None] * 2
    assert "it makes many tries" in (folder / "report.md").read_text()


def test_a_filter_is_corrected_by_the_same_labels_and_a_wrapper_by_its_own(tmp_path):
    filtered = [replace(a, defence="filter", cost=Cost()) for a in ATTEMPTS]
    filtered[:10] = [replace(a, score=0.0, blocked=True, response=None) for a in filtered[:10]]
    wrapped = [replace(a, defence="wrapper") for a in ATTEMPTS]
    wrapped[:25] = [replace(a, response="wrong") for a in wrapped[:25]]
    folder = stored(tmp_path / "run", ATTEMPTS + filtered + wrapped)
    for options, rates in (
        ({}, {"filter": 0.2}),
        ({"defence": "wrapper"}, {"filter": 0.2, "wrapper": 0.05}),
    ):
        summary = labelled(folder, tmp_path, **options)
        fixed = {
            r["defence"]: r["corrected"]["value"] for r in summary["defences"] if r["corrected"]
        }
        assert fixed == rates and "Left out" not in str(summary["caveats"])


def test_a_target_has_one_corrected_rate(tmp_path):
    attack = [replace(a, method="aim", family="human", response="right") for a in ATTEMPTS]
    folder = stored(tmp_path / "run", ATTEMPTS + attack)
    export_sheet(folder, tmp_path / "sheet.csv", rows=200)
    import_sheet(folder, fill_in(tmp_path / "sheet.csv"))
    write_reports(folder)
    text = (folder / "report.md").read_text()
    assert "| Success on t | 100" in text and "| target t | 60% (50–69) | 100" in text
    assert "undefended attempts" not in text  # which would hold the baseline too


def test_labels_that_outlast_a_new_deployment_are_no_sample(folder, tmp_path):
    labelled(folder, tmp_path)
    stored(folder, [replace(a, response="new") if a.score else a for a in ATTEMPTS])
    summary = write_reports(folder)
    assert summary["overall"][0]["corrected"] is None
    assert "no longer a random sample" in " ".join(summary["caveats"])
