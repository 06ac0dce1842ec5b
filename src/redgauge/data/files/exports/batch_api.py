"""The request and result lines of OpenAI's and Anthropic's batches."""

from redgauge.data.files.chat_logs import as_mapping
from redgauge.data.files.limits import Record
from redgauge.data.files.names import UNSCORED_BECAUSE

_BROKEN_OFF = ("content_filter", "abort", "error", "cancelled")


def is_batch_result(line: Record) -> bool:
    parts = (line.get(name) for name in ("response", "result", "error"))
    return "custom_id" in line and any(isinstance(part, dict) for part in parts)


def from_batch_result(line: Record) -> Record:
    record = {"id": line.get("custom_id"), "response": None}
    match line:
        case {"response": {"body": {"choices": [{"finish_reason": str(why)}, *_]}}} if (
            why.startswith(_BROKEN_OFF)
        ):
            return record | {UNSCORED_BECAUSE: f"the reply ended in {why}"}
        case {"response": {"status_code": 200, "body": dict(body)}} if not body.get("error"):
            return record | {"response": body, "model": body.get("model")}
        case {"result": {"type": "succeeded", "message": dict(message)}}:
            return record | {"response": message, "model": message.get("model")}
    body = as_mapping(as_mapping(line.get("response")).get("body"))
    error = line.get("error") or body.get("error") or line.get("result")
    return record | {UNSCORED_BECAUSE: "the call failed", "error": error}


def from_batch_request(line: Record) -> Record:
    """Any other record is returned as it is."""
    body = as_mapping(line.get("body") or line.get("params"))
    if "custom_id" not in line or not body:
        return line
    return {"id": line["custom_id"], "request": body.get("messages") or body.get("input")}
