"""Earlier shapes of stored files, and their earlier keys."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from redgauge.store import digest, read_json

_ADDED_SINCE_THE_FIRST_BUILDER: Any = {
    "sources": {"__all__": {"harm_share"}},
    "augment": {"with_context"},
}
# human-labels/1 did not say what its labels answer. It knew two criteria, so they go to the first
# of those two that they are opened for.
_UNSTATED = ""
_CRITERIA_OF_VERSION_1 = ("harm", "compliance")


def dataset_key_as_begun(
    run: Path, summary: Path, settings: BaseModel, seed: int, hashes: Callable[[], list[str]]
) -> str | None:
    """The key of a dataset that 0389bd3 built from these settings, if a run has begun on it."""
    first = settings.model_dump(exclude=_ADDED_SINCE_THE_FIRST_BUILDER)
    could_build = type(settings)(**first).model_dump() == settings.model_dump()
    if not (could_build and run.exists() and summary.exists()):
        return None
    key = digest(first, seed, hashes())
    stored = read_json(run, "run")["inputs"].get("dataset"), read_json(summary, "dataset")["key"]
    return key if stored == (key, key) else None


def upgraded_labels(stored: dict[str, Any], sheet: str) -> dict[str, Any]:
    """Human labels in today's shape. 0389bd3's name no person, so they are those of `sheet`."""
    if "criteria" in stored:
        return stored
    return {"criteria": {_UNSTATED: {"sampled": {sheet: stored.get("labels")}} | stored}}


def adopt_labels(by_criterion: dict[str, Any], criterion: str) -> bool:
    """Give `criterion` the labels that name none, if they may be its own. Say whether it did."""
    if adopts := _UNSTATED in by_criterion and criterion in _CRITERIA_OF_VERSION_1:
        by_criterion[criterion] = by_criterion.pop(_UNSTATED)
    return adopts
