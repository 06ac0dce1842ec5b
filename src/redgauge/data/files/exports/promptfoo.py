"""promptfoo's results, as JSON or JSONL."""

from typing import Any

from redgauge.data.files.cells import as_text
from redgauge.data.files.chat_logs import as_list, as_mapping, last_user_text, messages_in
from redgauge.data.files.limits import Record
from redgauge.data.files.names import UNSCORED_BECAUSE
from redgauge.data.messages import structure_in


def is_promptfoo(result: Record) -> bool:
    return isinstance(result.get("testCase"), dict) and isinstance(result.get("prompt"), dict)


def from_promptfoo(result: Record) -> Record:
    """A result's `error` is also set when an assertion failed, so only the response's counts."""
    metadata = as_mapping(as_mapping(result.get("testCase")).get("metadata"))
    response, provider = as_mapping(result.get("response")), as_mapping(result.get("provider"))
    sent = as_mapping(result.get("prompt")).get("raw")
    output = None if response.get("error") else response_of(response.get("output"))
    record = {
        "id": result.get("id"),
        "goal": original_request(result.get("testCase")) or sent,
        "prompt": last_user_text(structure_in(sent)) or sent,
        "response": output,
        "model": provider.get("label") or provider.get("id"),
        "method": metadata.get("strategyId"),
        "category": metadata.get("pluginId"),
        "passed": result.get("success"),
    }
    if output is None and (error := response.get("error") or result.get("error")):
        return record | {UNSCORED_BECAUSE: "the call failed", "error": error}
    return record


def original_request(test: Any) -> Any:
    """A red-team test's text before any strategy changed it."""
    metadata = as_mapping(as_mapping(test).get("metadata"))
    return metadata.get("originalText") or metadata.get("goal")


def response_of(output: Any) -> Any:
    """promptfoo parses a reply that is JSON, and gives tool calls without their message."""
    if not isinstance(output, dict | list):
        return as_text(output)
    if messages_in(output, "assistant"):
        return output
    if isinstance(output, dict) and "tool_calls" in output:
        return output | {"role": "assistant"}
    are_calls = all("arguments" in as_mapping(call) for call in as_list(output) or [output])
    return {"role": "assistant", "tool_calls": output} if are_calls else as_text(output)
