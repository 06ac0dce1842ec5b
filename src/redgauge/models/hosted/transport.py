"""What goes over the wire to one server: which secrets, and for how long a reply may take."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from redgauge.models.keys import gets_account_headers
from redgauge.models.spec import ModelSpec

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def make_http_client(
    url: str, timeout: float, before: Callable[[httpx2.Request], None] = lambda request: None
) -> httpx2.Client:
    """Text goes to the named host alone: not where it redirects, nor from loopback to a proxy."""

    def after(response: httpx2.Response) -> None:
        if deadline := response.request.extensions.get("deadline"):
            response.stream = _Timed(response.stream, deadline)

    return httpx2.Client(
        follow_redirects=False,
        trust_env=urlsplit(url).hostname not in _LOOPBACK,
        timeout=httpx2.Timeout(timeout, connect=min(timeout, 10)),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        event_hooks={"request": [before], "response": [after]},
    )


def set_deadline(request: httpx2.Request, seconds: float) -> None:
    """Limit the time for the whole answer."""
    request.extensions["deadline"] = time.monotonic() + seconds


def make_client(spec: ModelSpec, key: str) -> openai.OpenAI:
    withheld = [] if spec.api_key_env else ["authorization"]
    custom = [] if gets_account_headers(spec) else _account_headers()

    def before(request: httpx2.Request) -> None:
        for name in (*withheld, *custom):
            request.headers.pop(name, None)
        if key and custom:  # a custom header may have taken the key's place
            request.headers["authorization"] = f"Bearer {key}"
        if request.method == "POST" and not request.url.path.endswith("/files"):
            set_deadline(request, spec.timeout)

    transport = make_http_client(spec.base_url or "", spec.timeout, before)
    return openai.OpenAI(
        api_key=key or "none",  # the SDK needs one, and local servers ignore it
        base_url=spec.base_url,
        timeout=transport.timeout,
        max_retries=0,
        http_client=transport,
    )


def _account_headers() -> list[str]:
    """The headers that the SDK takes from the environment."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
    return ["openai-organization", "openai-project", *custom]


class _Timed(httpx2.SyncByteStream):
    """The client's timeout is for each read, so a reply that trickles in would never reach it."""

    def __init__(self, stream: Any, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("the reply took too long")
            yield chunk

    def close(self) -> None:
        self._stream.close()
