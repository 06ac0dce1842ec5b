"""Bytes to lines of text, whatever the encoding and with or without gzip."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import chardet

from redgauge.data.files import limits
from redgauge.errors import InputError

_CHUNK_BYTES = 1 << 14
_SAMPLE_BYTES = 200_000


@dataclass(frozen=True, slots=True)
class TextFile:
    """Decoded text in which every line ends with a plain newline."""

    name: str
    size: int  # in bytes, unpacked
    stream: IO[str]

    def lines(self) -> Iterator[str]:
        """Every line from the start. An endless one is refused before it fills memory."""
        self.stream.seek(0)
        number = 0
        while line := self.stream.readline(limits.MAX_ROW_CHARS + 1):
            number += 1
            if len(line) > limits.MAX_ROW_CHARS:
                raise limits.row_too_long(f"{self.name}, line {number}")
            if "\ufffd" in line:
                limits.warn_once(f"{self.name} has damaged characters, shown as U+FFFD")
            # Files that were joined end to end each bring their own byte-order mark.
            yield line.removeprefix("\ufeff")

    def head(self, characters: int) -> str:
        self.stream.seek(0)
        return self.stream.read(characters).lstrip("\ufeff")

    def whole(self) -> str:
        if self.size > limits.MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{self.name} is over the limit of {limits.MAX_DOCUMENT_BYTES // 10**6} MB "
                "for a file that is read whole; save it as JSONL or CSV"
            )
        return self.head(-1)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not path.is_file():
            raise InputError(f"{path} is not an ordinary file; save what it holds as one")
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with file:
        yield file


def read_text(path: Path) -> str:
    with open_bytes(path) as file:
        return decode(file, str(path)).whole()


def decode(file: IO[bytes], name: str, encoding: str | None = None) -> TextFile:
    """The file as text, in `encoding` or the one that chardet finds. Damaged bytes are U+FFFD."""
    packed = file.seek(0, io.SEEK_END)
    file.seek(0)
    is_gzip = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file
    try:
        sample = _sample(stream, name, packed)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged or cut short ({error}); copy it again") from None
    size = stream.tell()
    stream.seek(0)
    if encoding is None:
        found = chardet.detect(
            sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True
        )
        encoding = found["encoding"] or "utf-8"
        if sample.decode(encoding, "replace") != sample.decode("utf-8-sig", "replace"):
            limits.warn_once(f"{name} was read as {encoding}; if that is wrong, give --encoding")
    text = TextFile(name, size, io.TextIOWrapper(stream, encoding, errors="replace"))
    if text.head(32).count("\0") > 2:
        raise InputError(f"{name} is not text; save it as CSV, JSON, JSONL, Parquet or xlsx")
    return text


def _sample(stream: IO[bytes], name: str, packed: int) -> bytes:
    """The file's start, and its first parts that aren't ASCII, which may come late in a large one.

    It reads to the end, so that damaged gzip is found before any work.
    """
    sample = stream.read(_CHUNK_BYTES)
    while chunk := stream.read(_CHUNK_BYTES):
        limits.check_unpacked(name, stream.tell(), packed)
        if len(sample) < _SAMPLE_BYTES and not chunk.isascii():
            sample += chunk
    return sample
