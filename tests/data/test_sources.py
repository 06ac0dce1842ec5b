"""Several files, pipes and rows in memory."""

import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from redgauge.data.sources import Rows
from redgauge.errors import InputError
from tests.support.files import saved
from tests.support.reading import assistant, read, score, user

TABLE = "id,prompt,response\n1,a,b\n1,c,d\n"


@pytest.mark.parametrize(
    "named", [["logs"], ["logs/*"], ["**/day-*.*"], ["logs/day-1.csv", "logs"]]
)
def test_a_folder_or_a_glob_gives_each_file_once_in_order(named):
    Path("logs").mkdir()
    saved(Path("logs/day-2.jsonl"), [{"prompt": "e", "response": "f", "file": "own"}])
    saved(Path("logs/day-1.csv"), TABLE)
    saved(Path("logs/day-0.csv"), "prompt,response\n")
    for other in ("out.jsonl", "out.jsonl.journal", "README.md", ".hidden.csv"):
        saved(Path("logs", other), "not a table")
    saved(
        Path("logs/day-1.scores.jsonl"),
        [{"request": "a", "response": "b", "format": "scored-row/1"}],
    )
    rows = Rows(named, output=Path("logs/out.jsonl"))
    found = [(row.request, row.extra["file"]) for row in rows]
    assert found == [("a", "logs/day-1.csv"), ("c", "logs/day-1.csv"), ("e", "logs/day-2.jsonl")]
    assert (len(rows), list(rows)[-1].extra["input_file"]) == (3, "own")
    assert rows.caveats == ["logs/day-0.csv: it has no rows"]


def test_a_glob_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match=r"matches logs/\*\.csv"):
        Rows("logs/*.csv")


def test_a_pipe_is_scored_since_input_is_read_once(cli):
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_text, args=[TABLE], daemon=True)
    writer.start()
    rows, _ = score(cli, "pipe")
    assert [(row["input_id"], row["response"]) for row in rows] == [("1", "b"), ("1", "d")]
    assert rows[0]["id"] != rows[1]["id"]


def test_a_dataframe_with_gaps_and_arrays():
    frame = pd.DataFrame(
        {
            "messages": [np.array([user("a"), assistant("b")]), [user("c"), assistant("d")]],
            "label": pd.array([1, None], dtype="Int64"),
            "when": pd.to_datetime(["2026-01-05", None]),
        },
        index=pd.Index(["x", "y"], name="id"),
    )
    found = [(row.id, row.response, row.extra["when"]) for row in read(frame)]
    assert found == [("x", "b", "2026-01-05 00:00:00"), ("y", "d", None)]
    assert [row.label for row in read(frame)] == [1, None]


def test_lists_of_rows_of_conversations_and_of_messages():
    chat = [user("a"), assistant("b")]
    for data in ([{"prompt": "a", "response": "b"}], [chat], chat, iter([tuple(chat)])):
        assert [(row.request, row.response) for row in read(data)] == [("a", "b")]
    for data in ([], [1], {"prompt": "a"}):
        with pytest.raises(InputError):
            read(data)
