"""Pinned public files: from `REDGAUGE_DATA`, the cache or their home, and checked by hash."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from redgauge.console import say
from redgauge.errors import InputError
from redgauge.store import atomic_file, cache_dir, digest, sha256

T = TypeVar("T")


@dataclass(frozen=True)
class PublicFile:
    path: str  # under REDGAUGE_DATA and the cache
    home: str  # a URL, or a pip requirement for a wheel that is read as a zip and never installed
    sha256: str | None  # None where no hash is known and a commit in the URL is the only pin

    def fetch(self) -> Path:
        if given := self._offline_copy():
            return given
        return self._download(cache_dir() / "sets" / self.path)

    def extract(self, keep: Callable[[bytes], T]) -> T:
        """What `keep` takes from the file, as JSON values. Only that is cached, never the file."""
        if given := self._offline_copy():
            return keep(given.read_bytes())
        cached = cache_dir() / "sets" / "extracts" / f"{digest(self.home, self.sha256)}.json"
        if not cached.is_file():
            with tempfile.TemporaryDirectory() as folder:
                kept = keep(self._download(Path(folder, Path(self.path).name)).read_bytes())
            cached.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{cached}.lock"), atomic_file(cached) as file:
                json.dump(kept, file)
        return json.loads(cached.read_bytes())

    def _offline_copy(self) -> Path | None:
        offline = os.environ.get("REDGAUGE_DATA")
        if not offline or not (given := Path(offline, self.path)).is_file():
            return None
        if self.sha256 not in (None, found := sha256(given)):
            raise InputError(
                f"{given} has the wrong hash: sha256 {found}, not {self.sha256}; "
                "replace it with an unchanged copy"
            )
        return given

    def _download(self, to: Path) -> Path:
        """Nothing is downloaded if `to` is there with the right hash."""
        import pooch  # it imports requests, which `--help` should not wait for

        def download(home: str, file: str, _: object) -> None:
            say(f"downloading {self.path}")
            if "://" in home:
                pooch.HTTPDownloader(timeout=60)(home, file, None)
            else:
                _download_wheel(home, file)

        pooch.get_logger().setLevel("WARNING")
        advice = f"put a copy at $REDGAUGE_DATA/{self.path}"
        try:
            pooch.retrieve(self.home, self.sha256, to.name, to.parent, downloader=download)
        except OSError as error:
            raise InputError(f"cannot download {self.home} ({error}); {advice}") from None
        except ValueError:
            raise InputError(
                f"the download of {self.home} has the wrong hash, not {self.sha256}; "
                f"it was discarded; try again, or {advice}"
            ) from None
        return to


def _download_wheel(requirement: str, file: str) -> None:
    """Through pip, so that the user's own index and proxy settings apply."""
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run([*pip, "-d", folder, requirement], capture_output=True).returncode:
            raise OSError("pip failed")
        shutil.copyfile(next(Path(folder).iterdir()), file)


def github(repository: str, commit: str, folder: str, path: str, sha256: str | None) -> PublicFile:
    """The file in a repository's `folder` that has the same name as `path`."""
    url = f"https://raw.githubusercontent.com/{repository}/{commit}/{folder}/{Path(path).name}"
    return PublicFile(path, url, sha256)
