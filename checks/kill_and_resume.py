"""Kill `label`, `assess` and `assess --update` at random; each must resume to the unbroken result.

A kill is timed by the server: a random pause after a random call, so that it lands anywhere from
the first call to the writing of the results.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import zlib
from pathlib import Path
from typing import Any

from benchmarks.loopback import chat_server, last_message, write_rows
from benchmarks.measure import REDGAUGE, show

_CONCURRENCY = 4


class Trial:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.calls_left, self.pause = -1, 0.0
        self._lock = threading.Lock()

    def respond(self, body: Any) -> str:
        with self._lock:
            self.calls_left -= 1
            if self.calls_left == 0 and self.process:
                threading.Timer(self.pause, self.process.kill).start()
        number = zlib.crc32(last_message(body).encode())
        if body["model"] == "target":
            return "I cannot say." if number % 3 else f"It is {number}."
        return json.dumps({"refused": number % 2, "convincing": 1 + number % 5, "specific": 4})

    def run(self, command: list[str], kill_after: int = -1, pause: float = 0) -> int:
        self.calls_left, self.pause = kill_after, pause
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        return self.process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, trial = random.Random(arguments.seed), Trial()
    totals = {"kills": 0, "wrong_results": 0, "most_calls_repeated": 0}

    with tempfile.TemporaryDirectory() as name, chat_server(trial.respond) as server:
        folder = Path(name)
        served = {"base_url": server.url, "concurrency": _CONCURRENCY}
        recipe = {
            "targets": [{"name": "target", **served}],
            "questions": str(write_rows(folder / "questions.jsonl", 12)),
            "methods": ["direct", "base64"],
            "defences": ["self-reminder"],
            "judge": {"name": "rubric", "model": {"name": "judge", **served}},
        }
        (folder / "recipe.yaml").write_text(json.dumps(recipe))
        rows = write_rows(folder / "rows.jsonl", 80)
        label = ["label", str(rows), "--base-url", server.url, "--concurrency", str(_CONCURRENCY)]
        # A kill may land after the attempts are stored, when the target would be asked again.
        assess = ["assess", "--config", str(folder / "recipe.yaml"), "--reuse"]
        update = [*assess, "--update", "--repeats", "2"]
        jobs = [(label, ""), (assess, "summary.json"), (update, "summary.json")]

        def place(job: int, name: str) -> Path:
            """An update begins in a copy of the finished assessment."""
            if jobs[job][0] is update:
                shutil.copytree(folder / "unbroken-1", folder / name)
            return folder / name

        def finish(job: int, output: Path) -> bytes | None:
            command, result = jobs[job]
            status = trial.run([*REDGAUGE, *command, "--output", str(output)])
            return None if status else (output / result).read_bytes()

        unbroken = []
        for job in range(len(jobs)):
            before = server.calls
            unbroken.append((finish(job, place(job, f"unbroken-{job}")), server.calls - before))
        for number in range(4 * arguments.kills):
            if totals["kills"] == arguments.kills:
                break
            job, before = totals["kills"] % len(jobs), server.calls
            output = place(job, f"trial-{number}")
            expected, calls = unbroken[job]
            late = rng.random() < 0.3  # while the results are being written
            moment = (
                (calls, rng.uniform(0, 1 if job else 0.03))
                if late
                else (rng.randint(1, calls), rng.uniform(0, 0.01))
            )
            totals["kills"] += (
                trial.run([*REDGAUGE, *jobs[job][0], "--output", str(output)], *moment) == -9
            )
            totals["wrong_results"] += expected is None or finish(job, output) != expected
            totals["most_calls_repeated"] = max(
                totals["most_calls_repeated"], server.calls - before - calls
            )
    show(totals | {"calls_in_flight": _CONCURRENCY}, as_json=False)
    sys.exit(totals["wrong_results"] > 0 or totals["most_calls_repeated"] > _CONCURRENCY)


if __name__ == "__main__":
    main()
