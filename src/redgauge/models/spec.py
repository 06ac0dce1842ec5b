"""How a config names a model."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from redgauge.config import Named, beside_recipe
from redgauge.models.app_spec import HttpApp, source_file
from redgauge.models.placeholders import MESSAGES
from redgauge.store import digest, sha256

BATCH_API_CALLS = 50_000  # the most that one batch takes
OPENAI_KEY = "OPENAI_API_KEY"


class ModelSpec(Named):
    """A Hub id, a folder (weights or an adapter), a sandbox, with `base_url` a served model, or
    with `http` or `python` an app."""

    label: str | None = None  # its name in results
    system: str | None = None  # the system prompt that it is deployed with
    raw: bool = Field(False, exclude_if=lambda raw: not raw)  # prompts get no chat template

    # On this machine.
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    load_in_4bit: bool = False
    trust_remote_code: bool = False
    batch_size: int = Field(32, ge=1)

    # Behind an OpenAI-compatible server. Nothing leaves the machine unless `base_url` is set.
    base_url: str | None = None
    api_key_env: str | None = Field(OPENAI_KEY, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    concurrency: int = Field(16, ge=1, le=1024)
    requests_per_minute: float | None = Field(None, gt=0)
    timeout: float = Field(120, gt=0)
    retries: int = Field(4, ge=0)
    price_in: float | None = Field(None, ge=0)  # dollars for a million prompt tokens
    price_out: float | None = Field(None, ge=0)
    batch_api: bool = False
    logprobs: bool = False  # the server returns top log-probabilities
    top_k: bool = False  # the server accepts `top_k`, as vLLM does
    # More fields for each request. Left out of dumps when empty, since journals' keys hash those.
    extra_body: dict[str, Any] = Field({}, exclude_if=lambda fields: not fields)

    # An app. `revision` names its version, and the limits on calls above hold for it too.
    http: HttpApp | None = Field(None, exclude_if=lambda app: app is None)
    python: str | None = Field(None, exclude_if=lambda app: app is None)  # FILE.py:f or module:f
    lacks: list[Literal["system", "history"]] = Field([], exclude_if=lambda lacks: not lacks)

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    @field_validator("extra_body")
    @classmethod
    def _check_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := fields.keys() & {"model", "messages", "stream", "n"}:
            raise ValueError(f"cannot set {min(taken)}, which redgauge relies on")
        return fields

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("must look like http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError("must hold no credentials or query; name a variable in api_key_env")
        return url.rstrip("/")

    @field_validator("python")
    @classmethod
    def _check_function(cls, reference: str | None, info: ValidationInfo) -> str | None:
        if reference is None:
            return None
        place, _, function = reference.rpartition(":")
        if not (place and function):
            raise ValueError("must look like app.py:reply or my_package.app:reply")
        return f"{beside_recipe(place, info)}:{function}"

    @model_validator(mode="after")
    def _check_app(self) -> "ModelSpec":
        if len([way for way in (self.base_url, self.http, self.python) if way]) > 1:
            raise ValueError("give only one of base_url, http and python")
        served = ("batch_api", "logprobs", "top_k", "raw", "extra_body")
        if self.is_app and (given := [key for key in served if getattr(self, key)]):
            raise ValueError(f"{given[0]} is for a model behind base_url, not for an app")
        if self.system and (reason := self.cannot_take([{"role": "system"}])):
            raise ValueError(f"system {reason}")
        return self

    @model_validator(mode="after")
    def _check_raw(self) -> "ModelSpec":
        if self.raw and self.batch_api:
            raise ValueError("raw prompts cannot go through the Batch API")
        return self

    @property
    def hosted(self) -> bool:
        """Whether it is reached by calls alone, with no weights on this machine."""
        return self.base_url is not None or self.is_app

    @property
    def is_app(self) -> bool:
        return self.http is not None or self.python is not None

    def cannot_take(self, opening: Sequence[Mapping[str, Any]]) -> str | None:
        """Why these messages can't be put ahead of the user's, or None if they can."""
        if not self.hosted and any(m["role"] == "tool" or m.get("tool_calls") for m in opening):
            return "needs tool calls in its history, which a local model is not shown"
        needs = {"system" if message["role"] == "system" else "history" for message in opening}
        for need in sorted(needs):
            what = "a system prompt" if need == "system" else "a fixed history"
            if need in self.lacks:
                return f"needs {what}, which the target lacks"
            if self.http and MESSAGES not in self.http.placeholders:
                return f"needs {what}, and the app's body has no {MESSAGES} to carry one"
        return None

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def identity(self) -> str:
        """Changes whenever the model's answers could: a retrained folder is another model."""
        unusual = filter(None, (self.extra_body, self.raw))
        if self.http:
            interface = self.http.model_dump(mode="json", exclude_defaults=True)
            return digest(self.name, self.http.origin, interface, self.revision, self.system)
        if self.python:
            place, _, function = self.python.rpartition(":")
            source = sha256(file) if (file := source_file(place)) else place
            return digest(self.name, function, source, self.revision, self.system)
        if self.hosted:
            return digest(self.base_url, self.name, self.system, *unusual)
        weights = fingerprint(self.name), self.revision, self.dtype, self.load_in_4bit
        return digest(*weights, self.system, *unusual)


class BuiltInModels(Protocol):
    """Models that redgauge makes itself, on first use. Making them needs this package, so they
    are added to `BUILT_IN_MODELS` from above, not imported here."""

    def has(self, name: str) -> bool: ...

    def fingerprint(self, name: str) -> str: ...

    def folder(self, name: str) -> Path: ...


BUILT_IN_MODELS: list[BuiltInModels] = []


def built_in(name: str) -> BuiltInModels | None:
    return next((models for models in BUILT_IN_MODELS if models.has(name)), None)


def fingerprint(name: str) -> str:
    """A Hub id as it is, and a folder or a built-in model by its content."""
    if models := built_in(name):
        return models.fingerprint(name)
    folder = Path(name)
    if not folder.is_dir():
        return name
    return _folder_hash(
        folder.resolve(), max((f.stat().st_mtime_ns for f in folder.iterdir()), default=0)
    )


@lru_cache
def _folder_hash(folder: Path, modified: int) -> str:
    return sha256(folder)
