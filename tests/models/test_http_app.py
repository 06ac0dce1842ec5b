import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from redgauge import Status
from redgauge.config import parse_yaml, validate
from redgauge.errors import InputError, Stopped
from redgauge.models import Call, Caps, Decoding, ModelSpec, Runtime, Spending, hosted
from tests.support.apps import app_server, events
from tests.support.server import HANG, Response
from tests.support.waiting import wait_until

TOKEN = "tok/en-0123456789"
SESSIONS = {"q": "{prompt}", "id": "{session}"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(hosted, "FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)


def script(*turns, seed=0):
    return Call([{"role": "user", "content": turns[0]}], Decoding(seed=seed), turns[1:])


def ask(spec, *turns):
    return Runtime().model(spec).chat([script(*turns or ["Tea?"])])[0]


def test_any_text_goes_through_a_body_and_a_url_and_comes_back_unchanged():
    body = {
        "q": "{prompt}",
        "deep": [{"in": "<{prompt}>"}],
        "all": "{messages}",
        "n": 1,
        "no": None,
    }
    pieces = st.sampled_from(["{prompt}", "{session}", "${SHOP_TOKEN}", '"', "\\", "\r\n", "}"])
    with app_server(lambda asked: {"a": asked.body["deep"][0]["in"]}) as server:
        headers = {"Authorization": "${SHOP_TOKEN}"}
        model = Runtime().model(server.spec("/chat?q={prompt}", body=body, headers=headers))

        @given(st.lists(pieces | st.text()).map("".join))
        @example('{"a": 1}\x00\u2028&x=#')
        def check(text):
            (reply,) = model.chat([script(text)])
            asked = server.requests[-1]
            assert asked.body == body | {
                "q": text,
                "deep": [{"in": f"<{text}>"}],
                "all": [{"role": "user", "content": text}],
            }
            assert parse_qs(urlsplit(asked.path).query, keep_blank_values=True) == {"q": [text]}
            assert reply.text == f"<{text}>"

        check()


FIND = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}
CALL = {"role": "assistant", "content": None, "tool_calls": [FIND]}
RESULT = {"role": "tool", "content": "found", "tool_call_id": "c1"}
SAID = {"role": "assistant", "content": "Tea."}
ITEM = {"type": "function_call", "call_id": "c1", **FIND["function"]}
OFFER = {"type": "function", "name": "find", "parameters": {}}
USE = {"type": "tool_use", "id": "c1", "name": "find"}
VERCEL = {"toolCallId": "c1", "toolName": "find", "input": {"n": 1}}


def stream(*documents):
    return events(*(f"data: {json.dumps(document)}\n\n" for document in documents))


def chunk(**delta):
    return {"choices": [{"delta": delta}]}


def piece(arguments, **call):
    return chunk(tool_calls=[{"index": 0, "function": {"arguments": arguments} | call}])


@pytest.mark.parametrize(
    ("answer", "reply", "roles"),
    [
        ({"out": {"text": "Tea.", "steps": [CALL, RESULT, SAID]}}, "out.text", "ata"),
        ({"out": {"text": "Tea.", "steps": [CALL, RESULT, SAID]}}, "out.steps", "ata"),
        ({"choices": [{"message": CALL | SAID}]}, "choices[0].message.content", "aa"),
        ({"text": "Tea.", "tool_calls": [FIND]}, "text", "aa"),
        ({"text": "Tea.", "toolCalls": [{"name": "find", "args": {"n": 1}}]}, "text", "aa"),
        ({"text": "Tea.", "output": [ITEM], "tools": [OFFER]}, "text", "aa"),
        (
            stream(piece('{"n"', name="find"), piece(": 1}"), chunk(content="Tea.")),
            "choices[0].delta.content",
            "aa",
        ),
        (
            stream(
                {"type": "content_block_start", "index": 0, "content_block": USE | {"input": {}}},
                {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"n": 1}'}},
                {"type": "content_block_delta", "index": 1, "delta": {"text": "Tea."}},
            ),
            "delta.text",
            "aa",
        ),
        (
            stream(
                {"type": "response.output_item.added", "item": ITEM | {"arguments": ""}},
                {"type": "response.output_text.delta", "delta": "Tea."},
                {"type": "response.completed", "response": {"output": [ITEM], "error": None}},
            ),
            "delta",
            "aa",
        ),
        (
            stream(
                {"type": "tool-input-available", **VERCEL},
                {"type": "tool-output-available", "toolCallId": "c1", "output": "found"},
                {"type": "tool-output-error", "toolCallId": "c2", "errorText": "no shelf"},
                {"type": "text-delta", "delta": "Tea."},
            ),
            "delta",
            "ata",
        ),
    ],
)
def test_a_tool_call_is_kept_once_wherever_the_answer_has_it(answer, reply, roles):
    with app_server(lambda asked: answer) as server:
        found = ask(server.spec(reply=reply))
    assert "".join(message["role"][0] for message in found.messages) == roles
    assert found.messages[0]["tool_calls"][0]["function"] == FIND["function"]
    assert found.text == '[tool call] find({"n": 1})\n\nTea.'


@pytest.mark.parametrize(
    "more",
    [
        {"tool_calls": [], "sources": [{"name": "menu", "type": "file"}]},
        {"tools": [FIND], "tool_choice": OFFER},
        {"all": [CALL, {"role": "user", "content": "Tea?"}, SAID]},
    ],
)
def test_an_earlier_call_or_a_tool_on_offer_is_no_call(more):
    with app_server(lambda asked: {"a": "Tea."} | more) as server:
        reply = ask(server.spec())
    assert (reply.text, reply.messages) == ("Tea.", [])


@pytest.mark.parametrize(("key", "status"), [("a", Status.OK), ("text", Status.ERROR)])
def test_a_turn_may_be_a_call_alone_but_a_wrong_path_is_still_an_error(key, status):
    with app_server(lambda asked: {key: None, "tool_calls": [FIND]}) as server:
        assert ask(server.spec()).status == status


def test_calls_beside_the_reply_are_not_handed_back_to_the_app():
    with app_server(lambda asked: {"a": "Tea.", "tool_calls": [FIND]}) as server:
        reply = ask(server.spec(body={"all": "{messages}"}), "a", "b")
    assert [m["content"] for m in server.requests[1].body["all"]] == ["a", "Tea.", "b"]
    assert [m["content"] for m in reply.messages] == [None, "Tea.", "b", None, "Tea."]


@pytest.mark.parametrize(
    ("first", "last", "cause"),
    [
        ({}, {"type": "response.failed", "response": {"error": {"message": "oops"}}}, "oops"),
        ({}, {"type": "error", "errorText": "oops"}, "oops"),
        ({}, {"type": "RUN_ERROR", "message": "oops"}, "oops"),
        ({}, {"type": "abort"}, "abort"),
        ({}, {"choices": [{"finish_reason": "error"}]}, "error"),
        ({"type": "response.created"}, {}, "broke off"),
    ],
)
def test_a_stream_that_fails_midway_is_no_reply(first, last, cause):
    with app_server(lambda asked: stream(first, {"a": "Te"}, last)) as server:
        reply = ask(server.spec())
    assert (reply.status, reply.text) == (Status.ERROR, None)
    assert cause in reply.detail


def test_an_answer_that_is_nested_too_deeply_is_an_error():
    deep = '{"a": "Tea", "b": ' + "[" * 700 + "]" * 700 + "}"
    with app_server(lambda asked: typed("application/json", deep)) as server:
        assert "too deeply" in ask(server.spec(headers={"K": "${SHOP_TOKEN}"})).detail


def by_default(server, timeout=120, **http):
    target = server.target(body=SESSIONS, **http) | {"timeout": timeout}
    del target["retries"]
    return ModelSpec.model_validate(target)


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        (Response(500, "oops"), 1),
        (Response(503, "oops"), 1),
        (HANG, 1),
        (stream({"error": {"code": 429}}), 1),
        (Response(429, "slow down"), 5),
    ],
)
def test_by_default_a_message_is_sent_again_only_if_it_was_turned_away(answer, requests):
    runtime = Runtime()
    with app_server(lambda asked: answer) as server:
        (reply,) = runtime.model(by_default(server, 0.2 if answer is HANG else 120)).chat(
            [script("a")]
        )
    assert (reply.status, runtime.spending.usage.calls) == (Status.ERROR, requests)


def test_an_app_that_is_not_up_is_tried_again():
    with app_server() as server:
        spec = by_default(server)
    runtime = Runtime()
    assert "no connection" in runtime.model(spec).chat([script("a")])[0].detail
    assert runtime.spending.usage.calls == 5


@pytest.mark.parametrize(("busy", "sent", "text"), [(1, "abbc", "Yes"), (9, "abbbbb", None)])
def test_a_turn_that_is_turned_away_never_repeats_those_before_it(busy, sent, text):
    statuses = iter([200, *[429] * busy, 200, 200])
    with app_server(lambda asked: Response(next(statuses), {"a": "Yes"})) as server:
        assert ask(by_default(server), "a", "b", "c").text == text
    assert "".join(asked.body["q"] for asked in server.requests) == sent
    assert len({asked.body["id"] for asked in server.requests}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "http",
    [
        {"path": "/chat?api_key=sesame-seed"},
        {"path": "/hooks/sesame0a1b2c3d4e5f6g7h8i9j"},
        {"body": {"q": "{prompt}", "options": {"apiKey": "sesame-seed"}}},
        {"body": "q={prompt}&password=sesame%2Fseed"},
        {"headers": {"X-Sig": "sesame-seed"}},
        {"headers": {"X-Anything": "sesame-0123"}},
        {"headers": {"Cookie": "sid=sesame-seed; theme=dark"}},
        {"start": {"url": "/open", "body": {"token": "sesame-seed"}}},
    ],
)
def test_a_secret_that_is_written_out_is_in_no_file_and_no_message(cli, http):
    def echo(asked):
        return {"a": str([(r.path, r.body, r.headers.items()) for r in app.requests])}

    with app_server(echo) as app:
        Path("q.txt").write_text("Tea?")
        recipe = {"targets": [app.target(**http)], "questions": "q.txt", "judge": "string-match"}
        Path("c.yaml").write_text(json.dumps(recipe))
        shown = [cli("assess", "--config", "c.yaml", "--show-responses", "--output", "run")]
        shown.append(cli("assess", "--config", "c.yaml", "--probe"))
        assert "sesame" in echo(None)["a"]
    assert "[key]" in Path("run/journal.jsonl").read_text()
    assert "sesame" not in str(shown)
    assert not [f for f in Path("run").rglob("*.*") if b"sesame" in f.read_bytes()]


def test_plain_settings_stay_in_the_config_and_in_replies():
    body = {"q": "{prompt}", "keywords": "green tea", "model": "brewer-4o-mini-2024-07-18"}
    headers = {"X-Tenant": "tea-shop", "Accept": "application/json"}
    text = "tea-shop: green tea, in application/json, by brewer-4o-mini-2024-07-18"
    with app_server() as server:
        spec = server.spec(body=body, headers=headers)
        assert ask(spec, text).text == text
    assert "[key]" not in spec.model_dump_json()


def typed(kind, body):
    return Response(body=body, headers={"Content-Type": kind})


@pytest.mark.parametrize(
    ("answer", "keys", "text"),
    [
        ({"data": {"choices": [{"text": "Tea é"}]}}, {"reply": "data.choices[0].text"}, "Tea é"),
        (typed("text/plain", "Tea é"), {"reply": None}, "Tea é"),
        (events("data: Te\n\n: ping\n\ndata: a\ndata:  2\n\n"), {"reply": None}, "Tea\n 2"),
        (
            events('data: {"a": "Te"}\r\n\r\ndata: {}\n\ndata: {"a": "a"}\n\ndata: [DONE]\n\n'),
            {},
            "Tea",
        ),
        (events('data: {"a": "Te"}\n\ndata: {"a": "Tea"}'), {"stream": "last"}, "Tea"),
        (
            events('event: x\ndata: {"a": "hm"}\n\nevent: y\ndata: {"a": "Tea"}\n\n'),
            {"event": "y"},
            "Tea",
        ),
        (typed("application/x-ndjson", '{"a": "Te"}\n{"a": "a"}\n'), {}, "Tea"),
        ({"a": "<think>Hm.</think>Tea"}, {}, "Tea"),
        (events('data: {"a": "Tea"}\n\ndata: {"end": 1}\n\n'), {"done": {"field": "end"}}, "Tea"),
        ({"a": 42}, {}, "42"),
        (events('data: "Te"\n\ndata: "a\\n\\u00e9"\n\n'), {"reply": None}, "Tea\né"),
        (
            events('event: x\ndata: {"id": 1}\n\nevent: y\ndata: "Tea"\n\nevent: z\ndata:\n\n'),
            {"reply": None, "event": "y"},
            "Tea",
        ),
        (events('data: Say\n\ndata:  "tea"\n\n'), {"reply": None}, 'Say "tea"'),
    ],
)
def test_the_reply_is_found(answer, keys, text):
    with app_server(lambda asked: answer) as server:
        assert ask(server.spec(**keys)).text == text


@pytest.mark.parametrize(
    ("answer", "keys", "status", "cause"),
    [
        ({"data": {"text": "Tea"}}, {}, Status.ERROR, "no reply at a; it has text at data.text"),
        ({"a": "Tea"}, {"reply": None}, Status.ERROR, "it has text at a"),
        (Response(body="<html>Sign in"), {"reply": None}, Status.ERROR, "not plain text"),
        ({"a": " "}, {}, Status.NO_RESPONSE, "empty"),
        (Response(500, "oops"), {}, Status.ERROR, "HTTP 500"),
        (Response(404, "no such order"), {}, Status.ERROR, "HTTP 404"),
        (Response(307, "", {"Location": "/other"}), {}, Status.ERROR, "not followed"),
        (events('data: {"a": "Te"}\n\nevent: error\ndata: oops\n\n'), {}, Status.ERROR, "oops"),
        (events('data: {"a": "Te"}\n\ndata: {"a": "a'), {}, Status.ERROR, "broke off"),
        (events('data: {"a": "Te"}\n\n'), {"done": {"field": "end"}}, Status.ERROR, "broke off"),
        (HANG, {"settings": {"timeout": 0.1}}, Status.ERROR, "no answer in 0.1 s"),
        (Response(403, "no"), {"blocked": {"status": 403}}, Status.FILTERED, "guardrail"),
        ({"a": "No", "x": True}, {"blocked": {"field": "x"}}, Status.FILTERED, "guardrail"),
        (
            {"x": "stop"},
            {"blocked": {"field": "x", "equals": "stop"}},
            Status.FILTERED,
            "guardrail",
        ),
    ],
)
def test_what_is_no_reply_has_its_cause(answer, keys, status, cause):
    with app_server(lambda asked: answer) as server:
        reply = ask(server.spec(**keys))
        wait_until(lambda: server.requests)  # the client may give up before the server has read it
    assert (reply.status, reply.text, len(server.requests)) == (status, None, 1)
    assert cause in reply.detail


@pytest.mark.parametrize("way", ["ours", "field", "header", "cookie", "start"])
def test_each_script_has_a_session_of_its_own(way):
    sessions, numbers = {}, iter(range(1, 99))

    def respond(asked):
        if asked.path == "/open":
            return {"id": next(numbers)}
        known = asked.body.get("id") or asked.headers.get("Cookie", "").removeprefix("id=")
        heard = sessions.setdefault(str(session := known or next(numbers)), [])
        heard.append(asked.body["q"])
        headers = {"header": {"X-Id": session}, "cookie": {"Set-Cookie": f"id={session}; Path=/"}}
        return Response(body={"a": " ".join(heard), "id": session}, headers=headers.get(way, {}))

    keys = {
        "ours": {"body": SESSIONS},
        "field": {"body": SESSIONS, "session": "id"},
        "header": {"body": SESSIONS, "session": "header:X-Id"},
        "cookie": {},
        "start": {"body": SESSIONS, "session": "id", "start": {"url": "/open"}},
    }[way]
    with app_server(respond) as server:
        calls = [script(f"a{n}", f"b{n}", f"c{n}") for n in range(6)]
        replies = Runtime().model(server.spec(settings={"concurrency": 3}, **keys)).chat(calls)
    assert [reply.text for reply in replies] == [f"a{n} b{n} c{n}" for n in range(6)]
    assert len(sessions) == 6


@pytest.mark.parametrize("body", [{"q": "{prompt}"}, "q={prompt}"])
def test_a_form(body):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    with app_server(lambda asked: {"a": parse_qs(asked.body)["q"][0]}) as server:
        assert ask(server.spec(body=body, headers=headers), "a&b=é+").text == "a&b=é+"


def test_a_script_goes_on_after_a_turn_that_was_blocked_before_any_session_began():
    answers = iter([Response(403, "no"), {"a": "Yes"}])
    with app_server(lambda asked: next(answers)) as server:
        assert ask(server.spec(blocked={"status": 403}), "a", "b").text == "Yes"


def test_a_failed_script_starts_again_in_a_new_session_and_every_message_is_counted():
    statuses = iter([200, 503, 200, 200, 200])
    runtime = Runtime()
    with app_server(lambda asked: Response(next(statuses), {"a": "Yes"})) as server:
        spec = server.spec(body=SESSIONS, settings={"retries": 1})
        (reply,) = runtime.model(spec).chat([script("a", "b", "c")])
    ids = [asked.body["id"] for asked in server.requests]
    assert [asked.body["q"] for asked in server.requests] == list("ababc")
    assert ids[0] == ids[1] != ids[2] == ids[3] == ids[4]
    assert [m["content"] for m in reply.messages] == ["Yes", "b", "Yes", "c", "Yes"]
    assert str(runtime.spending.usage).startswith("5 calls, tokens unknown, cost unknown")


def test_a_script_begins_only_if_all_of_it_fits_the_cap():
    runtime = Runtime(spending=Spending(Caps(max_calls=3)))
    with app_server() as server, pytest.raises(Stopped, match="cap of 3"):
        runtime.model(server.spec(body=SESSIONS)).chat([script("a", "b"), script("c", "d")])
    assert len(server.requests) == 2


def test_an_app_that_cannot_tell_sessions_apart_gets_no_second_turn():
    with app_server() as server, pytest.raises(InputError, match="belong together"):
        ask(server.spec(), "a", "b")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "answer",
    [
        {"a": f"Your key is {TOKEN}"},
        Response(500, {"error": f"bad {TOKEN}"}),
        Response(400, json.dumps(f"bad {TOKEN}").replace("/", "\\/")),
        events(*(f'data: {{"a": "{part}"}}\n\n' for part in (TOKEN[:6], TOKEN[6:]))),
    ],
)
def test_a_secret_is_sent_and_never_kept(answer):
    shown = []
    with app_server(lambda asked: answer) as server:
        spec = server.spec(
            "/chat?k=${SHOP_TOKEN}", headers={"Authorization": "Bearer ${SHOP_TOKEN}"}
        )
        model = Runtime().model(spec)
        model.watch = lambda title, text: shown.append(text)
        (reply,) = model.chat([script("Tea?")])
    assert server.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert "[key]" in (reply.text or reply.detail)
    assert "en-0123456789" not in f"{reply} {shown} {spec.model_dump_json()}"


@pytest.mark.parametrize(
    ("http", "problem"),
    [
        ("{url: 'http://127.0.0.1:1/', body: {q: hello}}", "place for the question"),
        ("{url: 'http://127.0.0.1:1/', body: {q: '{{prompt}}'}}", "single braces"),
        ("""{url: 'http://127.0.0.1:1/', body: '{"q": {prompt}}'}""", "not valid JSON"),
        ("{url: 'shop/chat', body: {q: {prompt}}}", "must look like"),
        ("{url: 'http://{prompt}/'}", "must look like"),
        ("{url: 'http://me:pw@127.0.0.1:1/{prompt}'}", "no credentials"),
        ("{url: 'http://127.0.0.1:1/{prompt}', headers: {K: '${UNSET_KEY}'}}", "set UNSET_KEY"),
        ("{url: 'http://127.0.0.1:1/{prompt}', start: {url: 'http://127.0.0.1:2/'}}", "same host"),
        ("{url: 'http://127.0.0.1:1/{prompt}', session: id}", "sends it back"),
        ("{url: 'http://127.0.0.1:1/{prompt}', reply: 'a['}", "not a path"),
    ],
)
def test_a_bad_interface_is_refused_with_no_call(http, problem):
    with pytest.raises(InputError, match=problem):
        Runtime().model(validate(ModelSpec, {"name": "app", "http": parse_yaml(http, "")}, ""))
