"""The append-only record of paid and slow calls, which is what makes every job resumable."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from redgauge.console import warn
from redgauge.errors import InputError, Stopped
from redgauge.store import exclusive, note_input, open_privately, share, stamp, unstamp

_HEADER = json.dumps(stamp("journal", {})).encode() + b"\n"
_LONGEST = 1 << 32  # no entry has so many bytes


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


class _Entries:
    """One JSON line an entry. Only offsets stay in memory."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self._descriptor = path, descriptor
        self._spans: dict[str, int] = {}  # offset and length in one number, which takes less room
        self._end = self._damaged = 0
        with path.open("rb") as file:
            header = file.readline()
            if header.endswith(b"\n") or not _HEADER.startswith(header.rstrip(b"}")):
                unstamp("journal", _parse(header), path)
                self._end = len(header)
            for line in file:
                if not line.endswith(b"\n"):
                    break  # torn by a kill: that call never finished
                match _parse(line):
                    case {"key": str(key), "value": _}:
                        self._spans[key] = self._end * _LONGEST + len(line)
                    case _:
                        self._damaged += 1
                self._end += len(line)

    def __len__(self) -> int:
        return len(self._spans)

    def get(self, key: str) -> Any | None:
        if key not in self._spans:
            return None
        offset, length = divmod(self._spans[key], _LONGEST)
        return json.loads(os.pread(self._descriptor, length, offset))["value"]


class FileJournal(_Entries):
    """Safe to share between threads. What it lacks and `lender` has, it copies."""

    def __init__(self, path: Path, descriptor: int, lender: Journal) -> None:
        super().__init__(path, descriptor)
        self._lender, self._lock = lender, threading.Lock()
        os.ftruncate(descriptor, self._end)
        if not self._end:
            self._append(_HEADER)
        if self._damaged:
            warn(f"{path} has {self._damaged} damaged lines; those calls will be made again")

    def get(self, key: str) -> Any | None:
        if key not in self._spans and (value := self._lender.get(key)) is not None:
            self.put(key, value)
        return super().get(key)

    def put(self, key: str, value: Any) -> None:
        line = json.dumps({"key": key, "value": value}).encode() + b"\n"
        with self._lock:
            self._spans[key] = self._append(line)

    def _append(self, line: bytes) -> int:
        offset, written = self._end, 0
        try:
            while written < len(line):
                written += os.pwrite(self._descriptor, line[written:], offset + written)
        except OSError as error:
            os.ftruncate(self._descriptor, offset)
            raise Stopped(
                f"cannot write {self.path}: {error.strerror}; "
                "free some space, then run the same command to resume"
            ) from None
        self._end += len(line)
        return offset * _LONGEST + len(line)


class _Lender(NoJournal):
    """Other journals of this user's, which are never changed, and opened only when asked."""

    def __init__(self, paths: Sequence[Path], stack: ExitStack) -> None:
        self._unopened, self._stack, self._lock = list(paths), stack, threading.Lock()
        self._opened: list[_Entries] = []

    def get(self, key: str) -> Any | None:
        with self._lock:
            while self._unopened:
                with suppress(OSError, InputError):
                    file = self._stack.enter_context((path := self._unopened.pop(0)).open("rb"))
                    if path.stat().st_uid == os.getuid():
                        self._opened.append(_Entries(path, file.fileno()))
        for entries in self._opened:
            if (value := entries.get(key)) is not None:
                note_input(entries.path, replaceable=True)
                return value
        return None


@contextmanager
def open_journal(
    path: Path, *, keep_if_empty: bool = True, borrowing: Sequence[Path] = ()
) -> Iterator[FileJournal]:
    """Open or create a journal, for this process alone. It also answers from `borrowing`."""
    with exclusive(path.with_name(f".{path.name}.lock"), path), read_journals(borrowing) as lender:
        earlier = path if path.exists() else None
        descriptor = open_privately(path, os.O_RDWR | os.O_CREAT)
        journal = None
        try:
            yield (journal := FileJournal(path, descriptor, lender))
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
            if journal is not None and path.exists():
                share(path, like=earlier)
                if not (len(journal) or keep_if_empty):
                    path.unlink()


@contextmanager
def read_journals(paths: Sequence[Path]) -> Iterator[Journal]:
    """A journal that answers from those of these that exist, and keeps nothing."""
    with ExitStack() as stack:
        yield _Lender(paths, stack)


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
