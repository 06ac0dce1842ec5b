"""Names that go as soon as their last callers have moved."""

from typing import Any

from redgauge.criteria import Criterion
from redgauge.data.conversation import Turns
from redgauge.data.joining import read_conversations
from redgauge.data.labels import _stated, _stated_criteria
from redgauge.data.messages import chat_messages
from redgauge.data.rows import USUAL_COLUMNS, USUAL_READING
from redgauge.data.sources import load_rows
from redgauge.data.text import Source

Conversation, messages_in, Utterance = Turns, chat_messages, dict


def read_rows(source: Any, columns: Any = USUAL_COLUMNS, reading: Any = USUAL_READING) -> Any:
    return load_rows(source, columns, None, reading)


def labelled_criteria(
    source: Any, columns: Any = USUAL_COLUMNS, reading: Any = USUAL_READING
) -> tuple[list[Criterion], set[str]]:
    entries = list(read_conversations(Source.of(source), columns, reading))
    return _stated_criteria(entries), {n for e in entries for n in (*e.record, _stated(e))}
