"""Pushing an adapter, a merged model, a training checkpoint or a dataset, in one commit."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx, validate_repo_id

from redgauge.console import warn
from redgauge.errors import InputError, Stopped
from redgauge.hub.cards import CARD
from redgauge.hub.contents import (
    Contents,
    dataset_contents,
    is_dataset,
    is_replaced,
    model_contents,
)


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
        if is_dataset(path):
            kind, contents = "dataset", dataset_contents(path, Path(scratch))
        else:
            kind, contents = "model", model_contents(path, agreement)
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
    stale = sorted(filter(is_replaced, names - contents.keys()))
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
