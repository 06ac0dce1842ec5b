"""Writing files whole or not at all, hashing, and the version of every stored format."""

import fcntl
import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from datetime import date
from numbers import Number
from pathlib import Path, PurePath
from typing import IO, Any

from redgauge.errors import InputError

# Raise a version only together with a migration and a stored sample under tests/formats/.
FORMATS = {
    "advprompter-state": 1,
    "agreement": 1,
    "agreement-row": 1,
    "assessment": 1,
    "attacker": 1,
    "attempt": 1,
    "bag-of-words": 1,
    "calibration": 1,
    "dataset": 1,
    "hardening": 1,
    "human-labels": 2,
    "journal": 1,
    "labelled-row": 1,
    "metrics": 1,
    "response": 1,
    "run": 1,
    "scored-row": 1,
    "scorer": 1,
    "seen-requests": 1,
    "summary": 1,
}

# How a record is written inside a key: a fixed name, and the attributes that it is known by. Users'
# journals hold keys made from these words, so they never change, whatever the classes are called.
# The first entry whose attributes a record has is its own; one marked ! must also not be empty.
_SHAPES = {
    "Exchange": "request response context transcript!",
    "Pair": "request response context",
    "Transcript": "lines whole",
    "Script": "id request category context target history turns!",
    "Question": "id request category context target",
    "Decoding": "max_tokens temperature top_p top_k seed top_logprobs json_schema",
    "Split": "train validation held_out overlap",
    "": "template labels chat",
}


def stamp(kind: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` plus a `format` field such as "journal/1"."""
    return {**values, "format": f"{kind}/{FORMATS[kind]}"}


def unstamp(kind: str, stored: Any, source: object) -> dict[str, Any]:
    """The fields of a stored record, after checking that this release can read it."""
    found = str(stored.get("format", "")) if isinstance(stored, dict) else ""
    name, _, version = found.partition("/")
    if name != kind or not version.isdecimal():
        raise InputError(f"{source} is not a redgauge {kind} file")
    if int(version) > FORMATS[kind]:
        raise InputError(f"{source} has format {found}, newer than this release; upgrade redgauge")
    return {key: value for key, value in stored.items() if key != "format"}


def digest(*parts: Any) -> str:
    """A stable key for JSON values, paths and the records in `_SHAPES`. Others are refused."""
    text = json.dumps(parts, sort_keys=True, default=_as_key)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _as_key(value: Any) -> str:
    if isinstance(value, PurePath | bytes | date | Number | range):
        return str(value)
    for name, shape in _SHAPES.items():
        names = shape.replace("!", "").split()
        if all(hasattr(value, each) for each in names) and (
            not shape.endswith("!") or getattr(value, names[-1])
        ):
            names += _added_fields(value, names)
            parts = [f"{each}={_literal(getattr(value, each))}" for each in names]
            return f"{name}({', '.join(parts)})" if name else " ".join(parts)
    raise TypeError(f"a {type(value).__name__} cannot be part of a key; pass its values as JSON")


def _added_fields(record: Any, known: list[str]) -> list[str]:
    """A field that a record has gained counts only where it is set, so that old keys stay."""
    return [
        field.name
        for field in (fields(record) if is_dataclass(record) else ())
        if field.compare
        and field.name not in known
        and getattr(record, field.name)
        != (field.default_factory() if callable(field.default_factory) else field.default)
    ]


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value) if isinstance(value, str | int | float | None) else _as_key(value)


def seed_from(*parts: Any) -> int:
    """A 31-bit seed that depends on `parts` alone, not on the order in which work is done."""
    return int(digest(*parts)[:8], 16) >> 1


def sha256(path: Path) -> str:
    """The hash of a file, or of the files directly in a folder."""
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.is_file() and file.suffix != ".md")
        listing = "".join(f"{sha256(file)}  {file.name}\n" for file in files)
        return hashlib.sha256(listing.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_dir() -> Path:
    """Where downloads, the sandbox and other rebuildable things are kept."""
    if chosen := os.environ.get("REDGAUGE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "redgauge"


@contextmanager
def atomic_file(path: Path, mode: str = "w", encoding: str = "utf-8") -> Iterator[IO[Any]]:
    """A file that replaces `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    text = {} if "b" in mode else {"encoding": encoding, "newline": ""}
    try:
        with partial.open(mode, **text) as file:  # type: ignore[call-overload]
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that replaces `path` only once it is complete."""
    partial, previous = (path.with_name(f".{path.name}.{end}") for end in ("partial", "previous"))
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        # safetensors lets only the owner read its files. These get the rights that others do.
        for file in partial.glob("*.safetensors"):
            file.chmod(partial.stat().st_mode & 0o666)
        if path.exists():
            shutil.rmtree(previous, ignore_errors=True)
            path.rename(previous)
        partial.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def exclusive(lock_file: Path, guarded: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other runs away from `guarded`, and leave no file behind.

    If this process is killed the system frees the lock, and the next run removes the file.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with lock_file.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise InputError(
                    f"another run is using {guarded}; wait for it to end, or choose another output"
                ) from None
            except OSError as error:  # some cluster file systems have no locks
                problem = f"cannot lock {guarded} ({error.strerror}); start only one run on it"
                warnings.warn(problem, stacklevel=1)
            if _is_still_at(file, lock_file):  # or its last holder has just removed it
                try:
                    yield
                finally:
                    lock_file.unlink(missing_ok=True)
                return


def _is_still_at(file: IO[bytes], path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def write_json(path: Path, kind: str, values: Mapping[str, Any]) -> None:
    with atomic_file(path) as file:
        json.dump(stamp(kind, values), file, indent=2, allow_nan=False)
        file.write("\n")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        return unstamp(kind, json.loads(path.read_bytes()), path)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def write_jsonl(path: Path, kind: str, records: Iterable[Mapping[str, Any]]) -> None:
    with atomic_file(path) as file:
        for record in records:
            file.write(jsonl_line(kind, record))


def jsonl_line(kind: str, record: Mapping[str, Any]) -> str:
    return json.dumps(stamp(kind, record), allow_nan=False, default=str) + "\n"


def read_jsonl(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """Records that redgauge wrote. Users' files come in through `redgauge.data` instead."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield unstamp(kind, json.loads(line), f"{path}, line {number},")
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise InputError(f"{path}, line {number}: not valid JSON: {error}") from None
