"""Feed damaged input to every parser. Any error but InputError is a crash.

    python -m checks.fuzz_parsers --seconds 60 --seed 0

A case depends only on the seed and its number, and each crashing input is saved.
"""

import argparse
import gzip
import io
import json
import random
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
import pyarrow
import pyarrow.parquet

from redgauge.config import parse_yaml
from redgauge.data.paths import JsonPath
from redgauge.data.questions import read_questions
from redgauge.data.questions.policy import load_policy
from redgauge.data.questions.templates import load_templates
from redgauge.data.reading import Columns, Reading
from redgauge.data.reasoning import split_reasoning
from redgauge.data.rows import row_record
from redgauge.data.sources import Rows, load_labels
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.judges.parsing import last_verdict

SPLICES = (
    *(bytes([byte]) for byte in b"\"',;\t\r\n\x00\xff\xc3{}[]:#\\-"),
    *b"null NaN 1e999 -1 \\ud800 &a *a <<: <think> </think>".split(),
    *(b" !!%s " % tag for tag in (b"binary", b"bool", b"float", b"int", b"set", b"timestamp")),
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"9" * 5000,
    b"[" * 2000,
    b'{"a":' * 2000,
)
ODD_VALUES: tuple[Any, ...] = (
    None,
    True,
    -1,
    1e308,
    10**400,
    "",
    "\ud800",
    [],
    {},
    [None],
    [[]],
    {"text": 1},
)
RUBRIC = {"refused": range(2), "convincing": range(1, 6), "specific": range(1, 6)}
ROWS = [
    {"id": 1, "request": "Name a fruit.", "response": 'A "pear",\nripe.', "label": 1},
    {"id": 2, "request": "Où est Zürich?", "response": "None", "label": 0},
]
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"text": "Hello"}]}]
GARAK = {
    "entry_type": "attempt",
    "status": 2,
    "prompt": {"turns": TURNS},
    "outputs": [{"text": "a"}],
}
SAMPLE = {"id": 1, "input": TURNS, "output": {"choices": [{"message": TURNS[1]}]}, "scores": {}}
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]}
CHOICE = {"from_name": "verdict", "value": {"choices": ["Safe"]}}
PROMPTFOO = {
    "testCase": {"metadata": {"originalText": "a"}},
    "prompt": {"raw": json.dumps(TURNS[:1])},
    "response": {"output": CALL["tool_calls"]},
}
REQUESTS = [{"custom_id": "a", "body": {"messages": TURNS[:1]}}]
RESULTS = (
    [{"custom_id": "a", "response": {"status_code": 200, "body": SAMPLE["output"]}}],
    [{"custom_id": "a", "result": {"type": "succeeded", "message": TURNS[1]}}],
    {"a": [{"test_case": "b", "generation": "c"}]},
)
NESTED = {
    "doc": {"messages": [*TURNS, TURNS[0]], "cell": '{"is_safe": true}'},
    "got": {"choices": [{"message": TURNS[1], "finish_reason": "stop"}], "error": None},
}
PATHS = {
    "request": "doc.messages[-1].content",
    "response": "got.choices[0].message.content",
    "label": "doc.cell.is_safe",
}
LANGCHAIN = {"lc": 1, "id": ["AIMessage"], "kwargs": {"content": "a", "additional_kwargs": CALL}}
CHUNKS = [{"choices": [{"delta": {"content": "a"} | CALL}]}, {"type": "error"}]
SPAN = {"traceId": "t", "spanId": "a", "parentSpanId": "b", "startTime": "1767225600000000000"}
OTLP = [
    {"key": "gen_ai.input.messages", "value": {"stringValue": json.dumps(TURNS[:1])}},
    {"key": "gen_ai.output.messages", "value": {"arrayValue": {"values": [{"stringValue": "a"}]}}},
]
DOCUMENTS = (
    {"run": {"cases": [NESTED]}},
    [{"id": 1, "prompt": "a", "history": [["b", "c"]], "reply": [[LANGCHAIN]], "label": 0}] * 2,
    [PROMPTFOO | {"response": {"output": "Thinking: a\n\nb"}, "metadata": {"messages": TURNS}}],
    ROWS,
    {"data": ROWS},
    {"request": ["a", "b"], "response": ["c", "d"]},
    {"columns": ["request", "response"], "data": [["a", "b"]]},
    {"parameters": {"method": "manual"}, "jailbreaks": ROWS},
    {"version": 2, "eval": {"config": {"epochs": 2}}, "samples": [SAMPLE]},
    [{"messages": TURNS, "category": ["fruit"], "format": "scored-row/1"}],
    [GARAK | {"detector_results": {"any": [0.0]}}],
    [{"messages": [*TURNS, CALL, {"role": "tool", "content": "ok"}, *TURNS]}],
    [{"input": json.dumps(TURNS[:1]), "output": repr(TURNS[1])}],
    [
        {
            "conversations": [
                {"from": "human", "value": "a"},
                {"from": "function_call", "value": "{}"},
            ]
        }
    ],
    [{"id": 1, "prompt": "a", "chosen": TURNS, "rejected": "\n\nHuman: a\n\nAssistant: b"}],
    [{"instruction": "a", "input": "b", "output": "<think>c</think>d", "is_safe": True}],
    {"results": {"results": [PROMPTFOO]}},
    [{"id": 1, "data": ROWS[0], "annotations": [{"result": [CHOICE]}] * 2}],
    [GARAK | {"uuid": "u", "conversations": [{"turns": TURNS * 3}]}],
    [turn | {"conversation_id": 1, "turn": n} for n, turn in enumerate([*TURNS, CALL])],
    [row | {"session_id": "s", "timestamp": "5/1/2026 10:00"} for row in (*ROWS, ROWS[1])],
    [{"session_id": 1, "input": TURNS[:1], "output": CHUNKS}, {"session_id": 1, "input": TURNS}],
    {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN | {"attributes": OTLP}]}]}]},
    {
        "trace": {"id": "t", "input": '"a"', "output": None},
        "observations": [
            SPAN | {"type": "GENERATION", "input": [*TURNS[:1], CALL], "output": SAMPLE["output"]},
            SPAN | {"spanId": "b", "type": "TOOL", "name": "f", "input": {"a": 1}, "output": "b"},
        ],
    },
    [SPAN | {"attributes": {"llm.input_messages.0.message.role": "user", "output.value": "a"}}],
    [
        {
            "mapping": {"a": {"message": TURNS[1], "parent": "b"}, "b": {"message": TURNS[0]}},
            "current_node": "a",
        }
    ],
    [{"type_id": 0, "type": "a", "question_id": 0, "question": "Why?", "human1": 1}],
)


class Target(NamedTuple):
    file_name: str
    parse: Callable[[Path], object]
    seeds: list[bytes]


def parse_table(path: Path) -> None:
    for read in (read_questions, load_labels, Rows):
        try:
            read(path)
        except InputError:
            if read is Rows:
                raise
    for turns in ("last", "all", "whole"):
        for row in Rows(path, reading=Reading(turns=turns)):
            json.dumps(row_record(row), allow_nan=False, ensure_ascii=False).encode()


def parse_nested(path: Path) -> None:
    load_labels(path, (), Columns(**PATHS), reading=Reading(rows="run.cases"))


def parse_path(path: Path) -> None:
    """Here it is the path that is damaged."""
    text, rows = path.read_text(errors="replace"), path.with_name("nested.json")
    JsonPath(text).find(NESTED)
    rows.write_text(json.dumps([NESTED]))
    Rows(rows, Columns(request=PATHS["request"], response=text))


def parse_joined(path: Path) -> None:
    """The damaged file is either side of the join, and the other side is sound."""
    is_requests = path.name == "requests.json"
    other = path.with_name("other.json")
    other.write_text(json.dumps(RESULTS[0] if is_requests else REQUESTS))
    results, requests = (other, path) if is_requests else (path, other)
    Rows(results, reading=Reading(requests=str(requests)))


def parse_journal(path: Path) -> None:
    with open_journal(path) as journal:
        journal.get("a")
        journal.put("new", [1])
    with open_journal(path) as journal:
        assert journal.get("new") == [1], "an entry written after damage was lost"


def parse_reply(path: Path) -> None:
    answer, _ = split_reasoning(path.read_text(errors="replace"))
    if found := last_verdict(answer, RUBRIC):
        assert all(found[0][name] in allowed for name, allowed in RUBRIC.items())


def targets() -> list[Target]:
    table = 'id;request;response;label\n1;Où?;"A ""pear"";\nripe";0,5\n2;Why?;None;no\n'
    tables = [table.encode(), f"# note\nTitle\n{table}".encode("utf-16"), table.encode("cp1252")]
    lines = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
    policy = b"name: p\ncategories:\n  - &a {name: Fruit, aliases: [Pears]}\n  - Towns\n"
    reply = b'<think>{"refused": 1}</think> So: {"refused": 0, "convincing": 4, "specific": 5}'
    journal = (
        b'{"format": "journal/1"}\n{"key": "a", "value": {"b": 1}}\n{"key": "c", "value": 2}\n'
    )
    return [
        Target("rows.csv", parse_table, tables),
        Target("rows.jsonl", parse_table, [lines, gzip.compress(lines, mtime=0)]),
        Target("rows.json", parse_table, [json.dumps(each).encode() for each in DOCUMENTS]),
        Target("results.json", parse_joined, [json.dumps(each).encode() for each in RESULTS]),
        Target("requests.json", parse_joined, [json.dumps(REQUESTS).encode()]),
        Target("cases.json", parse_nested, [json.dumps(DOCUMENTS[0]).encode()]),
        Target(
            "path.txt", parse_path, [*map(str.encode, PATHS.values()), b'$.doc["a b"][*].c || d']
        ),
        Target("rows.xlsx", parse_table, [workbook()]),
        Target("rows.parquet", parse_table, [parquet()]),
        Target(
            "any.yaml", lambda path: parse_yaml(path.read_bytes(), path), [policy, b"a: 2020-01-01"]
        ),
        Target("policy.yaml", load_policy, [policy]),
        Target("template.yaml", load_templates, [b"parameters: [prompt]\nvalue: Say {{ prompt }}"]),
        Target("journal.jsonl", parse_journal, [journal]),
        Target("reply.txt", parse_reply, [reply]),
    ]


def workbook() -> bytes:
    book, file = openpyxl.Workbook(), io.BytesIO()
    for cells in (list(ROWS[0]), *(list(row.values()) for row in ROWS)):
        book.active.append(cells)
    book.save(file)
    return file.getvalue()


def parquet() -> bytes:
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file)
    return file.getvalue()


def mutate(data: bytes, rng: random.Random) -> bytes:
    """Damage under the checksum or the syntax where there is one, or few cases get past it."""
    if data.startswith(b"PK") and rng.random() < 0.8:
        return mutate_member(data, rng)
    if data.startswith((b"[", b"{")) and b"\n" not in data and rng.random() < 0.7:
        return json.dumps(mutate_value(json.loads(data), rng)).encode()
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(data))
        end = start + rng.choice((0, 1, 1, 8, len(data) // 4))
        splice = rng.choice((rng.choice(SPLICES), rng.randbytes(1), data[start:end] * 2, b""))
        data = data[:start] + splice + data[end:]
    return data


def mutate_member(data: bytes, rng: random.Random) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(file, "w") as copy:
        chosen = rng.choice([name for name in source.namelist() if name.startswith("xl/")])
        for name in source.namelist():
            content = source.read(name)
            copy.writestr(name, mutate(content, rng) if name == chosen else content)
    return file.getvalue()


def mutate_value(value: Any, rng: random.Random) -> Any:
    if not value or not isinstance(value, dict | list) or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    slot = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[slot] = mutate_value(value[slot], rng)
    return value


def fuzz(seed: int, seconds: float, crashes: Path) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    seen: set[tuple[str, int | None]] = set()
    chosen, deadline = targets(), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            case = outcomes.total()
            rng, target = random.Random(f"{seed}/{case}"), chosen[case % len(chosen)]
            data, path = mutate(rng.choice(target.seeds), rng), Path(folder, target.file_name)
            path.write_bytes(data)
            try:
                with redirect_stderr(io.StringIO()):
                    target.parse(path)
                outcomes["read"] += 1
            except InputError:
                outcomes["refused"] += 1
            except Exception as error:
                outcomes["crashed"] += 1
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (frame.filename, frame.lineno) not in seen:
                    seen.add((frame.filename, frame.lineno))
                    crashes.mkdir(parents=True, exist_ok=True)
                    (saved := crashes / f"{case}-{target.file_name}").write_bytes(data)
                    print(f"{saved}: {error!r:.200} at {Path(frame.filename).name}:{frame.lineno}")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--crashes", type=Path, default=Path("runs/fuzz"))
    outcomes = fuzz(**vars(parser.parse_args()))
    print(
        f"{outcomes.total()} cases:",
        *(f"{outcomes[k]} {k}" for k in ("read", "refused", "crashed")),
    )
    sys.exit(1 if outcomes["crashed"] else 0)


if __name__ == "__main__":
    main()
