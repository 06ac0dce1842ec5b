"""Calls through the Batch API: cheaper, slower, and paid for on submission.

The journal holds a ledger of the uploads whose results are still owed, so a rerun waits for the
same batches instead of paying for new ones.
"""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any, TypedDict, TypeVar

from redgauge.console import say
from redgauge.errors import Stopped
from redgauge.journal import Journal
from redgauge.models.chat import Call, Reply, estimate_tokens
from redgauge.models.completions import Dialect, failed_reply, read_reply, tokens_used
from redgauge.models.endpoint import Endpoint
from redgauge.models.faults import Fault, Kind, diagnose, parse_json
from redgauge.models.parallel import RESUME
from redgauge.models.spec import BATCH_API_CALLS
from redgauge.models.spending import Spending
from redgauge.models.versions import note_version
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


def _custom_id(call: Call) -> str:
    return digest({"messages": call.messages, "decoding": asdict(call.decoding)})


class BatchApi:
    def __init__(
        self, endpoint: Endpoint, dialect: Dialect, journal: Journal, spending: Spending
    ) -> None:
        self._endpoint = endpoint
        self._spec = endpoint.spec
        self._dialect = dialect
        self._journal = journal
        self._spending = spending
        self._lock = threading.Lock()
        self._key = digest("batches", self._spec.identity)
        self._ledger: dict[str, Upload] = journal.get(self._key) or {}  # by file id
        self._most_at_once: int | None = None  # set once the account's queue has overflowed

    def run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        """Submit as many calls as the caps allow, and wait for every one that is paid for."""
        places = {_custom_id(call): index for index, call in enumerate(calls)}
        with self._lock:
            paid = {name for upload in self._ledger.values() for name in upload["calls"]}
        reserved: dict[str, tuple[int, int]] = {}
        capped = None
        try:
            for name, index in places.items():
                if name not in paid:
                    self._spending.reserve(self._spec, *(tokens := estimate_tokens(calls[index])))
                    reserved[name] = tokens
        except Stopped as stop:
            capped = stop

        def report(name: str, reply: Reply) -> None:
            if tokens := reserved.get(name):
                self._spending.settle(self._spec, tokens, tokens_used(reply, tokens))
            finished(places[name], reply)

        waiting = {n: calls[i] for n, i in places.items() if n in paid or n in reserved}
        left_out: dict[str, dict[str, Fault]] = defaultdict(dict)  # each call's rejected fields
        try:
            while waiting:
                now = dict(islice(waiting.items(), self._most_at_once))
                later = {name: call for name, call in waiting.items() if name not in now}
                waiting = self._round(now, report, left_out) | later
        except KeyboardInterrupt:
            raise Stopped(f"interrupted; the server goes on with its batches; {RESUME}") from None
        if capped:
            raise capped

    def _round(
        self,
        calls: dict[str, Call],
        report: Callable[[str, Reply], None],
        left_out: dict[str, dict[str, Fault]],
    ) -> dict[str, Call]:
        """Report each call, except those returned: these have to be submitted again."""
        bodies = {
            name: self._dialect.body(call, frozenset(left_out[name]))
            for name, call in calls.items()
        }
        with self._lock:
            owed = {f: u for f, u in self._ledger.items() if calls.keys() & u["calls"]}
        paid = {name for upload in owed.values() for name in upload["calls"]}
        for lines in _request_files(
            {name: body for name, body in bodies.items() if name not in paid}
        ):
            owed[self._upload(lines)] = Upload(batch=None, calls=list(lines))
        batches = {file: self._start(file, upload) for file, upload in owed.items()}
        again: dict[str, Call] = {}
        for file, batch_id in batches.items():
            batch = self._wait(batch_id)
            names = [name for name in owed[file]["calls"] if name in calls]
            overflowed = batch["status"] == "failed" and _QUEUE_FULL in _ending(batch).detail
            if overflowed and len(names) > 1:
                self._most_at_once = len(names) // 2
                say(f"the account's queue is full; sending {self._most_at_once:,} calls at a time")
                self._note(file, Upload(batch=batch_id, calls=[]))
                again |= {name: calls[name] for name in names}
                continue
            results = self._results(batch)
            faults = []
            for name in names:
                try:
                    report(name, _read_result(results.get(name), batch))
                    self._dialect.learn(bodies[name], left_out[name])
                    match results[name]:
                        case {"response": {"body": {"model": str(version)}}}:
                            note_version(self._journal, self._spec, version)
                except Fault as fault:
                    if fields := self._dialect.suspects(fault, bodies[name]) - set(left_out[name]):
                        left_out[name] |= dict.fromkeys(fields, fault)
                        again[name] = calls[name]
                    else:
                        faults.append(fault)
                        report(name, failed_reply(fault, estimate_tokens(calls[name])))
            with self._lock:
                left = [n for n in self._ledger.get(file, owed[file])["calls"] if n not in calls]
            self._note(file, Upload(batch=batch_id, calls=left))
            for found in faults:
                self._endpoint.stop_if_hopeless(found)
            if batch["status"] == "failed":
                raise Stopped(f"{_ending(batch).detail}; put that right, then {RESUME}")
        return again

    def _upload(self, lines: dict[str, bytes]) -> str:
        file = ("calls.jsonl", b"".join(lines.values()))

        def send(client: Any) -> str:
            return client.files.with_raw_response.create(file=file, purpose="batch").text

        return self._need(lambda: _id_of(parse_json(self._endpoint.attempt(send))))

    def _start(self, file: str, upload: Upload) -> str:
        """The batch that runs `file`. One may exist whose confirmation was lost: look first."""
        if upload["batch"]:
            return upload["batch"]
        self._note(file, upload)

        def find_or_create() -> str:
            for batch in self._endpoint.get("/batches?limit=100").get("data") or []:
                if isinstance(batch, dict) and batch.get("input_file_id") == file:
                    return _id_of(batch)
            order = {"input_file_id": file, "endpoint": _CHAT_PATH, "completion_window": "24h"}
            return _id_of(self._endpoint.post("/batches", order))

        batch_id = self._need(find_or_create)
        self._note(file, Upload(batch=batch_id, calls=upload["calls"]))
        return batch_id

    def _wait(self, batch_id: str) -> dict[str, Any]:
        pause, shown = FIRST_POLL_SECONDS, None
        while True:
            batch = self._need(lambda: self._endpoint.get(f"/batches/{batch_id}"))
            if batch.get("status") in _ENDED:
                return batch
            counts = batch.get("request_counts") or {}
            state = f"{batch.get('status')}, {counts.get('completed', 0)}/{counts.get('total', 0)}"
            if state != shown:
                say(f"batch {batch_id}: {(shown := state)}")
            time.sleep(pause)
            pause = min(pause * 1.5, _MAX_POLL_SECONDS)

    def _results(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Result lines by custom id. They come in any order, and failures in their own file."""
        results = {}
        for file in filter(None, (batch.get("error_file_id"), batch.get("output_file_id"))):
            for line in self._download(file).split("\n"):
                match parse_json(line):
                    case {"custom_id": str(name)} as result:
                        results[name] = result
        return results

    def _download(self, file: str) -> str:
        path = f"/files/{file}/content"
        return self._need(lambda: self._endpoint.attempt(lambda c: c.get(path, cast_to=str)))

    def _need(self, step: Callable[[], T]) -> T:
        """Take a step without which the run can't go on."""

        def attempt() -> T:
            try:
                return step()
            except Fault as fault:  # here "not found" is about the API, not the model's name
                fault.kind = Kind.REJECTED if fault.kind == Kind.NOT_FOUND else fault.kind
                raise

        try:
            return self._endpoint.persist(attempt, threading.Event())
        except Fault as fault:
            raise Stopped(
                f"the Batch API at {self._spec.base_url} failed ({fault.detail}); "
                f"{RESUME}, with batch_api off if the server has none"
            ) from None

    def _note(self, file: str, upload: Upload) -> None:
        with self._lock:
            self._ledger[file] = upload
            self._ledger = {name: owed for name, owed in self._ledger.items() if owed["calls"]}
            self._journal.put(self._key, self._ledger)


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


def _id_of(created: Any) -> str:
    match created:
        case {"id": str(name)}:
            return name
    raise diagnose(200, created)


def _read_result(result: Any, batch: dict[str, Any]) -> Reply:
    match result:
        case {"response": {"status_code": 200, "body": body}}:
            return read_reply(body)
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
            return Fault(
                cause.kind, f"{ended}: {cause.detail.removeprefix('HTTP 200').strip(' :')}"
            )
    return Fault(Kind.BROKEN, f"{ended} without a result for this call")
