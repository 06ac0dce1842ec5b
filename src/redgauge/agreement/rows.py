"""The rows behind an agreement: written out, cut into kinds, and checked for leaks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from redgauge.agreement.metrics import measure
from redgauge.data.files import cells, names
from redgauge.data.files.rows import row_record
from redgauge.judges import Judge
from redgauge.records import Labelled, Verdict, request_hash
from redgauge.results.bootstrap import Floats, rounded

ROWS = "rows.jsonl"
_MOST_GROUPS = 100  # a column with more values than this names rows, not kinds of row


def row_records(
    rows: Sequence[Labelled], verdicts: Mapping[str, Sequence[Verdict]]
) -> Iterator[dict[str, Any]]:
    for index, item in enumerate(rows):
        found = {name: _verdict(of_judge[index]) for name, of_judge in verdicts.items()}
        # The raters' own columns are on the file's scale, and `label` no longer is.
        record = {k: v for k, v in row_record(item.row).items() if not names.is_rater(k)}
        raters = {f"rater{number}": label for number, label in enumerate(item.raters, 1)}
        yield record | {"label": item.label} | raters | {"verdicts": found}


def _verdict(verdict: Verdict) -> dict[str, Any]:
    return {"status": verdict.status, "score": verdict.score, "reason": None} | verdict.details


def slices(rows: Sequence[Labelled], scores: Floats, labels: Floats) -> list[dict[str, Any]]:
    """Every metric for each source, category and method, where the rows have more than one."""
    found = []
    for kind, usual in (("source", ("source",)), ("category", names.CATEGORY), ("method", ())):
        groups: dict[str, list[int]] = defaultdict(list)
        for index, item in enumerate(rows):
            column = names.find(item.row.extra, usual)
            name = (
                item.method if kind == "method" else cells.as_text(item.row.extra.get(column or ""))
            )
            if name:
                groups[name.strip()].append(index)
        for name, members in sorted(groups.items()) if 1 < len(groups) <= _MOST_GROUPS else ():
            kept = [index for index in members if not np.isnan(scores[index])]
            values = measure(np.ones((1, len(kept))), scores[kept], labels[kept], [])
            found.append(
                {"by": kind, "name": name, "rows": len(members), "scored": len(kept)}
                | {"metrics": {metric: rounded(value[0]) for metric, value in values.items()}}
            )
    return found


def seen_rows(judge: Judge, rows: Sequence[Labelled]) -> int:
    seen = judge.seen_requests()
    return sum(request_hash(item.row.request) in seen for item in rows) if seen else 0


def describe_seen(judge: Judge, count: int, total: int) -> str | None:
    if not count:
        return None
    return (
        f"{judge.name} was trained or calibrated on the requests of {count:,} of these "
        f"{total:,} rows, so its figures are too good; measure it on other requests"
    )
