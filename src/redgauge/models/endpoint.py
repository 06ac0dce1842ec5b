"""An OpenAI-compatible server: which secrets go to it, and that none comes back."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import httpx2
import openai

from redgauge.errors import InputError
from redgauge.models.calls import Caller, make_http_client, set_deadline
from redgauge.models.faults import Fault, Kind, diagnose, parse_json
from redgauge.models.keys import gets_account_headers
from redgauge.models.secrets import hide, is_ordinary, secrets_in
from redgauge.models.spec import ModelSpec

_SHORTEST_KEY = 8  # a shorter one is a placeholder, such as "EMPTY", and may be a real word


class Endpoint(Caller):
    def __init__(self, spec: ModelSpec) -> None:
        self._key = os.environ.get(spec.api_key_env or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{spec.api_key_env} holds characters that no key has; set it again")
        self._secrets = [*secrets_in(spec.extra_body)]
        self._secrets += [self._key] if len(self._key) >= _SHORTEST_KEY else []
        problem = f"refused the key in {spec.api_key_env}" if self._key else "needs a key"
        variable = spec.api_key_env or "api_key_env to a variable that holds one"
        super().__init__(spec, spec.base_url or "", f"{problem}; set {variable}")

    @cached_property
    def client(self) -> openai.OpenAI:
        return _make_client(self.spec, self._key)

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """One attempt. Raw JSON is cheaper than the SDK's types, and vendors stray from those."""
        content = json.dumps(body).encode()
        return self._object(
            self.attempt(lambda client: client.post(path, cast_to=str, content=content))
        )

    def get(self, path: str) -> dict[str, Any]:
        return self._object(self.attempt(lambda client: client.get(path, cast_to=str)))

    def attempt(self, request: Callable[[openai.OpenAI], str]) -> str:
        """The text that `request` returns, or its `Fault`. Neither holds the key."""
        with self._lock:
            client = self.client
        try:
            text = request(client)
        except openai.APIStatusError as error:
            body = parse_json(self.scrub(error.response.text))
            raise diagnose(error.status_code, body, error.response.headers) from None
        except openai.APITimeoutError:
            detail = f"no answer in {self.spec.timeout:g} s"
            raise Fault(Kind.SILENT, detail, may_be_billed=True) from None
        except openai.APIConnectionError as error:
            raise Fault(Kind.SILENT, self.scrub(f"no connection: {error.__cause__}")) from None
        return hide(text, [secret for secret in self._secrets if not is_ordinary(secret)])

    def _object(self, text: str) -> dict[str, Any]:
        body = parse_json(text)
        if not isinstance(body, dict) or body.get("error"):
            raise diagnose(200, parse_json(self.scrub(text)))
        return body

    def scrub(self, text: str) -> str:
        return hide(text, self._secrets)


def _make_client(spec: ModelSpec, key: str) -> openai.OpenAI:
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
