"""What is known of particular servers. The rest of this package reads it, and names none of them.

A gateway passes on the errors of whatever is behind it, so every row's codes, phrases and fields
are looked for in every error. The other columns apply only to a server that its `sign` identifies.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from redgauge.data.paths import JsonPath


class Kind(Enum):
    """What a failed request means."""

    SILENT = auto()  # no connection, or no answer in time
    BUSY = auto()  # a rate limit
    BROKEN = auto()  # a server error, or an answer that is not what was asked for
    FILTERED = auto()
    TOO_LONG = auto()
    REJECTED = auto()  # anything else that is wrong with this one request
    KEY = auto()
    QUOTA = auto()
    NOT_FOUND = auto()
    FORBIDDEN = auto()  # the key, or only this request: it takes more calls to tell


@dataclass(frozen=True)
class Server:
    name: str

    # In an error.
    codes: dict[str, Kind] = field(default_factory=dict)  # its `code` or `type`, in lower case
    phrases: dict[str, Kind] = field(default_factory=dict)  # where its codes don't tell
    fields: dict[str, Kind] = field(default_factory=dict)  # paths that hold something
    wait: str | None = None  # the path of the seconds to wait, where no header gives them

    # In a completion.
    sign: str | None = None  # a path that holds something in this server's completions alone
    cuts_prompts: bool = False  # to whatever its context is, and without a word
    closing_reply: str | None = None  # what it does to an assistant's message that ends a prompt
    shows_prompts_at: str | None = None  # a route that tells whether it is set to do that


SERVERS = (
    Server(
        "OpenAI",
        codes={
            "content_filter": Kind.FILTERED,
            "content_policy_violation": Kind.FILTERED,
            "invalid_prompt": Kind.FILTERED,
            "bio_policy": Kind.FILTERED,
            "cyber_policy": Kind.FILTERED,
            "insufficient_quota": Kind.QUOTA,
            "billing_hard_limit_reached": Kind.QUOTA,
            "billing_not_active": Kind.QUOTA,
            "model_not_found": Kind.NOT_FOUND,
            "invalid_api_key": Kind.KEY,
        },
        phrases={"not allowed to request logprobs": Kind.REJECTED},
    ),
    Server("Azure", codes={"responsibleaipolicyviolation": Kind.FILTERED}),
    Server("Alibaba Cloud", codes={"data_inspection_failed": Kind.FILTERED}),
    Server("Anthropic", codes={"authentication_error": Kind.KEY}),
    Server("Gemini", wait="details[?retryDelay].retryDelay | [0]"),
    Server("xAI", phrases={"violates usage guidelines": Kind.FILTERED}),
    Server(
        "LiteLLM",
        phrases={
            "contentpolicyviolationerror": Kind.FILTERED,
            "violated guardrail policy": Kind.FILTERED,
        },
    ),
    Server(
        "OpenRouter",
        fields={"metadata.flagged_input": Kind.FILTERED, "metadata.reasons": Kind.FILTERED},
    ),
    Server("transformers serve", phrases={"server is pinned to": Kind.NOT_FOUND}),
    Server("Ollama", sign="system_fingerprint == 'fp_ollama'", cuts_prompts=True),
    Server(
        "llama.cpp",
        sign="contains(keys(@), 'timings')",
        closing_reply=(
            "would continue the response, not judge it; "
            "start llama-server with --no-prefill-assistant"
        ),
        shows_prompts_at="/apply-template",
    ),
    Server(
        "SGLang",
        sign="metadata.weight_version || contains(keys(choices[0]), 'matched_stop')",
        closing_reply=(
            "is SGLang, which passes a closing response off as the user's message; "
            "serve this model another way, or give a template judge its whole prompt with raw: true"
        ),
    ),
)
_UNKNOWN = Server("unknown")
_SIGNS = [(JsonPath(server.sign), server) for server in SERVERS if server.sign]


def server_of(completion: dict[str, Any]) -> Server:
    """Which server gave a completion that has a choice."""
    return next((server for sign, server in _SIGNS if sign.find(completion)), _UNKNOWN)


def known_kind(error: dict[str, Any], codes: set[str], message: str) -> Kind | None:
    """What any server is known to mean by this error. A filter comes before all else."""
    words, found = message.lower(), []
    for server in SERVERS:
        found += [kind for code, kind in server.codes.items() if code in codes]
        found += [kind for path, kind in server.fields.items() if _holds(error, path)]
        found += [kind for phrase, kind in server.phrases.items() if phrase in words]
    return Kind.FILTERED if Kind.FILTERED in found else next(iter(found), None)


def known_wait(error: dict[str, Any]) -> str:
    """The pause that an error asks for in its body, as it is written there."""
    waits = (JsonPath(server.wait).find(error) for server in SERVERS if server.wait)
    return str(next(filter(None, waits), ""))


def _holds(error: dict[str, Any], path: str) -> bool:
    return JsonPath(path).find(error) is not None
