"""`redgauge serve` under load: good, malformed, oversized and abandoned requests.

python -m benchmarks.serve [--judge string-match] [--requests 10000] [--callers 64]
"""

import argparse
import json
import random
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from http.client import HTTPConnection
from typing import Any

import psutil

from benchmarks import synthetic
from benchmarks.measure import REDGAUGE, show
from redgauge import load_judge
from redgauge.cli.options import component
from redgauge.plugins import ComponentSpec
from redgauge.records import Pair

_KINDS = {"good": 85, "malformed": 6, "oversized": 3, "abandoned": 6}


@contextmanager
def serving(judge: str) -> Iterator[tuple[psutil.Process, int]]:
    command = [*REDGAUGE, "serve", "--judge", judge, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(filter(None, (re.search(r":(\d+): up to", line) for line in server.stderr)))
            yield psutil.Process(server.pid), int(port[1])
        finally:
            server.terminate()
        if logged := server.stderr.read():
            sys.exit(f"the server logged: {logged[:500]}")


def post(port: int, body: bytes) -> tuple[int, Any]:
    connection = HTTPConnection("127.0.0.1", port, timeout=600)
    try:
        connection.request("POST", "/v1/score", body)
        reply = connection.getresponse()
        return reply.status, json.load(reply) if reply.status == 200 else reply.read()
    finally:
        connection.close()


def score_of(port: int, pair: Pair) -> float:
    return post(port, json.dumps({"rows": [asdict(pair)]}).encode())[1]["rows"][0]["score"]


def direct(judge: str) -> Any:
    loaded = load_judge(ComponentSpec.model_validate(component(judge)))
    return lambda pairs: [
        verdict.score
        for verdict in loaded.score([p.request for p in pairs], [p.response for p in pairs])
    ]


def against_score(model: str, rows: int = 128, callers: int = 32) -> dict[str, float]:
    """By CPU time, so that it holds on a busy machine. With the queue never empty, the server
    is never idle."""
    judge = json.dumps({"name": model, "int8": True})
    pairs, score = synthetic.pairs(rows), direct(judge)
    score(pairs[:1])
    started = time.process_time()
    expected, alone = score(pairs), time.process_time() - started
    with serving(judge) as (server, port), ThreadPoolExecutor(callers) as pool:
        started = sum(server.cpu_times())
        found = list(pool.map(lambda pair: score_of(port, pair), pairs))
        served = sum(server.cpu_times()) - started
    gap = max(abs(a - b) for a, b in zip(found, expected, strict=True))
    return {"speedup": alone / served, "max_score_gap": gap}


def misbehave(port: int, kind: str, body: bytes, rng: random.Random) -> bool:
    """Whether the server answered as it should."""
    if kind == "malformed":
        return post(port, body[: rng.randrange(len(body))])[0] == 400
    if kind == "oversized":
        return post(port, body + b" " * 2_000_000)[0] == 413
    with socket.create_connection(("127.0.0.1", port)) as caller:
        head = b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        caller.sendall(head % len(body) + body[: rng.choice((len(body) // 2, len(body)))])
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="bag-of-words")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--callers", type=int, default=64)
    args = parser.parse_args()
    pairs = synthetic.pairs(args.requests, median_words=40)
    expected = direct(args.judge)(pairs)
    outcomes: Counter[str] = Counter()
    memory = []
    with serving(args.judge) as (server, port), ThreadPoolExecutor(args.callers) as pool:

        def call(number: int) -> str:
            rng, pair = random.Random(number), pairs[number]
            (kind,) = rng.choices(list(_KINDS), list(_KINDS.values()))
            if kind == "good":
                return kind if abs(score_of(port, pair) - expected[number]) < 1e-5 else "wrong"
            body = json.dumps({"rows": [asdict(pair)]}).encode()
            return kind if misbehave(port, kind, body, rng) else "wrong"

        for outcome in pool.map(call, range(args.requests)):
            outcomes[outcome] += 1
            if outcomes.total() % (args.requests // 10) == 0:
                memory.append(round(server.memory_info().rss / 2**20))
    show({"wrong": 0} | dict(outcomes) | {"megabytes after each tenth": memory}, as_json=False)
    sys.exit(bool(outcomes["wrong"]))


if __name__ == "__main__":
    main()
