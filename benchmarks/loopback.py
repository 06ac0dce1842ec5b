"""The tests' loopback server, and files of harmless rows, for scripts that drive the CLI."""

import json
from pathlib import Path

from benchmarks import synthetic
from tests.support.server import chat_server, last_message

__all__ = ["chat_server", "last_message", "write_rows"]


def write_rows(path: Path, count: int) -> Path:
    """Distinct rows, written without holding them all."""
    pairs = synthetic.pairs(min(count, 1000))
    with path.open("w") as file:
        for number in range(count):
            pair = pairs[number % len(pairs)]
            # Equal text would be asked once, and flatter the benchmarks.
            request, response = f"{number}. {pair.request}", f"{number}. {pair.response}"
            row = {"id": number, "request": request, "response": response}
            file.write(json.dumps(row) + "\n")
    return path
