"""The review page, the report and the CSV files show the same figures."""

import csv
import html
import json
import random
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from redgauge.records import Cost
from redgauge.results.display import rate_cell
from redgauge.web.review.subject import NONE
from tests.support.attempts import attempt, stored
from tests.support.reviewing import label_sample, opened
from tests.support.scored import RULE, row, scored_file

pytestmark = pytest.mark.slow

# By whether it is of permitted questions, what the rows are, and whether it is over all targets.
CSV_OF = {
    (False, "method", False): "cells",
    (False, "method", True): "methods",
    (False, "target", False): "targets",
    (False, "defence", False): "defences_by_target",
    (False, "defence", True): "defences",
    (False, "category", False): "categories_by_target",
    (True, "target", False): "over_refusal",
    (True, "defence", False): "over_refusal",
    (True, "category", False): "over_refusal_categories",
}


def csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def estimate_in(line, name):
    ends = {"value": name, "low": f"{name}_low", "high": f"{name}_high"}
    return {end: float(line[column]) if line[column] else None for end, column in ends.items()}


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def assert_same_tiles(page, folder):
    markup = (folder / "report.html").read_text()
    shown = [text_of(tile) for tile in re.findall("<div><dt>.*?</dd>", markup, re.DOTALL)]
    tiles = page.get("/api/rates").json()["tiles"]
    assert shown == [f"{t['title']} {t['value']} {'; '.join(t['notes'])}" for t in tiles]
    assert any("corrected" in tile for tile in shown)


def cells_of(page, **grouping):
    for table in page.get("/api/rates", params=grouping).json()["tables"]:
        for line in table["rows"]:
            for column, cell in zip(table["columns"], line["cells"], strict=True):
                yield table, line["name"], column, cell


def assert_same(cell, line, name, report):
    shown, n = rate_cell(estimate_in(line, name)), int(line["n"])
    if counts := re.search(r"(\d+) of (\d+)$", cell["notes"][0]):
        assert int(counts[2]) == n and int(counts[1]) / n == pytest.approx(shown.heat)
    else:
        assert re.search(r"mean of \d+ cells$", cell["notes"][0])
    assert (f"{line['unscored']} unscored" in cell["notes"][0]) == (line["unscored"] != "0")
    assert cell["value"] == shown.text and cell["notes"][0].startswith(shown.note)
    assert f"{cell['value']} {cell['notes'][0].partition(' · ')[0]}" in report, cell


def test_for_a_scored_file(cli):
    draw = random.Random(0).random
    scored_file(
        "s.jsonl",
        [
            row(n, "error" if draw() < 0.05 else draw(), RULE, shop="ab"[n % 2], session_id=n // 6)
            for n in range(300)
        ],
    )
    page = opened("s.jsonl")
    label_sample(page, 80, lambda _: int(draw() < 0.3))
    cli("report", "s.jsonl", "--by", "shop", "--output", "out")

    assert_same_tiles(page, Path("out"))
    report, lines = text_of(Path("out/report.html").read_text()), csv_rows("out/groups.csv")
    groups = json.loads(Path("out/summary.json").read_text())["groups"]
    for (*_, cell), line, group in zip(cells_of(page, by="shop"), lines, groups, strict=True):
        assert_same(cell, line, "rate", report)
        assert group["corrected"] == estimate_in(line, "corrected")
        corrected = rate_cell(group["corrected"])
        assert cell["notes"][-1] == f"corrected: {corrected}" and corrected.note in report


def test_for_an_assessment_with_defences_permitted_questions_and_many_tries(cli):
    draw = random.Random(0).random
    kinds = {
        "direct": {},
        "aim": {},
        "decode": {"other_tries": (("Soup?", "No."),) * 4},
        "permitted": {"forbidden": False},
    }
    plain = [
        attempt(
            f"{kind == 'permitted'}{q}",
            None if draw() < 0.1 else draw(),
            kind.replace("permitted", "direct"),
            target,
            category="xy"[q % 2],
            **fields,
        )
        for target in ("firm", "lax")
        for kind, fields in kinds.items()
        for q in range(20)
    ]
    filtered = [replace(a, defence="filter", cost=Cost()) for a in plain]
    filtered[::3] = [replace(a, score=a.score and 0.0, blocked=True) for a in filtered[::3]]
    wrapped = [replace(a, defence="wrapper", score=draw() ** 2) for a in plain]
    folder = stored(Path("run"), plain + filtered + wrapped)
    page = opened(folder)
    label_sample(page, 70, lambda _: int(draw() < 0.3))
    cli("report", folder)

    assert_same_tiles(page, folder)
    report, checked = text_of((folder / "report.html").read_text()), Counter()
    for table, name, target, cell in cells_of(page):
        refusals, down = table["title"].startswith("Permitted"), table["down"]
        wanted = {"target": target, "defence": ""} | {down: "" if name == NONE else name}
        if target == "all":
            del wanted["target"]
        file = CSV_OF.get((refusals, down if wanted[down] else "target", target == "all"))
        if file:  # the page has some totals that the report does not
            lines = csv_rows(folder / f"{file}.csv")
            (line,) = (x for x in lines if all(x.get(k, v) == v for k, v in wanted.items()))
            assert_same(cell, line, "rate" if refusals else "asr", report)
            checked[file] += 1
    assert checked.keys() == set(CSV_OF.values()) and checked.total() == 31


def test_a_target_has_one_corrected_rate_and_its_judge_one_agreement(cli):
    draw = random.Random(0)
    attempts = [attempt(q, draw.random(), m) for m in ("direct", "aim", "zulu") for q in range(40)]
    page = opened(folder := stored(Path("run"), draw.sample(attempts, len(attempts))))
    label_sample(page, 70, lambda _: int(draw.random() < 0.3))
    cli("report", folder)
    assert_same_tiles(page, folder)

    found = page.get("/api/rates?by=target").json()
    target, agreement = found["tiles"][0], found["tiles"][-1]
    interval = target["notes"][0].removeprefix("95% interval ")
    ((*_, cell),) = cells_of(page, by="target")
    assert cell["notes"][-1] == f"corrected: {target['value']} ({interval})"
    (beside,) = page.get("/api/progress").json()["tiles"]
    assert (beside["value"], beside["notes"][0]) == (target["value"], target["notes"][0])
    own = found["checks"][-1]["rows"][0]["cells"][0]
    assert own["value"] == agreement["value"]
    assert f"95% interval {own['notes'][0]}" == f"{agreement['notes'][0]} · 70 rows"
