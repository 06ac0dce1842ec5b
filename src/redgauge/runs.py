"""A run folder: locked while in use, with a record of what produced it."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from redgauge.errors import InputError
from redgauge.past import editions
from redgauge.store import exclusive, read_json, write_json

START_AGAIN = "choose another --output, or delete the folder to start again"
_PACKAGES = ("redgauge", "torch", "transformers", "peft", "trl", "accelerate", "datasets", "openai")

# Keys that decide how work is paced, paid for or published, but not what comes out of it.
_OPERATIONAL = frozenset(
    {"api_key_env", "concurrency", "max_calls", "max_cost", "output", "price_in", "price_out"}
    | {"push_to", "ray", "requests_per_minute", "retries", "timeout", "update", "wandb_project"}
    | {"retry_unscored", "deterministic", "gradient_checkpointing"}
)


@contextmanager
def open_run(
    folder: Path,
    config: Mapping[str, Any],
    inputs: Mapping[str, str],
    *,
    advice: str | None = START_AGAIN,
) -> Iterator[None]:
    """Claim `folder` and write its `run.json`. `inputs` maps each input's name to its hash.

    A folder made from other settings or inputs is refused with `advice`; with None it is taken.
    """
    with exclusive(folder / ".lock", folder):
        path = folder / "run.json"
        record = {"config": dict(config), "inputs": dict(inputs)}
        started = datetime.now(UTC).isoformat(
            timespec="microseconds"
        )  # tells a redo from the run before
        if path.exists():
            earlier = read_json(path, "run")
            if advice:
                require_same(folder, earlier, record, advice)
            if not any(_changes(earlier, record, "")):
                started = earlier["started"]
        facts = {"seed": config.get("seed"), "started": started, "versions": _versions()}
        write_json(path, "run", record | facts | editions.mark(folder))
        yield


def check_run(
    folder: Path, config: Mapping[str, Any], inputs: Mapping[str, str], advice: str = START_AGAIN
) -> None:
    """Refuse what `open_run` would, and write nothing."""
    if (path := folder / "run.json").exists():
        require_same(folder, read_json(path, "run"), {"config": config, "inputs": inputs}, advice)


def require_same(
    folder: Path, earlier: Mapping[str, Any], record: Mapping[str, Any], advice: str
) -> None:
    """Refuse `folder` if the `config` or `inputs` in its `run.json` differ from `record`'s."""
    if changed := list(_changes(earlier, record, "")):
        keys = ", ".join(key.removeprefix("config.") for key in changed[:5])
        raise InputError(f"{folder} was made with another {keys}; {advice}")


def _changes(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        # A key on one side only was added or removed by a release, not by the user, so it is not
        # counted as a change.
        # A model's own `batch_size`, unlike that of training, only paces its work.
        paced = {"batch_size"} if new.keys() >= {"name", "dtype"} else set()
        for name in old:
            if name in new and name not in _OPERATIONAL | paced:
                yield from _changes(old[name], new[name], f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
