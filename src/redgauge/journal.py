"""The append-only record of paid and slow calls, which is what makes every job resumable."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from redgauge.console import warn
from redgauge.errors import Stopped
from redgauge.store import exclusive, open_privately, share, stamp, unstamp

_HEADER = json.dumps(stamp("journal", {})).encode() + b"\n"


class Journal(Protocol):
    """Results by key. A key is a `digest` of everything that the result depends on."""

    def get(self, key: str) -> Any | None: ...

    def put(self, key: str, value: Any) -> None: ...


class NoJournal:
    """For work that has no output folder: nothing is kept."""

    def get(self, key: str) -> Any | None:
        return None

    def put(self, key: str, value: Any) -> None:
        pass


class FileJournal:
    """One JSON line an entry. Only offsets stay in memory. Safe to share between threads."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._lock = threading.Lock()
        self._spans: dict[str, tuple[int, int]] = {}
        self._end = 0
        self._index()

    def __len__(self) -> int:
        return len(self._spans)

    def get(self, key: str) -> Any | None:
        if key not in self._spans:
            return None
        offset, length = self._spans[key]
        return json.loads(os.pread(self._descriptor, length, offset))["value"]

    def put(self, key: str, value: Any) -> None:
        line = json.dumps({"key": key, "value": value}).encode() + b"\n"
        with self._lock:
            self._spans[key] = self._append(line)

    def _append(self, line: bytes) -> tuple[int, int]:
        offset, written = self._end, 0
        try:
            while written < len(line):
                written += os.pwrite(self._descriptor, line[written:], offset + written)
        except OSError as error:
            os.ftruncate(self._descriptor, offset)
            raise Stopped(
                f"cannot write {self._path}: {error.strerror}; "
                "free some space, then run the same command to resume"
            ) from None
        self._end += len(line)
        return offset, len(line)

    def _index(self) -> None:
        damaged = 0
        with self._path.open("rb") as file:
            header = file.readline()
            if header.endswith(b"\n") or not _HEADER.startswith(header.rstrip(b"}")):
                unstamp("journal", _parse(header), self._path)
                self._end = len(header)
            for line in file:
                if not line.endswith(b"\n"):
                    break  # torn by a kill: that call never finished
                match _parse(line):
                    case {"key": str(key), "value": _}:
                        self._spans[key] = (self._end, len(line))
                    case _:
                        damaged += 1
                self._end += len(line)
        os.ftruncate(self._descriptor, self._end)
        if not self._end:
            self._append(_HEADER)
        if damaged:
            warn(f"{self._path} has {damaged} damaged lines; those calls will be made again")


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


@contextmanager
def open_journal(path: Path, *, keep_if_empty: bool = True) -> Iterator[FileJournal]:
    """Open or create a journal, for this process alone."""
    with exclusive(path.with_name(f".{path.name}.lock"), path):
        earlier = path if path.exists() else None
        descriptor = open_privately(path, os.O_RDWR | os.O_CREAT)
        journal = None
        try:
            yield (journal := FileJournal(path, descriptor))
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
            if journal is not None and path.exists():
                share(path, like=earlier)
                if not (len(journal) or keep_if_empty):
                    path.unlink()
