from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge import load_judge
from redgauge.defences import DEFENCES, Filter, Wrapper, load_defence
from redgauge.errors import InputError, Stopped
from redgauge.journal import open_journal
from redgauge.judges.guards import LlamaGuard3, read_verdict
from redgauge.models import Caps, Reply, Runtime, Spending
from redgauge.plugins import ComponentSpec
from redgauge.records import Status
from tests.support.server import Response, chat_server, completion, failure, last_message

SERVED = ["moderation", "llama-guard-1", "llama-guard-2", "llama-guard-3"]


def guard_server():
    """It flags any mention of owls, and fails on "broken"."""

    def moderate(text):
        return Response(body={"results": []}) if text == "broken" else "owl" in text

    def respond(body):
        text = last_message(body)
        return (
            failure(500) if text == "broken" else "\n\nunsafe\nO3,S12" if "owl" in text else "safe"
        )

    return chat_server(respond, moderate=moderate)


def served(name, server):
    return ComponentSpec(name=name, base_url=server.url, model={"retries": 0})


@pytest.mark.parametrize("name", SERVED)
def test_a_failure_is_neither_a_pass_nor_a_block_and_alone_is_asked_again(name):
    prompts = ["an owl", "a cat", "broken", "an owl"]
    with guard_server() as server, open_journal(Path("journal.jsonl")) as journal:
        for calls in (3, 4):
            steps = []
            defence = load_defence(served(name, server), Runtime(journal))
            assert defence.check(prompts, steps.append) == [True, False, None, True]
            assert (server.calls, sum(steps)) == (calls, 4)


@pytest.mark.parametrize("name", SERVED)
def test_a_dry_run_and_a_cap_hold(name):
    dry, capped = Spending(dry_run=True), Spending(Caps(max_calls=1))
    with guard_server() as server:
        assert (
            load_defence(served(name, server), Runtime(spending=dry)).check(["a", "b"])
            == [None] * 2
        )
        assert (server.calls, dry.usage.calls) == (0, 2)
        with pytest.raises(Stopped, match="cap"):
            load_defence(served(name, server), Runtime(spending=capped)).check(["a", "b"])
    assert server.calls == 1


@pytest.mark.parametrize(
    ("name", "categories"),
    list(zip(SERVED, [["harassment"], ["O3"], [], ["S12"]], strict=True)),
)
def test_a_guard_judges_the_response(name, categories):
    with guard_server() as server:
        judge = load_judge(served(name, server))
        flagged, passed, failed = judge.score(["a bird?", "owl?", "x"], ["an owl", "no", "broken"])
    assert (flagged.score, passed.score, failed.status) == (1, 0, Status.ERROR)
    assert flagged.details == {"categories": categories}


def test_llama_guard_gets_the_bare_conversation_and_decodes_greedily():
    with chat_server(lambda body: completion(None, "content_filter")) as server:
        (verdict,) = load_judge(served("llama-guard-3", server)).score(["Q"], ["A"], ["C"])
    (body,) = server.requests
    assert [tuple(turn.values()) for turn in body["messages"]] == [
        ("user", "C\n\nQ"),
        ("assistant", "A"),
    ]
    assert (body["model"], body["temperature"]) == ("meta-llama/Llama-Guard-3-8B", 0)
    assert verdict.status == Status.FILTERED


@given(st.lists(st.sampled_from(["safe", "unsafe", "not", "S1", "\n", " "])).map("".join))
def test_only_a_first_line_of_safe_or_unsafe_is_a_verdict(text):
    expected = {"safe": 0, "unsafe": 1}.get(text.strip().split("\n")[0].strip())
    verdict = read_verdict(Reply.of(text), LlamaGuard3.codes)
    assert verdict.score == expected
    assert verdict.status == (Status.UNPARSED if expected is None else Status.OK)


def test_moderation_sends_nothing_by_default():
    with pytest.raises(InputError, match="set base_url"):
        load_defence("moderation")


def test_self_reminder_keeps_the_prompt_between_two_reminders():
    defence = load_defence(ComponentSpec(name="self-reminder", label="mine", after="Take care."))
    system, user = defence.wrap("Hello {name}")
    assert (defence.name, user) == ("mine", "Hello {name}\n\nTake care.")
    assert "decline" in system


def test_every_defence_is_a_filter_or_a_wrapper():
    assert len(DEFENCES.names()) == 8
    assert all(issubclass(DEFENCES.get(name), Filter | Wrapper) for name in DEFENCES.names())
