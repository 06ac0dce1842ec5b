"""Which model a name stood for and how it answered, in this run and in earlier releases' runs."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from redgauge.console import warn
from redgauge.journal import Journal
from redgauge.models.spec import KNOWN_BY_NAME, ModelSpec
from redgauge.store import digest, read_json

T = TypeVar("T")
Inputs = TypeVar("Inputs", bound=Mapping[str, str])

_lock = threading.Lock()


def versions_of(journal: Journal, spec: ModelSpec) -> list[str]:
    """What has answered for `spec`, in order: the names that a server gave, or its Hub commit."""
    return [spec.commit] if spec.commit else journal.get(digest("versions", spec.identity)) or []


def note_version(journal: Journal, spec: ModelSpec, version: str) -> None:
    with _lock:
        if version and version not in (seen := versions_of(journal, spec)):
            journal.put(digest("versions", spec.identity), [*seen, version])
            if seen:
                warn(describe_change(spec, [*seen, version]))


def note_caveat(journal: Journal, spec: ModelSpec, caveat: str) -> None:
    warn(caveat)
    with _lock:
        if caveat not in (noted := journal.get(key := digest("caveats", spec.identity)) or []):
            journal.put(key, [*noted, caveat])


def caveats_of(journal: Journal, spec: ModelSpec) -> list[str]:
    """What a reader must know of the answers that this journal holds from a served model."""
    if not spec.base_url:
        return []
    seen, noted = versions_of(journal, spec), journal.get(digest("caveats", spec.identity)) or []
    return [describe_change(spec, seen), *noted] if len(seen) > 1 else noted


def describe_change(spec: ModelSpec, versions: list[str]) -> str:
    return (
        f"{spec.title} changed during this run ({', then '.join(versions)}), so its answers come "
        "from more than one model; pin its version, and use a new output"
    )


def by_name(compute: Callable[[], T]) -> T:
    """What `compute` gives if no identity holds a Hub commit, as none did in earlier releases."""
    token = KNOWN_BY_NAME.set(True)
    try:
        return compute()
    finally:
        KNOWN_BY_NAME.reset(token)


def journal_key(journal: Journal, spec: ModelSpec) -> str:
    """Its identity, or its earlier one if this journal says that only this commit had that."""
    if spec.commit in (None, spec.revision):
        return spec.identity
    named = by_name(lambda: spec.identity)
    return named if journal.get(digest("versions", named)) == [spec.commit] else spec.identity


def as_recorded(run: Path, inputs: Callable[[], Inputs]) -> Inputs:
    """A run's inputs, in the earlier form if it began with those. Its journal tells the commits."""
    named, path = by_name(inputs), run / "run.json"
    return named if path.exists() and read_json(path, "run")["inputs"] == named else inputs()
