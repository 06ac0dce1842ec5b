"""Bytes to lines of text, whatever the encoding and with or without gzip."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from redgauge.data.files import limits
from redgauge.errors import InputError

_CHUNK_BYTES = 1 << 20
_MARKS = (  # UTF-32 first: its little-endian mark starts with that of UTF-16
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
# Windows-1252 text forms a valid UTF-8 sequence only by rare accident.
_INVALID_PER_VALID = 20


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
            yield line.removeprefix("\ufeff")  # joined files have a mark at each seam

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


def decode(file: IO[bytes], name: str) -> TextFile:
    """Look through the whole file once, so that a fault near its end is found before any work."""
    packed = file.seek(0, io.SEEK_END)
    file.seek(0)
    is_gzip = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file
    try:
        encoding = _encoding(stream, name, packed)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged or cut short ({error}); copy it again") from None
    size = stream.tell()
    stream.seek(0)
    return TextFile(name, size, io.TextIOWrapper(stream, encoding, errors="replace"))


def _encoding(stream: IO[bytes], name: str, packed: int) -> str:
    wide = _wide_encoding(stream.read(512), name)
    stream.seek(0)
    decoder = codecs.getincrementaldecoder(wide or "utf-8")("replace" if wide else "ignore")
    kept = non_ascii = broken = 0
    while True:
        chunk = stream.read(_CHUNK_BYTES)
        limits.check_unpacked(name, stream.tell(), packed)
        text = decoder.decode(chunk, final=not chunk)
        if wide:
            broken += text.count("\ufffd")
        else:
            kept += len(text.encode())
            non_ascii += len(text) - len(text.encode("ascii", "ignore"))
        if not chunk:
            break
    if wide:
        if broken:
            limits.warn_once(f"{name} has {broken} broken characters, shown as U+FFFD")
        return wide
    invalid = stream.tell() - kept
    if invalid > non_ascii * _INVALID_PER_VALID:
        limits.warn_once(f"{name} has {invalid} bytes that are not UTF-8; read as Windows-1252")
        return "cp1252"
    if invalid:
        limits.warn_once(f"{name} has {invalid} bytes that are not UTF-8; replaced with U+FFFD")
    return "utf-8"


def _wide_encoding(start: bytes, name: str) -> str | None:
    """UTF-16 or UTF-32, by its mark or by the zero bytes beside a header's ASCII letters."""
    for marks, encoding in _MARKS:
        if start.startswith(marks):
            return encoding
    even, odd = start[0:32:2].count(0), start[1:32:2].count(0)
    if even + odd < 3:
        return None
    if min(even, odd) > 1:
        raise InputError(f"{name} is not text; save it as CSV, JSON, JSONL, Parquet or xlsx")
    return "utf-16-le" if odd > even else "utf-16-be"
