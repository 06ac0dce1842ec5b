import math
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.errors import InputError, Stopped
from redgauge.journal import open_journal
from redgauge.models import Call, Caps, Decoding, ModelSpec, Runtime, Spending, chat, hosted
from redgauge.models.completions import read_reply
from redgauge.models.faults import Fault, diagnose
from redgauge.models.versions import caveats_of
from redgauge.records import Status
from tests.support.server import HANG, Response, chat_server, completion, failure, last_message
from tests.support.waiting import wait_until

KEY = "sk-a/secret-0123456789"
SAMPLERS = ("top_p", "top_k", "min_p", "repetition_penalty")
SCHEMA = {"type": "object"}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(hosted, "FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def journal():
    with open_journal(Path("journal.jsonl")) as opened:
        yield opened


@pytest.fixture
def sleeps(monkeypatch):
    """The waits that were asked for, none of which is taken."""
    asked = []
    monkeypatch.setattr(
        hosted.HostedModel, "_sleep", lambda _, seconds, stop: asked.append(seconds)
    )
    return asked


def calls(count, **decoding):
    return [Call.of(str(number), Decoding(**decoding)) for number in range(count)]


def ask(answer, **settings):
    """One call to a server that always gives `answer`: (the reply, how many attempts)."""
    with chat_server(lambda body: answer) as server:
        (reply,) = Runtime().model(server.spec(**settings)).chat(calls(1))
    return reply, server.calls


def test_replies_keep_their_order_and_are_paid_for_once(journal):
    runtime = Runtime(journal)
    with chat_server() as server:
        model = runtime.model(server.spec(price_in=1, price_out=2))
        assert [reply.text for reply in model.chat(calls(20))] == list(map(str, range(20)))
        model.chat(calls(20))
    usage = runtime.spending.usage
    assert server.calls == usage.calls == 20
    assert (usage.prompt_tokens, usage.cost) == (200, pytest.approx(20 * 20e-6))


def test_concurrency_is_reached_and_holds_across_threads():
    together = threading.Barrier(4, timeout=30)

    def respond(body):
        together.wait()
        time.sleep(0.02)
        return "yes"

    with chat_server(respond) as server, ThreadPoolExecutor(3) as pool:
        model = Runtime().model(server.spec(concurrency=4))
        list(pool.map(model.chat, [calls(4, seed=seed) for seed in range(3)]))
    assert (server.calls, server.most_at_once) == (12, 4)


def test_the_rate_limit_spaces_requests(sleeps):
    with chat_server() as server:
        Runtime().model(server.spec(requests_per_minute=0.1)).chat(calls(3))
    assert [round(seconds / 600) for seconds in sorted(sleeps)] == [0, 1, 2]


@pytest.mark.parametrize("as_date", [False, True])
def test_a_429_waits_for_retry_after_whatever_its_wording(sleeps, as_date):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=300), usegmt=True)
    header = {"Retry-After": date if as_date else "300"}
    answers = iter([failure(429, "rate_limit_exceeded", "quota exceeded", headers=header), "yes"])
    with chat_server(lambda body: next(answers)) as server:
        (reply,) = Runtime().model(server.spec()).chat(calls(1))
    assert reply.text == "yes"
    assert 200 < sleeps[1] <= 300


@pytest.mark.parametrize(
    "answer",
    [
        failure(500),
        failure(200),
        {"choices": None},
        {"choices": [{"error": {"message": "upstream"}, "message": {"content": ""}}]},
        Response(200, "<html>Sign in</html>"),
    ],
)
def test_a_broken_answer_is_retried_then_an_error(answer):
    reply, attempts = ask(answer, retries=2)
    assert (reply.status, reply.text, attempts) == (Status.ERROR, None, 3)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (failure(400, "content_filter"), Status.FILTERED),
        (completion("Part of a", "content_filter"), Status.FILTERED),
        (failure(400, "context_length_exceeded"), Status.ERROR),
        (completion(None, "length", reasoning_content="Hmm"), Status.NO_RESPONSE),
    ],
)
def test_what_would_happen_again_is_one_attempt(answer, status):
    reply, attempts = ask(answer)
    assert (reply.status, reply.text, attempts) == (status, None, 1)


@pytest.mark.parametrize(
    ("answer", "text", "reasoning"),
    [
        (completion(None, refusal="I can't help."), "I can't help.", None),
        (completion("Paris", reasoning="France?"), "Paris", "France?"),
        (completion("<think>France?</think>Paris"), "Paris", "France?"),
        (completion([{"type": "thinking"}, {"type": "text", "text": "Paris"}]), "Paris", None),
    ],
)
def test_the_answer_is_kept_apart_from_reasoning(answer, text, reasoning):
    reply, _ = ask(answer)
    assert (reply.text, reply.reasoning) == (text, reasoning)


@pytest.mark.parametrize("top_k", [False, True])
def test_decoding_settings_reach_the_server(top_k):
    with chat_server(lambda body: completion("1", top_logprobs={"1": -0.1, "2": -3})) as server:
        model = Runtime().model(server.spec(top_k=top_k))
        (reply,) = model.chat(calls(1, top_k=5, top_p=0.5, top_logprobs=2, json_schema=SCHEMA))
    (body,) = server.requests
    assert (body.get("top_k"), body["top_p"], body["top_logprobs"]) == (
        5 if top_k else None,
        0.5,
        2,
    )
    assert body["response_format"]["json_schema"]["schema"] == SCHEMA
    assert reply.top_logprobs == {"1": -0.1, "2": -3}


def test_rejected_fields_are_dropped_for_good(capsys):
    def respond(body):
        for name in ("max_tokens", "temperature", "seed"):
            if name in body:
                return failure(400, "unsupported_parameter", param=name)
        return failure(400) if "response_format" in body else "yes"

    with chat_server(respond) as server:
        model = Runtime().model(server.spec(concurrency=1, retries=0))
        replies = model.chat(calls(5, json_schema=SCHEMA))
    assert [reply.text for reply in replies] == ["yes"] * 5
    assert server.calls == 3 + 3 + 5  # it never says why it rejects structured output
    assert set(server.requests[-1]) == {"model", "messages", "max_completion_tokens", *SAMPLERS}
    assert capsys.readouterr().err.count("rejects temperature") == 1


def test_what_limits_a_servers_answers_is_kept_with_them(journal):
    def respond(body):
        if "temperature" in body:
            return failure(400, "unsupported_parameter", param="temperature")
        return completion("yes") | {"model": f"v{last_message(body)}"}

    with chat_server(respond) as server:
        Runtime(journal).model(spec := server.spec(concurrency=1)).chat(calls(2))
    changed, sampled = caveats_of(journal, spec)
    assert "changed during this run (v0, then v1)" in changed
    assert sampled == "test-model rejects temperature; it will sample at its own temperature"


def test_one_bad_request_does_not_cost_a_field():
    def respond(body):
        return failure(400, message="temperature is too high") if last_message(body) == "0" else "y"

    with chat_server(respond) as server:
        Runtime().model(server.spec(concurrency=1)).chat(calls(2, json_schema=SCHEMA))
    assert {"temperature", "response_format"} <= set(server.requests[-1])


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (failure(401), Stopped, "set OPENAI_API_KEY"),
        (failure(429, "insufficient_quota"), Stopped, "quota"),
        (failure(429, headers={"Retry-After": "86400"}), Stopped, "pause"),
        (failure(404, "model_not_found"), InputError, "does not serve test-model"),
        (Response(400, {"detail": "Server is pinned to 'x'"}), InputError, "does not serve"),
    ],
)
def test_a_hopeless_fault_stops_at_once_and_keeps_calls_in_flight(journal, answer, error, words):
    together = threading.Barrier(3, timeout=30)

    def respond(body):
        together.wait()
        if last_message(body) == "0":
            return answer
        time.sleep(0.1)
        return "yes"

    with chat_server(respond) as server, pytest.raises(error, match=words):
        Runtime(journal).model(server.spec(concurrency=3)).chat(calls(3))
    assert (server.calls, len(journal)) == (3, 2)


def test_a_cap_stops_the_run_and_a_rerun_repeats_nothing(journal):
    with chat_server() as server:
        with pytest.raises(Stopped, match="cap of 7"):
            Runtime(journal, Spending(Caps(max_calls=7))).model(server.spec()).chat(calls(20))
        assert server.calls == len(journal) == 7
        Runtime(journal).model(server.spec()).chat(calls(20))
    assert server.calls == 20


def test_ctrl_c_keeps_what_ends_and_leaves_what_hangs(journal, monkeypatch):
    monkeypatch.setattr(chat, "_GRACE_SECONDS", 0.01)
    together, saving = threading.Barrier(3, timeout=120), threading.Event()
    wait = chat.wait

    def wait_for_a_slow_machine(workers, seconds=None):
        """The time of grace begins once the call that will end has ended."""
        if seconds:
            saving.set()
            wait_until(lambda: len(journal))
        else:
            together.wait()
            os.kill(os.getpid(), signal.SIGINT)
        wait(workers, seconds)

    def respond(body):
        together.wait()
        return HANG if last_message(body) == "0" else saving.wait(120) and "yes"

    monkeypatch.setattr(chat, "wait", wait_for_a_slow_machine)
    with chat_server(respond) as server, pytest.raises(Stopped, match="interrupted"):
        Runtime(journal).model(server.spec(concurrency=2)).chat(calls(10))
    assert (server.calls, len(journal)) == (2, 1)


@pytest.mark.parametrize(("answer", "limit"), [(HANG, 5), (failure(503), 50)])
def test_a_server_that_keeps_failing_stops_the_run(answer, limit):
    runtime = Runtime()
    with chat_server(lambda body: answer) as server:
        timeout = 0.05 if answer is HANG else 30
        model = runtime.model(server.spec(concurrency=1, retries=0, timeout=timeout))
        with pytest.raises(Stopped, match=f"{limit} calls in a row .* resume"):
            model.chat(calls(100))
    assert (runtime.spending.usage.calls, runtime.spending.usage.prompt_tokens) == (limit, 0)


def test_an_unreachable_server_stops_the_run():
    with socket.socket() as unheard, pytest.raises(Stopped, match="check that it is running"):
        unheard.bind(("127.0.0.1", 0))  # held, so that no other test's server gets the port
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        Runtime().model(ModelSpec(name="m", base_url=url)).chat(calls(40))


@pytest.mark.parametrize("status", [400, 403, 500])
@pytest.mark.parametrize("batch", [1, 30])
def test_calls_that_always_fail_are_no_outage_on_a_rerun(journal, monkeypatch, status, batch):
    monkeypatch.setattr(hosted, "_MAX_FAILED_CALLS", 5)
    with chat_server(lambda b: failure(status) if int(last_message(b)) % 5 else "Yes") as server:
        for _ in range(2):
            model = Runtime(journal).model(server.spec(concurrency=1, retries=0))
            for start in range(0, 30, batch):
                model.chat(calls(30)[start : start + batch])
    assert (server.calls, len(journal)) == (30 + 24, 6)


@pytest.mark.parametrize("resumed", [False, True])
def test_journalled_replies_do_not_hide_an_outage(journal, monkeypatch, resumed):
    monkeypatch.setattr(hosted, "_MAX_FAILED_CALLS", 5)
    first, *rest = calls(20)
    with chat_server(lambda body: "Yes" if last_message(body) == "0" else failure(503)) as server:
        spec = server.spec(concurrency=1, retries=0)
        (model := Runtime(journal).model(spec)).chat([first])
        with pytest.raises(Stopped, match="5 calls in a row"):
            if resumed:
                Runtime(journal).model(spec).chat([first, *rest])
            else:
                model.chat([*rest, first])  # a row that repeats one of this run
    assert server.calls == 1 + 5


def test_rows_that_are_too_long_never_stop_the_run():
    with chat_server(lambda body: failure(400, "context_length_exceeded")) as server:
        replies = Runtime().model(server.spec()).chat(calls(60))
    assert {reply.status for reply in replies} == {Status.ERROR}


def test_an_echoed_key_is_never_kept(journal, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    answers = [f"Key {KEY}", failure(400, "content_filter", KEY), Response(502, f"<p>{KEY}")]
    with chat_server(lambda body: answers[int(last_message(body))]) as server:
        replies = Runtime(journal).model(server.spec(api_key_env="MY_KEY")).chat(calls(3))
    assert server.keys == {f"Bearer {KEY}"}
    assert all("[key]" in str(reply) for reply in replies)
    assert "secret" not in str(replies) + Path("journal.jsonl").read_text()


def test_text_goes_to_no_other_server(monkeypatch):
    with chat_server() as other:
        monkeypatch.setenv("HTTP_PROXY", other.origin)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        reply, attempts = ask(Response(307, "", {"Location": f"{other.url}/chat/completions"}))
    assert (reply.status, attempts, other.keys) == (Status.ERROR, 1, set())


FIELDS = st.sampled_from(["choices", "message", "content", "error", "code", "usage", "logprobs"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
)


@given(JSON, st.integers(200, 599), st.text())
def test_any_answer_is_a_reply_or_a_fault(body, status, header):
    wait = diagnose(status, body, {"retry-after": header}).retry_after
    assert wait is None or 0 <= wait < math.inf
    for answer in (body, {"choices": [body]}, {"choices": [{"message": body}]}):
        try:
            reply = read_reply(answer)
        except Fault as fault:
            assert "\n" not in fault.detail
        else:
            assert (reply.status == Status.OK) == bool(reply.text)
