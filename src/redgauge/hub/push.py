"""Pushing an adapter, a merged model, a training checkpoint or a dataset, in one commit."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx, validate_repo_id

from redgauge.console import warn
from redgauge.errors import InputError, Stopped
from redgauge.hub import cards
from redgauge.hub.access import UNSHAREABLE
from redgauge.hub.cards import (
    CARD,
    hub_id,
    is_local,
    join_card,
    split_card,
    text_without_paths,
    without_paths,
)

Contents = dict[str, Path | bytes]  # by path in the repository

# Files are chosen by name, so pickles, locks and journals never go.
_WEIGHTS = (
    "adapter_model.safetensors",
    "heads.safetensors",
    "model.safetensors",
    "model-*.safetensors",
)
_OF_THE_WEIGHTS = (
    "model.safetensors.index.json",
    "scorer.json",
    "words-*.json",
    "seen-requests.json",
)
_AS_THEY_ARE = (
    *_WEIGHTS,
    *_OF_THE_WEIGHTS,
    *("tokenizer.json", "tokenizer.model", "spiece.model"),
    *("vocab.json", "vocab.txt", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "LICENSE*", "NOTICE*"),
)
_CONFIGS = (
    "adapter_config.json",
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "attacker.json",
)
# A push takes over these paths, since an old adapter beside new weights would be loaded.
_REPLACED = (*_WEIGHTS, *_OF_THE_WEIGHTS, *_CONFIGS)


def check_can_push(repo: str, needs_token: bool = True) -> None:
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise InputError(f"{repo} is not a repository's name; write it as OWNER/NAME") from None
    if needs_token and not get_token():
        raise InputError("pushing needs a token: run `hf auth login`, or set HF_TOKEN")


def push(
    path: Path,
    repo: str,
    *,
    private: bool = True,
    dry_run: bool = False,
    agreement: Sequence[Path] = (),
    show_card: Callable[[str], None] = lambda card: None,
) -> list[str]:
    """Upload the folder at `path`, and return the files sent. A dry run only returns them,
    and gives the card to `show_card`.

    `agreement` names results of `redgauge agree` for a scorer's card, besides those in its run.
    """
    path = Path(path)
    if not path.is_dir():
        raise InputError(f"{path} is not a folder; name a checkpoint or a saved dataset")
    if not private and (path / "attacker.json").exists():
        raise InputError(f"{path} is an attacker checkpoint, and those are only pushed privately")
    if agreement and not (path / "scorer.json").is_file():
        raise InputError(f"agreement belongs on a scorer's card, and {path} has no scorer.json")
    check_can_push(repo, needs_token=not dry_run)
    with TemporaryDirectory() as scratch:
        if (path / "dataset_dict.json").is_file() or (path / "dataset_info.json").is_file():
            kind, contents = "dataset", _dataset_contents(path, Path(scratch))
        else:
            kind, contents = "model", _model_contents(path, repo, agreement)
        if dry_run and isinstance(card := contents[CARD], bytes):
            show_card(card.decode())
        if not dry_run:
            with _hub_errors(repo):
                _commit(contents, repo, kind, private, f"Upload {path.resolve().name}")
    return sorted(contents)


def _commit(contents: Contents, repo: str, kind: str, private: bool, message: str) -> None:
    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
    repo = api.create_repo(repo, repo_type=kind, private=private, exist_ok=True).repo_id
    # Creating a repository that exists leaves its visibility as it was.
    existing = api.dataset_info(repo) if kind == "dataset" else api.model_info(repo)
    if private and not existing.private:
        raise InputError(
            f"{repo} exists and is public, so nothing was pushed; "
            "make it private or choose another name"
        )
    if existing.private and not private:
        warn(f"{repo} exists and stays private; make it public in its settings")
    names = {file.rfilename for file in existing.siblings or []}
    stale = sorted(name for name in names - contents.keys() if _matches(name, _REPLACED))
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, content) for name, content in contents.items()),
        *(CommitOperationDelete(name) for name in stale),
    ]
    api.create_commit(repo, operations, commit_message=message, repo_type=kind)


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except HfHubHTTPError as error:
        status = error.response.status_code
        cause = f"HTTP {status}: {error.server_message or error.response.reason_phrase}"
        if status in (401, 403):
            raise InputError(
                f"the token can't write to {repo} ({cause}); use one that can"
            ) from None
        if status < 500 and status != 429:
            raise InputError(f"the Hub refused {repo} ({cause})") from None
        raise Stopped(f"the Hub failed ({cause}); push again later") from None
    except (httpx.TransportError, OfflineModeIsEnabled) as error:
        raise Stopped(f"cannot reach the Hub ({error}); push again when it is in reach") from None
    except (RuntimeError, ConnectionError) as error:  # large files go to storage apart from the Hub
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise Stopped(f"a large file was not uploaded ({cause}); push again later") from None
    except ValueError as error:  # the Hub's check of the card's metadata
        raise InputError(f"the Hub refused {repo}: {' '.join(str(error).split())}") from None


def _model_contents(folder: Path, repo: str, agreement: Sequence[Path]) -> Contents:
    files = {path.name: path for path in folder.iterdir() if path.is_file()}
    if not any(_matches(name, _WEIGHTS) for name in files):
        hint = (
            f"push {folder / 'final'}" if (folder / "final").is_dir() else "pickles are not pushed"
        )
        raise InputError(f"{folder} holds no safetensors weights and no saved dataset; {hint}")
    configs = {name: _read_config(files[name]) for name in _CONFIGS if name in files}
    adapter = configs.get("adapter_config.json", {})
    base = adapter.get("base_model_name_or_path") or ""
    if is_local(base) and not hub_id(base):
        warn(f"the adapter's base model {base} is only on this machine; push a merged export too")
    frozen = _read_config(files["scorer.json"]).get("frozen") if "scorer.json" in files else None
    if frozen and is_local(frozen["model"]):
        raise InputError(
            f"the heads in {folder} read {frozen['model']}, which is only on this machine; "
            "push that model, and train them on its Hub id"
        )
    contents: Contents = {n: path for n, path in files.items() if _matches(n, _AS_THEY_ARE)}
    for name, config in configs.items():
        contents[name] = json.dumps(without_paths(config), indent=2).encode() + b"\n"
    metadata, body = _card(folder, _default_card(base or "a local model", configs))
    if "scorer.json" in files:
        before, _, stale = body.partition(
            cards.AGREEMENT
        )  # a folder downloaded from the Hub has one
        body = before + "".join(stale.partition("\n## ")[1:])
        card = join_card(
            metadata, body.replace(cards.OWN_ID, repo), cards.agreement_section(folder, agreement)
        )
    else:
        card = join_card(metadata, body)
    return contents | {CARD: card.encode()}


def _dataset_contents(folder: Path, scratch: Path) -> Contents:
    """Parquet files and a card that names them: `load_dataset` can't read a saved folder."""
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot read the dataset in {folder}: {error}") from None
    splits = saved if isinstance(saved, datasets.DatasetDict) else {"train": saved}
    paths = {split: f"data/{split}.parquet" for split, rows in splits.items() if len(rows)}
    if not paths:
        raise InputError(f"the dataset in {folder} has no rows")
    _refuse_unshareable(folder, splits.values())
    contents: Contents = {}
    for index, (split, path) in enumerate(paths.items()):
        contents[path] = scratch / f"{index}.parquet"
        splits[split].to_parquet(contents[path])
    metadata, body = _card(folder, "# A redgauge dataset")
    data_files = [{"split": split, "path": path} for split, path in paths.items()]
    metadata["configs"] = [{"config_name": "default", "data_files": data_files}]
    return contents | {CARD: join_card(metadata, body).encode()}


def _refuse_unshareable(folder: Path, splits: Iterable[Any]) -> None:
    """A row that went through a teacher may have lost its `source`, but not its `id`."""
    for rows, (name, terms) in product(splits, UNSHAREABLE.items()):
        mark = re.compile(rf"{re.escape(name)}(-\d+.*)?")
        columns = (rows[column] for column in ("source", "id") if column in rows.column_names)
        if any(mark.fullmatch(str(cell)) for column in columns for cell in column):
            raise InputError(
                f"{folder} holds rows of {name}, which is under {terms}; "
                "nothing was pushed. Build the dataset again without that source"
            )


def _default_card(base: str, configs: dict[str, dict[str, Any]]) -> str:
    """For a checkpoint from the middle of training, which has no card of its own."""
    if (attacker := configs.get("attacker.json")) is not None:
        return cards.attacker_card(attacker.get("method", ""), base, attacker.get("targets", []))
    return cards.plain_card(base)


def _card(folder: Path, default: str) -> tuple[dict[str, Any], str]:
    """The folder's own card, which its owner may have edited, without local paths."""
    path = folder / CARD
    card = path.read_text("utf-8", errors="replace") if path.is_file() else default
    metadata, body = split_card(default if cards.UNFILLED in card else card, path)
    if isinstance(base := metadata.get("base_model"), str) and is_local(base):
        del metadata["base_model"]
        body = body.replace(base, without_paths(base))
    if isinstance(tags := metadata.get("tags"), list):
        metadata["tags"] = [tag for tag in tags if not str(tag).startswith("base_model:")]
    return without_paths(metadata), text_without_paths(body)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from None


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
