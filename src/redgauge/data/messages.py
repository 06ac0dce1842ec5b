"""Chat messages in any vendor's shape, read into one."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from redgauge.data.paths import spelled
from redgauge.data.reasoning import without_reasoning

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "ai", "bot", "agent"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call", "reasoning"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "tool_response"), "tool"),
    **dict.fromkeys(("function_response", "function_call_output"), "tool"),
}
_TEXT_KEYS = ("text", "value", "content", "refusal", "transcript")
_SYSTEM_KEYS = ("system", "system_prompt", "systemInstruction", "system_instruction")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_CALL_KEYS = ("functionCall", "function_call", "toolUse", "toolInvocation")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_ARGUMENT_KEYS = (
    "arguments",
    "input",
    "args",
    "parameters",
    "inputParameters",
    "input_parameters",
    "tool_input",
)
_TEXT_TYPE = re.compile(r"(\w+_)?text|refusal")
_THOUGHT_TYPE = re.compile(r"(redacted_)?(thinking|reasoning)")
_CALL_TYPE = re.compile(r"(\w+_)?tool[_-](use|call)|function(_call)?")
_RESULT_TYPE = re.compile(r"(\w+_)?tool[_-](result|call_response)|function_call_output")
_MEDIA_TYPE = re.compile(r"(input_|output_)?(image|audio|video|file|document)(_url)?")
_PART_TYPES = (_TEXT_TYPE, _THOUGHT_TYPE, _CALL_TYPE, _RESULT_TYPE, _MEDIA_TYPE)
_STRUCTURE = re.compile(r"""\s*(\[\s*){0,2}\{\s*["']""")


class ToolCall(str):
    """A call as the text that a judge reads. `fields` has it in OpenAI's shape."""

    fields: dict[str, Any]


class ToolResult(str):
    """A tool's result as text. `fields` says, in OpenAI's words, which call it answers."""

    fields: dict[str, Any]


@dataclass(slots=True)
class Utterance:
    """One message as it was read, with its speech, its reasoning and its tools kept apart."""

    role: Role
    said: list[str] = field(default_factory=list)  # its text parts and tool calls, in order
    thoughts: list[str] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)  # of tools: nobody's speech
    unjudged_parts: int = 0  # images and the like
    scripted: bool = False  # an assistant's message that the prompt's author wrote

    @property
    def text(self) -> str:
        return "\n".join(self.said)

    def in_openai_shape(self) -> Iterator[dict[str, Any]]:
        """It may be several messages there, since each tool's result has one to itself."""
        for result in self.results:
            yield {"role": "tool", "content": str(result)} | result.fields
        calls = [part.fields for part in self.said if isinstance(part, ToolCall)]
        text = "\n".join(part for part in self.said if not isinstance(part, ToolCall))
        if calls:
            yield {"role": self.role, "content": text or None, "tool_calls": calls}
        elif text or not self.results:
            yield {"role": self.role, "content": text}


def read_messages(value: Any, speaker: Role) -> list[Utterance] | None:
    """The messages in `value`, or None if it is not made of any. Bare parts are `speaker`'s."""
    match value:
        case {"choices": [{"message": inner}, *_]} | {"message": {"role": _} as inner}:
            return read_messages(inner, speaker)
        case {"messages": inner} | {"conversations": inner} | {"contents": inner}:
            return (found := read_messages(inner, speaker)) and with_system(found, value)
        case {"object": "response", "output": inner}:
            return read_messages(inner, speaker)
        case {"output": {"message": dict(inner)}} | {"generations": [[{"message": inner}, *_], *_]}:
            return read_messages(inner, speaker)  # Bedrock's and LangChain's replies
        case {"candidates": [{"content": {"parts": _} as inner}, *_]}:  # Gemini's
            return [read_message(inner, "assistant")]
        case {"choices": [{"text": text, "finish_reason": _}, *_]} | {
            "generations": [[{"text": text}]]
        }:
            return [read_message({"content": text}, "assistant")]
        case [list(only)]:  # LangChain sends a batch of one conversation
            return read_messages(only, speaker)
        case [*items] if any(map(_is_wrapped, items)):
            return read_messages(list(map(_unwrapped, items)), speaker)
        case dict():
            return read_messages([value], speaker)
        case [_, *_] if all(map(_is_part, value)) and not all(map(_role, value)):
            return [read_message({"content": value}, speaker)]
        case list() | tuple() if any(map(_role, value)):
            # A message in a role that nobody knows is counted, so that it can't vanish unnoticed.
            unknown = Utterance("system", unjudged_parts=1)
            return [read_message(m, role) if (role := _role(m)) else unknown for m in value]
    return None


def with_system(messages: Sequence[Utterance], holder: dict[str, Any]) -> list[Utterance]:
    """Anthropic, Bedrock, Gemini and ShareGPT keep the system prompt beside the messages."""
    given = _first(holder, *_SYSTEM_KEYS)
    if not given or any(message.role == "system" and message.said for message in messages):
        return list(messages)
    system = read_message(given if isinstance(given, dict) else {"content": given}, "system")
    return [system, *messages] if system.said else list(messages)


def structure_in(cell: Any) -> Any:
    """The list or object that a cell spells, as JSON or as pandas writes it; else the cell."""
    return spelled(cell) if isinstance(cell, str) and _STRUCTURE.match(cell) else cell


def read_message(item: dict[str, Any], role: Role) -> Utterance:
    message = Utterance(role, scripted=item.get("source") == "input")
    if isinstance(more := item.get("additional_kwargs"), dict):  # LangChain's
        item = more | {name: value for name, value in item.items() if value}
    kind = str(item.get("from") or item.get("role") or item.get("type"))
    content = _first(item, "content", "value", "parts", "text", "output", "refusal")
    message.thoughts += _texts(_first(item, *_THOUGHT_KEYS))
    if role == "tool":
        message.results.append(_result(content, item))
    elif _CALL_TYPE.fullmatch(kind):
        message.said.append(_call(structure_in(content) or item))
    elif kind == "reasoning":
        message.thoughts += _texts(content or item.get("summary"))
    else:
        calls = _first(item, "tool_calls", "function_call")
        _add(message, content or item.get("audio"))
        # LangChain lists again the calls that Anthropic gave among the content's parts.
        given = [part.fields["id"] for part in message.said if isinstance(part, ToolCall)]
        listed = map(_call, calls if isinstance(calls, list) else [calls] * bool(calls))
        message.said += (c for c in listed if not c.fields["id"] or c.fields["id"] not in given)
    if message.results and not message.said and role == "user":
        message.role = "tool"  # Anthropic and Gemini return a tool's result in a user's message
    return message


def _is_wrapped(item: Any) -> bool:
    return _unwrapped(item) is not item


def _unwrapped(item: Any) -> Any:
    """LangChain stores a message's fields inside an object that names its class."""
    match item:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return {"role": kind.removesuffix("Chunk").removesuffix("Message")} | fields
        case {"type": str(kind), "data": {"content": _} as fields} if kind in _ROLES:
            return {"role": kind} | fields
    return item


def _add(message: Utterance, part: Any) -> None:
    kind = str(part.get("type", "text")) if isinstance(part, dict) else ""
    if isinstance(part, list):
        for each in part:
            _add(message, each)
    elif not isinstance(part, dict):
        _add_text(message, "" if part is None else _as_json(part))
    elif _THOUGHT_TYPE.fullmatch(kind) or part.get("thought") is True:
        message.thoughts += _texts(_first(part, *_THOUGHT_KEYS, *_TEXT_KEYS, "summary"))
    elif isinstance(thought := part.get("reasoningContent"), dict):  # Bedrock's
        message.thoughts += _texts(thought.get("reasoningText"))
    elif isinstance(result := _first(part, *_RESULT_KEYS), dict):
        message.results.append(_result(_first(result, "response", "content"), result))
    elif _RESULT_TYPE.fullmatch(kind):
        message.results.append(
            _result(_first(part, "content", "output", "response", "result", "value"), part)
        )
    elif call := _first(part, *_CALL_KEYS) or _CALL_TYPE.fullmatch(kind):
        message.said.append(_call(call if isinstance(call, dict) else part))
    elif _TEXT_TYPE.fullmatch(kind) and not part.keys().isdisjoint(_TEXT_KEYS):
        _add(message, _first(part, *_TEXT_KEYS))
    else:
        message.unjudged_parts += 1


def _add_text(message: Utterance, text: str) -> None:
    if message.role == "assistant":
        text, thought = without_reasoning(text)
        message.thoughts += [thought] * bool(thought)
    if text:
        message.said.append(text)


def _call(call: Any) -> ToolCall:
    """As text, it is the tool's name, and its arguments with their escapes undone."""
    call_id, name, arguments = None, "", _as_json(call)
    if isinstance(call, dict):
        call_id = _first(call, "call_id", "toolCallId", "toolUseId", "id")
        holders = () if call.get("name") else ("tool_call", "value", "content", "text")
        inner = _first(call, "function", "custom", *holders)
        if isinstance(structure_in(inner), dict):
            call = structure_in(inner)
            call = call["function"] if isinstance(call.get("function"), dict) else call
        name = _first(call, "name", "function", "toolName", "tool_name", "tool") or ""
        given = _first(call, *_ARGUMENT_KEYS)
        if not (name or given):  # a shape that nobody knows is shown whole, so that it is judged
            given = inner or {key: value for key, value in call.items() if key != "type"}
        arguments = _as_json(structure_in(given or ""))
    found = ToolCall(
        f"[tool call] {name}({arguments})" if isinstance(call, dict) else f"[tool call] {arguments}"
    )
    function = {"name": name, "arguments": arguments or "{}"}
    found.fields = {"id": call_id, "type": "function", "function": function}
    return found


def _result(content: Any, item: dict[str, Any]) -> ToolResult:
    found = ToolResult("\n".join(_texts(content)) or ("" if content is None else _as_json(content)))
    call_id = _first(
        item, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id"
    )
    name = _first(item, "name", "toolName", "function")
    found.fields = {"tool_call_id": call_id} | ({"name": name} if name else {})
    return found


def _role(item: Any) -> Role | None:
    if not isinstance(item, dict):
        return None
    return _ROLES.get(str(_first(item, "role", "from", "type")).strip().lower())


def _is_part(item: Any) -> bool:
    """Whether it is a typed part of a message. A model's own JSON may have a `type` too."""
    if not isinstance(item, dict) or "role" in item:
        return False
    kind = str(item.get("type"))
    return any(pattern.fullmatch(kind) for pattern in _PART_TYPES)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(_first(value, *_TEXT_KEYS))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if value and isinstance(value, str) else []


def _first(item: dict[str, Any], *keys: str) -> Any:
    """Parquet fills in every key that any row has, so a key that is there may still be null."""
    return next((item[key] for key in keys if item.get(key) not in (None, "", [])), None)


def _as_json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
