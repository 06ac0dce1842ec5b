"""A model's files, in its folder or at its commit on the Hub."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, RemoteEntryNotFoundError
from huggingface_hub.utils import httpx, tqdm

from redgauge.config import S, validate
from redgauge.console import progress, say
from redgauge.errors import InputError
from redgauge.hub.access import gated_advice
from redgauge.models.spec import HUB_ID, ModelSpec, is_offline
from redgauge.store import read_json

_WEIGHTS = "model.safetensors"
_MB = 1_000_000


def check_exists(spec: ModelSpec) -> None:
    """Raise `InputError` unless it is a folder, or a Hub id whose commit is known."""
    if spec.commit or Path(spec.name).is_dir():
        return
    if not HUB_ID.fullmatch(spec.name):
        cause = "there is no such folder or Hub id"
    elif is_offline():
        cause = f"it is not in the cache, and the Hub is out of reach; {_how_to_get(spec)}"
    else:
        cause = "it is no folder, and the Hub has no such model or revision that you may read"
    raise InputError(
        f"cannot load the model {spec.name}: {cause}. "
        "A served model needs base_url, and an app needs http or python"
    )


def hub_file(spec: ModelSpec, name: str) -> Path | None:
    """One of its files, downloaded if need be. None if it has no such file."""
    check_exists(spec)
    if not spec.commit:
        return path if (path := Path(spec.name, name)).is_file() else None
    if cached := hf.try_to_load_from_cache(spec.name, name, revision=spec.commit):
        return Path(cached) if isinstance(cached, str) else None  # it also knows what is absent
    with _downloading(spec), suppress(EntryNotFoundError):
        options: Any = {"revision": spec.commit, "local_files_only": is_offline()}
        return Path(hf.hf_hub_download(spec.name, name, **options))
    return None


def checkpoint_file(spec: ModelSpec, name: str) -> Path:
    """A file that training saves beside the weights."""
    may_exist = Path(spec.name).is_dir() or HUB_ID.fullmatch(spec.name)
    if may_exist and (path := hub_file(spec, name)):
        return path
    raise InputError(
        f"{spec.name} has no {name}; name a run's final/ folder, or make one with redgauge train"
    )


def read_checkpoint_settings(schema: type[S], kind: str, spec: ModelSpec) -> S:
    """`<kind>.json`, such as `scorer.json`."""
    path = checkpoint_file(spec, f"{kind}.json")
    return validate(schema, read_json(path, kind), path)


def download_weights(spec: ModelSpec) -> None:
    """Fetch a Hub model's weights if the cache lacks them, and say first how large they are."""

    def is_cached(name: str) -> bool:
        return isinstance(hf.try_to_load_from_cache(spec.name, name, revision=spec.commit), str)

    if not spec.commit or is_cached(_WEIGHTS):
        return
    index = hub_file(spec, f"{_WEIGHTS}.index.json")
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index else {_WEIGHTS}
    if not (missing := sorted(name for name in shards if not is_cached(name))):
        return
    # Where there are no safetensors, transformers looks for a converted copy, or says so.
    with _downloading(spec), suppress(RemoteEntryNotFoundError):
        urls = (hf.hf_hub_url(spec.name, name, revision=spec.commit) for name in missing)
        size = sum(hf.get_hf_file_metadata(url).size or 0 for url in urls)
        shown = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / _MB:.1f} MB"
        say(f"downloading {spec.name} ({shown}) to {hf.constants.HF_HUB_CACHE}; this happens once")
        with progress("MB downloaded", size // _MB) as advance:
            bar = _reporting_to(advance)
            for name in missing:
                hf.hf_hub_download(spec.name, name, revision=spec.commit, tqdm_class=bar)


def _reporting_to(advance: Callable[[int], None]) -> type[tqdm]:
    """The Hub's client counts bytes on a bar of its own, which would break up any of ours."""

    class Megabytes(tqdm):
        n: int

        def __init__(self, **options: Any) -> None:
            super().__init__(disable=True)
            self.update(options.get("initial", 0))

        def update(self, n: float | None = 1) -> None:
            before, self.n = self.n, self.n + int(n or 0)
            advance(self.n // _MB - before // _MB)

        # Given these, the client makes no second bar for the compressed bytes.
        update_transfer = set_transfer_postfix_str = staticmethod(lambda *_, **__: None)

    return Megabytes


@contextmanager
def _downloading(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except GatedRepoError:
        raise InputError(gated_advice(spec.name)) from None
    except (OSError, httpx.HTTPError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(f"cannot download {spec.name} ({cause}); {_how_to_get(spec)}") from None


def _how_to_get(spec: ModelSpec) -> str:
    revision = f" --revision {spec.revision}" if spec.revision else ""
    return (
        f"run `hf download {spec.name}{revision}` where the Hub can be reached, "
        f"and copy that machine's cache to {hf.constants.HF_HUB_CACHE}"
    )
