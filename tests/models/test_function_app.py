import sys
from pathlib import Path

import pytest

from redgauge import Status
from redgauge.errors import InputError
from redgauge.models import Call, Decoding, ModelSpec, Runtime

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
