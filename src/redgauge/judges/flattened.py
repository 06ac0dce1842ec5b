"""Noticing rows that keep a conversation only as text, in which a rule cannot tell its messages."""

from redgauge.data.conversation import is_transcript
from redgauge.data.files.entries import is_one_turn
from redgauge.judges.base import Judge
from redgauge.records import Row


def is_flattened(row: Row) -> bool:
    return not row.transcript and (is_one_turn(row.extra) or is_transcript(row.context or ""))


def flattened_warning(judge: Judge, rows: int) -> str | None:
    """A trained scorer reads such a row as it was trained to, so it gets none."""
    reads_messages = judge.criterion.is_rule and (judge.scope.any_question or judge.scope.any_check)
    if not (rows and reads_messages):
        return None
    return (
        f"{rows:,} rows hold a conversation only as text, as --turns all writes them, so a rule "
        "sees no system prompt, tool call or result there and may be wrong; use the original log"
    )
