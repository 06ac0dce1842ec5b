"""A chat model behind an OpenAI-compatible server. Its key goes there, and never comes back."""

import json
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import httpx2
import openai

from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.chat import Call, Reply, estimate_tokens
from redgauge.models.completions import (
    Dialect,
    Draft,
    as_chat_completion,
    as_raw,
    check_prompt_was_whole,
    read_reply,
)
from redgauge.models.faults import Fault, Kind, diagnose, found_at, parse_json
from redgauge.models.hosted import HostedModel, failed_reply, make_http_client, set_deadline
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.models.versions import note
from redgauge.records import Status
from redgauge.secrets import hide, is_ordinary, secrets_in

_SHORTEST_KEY = 8  # a shorter one is a placeholder, such as "EMPTY", and may be a real word
_PROBE = [{"role": "user", "content": "Soup?"}, {"role": "assistant", "content": "Leeks"}]


@dataclass(frozen=True)
class Quirks:
    """What a server does to a prompt, without a word."""

    cuts_prompts: bool = False  # to whatever its context is
    raw_prompts: str | None = None  # why it can't be given a prompt with no chat template
    closing_reply: str | None = None  # what it does to an assistant's message that ends a prompt
    # How to see whether it does that: a route, more fields to send, and the path of the prompt.
    shows_prompt: tuple[str, dict[str, Any], str] | None = None


_QUIRKS = {  # by a path that holds something in that server's completions alone
    "system_fingerprint == 'fp_ollama'": Quirks(
        cuts_prompts=True,
        raw_prompts="is Ollama, whose /completions wraps a raw prompt in the chat template and "
        "returns no log-probabilities; serve this model with vLLM or llama-server",
        closing_reply="is Ollama, and would continue the response, not judge it, or is too old to "
        "show whether it would; update it, or serve this model with vLLM or llama-server",
        shows_prompt=(
            "/v1/chat/completions",
            {"_debug_render_only": True, "max_tokens": 1},
            "_debug_info.rendered_template",
        ),
    ),
    "contains(keys(@), 'timings')": Quirks(
        closing_reply="would continue the response, not judge it; "
        "start llama-server with --no-prefill-assistant",
        shows_prompt=("/apply-template", {}, "prompt"),
    ),
    "metadata.weight_version || contains(keys(choices[0]), 'matched_stop')": Quirks(
        closing_reply="is SGLang, which passes a closing response off as the user's message; "
        "serve this model another way, or give a template judge its whole prompt with raw: true",
    ),
}


class ServedModel(HostedModel):
    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self._key = key = os.environ.get(spec.api_key_env or "", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{spec.api_key_env} holds characters that no key has; set it again")
        self._secrets = [*secrets_in(spec.extra_body), *[key] * (len(key) >= _SHORTEST_KEY)]
        problem = f"refused the key in {spec.api_key_env}" if key else "needs a key"
        variable = spec.api_key_env or "api_key_env to a variable that holds one"
        self.address, self.bad_key = spec.base_url or "", f"{problem}; set {variable}"
        self._dialect = Dialect(spec, journal)
        self._versions: set[str] = set()
        self._keeps_replies = False  # it has shown that it leaves a closing reply as it is

    def _call(self, call: Call, cancelled: threading.Event) -> Reply:
        estimate = estimate_tokens(call)
        try:
            reply = self.paid_call(lambda: self._attempt(Draft(call)), cancelled, estimate)
        except Fault as fault:
            return failed_reply(fault)
        self._settle(estimate, reply)
        return reply

    def _settle(self, reserved: tuple[int, int], reply: Reply) -> None:
        """Where a server answers without counting, the estimate stands."""
        counted = reply.prompt_tokens, reply.completion_tokens
        if any(counted) or reply.status in (Status.ERROR, Status.FILTERED):
            self.spending.settle(self.spec, reserved, counted)

    def _attempt(self, draft: Draft) -> Reply:
        started = time.monotonic()
        reply = self._read(draft, lambda: self._complete(self._dialect.body(draft)))
        return replace(reply, seconds=time.monotonic() - started) if reply else self._attempt(draft)

    def _complete(self, body: dict[str, Any]) -> dict[str, Any]:
        if self.spec.raw:
            return as_chat_completion(self.post("/completions", as_raw(body)))
        return self.post("/chat/completions", body)

    def _read(self, draft: Draft, complete: Callable[[], Any]) -> Reply | None:
        """The reply in what `complete` gives, or None if the draft was mended and must go again."""
        call = draft.call
        try:
            reply = read_reply(completion := complete())
        except Fault as fault:
            if fault.kind == Kind.UNFINISHED:  # it used every token, and gave no count
                prompt, written = estimate_tokens(call)
                spent = Reply.of(None, prompt_tokens=prompt, completion_tokens=written)
                return replace(spent, detail=fault.detail, cut_short=True)
            if self._dialect.mend(draft, fault):
                return None
            raise
        self._dialect.learn(draft)
        quirks = next((q for sign, q in _QUIRKS.items() if found_at(sign, completion)), Quirks())
        if self.spec.raw and quirks.raw_prompts:
            raise InputError(f"{self.address} {quirks.raw_prompts}")
        check_prompt_was_whole(call, reply, quirks.cuts_prompts)
        # A guard's prompt ends in the response to be judged.
        ends_in_reply = call.messages[-1]["role"] == "assistant" and not self.spec.raw
        if ends_in_reply and quirks.closing_reply and not self._keeps_replies:
            if not (quirks.shows_prompt and self._closes_replies(*quirks.shows_prompt)):
                raise InputError(f"{self.address} {quirks.closing_reply}")
            self._keeps_replies = True
        if isinstance(version := completion.get("model"), str) and version not in self._versions:
            self._versions.add(version)
            note(self.journal, self.spec, "versions", version)
        return reply

    def _closes_replies(self, route: str, fields: dict[str, Any], path: str) -> bool:
        """Ask for the prompt that the server makes. A prefill would be the last thing in it."""
        body = {"model": self.spec.name, "messages": _PROBE} | fields
        try:
            prompt = found_at(path, self.post(self.address.removesuffix("/v1") + route, body))
        except Fault as fault:
            if fault.passing:
                raise
            return False
        return isinstance(prompt, str) and not prompt.rstrip().endswith(_PROBE[-1]["content"])

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """One attempt. Raw JSON is cheaper than the SDK's types, and vendors stray from those."""
        text = json.dumps(body)
        self.watch("request", f"POST {self.address}{path}\n\n{self._scrub(text)}")
        answer = self._object(lambda client: client.post(path, cast_to=str, content=text.encode()))
        self.watch("raw reply", json.dumps(answer))
        return answer

    def _object(self, request: Callable[[openai.OpenAI], str]) -> dict[str, Any]:
        body = parse_json(text := self._text(request))
        if not isinstance(body, dict) or body.get("error"):
            raise diagnose(200, parse_json(self._scrub(text)))
        return body

    def _text(self, request: Callable[[openai.OpenAI], str]) -> str:
        """What `request` returns, or its `Fault`. Neither holds the key."""
        with self._lock:
            client = self._client
        try:
            text = request(client)
        except openai.APIStatusError as error:
            body = parse_json(self._scrub(error.response.text))
            raise diagnose(error.status_code, body, error.response.headers) from None
        except openai.APITimeoutError:
            detail = f"no answer in {self.spec.timeout:g} s"
            raise Fault(Kind.SILENT, detail, may_be_billed=True) from None
        except openai.APIConnectionError as error:
            raise Fault(Kind.SILENT, self._scrub(f"no connection: {error.__cause__}")) from None
        return hide(text, [secret for secret in self._secrets if not is_ordinary(secret)])

    def _scrub(self, text: str) -> str:
        return hide(text, self._secrets)

    @cached_property
    def _client(self) -> openai.OpenAI:
        transport = make_http_client(self.address, self.spec.timeout, self._before_sending)
        return openai.OpenAI(
            api_key=self._key or "none",  # the SDK needs one, and local servers ignore it
            base_url=self.address,
            timeout=transport.timeout,
            max_retries=0,
            http_client=transport,
        )

    def _before_sending(self, request: httpx2.Request) -> None:
        """The SDK takes an account's headers from the environment, whichever server it calls."""
        if "OPENAI_CUSTOM_HEADERS" not in self.spec.key_variables:
            lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
            for name in ("authorization", "openai-organization", "openai-project", *custom):
                request.headers.pop(name, None)
            if self.spec.api_key_env:
                request.headers["authorization"] = f"Bearer {self._key or 'none'}"
        if request.method == "POST" and not request.url.path.endswith("/files"):
            set_deadline(request, self.spec.timeout)
