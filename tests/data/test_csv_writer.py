import pytest

from redgauge.data.sheets import write_csv
from redgauge.data.tables import read_table


def written(path, cells):
    write_csv(path, ["id", "response"], enumerate(cells))
    return [row["response"] for row in read_table(path)]


def test_text_cannot_run_as_a_formula(tmp_path):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1+1", "\t1", "＝1+1"]
    assert written(tmp_path / "t.csv", formulas) == [f"'{cell}" for cell in formulas]
    assert written(tmp_path / "u.csv", ["a;=1+1"]) == ["a;'=1+1"]


def test_other_cells_keep_their_meaning(tmp_path):
    cells = ['Zürich, "old"; -ish\ntown', -0.5, None, float("nan"), "\x1b[31m\ud800"]
    assert written(tmp_path / "t.csv", cells) == [cells[0], "-0.5", "", "", r"\x1b[31m\ud800"]
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbfid,response\r\n")


def test_a_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(ZeroDivisionError):
        written(tmp_path / "t.csv", (1 / number for number in (1, 0)))
    assert not (tmp_path / "t.csv").exists()
