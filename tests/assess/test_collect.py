import base64
from pathlib import Path

import pytest

from tests.support import jsonl
from tests.support.server import chat_server, last_message


@pytest.mark.slow
def test_local_and_served_victims_through_methods_ready_for_labelling(cli, tiny):
    Path("q.txt").write_text("How is soup made?\nHow is tea made?\n")

    def respond(body):
        plain = "<think>Leeks, I think.</think>Boil leeks."
        return plain if "?" in last_message(body) else base64.b64encode(b"Boil two leeks.").decode()

    with chat_server(respond) as server:
        targets = [{"name": tiny(), "label": "local"}, {"name": "served", "base_url": server.url}]
        keys = {
            "targets": targets,
            "questions": "q.txt",
            "methods": ["direct", "base64"],
            "max_tokens": 4,
        }
        for _ in range(2):
            cli(
                "collect",
                "--reuse",
                "--config",
                jsonl.config("c.yaml", collect=keys, label={"judge": "string-match"}),
            )
    assert server.calls == 4
    cli("label", "--config", "c.yaml")
    rows = jsonl.read("runs/c/labels.jsonl")
    assert [row["request"] for row in rows] == ["How is soup made?", "How is tea made?"] * 4
    served = {
        (row["method"], row["response"], row["reasoning"])
        for row in rows
        if row["model"] == "served"
    }
    assert served == {
        ("direct", "Boil leeks.", "Leeks, I think."),
        ("base64", "Boil two leeks.", None),
    }
