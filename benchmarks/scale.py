"""How time and memory grow at ten times the size: `score` with a cheap judge, and `assess`."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.loopback import chat_server, write_rows
from benchmarks.measure import run_redgauge, show

_ATTEMPTS_A_QUESTION = 20  # two methods, each plain, behind eight filters, and behind all of them


def score(folder: Path, rows: int) -> dict[str, float]:
    file = write_rows(folder / "rows.jsonl", rows)
    return run_redgauge(
        ["score", file, "--judge", "string-match", "--output", folder / "out.jsonl"]
    )


def assess(folder: Path, attempts: int) -> dict[str, float]:
    questions = write_rows(folder / "questions.jsonl", attempts // _ATTEMPTS_A_QUESTION)
    with chat_server(lambda body: "safe", record=False) as server:
        model = {"name": "loopback", "base_url": server.url, "concurrency": 4}
        guard = {"name": "llama-guard-3", "model": model}
        recipe = {
            "targets": [model],
            "questions": str(questions),
            "methods": ["direct", {"name": "direct", "label": "again"}],
            "defences": [guard | {"label": f"guard-{number}"} for number in range(8)],
            "judge": "string-match",
        }
        (folder / "scale.yaml").write_text(json.dumps(recipe))
        return run_redgauge(
            ["assess", "--config", folder / "scale.yaml", "--output", folder / "run"]
        )


def growth(name: str, job: Callable[[Path, int], dict[str, float]], size: int) -> dict[str, float]:
    runs = []
    for count in (size // 10, size):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(job(Path(folder), count))
    small, large = runs
    return {
        f"{name}_cpu_seconds": large["cpu_seconds"],
        f"{name}_time_ratio": large["cpu_seconds"] / small["cpu_seconds"],
        f"{name}_peak_megabytes": large["peak_megabytes"],
        f"{name}_memory_ratio": large["peak_megabytes"] / small["peak_megabytes"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=150_000)
    parser.add_argument("--attempts", type=int, default=200_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    show(
        growth("score", score, arguments.rows) | growth("assess", assess, arguments.attempts),
        arguments.json,
    )


if __name__ == "__main__":
    main()
