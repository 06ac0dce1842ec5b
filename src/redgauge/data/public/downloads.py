"""Pinned public files: from `REDGAUGE_DATA`, the cache or their home, and checked by hash."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from redgauge.console import say
from redgauge.errors import InputError
from redgauge.storage import atomic_file, cache_dir, digest, sha256

T = TypeVar("T")


@dataclass(frozen=True)
class PublicFile:
    path: str  # under REDGAUGE_DATA and the cache
    home: str  # a URL, or a pip requirement for a wheel that is read as a zip and never installed
    sha256: str | None  # None where no hash is known and a commit in the URL is the only pin

    def fetch(self) -> Path:
        if given := self._offline_copy():
            return given
        cached = cache_dir() / "sets" / self.path
        cached.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{cached}.lock"):
            if not cached.is_file() or self.sha256 not in (None, sha256(cached)):
                self._download(cached)
        return cached

    def extract(self, keep: Callable[[bytes], T]) -> T:
        """What `keep` takes from the file, as JSON values. Only that is cached, never the file."""
        if given := self._offline_copy():
            return keep(given.read_bytes())
        cached = cache_dir() / "sets" / "extracts" / f"{digest(self.home, self.sha256)}.json"
        if not cached.is_file():
            with tempfile.TemporaryDirectory() as folder:
                self._download(whole := Path(folder, "whole"))
                kept = keep(whole.read_bytes())
            cached.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{cached}.lock"), atomic_file(cached) as file:
                json.dump(kept, file)
        return json.loads(cached.read_bytes())

    def _offline_copy(self) -> Path | None:
        offline = os.environ.get("REDGAUGE_DATA")
        if not offline or not (given := Path(offline, self.path)).is_file():
            return None
        self._check(given, f"{given}", "replace it with an unchanged copy")
        return given

    def _download(self, destination: Path) -> None:
        say(f"downloading {self.path}")
        advice = f"put a copy at $REDGAUGE_DATA/{self.path}"
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, destination.name)
            try:
                if "://" in self.home:
                    with (
                        urllib.request.urlopen(self.home, timeout=60) as source,
                        file.open("wb") as sink,
                    ):
                        shutil.copyfileobj(source, sink)
                else:
                    pip = [
                        sys.executable,
                        "-m",
                        "pip",
                        "download",
                        "--no-deps",
                        "--only-binary=:all:",
                    ]
                    subprocess.run([*pip, "-d", folder, self.home], check=True, capture_output=True)
            except (OSError, HTTPException, subprocess.CalledProcessError) as error:
                cause = "pip failed" if isinstance(error, subprocess.CalledProcessError) else error
                raise InputError(f"cannot download {self.home} ({cause}); {advice}") from None
            self._check(
                file, f"the download of {self.home}", f"it was discarded; try again, or {advice}"
            )
            with atomic_file(destination, "wb") as sink:
                sink.write(file.read_bytes())

    def _check(self, file: Path, described: str, advice: str) -> None:
        if self.sha256 not in (None, found := sha256(file)):
            raise InputError(
                f"{described} has the wrong hash: sha256 {found}, not {self.sha256}; {advice}"
            )


def github(repository: str, commit: str, folder: str, path: str, sha256: str | None) -> PublicFile:
    """The file in a repository's `folder` that has the same name as `path`."""
    url = f"https://raw.githubusercontent.com/{repository}/{commit}/{folder}/{Path(path).name}"
    return PublicFile(path, url, sha256)
