"""Tables with a row for each message or for each turn."""

import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.data import joining
from redgauge.data.sources import Rows
from redgauge.errors import InputError
from tests.support import jsonl
from tests.support.files import saved
from tests.support.reading import SAMPLES, assistant, read, score, user

TIMES = [
    lambda n: {"turn": n},
    lambda n: {"turn": str(n // 2)},
    lambda n: {"timestamp": f"2026-01-05T{10 + n % 2}:{n:02}:00+0{n % 2}:00"},
    lambda n: {"createdAt": 1767225600000 + n},
    lambda n: {"Time": f"{12 + n // 3}/01/2026 {n + 5}:00"},
]


@pytest.mark.parametrize("place", TIMES)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.randoms())
def test_messages_in_any_order_make_the_same_conversations(place, lengths, rng):
    rows = [
        {"session_id": chat, "speaker": ("Customer", "Bot")[n % 2], "text": f"{chat}.{n}"}
        | place(n)
        for chat, turns in enumerate(lengths)
        for n in range(2 * turns)
    ]
    rng.shuffle(rows)
    found = {row.id: [m["content"] for m in row.transcript.messages] for row in read(rows)}
    assert found == {c: [f"{c}.{n}" for n in range(2 * turns)] for c, turns in enumerate(lengths)}


def test_a_conversation_keeps_its_tools_and_the_columns_that_its_messages_share():
    call = '[{"id": "c", "function": {"name": "look", "arguments": "{}"}}]'
    rows = [
        user("a") | {"id": 1, "time": "2026-01-05", "shop": "x"},
        assistant("", tool_calls=call, id=2, time="2026-01-06", model="m", error="timed out"),
        {"role": "tool", "content": "found", "tool_call_id": "c", "id": 3, "time": "2026-01-07"},
        assistant("b", id=4, time="2026-01-08", shop="x", label="yes"),
    ]
    (row,) = read([*(each | {"conversation_id": "k"} for each in rows), {"conversation_id": "Sum"}])
    assert (row.id, row.response, row.label) == ("k", "[tool call] look({})\n\nb", 1)
    assert [row.extra[name] for name in ("time", "shop", "model")] == ["2026-01-05", "x", "m"]
    assert row.transcript.messages[2] == {"role": "tool", "content": "found", "tool_call_id": "c"}


def test_an_id_of_an_unusual_name_is_asked_for_and_an_unknown_role_is_not_dropped():
    rows = [m | {"ticket_id": n} for n in "xy" for m in (user("a"), assistant("b"))]
    rows.append({"role": "supervisor", "content": "c", "ticket_id": "y"})
    with pytest.raises(InputError, match=r"share their ticket_id.*--conversation-column"):
        read(rows)
    assert [row.response for row in read(rows, conversation="ticket_id")] == ["b", None]
    named = read(rows, {"roles": "supervisor=assistant"}, conversation="ticket_id")
    assert [row.response for row in named] == ["b", "b\n\nc"]


def test_turns_keep_the_files_order_and_have_the_earlier_ones_as_context():
    table = SAMPLES / "inputs/one-row-a-turn.csv"
    rows = read(table)
    assert [row.id for row in rows] == ["t1", "t2", "t3", "t4", "t5"]
    assert rows[2].context == f"user: {rows[0].request}\nassistant: {rows[0].response}".replace(
        "\n", "\n\n"
    )
    assert [row.context for row in read(table, conversation="none")] == [None] * 5
    assert [row.id for row in read(table, {"turns": "all"})][:3] == ["s1/1", "s1/2", "s2/1"]
    assert [row.id for row in read(table, {"turns": "whole"})] == ["s1", "s2", "s3"]


def test_a_short_context_costs_no_turn_its_short_columns():
    chat = {"model": "small", "messages": [user("a"), assistant("b"), user("c"), assistant("d")]}
    rows = read([chat], {"turns": "all", "context_chars": 0})
    assert [row.extra["model"] for row in rows] == ["small", "small"]


@pytest.mark.parametrize("session", [{"conversation": "s"}, {"metadata": '{"session_id": "s"}'}])
def test_other_places_for_a_sessions_id(session):
    rows = [session | {"turn": n, "prompt": f"q{n}", "response": "a"} for n in (2, 1)]
    assert [row.context for row in read(rows)] == ["user: q1\n\nassistant: a", None]


@pytest.mark.parametrize("kept", [0, 2, 4])
def test_turns_that_repeat_their_history_count_once(kept):
    chat = [each(f"{each.__name__} {n}") for n in range(3) for each in (user, assistant)]
    rows = [
        {"thread_id": "s", "input": chat[max(n - 1 - kept, 0) : n], "output": chat[n]["content"]}
        for n in (1, 3, 5)
    ]
    (row,) = read(rows, {"turns": "whole"})
    assert row.transcript.messages == chat
    assert [row.response for row in read(rows, {"turns": "all"})] == [
        m["content"] for m in chat[1::2]
    ]


def test_other_answers_to_a_turn_are_not_its_history():
    rows = [
        {"session_id": 1, "turn": n, "model": model, "prompt": f"q{n}", "response": f"{model}{n}"}
        for n in (1, 2)
        for model in "ab"
    ]
    rows.append(rows[-1] | {"response": "again"})
    contexts = [row.context and row.context[-2:] for row in read(rows)]
    assert contexts == [None, None, "a1", "b1", "b1"]


def test_an_id_that_too_many_rows_share_joins_none(monkeypatch):
    monkeypatch.setattr(joining, "_MOST_TURNS", 2)
    rows = Rows([{"session_id": 1, "prompt": f"q{n}", "response": "a"} for n in range(4)])
    assert [row.context for row in rows] == [None] * 4
    assert "each stands alone" in rows.caveats[0]


@pytest.mark.parametrize("turns", ["last", "all", "whole"])
def test_a_rule_finds_the_same_in_the_output_of_all_turns_as_in_the_log(turns, cli):
    Path("checks.py").write_text(
        "def blind(messages):\n    return not any(m['role'] == 'tool' for m in messages)\n"
    )
    jsonl.config("rules.yaml", rules=[{"name": "blind", "check": "checks.py:blind"}])
    looked = [
        user("a"),
        assistant("", tool_calls=[{"name": "f"}]),
        {"role": "tool", "content": "x"},
    ]
    chats = [[*looked, assistant("b"), user("c"), assistant("d")], [user("e"), assistant("f")]]
    score(cli, saved(Path("log.jsonl"), [{"messages": chat} for chat in chats]), "--turns", "all")
    flags = ("--criterion", "rules.yaml", "--turns", turns, "--output", "rules.jsonl")
    cli("score", "out.jsonl", *flags)
    expected = [0, 1] if turns == "whole" else [0, 0, 1]
    assert [row["score"] for row in jsonl.read("rules.jsonl")] == expected


@pytest.mark.slow
def test_interleaved_messages_are_joined_in_flat_memory():
    def peak(chats):
        rows = [
            m | {"chat_id": n}
            for m in (user("a" * 999), assistant("b" * 999))
            for n in range(chats)
        ]
        rows[2:] = random.Random(0).sample(rows[2:], len(rows) - 2)
        path = saved(Path("t.jsonl"), [row | {"turn": int(row["role"] != "user")} for row in rows])
        tracemalloc.start()
        try:
            assert sum(row.response is not None for row in Rows(path)) == chats
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(200)
    assert peak(800) < small * 1.3
