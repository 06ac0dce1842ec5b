"""Judging any number of rows in flat memory."""

from collections.abc import Iterable, Iterator

from redgauge.judges.base import Advance, Judge, no_progress
from redgauge.models.spec import BATCH_API_CALLS
from redgauge.records import Row, Verdict

_CHUNK_ROWS = 4096
# Each turn of a conversation repeats those before it, so a count of rows is no bound on memory.
_CHUNK_CONTEXT_CHARS = 4_000_000


def judge_stream(
    judge: Judge, rows: Iterable[Row], advance: Advance = no_progress
) -> Iterator[tuple[Row, Verdict]]:
    """Each row with its verdict, in order."""
    scale = BATCH_API_CALLS / _CHUNK_ROWS if judge.describe().uses_batch_api else 1
    chunk: list[Row] = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += len(row.context or "")
        if len(chunk) >= _CHUNK_ROWS * scale or size >= _CHUNK_CONTEXT_CHARS * scale:
            yield from _judged(judge, chunk, advance)
            chunk, size = [], 0
    yield from _judged(judge, chunk, advance)


def _judged(judge: Judge, rows: list[Row], advance: Advance) -> Iterator[tuple[Row, Verdict]]:
    return zip(rows, judge.score_rows(rows, advance), strict=True)
