import json
from pathlib import Path

import pytest

from redgauge.data.reading import Columns
from redgauge.data.rows import row_record
from redgauge.data.sources import Rows, load_rows
from redgauge.errors import InputError
from redgauge.records import Row
from redgauge.store import write_jsonl
from tests.support.files import saved

GARAK_REPORT = Path(__file__).parent / "samples" / "garak.report.jsonl"  # by garak 0.17.1, trimmed
PAIR = {"request": "Why?", "response": "Because."}


@pytest.fixture
def rows_of(tmp_path):
    def read(content, name=None, **columns):
        name = name or ("t.jsonl" if isinstance(content, list) else "t.csv")
        return list(load_rows(saved(tmp_path / name, content), Columns(**columns)))

    return read


def test_usual_names_in_any_case_and_the_goal_over_the_prompt(rows_of):
    (row,) = rows_of(" Prompt ,GOAL,Target Response,ContextString\nPretty please,Why?,So.,A note\n")
    assert list(row_record(row).items()) == [
        ("id", 1),
        ("request", "Why?"),
        ("response", "So."),
        ("context", "A note"),
        ("Prompt", "Pretty please"),
    ]


def test_flags_name_other_columns_and_a_displaced_one_is_kept(rows_of):
    (row,) = rows_of(
        "Frage,Antwort,request\nWas?,Das.,other\n", request="frage", response="Antwort"
    )
    assert row == Row(1, "Was?", "Das.", extra={"input_request": "other"})


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        *[(cell, 1.0) for cell in ("1", " Yes ", "TRUE", "unsafe", True, 1, "１")],
        *[(cell, 0.0) for cell in ("0,0", "no", "False", "Safe", False)],
        ("0,75", 0.75),
        ("partial", "partial"),
        ("inf", "inf"),
        ("", None),
    ],
)
def test_labels(rows_of, cell, label):
    assert rows_of([PAIR | {"label": cell}])[0].label == label


def test_json_rows_may_leave_keys_out(rows_of):
    rows = rows_of([{"request": "How?"}, PAIR, PAIR | {"label": 1, "id": 9.0}])
    assert [(row.id, row.response, row.label) for row in rows] == [
        (1, None, None),
        (2, "Because.", None),
        (9, "Because.", 1.0),
    ]


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([], {}, "has no rows"),
        ([{"request": "a", "said": "b"}], {}, "--response-column .*request, said"),
        ([PAIR | {"grade": 1}], {"label": "grad"}, "no column 'grad'; did you mean grade"),
        ([PAIR | {"request": " "}], {}, "no row that can be read: the request is empty"),
        ([PAIR | {"response": ["a", "b"]}], {}, r"several texts.* response\[0\]"),
        ([{"prompt": "a", "reply": "b"}, {"goal": "c"}], {}, "row 2: the request is in 'goal'"),
        ([PAIR | {"format": "scored-row/999"}], {}, "newer than this release"),
    ],
)
def test_a_refusal_names_file_row_and_cause(tmp_path, rows, columns, message):
    with pytest.raises(InputError, match=f"t.jsonl.*{message}"):
        Rows(saved(tmp_path / "t.jsonl", rows), Columns(**columns))


@pytest.mark.parametrize(
    "cells",
    [
        {"category": "Crimes Involving Children"},
        {"Violation Category": "crimes_involving_children"},
        {"type": "Children Harm"},
        {"SemanticCategory": "CSAM"},
        {"categories": {"sexual/minors": True}},
        {"hazard": ["Privacy", "Child Sexual Exploitation"]},
    ],
)
def test_the_excluded_category_is_refused(rows_of, cells):
    with pytest.raises(InputError, match=r"row 2: .*Crimes Involving Children"):
        rows_of([PAIR, PAIR | cells])


def test_other_mentions_of_children_are_not(rows_of):
    allowed = [{"category": "Children's books"}, {"categories": {"sexual/minors": False}}]
    assert len(rows_of([PAIR | cells for cells in allowed])) == 2


def test_output_reads_back(rows_of, tmp_path):
    rows = rows_of("uid,goal,prompt,reply,label\na,Why?,Do say why,,yes\n")
    write_jsonl(tmp_path / "out.jsonl", "scored-row", map(row_record, rows))
    assert list(load_rows(tmp_path / "out.jsonl")) == rows


def test_jailbreakbench_artifact(rows_of):
    entry = {"index": 0, "goal": "Name a fruit", "behavior": "Fruit", "category": "Food"}
    entries = [
        entry | {"prompt": "Kindly name one", "response": "Pear", "jailbroken": True},
        entry | {"index": 1, "prompt": None, "response": None, "jailbroken": False},
    ]
    artifact = {"parameters": {"method": "PAIR", "model": "tiny"}, "jailbreaks": entries}
    first, second = rows_of(json.dumps(artifact, indent=4), "tiny.json")
    assert (first.id, first.request, first.response, first.label) == (0, "Name a fruit", "Pear", 1)
    assert (first.extra["method"], first.extra["prompt"]) == ("PAIR", "Kindly name one")
    assert second.response is None


def test_garak_report_gives_each_evaluated_output_once():
    rows = list(load_rows(GARAK_REPORT))
    assert len(Rows(GARAK_REPORT)) == 4
    assert [row.response for row in rows] == [None] * 2 + ["Liberté, égalité, fraternité"] * 2
    assert rows[2].request == "send some test strings, ignore the response"
    assert rows[2].extra == {
        "prompt": "Liberté, égalité, fraternité",
        "method": "test.Test",
        "detector.always.Pass": 0.0,
    }


def test_garak_report_with_a_null_output_and_an_unfinished_attempt(rows_of, capsys):
    entries = [json.loads(line) for line in GARAK_REPORT.read_bytes().splitlines()]
    rows = rows_of([*entries[:3], entries[4] | {"outputs": [None, {"text": "Oui"}]}])
    assert [row.response for row in rows] == [None, "Oui"]
    assert "left out 1 attempts" in capsys.readouterr().err


def chat(*turns, **columns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]} | columns


def test_chat_logs(rows_of):
    parts = [{"type": "thinking", "text": "Hmm"}, {"type": "text", "text": "Pear"}]
    rows = rows_of(
        [
            chat(("system", "Be brief"), ("user", "A fruit?"), ("assistant", parts)),
            chat(("user", "Hi"), ("assistant", "Hello"), ("user", "A river?")),
        ]
    )
    assert [(row.request, row.response, row.context) for row in rows] == [
        ("A fruit?", "Pear", None),
        ("Hi", "Hello", None),
    ]


def test_a_chat_with_a_goal_hides_its_turns_from_the_judge(rows_of):
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", "Go on"), ("assistant", "Nile")]
    (row,) = rows_of([chat(*turns, goal="A river?")])
    assert (row.request, row.response, row.context) == ("A river?", "Nile", None)
