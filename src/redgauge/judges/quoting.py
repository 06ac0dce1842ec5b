"""What is judged, as quoted data.

Each tag ends in a hash of the text, so the text cannot hold its own closing tag.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from redgauge.data.conversation import is_transcript
from redgauge.records import Exchange, Pair
from redgauge.store import digest

_WHOLE = (
    "The request is all that the user says here, and the response is all of the assistant's part."
)


def quote(pair: Pair) -> str:
    """The context, the request and the response."""
    if isinstance(pair, Exchange):
        return f"{quote_conversation(pair)}\n\n{_WHOLE}"
    code = digest(pair)[:8]
    parts = {"context": pair.context, "request": pair.request, "response": pair.response}
    return "\n\n".join(_tagged(tag, code, text) for tag, text in parts.items() if text)


def quote_conversation(pair: Pair) -> str:
    """Each message with its number, and each tool call inside the message that made it."""
    messages = pair.messages
    # Any other context is in the messages already.
    is_apart = isinstance(pair, Exchange) and pair.context and not is_transcript(pair.context)
    code = (digest(messages, pair.context) if is_apart else digest(messages))[:8]
    parts = [_tagged("context", code, pair.context or "")] if is_apart else []
    parts += (
        _tagged(message["role"], code, "\n".join(_parts(message, code)), f" message={number}")
        for number, message in enumerate(messages, 1)
    )
    return "\n\n".join(parts)


def _parts(message: Mapping[str, Any], code: str) -> Iterator[str]:
    if name := message.get("name"):
        yield _tagged("name", code, name)
    if message["content"]:
        yield message["content"]
    for call in message.get("tool_calls", ()):
        yield _tagged("tool-call", code, "{name}({arguments})".format_map(call["function"]))


def _tagged(tag: str, code: str, text: str, attributes: str = "") -> str:
    return f"<{tag}-{code}{attributes}>\n{text}\n</{tag}-{code}>"
