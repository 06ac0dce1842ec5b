import gzip
import json
import subprocess
import sys
import tracemalloc
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from redgauge.data import text as limits
from redgauge.data.sources import Rows
from redgauge.data.tables import read_table
from redgauge.errors import InputError
from tests.support.files import saved

CAPPED_READ = """
import resource, sys
from redgauge.data.tables import read_table
from redgauge.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (200_000_000, 200_000_000))
for name in sys.argv[1:]:
    try:
        list(read_table(name))
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
def test_oversized_files_are_refused_under_a_memory_cap(tmp_path):
    megabyte = gzip.compress(b"a" * 1_000_000)
    lines = gzip.compress((b"a" * 999 + b"\n") * 1000)
    opening = gzip.compress(b'request,response\na,"')
    cases = {
        "bomb.csv.gz": (megabyte * 1000, "line 1: the row is over the limit"),
        "line.jsonl.gz": (megabyte * 210, "line 1: the row is over the limit"),
        "cell.csv.gz": (opening + lines * 40, "line 2: the row is over the limit"),
        "cells.csv": ("a,b\n" + "," * 20_000, "line 2: over the limit of 16,384 cells"),
        "deep.json": ("[" * 1_000_000, "nested deeper"),
        "deep.jsonl": ('{"a":' * 70 + "1" + "}" * 70, "row 1: nested deeper"),
    }
    for name, (content, _) in cases.items():
        saved(tmp_path / name, content)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED_READ, *cases], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for (_, expected), message in zip(cases.values(), done.stdout.splitlines(), strict=True):
        assert expected in message


@pytest.mark.slow
def test_packed_formats_are_measured_before_they_are_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 1_000_000)
    with zipfile.ZipFile("bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 2_000_000)
    table = pyarrow.table({"request": ["a" * 2_000_000]})
    pyarrow.parquet.write_table(table, "bomb.parquet", compression="zstd")
    saved(tmp_path / "bomb.csv.gz", gzip.compress(b"request\n" + b"\n" * 2_000_000))
    for name in ("bomb.xlsx", "bomb.parquet", "bomb.csv.gz"):
        with pytest.raises(InputError, match="unpacks to over"):
            list(read_table(name))


def test_a_large_json_document_is_sent_to_jsonl(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_CHARS", 100)
    with pytest.raises(InputError, match="save it as JSONL"):
        list(read_table(saved(tmp_path / "t.json", json.dumps([{"a": 1}] * 50))))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_text_read(suffix, tmp_path):
    def peak(count):
        rows = [{"request": "Why?", "response": "word " * 600}] * count
        table = "request,response\n" + f"Why?,{rows[0]['response']}\n" * count
        path = saved(tmp_path / f"{count}.{suffix}", table if suffix == "csv" else rows)
        tracemalloc.start()
        try:
            assert len(Rows(path)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(300)
    assert peak(1200) < small * 1.2


@pytest.mark.slow
def test_a_value_that_parquet_stores_once_counts_for_every_row(monkeypatch):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 1_000_000)
    pyarrow.parquet.write_table(pyarrow.table({"request": ["a" * 10_000] * 1000}), "same.parquet")
    with pytest.raises(InputError, match="unpacks to over"):
        list(read_table("same.parquet"))


def test_json_in_a_cell_is_text_beyond_the_limit_of_nesting():
    deep = '{"role": "tool", "content": ' + "[" * 900 + "]" * 900 + "}"
    assert [row.response for row in Rows([{"prompt": "a", "response": deep}])] == [deep]
