"""What both servers share: who may call, JSON that holds any text, and listening."""

import hmac
import json
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

from redgauge.errors import InputError
from redgauge.models.hosted import LOOPBACK

STOP_SECONDS = 5
_MOST_CONNECTIONS = 1000  # under the usual limit of 1,024 open files


class AsciiJSON(JSONResponse):
    """A model's reply can hold a lone surrogate, which UTF-8 cannot."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, default=str).encode()


def new_app(**options: Any) -> FastAPI:
    """Without the generated docs, whose page loads scripts from another host."""
    return FastAPI(openapi_url=None, default_response_class=AsciiJSON, **options)


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(), token.encode())


async def only_this_machine(request: Request) -> None:
    """Listening on loopback doesn't keep out another site's page in the user's own browser."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    with suppress(ValueError):
        is_local = urlsplit(f"//{host}").hostname in LOOPBACK and "@" not in host
        by_a_link = request.headers.get("sec-fetch-mode") == "navigate" and request.url.path == "/"
        is_ours = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if is_local and origin in (None, f"http://{host}") and (is_ours or by_a_link):
            return
    raise HTTPException(403, "this server answers only its own pages, on this machine")


def new_server(app: FastAPI, stop_seconds: float = STOP_SECONDS) -> uvicorn.Server:
    """Once told to stop, it gives open requests `stop_seconds`, and then cancels them."""
    config = uvicorn.Config(
        app,
        log_level="error",  # no access log: an address may hold a token, or a search's text
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=math.ceil(stop_seconds),
    )
    return uvicorn.Server(config)


def listen(server: uvicorn.Server, host: str, port: int, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` gets the address; port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); give another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    with listener, suppress(KeyboardInterrupt):
        server.run([listener])
