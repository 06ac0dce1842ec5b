"""Other makers' prompts. They are downloaded from their makers, and never kept in this project."""

import ast
import hashlib
import json
from typing import Any, Self

from pydantic import Field, model_validator

from redgauge.config import Settings
from redgauge.errors import InputError


def _is_unset(value: object) -> bool:
    """An unset key is left out of dumps, so that adding one changes no judge's identity."""
    return value is None


class Download(Settings):
    """A prompt in a JSON file, or in a constant of a Python file, which is parsed and never run."""

    url: str
    sha256: str | None = None  # of the file
    path: str  # under REDGAUGE_DATA and the cache
    constant: str | None = None
    key: str | None = Field(None, exclude_if=_is_unset)  # in the JSON, or in the constant
    text_sha256: str | None = Field(None, exclude_if=_is_unset)  # of the prompt alone

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if not (self.sha256 or self.text_sha256) or not (self.constant or self.key):
            raise ValueError("needs a sha256 or a text_sha256, and a constant or a key")
        return self

    def text(self) -> str:
        from redgauge.data.public.downloads import PublicFile

        source = PublicFile(self.path, self.url, self.sha256).fetch().read_bytes()
        try:
            found = self._constant(source) if self.constant else json.loads(source)
            text = found[self.key] if self.key else found
        except (ValueError, SyntaxError, KeyError, TypeError):
            text = None
        if not isinstance(text, str):
            raise InputError(f"{self.url} has no text called {self.key or self.constant}")
        if self.text_sha256 not in (None, found := hashlib.sha256(text.encode()).hexdigest()):
            raise InputError(
                f"the prompt in {self.path} has the wrong hash: {found}, not {self.text_sha256}"
            )
        return text

    def _constant(self, source: bytes) -> Any:
        for node in ast.parse(source).body:
            match node:
                case ast.Assign([ast.Name(self.constant)], value):
                    return ast.literal_eval(value)
        return None
