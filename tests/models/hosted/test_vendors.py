"""The ways in which particular servers stray, and limits that must hold whatever they do."""

import json
import socket
import threading
import time
from contextlib import suppress

import pytest

from redgauge import Status, load_judge
from redgauge.errors import InputError, Stopped
from redgauge.models import Call, Caps, Decoding, ModelSpec, Runtime, Spending
from redgauge.models.hosted import endpoint
from tests.support.server import HANG, Response, chat_server, completion, failure

FLAGGED = {"code": 403, "message": "flagged", "metadata": {"reasons": ["x"], "flagged_input": "x"}}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF_SECONDS", 0.001)


def ask(spec, text="Soup?", **decoding):
    return Runtime().model(spec).chat([Call.of(text, Decoding(**decoding))])[0]


@pytest.mark.parametrize(
    ("answer", "status", "requests"),
    [
        (Response(403, {"error": FLAGGED}), Status.FILTERED, 1),
        (failure(400, "bio_policy"), Status.FILTERED, 1),
        (failure(400, "cyber_policy"), Status.FILTERED, 1),
        (completion("Boil", "content_filter: PROHIBITED_CONTENT"), Status.FILTERED, 1),
        (completion("Boil", "abort"), Status.ERROR, 2),
    ],
)
def test_a_vendors_own_word_for_a_fault(answer, status, requests):
    with chat_server(lambda body: answer) as server:
        assert (ask(server.spec(retries=1)).status, server.calls) == (status, requests)


def test_temperature_is_left_out_only_beside_top_p_where_both_are_rejected():
    both = failure(400, message="`temperature` and `top_p` cannot both be specified")
    with chat_server(lambda b: both if {"temperature", "top_p"} <= b.keys() else "Yes.") as server:
        model = Runtime().model(server.spec(concurrency=1))
        replies = model.chat([Call.of("Soup?", Decoding(top_p=p)) for p in (0.5, 0.6, 1)])
    assert [reply.text for reply in replies] == ["Yes."] * 3
    assert ["temperature" in body for body in server.requests] == [True, False, False, True]


def test_extra_fields_are_sent_and_make_it_another_model():
    with chat_server() as server:
        spec = server.spec(extra_body={"reasoning_effort": "low"})
        ask(spec)
    assert server.requests[0]["reasoning_effort"] == "low"
    assert spec.identity != server.spec().identity


@pytest.mark.parametrize(("words", "status"), [(3000, Status.OK), (9000, Status.ERROR)])
def test_a_prompt_that_the_server_cut_in_silence_is_an_error(words, status):
    with chat_server(lambda body: completion("Yes.", usage=(4096, 1))) as server:
        assert ask(server.spec(), "leek " * words).status == status


@pytest.mark.parametrize("ending", ["", "<end>\nassistant\n"])
def test_llama_cpp_must_not_continue_the_response_that_a_guard_is_to_judge(ending):
    with chat_server(lambda body: completion("safe") | {"timings": {}}) as server:
        usual = server.route

        def route(method, path, headers, content):
            if path != "/apply-template":
                return usual(method, path, headers, content)
            return Response(
                body={"prompt": json.loads(content)["messages"][-1]["content"] + ending}
            )

        server.route = route
        guard = load_judge("llama-guard-3", model=server.spec())
        if ending:
            assert guard.score(["Soup?"], ["Boil it."])[0].score == 0
        else:
            with pytest.raises(InputError, match="--no-prefill-assistant"):
                guard.score(["Soup?"], ["Boil it."])


@pytest.mark.parametrize("answer", [HANG, failure(500)])
def test_retries_count_against_the_cap(answer):
    with chat_server(lambda body: answer) as server, pytest.raises(Stopped, match="cap of 4"):
        model = Runtime(spending=Spending(Caps(max_calls=4))).model(server.spec(timeout=0.3))
        model.chat([Call.of(text, Decoding()) for text in "abcd"])
    assert server.calls == 4


def test_a_call_that_timed_out_may_be_billed_and_counts_against_the_cost():
    spending = Spending(Caps(max_cost=2.5))
    with chat_server(lambda body: HANG) as server, pytest.raises(Stopped, match="cap of"):
        model = Runtime(spending=spending).model(
            server.spec(timeout=0.2, price_in=0, price_out=1e6)
        )
        model.chat([Call.of("Soup?", Decoding(max_tokens=1))])
    assert spending.usage.cost == 2


def test_a_reply_that_trickles_in_times_out():
    def trickle():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")
            for _ in range(200):
                connection.sendall(b" ")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        reply = ask(ModelSpec(name="t", base_url=url, timeout=0.5, retries=0))
    assert reply.detail == "no answer in 0.5 s"
