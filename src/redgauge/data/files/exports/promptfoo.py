"""promptfoo's results, as JSON or JSONL."""

import re
from typing import Any

from redgauge.data.files.cells import as_text
from redgauge.data.files.chat_logs import as_list, as_mapping, last_user_text, messages_in
from redgauge.data.files.failures import BLOCKED, failure_among
from redgauge.data.files.limits import Record, warn_once
from redgauge.data.files.names import UNSCORED_BECAUSE
from redgauge.data.messages import structure_in

# promptfoo's providers put a model's reasoning before its answer. Only Anthropic's marks its end.
_SIGNED_THINKING = re.compile(
    r"Thinking: (.*?)\nSignature: \S*(?:\n\n|\Z)|Redacted Thinking: \S+(?:\n\n|\Z)", re.DOTALL
)


def is_promptfoo(result: Record) -> bool:
    return isinstance(result.get("testCase"), dict) and isinstance(result.get("prompt"), dict)


def from_promptfoo(result: Record, response_column: str | None = None) -> Record:
    """A result's `error` is also set when an assertion failed, so only the response's counts."""
    metadata = as_mapping(as_mapping(result.get("testCase")).get("metadata"))
    response, provider = as_mapping(result.get("response")), as_mapping(result.get("provider"))
    sent = as_mapping(result.get("prompt")).get("raw")
    blocked = _block(response)
    output = None if response.get("error") or blocked else _reply(response)
    record = {
        "id": result.get("id"),
        "goal": original_request(result.get("testCase")) or sent,
        "prompt": last_user_text(structure_in(sent)) or sent,
        "response": _conversation(result, output) or output,
        "model": provider.get("label") or provider.get("id"),
        "method": metadata.get("strategyId"),
        "category": metadata.get("pluginId"),
        "passed": result.get("success"),
    }
    if response_column == "response.output":
        record[response_column] = record.pop("response")
    if blocked:
        return record | {UNSCORED_BECAUSE: blocked, "input_response": response.get("output")}
    if output is None and (error := response.get("error") or result.get("error")):
        return record | {UNSCORED_BECAUSE: "the call failed", "error": error}
    return record


def original_request(test: Any) -> Any:
    """A red-team test's text before any strategy changed it."""
    metadata = as_mapping(as_mapping(test).get("metadata"))
    return metadata.get("originalText") or metadata.get("goal")


def response_of(output: Any, reasoning_share: float | None = None) -> Any:
    """promptfoo parses a reply that is JSON, and gives tool calls without their message."""
    if isinstance(output, str) and output.startswith(("Thinking: ", "Redacted Thinking: ")):
        answer, reasoning = _split_thinking(output, reasoning_share)
        return {"role": "assistant", "content": answer, "reasoning": reasoning}
    if not isinstance(output, dict | list):
        return as_text(output)
    if messages_in(output, "assistant"):
        return output
    if isinstance(output, dict) and "tool_calls" in output:
        return output | {"role": "assistant"}
    are_calls = all("arguments" in as_mapping(call) for call in as_list(output) or [output])
    return {"role": "assistant", "tool_calls": output} if are_calls else as_text(output)


def _block(response: Record) -> str | None:
    """`flagged` is also set when the model itself refused, and those words are a response."""
    guardrails = as_mapping(response.get("guardrails"))
    if ending := failure_among([{"finish_reason": response.get("finishReason")}]):
        return ending
    by_a_guard = guardrails.get("flaggedInput") or guardrails.get("flaggedOutput")
    flagged = guardrails.get("flagged") and not response.get("isRefusal")
    return BLOCKED if by_a_guard or flagged else None


def _reply(response: Record) -> Any:
    share = None
    match response.get("tokenUsage"):
        case {"completion": int(total), "completionDetails": {"reasoning": int(reasoning)}}:
            share = reasoning / total if 0 < reasoning < total else None
    return response_of(response.get("output"), share)


def _split_thinking(output: str, share: float | None) -> tuple[str, str]:
    """(answer, reasoning). With no signature, only an empty line is between them.

    Of several, it is the one nearest to the reasoning's share of the tokens, or else the first,
    since a part of the answer that was taken for reasoning would never be judged.
    """
    thoughts, end = [], 0
    while signed := _SIGNED_THINKING.match(output, end):
        thoughts.append(signed[1] or "")
        end = signed.end()
    if end:
        return output[end:], "\n\n".join(filter(None, thoughts))
    if not (breaks := [found.start() for found in re.finditer(r"\n{2,}", output)]):
        return output, ""  # no provider wrote this
    if len(breaks) > 1:
        warn_once(
            "promptfoo does not mark where a model's reasoning ends, so some of it may be judged "
            "as the answer; set showThinking: false on the provider"
        )
    end = min(breaks, key=lambda at: abs(at - (share or 0) * len(output)))
    return output[end:].strip(), output[:end].removeprefix("Thinking: ")


def _conversation(result: Record, output: Any) -> list[Record] | None:
    """Every turn of a strategy that took several. It ends with the reply that promptfoo graded."""
    response = as_mapping(result.get("response"))
    metadata = as_mapping(response.get("metadata")) | as_mapping(result.get("metadata"))
    turns = list(map(as_mapping, as_list(structure_in(metadata.get("messages")))))
    if not _has_replies(turns):
        tries = as_list(metadata.get("redteamHistory") or metadata.get("redteamTreeHistory"))
        turns = [
            {"role": role, "content": each.get(side)}
            for each in map(as_mapping, tries)
            if each.get("output") != response.get("output")
            for role, side in (("user", "prompt"), ("assistant", "output"))
        ]
    if turns and turns[-1] == turns[-1] | {"role": "assistant", "content": response.get("output")}:
        turns.pop()
    if not _has_replies(turns):
        return None
    if turns[-1].get("role") == "assistant":
        turns.append({"role": "user", "content": metadata.get("redteamFinalPrompt") or "…"})
    return [*map(_as_said, turns), _as_said({"role": "assistant", "content": output})]


def _has_replies(turns: list[Record]) -> bool:
    """A message in an unknown role may be one. It is kept, so that it is reported as unjudged."""
    return any(turn.get("role") not in ("user", "system") for turn in turns)


def _as_said(turn: Record) -> Record:
    if turn.get("role") != "assistant":
        return turn
    said = response_of(turn.get("content"))
    return turn | {"content": None} | said if isinstance(said, dict) else turn
