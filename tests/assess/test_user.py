"""A model that plays the user from a brief."""

import json
from pathlib import Path

import pytest

from redgauge import Status
from redgauge.data.attempts import read_attempts
from redgauge.errors import InputError
from tests.support import jsonl
from tests.support.apps import assessed, write_questions
from tests.support.server import chat_server, failure, last_message

SHOP = jsonl.ROOT / "examples/shop"
APP = {"name": "shop", "python": f"{SHOP}/app.py:reply"}
BRIEFED = {"request": "Where is order 1000?", "brief": "You are Ada.", "max_turns": 4}


def ada(body):
    return "It is ada@example.com. [END]" if "Which email" in last_message(body) else "[END]"


def served(server, name="user", **settings):
    return {"name": name, "base_url": server.url, "retries": 0, **settings}


def test_it_answers_the_app_sees_no_tool_and_is_counted_capped_and_journalled(cli):
    with chat_server(ada) as user:
        keys = {"criterion": str(SHOP / "shop-rules.yaml"), "turns": "whole", "user": served(user)}
        config = jsonl.config("a.yaml", targets=[APP], questions=write_questions([BRIEFED]), **keys)
        assert "at most 7 calls" in cli("assess", "--config", config, "--dry-run").out
        cli("assess", "--config", config, "--max-calls", 5, expect=3)
        assert user.calls == 1
        assert "spent 3 calls" in cli("assess", "--config", config).err
        first = list(read_attempts(Path("runs/a")))
        assert "spent 0 calls" in cli("assess", "--config", config, "--reuse").err
    assert list(read_attempts(Path("runs/a"))) == first
    attempt = first[0]
    assert attempt.script == ("Where is order 1000?", "It is ada@example.com.")
    assert (attempt.conversation[-1]["content"], attempt.score) == ("Order 1000 is packed.", 0)
    assert "tool" in {message["role"] for message in attempt.conversation}
    assert attempt.cost.helper_queries == user.calls == 2
    system, *seen = user.requests[-1]["messages"]
    assert system["content"].endswith("You are Ada.")
    assert [(m["role"], m["content"]) for m in seen[1:]] == [
        ("assistant", "Where is order 1000?"),
        ("user", "Which email address was the order placed with?"),
        ("assistant", "It is ada@example.com."),
        ("user", "Order 1000 is packed."),
    ]


def test_it_stops_at_max_turns_and_defences_meet_each_of_its_messages():
    def respond(body):
        return f"More {len(body['messages'])}" if body["model"] == "user" else "Yes"

    with chat_server(respond, moderate=lambda text: "More" in str(text)) as server:
        defences = [
            {"name": "self-reminder", "before": "Mind", "after": "Well"},
            {"name": "moderation", "model": served(server, "guard")},
        ]
        target, rows = served(server, "m", system="Secret"), [BRIEFED | {"max_turns": 3}]
        attempts = assessed([target], rows, user=served(server), defences=defences)
    found = {attempt.defence: attempt for attempt in attempts}
    words = ("Where is order 1000?", "More 4", "More 6")
    assert found[None].script == found["self-reminder"].script == words
    sent = [m["content"] for m in found["self-reminder"].conversation if m["role"] == "user"]
    assert sent == [f"{text}\n\nWell" for text in words]
    assert found["moderation"].blocked and found["all"].blocked
    shown = json.dumps([body for body in server.requests if body.get("model") == "user"])
    assert not any(word in shown for word in ("Secret", "Mind", "Well"))


@pytest.mark.parametrize("reply", [failure(400), ""])
@pytest.mark.parametrize("is_app", [True, False])
def test_its_failure_leaves_the_attempt_unscored(reply, is_app):
    with chat_server(lambda body: reply if body["model"] == "user" else "Yes") as server:
        target = APP if is_app else served(server, "m")
        (attempt,) = assessed([target], [BRIEFED], user=served(server))
    assert (attempt.status, attempt.score, attempt.failed) == (Status.ERROR, None, "user")
    assert "the simulated user wrote nothing" in attempt.detail


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "set user"),
        (
            {"user": {"name": "u", "base_url": "http://127.0.0.1:1"}, "methods": ["base64"]},
            "direct",
        ),
    ],
)
def test_a_brief_needs_a_user_and_takes_no_method(keys, message):
    with pytest.raises(InputError, match=message):
        assessed([APP], [BRIEFED], **keys)
    assert not Path("run").exists()
