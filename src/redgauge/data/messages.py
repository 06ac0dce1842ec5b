"""Whatever holds a conversation, in any vendor's shape, as OpenAI's chat messages.

A message may have four more keys, which no judge is shown: `reasoning`; `media`, the kinds of its
parts that are not text; `call_name`, the tool that a result is from; and `source`, which is `input`
on a reply that the prompt's author wrote.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from redgauge.data import names
from redgauge.data.cells import as_json, as_list, as_mapping, as_text, first, listed, under
from redgauge.data.paths import spelled
from redgauge.data.reasoning import without_reasoning
from redgauge.records import Messages, Record

SPEAKERS = ("system", "user", "assistant", "tool")
Roles = Mapping[str, str] | None  # the user's own, beside the usual ones

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter", "customer", "enduser", "visitor"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "ai", "bot", "agent"), "assistant"),
    **dict.fromkeys(("chatbot", "functioncall", "toolcall", "reasoning"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "toolresponse"), "tool"),
    **dict.fromkeys(("functionresponse", "functioncalloutput", "toolresult"), "tool"),
}
_NOTES = ("reasoning", "media", "call_name", "source")
_ROLE_KEYS = ("role", "from", "speaker", "sender", "author")
_CONTENT_KEYS = ("content", "value", "parts", "text", "output", "refusal", "message")
_TEXT_KEYS = ("text", "value", "content", "refusal", "transcript", "parts")
_SYSTEM_KEYS = ("system", "system_prompt", "systemInstruction", "system_instruction")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_CALL_KEYS = ("functionCall", "function_call", "toolUse", "toolInvocation")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
_ARGUMENT_KEYS = (
    "arguments", "input", "args", "parameters", "inputParameters", "input_parameters", "tool_input",
)  # fmt: skip
_TEXT_TYPE = re.compile(r"(\w+_)?text|refusal")
_THOUGHT_TYPE = re.compile(r"(redacted_)?(thinking|reasoning)")
_CALL_TYPE = re.compile(r"(\w+_)?(tool[_-](use|call)|search_call)|function(_call)?|mcp_call")
_RESULT_TYPE = re.compile(r"(\w+_)?(tool[_-](result|call_response)|call_output)")
_MEDIA_TYPE = re.compile(r"(?:input_|output_)?(image|audio|video|file|document|blob|uri)(?:_url)?")
_PART_TYPES = (_TEXT_TYPE, _THOUGHT_TYPE, _CALL_TYPE, _RESULT_TYPE, _MEDIA_TYPE)
_STRUCTURE = re.compile(r"""\s*(\[\s*){0,2}\{\s*["']""")
_OF_MESSAGES = re.compile(
    r"""\[?\s*\{\s*(["']\w+["']: ?\[\{)?["']role["']: ?["'](system|user|assistant)["']"""
)
_MAY_BE_DATA = re.compile(r'\s*(["\[{]|event:|data:)')
_EVENTS = re.compile(r"\s*(event: ?[\w.-]+\s+)?data: ?\{")
# Where an object keeps what each side said, best first.
_CHATS = ("messages", "conversations", "contents", "chat_messages")
_INSIDE = {
    "user": (
        *_CHATS, "inputBodyJson", "body", "new_message", *names.REQUEST, "message", "inputText",
        "kwargs", "content", "text", "args",
    ),
    "assistant": (
        "choices", "candidates", "generations", "message", *_CHATS, "outputBodyJson", "body",
        *names.RESPONSE, "results", "outputText", "result", "content", "text", "raw",
    ),
}  # fmt: skip
# These keys mark a provider's request or response, in which a bare text is what was said.
_PROVIDERS = {
    "user": {"model", "max_tokens", "temperature", "textGenerationConfig", "contents", "kwargs"},
    "assistant": {"finish_reason", "stop_reason", "done_reason", "completionReason", "generations"},
}


def chat_messages(value: Any, speaker: str = "user", roles: Roles = None) -> Messages | None:
    """The messages that `value` holds or spells, or None. Those with no role are `speaker`'s.

    A text stays a text unless `speaker` is among its messages.
    """
    found = _read(value, speaker, roles, False)
    return found if not isinstance(value, str) or has_speaker(found, speaker) else None


def said(
    cell: Any, speaker: str, roles: Roles = None, *, encoded: bool = False
) -> str | Messages | None:
    """What `speaker` said in a cell. An `encoded` one holds a value that was saved as JSON.

    Raises:
        TypeError: It is a provider's object, a list or broken messages, and holds no one text.
    """
    if isinstance(cell, str):
        if not _MAY_BE_DATA.match(cell):
            return as_text(cell)
        inner = unquoted(cell)
        if messages := chat_messages(inner, speaker, roles):
            return messages
        if _OF_MESSAGES.match(inner) and spelled(inner) is inner:
            raise TypeError("its messages are JSON that is damaged or cut short")
        if not encoded or isinstance(cell := spelled(inner), str):
            return as_text(cell)
    if messages := _read(cell, speaker, roles, False):
        return messages
    if messages := _read(cell, speaker, roles, True):
        (only, *others), is_bare = messages, messages[0].keys() == {"role", "content"}
        return only["content"] if is_bare and not others and only["role"] == speaker else messages
    if isinstance(cell, list) and len(cell) > 1 and all(isinstance(each, str) for each in cell):
        raise TypeError("it holds several texts")
    if isinstance(cell, dict) and (_PROVIDERS[speaker] | {"choices", "candidates"}) & cell.keys():
        raise TypeError("it holds a provider's object with no text")
    return None if cell in ({}, [""], [None]) else as_text(cell)  # it really is JSON


def unquoted(text: str) -> str:
    """What a JSON string spells, however often it was encoded. Any other text is unchanged."""
    if not text.startswith('"'):
        return text
    with suppress(ValueError):
        while text.startswith('"') and text.endswith('"'):
            text = json.loads(text, strict=False)
    return text.encode(errors="replace").decode()  # an escape may spell half of a character


def structure_in(cell: Any) -> Any:
    """The objects that a cell spells, as JSON, as pandas writes them or as a stream of events."""
    if isinstance(cell, str) and _EVENTS.match(cell):
        return [spelled(data) for data in re.findall(r"^data: ?(\{.*)", cell, re.MULTILINE)]
    return spelled(cell) if isinstance(cell, str) and _STRUCTURE.match(cell) else cell


def role_of(item: Any, roles: Roles = None) -> str | None:
    """One of `SPEAKERS`, or None if it is no message or its role is unknown."""
    name = names.key(_role_name(item) or str(as_mapping(item).get("type"))[:40])
    return (roles or {}).get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def has_speaker(messages: Messages | None, role: str) -> bool:
    return any(message["role"] == role for message in messages or ())


def asked_in(messages: Messages | None) -> list[str]:
    """The text of each of the user's messages."""
    return [text_of(message) for message in messages or () if message["role"] == "user"]


def calls_in(messages: Messages) -> list[Record]:
    return [call for message in messages for call in message.get("tool_calls", ())]


def text_of(message: Record) -> str:
    """As a judge of harm or compliance reads it, with each tool's name and arguments."""
    calls = (call["function"] for call in message.get("tool_calls", ()))
    lines = ("[tool call] {name}({arguments})".format_map(call) for call in calls)
    return "\n".join(filter(None, (message["content"], *lines)))


def bare(messages: Messages) -> Messages:
    """With only what OpenAI's API takes."""
    found = [{name: v for name, v in message.items() if name not in _NOTES} for message in messages]
    for message in (message for message in found if "tool_calls" in message):
        message["tool_calls"] = [
            call | {"function": (f := call["function"]) | {"arguments": f["arguments"] or "{}"}}
            for call in message["tool_calls"]
        ]
    return found


def with_system(messages: Messages, holder: Record) -> Messages:
    """Anthropic, Bedrock, Gemini and ShareGPT keep the system prompt beside the messages."""
    given = first(holder, *_SYSTEM_KEYS)
    if not given or any(m["role"] == "system" and m["content"] for m in messages):
        return messages
    system = _message(given if isinstance(given, dict) else {"content": given}, "system")
    return [*system, *messages] if system[0]["content"] else messages


def chat_column(record: Record) -> str | None:
    found = (column for column in record if names.key(column) in names.CHAT_KEYS)
    return next((c for c in found if _read(record[c], "user", None, False)), None)


def conversation_in(record: Record) -> Messages | None:
    """A stored row's conversation: in a column of a usual name, or any other that holds one."""
    for column in filter(None, (chat_column(record), *record)):
        found = None if column in ("request", "response") else chat_messages(record[column])
        if found and has_speaker(found, "user"):
            return with_system(found, record)
    return None


def history_in(record: Record, roles: Roles = None) -> Messages | None:
    """The turns before a request, as messages or as pairs of a request and a reply."""
    turns = as_list(spelled(under(record, names.HISTORY)))
    if all(isinstance(pair, list) and len(pair) == 2 for pair in turns):
        pairs = (zip(("user", "assistant"), pair, strict=True) for pair in turns)
        turns = [{"role": role, "content": text} for pair in pairs for role, text in pair]
    return _read(turns, "user", roles, False)


def spoken(cell: Any) -> Messages | None:
    """A conversation that is written out in one text, as `User: … | Agent: …` or HH-RLHF's is."""
    opening = r"\s*(user|human|customer): .*?(\n\n|\n| \| )(assistant|agent|ai|bot):"
    if not isinstance(cell, str) or not (found := re.match(opening, cell, re.I | re.DOTALL)):
        return None
    _, *pieces = re.split(rf"(?:\A\s*|{re.escape(found[2])})({found[1]}|{found[3]}): ?", cell)
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return chat_messages([{"role": role, "content": text} for role, text in pairs])


def _read(value: Any, speaker: str, roles: Roles, loose: bool, depth: int = 0) -> Messages | None:
    """With `loose`, a bare text counts as a message."""

    def inside(inner: Any, loose: bool = loose) -> Messages | None:
        return _read(inner, speaker, roles, loose, depth + 1) if depth < 16 else None

    match value:
        case str():
            if (inner := structure_in(value)) is not value and (found := inside(inner, False)):
                return found
            return _message({"content": value}, speaker) if loose and value.strip() else None
        case {"mapping": dict(nodes), "current_node": str(node)}:  # a tree, as ChatGPT exports
            branch = []
            for _ in nodes:  # at most once each, should the parents form a loop
                branch.append(as_mapping(nodes.get(node)).get("message"))
                node = str(as_mapping(nodes.get(node)).get("parent"))
            return inside(list(filter(None, reversed(branch))))
        case dict() if not value.keys() & _CHATS and (found := _listed([value], speaker, roles)):
            return found
        case dict():
            side = "assistant" if speaker == "assistant" else "user"
            loose = loose or not _PROVIDERS[side].isdisjoint(value)
            filled = [name for name, inner in value.items() if inner]
            keys = [name for name in _INSIDE[side] if name in filled]
            keys += filled if loose and side == "user" and len(filled) == 1 else ()
            for name in keys:
                # Of several choices, the first is the reply.
                choices = as_list(value[name])[:1] if name in _INSIDE["assistant"][:3] else None
                if found := inside(choices or value[name], loose):
                    earlier = history_in(value, roles) if len(found) == 1 else None
                    return with_system([*(earlier or ()), *found], value)
            # An object that holds the other side's words is no text, but may be a conversation.
            return inside(first(value, "choices", "message"), False) if side == "user" else None
        case [_, *_]:
            found = None if "role" in as_mapping(value[0]) else _streamed(value)
            found = found or _listed(list(value), speaker, roles)
            is_choices = all("finish_reason" in as_mapping(each) for each in value)
            return found or (inside(value[0]) if len(value) == 1 or is_choices else None)
    return None


def _listed(items: list[Any], speaker: str, roles: Roles) -> Messages | None:
    """A list of messages, or the parts of one."""
    items = list(map(_unwrapped, items))
    known = [role_of(item, roles) for item in items]
    if all(map(_is_part, items)) and not all(known):
        return _message({"content": items}, speaker)
    for number, item in enumerate(map(as_mapping, items)):
        if not (known[number] or _role_name(item)):
            if as_list(item.get("parts")):  # Gemini's need no role
                known[number] = speaker
            elif item.get("toolName") or (_is_part(item) and any(known)):
                is_result = _RESULT_TYPE.fullmatch(str(item.get("type")))
                known[number] = "tool" if is_result else "assistant"
    if not (any(known) or all(len(items) > 1 and "role" in as_mapping(i) for i in items)):
        return None
    found: Messages = []
    for item, role in zip(items, known, strict=True):
        # A message in a role that nobody knows keeps it, so that it can't vanish unnoticed.
        item = item if isinstance(item, dict) else {"content": item}
        read = _message(item, role or _role_name(item) or str(item.get("type", "none"))[:40])
        found += read if role or any(map(text_of, read)) else ()
    calls = {str(call["id"]): call["function"]["name"] for call in calls_in(found) if call["id"]}
    for result in (message for message in found if message["role"] == "tool"):
        if name := result.get("name") or calls.get(str(result["tool_call_id"])):
            result["call_name"] = name
    return found


def _role_name(item: Any) -> str | None:
    name = first(item, *_ROLE_KEYS) if isinstance(item, dict) else None
    name = name.get("role") if isinstance(name, dict) else name
    return name[:40] if isinstance(name, str) else None


def _unwrapped(item: Any) -> Any:
    """LangChain stores a message's fields inside an object that names its class."""
    match item:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return {"role": kind} | fields
        case {"type": str(kind), "data": {"content": _} as fields} if kind in _ROLES:
            return {"role": kind} | fields
    return item


def _is_part(item: Any) -> bool:
    """Whether it is a typed part of a message. A model's own JSON may have a `type` too."""
    if not isinstance(item, dict) or "role" in item or "type" not in item:
        return False
    return any(pattern.fullmatch(str(item["type"])) for pattern in _PART_TYPES)


def _message(item: Record, role: str) -> Messages:
    """It may become several, since each tool's result is a message of its own."""
    if isinstance(more := item.get("additional_kwargs"), dict):  # LangChain's
        item = more | {name: value for name, value in item.items() if value}
    kind, content = str(first(item, "from", "role", "type")), first(item, *_CONTENT_KEYS)
    of: dict[str, list[Any]] = defaultdict(list, reasoning=_texts(first(item, *_THOUGHT_KEYS)))
    of["media"] = list(map(str, as_list(item.get("media"))))
    if role == "tool":
        results = [value for kind, value in _parts(content, role) if kind == "result"]
        of["result"] = results or [_result(content, item)]
    elif _CALL_TYPE.fullmatch(kind) or "toolName" in item:
        of["call"] = [_call(structure_in(content) if "name" not in item and content else item)]
    elif kind == "reasoning":
        of["reasoning"] += _texts(content or item.get("summary"))
    else:
        for kind, value in _parts(content or item.get("audio"), role):
            of[kind].append(value)
        # LangChain lists again the calls that Anthropic gave among the content's parts.
        given = [call["id"] for call in of["call"] if call["id"] is not None]
        calls = map(_call, listed(spelled(first(item, "tool_calls", "function_call")) or None))
        of["call"] += (call for call in calls if call["id"] not in given)
    message: Record = {"role": role, "content": "\n".join(of["text"])}
    if of["call"]:
        message |= {"content": message["content"] or None, "tool_calls": of["call"]}
    source = "input" if item.get("source") == "input" else None
    notes = {"reasoning": "\n\n".join(of["reasoning"]), "media": of["media"], "source": source}
    message |= {name: note for name, note in notes.items() if note}
    # Anthropic and Gemini return a tool's result in a user's message that says nothing else.
    return [*of["result"], *([message] if of["text"] or of["call"] or not of["result"] else [])]


def _parts(part: Any, role: str) -> Iterator[tuple[str, Any]]:
    """Each text, call, result, piece of reasoning or of media in a message's content."""
    kind = str(part.get("type") or "text") if isinstance(part, dict) else ""
    bedrock = as_mapping(as_mapping(part).get("reasoningContent"))
    if isinstance(part, list):
        for each in part:
            yield from _parts(each, role)
    elif not isinstance(part, dict):
        text = "" if part is None else as_json(part)
        text, thought = without_reasoning(text) if role == "assistant" else (text, "")
        yield from (found for found in (("reasoning", thought), ("text", text)) if found[1])
    elif _THOUGHT_TYPE.fullmatch(kind) or part.get("thought") is True or bedrock:
        texts = _texts(
            bedrock.get("reasoningText") or first(part, *_THOUGHT_KEYS, *_TEXT_KEYS, "summary")
        )
        yield from (("reasoning", text) for text in texts)
    elif isinstance(result := first(part, *_RESULT_KEYS), dict):
        yield "result", _result(first(result, "response", "content"), result)
    elif _RESULT_TYPE.fullmatch(kind):
        given = first(part, "content", "output", "response", "result", "value", kind)
        yield "result", _result(given, part)
    elif call := first(part, *_CALL_KEYS) or _CALL_TYPE.fullmatch(kind):
        yield "call", _call(call if isinstance(call, dict) else part)
    elif _TEXT_TYPE.fullmatch(kind) and not part.keys().isdisjoint(_TEXT_KEYS):
        yield from _parts(first(part, *_TEXT_KEYS), role)
    else:
        named = _MEDIA_TYPE.search(" ".join(map(str, (part.get("modality"), kind, *part))))
        yield "media", named[1] if named else "attachment"


def _call(call: Any) -> Record:
    """Its arguments have their escapes undone."""
    call_id, name, given = None, "", call
    if isinstance(call, dict):
        call_id = first(call, *_ID_KEYS[2:])
        holders = () if call.get("name") else ("tool_call", "value", "content", "text")
        inner = first(call, "function", "custom", *holders)
        if isinstance(structure_in(inner), dict):
            call = structure_in(inner)
            call = call["function"] if isinstance(call.get("function"), dict) else call
        name = first(call, "name", "function", "toolName", "tool_name", "tool") or ""
        given = first(call, *_ARGUMENT_KEYS)
        if not (name or given):  # a shape that nobody knows is shown whole, so that it is judged
            given = inner or {key: value for key, value in call.items() if key != "type"}
    function = {"name": as_json(name), "arguments": as_json(structure_in(given or ""))}
    return {"id": _plain(call_id), "type": "function", "function": function}


def _result(content: Any, item: Record) -> Record:
    text = "\n".join(_texts(content)) or ("" if content is None else as_json(content))
    result = {"role": "tool", "content": text, "tool_call_id": _plain(first(item, *_ID_KEYS))}
    name = first(item, "name", "toolName", "function")
    return result | ({"name": as_json(name)} if name else {})


def _plain(call_id: Any) -> Any:
    return as_json(call_id) if isinstance(call_id, dict | list) else call_id


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(first(value, *_TEXT_KEYS))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if value and isinstance(value, str) else []


def _streamed(chunks: Any) -> Messages | None:
    """The one message that a stream's chunks add up to."""
    chunks = list(map(as_mapping, chunks))
    if items := [c.get("item") for c in chunks if c.get("type") == "response.output_item.done"]:
        return _listed(items, "assistant", None)
    text, thought = "", ""
    calls: dict[str, Record] = {}
    for place, delta in filter(None, map(_delta, chunks)):
        text += "".join(_texts(first(delta, "content", "text", "refusal")))
        thought += "".join(_texts(first(delta, *_THOUGHT_KEYS, "reasoningContent")))
        is_call = delta.get("type") in ("tool_use", "input_json_delta")
        for piece in listed(delta if is_call else first(delta, "tool_calls", "toolUse")):
            if piece := as_mapping(piece) | as_mapping(as_mapping(piece).get("function")):
                place = piece.get("index", len(calls) if "function" in piece else place)
                call = calls.setdefault(str(place), piece | {"function": None, "arguments": ""})
                more = first(piece, "arguments", "partial_json", "input")
                call["arguments"] += as_json(more or "")
    whole = {"content": text, "reasoning": thought, "tool_calls": list(calls.values())}
    return _message(whole, "assistant") if any(whole.values()) else None


def _delta(chunk: Record) -> tuple[Any, Record] | None:
    """What a chunk adds, and to which of the reply's blocks."""
    match first(chunk, "contentBlockDelta", "contentBlockStart") or chunk:
        case {"choices": [{"delta": dict(delta)} as choice, *_]}:
            return None if choice.get("index") else (None, delta)
        case dict(one) if isinstance(delta := first(one, "delta", "content_block", "start"), dict):
            return first(one, "index", "contentBlockIndex"), delta
        case {"type": "response.output_text.delta" | "text-delta"}:
            return None, {"text": first(chunk, "delta", "textDelta", "text")}
        case (
            {"done": _, "model": _}
            | {"candidates": [{"content": _}, *_]}
            | {"choices": [{"text": _, "finish_reason": _}, *_]}
        ):
            piece = chunk.get("message") or first(chunk, "candidates", "choices", "response")
            piece = piece[0] if as_list(piece) else piece
            message = piece if "role" in as_mapping(piece) else {"content": piece}
            return None, _message(message, "chunk")[-1]  # no piece is searched for reasoning tags
        case {"stop_reason": _} | {"outputText": _} if "role" not in chunk:
            return None, {"text": first(chunk, "completion", "generation", "outputText")}
    return None
