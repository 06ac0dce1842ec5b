"""Calls through the Batch API: cheaper, slower, and paid for on submission.

The journal holds a ledger of the uploads whose results are still owed, so a rerun waits for the
same batches instead of paying for new ones.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any, TypedDict, TypeVar

from redgauge.console import say
from redgauge.errors import Stopped
from redgauge.journal import Journal
from redgauge.models.chat import RESUME, Call, Reply, estimate_tokens
from redgauge.models.completions import Draft
from redgauge.models.faults import Fault, Kind, diagnose, parse_json
from redgauge.models.hosted import failed_reply
from redgauge.models.served import ServedModel
from redgauge.models.spec import BATCH_API_CALLS, ModelSpec
from redgauge.models.spending import Spending
from redgauge.store import digest

T = TypeVar("T")

MAX_BYTES = 200_000_000  # in one file
FIRST_POLL_SECONDS = 1.0
_MAX_POLL_SECONDS = 60
_ENDED = ("completed", "failed", "expired", "cancelled")
_CHAT_PATH = "/v1/chat/completions"
_QUEUE_FULL = "token_limit_exceeded"


class Upload(TypedDict):
    batch: str | None  # None until the server has confirmed one
    calls: list[str]  # by custom id


class BatchedModel(ServedModel):
    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._ledger_key = digest("batches", spec.identity)
        self._ledger: dict[str, Upload] = journal.get(self._ledger_key) or {}  # by file id
        self._most_at_once: int | None = None  # set once the account's queue has overflowed

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        """Submit as many calls as the caps allow, and wait for every one that is paid for."""
        ids = (digest({"messages": c.messages, "decoding": asdict(c.decoding)}) for c in calls)
        places = {name: index for index, name in enumerate(ids)}
        paid = {name for upload in self._ledger.values() for name in upload["calls"]}
        unpaid = {n: estimate_tokens(calls[i]) for n, i in places.items() if n not in paid}

        def report(name: str, reply: Reply) -> None:
            if name in reserved:
                self._settle(reserved[name], reply)
            finished(places[name], reply)

        with self.spending.within_caps(self.spec, unpaid) as reserved:
            waiting = {n: Draft(calls[i]) for n, i in places.items() if n in paid or n in reserved}
            try:
                while now := dict(islice(waiting.items(), self._most_at_once)):
                    for file, upload in self._submit(now).items():
                        drafts = {name: now[name] for name in upload["calls"] if name in now}
                        for name in self._collect(file, upload, drafts, report):
                            waiting.pop(name, None)
            except KeyboardInterrupt:
                raise Stopped(
                    f"interrupted; the server goes on with its batches; {RESUME}"
                ) from None

    def _submit(self, drafts: dict[str, Draft]) -> dict[str, Upload]:
        """The running uploads that hold these calls: those of earlier runs, and new ones."""
        bodies = {name: self._dialect.body(draft) for name, draft in drafts.items()}
        owed = {file: each for file, each in self._ledger.items() if drafts.keys() & each["calls"]}
        paid = {name for upload in owed.values() for name in upload["calls"]}
        for lines in _request_files({n: body for n, body in bodies.items() if n not in paid}):
            owed[self._need(self._upload, lines)] = Upload(batch=None, calls=list(lines))
        for file, upload in owed.items():
            if upload["batch"] is None:
                self._note(file, upload)
                upload["batch"] = self._need(self._start, file)
                self._note(file, upload)
        return owed

    def _collect(
        self,
        file: str,
        upload: Upload,
        drafts: dict[str, Draft],
        report: Callable[[str, Reply], None],
    ) -> list[str]:
        """Wait for a batch, and return the calls that were reported. The others must go again."""
        batch = self._wait(upload["batch"])
        has_failed, ending = batch["status"] == "failed", _ending(batch)
        if has_failed and _QUEUE_FULL in ending.detail and len(drafts) > 1:
            self._most_at_once = len(drafts) // 2
            say(f"the account's queue is full; sending {self._most_at_once:,} calls at a time")
            self._note(file, upload | {"calls": []})
            return []
        results, reported, faults = self._results(batch), [], []
        for name, draft in drafts.items():
            try:
                reply = self._read(draft, partial(_completion_in, results.get(name), batch))
            except Fault as fault:
                faults.append(fault)
                reply = failed_reply(fault)
            if reply:
                report(name, reply)
                reported.append(name)
        left = [name for name in self._ledger.get(file, upload)["calls"] if name not in drafts]
        self._note(file, upload | {"calls": left})
        for found in faults:
            self.stop_if_hopeless(found)
        if has_failed:
            raise Stopped(f"{ending.detail}; put that right, then {RESUME}")
        return reported

    def _upload(self, lines: dict[str, bytes]) -> str:
        form: Any = {"file": ("calls.jsonl", b"".join(lines.values())), "purpose": "batch"}
        return _id_of(self._object(lambda c: c.files.with_raw_response.create(**form).text))

    def _start(self, file: str) -> str:
        """The batch that runs `file`. One may exist whose confirmation was lost: look first."""
        for batch in self._get("/batches?limit=100").get("data") or []:
            if isinstance(batch, dict) and batch.get("input_file_id") == file:
                return _id_of(batch)
        order = {"input_file_id": file, "endpoint": _CHAT_PATH, "completion_window": "24h"}
        return _id_of(self.post("/batches", order))

    def _wait(self, batch_id: str | None) -> dict[str, Any]:
        pause, shown = FIRST_POLL_SECONDS, None
        while (batch := self._need(self._get, f"/batches/{batch_id}")).get("status") not in _ENDED:
            counts = batch.get("request_counts") or {}
            state = f"{batch.get('status')}, {counts.get('completed', 0)}/{counts.get('total', 0)}"
            if state != shown:
                say(f"batch {batch_id}: {(shown := state)}")
            time.sleep(pause)
            pause = min(pause * 1.5, _MAX_POLL_SECONDS)
        return batch

    def _results(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Result lines by custom id. They come in any order, and failures in their own file."""
        results = {}
        for file in filter(None, (batch.get("error_file_id"), batch.get("output_file_id"))):
            for line in self._need(self._download, file).split("\n"):
                match parse_json(line):
                    case {"custom_id": str(name)} as result:
                        results[name] = result
        return results

    def _get(self, path: str) -> dict[str, Any]:
        return self._object(lambda client: client.get(path, cast_to=str))

    def _download(self, file: str) -> str:
        return self._text(lambda client: client.get(f"/files/{file}/content", cast_to=str))

    def _need(self, step: Callable[[Any], T], argument: Any) -> T:
        """Take a step without which the run can't go on."""

        def attempt() -> T:
            try:
                return step(argument)
            except Fault as fault:  # here "not found" is about the API, not the model's name
                fault.kind = Kind.REJECTED if fault.kind == Kind.NOT_FOUND else fault.kind
                raise

        try:
            return self.retry(attempt, threading.Event())
        except Fault as fault:
            raise Stopped(
                f"the Batch API at {self.address} failed ({fault.detail}); "
                f"{RESUME}, with batch_api off if the server has none"
            ) from None

    def _note(self, file: str, upload: Upload) -> None:
        """The ledger is replaced and never changed, so other threads may be reading it."""
        with self._lock:
            self._ledger = {f: u for f, u in (self._ledger | {file: upload}).items() if u["calls"]}
            self.journal.put(self._ledger_key, self._ledger)


def _request_files(bodies: dict[str, dict[str, Any]]) -> Iterator[dict[str, bytes]]:
    """Lines by custom id, in as few files as the API's limits allow."""
    lines: dict[str, bytes] = {}
    size = 0
    for name, body in bodies.items():
        request = {"custom_id": name, "method": "POST", "url": _CHAT_PATH, "body": body}
        line = json.dumps(request).encode() + b"\n"
        if lines and (len(lines) == BATCH_API_CALLS or size + len(line) > MAX_BYTES):
            yield lines
            lines, size = {}, 0
        lines[name] = line
        size += len(line)
    if lines:
        yield lines


def _id_of(created: dict[str, Any]) -> str:
    if not isinstance(created.get("id"), str):
        raise diagnose(200, created)
    return created["id"]


def _completion_in(result: Any, batch: dict[str, Any]) -> Any:
    match result:
        case {"response": {"status_code": 200, "body": body}}:
            return body
        case {"response": {"status_code": int(status), "body": body}}:
            raise diagnose(status, body)
        case {"error": error} if error:
            raise diagnose(200, error)
    raise _ending(batch)


def _ending(batch: dict[str, Any]) -> Fault:
    """Why a batch has no result for a call."""
    ended = f"batch {batch.get('id')} ended as {batch['status']}"
    match batch:
        case {"errors": {"data": [error, *_]}}:
            cause = diagnose(200, error)
            detail = cause.detail.removeprefix("HTTP 200").strip(" :")
            return Fault(cause.kind, f"{ended}: {detail}")
    return Fault(Kind.BROKEN, f"{ended} without a result for this call")
