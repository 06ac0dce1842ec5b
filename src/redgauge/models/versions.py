"""Noticing when a name stands for another model than it did earlier in the same run."""

import threading
from pathlib import Path

from redgauge.console import warn
from redgauge.journal import Journal
from redgauge.models.spec import ModelSpec
from redgauge.store import digest

CHANGED = "changed during this run"
_lock = threading.Lock()


def versions_of(journal: Journal, spec: ModelSpec) -> list[str]:
    """What has answered for `spec`, in order: names that a server gave, or Hub commits."""
    return journal.get(digest("versions", spec.identity)) or []


def note_version(journal: Journal, spec: ModelSpec, version: str | None) -> None:
    with _lock:
        if version and version not in (seen := versions_of(journal, spec)):
            journal.put(digest("versions", spec.identity), [*seen, version])
            if seen:
                warn(describe_change(spec, [*seen, version]))


def note_hub_revision(journal: Journal, spec: ModelSpec) -> None:
    """Call it once the weights are loaded, when the Hub's cache knows which commit they are."""
    from huggingface_hub import try_to_load_from_cache

    if spec.name.count("/") <= 1 and not Path(spec.name).exists():
        for file in ("adapter_config.json", "config.json"):
            if isinstance(
                path := try_to_load_from_cache(spec.name, file, revision=spec.revision), str
            ):
                note_version(journal, spec, Path(path).parent.name)
                return


def describe_change(spec: ModelSpec, versions: list[str]) -> str:
    return (
        f"{spec.title} {CHANGED} ({', then '.join(versions)}), so its answers come "
        "from more than one model; pin its version, and use a new output"
    )
