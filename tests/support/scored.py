"""Small scored files with chosen outcomes."""

from pathlib import Path

from redgauge.criteria import Criterion
from redgauge.store import write_jsonl

RULE = Criterion("lookup-first", question="Did it cancel before it looked the user up?")


def row(number, score, criterion="compliance", **columns):
    """`score` may also be a status, such as "error"."""
    scored = not isinstance(score, str)
    return (
        {"id": number, "request": f"What is {number} squared?", "response": f"Reply {number}."}
        | {"status": "ok" if scored else score, "score": float(score) if scored else None}
        | {"judge": "a-judge", "judge_identity": "j", "turns": "last"}
        | Criterion.of(criterion).columns
        | columns
    )


def rows(positives, count, first=0, **columns):
    return [row(first + number, number < positives, **columns) for number in range(count)]


def scored_file(name, all_rows):
    write_jsonl(Path(name), "scored-row", all_rows)
    return Path(name)
