"""Several people's labels for one response, where each label is a row of its own."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from redgauge.data.files import cells, names
from redgauge.data.files.limits import Record

T = TypeVar("T")

PERSON = (
    "annotator", "annotator_id", "rater", "rater_id", "completed_by", "labeller", "labeler",
    "labelled_by", "labeled_by", "reviewer", "worker", "worker_id", "user_id", "author_user_id",
)  # fmt: skip
_TIME = ("updated_at", "submitted_at", "created_at", "timestamp", "time", "date")


def last_of_each_person(submissions: Sequence[T], record: Callable[[T], Record]) -> list[T]:
    """One submission a person: the latest where all have times, or else the last in the file.

    A submission that names nobody is a person of its own.
    """
    times = [_time(record(each)) for each in submissions]
    order: Iterable[int] = range(len(submissions))
    if None not in times:
        order = sorted(order, key=lambda number: times[number] or 0)
    last = {_person(record(submissions[number])) or number: number for number in order}
    return [submissions[number] for number in sorted(last.values())]


def _person(record: Record) -> Hashable:
    cell: Any = record.get(names.find(record, PERSON) or "")
    if isinstance(cell, dict):
        cell = cell.get("id", cell)
    name = cells.as_id(cell)
    return None if name is None else str(name).casefold()


def _time(record: Record) -> float | None:
    text = (cells.as_text(record.get(names.find(record, _TIME) or "")) or "").strip()
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    number = cells.as_label(text)
    return number if isinstance(number, float) else None
