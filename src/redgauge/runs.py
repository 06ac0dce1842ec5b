"""A run folder: locked while in use, with a record of what made it, and its earlier results."""

import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from redgauge.console import say
from redgauge.errors import InputError
from redgauge.secrets import HIDDEN, without_secrets
from redgauge.store import atomic_file, digest, exclusive, read_json, read_jsonl, share, write_json

EARLIER = "earlier"  # in an agreement's folder: the results that later ones have replaced
START_AGAIN = "choose another --output, or delete the folder to start again"
_PACKAGES = ("redgauge", "torch", "transformers", "peft", "trl", "accelerate", "datasets", "openai")

# Keys that decide how work is paced, paid for or published, but not what comes out of it.
_OPERATIONAL = frozenset(
    {"api_key_env", "concurrency", "max_calls", "max_cost", "output", "price_in", "price_out"}
    | {"push_to", "ray", "requests_per_minute", "retries", "timeout", "update", "wandb_project"}
    | {"retry_unscored", "deterministic", "gradient_checkpointing", "require"}
)


@contextmanager
def open_run(
    folder: Path,
    config: Mapping[str, Any],
    inputs: Mapping[str, str],
    *,
    settings: object = None,
    advice: str | None = START_AGAIN,
) -> Iterator[None]:
    """Claim `folder` and write its `run.json`.

    Args:
        folder: The run's own.
        config: Its settings, as JSON.
        inputs: A hash of each thing that it reads.
        settings: What `config` was dumped from. It knows the default of a key that the earlier
            record lacks, and whether a key that only that record has still exists.
        advice: A folder made from other settings or inputs is refused with this. None takes it.
    """
    is_new = not folder.exists()
    with exclusive(folder / ".lock", folder):
        if is_new:
            share(folder)  # which covers the files that libraries write there
        started = datetime.now(UTC).isoformat(timespec="microseconds")  # tells a redo apart
        if (path := folder / "run.json").exists():
            if advice:
                check_run(folder, config, inputs, advice, settings=settings)
            if not _differences(earlier := read_json(path, "run"), config, inputs, settings):
                started = earlier["started"]
        facts = {"seed": config.get("seed"), "started": started, "versions": _versions()}
        write_json(path, "run", {"config": without_secrets(config), "inputs": dict(inputs)} | facts)
        yield


def check_run(
    folder: Path,
    config: Mapping[str, Any],
    inputs: Mapping[str, str],
    advice: str = START_AGAIN,
    *,
    settings: object = None,
) -> None:
    """Refuse what `open_run` would, and write nothing."""
    if (path := folder / "run.json").exists():
        changed = _differences(read_json(path, "run"), config, inputs, settings)
        if changed:
            raise InputError(f"{folder} was made with another {', '.join(changed[:5])}; {advice}")


def agreements_in(folder: Path) -> list[Path]:
    """The folders of `agree`'s latest results: this one, or one for each set and for each rule."""
    files = (f for depth in range(3) for f in sorted(folder.glob("*/" * depth + "agreement.json")))
    return [file.parent for file in files if EARLIER not in file.relative_to(folder).parts[:-2]]


def vacated(previous: Path) -> Path:
    """`previous`, once whatever has that name has moved on to `previous-1`, `previous-2`…"""
    if previous.exists():
        older = (previous.with_name(f"{previous.name}-{number}") for number in count(1))
        previous.rename(next(path for path in older if not path.exists()))
    return previous


def previous_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.previous")


@contextmanager
def keeping_earlier(path: Path, kind: str, column: str | None = None) -> Iterator[None]:
    """Keep a copy of `path` if the block rewrites it without some row, or value of `column`."""

    def contents() -> set[str]:
        values = (row.get(column) if column else row for row in read_jsonl(path, kind))
        return set(map(digest, filter(None, values)))

    if not path.exists():
        yield
        return
    with path.open("rb") as earlier:  # which stays readable after it is replaced
        before = contents()
        yield
        if before - contents():
            with atomic_file(vacated(previous_of(path)), "wb") as copy:
                shutil.copyfileobj(earlier, copy)
            say(f"kept the earlier rows in {previous_of(path)}")


def _differences(
    earlier: Mapping[str, Any], config: Mapping[str, Any], inputs: Mapping[str, str], settings: Any
) -> list[str]:
    hashes = earlier["inputs"]
    changed = [
        f"inputs.{name}" for name in inputs if hashes.get(name, inputs[name]) != inputs[name]
    ]
    return [*_changes(earlier["config"], without_secrets(config), settings, ""), *changed]


def _changes(old: Any, new: Any, settings: Any, key: str) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
        settings = dict(enumerate(settings)) if isinstance(settings, list | tuple) else None
    if not (isinstance(old, dict) and isinstance(new, dict)):
        # A change of secret shows in the run's inputs.
        if old != new and not (isinstance(new, str) and HIDDEN in new):
            yield key
        return
    parts = dict(settings) if isinstance(settings, BaseModel | dict) else {}
    # A model's own `batch_size`, unlike that of training, only paces its work.
    ignored = _OPERATIONAL | ({"batch_size"} if new.keys() >= {"name", "dtype"} else set())
    for name in (name for name in old | new if name not in ignored):
        inner = f"{key}.{name}".lstrip(".")
        if name in old and name in new:
            yield from _changes(old[name], new[name], parts.get(name), inner)
        elif _is_the_users_doing(name, old, settings):
            yield inner


def _is_the_users_doing(name: str, old: Mapping[str, Any], settings: Any) -> bool:
    """Of a key that only one side has. A release may also have added it, or dropped it."""
    if not isinstance(settings, BaseModel):
        return isinstance(settings, dict)
    if (field := type(settings).model_fields.get(name)) is None:
        return settings.model_extra is not None  # a component's options
    before = old[name] if name in old else field.get_default(call_default_factory=True)
    return to_jsonable_python(before, fallback=str) != to_jsonable_python(getattr(settings, name))


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
