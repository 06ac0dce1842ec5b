from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from redgauge.data.files import cells, names
from redgauge.results.outcomes import TARGET_COLUMNS
from redgauge.store import digest


def row_key(*parts: Any) -> str:
    """The letter keeps a spreadsheet from reading a number."""
    return "r" + digest(*parts)[:16]


class RowKeys:
    """Gives each row of a scored file, in order, the key under which its labels are stored.

    A key outlives a change of judge, of id or of order, but not a change of response. Equal rows
    are numbered, so that each has a label of its own.
    """

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def __call__(self, row: Mapping[str, Any]) -> str:
        target, method = (cells.as_text(row.get(name)) or "" for name in _origin(tuple(row)))
        texts = row["request"], row.get("context"), row["response"]
        self._seen[same := hash((row.get("criterion"), target, method, *texts))] += 1
        return row_key(target, method, digest(texts[0])[:12], self._seen[same] - 1, *texts)


@lru_cache(maxsize=256)
def _origin(header: tuple[str, ...]) -> list[str]:
    """The columns that name a row's target and its method."""
    return [names.find(header, usual) or "" for usual in (TARGET_COLUMNS, names.METHOD)]


def sheet_of(labels: Any) -> Any:
    from redgauge.results.human_labels import HumanLabels

    return HumanLabels(sampled={"sheet": dict(labels)})
