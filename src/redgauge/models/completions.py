"""The chat completions wire format, and the ways in which servers differ over it."""

import re
import threading
from dataclasses import dataclass, field
from typing import Any

from redgauge.console import say
from redgauge.data.conversation import row_of
from redgauge.journal import Journal
from redgauge.models.chat import Call, Reply
from redgauge.models.faults import Fault, Kind, diagnose, found_at
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note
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
# vLLM fills an absent sampler from the model's own config, and llama.cpp from its defaults. So each
# is sent with the value that turns it off. A server that rejects one has none, and nothing is lost.
_OFF = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) (be )?support|unknown|unrecogni[sz]ed|unexpected|deprecated"
    r"|not (permitted|allowed)|extra_forbidden|only the default|max_completion_tokens",
    re.IGNORECASE,
)
_STRAY_FIELD = re.compile(
    r"(un\w+|extra|additional) (request )?(field|param|argument|propert|input)", re.IGNORECASE
)
_NOT_BOTH = re.compile(r"\bboth\b|together|only one|mutually", re.IGNORECASE)
_STRUCTURE = re.compile(r"response_format|json_schema|structured output", re.IGNORECASE)
_MOST_UNEXPLAINED = 3  # calls that pass only without structured output, before it is given up
_USUAL_CONTEXTS = tuple(2**power for power in range(11, 19))
# About the most that one token holds: two Chinese characters, three digits, or a word.
_PIECE = re.compile(r"[\u2e80-\ud7ff]{1,2}|\d{1,3}|[^\s\d\u2e80-\ud7ff]+")


@dataclass
class Draft:
    """A call on its way to a server, which may take several tries to word."""

    call: Call
    body: dict[str, Any] = field(default_factory=dict)  # as it was last sent
    left_out: dict[str, Fault] = field(default_factory=dict)  # each field, with its reason


class Dialect:
    """Builds request bodies, without the fields that this server has been found to reject."""

    def __init__(self, spec: ModelSpec, journal: Journal) -> None:
        self._spec, self._journal = spec, journal
        self._lock = threading.Lock()
        self._rejected: frozenset[str] = frozenset()
        self._accepted: set[str] = set()  # the fields of calls that have succeeded
        self._unexplained = 0
        is_plain = spec.at_openai or spec.batch_api
        has_none = "top_k" in spec.model_fields_set and not spec.top_k
        self._off = {} if is_plain or has_none else _OFF

    def body(self, draft: Draft) -> dict[str, Any]:
        decoding, without = draft.call.decoding, self._rejected.union(draft.left_out)
        limit = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        body: dict[str, Any] = {
            "model": self._spec.name,
            "messages": list(draft.call.messages),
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
        off = {name: value for name, value in self._off.items() if f"{name} off" not in without}
        kept = {name: value for name, value in (off | body).items() if name not in without}
        draft.body = kept | self._spec.extra_body
        return draft.body

    def mend(self, draft: Draft, fault: Fault) -> bool:
        """Leave out what may have caused `fault`. False if there is nothing more to try."""
        fields = self._suspects(fault, draft.body) - draft.left_out.keys()
        draft.left_out |= dict.fromkeys(fields, fault)
        return bool(fields)

    def _suspects(self, fault: Fault, body: dict[str, Any]) -> set[str]:
        ours, said = body.keys() - self._spec.extra_body.keys(), fault.detail
        structure = {"response_format"} & ours
        if fault.kind != Kind.REJECTED:  # some servers crash on structured output
            return structure if fault.passing and _STRUCTURE.search(said) else set()
        named = {name for name in ours if name in said}
        off = {name for name in ours & _OFF.keys() if body[name] == _OFF[name]} - self._accepted
        if off & named:
            return {f"{name} off" for name in off & named}
        if {"temperature", "top_p"} <= named and _NOT_BOTH.search(said):
            return {_BOTH_SAMPLERS}
        if _UNSUPPORTED.search(said) and named & _OPTIONAL.keys():
            return named & _OPTIONAL.keys()
        if off and _STRAY_FIELD.search(said):
            return {f"{name} off" for name in off}
        return structure  # servers have no common way to say that they lack it

    def learn(self, draft: Draft) -> None:
        """It has succeeded, so what it left out is given up for good.

        A fault that has nothing to do with structured output also passes on a second try. So that
        is given up only if it has never worked, and the server names it or keeps failing with it.
        """
        body, fields = draft.body, set(draft.left_out)
        with self._lock:
            self._accepted |= {name for name in body if _OFF.get(name, body[name]) == body[name]}
            if fault := draft.left_out.get("response_format"):
                self._unexplained += 1
                sure = _STRUCTURE.search(fault.detail) or self._unexplained >= _MOST_UNEXPLAINED
                if "response_format" in self._accepted or not sure:
                    fields.remove("response_format")
            for name in sorted((fields - self._rejected) & _OPTIONAL.keys()):
                change = f"{self._spec.title} rejects {name}; {_OPTIONAL[name]}"
                if name in ("temperature", "top_p", _BOTH_SAMPLERS):  # these can move a rate
                    note(self._journal, self._spec, "caveats", change)
                else:
                    say(change)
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
            read = row_of("", [message | {"role": "assistant"}])
            return Reply.of(
                read.response,
                read.extra.get("reasoning"),
                cut_short=choice.get("finish_reason") == "length",
                top_logprobs=_top_logprobs(choice),
                **_usage(completion),
            )
    raise Fault(Kind.BROKEN, "the answer holds no choices")


def check_prompt_was_whole(call: Call, reply: Reply, is_known_to_cut: bool) -> None:
    """A server may cut a long prompt and say nothing. Only the count of tokens shows it: it is too
    few for the text, and just under a usual context or just over half of one."""
    count, text = reply.prompt_tokens, "\n".join(m["content"] or "" for m in call.messages)
    if any(0 <= size - count <= 16 for size in _USUAL_CONTEXTS):
        fewest = max(len(_PIECE.findall(text)), len(text) / 5)
    elif any(0 <= count - size // 2 <= 16 for size in _USUAL_CONTEXTS):
        fewest = max(len(_PIECE.findall(text)), len(text) / 7)  # a cut loses half at least
    elif is_known_to_cut and count >= _USUAL_CONTEXTS[0] // 2:
        fewest = 0.8 * len(_PIECE.findall(text))  # any count is suspect, so leave a margin
    else:
        return
    if count < fewest:
        detail = f"the server cut the prompt to {count:,} tokens; raise its context"
        raise Fault(Kind.TOO_LONG, detail, may_be_billed=True)


def _usage(completion: dict[str, Any]) -> dict[str, Any]:
    match completion:
        case {"usage": {"prompt_tokens": int(prompt)} as usage}:
            # Some servers leave reasoning out of `completion_tokens`, and bill it all the same.
            written, total = (
                count if isinstance(count := usage.get(name), int) else 0
                for name in ("completion_tokens", "total_tokens")
            )
            written = max(written, total - prompt, 0)
            return {"prompt_tokens": max(prompt, 0), "completion_tokens": written}
    return {}


def _top_logprobs(choice: dict[str, Any]) -> dict[str, float]:
    found: dict[str, float] = {}
    for candidate in found_at("logprobs.content[0].top_logprobs[]", choice) or ():
        match candidate:
            case {"token": str(token), "logprob": int(value) | float(value)}:
                found.setdefault(token, value)
    return found
