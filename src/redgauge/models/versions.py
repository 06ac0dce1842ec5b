"""Which model a name stood for and how it answered, in this run and in earlier releases' runs."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeVar
from weakref import WeakKeyDictionary

from redgauge.console import warn
from redgauge.journal import Journal, NoJournal
from redgauge.models.spec import KNOWN_BY_NAME, ModelSpec
from redgauge.store import digest, read_json

T = TypeVar("T")
Inputs = TypeVar("Inputs", bound=Mapping[str, str])

_lock = threading.Lock()
# Work that keeps no journal has its caveats all the same.
_unkept: WeakKeyDictionary[NoJournal, dict[str, list[str]]] = WeakKeyDictionary()


def versions_of(journal: Journal, spec: ModelSpec) -> list[str]:
    """What has answered for `spec`, in order: the names that a server gave, or its Hub commit."""
    return [spec.commit] if spec.commit else _noted(journal, digest("versions", spec.identity))


def caveats_of(journal: Journal, spec: ModelSpec) -> list[str]:
    """What a reader must know of the answers that a served model gave under this journal."""
    if not spec.base_url:
        return []
    seen, noted = versions_of(journal, spec), _noted(journal, digest("caveats", spec.identity))
    change = (
        f"{spec.title} changed during this run ({', then '.join(seen)}), so its answers come "
        "from more than one model; pin its version, and use a new output"
    )
    return [change, *noted] if len(seen) > 1 else noted


def note(
    journal: Journal, spec: ModelSpec, kind: Literal["versions", "caveats"], text: str
) -> None:
    """Keep a fact about a server's answers, and warn of any caveat that is new with it."""
    with _lock:
        key, known = digest(kind, spec.identity), caveats_of(journal, spec)
        if text and text not in (noted := _noted(journal, key)):
            journal.put(key, [*noted, text])
            if isinstance(journal, NoJournal):
                _unkept.setdefault(journal, {})[key] = [*noted, text]
        for caveat in caveats_of(journal, spec):
            if caveat not in known:
                warn(caveat)


def _noted(journal: Journal, key: str) -> list[str]:
    unkept = _unkept.get(journal, {}) if isinstance(journal, NoJournal) else {}
    return journal.get(key) or unkept.get(key, [])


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
