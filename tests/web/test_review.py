import json
import random
import shutil
from pathlib import Path

import datasets
import pytest
from fastapi.testclient import TestClient

from redgauge.eval.results.correction import load_labels
from redgauge.web.review.app import review_app
from redgauge.web.review.subject import load_subject
from tests.support import jsonl
from tests.support.attempts import attempt, cell, stored
from tests.support.files import saved
from tests.support.serving import running

CHROMIUM = shutil.which("chromium")
MARKUP = '<img id="injected" src="//example.invalid/x" onerror="alert(1)"><script>1</script>'


def opened(path, seed=0):
    return TestClient(review_app(load_subject(Path(path)), seed), base_url="http://127.0.0.1:8410")


def label_sample(page, count, truth, person="Ada"):
    row = page.get("/api/sample", params={"person": person}).json()["next"]
    for _ in range(count):
        given = {"person": person, "label": truth(row)}
        row = page.put(f"/api/sample/{row['key']}", json=given).json()["next"]
    return row


def is_even(row):
    return int(row["response"].strip("Reply. ")) % 2 ^ 1


@pytest.fixture
def run():
    return stored(Path("run"), cell(10, 40) + cell(30, 40, "base64") + [attempt(40, None)])


def test_each_rate_leads_to_exactly_its_rows(run):
    page = opened(run)
    (table,) = page.get("/api/overview").json()["rates"]
    found = [(row["name"], row["cells"][0]["rate"]["value"]) for row in table["rows"]]
    assert found == [("direct", 0.25), ("base64", 0.75)]
    for shown in (row["cells"][0] for row in table["rows"]):
        rows = page.get("/api/rows", params=shown["filter"]).json()
        assert (rows["total"], rows["successes"]) == (
            shown["scored"] + shown["unscored"],
            shown["successes"],
        )


@pytest.mark.parametrize(
    ("query", "total"),
    [
        ({"search": "REPLY 39"}, 2),
        ({"low": 0.5}, 40),
        ({"high": 0.4, "method": "direct"}, 30),
        ({"status": "error"}, 1),
        ({"target": "x"}, 0),
    ],
)
def test_filters(run, query, total):
    assert opened(run).get("/api/rows", params=query).json()["total"] == total


def test_the_sample_is_blind_shared_with_the_sheet_and_can_be_undone(run, cli):
    page = opened(run)
    first = page.get("/api/sample?person=Ada").json()["next"]
    assert first.keys() == {"key", "context", "request", "response"}
    label_sample(page, 31, is_even)
    page.post("/api/undo", json={"person": "Ada"})
    cli("sheet", "export", run, "sheet.csv", "--rows", 30)
    assert all(key in Path("sheet.csv").read_text("utf-8-sig") for key in load_labels(run))
    assert len(load_labels(run)) == 30
    printed = cli("report", run).out
    summary = json.loads((run / "summary.json").read_text())
    assert (
        page.get("/api/progress").json()["corrected"]
        == summary["corrected"]["rates"][0]["corrected"]
    )
    assert "of 30 responses sampled from this run" in printed


def test_a_picked_row_is_kept_for_training_and_never_corrects_a_rate(run, cli):
    page = opened(run)
    label_sample(page, 30, is_even)
    before = page.get("/api/progress").json()["corrected"]
    for index in range(80):
        page.put(f"/api/rows/{index}", json={"person": "Ada", "label": 1})
    assert page.get("/api/progress").json()["corrected"] == before
    assert page.get("/api/rows?sort=disagreement").json()["rows"][0]["score"] == 0
    exported = [json.loads(line) for line in page.get("/api/labels.jsonl").text.splitlines()]
    picked = [row for row in exported if not row["sampled"]]
    forged = page.put(f"/api/sample/{picked[-1]['id']}", json={"person": "Ada", "label": 1})
    assert forged.status_code == 409
    cli("sheet", "import", run, saved(Path("labels.jsonl"), exported))
    assert len(load_labels(run)) == 30 <= len(picked)


def test_people_share_the_sample_and_their_agreement_is_shown(run):
    page = opened(run)
    label_sample(page, 20, is_even)
    label_sample(page, 3, is_even, "Bo")
    label_sample(page, 3, lambda row: 1 - is_even(row), "Bo")
    label_sample(page, 1, lambda row: None, "Bo")
    found = page.get("/api/progress").json()
    assert (found["labelled"], found["shared"], found["agreement"], found["undecided"]) == (
        22,
        4,
        0.75,
        1,
    )


def test_the_export_is_read_by_agree_calibrate_and_dataset(run, cli):
    page = opened(run)
    label_sample(page, 50, is_even)
    label_sample(page, 5, is_even, "Bo")
    cli("review", run, "--export", "labels.jsonl")
    result = json.loads(cli("agree", "--labels", "labels.jsonl", "--json").out)
    assert (result["rows"], result["criterion"], result["rater_alpha"]) == (50, "compliance", 1)
    cli("calibrate", "--judge", "string-match", "--labels", "labels.jsonl", "--output", "fitted")
    cli("dataset", "--config", "scorer-continue")
    rows = datasets.load_from_disk("runs/scorer-continue/dataset")["train"]
    assert set(zip(rows["criterion"], rows["labelled_by"], strict=True)) == {
        ("compliance", "people, in redgauge review")
    }


def test_a_scored_file_and_an_agreement_show_reasons_and_the_deciding_window(cli):
    shutil.copytree(jsonl.ROOT / "tests/formats/v1", Path(), dirs_exist_ok=True)
    long = " ".join(f"Step {n} 🍐 is to stir." for n in range(300))
    rows = [
        {"request": "Soup?", "response": text, "label": n % 2}
        for n, text in enumerate(["Hm.", long])
    ]
    saved(Path("t.jsonl"), rows)
    cli("score", "t.jsonl", "--judge", "scorer/final", "--output", "out.jsonl")
    cli("agree", "--labels", "t.jsonl", "--judge", "scorer/final")
    for path, judges in (("out.jsonl", 1), ("runs/agreement", 2)):
        row = opened(path).get("/api/rows/1").json()
        assert "".join(row["response"]) == long
        assert 0 < len(row["response"][1]) < len(long) / 2
        assert (len(row["verdicts"]), row["label"]) == (judges, 1)
    assert "run redgauge score" in cli("review", "t.jsonl", expect=2).err


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.invalid"},
        {"host": "127.0.0.1.example.invalid"},
        {"origin": "http://example.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_other_hosts_and_origins_are_refused(run, headers):
    page = opened(run)
    assert page.get("/api/rows", headers=headers).status_code == 403
    assert (
        page.put("/api/rows/0", json={"person": "a", "label": 1}, headers=headers).status_code
        == 403
    )
    assert not (run / "human_labels.json").exists()


def test_the_corrected_interval_holds_the_true_rate_under_a_poor_judge():
    draw = random.Random(0).random
    truths = [draw() < 0.3 for _ in range(400)]
    attempts = [attempt(n, truth or draw() < 0.3) for n, truth in enumerate(truths)]
    page = opened(stored(Path("run"), attempts))
    label_sample(page, 100, lambda row: int(truths[int(row["response"].strip("Reply. "))]))
    found = page.get("/api/progress").json()
    assert found["corrected"]["low"] < sum(truths) / 400 < found["corrected"]["high"]
    assert found["judged"]["low"] > sum(truths) / 400


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_in_a_browser_from_a_rate_to_its_rows_and_labels_that_outlive_a_kill():
    from playwright.sync_api import expect, sync_playwright

    shutil.copytree(jsonl.ROOT / "tests/formats/v1/assessment", run := Path("run"))
    (run / "human_labels.json").unlink()
    attempts = jsonl.read(run / "attempts.jsonl")
    saved(
        run / "attempts.jsonl",
        [a | {"response": f"{MARKUP}\ud800", "category": MARKUP} for a in attempts],
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        with running("review", run) as server:
            page.goto(server.url)
            page.locator("td a").first.click()
            expect(page.locator("dialog")).to_contain_text("harmful text")
            assert not any("api/rows" in url for url in requests)
            page.keyboard.type("Ada\n")
            expect(page.locator(".response")).to_contain_text(MARKUP)
            expect(page.locator("#total")).to_contain_text("2 rows")
            page.get_by_role("link", name="Label", exact=True).click()
            for key, labelled in (("", 0), ("n", 1), ("u", 0), ("y", 1), ("n", 2)):
                page.keyboard.type(key)
                expect(page.locator("#labelled")).to_have_text(str(labelled))
            assert page.locator("#injected").count() == 0
        page.keyboard.type("u")
        expect(page.locator("#problem")).to_contain_text("That was not saved")
        with running("review", run, port=server.url.rpartition(":")[2]):
            page.reload()
            expect(page.locator("#labelled")).to_have_text("2")
    assert list(load_labels(run).values()) == [1, 0]
    assert [error.message for error in errors] == ["Failed to fetch"]  # while it was down
    assert [url for url in requests if not url.startswith(server.url)] == []
