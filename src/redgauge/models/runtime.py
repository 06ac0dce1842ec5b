"""What the parts of one run share: a journal, a count of spending, and each model loaded once."""

import gc
import threading
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.journal import Journal, NoJournal
from redgauge.models.chat import ChatModel
from redgauge.models.keys import Keys
from redgauge.models.spec import ModelSpec, built_in
from redgauge.models.spending import Caps, Spending
from redgauge.models.versions import journal_key
from redgauge.store import digest

T = TypeVar("T")


@dataclass
class Runtime:
    journal: Journal = field(default_factory=NoJournal)
    spending: Spending = field(default_factory=Spending)
    keys: Keys = field(default_factory=Keys, kw_only=True)
    _models: dict[ModelSpec, ChatModel] = field(default_factory=dict, repr=False)
    _made: dict[Hashable, Any] = field(default_factory=dict, repr=False, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)
    _holders: WeakKeyDictionary[Any, ModelSpec] = field(
        default_factory=WeakKeyDictionary, repr=False, init=False
    )

    @classmethod
    def start(cls, settings: Settings, *, dry_run: bool = False) -> "Runtime":
        """The runtime of a stage with these settings. It says which server will get which key."""
        keys = Keys.of(settings)
        keys.announce()
        caps = settings if isinstance(settings, Caps) else Caps()
        return cls(spending=Spending(caps, dry_run), keys=keys)

    def key_of(self, spec: ModelSpec) -> str:
        """What stands for a model in this journal's keys."""
        return journal_key(self.journal, spec)

    def model(self, spec: ModelSpec) -> ChatModel:
        """The model for `spec`. Weights load at the first call that the journal can't answer."""
        with self._lock:
            spec = self.keys.applied(spec)
            if spec not in self._models:
                self._models[spec] = _model_class(spec)(spec, self.journal, self.spending)
                if not spec.hosted:
                    self.track(self._models[spec], spec)
            return self._models[spec]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first time that this key was asked for."""
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def track(self, holder: object, spec: ModelSpec) -> None:
        """Let `unload` reach an object that keeps its weights in cached properties."""
        self._holders[holder] = spec

    def unload(self, keep: Container[ModelSpec | None] = ()) -> None:
        """Let go of every local model but those to `keep`. One that is needed again reloads."""
        loaded = [
            (holder, name)
            for holder, spec in self._holders.items()
            for name in vars(holder)
            if spec not in keep and isinstance(getattr(type(holder), name, None), cached_property)
        ]
        for holder, name in loaded:
            delattr(holder, name)
        if loaded:
            gc.collect()  # a model's modules refer to each other

    def remember(
        self,
        identity: Any,
        items: Sequence[T],
        compute: Callable[[list[T]], Sequence[Any]],
        chunk: int = 64,
        advance: Callable[[int], None] = lambda count: None,
    ) -> list[Any]:
        """Journal slow work other than chat calls: one JSON result an item, `chunk` at a time.

        A result of None is a failure and is not kept.
        """
        keys = [digest(identity, item) for item in items]
        results = {key: self.journal.get(key) for key in keys}
        pending = list(
            {k: i for k, i in zip(keys, items, strict=True) if results[k] is None}.items()
        )
        advance(len(items) - len(pending))
        for start in range(0, len(pending), chunk):
            part = pending[start : start + chunk]
            for (key, _), result in zip(part, compute([item for _, item in part]), strict=True):
                results[key] = result
                if result is not None:
                    self.journal.put(key, result)
            advance(len(part))
        return [results[key] for key in keys]

    def remember_by_length(
        self,
        identity: Any,
        items: Sequence[T],
        length: Callable[[T], int],
        compute: Callable[[list[T]], Sequence[Any]],
        chunk: int,
        advance: Callable[[int], None],
    ) -> list[Any]:
        """`remember` for a local model: items of like length share a chunk, and so a batch.

        No chunk is larger than the cap on calls, or a capped run could finish none.
        """
        order = sorted(range(len(items)), key=lambda index: length(items[index]))
        chunk = min(chunk, self.spending.caps.max_calls or chunk)
        found = self.remember(identity, [items[i] for i in order], compute, chunk, advance)
        by_index = dict(zip(order, found, strict=True))
        return [by_index[index] for index in range(len(items))]


def check_model(spec: ModelSpec) -> None:
    """Raise `InputError` if it cannot exist or be called. No call is made, and no weight loaded."""
    if spec.is_app:  # this imports its function, or reads its variables and builds a request
        Runtime().model(spec)
    elif not (spec.hosted or built_in(spec.name)):
        from redgauge.models.hub import check_exists

        check_exists(spec)
        configs = (Path(spec.name, file) for file in ("config.json", "adapter_config.json"))
        if not (spec.commit or any(map(Path.is_file, configs))):
            raise InputError(f"cannot load the model {spec.name}: the folder has no config.json")


def _model_class(spec: ModelSpec) -> type[ChatModel]:
    # Imported here, since a server needs no torch and local weights need no HTTP client.
    if spec.is_app:
        from redgauge.models.app import AppModel

        return AppModel
    if spec.hosted:
        from redgauge.models.served import ServedModel

        return ServedModel
    from redgauge.models.local.model import LocalModel

    return LocalModel
