"""What redgauge stores: the keys that it goes by, and the one way in which it is written."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from datetime import date
from numbers import Number
from pathlib import Path, PurePath
from stat import S_IMODE
from typing import IO, Any

from redgauge.errors import InputError
from redgauge.migrations import FORMATS, migrate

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

_MARK = "<!-- written by redgauge -->\n"
# How a view is known that cannot hold the mark, or that a release wrote before there was one: by
# how it begins, and by whether one of redgauge's own JSON files must stand beside or above it.
_SIGNS = {
    ".html": (" · redgauge</title>".encode(), False),
    ".md": (rb"\A(# Agreement with |# [^\n]*\n\n[^\n]* judged by |---\n.*(redgauge|peft))", True),
    ".csv": (rb"\A\xef\xbb\xbf[^\n]*(asr_low|rate_low|target_queries|judge,metric,value)", False),
    ".png": (rb"Matplotlib", True),
}
_LONGEST_LINE = 128 << 20
_jobs: list[dict[Path, bool]] = []  # their inputs, each with whether it may be replaced


def stamp(kind: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` plus a `format` field such as "journal/1"."""
    own = {key: value for key, value in values.items() if key != "format"}
    return own | {"format": f"{kind}/{FORMATS[kind]}"}  # last, where `_kind_of` looks


def unstamp(kind: str, stored: Any, source: object) -> dict[str, Any]:
    """The fields of a stored record, in today's shape."""
    found = str(stored.get("format", "")) if isinstance(stored, dict) else ""
    name, _, version = found.partition("/")
    if name != kind or not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise InputError(f"{source} is not a redgauge {kind} file")
    if int(version) > FORMATS[kind]:
        raise InputError(f"{source} has format {found}, newer than this release; upgrade redgauge")
    record = {key: value for key, value in stored.items() if key != "format"}
    return migrate(kind, int(version), record)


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
def job() -> Iterator[None]:
    """One command, or one call of the Python API. What it writes is weighed against its inputs."""
    _jobs.append(_jobs[-1] if _jobs else {})
    try:
        yield
    finally:
        _jobs.pop()


def note_input(path: str | Path, *, replaceable: bool = False) -> None:
    """Keep the job from replacing `path`, and from writing what more people can read than it."""
    if _jobs and Path(path).exists():
        real = Path(path).resolve()
        _jobs[-1][real] = replaceable and _jobs[-1].get(real, True)


def check_output(path: Path, kind: str | None = None) -> None:
    """Refuse to replace an input, or what redgauge did not write (as `kind`, if it has one)."""
    if not path.exists():
        return
    for source, replaceable in _inputs().items():
        if not replaceable and (source.is_relative_to(path.resolve()) or _same(source, path)):
            verb = "holds an" if path.is_dir() else "is also the"
            raise InputError(f"{path} {verb} input; choose another --output")
    if not _is_ours(path.resolve(), kind):
        what = f"a redgauge {kind} file" if kind else "something that redgauge wrote"
        raise InputError(f"{path} exists and is not {what}; move it, or choose another --output")


@contextmanager
def atomic_file(
    path: Path, mode: str = "w", encoding: str = "utf-8", kind: str | None = None
) -> Iterator[IO[Any]]:
    """A file that replaces `path` only once it is complete and on disk."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    text = {} if "b" in mode else {"encoding": encoding, "newline": ""}
    with (
        _replacing(path, kind) as partial,
        open(partial, mode.replace("w", "x"), opener=open_privately, **text) as file,  # type: ignore[call-overload]
    ):
        yield file
        if text and not kind and path.suffix in (".html", ".htm", ".md", ".svg"):
            file.write(f"\n{_MARK}")
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that replaces `path` only once it is complete."""
    if path.is_file():
        raise InputError(f"{path} is a file; name a folder")
    with _replacing(path, None) as partial:
        partial.mkdir(0o700)
        yield partial


@contextmanager
def _replacing(path: Path, kind: str | None) -> Iterator[Path]:
    """The one way to write. Yield a name beside `path`, and then put what is there in its place."""
    check_output(path, kind)
    real = path.resolve()
    partial, previous = (real.with_name(f".{real.name}.{end}") for end in ("partial", "previous"))
    real.parent.mkdir(parents=True, exist_ok=True)
    _remove(partial)
    try:
        yield partial
        check_output(path, kind)  # an input that is streamed is known only now
        for made in (*partial.rglob("*"), partial):
            share(made, like=real / made.relative_to(partial))
        if real.is_dir():
            _remove(previous)
            real.rename(previous)
        partial.replace(real)
        _remove(previous)
    finally:
        _remove(partial)


def open_privately(path: str | Path, flags: int) -> int:
    """A new file is its owner's alone, until `share` opens it to others."""
    return os.open(path, flags, 0o600)


def share(path: Path, like: Path | None = None) -> None:
    """Give `path` the rights of its earlier copy, or the usual ones, less any that inputs lack."""
    os.umask(umask := os.umask(0o077))
    rights = (0o777 if path.is_dir() else 0o666) & ~umask
    bounds = list(_inputs())
    if like and like.exists():
        rights = S_IMODE(like.stat().st_mode)
        bounds.append(like)
        with suppress(OSError):
            os.chown(path, -1, like.stat().st_gid)
    place, group = path.resolve(), path.stat().st_gid
    for source in bounds:
        # A file in a private folder is private too, unless that folder also holds the output.
        for gate in (source, *(each for each in source.parents if each not in place.parents)):
            with suppress(FileNotFoundError):
                found, needed = gate.stat(), 0o4 if gate is source else 0o1
                if not found.st_mode & needed:
                    in_group = found.st_gid == group and found.st_mode & needed << 3
                    rights &= ~0o007 if in_group else ~0o077
    with suppress(PermissionError):  # another's file, or a disk that keeps no rights
        path.chmod(rights)


def _is_ours(path: Path, kind: str | None) -> bool:
    if path.is_relative_to(cache_dir().resolve()) or any(map(_is_partial, path.parents)):
        return True
    if path.is_dir():
        cards = (card for card in path.glob("README.md") if b"redgauge" in _ends(card)[0])
        return not any(path.iterdir()) or _has_record(path) or any(_is_ours(c, None) for c in cards)
    if not path.is_file():
        return False
    start, end = _ends(path)
    if kind or not start:
        return not start or _kind_of(path) == kind
    sign, needs_record = _SIGNS.get(path.suffix, _SIGNS[".html"])
    return end.endswith(_MARK.encode()) or (
        bool(re.search(sign, start, re.S))
        and (not needs_record or any(map(_has_record, path.parents[:3])))
    )


def _is_partial(path: Path) -> bool:
    return path.match(".*.partial")


def _has_record(folder: Path) -> bool:
    records = [folder / "journal.jsonl", *(folder / f"{kind}.json" for kind in FORMATS)]
    return any(_kind_of(record) for record in records if record.is_file())


def _kind_of(path: Path) -> str | None:
    """By the stamp of its last record, or of a journal's first line. No file is read whole."""
    start, end = _ends(path)
    if start.startswith(b'{"format": "journal/'):
        return "journal"
    stamps = re.findall(rb'(?<!\\)"format": ?"([a-z-]+)/\d+"', end)
    return stamps[-1].decode() if stamps and stamps[-1].decode() in FORMATS else None


def _ends(path: Path, size: int = 1 << 16) -> tuple[bytes, bytes]:
    with path.open("rb") as file:
        start = file.read(size)
        file.seek(max(path.stat().st_size - size, 0))
        return start, file.read()


def _inputs() -> dict[Path, bool]:
    return dict(_jobs[-1]) if _jobs else {}


def _same(one: Path, other: Path) -> bool:
    return one.exists() and one.samefile(other)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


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
    with atomic_file(path, kind=kind) as file:
        json.dump(stamp(kind, values), file, indent=2, allow_nan=False)
        file.write("\n")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        return unstamp(kind, json.loads(path.read_bytes()), path)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def write_jsonl(path: Path, kind: str, records: Iterable[Mapping[str, Any]]) -> None:
    with atomic_file(path, kind=kind) as file:
        for record in records:
            file.write(jsonl_line(kind, record))


def jsonl_line(kind: str, record: Mapping[str, Any]) -> str:
    return json.dumps(stamp(kind, record), allow_nan=False, default=str) + "\n"


def read_jsonl(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """Records that redgauge wrote. Users' files come in through `redgauge.data` instead."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    note_input(path, replaceable=True)
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{path}, line {number}: longer than {_LONGEST_LINE >> 20} MB")
            try:
                yield unstamp(kind, json.loads(line), f"{path}, line {number},")
            except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: not valid JSON: {error}") from None
