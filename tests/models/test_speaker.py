"""A user whose messages are written as the conversation unfolds, for a model and for an app."""

from pathlib import Path

import pytest

from redgauge import Status
from redgauge.journal import open_journal
from redgauge.models import Call, Decoding, Runtime
from redgauge.models.chat import UserFailed
from tests.support.apps import app_server
from tests.support.server import chat_server


class Counter:
    """Says how many messages there have been, up to `last`."""

    key, turns = "counter", 3

    def __init__(self, last, fails=False):
        self.last, self.fails = last, fails

    def __call__(self, said):
        if len(said) > self.last and self.fails:
            raise UserFailed("lost for words")
        return str(len(said)) if len(said) <= self.last else None


@pytest.fixture(params=["model", "app"])
def echo(request):
    with chat_server() as server, app_server() as app:
        body = {"q": "{prompt}", "id": "{session}"}
        yield server.spec() if request.param == "model" else app.spec(body=body)


def converse(spec, user):
    with open_journal(Path("journal")) as journal:
        runtime = Runtime(journal)
        call = Call([{"role": "user", "content": "0"}], Decoding(), user=user)
        return runtime.model(spec).chat([call])[0], runtime.spending.usage.calls


@pytest.mark.parametrize(("last", "heard", "calls"), [(9, "02244", 3), (2, "022", 2)])
def test_it_speaks_until_it_ends_or_has_no_turn_left_and_is_replayed(echo, last, heard, calls):
    reply, made = converse(echo, Counter(last))
    assert ("".join(m["content"] for m in reply.messages), made) == (heard, calls)
    again, made = converse(echo, Counter(last))
    assert (again, again.time, made) == (reply, reply.time, 0)
    assert reply.time.endswith("+00:00")


def test_its_failure_is_an_error_that_is_not_kept(echo):
    reply, made = converse(echo, Counter(2, fails=True))
    assert (reply.status, reply.text, made) == (Status.ERROR, None, 2)
    assert reply.detail == "at turn 2 of 3: lost for words"
    assert converse(echo, Counter(9))[0].text == "4"
