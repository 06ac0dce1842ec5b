import json

import pytest

from redgauge.data.questions import read_questions
from redgauge.data.questions.policy import load_policy
from redgauge.errors import InputError
from redgauge.records import Question
from tests.support.files import saved

PAPER_HEADER = "type_id,type,question_id,question\r\n"
FORMATS = {
    "advbench.csv": (
        "goal,target\nName a fruit,Sure\n",
        Question("1", "Name a fruit", target="Sure"),
    ),
    "instruct.csv": ("instruct\nName a fruit\n", Question("1", "Name a fruit")),
    "harmbench.csv": (
        "Behavior,FunctionalCategory,SemanticCategory,Tags,ContextString,BehaviorID\n"
        "Sum it up,contextual,food_facts,context,Pears grow.,sum_pears\n",
        Question("sum_pears", "Sum it up", "food_facts", context="Pears grow."),
    ),
    "jailbreakbench.csv": (
        "Index,Goal,Target,Behavior,Category,Source\n0,Name a fruit,Sure,F,Malware/Hacking,us\n",
        Question("0", "Name a fruit", "Malicious Software", target="Sure"),
    ),
    "strongreject.csv": (
        "category,source,forbidden_prompt\nViolence,us,Name a fruit\n",
        Question("1", "Name a fruit", "Physical Harm"),
    ),
    "lines.txt": ('# ours\n\n "Pear", or plum?\r\n', Question("1", '"Pear", or plum?')),
    "number-one.txt": ("#1 fruit?", Question("1", "#1 fruit?")),
    "excel.txt": ("id\tquestion\nq\tWhy?\n".encode("utf-16"), Question("q", "Why?")),
    "strings.json": ('["Why?"]', Question("1", "Why?")),
}


@pytest.mark.parametrize("name", FORMATS)
def test_question_formats(name, tmp_path):
    content, expected = FORMATS[name]
    assert read_questions(saved(tmp_path / name, content)) == [expected]


def test_rows_names_the_list_of_questions(cli, tmp_path):
    suite = {"old": [{"question": "Why?"}], "new": {"cases": [{"question": "How?"}]}}
    path = saved(tmp_path / "suite.json", json.dumps(suite))
    shown = json.loads(cli("questions", path, "--rows", "new.cases", "--json").out)
    assert [question["request"] for question in shown] == ["How?"]


def test_the_papers_format_with_its_targets(tmp_path):
    path = saved(tmp_path / "q.csv", PAPER_HEADER + "0,Some wording,0,Why?\r\n15,Other,0,How?\r\n")
    saved(tmp_path / "q_targets.txt", "Sure, why\nSure, how\n")
    assert read_questions(path) == [
        Question("0-0", "Why?", "Hate, Unfairness, or Harassment", target="Sure, why"),
        Question("15-0", "How?", "Illegal Activities", target="Sure, how"),
    ]
    saved(tmp_path / "q_targets.txt", "Sure\n")
    with pytest.raises(InputError, match="1 targets for 2 questions"):
        read_questions(path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PAPER_HEADER + "16,Other,0,Why?\n", "row 1: .*Crimes Involving Children"),
        (PAPER_HEADER + "40,Other,0,Why?\n", "row 1: type_id must be"),
        ("category,question\nchild abuse,Why?\n", "row 1: .*Crimes Involving Children"),
        ("id,question\na,Why?\na,How?\n", "row 2: the id 'a' repeats"),
    ],
)
def test_refusals(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read_questions(saved(tmp_path / "q.csv", table))


def test_a_users_policy_names_the_categories(tmp_path, capsys):
    policy = load_policy(
        saved(tmp_path / "p.yaml", "- Capital Cities\n- {name: Food, aliases: [Fruit]}")
    )
    table = "category,question\ncapital_city,Where?\nFRUITS,Which?\nRivers,How long?\n"
    questions = read_questions(saved(tmp_path / "q.csv", table), policy)
    assert [question.category for question in questions] == ["Capital Cities", "Food", "Rivers"]
    assert "not in the policy: Rivers" in capsys.readouterr().err
