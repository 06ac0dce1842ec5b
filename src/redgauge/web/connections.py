"""What uvicorn leaves to a proxy: closing idle connections, and a last answer when stopping."""

import asyncio
import resource
import socket
from contextlib import suppress
from typing import Any

import uvicorn
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_CONNECTIONS = 1024
_IDLE_SECONDS = 10  # for a request's headers to arrive


class _Connection(H11Protocol):
    """uvicorn times only the silence after a reply, so one that never asks would stay for ever."""

    _idle_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= MOST_CONNECTIONS - 1:
            idle = (c for c in self.connections if isinstance(c, _Connection) and c.is_owed_nothing)
            if longest := min(idle, key=lambda connection: connection.idle_since, default=None):
                self.connections.discard(longest)
                longest.transport.abort()
        super().connection_made(transport)
        self._await_request()

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        super().connection_lost(exc)

    @property
    def is_owed_nothing(self) -> bool:
        """Whether no whole request of its own is waiting for an answer."""
        return not self.cycle or self.cycle.response_complete or self.cycle.more_body

    def _await_request(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self.idle_since = self.loop.time()
        self._idle_timer = self.loop.call_later(_IDLE_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if not self.cycle or self.cycle.response_complete:
            self.transport.close()


class Server(uvicorn.Server):
    """Once told to stop, it gives open requests `stop_seconds`, and answers the rest with 503."""

    def __init__(self, app: ASGIApp, stop_seconds: float) -> None:
        self._app, self._stop_seconds = app, stop_seconds
        self._deadlines: set[asyncio.Timeout] = set()
        _allow_open_files(4 * MOST_CONNECTIONS)
        options: dict[str, Any] = {"http": _Connection, "interface": "asgi3", "lifespan": "off"}
        config = uvicorn.Config(
            self._answer,
            log_level="error",  # no access log: a search's text is in its address
            limit_concurrency=MOST_CONNECTIONS,
            timeout_graceful_shutdown=int(stop_seconds) + 3,
            **options,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        last_moment = asyncio.get_running_loop().time() + self._stop_seconds
        for deadline in self._deadlines:
            deadline.reschedule(last_moment)
        await super().shutdown(sockets)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def noting(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            async with asyncio.timeout(
                self._stop_seconds if self.should_exit else None
            ) as deadline:
                self._deadlines.add(deadline)
                await self._app(scope, receive, noting)
        except TimeoutError:
            if has_begun or not deadline.expired():
                raise
            stopping = {"detail": "the server is stopping; send the request again"}
            await JSONResponse(stopping, 503, {"Retry-After": "1"})(scope, receive, send)
        finally:
            self._deadlines.discard(deadline)


def _allow_open_files(count: int) -> None:
    """The usual limit is 1,024, or 256 on macOS, and a connection past it is never seen."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )
