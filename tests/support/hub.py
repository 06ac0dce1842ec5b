"""A Hub on loopback, for the real `huggingface_hub` client.

    with hub_server(monkeypatch) as hub:  # sets HF_ENDPOINT and HF_TOKEN
        push(folder, "team/scorer")
    hub.repos["models/team/scorer"].files["README.md"]

Another process reaches it with `env=os.environ | hub.env`.
"""

import base64
import hashlib
import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import yaml

from tests.support.server import LoopbackServer, Response

TOKEN = "hf_loopback"
LARGE_BYTES = 1 << 20  # from this size a file goes by Git LFS, in parts of this size


@dataclass
class Repo:
    private: bool = True
    files: dict = field(default_factory=dict)
    commits: list = field(default_factory=list)  # their messages

    @property
    def sha(self):
        return f"{len(self.commits):040x}"

    def entry(self, path):
        content = self.files[path]
        oid = hashlib.sha1(content).hexdigest()
        return {"type": "file", "path": path, "size": len(content), "oid": oid}


def _error(status, code):
    return Response(status, {"error": code}, {"X-Error-Code": code})


class HubServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.repos = {}  # by "models/OWNER/NAME" or "datasets/OWNER/NAME"
        self.parts = {}  # of large files, by (sha256, number)
        self.large_files = {}  # by sha256
        self.storage_status = 200
        self.env = {"HF_ENDPOINT": self.origin, "HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "0"}
        self.env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}

    def route(self, method, path, headers, content):
        if path.startswith("/storage/"):  # signed addresses, which take no token
            return self._store(*path.split("/")[2:], content)
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return _error(401, "InvalidToken")
        parts = unquote(path.partition("?")[0]).strip("/").split("/")
        match parts:
            case ["api", "repos", "create"]:
                return self._create(json.loads(content))
            case ["api", "validate-yaml"]:
                return _validate(json.loads(content)["content"])
            case ["api", kind, owner, name, *action] if f"{kind}/{owner}/{name}" in self.repos:
                return self._api(f"{kind}/{owner}/{name}", action, content)
            case [*_, "info", "lfs", "objects", "batch"]:
                objects = json.loads(content)["objects"]
                return Response(body={"objects": [self._plan(**item) for item in objects]})
            case ["datasets", owner, name, "resolve", _, *file]:
                return self._download(f"datasets/{owner}/{name}", "/".join(file), headers)
            case [owner, name, "resolve", _, *file]:
                return self._download(f"models/{owner}/{name}", "/".join(file), headers)
        return _error(404, "RepoNotFound")

    def _plan(self, oid, size):
        address, count = f"{self.origin}/storage/{oid}", -(-size // LARGE_BYTES)
        parts = {str(n): f"{address}/{n}" for n in range(1, count + 1)}
        upload = {"href": f"{address}/done", "header": {"chunk_size": str(LARGE_BYTES), **parts}}
        return {"oid": oid, "size": size, "actions": {"upload": upload}}

    def _store(self, oid, part, content):
        if self.storage_status != 200:
            return _error(self.storage_status, "StorageFailed")
        if part != "done":
            self.parts[oid, int(part)] = content
            return Response(body={}, headers={"ETag": part})
        whole = b"".join(self.parts[oid, p["partNumber"]] for p in json.loads(content)["parts"])
        self.large_files[hashlib.sha256(whole).hexdigest()] = whole
        return Response(body={})

    def _create(self, order):
        key = f"{order.get('type', 'model')}s/{order['organization'] or 'me'}/{order['name']}"
        status = 409 if key in self.repos else 200
        self.repos.setdefault(key, Repo(private=order.get("visibility") == "private"))
        return Response(status, {"url": f"{self.origin}/{key.removeprefix('models/')}"})

    def _api(self, key, action, content):
        repo = self.repos[key]
        match action:
            case [] | ["revision", _]:
                siblings = [{"rfilename": name} for name in repo.files]
                facts = {"id": key.partition("/")[2], "private": repo.private, "sha": repo.sha}
                return Response(body=facts | {"siblings": siblings})
            case ["preupload", _]:
                files = json.loads(content)["files"]
                for file in files:
                    mode = "lfs" if file["size"] >= LARGE_BYTES else "regular"
                    file |= {"uploadMode": mode, "shouldIgnore": False}
                return Response(body={"files": files})
            case ["commit", _]:
                for line in map(json.loads, content.splitlines()):
                    _apply(repo, line["key"], line["value"], self.large_files)
                url = f"{self.origin}/{key.removeprefix('models/')}/commit/{repo.sha}"
                return Response(body={"commitUrl": url, "commitOid": repo.sha})
            case ["tree", _, *folder]:
                names = [name for name in repo.files if name.split("/")[: len(folder)] == folder]
                return Response(body=[repo.entry(name) for name in names])
            case ["paths-info", _]:
                asked = unquote(content.decode())
                return Response(body=[repo.entry(name) for name in repo.files if name in asked])
        return _error(404, "EntryNotFound")

    def _download(self, key, file, headers):
        repo = self.repos.get(key)
        if repo is None or file not in repo.files:
            return _error(404, "EntryNotFound" if repo else "RepoNotFound")
        facts = {"ETag": repo.entry(file)["oid"], "X-Repo-Commit": repo.sha}
        if span := headers.get("Range"):
            first, last = span.removeprefix("bytes=").split("-")
            return Response(206, repo.files[file][int(first) : int(last) + 1], facts)
        return Response(200, repo.files[file], facts)


def _apply(repo, operation, value, large_files):
    if operation == "header":
        repo.commits.append(value["summary"])
    elif operation == "lfsFile":
        repo.files[value["path"]] = large_files[value["oid"]]
    elif operation == "deletedFile":
        del repo.files[value["path"]]
    else:
        repo.files[value["path"]] = base64.b64decode(value["content"])


def _validate(card):
    """Like the real Hub, it refuses a `base_model` that is a path."""
    base = (yaml.safe_load(card.split("---\n")[1]) or {}).get("base_model", "owner/name")
    if base.count("/") > 1:
        return Response(400, {"errors": [{"message": "base_model is not a model id"}]})
    return Response(body={})


@contextmanager
def hub_server(monkeypatch):
    with HubServer().running() as hub:
        for name, value in hub.env.items():
            monkeypatch.setenv(name, value)
        # The client read these when it was imported.
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.origin)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.origin)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        files = hub.origin + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").resolve()))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        yield hub
