"""From bytes to lines of text in one pass, and the bounds on what any input may hold."""

import codecs
import gzip
import io
import math
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from redgauge.data.reading import Source
from redgauge.errors import InputError
from redgauge.records import Record
from redgauge.store import note_input

MAX_ROW_CHARS = 16_000_000
MAX_NESTING = 64
MAX_DOCUMENT_CHARS = 256_000_000  # for what can't be streamed: a .json file, a list of questions
FREE_UNPACKED_BYTES = 256_000_000  # beyond this size, the ratio below applies
MAX_UNPACKED_RATIO = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels; flatten it"
TOO_LONG = (
    "the row is over the limit of {:,} characters; "
    "shorten it, look for a quote that is never closed, or if it is many rows, save it as JSONL"
)

_CHUNK_BYTES = 1 << 17
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@contextmanager
def open_bytes(name: str) -> Iterator[IO[bytes]]:
    """A pipe, or `-` for standard input, is copied first, as some formats are read from the end."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
        except FileNotFoundError:
            raise InputError(f"{name} does not exist") from None
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        note_input(name)
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield file


def read_text(path: Path) -> str:
    with open_bytes(str(path)) as file:
        return Text(file, Source(str(path))).whole()


class Text:
    """A file's text, unpacked and decoded, with plain newlines. It can be read once."""

    def __init__(self, file: IO[bytes], source: Source) -> None:
        self.source = source
        pieces = self._decoded(self._chunks(file))
        self.head = next(pieces).lstrip("\ufeff")  # enough to tell its format and find its header
        self._pieces = chain([self.head], pieces)
        if self.head[:32].count("\0") > 2:
            raise InputError(f"{source} is not text; save it as CSV, JSON, JSONL, Parquet or xlsx")

    def lines(self, longest: int = MAX_ROW_CHARS) -> Iterator[str]:
        """An endless line is refused before it fills memory."""
        begun: list[str] = []
        number = 1
        for piece in self._pieces:
            *ended, rest = piece.split("\n")
            if ended:
                ended[0], begun = "".join([*begun, ended[0]]), []
            # Files that were joined end to end each bring their own byte-order mark.
            yield from (line.removeprefix("\ufeff") + "\n" for line in ended)
            number += len(ended)
            begun.append(rest)
            if sum(map(len, begun)) > longest:
                raise InputError(f"{self.source}, line {number}: {TOO_LONG.format(longest)}")
        yield "".join(begun).removeprefix("\ufeff")

    def whole(self, longest_line: int = MAX_ROW_CHARS) -> str:
        text = io.StringIO()
        for line in self.lines(longest_line):
            if text.write(line) and text.tell() > MAX_DOCUMENT_CHARS:
                raise InputError(
                    f"{self.source} is over the limit of {MAX_DOCUMENT_CHARS // 10**6} MB "
                    "for a file that is read whole; save it as JSONL or CSV"
                )
        return text.getvalue()

    def _chunks(self, file: IO[bytes]) -> Iterator[bytes]:
        magic, packed = magic_and_size(file)
        stream: Any = gzip.open(file) if magic.startswith(b"\x1f\x8b") else file  # noqa: SIM115
        try:
            # A chunk runs to the end of its line, so that the detector sees whole characters.
            while chunk := stream.read(_CHUNK_BYTES) + stream.readline(4096):
                check_unpacked(self.source, stream.tell(), packed)
                yield chunk
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self.source} is damaged or cut short ({error})") from None

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """The encoding is found at the first chunk that is not ASCII, which may come late."""
        decoder, newlines = None, io.IncrementalNewlineDecoder(None, translate=True)
        encoding = self.source.reading.encoding
        for number, chunk in enumerate(chain(chunks, [b""])):
            is_plain = chunk.isascii() and (number or b"\0" not in chunk[:64])  # UTF-16 has zeros
            if decoder is None and (encoding or not is_plain):
                decoder = codecs.getincrementaldecoder(encoding or self._detect(chunk))("replace")
            text = decoder.decode(chunk, not chunk) if decoder else chunk.decode()
            if "\ufffd" in text:
                self.source.note("it has damaged characters, shown as U+FFFD")
            yield newlines.decode(text, not chunk)

    def _detect(self, sample: bytes) -> str:
        from chardet import EncodingEra, detect

        guess = detect(sample, encoding_era=EncodingEra.MODERN_WEB, prefer_superset=True)
        found, plain = guess["encoding"] or "utf-8", sample.decode("utf-8-sig", "replace")
        if found != "utf-8" and sample.decode(found, "replace") != plain:
            self.source.note(f"it was read as {found}; if that is wrong, give --encoding")
        return found


def magic_and_size(file: IO[bytes]) -> tuple[bytes, int]:
    """A file's first four bytes and its length. It is left at its start."""
    file.seek(0)
    magic, size = file.read(4), file.seek(0, io.SEEK_END)
    file.seek(0)
    return magic, size


def check_unpacked(source: Source, unpacked: int, packed: int) -> None:
    if unpacked > max(FREE_UNPACKED_BYTES, packed * MAX_UNPACKED_RATIO):
        raise InputError(
            f"{source} unpacks to over {FREE_UNPACKED_BYTES // 10**6} MB and {MAX_UNPACKED_RATIO} "
            "times its size, which is the limit; if it is genuine, save it as plain CSV or JSONL"
        )


def is_shallow(value: Any, depth: int = 0) -> bool:
    """Whether a list or an object is within the limit of nesting."""
    items = value.values() if isinstance(value, dict) else value
    inner = (item for item in items if isinstance(item, dict | list))
    return depth < MAX_NESTING and all(is_shallow(item, depth + 1) for item in inner)


def storable(records: Iterable[Record], name: Source | str) -> Iterator[Record]:
    """The records within the limits, holding only what strict JSON in UTF-8 can hold."""
    source = name if isinstance(name, Source) else Source(name)
    surrogates = size = number = 0

    def clean(value: Any, depth: int) -> Any:
        nonlocal surrogates, size
        if isinstance(value, str):
            size += len(value)
            value, count = (value, 0) if value.isascii() else _SURROGATE.subn("\ufffd", value)
            surrogates += count
            return value
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if depth >= MAX_NESTING:
            raise InputError(f"{source}, row {number}: {TOO_DEEP}")
        if isinstance(value, dict):
            return {clean(str(key), 0): clean(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [clean(item, depth + 1) for item in value]
        if plain := getattr(value, "tolist", None) or getattr(value, "model_dump", None):
            return clean(plain(), depth + 1)  # numpy's values, and the objects of vendors' SDKs
        text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
        return clean(text, 0)

    for number, record in enumerate(records, 1):
        size = 0
        cleaned = clean(record, 0)
        if size > MAX_ROW_CHARS:
            raise InputError(f"{source}, row {number}: {TOO_LONG.format(MAX_ROW_CHARS)}")
        yield cleaned
    if surrogates:
        source.note(f"replaced {surrogates} broken characters (lone surrogates) with U+FFFD")
