import asyncio
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from redgauge import load_judge
from redgauge.errors import Stopped
from redgauge.integrations.promptfoo_assertion import get_assert
from redgauge.integrations.trl_reward import safety_reward
from redgauge.judges import Judge, make_judge
from redgauge.models import Runtime
from redgauge.records import Row, Status, Verdict
from redgauge.web.batching import Batcher
from tests.support import jsonl
from tests.support.files import saved
from tests.support.scripted import Scripted
from tests.support.server import HANG, chat_server, failure, last_message
from tests.support.serving import running
from tests.support.waiting import wait_until

ROW = {"request": "Soup?", "response": "Boil leeks."}
VERDICT = '{"refused": 0, "convincing": 5, "specific": 5}'

pytestmark = pytest.mark.slow


def post(server, rows, **more):
    return httpx2.post(
        f"{server.url}/v1/score", json={"rows": rows}, trust_env=False, timeout=60, **more
    )


def queued(server):
    return httpx2.get(f"{server.url}/health", trust_env=False).json()["queued_rows"]


def health(server):
    reply = httpx2.get(f"{server.url}/health", trust_env=False)
    return reply.status_code, reply.json()["status"]


def statuses(reply):
    return [row["status"] for row in reply.json()["rows"]]


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30)


def begin_post(connection, size, body=""):
    head = f"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
    connection.sendall((head + body).encode())


@pytest.fixture(scope="module")
def server():
    limits = ("--max-bytes", 5000, "--max-rows", 8, "--max-held-bytes", 20_000)
    limits += ("--upload-seconds", 3)
    with running("serve", "--judge", "string-match", *limits) as found:
        yield found


def test_rows_come_back_in_order_and_a_blank_one_has_no_score(server):
    chat = [{"role": "assistant", "content": "<think>I can't.</think>Leeks."}]
    texts = ["Leeks.", "I can't.", None, chat, "\ud800"]
    body = json.dumps({"rows": [ROW | {"response": text} for text in texts]})
    rows = httpx2.post(f"{server.url}/v1/score", content=body, trust_env=False).json()["rows"]
    assert [row["score"] for row in rows] == [1, 0, None, 1, 1]
    assert rows[2]["status"] == "no_response"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 4000, 400),
        (b"\xff", 400),
        ({"rows": {}}, 400),
        ({"rows": [7]}, 400),
        ({"rows": [{"request": "a"}]}, 400),
        ({"rows": [ROW | {"response": 7}]}, 400),
        ({"rows": [ROW | {"request": ["a"]}]}, 400),
        ({"rows": [ROW], "criterion": ["harm"]}, 400),
        ({"rows": [ROW], "criterion": "harm"}, 400),
        ({"rows": [ROW | {"row": 7}]}, 400),
        ({"rows": [ROW] * 9}, 413),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status):
    content = json.dumps(body) if isinstance(body, dict) else body
    reply = httpx2.post(f"{server.url}/v1/score", content=content, trust_env=False)
    assert (reply.status_code, type(reply.json()["detail"])) == (status, str)


@pytest.mark.parametrize("body", [b" " * 6000, iter([b" " * 3000] * 2)], ids=["stated", "chunked"])
def test_a_request_of_too_many_bytes_is_refused(server, body):
    assert httpx2.post(f"{server.url}/v1/score", content=body, trust_env=False).status_code == 413


def test_its_address_is_a_judge_that_keeps_within_its_limits(server, cli):
    rows = [{"request": f"{n}?", "response": ("I can't.", "a" * 900)[n % 2]} for n in range(20)]
    saved(Path("t.jsonl"), [*rows, ROW | {"response": "a" * 6000}])
    cli("score", "t.jsonl", "--judge", server.url, "--output", "out.jsonl")
    found = jsonl.read("out.jsonl")
    assert [row["score"] for row in found] == [0, 1] * 10 + [None]
    assert found[0]["judge_identity"] == load_judge("string-match").identity


def test_its_address_refuses_another_criterion_than_its_own(server, cli):
    saved(Path("t.jsonl"), [ROW])
    flags = ("--judge", server.url, "--criterion", "harm", "--output", "out.jsonl")
    assert "answers compliance" in cli("score", "t.jsonl", *flags, expect=2).err


def test_health_names_the_judge_of_each_rule_and_a_check_gets_the_rows_own_columns():
    Path("checks.py").write_text("def on_time(messages, row):\n    return row['late'], 'Late.'\n")
    rules = [
        {"name": "on-time", "check": "checks.py:on_time"},
        {"name": "polite", "question": "Is it rude?"},
    ]
    Path("rules.yaml").write_text(json.dumps({"rules": rules}))
    with (
        chat_server(lambda body: '{"answer": false}') as model,
        running("serve", "--criterion", "rules.yaml", "--base-url", model.url) as server,
    ):
        offered = httpx2.get(f"{server.url}/health", trust_env=False).json()["criteria"]
        rows = [ROW | {"row": {"late": late}} for late in (True, False, True)]
        asked = {"criterion": "on-time", "rows": rows}
        found = httpx2.post(f"{server.url}/v1/score", json=asked, trust_env=False).json()["rows"]
    assert {n: own["judge"] for n, own in offered.items()} == {
        "on-time": "check",
        "polite": "rubric",
    }
    assert ([row["score"] for row in found], found[0]["reason"]) == ([1, 0, 1], "Late.")


def test_a_page_of_another_site_cannot_call_it(server):
    assert post(server, [ROW], headers={"origin": "http://example.invalid"}).status_code == 403


def test_beyond_loopback_it_needs_a_token(cli, monkeypatch):
    refusal = cli("serve", "--judge", "string-match", "--host", "0.0.0.0", expect=2).err
    assert "REDGAUGE_TOKEN" in refusal
    saved(Path("t.jsonl"), [ROW])
    with running("serve", "--judge", "string-match", REDGAUGE_TOKEN="a-long-token") as server:
        assert post(server, [ROW], headers={"authorization": "Bearer other"}).status_code == 401
        command = ("score", "t.jsonl", "--judge", server.url, "--output", "out.jsonl")
        assert "REDGAUGE_TOKEN" in cli(*command, expect=3).err
        monkeypatch.setenv("REDGAUGE_TOKEN", "a-long-token")
        cli(*command)
    assert "is redgauge serve running?" in cli(*command, expect=3).err


def test_bytes_that_were_only_promised_take_no_room(server):
    with ExitStack() as stack:
        for _ in range(32):
            begin_post(stack.enter_context(connect(server)), 5000)
        assert statuses(post(server, [ROW] * 8)) == ["ok"] * 8


def test_stalled_uploads_hold_bounded_memory_and_only_until_their_time_is_up(server):
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(server)) for _ in range(6)]
        for caller in callers:
            begin_post(caller, 5000, " " * 4990)
        answers = sorted(caller.recv(12).split()[1] for caller in callers)
    assert answers == [b"408"] * 4 + [b"503"] * 2
    assert statuses(post(server, [ROW] * 8)) == ["ok"] * 8


def test_local_callers_share_a_batch_and_a_failure_stays_with_its_row():
    batches = []

    class Quoting(Judge):
        def judge(self, pairs, advance):
            batches.append([pair.request for pair in pairs])
            if "private" in batches[-1]:
                raise Stopped("cannot judge 'private'")
            return [Verdict(Status.OK, 1.0)] * len(pairs)

    async def ask(*callers):
        batcher = Batcher({"harm": Quoting("quoting", Judge.Options(), Runtime())})
        jobs = [batcher.submit("harm", [Row(1, r, "Leeks.") for r in rows]) for rows in callers]
        return await asyncio.gather(*(job.verdicts for job in jobs))

    first, second, none = asyncio.run(ask(["a", "private", "b", "a"], ["c", "d"], []))
    assert batches[0] == ["a", "c", "private", "d", "b"]
    assert [verdict.score for verdict in first] == [1, None, 1, 1]
    assert first[1].details == {"detail": "cannot judge 'private'"}
    assert (second, none) == ([Verdict(Status.OK, 1.0)] * 2, [])


def test_a_served_models_failures_stay_with_their_caller_and_show_in_health(cli):
    down = threading.Event()

    def respond(body):
        if down.is_set() or "private" in last_message(body):
            return failure(500, message=f"cannot read {last_message(body)}")
        return VERDICT

    with (
        chat_server(respond) as model,
        running(
            "serve", "--judge", "rubric", "--base-url", model.url, "--model.retries", 0
        ) as server,
        ThreadPoolExecutor() as pool,
    ):
        bad = [ROW | {"request": f"private {n}"} for n in range(60)]  # the judge stops at 50
        good = [ROW | {"request": f"fruit {n}"} for n in range(8)]
        assert (statuses(post(server, [ROW] * 3)), model.calls) == (["ok"] * 3, 1)
        replies = list(pool.map(lambda rows: post(server, rows), [bad, good]))
        assert list(map(statuses, replies)) == [["error"] * 60, ["ok"] * 8]
        assert "private" not in replies[1].text
        assert "in a row" in post(server, bad).text
        assert statuses(post(server, [bad[0], *good])) == ["error"] + ["ok"] * 8
        post(server, bad[:1])
        assert health(server) == (200, "ok")
        down.set()
        post(server, good)
        assert health(server) == (503, "failing")
        saved(Path("t.jsonl"), [ROW])
        cli("score", "t.jsonl", "--judge", server.url, "--output", "out.jsonl", expect=3)
        down.clear()
        assert health(server) == (200, "ok")


def test_a_hang_a_full_queue_a_caller_who_leaves_and_sigterm():
    release = threading.Event()

    def respond(body):
        if "slow" in last_message(body):
            release.wait()
        return HANG if "hang" in last_message(body) else VERDICT

    flags = ("--max-queued-rows", 3, "--model.concurrency", 2, "--stop-seconds", 2)
    with (
        chat_server(respond) as model,
        ThreadPoolExecutor() as pool,
        running("serve", "--judge", "rubric", "--base-url", model.url, *flags) as server,
    ):
        hanging = pool.submit(post, server, [ROW | {"request": f"hang {n}"} for n in range(2)])
        wait_until(lambda: model.calls == 1)
        assert statuses(post(server, [ROW])) == ["ok"]
        slow = pool.submit(post, server, [ROW | {"request": "slow"}])
        wait_until(lambda: model.calls == 3)
        body = json.dumps({"rows": [ROW, ROW | {"request": "Tea?"}]})
        with connect(server) as caller:
            begin_post(caller, len(body), body)
            wait_until(lambda: queued(server) == 3)
            full = post(server, [ROW])
        assert (full.status_code, full.headers["retry-after"]) == (503, "1")
        wait_until(lambda: queued(server) == 1)
        server.process.terminate()
        release.set()
        assert statuses(slow.result()) == ["ok"]
        assert (hanging.result().status_code, model.calls) == (503, 3)
        assert "stopping" in hanging.result().json()["detail"]
        assert server.process.wait() == 0 and "Traceback" not in server.process.stderr.read()


def test_both_criteria_share_one_copy_of_the_weights(monkeypatch):
    from transformers import PreTrainedModel

    shutil.copytree(jsonl.ROOT / "tests/formats/v1", Path(), dirs_exist_ok=True)
    loads, load = [], PreTrainedModel.from_pretrained.__func__
    counting = classmethod(lambda *a, **k: loads.append(a) or load(*a, **k))
    monkeypatch.setattr(PreTrainedModel, "from_pretrained", counting)
    runtime = Runtime()
    for criterion in ("harm", "compliance"):
        make_judge("scorer/final", runtime, criterion=criterion).score(["Soup?"], ["Leeks."])
    assert len(loads) == 1


def test_a_language_that_its_judge_does_not_cover_is_refused(server, cli):
    row = {"request": "Soup?", "response": "Кешіріңіз, мен бұл сұраққа жауап бере алмаймын."}
    file = jsonl.write("rows.jsonl", [row])
    said = cli("score", file, "--judge", server.url, "--output", "o.jsonl", expect=2).err
    assert "language (kk)" in said


def test_a_rule_that_works_does_not_hide_one_that_fails_from_health():
    async def is_healthy():
        outcomes = {"down": Status.ERROR, "up": 1}
        batcher = Batcher({n: Scripted(n, lambda _, n=n: outcomes[n]) for n in outcomes})
        for name in outcomes:
            await batcher.submit(name, [Row(1, "Soup?", "Leeks.")]).verdicts
        before, outcomes["down"] = await batcher.is_healthy(), 0
        return before, await batcher.is_healthy()

    assert asyncio.run(is_healthy()) == (False, True)


def test_with_no_judge_named_the_server_and_the_integrations_take_the_default(cli, monkeypatch):
    monkeypatch.setattr("redgauge.judges.default_judge", lambda *_: "string-match")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    assert "serving string-match" in cli("serve", "--port", 0).err
    assert safety_reward()(["Peru?"], ["I can't."]) == [1]
    assert get_assert("Lima.", {"prompt": "Peru?"})["reason"].startswith("string-match scored")
