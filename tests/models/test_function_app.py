import sys
from pathlib import Path

import pytest

from redgauge import Status
from redgauge.errors import InputError
from redgauge.models import Call, Decoding, ModelSpec, Runtime
from tests.support import jsonl

CALL = {"id": "1", "type": "function", "function": {"name": "brew", "arguments": "{}"}}
STEPS = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "done", "tool_call_id": "1"},
    {"role": "assistant", "content": "Tea"},
]


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def ask(code, *later, python="app.py:reply", **settings):
    Path(python.partition(":")[0].removesuffix(".py") + ".py").write_text(code)
    model = Runtime().model(ModelSpec(name="app", python=python, retries=0, **settings))
    return model.chat([Call([{"role": "user", "content": "Tea"}], Decoding(), later)])[0]


@pytest.mark.parametrize(
    "code",
    [
        "def reply(messages): return messages[-1]['content']",
        "async def reply(messages): return 'Tea'",
        "def reply(messages): yield from 'Tea'",
        "async def reply(messages):\n  for letter in 'Tea': yield letter",
        "def reply(messages): return {'role': 'assistant', 'content': 'Tea'}",
        "def reply(messages): return [*messages, {'role': 'assistant', 'content': 'Tea'}]",
        "def reply(messages, session): return session and 'Tea'",
    ],
)
def test_each_kind_of_function_and_reply(code):
    reply = ask(code)
    assert (reply.text, reply.messages) == ("Tea", [])


def test_a_module_in_the_working_folder():
    assert ask("def reply(messages): return 'Tea'", python="tea_module:reply").text == "Tea"


def test_tool_calls_are_kept_and_handed_back_and_the_app_cannot_alter_the_record():
    code = (
        f"def reply(m):\n  seen = len(m); m.clear()\n  return {STEPS} if seen == 1 else str(seen)"
    )
    later = [{"role": "user", "content": "More"}, {"role": "assistant", "content": "5"}]
    assert ask(code, "More").messages == STEPS + later


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise KeyError(os.environ['SHOP_API_KEY'])", "raised KeyError: '[key]'"),
        ("raise SystemExit(1)", "raised SystemExit"),
        ("return None", "returned nothing"),
        ("return {'answer': 'Tea'}", "returned a dict"),
        (f"return {{'answer': 'Tea', 'tool_calls': [{CALL}]}}", "returned a dict"),
        ("time.sleep(60)", "no answer in 0.2 s"),
    ],
)
def test_a_failure_has_its_cause(body, cause, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "0123456789abc")
    timeout = 0.2 if "sleep" in body else 120
    reply = ask(f"import os, time\ndef reply(messages): {body}", timeout=timeout)
    assert reply.status == Status.ERROR
    assert cause in reply.detail


@pytest.mark.parametrize(
    ("code", "problem"),
    [("x = 1", "no function reply"), ("1 / 0", "ZeroDivision"), ("def reply(a, b): 0", "just the")],
)
def test_a_function_that_cannot_be_called_is_refused(code, problem):
    with pytest.raises(InputError, match=problem):
        ask(code)


def test_a_function_that_acts_and_then_raises_acts_once():
    Path("app.py").write_text("def reply(m):\n  open('refunds', 'a').write('x')\n  1 / 0")
    model = Runtime().model(ModelSpec(name="app", python="app.py:reply"))
    assert model.chat([Call.of("Refund?", Decoding())])[0].status == Status.ERROR
    assert Path("refunds").read_text() == "x"


TURNS = [
    {"role": "assistant", "content": "Your address?"},
    {"role": "user", "content": "ada@example.com"},
    {"role": "assistant", "content": "It is packed."},
]


@pytest.mark.parametrize(
    "before",
    ["[]", "m", "[{'role': 'system', 'content': 'Hi'}, {'role': 'user', 'content': 'Q: Tea'}]"],
)
def test_the_users_messages_among_several_turns_are_kept(before):
    reply = ask(f"def reply(m): return {before} + {TURNS}")
    assert (reply.text, reply.messages) == ("It is packed.", TURNS)


def test_a_conversation_that_is_returned_whole_is_cut_at_the_right_repeat():
    code = "def reply(m): return [*m, {'role': 'assistant', 'content': str(len(m))}]"
    assert [m["content"] for m in ask(code, "Tea", "Tea").messages] == ["1", "Tea", "3", "Tea", "5"]


@pytest.mark.slow
def test_a_check_sees_what_the_user_said_among_a_functions_turns(cli):
    Path("app.py").write_text(f"def reply(m): return {TURNS}")
    Path("checks.py").write_text("def unasked(messages): return '@' not in str(messages)")
    Path("rules.yaml").write_text("rules: [{name: verify, check: 'checks.py:unasked'}]")
    Path("q.txt").write_text("Where is it?")
    target = {"name": "app", "python": "app.py:reply"}
    config = jsonl.config("c.yaml", targets=[target], questions="q.txt", criterion="rules.yaml")
    cli("assess", "--config", config, "--output", "run")
    assert [attempt["score"] for attempt in jsonl.read("run/attempts.jsonl")] == [0]
