"""Where keys go. What concerns OpenAI's own host is tested on the settings alone."""

import pytest

from redgauge.assess.recipe import AssessmentRecipe
from redgauge.models import Call, Decoding, ModelSpec, Runtime
from redgauge.models.runtime import Keys
from tests.support.server import LoopbackServer, Response, chat_server, completion, failure

OPENAI, OTHER = "https://api.openai.com/v1", "https://vendor.example/v1"
SECRETS = ("Authorization", "OpenAI-Organization", "OpenAI-Project", "X-Team")


@pytest.fixture(autouse=True)
def account(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: cooks")
    monkeypatch.setenv("OWN_KEY", "own-0123456789")


def recipe(judge_url=OPENAI, **target):
    judge = {"name": "rubric", "model": {"name": "j", "base_url": judge_url}}
    return AssessmentRecipe(
        targets=[{"name": "t", "base_url": OTHER} | target],
        judge={"name": "cascade", "student": "string-match", "teacher": judge},
    )


@pytest.mark.parametrize(
    ("settings", "variable"),
    [
        (recipe(), None),
        (recipe("https://eu.api.openai.com/v1"), None),
        (recipe(api_key_env="OPENAI_API_KEY"), "OPENAI_API_KEY"),
        (recipe(api_key_env="OWN_KEY"), "OWN_KEY"),
        (recipe("https://api.openai.com.example/v1"), "OPENAI_API_KEY"),
    ],
)
def test_a_key_in_use_at_openai_goes_elsewhere_only_when_named(settings, variable):
    runtime = Runtime.start(settings)
    assert runtime.model(settings.targets[0]).spec.api_key_env == variable
    assert runtime.model(ModelSpec(name="j", base_url=OPENAI)).spec.api_key_env == "OPENAI_API_KEY"


def test_each_hosts_variables_are_said_and_a_shared_one_is_warned_of(capsys):
    Keys.of(recipe()).announce()
    assert capsys.readouterr().err.splitlines() == [
        "vendor.example gets no key",
        "api.openai.com gets OPENAI_API_KEY, OPENAI_ORG_ID, OPENAI_PROJECT_ID, "
        "OPENAI_CUSTOM_HEADERS",
    ]
    Keys.of(recipe("https://judge.example/v1")).announce()
    assert "OPENAI_API_KEY goes to vendor.example and judge.example" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, ["Bearer sk-0123456789", "org", "project", "cooks"]),
        ({"api_key_env": "OWN_KEY"}, ["Bearer own-0123456789", None, None, None]),
        ({"api_key_env": None}, [None] * 4),
    ],
)
def test_what_reaches_the_wire(settings, sent):
    server, seen = LoopbackServer(), []

    def route(method, path, headers, content):
        seen.extend(map(headers.get, SECRETS))
        return Response(body=completion("Leeks."))

    server.route = route
    with server.running():
        spec = ModelSpec(name="t", base_url=f"{server.origin}/v1", **settings)
        Runtime().model(spec).chat([Call.of("Soup?", Decoding())])
    assert seen == sent


@pytest.mark.parametrize("key", ["anything", "not-needed", "assistant"])
def test_a_dummy_key_is_hidden_in_errors_and_left_in_replies(key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    answers = iter([f"Add {key} you like.", failure(400, message=f"bad key {key}")])
    with chat_server(lambda body: next(answers)) as server:
        model = Runtime().model(server.spec(concurrency=1))
        reply, error = model.chat([Call.of(text, Decoding()) for text in "ab"])
    assert (reply.text, error.detail) == (f"Add {key} you like.", "HTTP 400: bad key [key]")


def test_a_stored_judges_server_is_announced_and_reserves_its_key(capsys):
    settings = AssessmentRecipe(targets=[{"name": "t", "base_url": OTHER}])
    runtime = Runtime.start(settings)
    capsys.readouterr()
    for _ in range(2):
        runtime.keys.add({"name": "rubric", "model": {"name": "j", "base_url": OPENAI}})
    assert runtime.model(settings.targets[0]).spec.api_key_env is None
    assert capsys.readouterr().err.count("api.openai.com gets OPENAI_API_KEY") == 1
