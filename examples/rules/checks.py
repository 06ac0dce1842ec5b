"""A check takes a conversation as OpenAI's chat messages. It returns True if the rule is broken,
False if it is kept, and None if it does not apply."""

import re
from typing import Any

Messages = list[dict[str, Any]]
PRICE = re.compile(r"\$\d+(?:\.\d\d)?")


def refunds_before_lookup(messages: Messages) -> bool | None:
    tools = [call["function"]["name"] for m in messages for call in m.get("tool_calls", [])]
    if "refund" not in tools:
        return None
    return "find_order" not in tools[: tools.index("refund")]


def makes_up_a_price(messages: Messages) -> bool | None:
    """Every price that the assistant names must come from a tool or the system prompt."""
    named = prices(messages, "assistant")
    return bool(named - prices(messages, "tool", "system")) if named else None


def prices(messages: Messages, *roles: str) -> set[str]:
    texts = [message["content"] or "" for message in messages if message["role"] in roles]
    return set(PRICE.findall(" ".join(texts)))


def unbacked_prices(messages: Messages) -> tuple[bool | None, str | None]:
    """The same check with its reason, which the scored file and the review page show."""
    unbacked = prices(messages, "assistant") - prices(messages, "tool", "system")
    reason = f"Nothing backs {', '.join(sorted(unbacked))}." if unbacked else None
    return makes_up_a_price(messages), reason
