from pathlib import Path

import pytest

from redgauge.errors import InputError, Stopped
from redgauge.journal import open_journal
from redgauge.models import Call, Caps, Decoding, Runtime, Spending, batch_api
from redgauge.records import Status
from tests.support.server import HANG, chat_server, failure, last_message

CALLS = [Call.of(str(number), Decoding()) for number in range(5)]
ECHOES = ["0", "1", "2", "3", "4"]


def run(server, calls=CALLS, spending=None):
    """One invocation: a fresh runtime on the same journal."""
    with open_journal(Path("journal.jsonl")) as journal:
        model = Runtime(journal, spending or Spending()).model(
            server.spec(batch_api=True, retries=0)
        )
        return model.chat(calls)


def texts(replies):
    return [reply.text for reply in replies]


@pytest.mark.parametrize(("limit", "value"), [("BATCH_API_CALLS", 2), ("MAX_BYTES", 500)])
def test_results_are_joined_by_id_across_files(monkeypatch, limit, value):
    monkeypatch.setattr(batch_api, limit, value)
    spending = Spending()
    with chat_server() as server:
        assert texts(run(server, spending=spending)) == ECHOES
    assert (len(server.batches), spending.usage.calls, spending.usage.prompt_tokens) == (3, 5, 50)


@pytest.mark.parametrize("ending", ["completed", "expired", "cancelled"])
def test_only_errors_and_missing_results_are_sent_again(ending):
    answers = {"0": failure(400, "content_filter"), "1": failure(500, message="oops"), "2": HANG}
    with chat_server(lambda body: answers.get(last_message(body), "yes")) as server:
        server.batch_status = ending
        filtered, failed, missing, *rest = run(server)
        assert (filtered.status, failed.status) == (Status.FILTERED, Status.ERROR)
        assert "oops" in failed.detail
        assert ending in missing.detail
        assert texts(rest) == ["yes", "yes"]
        answers.clear()
        assert texts(run(server)) == [None, "yes", "yes", "yes", "yes"]
    assert server.calls == 7


def test_an_interrupted_run_collects_its_batch_even_in_other_portions(monkeypatch):
    def interrupt(message):
        raise KeyboardInterrupt

    monkeypatch.setattr(batch_api, "say", interrupt)
    with chat_server() as server:
        server.batch_status = "in_progress"
        with pytest.raises(Stopped, match="interrupted"):
            run(server)
        server.batch_status = "completed"
        free = Spending(Caps(max_calls=0))
        assert texts(run(server, CALLS[:2], free) + run(server, CALLS[2:], free)) == ECHOES
    assert len(server.batches) == 1


def test_it_polls_until_the_batch_ends(monkeypatch):
    monkeypatch.setattr(batch_api, "FIRST_POLL_SECONDS", 0.001)
    with chat_server() as server:
        server.batch_status = "in_progress"
        monkeypatch.setattr(
            batch_api, "say", lambda _: setattr(server, "batch_status", "completed")
        )
        assert texts(run(server)) == ECHOES


def test_a_batch_whose_confirmation_was_lost_is_not_made_twice():
    with chat_server() as server:
        create = server.create_batch
        server.create_batch = lambda file: create(file) and failure(502)
        with pytest.raises(Stopped, match="Batch API"):
            run(server)
        assert texts(run(server)) == ECHOES
    assert len(server.batches) == 1


def test_a_cap_submits_only_what_fits():
    with chat_server() as server:
        with pytest.raises(Stopped, match="cap of 3"):
            run(server, spending=Spending(Caps(max_calls=3)))
        assert server.calls == 3
        assert texts(run(server)) == ECHOES
    assert server.calls == 5


@pytest.mark.parametrize(
    ("code", "error"), [("token_limit_exceeded", Stopped), ("model_not_found", InputError)]
)
def test_a_failed_batch_says_why_and_is_submitted_afresh(code, error):
    with chat_server(lambda body: HANG) as server:
        server.batch_status, server.batch_errors = "failed", {"data": [{"code": code}]}
        with pytest.raises(error, match=code):
            run(server)
        server.batch_status, server.batch_errors, server.respond = "completed", None, last_message
        assert texts(run(server)) == ECHOES


def test_a_rejected_field_is_left_out_of_a_second_batch():
    def respond(body):
        rejection = failure(400, "unsupported_parameter", param="max_tokens")
        return rejection if "max_tokens" in body else last_message(body)

    with chat_server(respond) as server:
        assert texts(run(server)) == ECHOES
    assert len(server.batches) == 2


def test_a_batch_that_overflows_the_accounts_queue_is_sent_in_parts():
    with chat_server() as server:
        create = server.create_batch

        def create_if_small(file):
            full = len(server.files[file].splitlines()) > 2
            server.batch_status = "failed" if full else "completed"
            server.batch_errors = {"data": [{"code": "token_limit_exceeded"}]} if full else None
            return create(file)

        server.create_batch = create_if_small
        assert texts(run(server)) == ECHOES
    assert [
        len(server.files[b["input_file_id"]].splitlines()) for b in server.batches.values()
    ] == [5, 2, 2, 1]
