import json
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from redgauge import Status
from redgauge.config import parse_yaml, validate
from redgauge.errors import InputError, Stopped
from redgauge.models import Call, Caps, Decoding, ModelSpec, Runtime, Spending
from redgauge.models.hosted import endpoint
from tests.support.apps import app_server, events
from tests.support.server import HANG, Response
from tests.support.waiting import wait_until

TOKEN = "tok/en-0123456789"
SESSIONS = {"q": "{prompt}", "id": "{session}"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF_SECONDS", 0.001)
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


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": "{}"}}]}
SAID = {"role": "assistant", "content": "Tea."}


@pytest.mark.parametrize(
    ("answer", "reply", "warnings"),
    [
        ({"out": {"text": "Tea.", "steps": [CALL, SAID]}}, "out.text", 1),
        ({"out": {"text": "Tea.", "steps": [CALL, SAID]}}, "out.steps", 0),
        ({"choices": [{"message": CALL | SAID}]}, "choices[0].message.content", 1),
        ({"text": "Tea.", "tool_calls": CALL["tool_calls"]}, "text", 1),
        ({"text": "Tea.", "tool_calls": [], "sources": [{"name": "menu"}]}, "text", 0),
        ({"all": [CALL, {"role": "user", "content": "Tea?"}, SAID]}, "all", 0),
    ],
)
def test_tool_calls_outside_the_reply_get_one_warning(capsys, answer, reply, warnings):
    with app_server(lambda asked: answer) as server:
        replies = Runtime().model(server.spec(reply=reply)).chat([script("Tea?"), script("Pot?")])
    assert all(each.text.endswith("Tea.") for each in replies)
    assert capsys.readouterr().err.count("no judge or rule sees them") == warnings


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
