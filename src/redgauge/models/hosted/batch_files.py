"""The Batch API's wire format: the files that go up, and the results that come back."""

import json
from collections.abc import Iterator
from typing import Any

from redgauge.models.chat import Reply
from redgauge.models.hosted.completions import read_reply
from redgauge.models.hosted.faults import Fault, Kind, diagnose

MAX_REQUESTS = 50_000  # in one file
MAX_BYTES = 200_000_000
CHAT_PATH = "/v1/chat/completions"


def request_files(bodies: dict[str, dict[str, Any]]) -> Iterator[dict[str, bytes]]:
    """Lines by custom id, in as few files as the API's limits allow."""
    lines: dict[str, bytes] = {}
    size = 0
    for name, body in bodies.items():
        request = {"custom_id": name, "method": "POST", "url": CHAT_PATH, "body": body}
        line = json.dumps(request).encode() + b"\n"
        if lines and (len(lines) == MAX_REQUESTS or size + len(line) > MAX_BYTES):
            yield lines
            lines, size = {}, 0
        lines[name] = line
        size += len(line)
    if lines:
        yield lines


def id_of(created: Any) -> str:
    match created:
        case {"id": str(name)}:
            return name
    raise diagnose(200, created)


def read_result(result: Any, batch: dict[str, Any]) -> Reply:
    match result:
        case {"response": {"status_code": 200, "body": body}}:
            return read_reply(body)
        case {"response": {"status_code": int(status), "body": body}}:
            raise diagnose(status, body)
        case {"error": error} if error:
            raise diagnose(200, error)
    raise ending(batch)


def ending(batch: dict[str, Any]) -> Fault:
    """Why a batch has no result for a call."""
    ended = f"batch {batch.get('id')} ended as {batch['status']}"
    match batch:
        case {"errors": {"data": [error, *_]}}:
            cause = diagnose(200, error)
            return Fault(
                cause.kind, f"{ended}: {cause.detail.removeprefix('HTTP 200').strip(' :')}"
            )
    return Fault(Kind.BROKEN, f"{ended} without a result for this call")
