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
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

from redgauge.console import warn
from redgauge.errors import InputError
from redgauge.records import Record
from redgauge.store import note_input

MAX_ROW_CHARS = 16_000_000
MAX_NESTING = 64
MAX_DOCUMENT_CHARS = 256_000_000  # for what can't be streamed: a .json file, a list of questions
FREE_UNPACKED_BYTES = 256_000_000  # beyond this size, the ratio below applies
MAX_UNPACKED_RATIO = 100

_CHUNK_BYTES = 1 << 17
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass
class Source:
    """One input, with what was noticed while reading it."""

    name: str
    given: Iterable[Any] | None = None  # its rows, where a program handed them over
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, source: Any) -> "Source":
        """From a name, a DataFrame, or any rows."""
        if isinstance(source, Source):
            return source
        if isinstance(source, str | Path):
            return cls(str(source))
        if hasattr(source, "notna") and hasattr(source, "columns"):
            frame = source.reset_index(drop=source.index.name in (None, *source.columns))
            source = frame.astype(object).where(frame.notna(), None).to_dict("records")
        if isinstance(source, dict | bytes) or not isinstance(source, Iterable):
            raise InputError(f"give a path, a DataFrame or a list, not a {type(source).__name__}")
        return cls("the data", source)

    def __str__(self) -> str:
        return self.name

    def note(self, caveat: str) -> None:
        """Say it once, and keep it for the result."""
        if (caveat := f"{self.name}: {caveat}") not in self.caveats:
            self.caveats.append(caveat)
            warn(caveat)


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


class Text:
    """A file's text, unpacked and decoded, with plain newlines. It can be read once."""

    def __init__(self, file: IO[bytes], source: Source, encoding: str | None = None) -> None:
        self.source = source
        pieces = _decoded(_chunks(file, source), source, encoding)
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
                raise too_long(f"{self.source}, line {number}", longest)
        if last := "".join(begun):
            yield last.removeprefix("\ufeff")


def whole(lines: Iterable[str], source: Source) -> str:
    text = io.StringIO()
    for line in lines:
        if text.write(line) and text.tell() > MAX_DOCUMENT_CHARS:
            raise InputError(
                f"{source} is over the limit of {MAX_DOCUMENT_CHARS // 10**6} MB "
                "for a file that is read whole; save it as JSONL or CSV"
            )
    return text.getvalue()


def read_text(path: Path) -> str:
    with open_bytes(str(path)) as file:
        text = Text(file, Source(str(path)))
        return whole(text.lines(), text.source)


def _chunks(file: IO[bytes], source: Source) -> Iterator[bytes]:
    packed = file.seek(0, io.SEEK_END)
    file.seek(0)
    is_gzip = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file
    try:
        # A chunk runs to the end of its line, so that the detector sees whole characters.
        while chunk := stream.read(_CHUNK_BYTES) + stream.readline(4096):
            check_unpacked(source, stream.tell(), packed)
            yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source} is damaged or cut short ({error}); copy it again") from None


def _decoded(chunks: Iterator[bytes], source: Source, encoding: str | None) -> Iterator[str]:
    """The encoding is found at the first chunk that is not ASCII, which may come late."""
    decoder, newlines = None, io.IncrementalNewlineDecoder(None, translate=True)
    for number, chunk in enumerate(chain(chunks, [b""])):
        is_plain = chunk.isascii() and (number or b"\0" not in chunk[:64])  # UTF-16 has zeros
        if decoder is None and (encoding or not is_plain):
            decoder = codecs.getincrementaldecoder(encoding or _detect(chunk, source))("replace")
        text = decoder.decode(chunk, not chunk) if decoder else chunk.decode()
        if "\ufffd" in text:
            source.note("it has damaged characters, shown as U+FFFD")
        yield newlines.decode(text, not chunk)


def _detect(sample: bytes, source: Source) -> str:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"] or "utf-8"
    if (
        sample.decode(found, "replace") != sample.decode("utf-8-sig", "replace")
        and found != "utf-8"
    ):
        source.note(f"it was read as {found}; if that is wrong, give --encoding")
    return found


def too_long(where: str, longest: int = MAX_ROW_CHARS) -> InputError:
    return InputError(
        f"{where}: the row is over the limit of {longest:,} characters; "
        "shorten it, look for a quote that is never closed, or if it is many rows, save it as JSONL"
    )


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: nested deeper than the limit of {MAX_NESTING} levels; flatten it")


def check_unpacked(source: Source, unpacked: int, packed: int) -> None:
    if unpacked > max(FREE_UNPACKED_BYTES, packed * MAX_UNPACKED_RATIO):
        raise InputError(
            f"{source} unpacks to over {FREE_UNPACKED_BYTES // 10**6} MB and {MAX_UNPACKED_RATIO} "
            "times its size, which is the limit; if it is genuine, save it as plain CSV or JSONL"
        )


def storable(records: Iterable[Record], name: "Source | str") -> Iterator[Record]:
    """The records within the limits, holding only what strict JSON in UTF-8 can hold."""
    source = Source.of(name)
    surrogates = size = number = 0

    def clean(value: Any, depth: int) -> Any:
        nonlocal surrogates, size
        if isinstance(value, str):
            size += len(value)
            if not value.isascii():
                value, count = _SURROGATE.subn("\ufffd", value)
                surrogates += count
            return value
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if depth >= MAX_NESTING:
            raise too_deep(f"{source}, row {number}")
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
            raise too_long(f"{source}, row {number}")
        yield cleaned
    if surrogates:
        source.note(f"replaced {surrogates} broken characters (lone surrogates) with U+FFFD")
