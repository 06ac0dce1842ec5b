"""How a config names a model."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from redgauge.config import Named
from redgauge.moved import moved_names
from redgauge.storage import digest, sha256

BATCH_API_CALLS = 50_000  # the most that one batch takes
OPENAI_KEY = "OPENAI_API_KEY"


class ModelSpec(Named):
    """A Hub id, a folder (weights or an adapter), a sandbox, or with `base_url` a served model."""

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

    @model_validator(mode="after")
    def _check_raw(self) -> "ModelSpec":
        if self.raw and self.batch_api:
            raise ValueError("raw prompts cannot go through the Batch API")
        return self

    @property
    def hosted(self) -> bool:
        return self.base_url is not None

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def identity(self) -> str:
        """Changes whenever the model's answers could: a retrained folder is another model."""
        unusual = filter(None, (self.extra_body, self.raw))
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


__getattr__ = moved_names(__name__)
