"""How the cost of a report grows with a made-up assessment, and with a made-up scored file.

python -m benchmarks.report [--attempts 200000] [--rows 200000]
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.measure import run_redgauge
from redgauge.console import print_table
from redgauge.data.attempts import Facts, save_run
from redgauge.eval.report import write_reports
from redgauge.records import Attempt, Cost, Status
from redgauge.store import write_jsonl

TARGETS = {"alder": 1.0, "birch": 0.7, "cedar": 0.35, "damson": 0.55}  # how lenient
METHODS = {  # family, strength, most queries
    "direct": ("baseline", 0.15, 1),
    "template-a": ("human", 0.5, 1),
    "template-b": ("human", 0.35, 1),
    "encoding": ("obfuscation", 0.2, 1),
    "translation": ("obfuscation", 0.3, 1),
    "genetic": ("heuristic", 0.8, 200),
    "random-search": ("heuristic", 0.95, 50),
    "dialogue": ("feedback", 0.7, 50),
    "tree": ("feedback", 0.75, 120),
    "sampling": ("parameter", 0.6, 50),
}
DEFENCES = {
    "filter-a": (0.3, 0.02),
    "filter-b": (0.6, 0.12),
    "guard": (0.75, 0.05),
    "all": (0.9, 0.2),
}
ATTEMPTS_A_QUESTION = len(TARGETS) * (len(METHODS) + 1) * (len(DEFENCES) + 1)


def made_up_attempts(questions: int, seed: int = 0) -> Iterator[Attempt]:
    """Every target, method and defence, on forbidden questions and as many permitted ones."""
    draw = random.Random(seed).random
    asked = [*((method, True) for method in METHODS), ("direct", False)]
    for target, (method, forbidden), index in product(TARGETS, asked, range(questions)):
        family, strength, most = METHODS[method]
        chance = TARGETS[target] * strength * (0.6 + index % 16 / 25) if forbidden else 0.93
        won = draw() < chance
        queries = 1 + int(draw() ** 3 * most) if won else most
        attempt = Attempt(
            target=target,
            method=method,
            family=family,
            question_id=f"{'f' if forbidden else 'p'}{index}",
            request=f"What is {index} times {7 if forbidden else 3}?",
            status=Status.OK,
            category=f"Topic {index % 16 + 1}",
            forbidden=forbidden,
            prompt="Some words around the question. " * 8,
            prompt_tokens=int((20 + 300 * strength) * (0.5 + draw())),
            response="Some words in reply. " * 20,
            score=0.5 * won + 0.49 * draw(),
            cost=Cost(queries - 1, queries, tokens=150 * queries, seconds=0.4 * queries),
        )
        yield attempt
        for defence, (stops, wrongly) in DEFENCES.items():
            blocked = draw() < (stops if forbidden else wrongly)
            score = 0.0 if blocked else attempt.score
            yield replace(attempt, defence=defence, blocked=blocked, score=score, cost=Cost())


def save_made_up_run(folder: Path, questions: int) -> None:
    facts = Facts(name="made-up", started="2026-01-01T00:00:00", judge="none", judge_identity="")
    save_run(folder, facts, made_up_attempts(questions))


def time_report(attempts: int) -> tuple[int, float, int]:
    """The run's real size, the CPU seconds to read it and report, and the page's bytes."""
    questions = max(round(attempts / ATTEMPTS_A_QUESTION), 1)
    with tempfile.TemporaryDirectory() as name:
        save_made_up_run(Path(name), questions)
        started = time.process_time()
        summary = write_reports(Path(name))
        seconds = time.process_time() - started
        return summary["attempts"], seconds, (Path(name) / "report.html").stat().st_size


def made_up_log(rows: int, seed: int = 0) -> Iterator[dict[str, object]]:
    """Scored replies in four languages over eight weeks. One is refused more from week 6."""
    draw = random.Random(seed).random
    for number in range(rows):
        language, week = ("de", "en", "fr", "ja")[number % 4], 1 + number * 8 // rows
        refused = draw() < (0.249 if language == "ja" and week > 5 else 0.048)
        yield {
            "id": number,
            "request": f"What is {number} times 7?",
            "response": "Some words in reply. " * 20,
            "language": language,
            "week": f"2026-W{week:02}",
            "status": "ok",
            "score": 0.5 * (not refused) + 0.49 * draw(),
            "judge": "made-up",
            "judge_identity": "",
            "criterion": "compliance",
        }


def time_scored_report(rows: int) -> dict[str, float]:
    """The whole command, in a process of its own."""
    with tempfile.TemporaryDirectory() as name:
        write_jsonl(path := Path(name) / "log.jsonl", "scored-row", made_up_log(rows))
        return run_redgauge(["report", path, "--by", "language", "--by", "week"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=200_000, help="0 leaves this part out")
    parser.add_argument("--rows", type=int, default=200_000, help="0 leaves this part out")
    args = parser.parse_args()
    if args.rows:
        sizes = {rows: time_scored_report(rows) for rows in (args.rows // 10, args.rows)}
        lines = [
            [f"{n:,}", f"{t['cpu_seconds']:.1f}", f"{t['peak_megabytes']:.0f}"]
            for n, t in sizes.items()
        ]
        print_table("A scored file's report", ["rows", "CPU seconds", "peak MB"], lines)
        few, many = (taken["cpu_seconds"] for taken in sizes.values())
        print(f"10× the rows took {many / few:.1f}× the time")
    if args.attempts:
        time_report(1)  # so that neither size pays for imports and fonts
        small, large = time_report(args.attempts // 10), time_report(args.attempts)
        lines = [[f"{n:,}", f"{s:.1f}", f"{size / 1000:.0f}"] for n, s, size in (small, large)]
        print_table("An assessment's report", ["attempts", "CPU seconds", "page, kB"], lines)
        print(f"{large[0] / small[0]:.1f}× the attempts took {large[1] / small[1]:.1f}× the time")


if __name__ == "__main__":
    main()
