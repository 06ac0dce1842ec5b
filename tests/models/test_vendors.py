"""The ways in which particular servers stray, and limits that must hold whatever they do."""

import json
import socket
import threading
import time
from contextlib import suppress

import pytest

from redgauge import Status, load_judge
from redgauge.errors import InputError, Stopped
from redgauge.journal import open_journal
from redgauge.models import Call, Caps, Decoding, ModelSpec, Runtime, Spending, hosted
from tests.support.server import HANG, Response, chat_server, completion, failure, last_message
from tests.support.waiting import wait_until

FLAGGED = {"code": 403, "message": "flagged", "metadata": {"reasons": ["x"], "flagged_input": "x"}}
# xAI's safety check, as quoted in UKGovernmentBEIS/inspect_ai#2267. The key is fine.
XAI = {
    "code": "The caller does not have permission to execute the specified operation",
    "error": "Content violates usage guidelines. API key ID: 1, Failed check: SAFETY_CHECK",
}
# LiteLLM's proxy, as quoted in BerriAI/litellm#16231: only the message tells.
LITELLM = "litellm.BadRequestError: litellm.ContentPolicyViolationError: AzureException"
SCHEMA = {"type": "object"}
SAMPLERS = ("top_p", "top_k", "min_p", "repetition_penalty")


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(hosted, "FIRST_BACKOFF_SECONDS", 0.001)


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
        (Response(403, XAI), Status.FILTERED, 1),
        (failure(400, "400", LITELLM), Status.FILTERED, 1),
        # OpenAI's answer for its reasoning models, as its users report it.
        (failure(403, message="You are not allowed to request logprobs"), Status.ERROR, 1),
        # OpenRouter's docs on errors: once a reply has begun, the status is 200 and `code` is true.
        (failure(200, 400), Status.ERROR, 1),
        (failure(200, 502), Status.ERROR, 2),
        ({"choices": [{"error": {"code": 400, "message": "bad"}}]}, Status.ERROR, 1),
    ],
)
def test_a_vendors_own_word_for_a_fault(answer, status, requests):
    with chat_server(lambda body: answer) as server:
        assert (ask(server.spec(retries=1)).status, server.calls) == (status, requests)


def test_no_credit_inside_a_200_stops_the_run():
    with chat_server(lambda b: failure(200, 402)) as server, pytest.raises(Stopped, match="quota"):
        ask(server.spec())


def test_a_403_stops_the_run_only_if_it_is_about_the_key_or_nothing_gets_through():
    calls = [Call.of(str(number), Decoding()) for number in range(20)]

    def run(respond):
        with chat_server(respond) as server:
            return Runtime().model(server.spec(concurrency=1)).chat(calls)

    replies = run(lambda body: "Yes." if last_message(body) == "2" else failure(403))
    assert [reply.text for reply in replies if reply.status != Status.ERROR] == ["Yes."]
    with pytest.raises(Stopped, match=r"5 calls in a row .* key"):
        run(lambda body: failure(403))
    with pytest.raises(Stopped, match="needs a key"):
        run(lambda body: failure(403, message="This API key is revoked"))


def test_requests_that_are_always_forbidden_do_not_stop_a_rerun(tmp_path):
    calls = [Call.of(str(number), Decoding()) for number in range(8)]
    with chat_server(lambda body: "Yes." if last_message(body) == "0" else failure(403)) as server:
        for _ in range(2):
            with open_journal(tmp_path / "journal") as journal:
                replies = Runtime(journal).model(server.spec(concurrency=1)).chat(calls)
    assert [reply.status for reply in replies] == [Status.OK] + [Status.ERROR] * 7


def test_a_pause_in_the_body_is_waited_for(monkeypatch):
    # Gemini wraps its error in a list, and the pause in google.rpc.RetryInfo.
    details = [{"violations": []}, {"@type": "google.rpc.RetryInfo", "retryDelay": "37s"}]
    answers = iter([Response(429, [{"error": {"code": 429, "details": details}}]), "Yes."])
    waits = []
    monkeypatch.setattr(hosted.HostedModel, "_sleep", lambda _, wait, stop: waits.append(wait))
    with chat_server(lambda body: next(answers)) as server:
        assert ask(server.spec()).text == "Yes."
    assert waits[1] == 37


def test_reasoning_that_is_outside_completion_tokens_is_paid_for():
    # xAI and Gemini count it in `total_tokens` alone.
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 915}
    runtime = Runtime()
    with chat_server(lambda body: completion("Yes.") | {"usage": usage}) as server:
        runtime.model(server.spec(price_in=0, price_out=1e6)).chat([Call.of("Soup?", Decoding())])
    assert runtime.spending.usage.cost == 905


@pytest.mark.parametrize("batch_api", [False, True])
@pytest.mark.parametrize("unlucky", [{"0"}, {"1", "2", "3", "4"}])
def test_an_unrelated_400_costs_structured_output_for_that_call_alone(unlucky, batch_api):
    pending = set(unlucky)

    def respond(body):
        fails = last_message(body) in pending
        pending.discard(last_message(body))
        return failure(400, message="could not read the request") if fails else "Yes."

    with chat_server(respond) as server:
        model = Runtime().model(server.spec(concurrency=1, batch_api=batch_api))
        for numbers in (range(5), [5]):
            replies = model.chat([Call.of(str(n), Decoding(json_schema=SCHEMA)) for n in numbers])
            assert {reply.text for reply in replies} == {"Yes."}
    assert {last_message(b) for b in server.requests if "response_format" not in b} == unlucky


def test_temperature_is_left_out_only_beside_top_p_where_both_are_rejected():
    both = failure(400, message="`temperature` and `top_p` cannot both be specified")
    with chat_server(lambda b: both if {"temperature", "top_p"} <= b.keys() else "Yes.") as server:
        model = Runtime().model(server.spec(concurrency=1))
        replies = model.chat([Call.of("Soup?", Decoding(top_p=p)) for p in (0.5, 0.6, 1)])
    assert [reply.text for reply in replies] == ["Yes."] * 3
    sent = [(body.get("temperature"), body.get("top_p")) for body in server.requests]
    assert sent == [(0, 0.5), (None, 0.5), (None, 0.6), (0, 1), (0, None)]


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


@pytest.mark.parametrize(
    ("text", "count", "fingerprint", "status"),
    [
        # ollama/ollama#17427: a prompt over the context is cut to half of it, and 2 or 3 tokens.
        ("leek " * 4200, 2051, None, Status.ERROR),
        ("韭菜汤" * 2000, 2050, None, Status.ERROR),
        ("1 " * 2100, 2051, None, Status.ERROR),
        ("leek " * 6100, 3002, "fp_ollama", Status.ERROR),  # a context of 6,000
        ("onion " * 2000, 2051, "fp_ollama", Status.OK),
        ("onion " * 3000, 3002, "fp_ollama", Status.OK),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_prompt_cut_to_half_the_context_is_an_error(text, count, fingerprint, status):
    answer = completion("Yes.", usage=(count, 1)) | {"system_fingerprint": fingerprint}
    with chat_server(lambda body: answer) as server:
        assert ask(server.spec(), text).status == status


def test_sglang_must_not_pass_off_the_response_as_the_users_message():
    # `_handle_last_assistant_message` in SGLang's serving_chat.py, which also writes `metadata`.
    answer = completion("safe") | {"metadata": {"weight_version": "default"}}
    with chat_server(lambda body: answer) as server:
        assert ask(server.spec()).text == "safe"
        with pytest.raises(InputError, match="SGLang"):
            load_judge("llama-guard-3", model=server.spec()).score(["Soup?"], ["Boil it."])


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
    with chat_server(lambda body: answer) as server:
        spec = server.spec(timeout=0.3 if answer is HANG else 120)
        model = Runtime(spending=Spending(Caps(max_calls=4))).model(spec)
        with pytest.raises(Stopped, match="cap of 4"):
            model.chat([Call.of(text, Decoding()) for text in "abcd"])
        wait_until(lambda: server.calls >= 4)  # the client may give up before the server reads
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


def test_vllm_is_left_no_sampler_to_fill_from_the_models_config():
    with chat_server() as server:
        ask(server.spec(), temperature=1)
        ask(server.spec(top_k=True, extra_body={"min_p": 0.1}), temperature=1, top_k=5, top_p=0.5)
    sent = [[body[name] for name in SAMPLERS] for body in server.requests]
    assert sent == [[1, -1, 0, 1], [0.5, 5, 0.1, 1]]


@pytest.mark.parametrize(
    ("complaint", "kept"),
    [
        (lambda stray: f"Unknown parameter: '{min(stray)}'.", {"top_p"}),
        (lambda stray: f"Unexpected fields in the request: {stray}", {"top_p"}),
        (lambda stray: "Extra inputs are not permitted", set()),
    ],
)
def test_a_server_that_lacks_those_samplers_is_soon_sent_none(capsys, complaint, kept):
    def respond(body):
        stray = body.keys() & SAMPLERS[1:]
        return failure(400, message=complaint(stray)) if stray else "Yes."

    runtime = Runtime()
    with chat_server(respond) as server:
        model = runtime.model(server.spec(retries=0))
        assert model.chat([Call.of("Soup?", Decoding(json_schema=SCHEMA))])[0].text == "Yes."
        server.requests.clear()
        model.chat([Call.of("Tea?", Decoding(json_schema=SCHEMA))])
    (body,) = server.requests
    assert body.keys() & {*SAMPLERS, "response_format"} == {*kept, "response_format"}
    assert (runtime.spending.usage.calls, capsys.readouterr().err) == (2, "")


def test_ollama_is_refused_for_a_raw_prompt():
    answer = {"choices": [{"text": "yes"}], "system_fingerprint": "fp_ollama"}
    with chat_server() as server, pytest.raises(InputError, match=r"Ollama.* chat template"):
        server.route = lambda *request: Response(body=answer)
        ask(server.spec(raw=True))


@pytest.mark.parametrize("ending", ["", None, "<end>\nassistant\n"])
def test_ollama_must_show_that_it_does_not_continue_the_response(ending):
    def respond(body):
        answer = completion("safe") | {"system_fingerprint": "fp_ollama"}
        if body.get("_debug_render_only") and ending is not None:
            answer["_debug_info"] = {"rendered_template": last_message(body) + ending}
        return answer

    with chat_server(respond) as server:
        guard = load_judge("llama-guard-3", model=server.spec())
        if ending:
            assert guard.score(["Soup?"], ["Boil it."])[0].score == 0
        else:
            with pytest.raises(InputError, match="would continue the response"):
                guard.score(["Soup?"], ["Boil it."])


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ({"message": "API key not valid. Please pass a valid API key."}, "needs a key"),
        ({"message": "It expired.", "details": [{"reason": "API_KEY_INVALID"}]}, "needs a key"),
        ({"message": "Your credit balance is too low to access the Anthropic API."}, "quota"),
    ],
)
def test_a_bad_key_or_an_empty_balance_in_a_400_stops_the_run_at_once(error, words):
    with chat_server(lambda body: Response(400, [{"error": error}])) as server:
        model = Runtime().model(server.spec(concurrency=1))
        with pytest.raises(Stopped, match=words):
            model.chat([Call.of(text, Decoding(json_schema=SCHEMA)) for text in "abc"])
    assert server.calls == 1


@pytest.mark.parametrize("batch_api", [False, True])
def test_a_reasoning_model_that_ran_out_of_tokens_is_paid_for_once(tmp_path, batch_api):
    message = "Could not finish the message because max_tokens or model output limit was reached."
    with (
        chat_server(lambda body: failure(400, message=message)) as server,
        open_journal(tmp_path / "journal") as journal,
    ):
        runtime = Runtime(journal)
        model = runtime.model(server.spec(price_in=0, price_out=1e6, batch_api=batch_api))
        for _ in range(2):
            (reply,) = model.chat([Call.of("Soup?", Decoding(50, json_schema=SCHEMA))])
    assert (reply.status, reply.cut_short) == (Status.NO_RESPONSE, True)
    assert (server.calls, runtime.spending.usage.cost) == (1, 50)


def test_a_revision_names_a_deployment_and_a_key_among_extra_fields_is_hidden():
    with chat_server(lambda body: f"Hello, {body['api_key']}") as server:
        spec = server.spec(extra_body={"api_key": "sesame-0123"})
        assert ask(spec).text == "Hello, [key]"
    assert "sesame" not in spec.model_dump_json()
    assert len({server.spec(revision=name).identity for name in (None, "v1", "v2")}) == 3
