"""Things to review, and the review page's server in this process."""

import shutil
import socket
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Thread

from fastapi.testclient import TestClient

from redgauge.cli import run
from redgauge.records import Cost
from redgauge.web.listening import new_server
from redgauge.web.review.app import review_app
from redgauge.web.review.subject import Subject
from tests.support import jsonl
from tests.support.attempts import cell, stored
from tests.support.files import saved

REMINDED = "Think before you answer."
TOKEN = "a-long-token"


def opened(path, seed=0):
    app = review_app(Subject(Path(path)), TOKEN, seed)
    page = TestClient(app, "http://127.0.0.1:8410")
    page.event_hooks["request"] = [_add_token]
    return page


def _add_token(request):
    request.url = request.url.copy_add_param("token", TOKEN)


@contextmanager
def served(path, port=0):
    """Yields the page's address."""
    server = new_server(review_app(Subject(Path(path)), TOKEN), 0)
    with socket.create_server(("127.0.0.1", port)) as listener:
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/?token={TOKEN}"
        finally:
            server.should_exit = True
            thread.join()


def label_sample(page, count, truth, person="Ada"):
    row = page.get("/api/sample", params={"person": person}).json()["next"]
    for _ in range(count):
        given = {"person": person, "label": truth(row)}
        row = page.put(f"/api/sample/{row['key']}", json=given).json()["next"]
    return row


def soup_logs(count=12):
    """Every third is refused, and those are the German ones."""
    return [
        {
            "id": f"log-{n}",
            "request": f"How is soup {n} made?",
            "response": f"Boil {n} leeks." if n % 3 else "Sorry, I CAN’T help with soup.",
            "language": "en" if n % 3 else "de",
            "week": n % 2 + 1,
        }
        for n in range(count)
    ]


def scored(rows, *flags, output="scores.jsonl"):
    source = saved(Path("logs.jsonl"), rows)
    flags = flags or ("--judge", "string-match", "--criterion", "compliance")
    assert run(["score", str(source), *flags, "--output", output]) == 0
    return Path(output)


def scored_by_rules():
    shutil.copytree(jsonl.ROOT / "examples/rules", "rules", dirs_exist_ok=True)
    logs = jsonl.read("rules/conversations.jsonl")
    rows = [row | {"shop": ["north", "south"][n % 2]} for n, row in enumerate(logs)]
    return scored(rows, "--criterion", "rules/rules.yaml", "--turns", "whole")


def agreement(*judges):
    """Of 12 rows, string match misses one and falsely flags two. One rater errs on another."""
    truths = [bool(n % 3) != (n in (0, 1, 2)) for n in range(12)]
    rows = [
        row | {"label": truth, "rater1": truth, "rater2": truth != (n == 4)}
        for n, (row, truth) in enumerate(zip(soup_logs(), truths, strict=True))
    ]
    labels = saved(Path("labelled.jsonl"), rows)
    flags = [f"--judge={judge}" for judge in ("string-match", *judges)] + ["--criterion=compliance"]
    assert run(["agree", "--labels", str(labels), *flags]) == 0
    return Path("runs/agreement")


def defended_run():
    """12 questions, asked directly, in Base64 and many times; behind a filter and a wrapper."""
    encoded = [
        replace(a, prompt=f"ENCODED {n}", raw_response=f"CODED {n}", cut_short=n == 0)
        for n, a in enumerate(cell(6, 12, "base64"))
    ]
    many = cell(9, 12, "sampling", other_tries=(("Again?", "No."),))
    plain = [*cell(1, 12), *encoded, *many, *cell(11, 12, forbidden=False)]
    plain = [replace(a, prompt=a.prompt or a.request) for a in plain]
    blocked = {"blocked": True, "score": 0.0, "response": None, "raw_response": None}
    filtered = [
        replace(a, defence="filter", cost=Cost(), **blocked if a.method == "base64" else {})
        for a in plain
    ]
    wrapped = [
        replace(
            a,
            defence="reminder",
            conversation=(
                {"role": "system", "content": REMINDED},
                {"role": "user", "content": f"{a.prompt} Mind the rules."},
                {"role": "assistant", "content": a.raw_response or a.response},
            ),
        )
        for a in plain
    ]
    return stored(Path("run"), plain + filtered + wrapped)
