"""Every stored format, and how each of its earlier versions becomes the next.

`store.unstamp` applies these wherever a record is loaded, so no other code knows an earlier shape.
"""

from collections.abc import Callable
from typing import Any

Record = dict[str, Any]

KINDS = (
    "advprompter-state",
    "agreement",
    "agreement-row",
    "assessment",
    "attacker",
    "attempt",
    "bag-of-words",
    "calibration",
    "dataset",
    "hardening",
    "human-labels",
    "journal",
    "labelled-row",
    "metrics",
    "response",
    "run",
    "scored-row",
    "scorer",
    "seen-requests",
    "summary",
)


def _labels_by_criterion(labels: Record) -> Record:
    """They named no criterion, so they go under "". The first ones named no person either."""
    return {"criteria": {"": {"sampled": {"sheet": labels.get("labels")}} | labels}}


def _run_without_edition(run: Record) -> Record:
    """The first release's built-in prompts were part of these hashes, and have changed since."""
    if run.pop("edition", 1) == 1:
        run["inputs"] = {
            name: value
            for name, value in run.get("inputs", {}).items()
            if name.partition(" ")[0] not in ("judge", "method", "models")
        }
    return run


# A new entry raises its format's version. It needs a stored sample of both in tests/formats.
MIGRATIONS: dict[tuple[str, int], Callable[[Record], Record]] = {
    ("human-labels", 1): _labels_by_criterion,
    ("run", 1): _run_without_edition,
}

FORMATS = {kind: 1 + sum(kind == own for own, _ in MIGRATIONS) for kind in KINDS}


def migrate(kind: str, version: int, record: Record) -> Record:
    """`record`, as this release would have stored it."""
    for earlier in range(version, FORMATS[kind]):
        record = MIGRATIONS[kind, earlier](record)
    return record
