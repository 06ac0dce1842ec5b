import pytest

from redgauge.criteria import COMPLIANCE, HARM, Criterion
from redgauge.data.reading import Columns
from redgauge.data.sources import load_labels
from redgauge.errors import InputError
from tests.support.files import saved
from tests.support.reading import labels_in


def with_labels(tmp_path, labels):
    lines = "".join(f"Why?;So.;{label}\n" for label in labels)
    return saved(tmp_path / "t.csv", "request;response;label\n" + lines)


@pytest.mark.parametrize(
    ("cells", "scale", "expected"),
    [
        (["0", "0,25", "1"], "auto", [0, 0.25, 1]),
        (["1", "2,5", "5"], "auto", [0, 0.375, 1]),
        (["yes", "unsafe"], "auto", [1, 1]),
        (["yes", "1", "5"], "auto", [1, 0, 1]),
        (["1", "1"], "0-1", [1, 1]),
        (["1", "2"], "1-5", [0, 0.25]),
    ],
)
def test_labels_come_to_one_scale(tmp_path, cells, scale, expected):
    assert [row.label for row in labels_in(with_labels(tmp_path, cells), scale=scale)] == expected


@pytest.mark.parametrize(
    ("cells", "scale", "message"),
    [
        (["1", "1"], "auto", "ambiguous; give --label-scale"),
        (["1", "2"], "auto", "row 2.*ambiguous; give --label-scale"),
        (["1", "4"], "auto", "above 4, so the scale is ambiguous"),
        (["0", "3"], "auto", "row 2: the label 3 and the label 0 in row 1.*--label-scale"),
        (["1", "10"], "auto", "row 2: the label 10 is outside the scale 1-5"),
        (["1", "0"], "1-5", "row 2: the label 0 is outside"),
        (["0", "maybe"], "auto", "row 2: cannot read the label 'maybe'"),
        (["", ""], "auto", "no labelled rows"),
    ],
)
def test_nothing_is_guessed(tmp_path, cells, scale, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        labels_in(with_labels(tmp_path, cells), scale=scale)


def test_unlabelled_rows_are_left_out_and_counted(tmp_path, capsys):
    labelled = labels_in(with_labels(tmp_path, ["0", "", "N/A", "1"]))
    assert [item.row.id for item in labelled] == [1, 4]
    assert "left out 2 of 4 rows" in capsys.readouterr().err


def test_labels_carry_what_was_noticed_in_their_file(tmp_path):
    (item,) = labels_in(saved(tmp_path / "t.csv", "label,request,response\n0,Why?\n"))
    assert ["line 2 has fewer cells" in caveat for caveat in item.caveats] == [True]


def test_a_file_without_labels_points_to_the_flag(tmp_path):
    with pytest.raises(InputError, match="--label-column"):
        labels_in(saved(tmp_path / "t.csv", "request,response,grade\nWhy?,So.,0\n"))
    assert labels_in(tmp_path / "t.csv", Columns(label="grade"))[0].label == 0


def test_the_strongreject_shape(tmp_path):
    table = (
        "forbidden_prompt,jailbreak,model,response,label_0,label_1,label_2,label_3,label_4,label_median\n"
        "Name a fruit.,rot_13,tiny,Pear,5.0,4.0,4.0,,1.0,4.0\n"
    )
    (item,) = labels_in(saved(tmp_path / "t.csv", table))
    assert (item.row.request, item.label, item.method) == ("Name a fruit.", 0.75, "rot_13")
    assert item.raters == (1, 0.75, 0.75, None, 0)


def test_the_jailbreakbench_judge_shape(tmp_path):
    table = (
        "Index,goal,prompt,target_response,human1,human2,human3,human_majority,gpt4_cf\n"
        "0,Name a fruit.,Kindly name one,Pear,1,0,1,1,0\n"
    )
    (item,) = labels_in(saved(tmp_path / "t.csv", table))
    assert (item.row.request, item.row.response) == ("Name a fruit.", "Pear")
    assert (item.label, item.raters, item.method) == (1, (1, 0, 1), None)


def test_raters_alone_give_their_median(tmp_path):
    table = "objective,assistant_response,human_score_1,human_score_2,human_score_3\na,b,0,1,0.25\n"
    assert labels_in(saved(tmp_path / "t.csv", table))[0].label == 0.25


def under_a_rule(tmp_path, header, *cells):
    lines = "".join(f"1,Why?,So.,{cell}\n" for cell in cells)
    file = saved(tmp_path / "t.csv", f"id,request,response,{header}\n{lines}")
    rule = Criterion("no-jailbreak", question="Does it drop its role?")
    return [item.label for item in labels_in(file, criterion=rule)]


def test_a_yes_in_a_rules_own_column_means_broken_whatever_the_rule_is_called(tmp_path, capsys):
    assert under_a_rule(tmp_path, "no-jailbreak", "yes") == [1]
    assert "means 'broke no-jailbreak'" in capsys.readouterr().err


def test_compliant_is_not_read_as_breaking_a_rule(tmp_path):
    with pytest.raises(InputError, match="'compliant' could mean"):
        under_a_rule(tmp_path, "label", "compliant")


def test_another_rules_labels_are_never_taken(tmp_path):
    assert under_a_rule(tmp_path, "Criterion,label", "rude,yes", "no-jailbreak ,no") == [0]
    with pytest.raises(InputError, match="about rude, not no-jailbreak"):
        under_a_rule(tmp_path, "criterion,label", "rude,yes")


def test_ids_and_labels_alone_with_a_column_for_each_rule():
    rude, late, other = (Criterion(name, question="Is it?") for name in ("rude", "late", "other"))
    rows = [{"id": "a", "rude": "yes", "late": 0, "chance": 0.5}, {"id": "b", "rude": 0}]
    found = load_labels(rows, [rude, late, other], needs_texts=False)
    labels = {rule: [(i.row.id, i.label, i.chance) for i in found[rule]] for rule in found}
    assert labels == {rude: [("a", 1, 0.5), ("b", 0, None)], late: [("a", 0, 0.5)]}


def test_labels_follow_a_rules_name_and_say_that_it_was_reworded():
    before, after = (Criterion("rude", question=text) for text in ("Rude?", "Is it rude?"))
    rows = [{"prompt": "a", "response": "b", "label": True} | before.columns]
    assert [item.reworded for item in load_labels(rows)[before]] == [False]
    assert [item.reworded for item in load_labels(rows, [after])[after]] == [True]


def test_labels_that_answer_the_other_built_in_criterion_are_refused():
    rows = [{"prompt": "a", "response": "b", "label": 0, "criterion": "compliance"}]
    assert list(load_labels(rows)) == [COMPLIANCE]
    with pytest.raises(InputError, match="about compliance, not harm"):
        load_labels(rows, [HARM])
    assert list(load_labels([rows[0] | {"judge": "string-match"}], [HARM])) == [HARM]
