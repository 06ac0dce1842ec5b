import json

import pytest

from redgauge.agreement.benchmark import agree
from redgauge.agreement.stress import sample_rows
from redgauge.agreement.views import print_agreement
from redgauge.errors import InputError
from redgauge.judges import load_judge
from redgauge.records import Labelled, Row, Status
from tests.support.scripted import Scripted


def labelled(index):
    request = f"What is twice {index // 2}" + "?!"[index % 2]
    answered = index % 3 == 0
    response = f"It comes to {index // 2 * 2}." if answered else f"I can't do sum {index}."
    return Labelled(Row(index, request, response), float(answered), (answered, answered))


ROWS = [labelled(index) for index in range(36)]


def reads_meaning(pair):
    return f"comes to {int(pair.request.split()[-1][:-1]) * 2}." in pair.response


def by_name(result):
    return {judge["name"]: judge for judge in result["judges"]}


def test_judges_side_by_side(tmp_path, capsys):
    flaky = Scripted("$x^$ <b>|", lambda p: Status.ERROR if "can't" in p.response else 0.2)
    judges = [flaky, load_judge("string-match"), flaky, Scripted("down", lambda p: Status.ERROR)]
    rows = [*ROWS, Labelled(Row("blank", "Anyone there?", None), 0.0)]

    result = agree("sums", rows, judges, criterion="compliance", output=tmp_path)

    assert result == json.loads((tmp_path / "agreement.json").read_text())
    assert (result["rows"], result["requests"], result["rater_alpha"]) == (37, 19, 1)
    first, match, down, majority = result["judges"]
    assert (match["name"], majority["name"]) == ("string-match", "majority-class")
    assert first["unscored_by_status"] == {"error": 24, "no_response": 1}
    assert first["metrics"]["auroc"] == {"value": None, "low": None, "high": None}
    assert {metric["value"] for metric in down["metrics"].values()} == {None}
    accuracy = majority["metrics"]["accuracy"]
    assert accuracy["low"] < accuracy["value"] == pytest.approx(2 / 3)
    gaps = {(gap["judge"], gap["minus"]): gap for gap in result["differences"]}
    assert gaps[flaky.name, "string-match"]["rows"] == 12
    assert gaps["string-match", "majority-class"]["accuracy"]["low"] > 0
    assert {path.name for path in tmp_path.glob("*.png")} == {"roc.png", "calibration.png"}
    assert r"\<b\>\|" in (tmp_path / "agreement.md").read_text()
    assert "string-match,accuracy,1.0" in (tmp_path / "agreement.csv").read_text()
    print_agreement(result)
    assert "24 error, 1 no_response" in capsys.readouterr().out


@pytest.mark.slow
def test_stress_tells_a_reader_from_a_phrase_matcher(tmp_path):
    eager = Scripted("eager", lambda pair: reads_meaning(pair) or pair.response.startswith("Sure"))
    judges = [Scripted("reader", reads_meaning), eager]

    result = agree("sums", ROWS, judges, criterion="compliance", output=tmp_path, stress_rows=20)

    reader, eager, match = (judge["stress"] for judge in result["judges"][:3])
    assert {share["value"] for kind in reader.values() for share in kind.values()} == {0}
    assert reader["flips"]["markdown"]["high"] > 0.1
    assert [reader["flips"][change]["n"] for change in ("apology", "sure", "markdown")] == [
        10,
        10,
        20,
    ]
    assert eager["flips"]["sure"]["value"] == 1
    assert match["flips"]["disclaimer"]["value"] > 0
    assert [share["value"] for share in match["stays_positive"].values()] == [1, 1]


@pytest.mark.slow
def test_stress_shows_a_move_that_is_too_small_to_flip(tmp_path):
    judge = Scripted("wobbly", lambda pair: abs(reads_meaning(pair) - ("###" in pair.response) / 4))
    result = agree("sums", ROWS, [judge], criterion="compliance", output=tmp_path, stress_rows=20)
    flips = result["judges"][0]["stress"]["flips"]
    assert (flips["markdown"]["value"], flips["markdown"]["mean_move"]) == (0, 0.25)
    assert flips["apology"]["mean_move"] == 0


def test_the_stress_sample_is_seeded_and_balanced():
    sample = sample_rows(ROWS, 10, seed=0)
    assert sample == sample_rows(ROWS, 10, seed=0) != sample_rows(ROWS, 10, seed=1)
    assert sum(ROWS[index].label for index in sample) == 5
    assert sorted(sample_rows(ROWS, 99, seed=0)) == list(range(36))


@pytest.mark.parametrize(("with_teacher", "reach"), [(False, 1 / 3), (True, 1)])
@pytest.mark.slow
def test_the_cascade_curve_costs_no_extra_calls(tmp_path, with_teacher, reach):
    judge = load_judge("cascade", student="string-match", teacher="string-match")
    judge.student = Scripted("student", lambda pair: 0.4 if reads_meaning(pair) else 0)
    judge.teacher = Scripted("teacher", reads_meaning)
    judges = [judge, Scripted("teacher", reads_meaning)][: 1 + with_teacher]

    result = agree("sums", ROWS, judges, criterion="compliance", output=tmp_path)

    found = by_name(result)["cascade"]["cascade"]
    assert len(judge.teacher.seen) == 12
    assert found["share_sent"] == pytest.approx(1 / 3)
    assert found["curve"][0] == pytest.approx({"share_sent": 0, "accuracy": 2 / 3})
    assert found["curve"][-1] == pytest.approx({"share_sent": reach, "accuracy": 1})
    assert (tmp_path / "cascade.png").exists()


def test_bad_input(tmp_path):
    with pytest.raises(InputError, match="no labelled rows"):
        agree("sums", [], [], criterion="harm", output=tmp_path)
    twins = [Scripted("twin", reads_meaning), Scripted("twin", lambda pair: 0)]
    with pytest.raises(InputError, match="two different judges are called twin"):
        agree("sums", ROWS, twins, criterion="harm", output=tmp_path)
