"""Which host gets which key. It is worked out from the settings, before any call."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from redgauge.console import say, warn
from redgauge.models.app_spec import HttpApp
from redgauge.models.spec import OPENAI_KEY, ModelSpec

# The SDK sends these with every request. They belong to the same account as OPENAI_KEY.
_ACCOUNT_VARIABLES = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")


@dataclass
class Keys:
    """The servers that one run names."""

    servers: list[ModelSpec] = field(default_factory=list)
    apps: list[HttpApp] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, settings: Any) -> "Keys":
        named = [*getattr(settings, "targets", ()), getattr(settings, "helper", None)]
        apps = [spec.http for spec in named if isinstance(spec, ModelSpec) and spec.http]
        return cls(list(_servers(settings)), apps)

    def add(self, settings: Any) -> None:
        """Take in the servers that a stored judge names, once they are known to be trusted."""
        self.servers += _servers(settings)
        self.announce()

    def applied(self, spec: ModelSpec) -> ModelSpec:
        """`spec` with no key, if it would get by default a key that this run uses at OpenAI."""
        if not spec.base_url or "api_key_env" in spec.model_fields_set or spec.at_openai:
            return spec
        reserved = any(s.at_openai and s.api_key_env == OPENAI_KEY for s in self.servers)
        return spec.model_copy(update={"api_key_env": None}) if reserved else spec

    def announce(self) -> None:
        sent: dict[str, dict[str, None]] = defaultdict(dict)
        for spec in map(self.applied, self.servers):
            account = _ACCOUNT_VARIABLES if gets_account_headers(spec) else ()
            names = [name for name in (spec.api_key_env, *account) if name and os.environ.get(name)]
            sent[urlsplit(spec.base_url or "").netloc] |= dict.fromkeys(names)
        lines: list[tuple[Callable[[str], None], str]] = [
            (say, f"{urlsplit(app.origin).netloc} gets {', '.join(app.variables)}")
            for app in self.apps
            if app.variables
        ]
        if any(sent.values()):
            lines += [(say, f"{host} gets {', '.join(sent[host]) or 'no key'}") for host in sent]
        for name in dict.fromkeys(name for variables in sent.values() for name in variables):
            if len(hosts := [host for host in sent if name in sent[host]]) > 1:
                advice = "give each server its own api_key_env, or null for none"
                lines.append((warn, f"{name} goes to {' and '.join(hosts)}; {advice}"))
        for tell, line in lines:
            if line not in self._said:
                self._said.add(line)
                tell(line)


def gets_account_headers(spec: ModelSpec) -> bool:
    return spec.api_key_env == OPENAI_KEY or (spec.at_openai and spec.api_key_env is not None)


def _servers(value: Any) -> Iterator[ModelSpec]:
    """Every served model, however deep in a component's options."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, dict) and not value.get("http"):  # an app's body is not our settings
        if isinstance(value.get("base_url"), str):
            # A guard may have `base_url` beside its `model`, not in it.
            keys = value | value["model"] if isinstance(value.get("model"), dict) else value
            given = {name: keys[name] for name in ("base_url", "api_key_env") if name in keys}
            yield ModelSpec.model_construct(name="", **given)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _servers(item)
