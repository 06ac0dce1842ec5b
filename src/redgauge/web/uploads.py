"""Receiving requests' bodies within a bound on memory, which a stalled upload cannot use up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

_SLOW_SECONDS = 1  # an upload that has taken longer gives way when the room is needed


def too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"a request may hold at most {limit}; send fewer rows")


def queue_is_full() -> HTTPException:
    return HTTPException(503, "the queue is full; try again shortly", {"Retry-After": "1"})


@dataclass(eq=False)
class _Upload:
    began: float
    deadline: asyncio.Timeout | None  # None once it has all arrived
    body: bytearray = field(default_factory=bytearray)


@dataclass
class Uploads:
    """Only the bytes that have arrived count, not those that a header promises."""

    max_bytes: int  # of one request
    max_held_bytes: int  # of all those not yet answered
    seconds: float
    _held: list[_Upload] = field(default_factory=list)  # the oldest first

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytearray]:
        """The whole body, which holds its room until the block ends."""
        if int(request.headers.get("content-length", 0)) > self.max_bytes:
            raise too_large(f"{self.max_bytes:,} bytes")
        deadline = asyncio.timeout(self.seconds)
        self._held.append(upload := _Upload(asyncio.get_running_loop().time(), deadline))
        try:
            try:
                async with deadline:
                    async for chunk in request.stream():
                        upload.body += chunk
                        self._make_room(upload)
                if upload not in self._held:
                    raise TimeoutError
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, "the request did not arrive whole in time") from None
            upload.deadline = None
            yield upload.body
        finally:
            if upload in self._held:
                self._held.remove(upload)

    def _make_room(self, upload: _Upload) -> None:
        if len(upload.body) > self.max_bytes:
            raise too_large(f"{self.max_bytes:,} bytes")
        now = asyncio.get_running_loop().time()
        others = [other for other in self._held if other is not upload and other.body]
        excess = sum(len(each.body) for each in (upload, *others)) - self.max_held_bytes
        for other in others:
            if excess > 0 and other.deadline and now - other.began > _SLOW_SECONDS:
                if not other.deadline.expired():
                    other.deadline.reschedule(now)
                self._held.remove(other)
                excess -= len(other.body)
        if excess > 0 and any(other in self._held for other in others):
            raise queue_is_full()
