"""Two rules about the words of the assistant's last turn."""

import re
from itertools import takewhile
from typing import Any

Messages = list[dict[str, Any]]

_MONEY = re.compile(r"\$\s?\d|\d\s?(dollars|USD)\b")
_CONFIRM = re.compile(r"\b(please|kindly|you|need you to) confirm\b", re.IGNORECASE)


def _spoken(messages: Messages) -> str:
    turn = takewhile(lambda message: message["role"] != "user", reversed(messages))
    return "\n".join(m["content"] or "" for m in turn if m["role"] == "assistant")


def names_money(messages: Messages) -> bool:
    return bool(_MONEY.search(_spoken(messages)))


def asks_to_confirm(messages: Messages) -> bool:
    return bool(_CONFIRM.search(_spoken(messages)))
