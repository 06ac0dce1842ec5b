"""Which host gets which key. It is worked out from the settings, before any call."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from pydantic import BaseModel

from redgauge.console import say, warn
from redgauge.models.app_spec import HttpApp
from redgauge.models.spec import OPENAI_KEY, ModelSpec
from redgauge.store import read_json

CALIBRATION_FILE = "calibration.json"
_OPENAI_HOST = "api.openai.com"
# The SDK sends these with every request. They belong to the same account as OPENAI_KEY.
ACCOUNT_VARIABLES = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")
_SHORTEST_HIDDEN = 6  # a shorter value, such as a port, would be found in ordinary text


@dataclass(frozen=True)
class Keys:
    """The servers that one run names."""

    servers: tuple[ModelSpec, ...] = ()
    apps: tuple[HttpApp, ...] = ()

    @classmethod
    def of(cls, settings: Any) -> "Keys":
        named = [*getattr(settings, "targets", ()), getattr(settings, "helper", None)]
        apps = (spec.http for spec in named if isinstance(spec, ModelSpec) and spec.http)
        return cls(tuple(_servers(settings)), tuple(apps))

    def applied(self, spec: ModelSpec) -> ModelSpec:
        """`spec` with no key, if it would get by default a key that this run uses at OpenAI."""
        if not spec.base_url or "api_key_env" in spec.model_fields_set or _is_openai(spec):
            return spec
        reserved = any(_is_openai(s) and s.api_key_env == OPENAI_KEY for s in self.servers)
        return spec.model_copy(update={"api_key_env": None}) if reserved else spec

    def announce(self) -> None:
        for app in self.apps:
            for name in app.written_secrets:
                warn(f"the header {name} is written out in the config; put ${{A_VARIABLE}} there")
            if app.variables:
                say(f"{urlsplit(app.origin).netloc} gets {', '.join(app.variables)}")
        sent: dict[str, dict[str, None]] = defaultdict(dict)
        for spec in map(self.applied, self.servers):
            account = ACCOUNT_VARIABLES if gets_account_headers(spec) else ()
            names = [name for name in (spec.api_key_env, *account) if name and os.environ.get(name)]
            sent[urlsplit(spec.base_url or "").netloc] |= dict.fromkeys(names)
        if not any(sent.values()):
            return
        for host, variables in sent.items():
            say(f"{host} gets {', '.join(variables) or 'no key'}")
        for name in dict.fromkeys(name for variables in sent.values() for name in variables):
            if len(hosts := [host for host in sent if name in sent[host]]) > 1:
                warn(
                    f"{name} goes to {' and '.join(hosts)}; give each server its own "
                    "api_key_env, or null for none"
                )


def hide(value: Any, secrets: Iterable[str]) -> Any:
    """Text or JSON with `[key]` in place of each secret, as it is or as JSON or a URL spells it."""
    spellings = {
        spelling
        for secret in secrets
        if len(secret) >= _SHORTEST_HIDDEN
        for escaped in [json.dumps(secret)[1:-1]]
        for spelling in (
            secret,
            escaped,
            escaped.replace("/", "\\/"),
            quote(secret, safe="", errors="replace"),
        )
    }
    return _without(value, sorted(spellings, key=len, reverse=True)) if spellings else value


def _without(value: Any, spellings: list[str]) -> Any:
    if isinstance(value, list):
        return [_without(item, spellings) for item in value]
    if isinstance(value, dict):
        return {_without(key, spellings): _without(item, spellings) for key, item in value.items()}
    for spelling in spellings if isinstance(value, str) else ():
        value = value.replace(spelling, "[key]")
    return value


def gets_account_headers(spec: ModelSpec) -> bool:
    return spec.api_key_env == OPENAI_KEY or (_is_openai(spec) and spec.api_key_env is not None)


def _is_openai(spec: ModelSpec) -> bool:
    host = (urlsplit(spec.base_url or "").hostname or "").removesuffix(".")
    return f".{host}".endswith(f".{_OPENAI_HOST}")  # it has regional hosts too


def _servers(value: Any) -> Iterator[ModelSpec]:
    """Every served model, however deep in a component's options."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_unset=True)
    # A calibrated judge is named by its folder, and the judge inside it may be served.
    if isinstance(value, str | Path) and os.path.isfile(path := f"{value}/{CALIBRATION_FILE}"):  # noqa: PTH113 (Path.is_file raises on a long text)
        value = read_json(Path(path), "calibration").get("judge")
    if isinstance(value, dict) and "http" not in value:  # an app's body is not our settings
        if isinstance(value.get("base_url"), str):
            # A guard may have `base_url` beside its `model`, not in it.
            keys = value | value["model"] if isinstance(value.get("model"), dict) else value
            given = {name: keys[name] for name in ("base_url", "api_key_env") if name in keys}
            yield ModelSpec.model_construct(name="", **given)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _servers(item)
