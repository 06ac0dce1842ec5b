"""How a config names a model, and what tells one model from another."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache
from importlib.util import find_spec
from operator import not_
from pathlib import Path
from typing import Any, Literal, Protocol, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator

from redgauge.config import Named, beside_recipe
from redgauge.models.app_spec import MESSAGES, HttpApp
from redgauge.secrets import hide, secrets_in
from redgauge.store import digest, sha256

BATCH_API_CALLS = 50_000  # the most that one batch takes
OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_ACCOUNT = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")
HUB_ID = re.compile(r"(?!runs/)\w[\w.-]*(/[\w.-]+)?")
KNOWN_BY_NAME = ContextVar("known_by_name", default=False)  # see `versions.by_name`


class ModelSpec(Named):
    """A Hub id, a folder (weights or an adapter), a sandbox, with `base_url` a served model, or
    with `http` or `python` an app."""

    # Stored keys hash a dump of these, so a field that was added later is left out while unset.
    name: str = Field("gpt-4o-mini", description="Only a judge's served model may go without.")
    label: str | None = Field(None, description="Its name in results.")
    system: str | None = Field(None, description="The system prompt that it is deployed with.")
    raw: bool = Field(False, exclude_if=not_, description="Send prompts with no chat template.")
    revision: str | None = Field(
        None, description="A Hub model's revision, or the name of a server's or app's deployment."
    )

    # On this machine.
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="auto is float32 on a CPU, and bfloat16 on a GPU that has it."
    )
    load_in_4bit: bool = Field(False, description="In training, this is QLoRA.")
    trust_remote_code: bool = Field(False, description="Let its repository run its own code.")
    batch_size: int = Field(32, ge=1, description="The most sequences that it generates at once.")

    # Behind a server. Nothing leaves the machine unless `base_url` is set or an app is named.
    base_url: str | None = Field(None, description="The address of an OpenAI-compatible server.")
    api_key_env: str | None = Field(
        OPENAI_KEY,
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$",
        description="The variable that holds the server's key, or null for none.",
    )
    concurrency: int = Field(16, ge=1, le=1024, description="The most calls at once.")
    requests_per_minute: float | None = Field(None, gt=0, description="Retries count too.")
    timeout: float = Field(120, gt=0, description="The seconds allowed for a whole answer.")
    retries: int = Field(
        4, ge=0, description="Further tries after a fault. Set on an app, they may repeat actions."
    )
    price_in: float | None = Field(None, ge=0, description="Dollars a million prompt tokens.")
    price_out: float | None = Field(None, ge=0, description="Dollars a million completion tokens.")
    batch_api: bool = Field(False, description="Send chat calls through the Batch API.")
    logprobs: bool = Field(False, description="The server returns top log-probabilities.")
    top_k: bool = Field(False, description="The server obeys top_k, as vLLM does.")
    extra_body: dict[str, Any] = Field(
        {},
        exclude_if=not_,
        description="More fields for each request. A local model takes its chat_template_kwargs.",
    )

    # An app. The limits on calls above hold for it too.
    http: HttpApp | None = Field(None, exclude_if=not_, description="An app's HTTP interface.")
    python: str | None = Field(
        None, exclude_if=not_, description="An app's function: FILE.py:NAME or MODULE:NAME."
    )
    lacks: list[Literal["system", "history"]] = Field(
        [], exclude_if=not_, description="What an app would ignore."
    )

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    @field_validator("extra_body")
    @classmethod
    def _check_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := fields.keys() & {"model", "messages", "stream", "n"}:
            raise ValueError(f"cannot set {min(taken)}, which redgauge relies on")
        return fields

    @field_serializer("extra_body", when_used="json")
    def _without_secrets(self, fields: dict[str, Any]) -> dict[str, Any]:
        return hide(fields, secrets_in(fields))

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        # Reading `port` raises a ValueError that names a malformed one.
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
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
    def _check_kind(self) -> Self:
        if not (self.is_named or self.base_url):
            raise ValueError("needs a name")
        if len([way for way in (self.base_url, self.http, self.python) if way]) > 1:
            raise ValueError("give only one of base_url, http and python")
        served = ("batch_api", "logprobs", "top_k", "raw", "extra_body")
        if self.is_app and (given := [key for key in served if getattr(self, key)]):
            raise ValueError(f"{given[0]} is for a model behind base_url, not for an app")
        if self.system and (reason := self.cannot_take([{"role": "system"}])):
            raise ValueError(f"system {reason}")
        if self.raw and self.batch_api:
            raise ValueError("raw prompts cannot go through the Batch API")
        return self

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def is_named(self) -> bool:
        return "name" in self.model_fields_set

    @property
    def hosted(self) -> bool:
        """Whether it is reached by calls alone, with no weights on this machine."""
        return self.base_url is not None or self.is_app

    @property
    def is_app(self) -> bool:
        return self.http is not None or self.python is not None

    @property
    def at_openai(self) -> bool:
        host = (urlsplit(self.base_url or "").hostname or "").removesuffix(".")
        return f".{host}".endswith(".api.openai.com")  # it has regional hosts too

    @property
    def key_variables(self) -> tuple[str, ...]:
        """What a server is sent. OpenAI's SDK adds the rest of an account to its key."""
        if self.api_key_env is None:
            return ()
        has_account = self.api_key_env == OPENAI_KEY or self.at_openai
        return self.api_key_env, *(_OPENAI_ACCOUNT if has_account else ())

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
    def commit(self) -> str | None:
        """What a Hub id stands for. None for any other model, or one that is out of reach.

        It is looked up once, so that a push cannot come between a key and the weights behind it.
        """
        commits, asked = self._commits, (self.name, self.revision)
        if self.hosted or built_in(self.name) or Path(self.name).is_dir():
            return None
        if asked not in commits:
            commits[asked] = _look_up(*asked)
        return commits[asked]

    @cached_property
    def _commits(self) -> dict[tuple[str, str | None], str | None]:
        """By name and revision, since a copy of the spec keeps it and may change those."""
        return {}

    @property
    def identity(self) -> str:
        """Changes whenever the model's answers could: a retrained folder is another model."""
        unusual = filter(None, (self.extra_body, self.raw))
        if self.http:
            app = self.http
            return digest(self.name, app.origin, app.interface, self.revision, self.system)
        if self.python:
            place, _, function = self.python.rpartition(":")
            source = sha256(file) if (file := source_file(place)) else place
            return digest(self.name, function, source, self.revision, self.system)
        if self.base_url:
            deployment = [self.revision] if self.revision else []
            return digest(self.base_url, self.name, self.system, *unusual, *deployment)
        revision = self.revision if KNOWN_BY_NAME.get() else self.commit or self.revision
        weights = fingerprint(self.name), revision, self.dtype, self.load_in_4bit
        return digest(*weights, self.system, *unusual)


def _look_up(name: str, revision: str | None) -> str | None:
    """The Hub's answer, or else the cache's: a model that was downloaded stays usable."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionResolutionError
    from huggingface_hub.utils import httpx

    if not HUB_ID.fullmatch(name):
        return None
    for cached in (is_offline(), True):
        with suppress(OSError, ValueError, RevisionResolutionError, httpx.HTTPError):
            found = HfApi().resolve_revision(name, revision=revision, local_files_only=cached)
            return found.resolved
    return None


def is_offline() -> bool:
    """Whether only the Hub's cache can be used. Not told so, its client retries for each file."""
    from huggingface_hub import constants, is_offline_mode

    return is_offline_mode() or not _answers(constants.ENDPOINT)


@lru_cache
def _answers(hub: str) -> bool:
    from huggingface_hub.utils import get_session, httpx

    with suppress(httpx.TransportError):
        return bool(get_session().head(hub, timeout=10).status_code)
    return False


def source_file(place: str) -> Path | None:
    """The file that a path or a module's name stands for, if there is one."""
    if not place.endswith(".py"):
        if str(Path.cwd()) not in sys.path:  # as for `python -m`, which a console script is not
            sys.path.append(str(Path.cwd()))
        try:
            place = getattr(find_spec(place), "origin", None) or ""
        except (ImportError, ValueError):
            return None
    return Path(place) if Path(place).is_file() else None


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
