"""Finding judges, methods and defences by name: built in, or from another package's entry point."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict

from redgauge.config import Named, did_you_mean
from redgauge.errors import InputError
from redgauge.store import digest

T = TypeVar("T")


class ComponentSpec(Named):
    """A component in a config: its name, then keys that its own `Options` class checks."""

    model_config = ConfigDict(extra="allow")

    label: str | None = None  # its name in results, where one component is used twice

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def title(self) -> str:
        return self.label or self.name


class Registry(Generic[T]):
    """Classes by name, imported only when asked for. Plugins use the group `redgauge.<kind>s`."""

    def __init__(self, kind: str, built_in: Mapping[str, str]) -> None:
        self._kind = kind
        self._group = f"redgauge.{kind}s"
        self._built_in = {name: f"{self._group}.{path}" for name, path in built_in.items()}

    def _paths(self) -> dict[str, str]:
        plugins = entry_points(group=self._group)
        return self._built_in | {p.name: p.value for p in plugins if p.name not in self._built_in}

    def names(self) -> list[str]:
        return list(self._paths())

    def get(self, name: str) -> type[T]:
        path = self._built_in.get(name) or self._paths().get(name)
        if path is None:
            raise InputError(f"unknown {self._kind} {name}; {did_you_mean(name, self.names())}")
        try:
            return pkgutil.resolve_name(path)
        except (ImportError, AttributeError) as error:
            raise InputError(f"cannot load the {self._kind} {name} from {path}: {error}") from None

    def summary(self, name: str) -> str:
        """The first line of a component's docstring."""
        return (inspect.getdoc(self.get(name)) or "").partition("\n")[0]


def load_function(name: str, folder: Path = Path()) -> Callable[..., Any]:
    """The user's own function, named as `FILE.py:FUNCTION`. This runs the file."""
    file, _, function = name.rpartition(":")
    path = (folder / file).resolve()
    if not path.is_file():
        raise InputError(f"{name} names no file; write it as FILE.py:FUNCTION")
    if not callable(found := getattr(_module(path, path.read_bytes()), function, None)):
        raise InputError(f"{path} has no function {function}")
    return found


@cache
def _module(path: Path, source: bytes) -> ModuleType:
    """Under a name of its own, since two folders may each have a `checks.py`."""
    module = ModuleType(f"{path.stem}_{digest(path, source)[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {path}: {type(error).__name__}: {error}") from None
    return module
