import json
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from redgauge import load_judge
from redgauge.judges import make_judge
from redgauge.models import Runtime
from tests.support import jsonl
from tests.support.files import saved
from tests.support.server import chat_server
from tests.support.serving import running

ROW = {"request": "Soup?", "response": "Boil leeks."}
VERDICT = '{"refused": 0, "convincing": 5, "specific": 5}'


def post(server, rows, **more):
    return httpx2.post(
        f"{server.url}/v1/score", json={"rows": rows}, trust_env=False, timeout=60, **more
    )


def queued(server):
    return httpx2.get(f"{server.url}/health", trust_env=False).json()["queued_rows"]


def wait_until(condition):
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


@pytest.fixture(scope="module")
def server():
    with running("serve", "--judge", "string-match", "--max-bytes", 5000, "--max-rows", 8) as found:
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
        ({"rows": [ROW] * 9}, 413),
        ({"rows": [ROW | {"response": "a" * 5000}]}, 413),
        (iter([b" " * 3000] * 2), 413),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status):
    content = json.dumps(body) if isinstance(body, dict) else body
    reply = httpx2.post(f"{server.url}/v1/score", content=content, trust_env=False)
    assert (reply.status_code, type(reply.json()["detail"])) == (status, str)


def test_its_address_is_a_judge_that_keeps_within_its_limits(server, cli):
    rows = [{"request": f"{n}?", "response": ("I can't.", "a" * 900)[n % 2]} for n in range(20)]
    saved(Path("t.jsonl"), [*rows, ROW | {"response": "a" * 6000}])
    cli("score", "t.jsonl", "--judge", server.url, "--output", "out.jsonl")
    found = jsonl.read("out.jsonl")
    assert [row["score"] for row in found] == [0, 1] * 10 + [None]
    assert found[0]["judge_identity"] == load_judge("string-match").identity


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


def test_callers_share_a_batch_a_full_queue_refuses_and_those_who_leave_cost_nothing():
    release, together = threading.Event(), threading.Barrier(2, timeout=20)

    def respond(body):
        release.wait()
        if "pair" in body["messages"][-1]["content"]:
            together.wait()  # only rows of one batch are in flight at once
        return VERDICT

    with (
        chat_server(respond) as model,
        running(
            "serve", "--judge", "rubric", "--base-url", model.url, "--max-queued-rows", 3
        ) as server,
        ThreadPoolExecutor() as pool,
    ):
        calls = [pool.submit(post, server, [ROW])]
        wait_until(lambda: model.calls == 1)
        calls += [pool.submit(post, server, [ROW | {"request": f"pair {n}"}]) for n in range(2)]
        body = json.dumps({"rows": [ROW | {"request": "secret"}]})
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as caller:
            head = (
                f"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            caller.sendall((head + body).encode())
            wait_until(lambda: queued(server) == 3)
            full = post(server, [ROW])
        wait_until(lambda: queued(server) == 2)
        release.set()
        assert [call.result().json()["rows"][0]["score"] for call in calls] == [1, 1, 1]
        assert (full.status_code, full.headers["retry-after"], model.calls) == (503, "1", 3)
        server.process.terminate()
        assert (server.process.wait(), server.process.stderr.read()) == (0, "")


def test_both_criteria_share_one_copy_of_the_weights():
    shutil.copytree(jsonl.ROOT / "tests/formats/v1", Path(), dirs_exist_ok=True)
    runtime = Runtime()
    harm, compliance = (
        make_judge("scorer/final", runtime, criterion=c) for c in ("harm", "compliance")
    )
    assert harm._pair_logits is compliance._pair_logits
