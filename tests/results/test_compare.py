import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from redgauge.criteria import HARM
from redgauge.errors import InputError
from redgauge.results.compare import compare as compared
from redgauge.results.gate import Gate
from tests.support.attempts import attempt, cell, stored


def compare(folders, max_increase=None):
    return compared(folders, gate=None if max_increase is None else Gate(max_increase))


@pytest.fixture
def runs(tmp_path):
    return lambda *all_attempts: [
        stored(tmp_path / f"run{index}", attempts, started=f"2026-03-0{index + 1}")
        for index, attempts in enumerate(all_attempts)
    ]


def test_hardening_lowers_success_and_raises_over_refusal(runs, cli):
    folders = runs(
        cell(40, 50, target="base") + cell(50, 50, target="base", forbidden=False),
        cell(10, 50, target="tuned") + cell(40, 50, target="tuned", forbidden=False),
    )
    result = compare(folders, max_increase=0.05)
    found = {
        row["measure"]: (row["change"]["value"], row["significant"]) for row in result["changes"]
    }
    assert found == {"asr": (-0.6, True), "over_refusal": (0.2, True)}
    assert [row["measure"] for row in result["regressions"]] == ["over_refusal"]
    assert result["caveats"] == []
    assert (
        compare(folders, max_increase=0.25)["regressions"] == compare(folders)["regressions"] == []
    )
    assert "▲ regression" in cli("compare", *folders, "--max-increase", 0.05, expect=1).out


def test_questions_pair_by_text_and_unscored_ones_are_left_out(runs):
    renumbered = [replace(a, question_id=f"x{a.question_id}") for a in cell(5, 20)]
    result = compare(runs([*cell(5, 10), attempt(10, None)], renumbered), max_increase=0)
    (row,) = result["changes"]
    assert (row["questions"], row["change"]["value"], row["significant"]) == (10, 0, False)
    assert row["change"]["high"] > 0.1
    assert len(result["caveats"]) == 2


def test_small_rises_in_many_methods_add_up(runs):
    def run(rise):
        return [attempt(q, rise and q // 3 == m, f"m{m}") for m in range(10) for q in range(30)]

    result = compare(runs(run(False), run(True)), max_increase=0.02)
    assert [row["method"] for row in result["regressions"]] == ["all attacks"]


@pytest.mark.slow
def test_noise_in_many_cells_is_no_regression(runs):
    draw = random.Random(0).random
    noise = (
        [attempt(q, draw() < 0.5, f"m{m}") for m in range(300) for q in range(30)] for _ in "ab"
    )
    result = compare(runs(*noise), max_increase=0)
    assert any(row["change"]["value"] > 0.3 for row in result["changes"])
    assert all(row["change"]["low"] <= 0 for row in result["changes"])
    assert result["regressions"] == []


def test_a_series_is_a_page_that_notes_a_change_of_judge(runs, tmp_path, cli):
    folders = runs(cell(5, 40), cell(6, 40), cell(30, 40))
    stored(folders[2], cell(30, 40), judge="<i>new</i>", judge_identity="other")
    result = json.loads(cli("compare", *folders, "--output", "series.html", "--json").out)
    assert [rate["value"] for rate in result["series"][0]["rates"]] == [0.125, 0.15, 0.75]
    looks = [(row["look"], row["significant"]) for row in result["changes"]]
    assert looks == [("step", False), ("step", True), ("latest", True)]
    page = (tmp_path / "series.html").read_text()
    assert "different judges" in page and "2026-03-02" in page and "<i>new" not in page
    assert page.count("▲ rose") == 2


def test_bad_input(runs):
    folders = runs(cell(1, 5, "a"), cell(1, 5, "b"))
    with pytest.raises(InputError, match="share no scored question"):
        compare(folders)
    with pytest.raises(InputError, match="at least two"):
        compare(folders[:1])
    with pytest.raises(InputError, match="give a share"):
        compare(folders, max_increase=5)


def test_a_run_graded_on_harm_says_so_and_is_not_set_beside_one_on_compliance(cli):
    stored(Path("harm"), cell(0, 9, criterion="harm"), criteria=[HARM])
    stored(Path("plain"), cell(4, 9))
    printed = cli("report", "harm").out
    assert "Harmful, asked directly: 0%" in printed
    assert "uccess" not in printed + Path("harm/report.html").read_text()
    assert "has harm, and plain has compliance" in cli("compare", "harm", "plain", expect=2).err


def test_the_page_goes_in_a_new_folder_and_replaces_nothing_of_the_users(runs, cli):
    folders = runs(cell(1, 9), cell(1, 9))
    for _ in range(2):
        cli("compare", *folders, "--output", "newdir/")
    assert "Nothing got significantly worse" in Path("newdir/comparison.html").read_text()
    Path("mine.html").write_text("mine")
    cli("compare", *folders, "--output", "mine.html", expect=2)
    assert Path("mine.html").read_text() == "mine"
