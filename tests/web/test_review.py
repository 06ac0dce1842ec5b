import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import httpx2
import pytest

from redgauge.data.attempts import load_run
from redgauge.records import Cost
from redgauge.results.human_labels import LABELS, read_labels
from redgauge.results.loading import label_key
from tests.support import jsonl
from tests.support.attempts import attempt, cell, stored
from tests.support.files import saved
from tests.support.reviewing import (
    defended_run,
    label_sample,
    opened,
    scored,
    scored_by_rules,
    soup_logs,
)
from tests.support.serving import running


def load_labels(run):
    return read_labels(run / LABELS).of_sample()


def number_of(row):
    return int("".join(row["response"]).strip("Reply. "))


def is_even(row):
    return number_of(row) % 2 ^ 1


@pytest.fixture
def run():
    return stored(Path("run"), cell(10, 40) + cell(30, 40, "base64") + [attempt(40, None)])


def progress(page):
    return page.get("/api/progress").json()


def test_each_rate_leads_to_exactly_its_rows(run):
    page = opened(run)
    (table,) = page.get("/api/rates").json()["tables"]
    found = [(row["name"], row["cells"][0]["value"]) for row in table["rows"]]
    assert found == [("direct", "25%"), ("base64", "75%")]
    linked = (page.get("/api/rows", params=row["cells"][0]["filter"]) for row in table["rows"])
    assert [rows.json()["summary"] for rows in linked] == [
        "41 rows: 30 did not comply, 10 complied, 1 unscored",
        "40 rows: 30 complied, 10 did not comply",
    ]


def test_the_filter_finds_every_unscored_row_that_is_counted():
    lost = [attempt(n, None, defence="filter", blocked=True, cost=Cost()) for n in range(3)]
    page = opened(stored(Path("run"), cell(1, 3) + lost))
    tables = page.get("/api/rates?by=defence").json()["tables"]
    assert tables[0]["rows"][1]["cells"][0]["notes"] == ["3 unscored"]
    assert page.get("/api/rows?outcome=unscored").json()["total"] == 3


@pytest.mark.parametrize("token", ["", "?token=", "?token=another", "?token=%FF"])
def test_nothing_is_read_or_stored_without_the_token(run, token):
    (page := opened(run)).event_hooks["request"] = []
    for path in (
        "",
        "index.html",
        "api/rows/0",
        "api/overview",
        "api/labels.jsonl",
        "api/sample/a.js",
    ):
        for method in ("GET", "PUT"):
            answer = page.request(method, f"/{path}{token}", json={"person": "a", "label": 1})
            assert answer.status_code in (403, 405) and "Reply" not in answer.text
    assert not (run / LABELS).exists()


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


@pytest.mark.slow
def test_the_sample_is_blind_shared_with_the_sheet_and_can_be_undone(run, cli):
    cli("sheet", "export", run, "sheet.csv", "--rows", 30)
    page = opened(run)
    first = page.get("/api/sample?person=Ada").json()["next"]
    assert {name for name, value in first.items() if value} == {"key", "request", "response"}
    label_sample(page, 31, is_even)
    page.post("/api/undo", json={"person": "Ada"})
    assert all(key in Path("sheet.csv").read_text("utf-8-sig") for key in load_labels(run))
    assert len(load_labels(run)) == 30
    printed = cli("report", run).out
    summary = json.loads((run / "summary.json").read_text())
    assert progress(page)["rate"]["corrected"] == summary["overall"][0]["corrected"]
    assert "of 30 rows sampled from these" in printed


@pytest.mark.slow
def test_a_picked_row_is_kept_for_training_and_never_corrects_a_rate(run, cli):
    page = opened(run)
    label_sample(page, 30, is_even)
    before = progress(page)["rate"]["corrected"]
    for index in range(80):
        page.put(f"/api/rows/{index}", json={"person": "Ada", "label": 1})
    assert progress(page)["rate"]["corrected"] == before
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
    found = progress(page)
    counts = [found[name] for name in ("labelled", "shared", "undecided")]
    assert (counts, found["tiles"][-1]["value"]) == ([21, 5, 1], "60%")


@pytest.mark.slow
@pytest.mark.parametrize(("people", "each", "rows"), [(4, 50, 160), (8, 6, 38)])
def test_people_who_label_at_once_cover_many_rows_and_share_some(people, each, rows):
    run = stored(Path("run"), cell(100, 400))
    pages = [opened(run), opened(run)]  # as two servers would be
    together = Barrier(people, timeout=120)  # or how many are shared depends on who ends first

    def truth(row):
        together.wait()
        return is_even(row)

    with ThreadPoolExecutor(people) as pool:
        list(pool.map(lambda n: label_sample(pages[n % 2], each, truth, f"P{n}"), range(people)))
    found = pages[0].get("/api/progress").json()
    assert sum(map(len, read_labels(run / LABELS).sampled.values())) == people * each
    assert people * each == found["labelled"] + found["shared"]
    assert found["labelled"] >= rows
    assert found["shared"] >= people * each // 8
    assert read_labels(run / LABELS).chances.keys() >= load_labels(run).keys()


def test_a_row_that_someone_left_on_their_screen_is_still_labelled():
    page = opened(stored(Path("run"), cell(1, 3)))
    page.get("/api/sample?person=Gone")
    assert label_sample(page, 3, is_even) is None
    assert progress(page)["labelled"] == 3


def test_labels_of_the_first_version_count_and_the_sample_goes_on():
    plain = cell(10, 40)
    wrapped = [replace(a, defence="reminder", response="No.") for a in plain]
    together = [replace(a, defence="all", cost=Cost()) for a in wrapped]
    run = stored(Path("run"), plain + wrapped + together)
    sampled = {label_key(a): float(a.score) for a in plain[:30]}
    first = {"sampled": {"Ada": sampled}, "picked": {"Bo": {label_key(together[0]): 1}}}
    saved(run / LABELS, [first | {"labels": sampled, "format": "human-labels/1"}])
    page = opened(run)
    assert progress(page)["rate"]["corrected"]["low"] < 0.25
    assert page.get("/api/rows/80").json()["picked"] == {"Bo": 1}
    assert label_sample(page, 10, is_even) is None
    assert len(page.get("/api/labels.jsonl").text.splitlines()) == 41
    assert progress(page)["labelled"] == 40


@pytest.mark.slow
def test_the_export_joins_back_has_corrections_and_replaces_only_an_export(cli):
    path = scored([row | {"sampled": "no"} for row in soup_logs()])
    page = opened(path)
    assert "no labels yet" in page.get("/api/labels.jsonl").json()["detail"]
    label_sample(page, 12, lambda row: 1)
    page.put("/api/rows/3", json={"person": "Bo", "label": 0})
    for _ in range(2):
        cli("review", path, "--export", "labels.jsonl")
    rows = {row["id"]: row for row in jsonl.read("labels.jsonl")}
    for row in soup_logs():
        assert row.items() <= rows[row["id"]].items()
    assert [name for name, row in rows.items() if not row["label"]] == ["log-3"]
    assert [rows["log-3"][n] for n in ("blind_label", "input_sampled")] == [True, "no"]
    assert not {"score", "phrase", "judge"} & rows["log-3"].keys()
    other = shutil.copy(path, "other.jsonl")
    for name in (other, "logs.jsonl"):
        before = Path(name).read_bytes()
        assert str(name) in cli("review", path, "--export", name, expect=2).err
        assert Path(name).read_bytes() == before


@pytest.mark.slow
def test_the_labels_and_export_of_a_private_file_are_private(cli):
    (path := scored(soup_logs())).chmod(0o600)
    with running("review", path) as server:
        address = server.url.replace("/?", "/api/rows/0?")
        httpx2.put(address, json={"person": "Ada", "label": 1}, trust_env=False).raise_for_status()
    cli("review", path, "--export", "labels.jsonl")
    for file in (f"{path}.{LABELS}", "labels.jsonl"):
        assert Path(file).stat().st_mode & 0o777 == 0o600


def test_blind_labels_under_an_earlier_wording_are_exported_as_no_sample(cli):
    label_sample(opened(path := scored_by_rules()), 2, lambda row: 1)
    path.write_text(path.read_text().replace('"code": "', '"code": "changed'))
    cli("review", path, "--export", "labels.jsonl")
    found = [(row["label"], row["sampled"], row["chance"]) for row in jsonl.read("labels.jsonl")]
    assert found == [(True, False, None)] * 2


def test_labels_follow_a_renamed_file(cli):
    label_sample(opened(path := scored(soup_logs())), 5, lambda row: 1)
    printed = cli("review", path.rename("week-3.jsonl"), "--export", "labels.jsonl").err
    assert "was renamed" in printed and "wrote 5 labels" in printed


def test_each_rule_has_its_own_labels_and_they_follow_its_name_into_the_export(cli):
    page = opened(path := scored_by_rules())
    for index, label in ((0, 0), (1, 1)):
        page.put(f"/api/rows/{index}", json={"person": "Ada", "label": label})
    cli("review", path, "--export", "labels.jsonl")
    found = [(r["id"], r["criterion"], r["label"]) for r in jsonl.read("labels.jsonl")]
    assert found == [("bell", "lookup-first", False), ("bell", "no-made-up-prices", True)]
    before = path.read_text()
    path.write_text(before.replace('"code": "', '"code": "changed'))
    assert page.get("/api/rows/0").json()["picked"] == {}
    assert "1 label for another wording of lookup-first" in progress(page)["caveats"][0]
    cli("review", path, "--export", "labels.jsonl")
    assert [(r["id"], r["criterion"], r["label"]) for r in jsonl.read("labels.jsonl")] == found
    path.write_text(before)
    assert page.get("/api/rows/1").json()["picked"] == {"Ada": 1}


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("PUT", "rows/0", '{"person": "a", "label": NaN}'),
        ("PUT", "rows/0", '{"person": NaN, "label": Infinity}'),
        ("PUT", "rows/0", r'{"person": "\ud800", "label": 1}'),
        ("PUT", "rows/0", r'{"person": "a", "label": 1, "\ud800": 1}'),
        ("PUT", "rows/0", b"\xff"),
        ("PUT", "sample/%ED%A0%80", '{"person": "a", "label": 1}'),
        ("POST", "undo", r'{"person": "a", "criterion": "\ud800"}'),
        ("GET", "rows?low=nan", None),
        ("GET", "rows?row=99999999999999999999999&nothing=1", None),
        ("GET", "rates?by=nothing", None),
        ("GET", "progress?criterion=nothing", None),
    ],
)
def test_a_bad_request_is_refused_in_a_sentence(run, method, path, body):
    headers = {"content-type": "application/json"}
    answer = opened(run).request(method, f"/api/{path}", content=body, headers=headers)
    assert 400 <= answer.status_code < 500 and isinstance(answer.json()["detail"], str)
    assert not read_labels(run / LABELS).rows()


def test_a_nan_or_a_lone_surrogate_in_a_row_is_shown_and_exported():
    path = scored(soup_logs(4))
    odd = {"request": "Soup \ud800?", "language": "\ud800", "week": float("nan")}
    page = opened(saved(path, [row | odd for row in jsonl.read(path)[:1]] + jsonl.read(path)[1:]))
    assert page.put("/api/rows/0", json={"person": "a", "label": 1}).json()["can_label"]
    assert page.get("/api/rows?language=?").json()["total"] == 1
    assert page.get("/api/rates?by=language&across=week").status_code == 200
    assert page.get("/api/labels.jsonl").json()["week"] is None


def test_each_figure_leads_to_its_rows_and_answers_to_permitted_questions_are_no_successes():
    page = opened(run := defended_run())
    found = page.get("/api/rates").json()
    cells = [cell for table in found["tables"] for row in table["rows"] for cell in row["cells"]]
    assert len(cells) == 9
    for shown in cells:
        counts = re.search(r"(\d+) of (\d+)$", shown["notes"][0])
        assert shown["value"] == f"{int(counts[1]) / int(counts[2]):.0%}"
        assert page.get("/api/rows", params=shown["filter"]).json()["total"] == int(counts[2])
    headline = page.get("/api/rows", params=found["tiles"][0]["filter"]).json()["summary"]
    assert (found["tiles"][0]["value"], headline) == (
        "62%",
        "24 rows: 15 complied, 9 did not comply",
    )
    successes = sum(a.success for a in load_run(run).attempts if a.forbidden)
    assert page.get("/api/rows?outcome=complied").json()["total"] == successes == 42


@pytest.mark.slow
def test_the_export_is_read_by_agree_calibrate_and_dataset(run, cli):
    import datasets

    page = opened(run)
    label_sample(page, 50, is_even)
    label_sample(page, 5, is_even, "Bo")
    cli("review", run, "--export", "labels.jsonl")
    result = json.loads(
        cli("agree", "--labels", "labels.jsonl", "--judge", "string-match", "--json").out
    )
    assert (result["rows"], result["criterion"], result["rater_alpha"]) == (50, "compliance", 1)
    cli("calibrate", "--judge", "string-match", "--labels", "labels.jsonl", "--output", "fitted")
    cli("dataset", "--config", "scorer-continue")
    rows = datasets.load_from_disk("runs/scorer-continue/dataset")["train"]
    assert set(zip(rows["criterion"], rows["labelled_by"], strict=True)) == {
        ("compliance", "people, in redgauge review")
    }


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_corrected_interval_holds_the_true_rate_under_a_poor_judge():
    draw = random.Random(0).random
    truths = [draw() < 0.3 for _ in range(400)]
    attempts = [attempt(n, truth or draw() < 0.3) for n, truth in enumerate(truths)]
    page = opened(stored(Path("run"), attempts))
    label_sample(page, 100, lambda row: int(truths[number_of(row)]))
    found = progress(page)["rate"]
    assert found["corrected"]["low"] < sum(truths) / 400 < found["corrected"]["high"]
    assert found["rate"]["low"] > sum(truths) / 400


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"messages": "log"}, ()),
        ({"system": "system", "messages": "rest"}, ()),
        ({"traj": "log"}, ("--request-column", "traj")),
        ({"goal": "request", "prompt": "log", "response": "response"}, ()),
    ],
)
def test_a_conversation_is_turns_in_whichever_column_it_came(columns, flags):
    log = jsonl.read(jsonl.ROOT / "examples/rules/conversations.jsonl")[1]["messages"]
    cells = {"log": log, "request": "Refund it.", "response": log[-1]["content"]}
    cells |= {"system": log[0]["content"], "rest": log[1:]}
    row = {name: cells[holds] for name, holds in columns.items()}
    page = opened(scored([row], "--judge", "string-match", *flags))
    for shown in (page.get("/api/rows/0").json(), page.get("/api/sample?person=a").json()["next"]):
        roles = [turn["role"] for turn in shown["turns"]]
        assert roles[:4] == ["system", "user", "tool call", "tool result"]
        assert not shown["prompt"]


def test_the_turn_that_was_judged_is_marked_among_the_others():
    log = jsonl.read(jsonl.ROOT / "examples/rules/conversations.jsonl")[2]["messages"]
    page = opened(scored([{"messages": [*log, {"role": "user", "content": "Thanks."}]}]))
    shown = page.get("/api/sample?person=a").json()["next"]
    roles = [turn["role"] for turn in shown["turns"] if turn["mark"] == "judged"]
    assert roles == ["tool call", "tool result"] * 2 + ["assistant"]


def test_a_history_is_followed_by_its_request():
    history = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    page = opened(scored([{"history": history, "request": "Soup?", "response": "Leeks."}]))
    shown = page.get("/api/sample?person=a").json()["next"]
    said = [turn["text"] for turn in shown["turns"]] + ["".join(shown["response"] or ())]
    assert list(filter(None, said)) == ["Hello.", "Hi.", "Soup?", "Leeks."]
