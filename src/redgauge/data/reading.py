"""An input, and the flags that say how to read it, which every command shares."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from redgauge.config import Settings
from redgauge.console import warn
from redgauge.data import names
from redgauge.errors import InputError


class Columns(Settings):
    """The names of columns that aren't called anything usual, or the paths to them."""

    request: str | None = None
    response: str | None = None
    id: str | None = None
    context: str | None = None
    label: str | None = None
    conversation: str | None = Field(
        None,
        description="The id that the rows of one conversation share, or `none` to join no rows.",
        exclude_if=lambda name: name is None,
    )


class Reading(Settings):
    """How a file is read, where its content doesn't settle that."""

    encoding: str | None = Field(None, description="The file's encoding, if it is not found.")
    turns: Literal["last", "all", "whole"] = Field(
        "last", description="Judge a conversation's `last` turn, `all` of them, or the `whole`."
    )
    requests: str | None = Field(None, description="The requests, for results that hold only ids.")
    rows: str | None = Field(None, description="The path to the list of rows in a JSON document.")
    context_chars: int = Field(
        16_000, ge=0, description="The most characters of earlier turns that a turn's row keeps."
    )
    # These two are left out of stored settings unless given, so that earlier runs resume.
    label_words: dict[str, float] = Field(
        {}, description="What your own labels mean: PASS=1,FAIL=0.", exclude_if=lambda v: not v
    )
    roles: dict[str, Literal["system", "user", "assistant", "tool"]] = Field(
        {}, description="Who speaks in your own roles: clerk=assistant.", exclude_if=lambda v: not v
    )

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            b"text".decode(name or "utf-8", "replace")
        except (LookupError, ValueError):
            raise ValueError(f"{name} is not an encoding; try utf-8, cp1252 or gbk") from None
        return name

    @field_validator("label_words", "roles", mode="before")
    @classmethod
    def _by_key(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = dict(pair.partition("=")[::2] for pair in given.split(",") if pair)
        if not isinstance(given, dict):
            return given
        return {names.key(str(word)): str(means).strip() for word, means in given.items()}

    @field_validator("label_words")
    @classmethod
    def _with_opposites(cls, words: dict[str, float]) -> dict[str, float]:
        if not all(0 <= value <= 1 for value in words.values()):
            raise ValueError("a word must mean a number from 0 to 1, as in PASS=1,FAIL=0")
        pairs = ("pass", "fail"), ("passed", "failed"), ("good", "bad"), ("correct", "incorrect")
        opposite = {word: other for pair in pairs for word, other in (pair, pair[::-1])}
        return {opposite[word]: 1 - n for word, n in words.items() if word in opposite} | words


USUAL_COLUMNS = Columns()
USUAL_READING = Reading()


@dataclass
class Source:
    """One input, how to read it, and what was noticed while it was read."""

    name: str
    columns: Columns = field(default_factory=Columns)
    reading: Reading = field(default_factory=Reading)
    given: Any = None  # its rows or its bytes, where a program handed them over
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, data: Any, columns: Columns = USUAL_COLUMNS, reading: Reading = USUAL_READING
    ) -> "Source":
        """From a name, a DataFrame, or any rows."""
        if isinstance(data, str | Path):
            return cls(str(data), columns, reading)
        if hasattr(data, "notna") and hasattr(data, "columns"):
            frame = data.reset_index(drop=data.index.name in (None, *data.columns))
            data = frame.astype(object).where(frame.notna(), None).to_dict("records")
        if isinstance(data, dict | bytes) or not isinstance(data, Iterable):
            raise InputError(f"give a path, a DataFrame or a list, not a {type(data).__name__}")
        return cls("the data", columns, reading, data)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def chosen(self) -> dict[str, str]:
        """The column or path that the user named for each role."""
        return {
            r: name for r, name in self.columns if name and (r, name) != ("conversation", "none")
        }

    @cached_property
    def known(self) -> frozenset[str]:
        """The names of columns by which a table is told from a title or settings around it."""
        return names.USUAL | names.keys(self.chosen.values())

    def note(self, caveat: str) -> None:
        """Say it once, and keep it for the result."""
        if (caveat := f"{self.name}: {caveat}") not in self.caveats:
            self.caveats.append(caveat)
            warn(caveat)
