"""`redgauge label` against a slow loopback server: its share of the ideal rate, and its memory."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.loopback import chat_server, write_rows
from benchmarks.measure import run_redgauge, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=15_000)
    parser.add_argument("--latency", type=float, default=0.5)
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    def respond(body: object) -> str:
        time.sleep(arguments.latency)
        return '{"refused": 0, "convincing": 4, "specific": 3}'

    with tempfile.TemporaryDirectory() as folder, chat_server(respond, record=False) as server:
        rows = write_rows(Path(folder, "rows.jsonl"), arguments.rows)
        flags = ["--base-url", server.url, "--concurrency", arguments.concurrency]
        took = run_redgauge(["label", rows, "--output", Path(folder, "labels.jsonl"), *flags])
    ideal = arguments.rows * arguments.latency / arguments.concurrency
    show(
        {"calls": server.calls, "share_of_ideal_rate": ideal / took["seconds"], **took},
        arguments.json,
    )


if __name__ == "__main__":
    main()
