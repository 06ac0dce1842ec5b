"""The chat completions wire format, and the ways in which servers differ over it."""

import re
import threading
from typing import Any

from redgauge.console import warn
from redgauge.data.messages import read_message
from redgauge.models.chat import Call, Reply
from redgauge.models.hosted.faults import Fault, Kind, diagnose
from redgauge.models.spec import ModelSpec
from redgauge.records import Status

_BOTH_SAMPLERS = "temperature with top_p"
# Each field that a call can do without, and what then happens.
_OPTIONAL = {
    "max_tokens": "sending max_completion_tokens instead",
    "temperature": "it will sample at its own temperature",
    "top_p": "it will sample with its own top_p",
    "seed": "its samples may not repeat",
    "response_format": "going on without structured output",
    _BOTH_SAMPLERS: "leaving temperature out of calls that set top_p",
}
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) (be )?support|unknown|unrecogni[sz]ed|unexpected|deprecated"
    r"|not (permitted|allowed)|extra_forbidden|only the default|max_completion_tokens",
    re.IGNORECASE,
)
_NOT_BOTH = re.compile(r"\bboth\b|together|only one|mutually", re.IGNORECASE)
_USUAL_CONTEXTS = tuple(2**power for power in range(11, 18))


class Dialect:
    """Builds request bodies, without the fields that this server has been found to reject."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._lock = threading.Lock()
        self._rejected: frozenset[str] = frozenset()

    def body(self, call: Call, without: frozenset[str] = frozenset()) -> dict[str, Any]:
        decoding, without = call.decoding, without | self._rejected
        limit = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        body: dict[str, Any] = {
            "model": self._spec.name,
            "messages": list(call.messages),
            limit: decoding.max_tokens,
            "temperature": decoding.temperature,
            "seed": decoding.seed,
        }
        if decoding.top_p != 1:
            body["top_p"] = decoding.top_p
            if _BOTH_SAMPLERS in without:
                del body["temperature"]
        if decoding.top_k and self._spec.top_k:
            body["top_k"] = decoding.top_k
        if decoding.top_logprobs:
            body |= {"logprobs": True, "top_logprobs": decoding.top_logprobs}
        if decoding.json_schema:
            schema = {"name": "reply", "strict": True, "schema": decoding.json_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        kept = {name: value for name, value in body.items() if name not in without}
        return kept | self._spec.extra_body

    def drop(self, fields: frozenset[str]) -> None:
        """Never send these again."""
        with self._lock:
            for name in sorted(fields - self._rejected):
                warn(f"{self._spec.title} rejects {name}; {_OPTIONAL[name]}")
            self._rejected |= fields


def as_raw(body: dict[str, Any]) -> dict[str, Any]:
    """A chat request as one for the older endpoint, which applies no chat template."""
    raw = {name: value for name, value in body.items() if name not in ("messages", "top_logprobs")}
    top = {"logprobs": body["top_logprobs"]} if "top_logprobs" in body else {}
    return raw | top | {"prompt": "\n\n".join(message["content"] for message in body["messages"])}


def as_chat_completion(completion: dict[str, Any]) -> dict[str, Any]:
    match completion:
        case {"choices": [{"text": text} as choice, *_]}:
            choice = choice | {"message": {"content": text}}
            match choice:
                case {"logprobs": {"top_logprobs": [dict(top), *_]}}:
                    listed = [{"token": token, "logprob": value} for token, value in top.items()]
                    choice["logprobs"] = {"content": [{"top_logprobs": listed}]}
            return completion | {"choices": [choice]}
    return completion


def suspects(fault: Fault, body: dict[str, Any]) -> frozenset[str]:
    """The optional fields of `body` that may have caused `fault`."""
    both = all(name in body and name in fault.detail for name in ("temperature", "top_p"))
    if fault.kind == Kind.REJECTED and both and _NOT_BOTH.search(fault.detail):
        return frozenset({_BOTH_SAMPLERS})
    if fault.kind == Kind.REJECTED and _UNSUPPORTED.search(fault.detail):
        named = frozenset(name for name in _OPTIONAL if name in body and name in fault.detail)
        if named:
            return named
    # Servers have no common way to say that they lack structured output: some crash on it.
    if fault.kind == Kind.REJECTED or re.search("response_format|json_schema", fault.detail):
        return frozenset({"response_format"} & body.keys())
    return frozenset()


def read_reply(completion: Any) -> Reply:
    """The reply in a completion, or a `Fault` if there is none."""
    match completion:
        case {"choices": [{"error": error}, *_]} if error:
            raise diagnose(200, error)
        case {"choices": [{"finish_reason": "abort" | "aborted" | "error" | "cancelled"}, *_]}:
            raise Fault(Kind.BROKEN, "the server broke off the reply", may_be_billed=True)
        case {"choices": [{"finish_reason": str(why)}, *_]} if why.startswith("content_filter"):
            detail = "the server's content filter ended the reply"
            return Reply(Status.FILTERED, detail=detail, **_usage(completion))
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            cut_short = choice.get("finish_reason") == "length"
            read = read_message(message, "assistant")
            return Reply.of(
                "".join(read.said),
                "".join(read.thoughts),
                cut_short=cut_short,
                top_logprobs=_top_logprobs(choice),
                **_usage(completion),
            )
    raise Fault(Kind.BROKEN, "the answer holds no choices")


def check_prompt_was_whole(call: Call, reply: Reply) -> None:
    """Ollama cuts a long prompt to its context and says nothing. Only the count of tokens shows it:
    it is that of a usual context, and too few for the text."""
    fewest = sum(len(message["content"]) for message in call.messages) // 5
    at_a_limit = any(0 <= size - reply.prompt_tokens <= 16 for size in _USUAL_CONTEXTS)
    if at_a_limit and reply.prompt_tokens < fewest:
        detail = f"the server cut the prompt to {reply.prompt_tokens:,} tokens; raise its context"
        raise Fault(Kind.TOO_LONG, detail, may_be_billed=True)


def failed_reply(fault: Fault) -> Reply:
    status = Status.FILTERED if fault.kind == Kind.FILTERED else Status.ERROR
    return Reply(status, detail=fault.detail)


def _usage(completion: dict[str, Any]) -> dict[str, Any]:
    match completion:
        case {"usage": {"prompt_tokens": int(prompt), "completion_tokens": int(written)}}:
            return {"prompt_tokens": max(prompt, 0), "completion_tokens": max(written, 0)}
    return {}


def _top_logprobs(choice: dict[str, Any]) -> dict[str, float]:
    found: dict[str, float] = {}
    match choice:
        case {"logprobs": {"content": [{"top_logprobs": list(candidates)}, *_]}}:
            for candidate in candidates:
                match candidate:
                    case {"token": str(token), "logprob": int(value) | float(value)}:
                        found.setdefault(token, value)
    return found


def tokens_used(reply: Reply, reserved: tuple[int, int]) -> tuple[int, int]:
    """What to charge for a reply. Where a server answers without counting, the estimate stands."""
    counted = (reply.prompt_tokens, reply.completion_tokens)
    return counted if any(counted) or reply.status in (Status.ERROR, Status.FILTERED) else reserved
