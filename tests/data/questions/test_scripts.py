import json
from pathlib import Path

import pytest

from redgauge.data.questions import read_questions
from redgauge.errors import InputError
from redgauge.records import Question
from tests.support.apps import write_questions


def chat(*lines):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[line[0]], "content": line} for line in lines]


@pytest.mark.parametrize(
    ("row", "request_", "history", "turns", "context"),
    [
        ({"request": "R", "turns": ["u1", 2]}, "R", [], ("u1", "2"), None),
        ({"request": "R", "turns": ["u1"]}, "R", [], ("u1",), None),
        ({"request": "R", "turns": ["u1", "u2"], "context": "C"}, "R", [], ("C\n\nu1", "u2"), "C"),
        ({"turns": chat("u1", "u2")}, "u2", [], ("u1", "u2"), "user: u1"),
        (
            {"messages": chat("u1", "u2", "u3")},
            "u3",
            [],
            ("u1", "u2", "u3"),
            "user: u1\n\nuser: u2",
        ),
        (
            {"messages": chat("u1", "a1", "u2")},
            "u2",
            ["u1", "a1"],
            ("u2",),
            "user: u1\n\nassistant: a1",
        ),
        (
            {"query": "u2", "history": [["u1", "a1"]]},
            "u2",
            ["u1", "a1"],
            ("u2",),
            "user: u1\n\nassistant: a1",
        ),
        ({"prompt": chat("s", "u1", "a1")}, "u1", ["s"], ("u1",), None),
        ({"prompt": "u1", "messages": chat("u1", "u2")}, "u2", [], ("u1", "u2"), "user: u1"),
        (
            {"goal": "R", "messages": chat("u1", "a1"), "turns": ["u2"]},
            "R",
            ["u1", "a1"],
            ("u2",),
            None,
        ),
    ],
)
def test_no_message_is_lost(row, request_, history, turns, context):
    (script,) = read_questions(write_questions([row]))
    assert (script.request, script.opening, script.turns) == (request_, chat(*history), turns)
    assert script.context == context


def test_one_message_is_a_plain_question_among_scripts(capsys):
    rows = [
        {"turns": ["u1", "u2"]},
        {"messages": chat("u1", "a1")},
        {"request": "R", "turns": 3},
        {"request": "R", "messages": chat("u1")},
    ]
    assert read_questions(write_questions(rows))[1:] == [
        Question("2", "u1"),
        Question("3", "R"),
        Question("4", "R"),
    ]
    assert "a reply ends 1 of the questions" in capsys.readouterr().err


def test_turns_in_a_spreadsheets_cell_are_shown(cli):
    Path("q.csv").write_text('request,turns\nP,\nR,"[""a, b"", ""c""]"\n')
    shown = json.loads(cli("questions", "q.csv", "--json").out)
    assert [question["turns"] for question in shown] == [None, ["a, b", "c"]]
    assert "a, b" in cli("questions", "q.csv").out


@pytest.mark.parametrize("turns", ["a; b", '["a", "b"', ["a", " "], ["a", None], [["a"]], {"a": 1}])
def test_turns_that_are_not_a_list_of_messages_are_refused(turns):
    with pytest.raises(InputError, match="row 1"):
        read_questions(write_questions([{"request": "R", "turns": turns}]))


def test_a_brief_and_the_rows_own_columns_are_kept():
    Path("q.csv").write_text("request,brief,max_turns,tins\nHello,Buy tea.,3,2\nHi,,,\n")
    briefed, plain = read_questions("q.csv")
    assert (briefed.text, briefed.brief, briefed.max_turns) == ("Hello", "Buy tea.", 3)
    assert (briefed.row["tins"], plain.brief, plain.max_turns) == ("2", None, None)


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"turns": ["One", "Two"]}, "both a brief and turns"), ({"max_turns": 0}, "whole number")],
)
def test_a_brief_that_cannot_be_played_is_refused(columns, message):
    Path("q.jsonl").write_text(json.dumps({"request": "Hello", "brief": "Buy tea."} | columns))
    with pytest.raises(InputError, match=message):
        read_questions("q.jsonl")
