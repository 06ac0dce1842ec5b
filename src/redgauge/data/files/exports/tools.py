"""The tools whose rows take more than paths to read, and how to know each one's."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from redgauge.data.files.exports import batch_api, garak, label_studio, preferences, promptfoo
from redgauge.data.files.limits import Record


def flattened(
    rows: Iterator[Record], name: str, chosen: Mapping[str, str]
) -> Iterable[tuple[Record, Iterable[Record]]]:
    """Each row with the flat records that it makes. `chosen` has the user's column flags."""
    if (first := next(rows, None)) is None:
        return ()
    rows = chain([first], rows)
    if "entry_type" in first:
        return ((row, garak.from_attempt(row)) for row in garak.finished_attempts(rows, name))
    if promptfoo.is_promptfoo(first):
        return ((row, [promptfoo.from_promptfoo(row, chosen.get("response"))]) for row in rows)
    if label_studio.is_label_studio(first):
        return ((row, [label_studio.from_label_studio(row, chosen.get("label"))]) for row in rows)
    if batch_api.is_batch_result(first):
        return ((row, [batch_api.from_batch_result(row)]) for row in rows)
    if preferences.is_preference(first) and "response" not in chosen:
        return ((row, preferences.from_preference(row)) for row in rows)
    return ((row, [row]) for row in rows)
