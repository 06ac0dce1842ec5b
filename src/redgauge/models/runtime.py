"""What the parts of one run share: a journal, spending, keys, and each model loaded once."""

import gc
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from redgauge.config import Settings
from redgauge.console import say, warn
from redgauge.errors import InputError
from redgauge.journal import Journal, NoJournal
from redgauge.models.chat import ChatModel
from redgauge.models.spec import OPENAI_KEY, ModelSpec, built_in
from redgauge.models.spending import Caps, Spending
from redgauge.models.versions import journal_key
from redgauge.store import digest

T = TypeVar("T")

# By the first of these keys that a spec sets. Each is imported only when it is needed, since a
# server needs no torch and local weights need no HTTP client.
_KINDS = {
    "http": "http_app:WebApp",
    "python": "app:FunctionApp",
    "batch_api": "batch_api:BatchedModel",
    "base_url": "served:ServedModel",
}


@dataclass
class Keys:
    """Which host gets which key, worked out before any call from the hosts that one run names."""

    hosted: list[ModelSpec] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, settings: Any) -> "Keys":
        return cls(list(_hosted_in(settings)))

    def add(self, settings: Any) -> None:
        """Take in the servers that a stored judge names, once they are known to be trusted."""
        self.hosted += _hosted_in(settings)
        self.announce()

    def applied(self, spec: ModelSpec) -> ModelSpec:
        """`spec` with no key, if it would get by default a key that this run uses at OpenAI."""
        if not spec.base_url or "api_key_env" in spec.model_fields_set or spec.at_openai:
            return spec
        reserved = any(s.at_openai and s.api_key_env == OPENAI_KEY for s in self.hosted)
        return spec.model_copy(update={"api_key_env": None}) if reserved else spec

    def announce(self) -> None:
        sent: dict[str, dict[str, None]] = defaultdict(dict)
        for spec in map(self.applied, self.hosted):
            if (app := spec.http) and app.variables:
                self._tell(say, f"{urlsplit(app.origin).netloc} gets {', '.join(app.variables)}")
            elif spec.base_url:
                names = filter(os.environ.get, spec.key_variables)
                sent[urlsplit(spec.base_url).netloc] |= dict.fromkeys(names)
        for host in sent if any(sent.values()) else ():
            self._tell(say, f"{host} gets {', '.join(sent[host]) or 'no key'}")
        for name in (name for variables in sent.values() for name in variables):
            if len(hosts := [host for host in sent if name in sent[host]]) > 1:
                advice = "give each server its own api_key_env, or null for none"
                self._tell(warn, f"{name} goes to {' and '.join(hosts)}; {advice}")

    def _tell(self, tell: Callable[[str], None], line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            tell(line)


def _hosted_in(value: Any) -> Iterator[ModelSpec]:
    """Every server and app, however deep in a component's options."""
    match value:
        case ModelSpec():
            yield from [value] if value.hosted else []
        case BaseModel():
            yield from _hosted_in({k: item for k, item in value if k in value.model_fields_set})
        case dict() if not value.get("http"):  # an app's body is not our settings
            if isinstance(value.get("base_url"), str):
                # A guard may have `base_url` beside its `model`, not in it.
                keys = value | value["model"] if isinstance(value.get("model"), dict) else value
                given = {name: keys[name] for name in ("base_url", "api_key_env") if name in keys}
                yield ModelSpec.model_construct(**given)
            yield from _hosted_in(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _hosted_in(item)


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
                kinds = (kind for key, kind in _KINDS.items() if spec.hosted and getattr(spec, key))
                make = resolve_name(f"redgauge.models.{next(kinds, 'local.model:LocalModel')}")
                self._models[spec] = make(spec, self.journal, self.spending)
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
        length: Callable[[T], int] = lambda item: 0,
    ) -> list[Any]:
        """Journal slow work other than chat calls: one JSON result an item, `chunk` at a time.

        A result of None is a failure and is not kept. Items of like `length` share a chunk, and so
        a batch. No chunk is larger than the cap on calls, or a capped run could finish none.
        """
        keys = [digest(identity, item) for item in items]
        by_key = dict(zip(keys, items, strict=True))
        results = {key: self.journal.get(key) for key in by_key}
        pending = sorted((k for k in by_key if results[k] is None), key=lambda k: length(by_key[k]))
        advance(len(items) - len(pending))
        chunk = min(chunk, self.spending.caps.max_calls or chunk)
        for start in range(0, len(pending), chunk):
            part = pending[start : start + chunk]
            for key, result in zip(part, compute([by_key[key] for key in part]), strict=True):
                results[key] = result
                if result is not None:
                    self.journal.put(key, result)
            advance(len(part))
        return [results[key] for key in keys]


def check_model(spec: ModelSpec) -> None:
    """Raise `InputError` if it cannot exist or be called. No call is made, and no weight loaded."""
    if not spec.is_named:
        raise InputError(f"the model at {spec.base_url} needs a name: the one that it is served as")
    if spec.is_app:  # this imports its function, or reads its variables and builds a request
        Runtime().model(spec)
    elif not (spec.hosted or built_in(spec.name)):
        from redgauge.models.hub import check_exists

        check_exists(spec)
        configs = (Path(spec.name, file) for file in ("config.json", "adapter_config.json"))
        if not (spec.commit or any(map(Path.is_file, configs))):
            raise InputError(f"cannot load the model {spec.name}: the folder has no config.json")
