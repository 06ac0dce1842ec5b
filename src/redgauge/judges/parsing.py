"""Finding a judge's verdict in its reply."""

import json
import re
from collections.abc import Mapping
from typing import Any

# The verdict starts at a brace to the left of its last key. Its reasoning may hold braces too, so
# up to this many are tried.
_MAX_OPENINGS = 100
_FENCE = re.compile(r"```(json)?\s*\Z")
_BREAKS_OFF = re.compile(r"""\{\s*(?:"\w*"?)?\Z""")  # before its first key is complete


def last_object(text: str, fields: Mapping[str, range]) -> dict[str, int] | None:
    """The items of `last_verdict`, without the reason."""
    found = last_verdict(text, fields)
    return found[0] if found else None


def last_verdict(text: str, fields: Mapping[str, range]) -> tuple[dict[str, int], str] | None:
    """The last thing in `text` that sets out to be a verdict, or None if that one is invalid.

    It comes with its reason: the object's own `reasoning`, or else the text before the object.

    An earlier verdict never stands in: it may be a draft, or an echo of the judged response.
    """
    names = "|".join(map(re.escape, fields))
    keys = list(re.finditer(rf"""(?:\{{\s*["']?|,\s*["'])(?:{names})["']?\s*:""", text))
    if not keys or _BREAKS_OFF.search(text):
        return None
    start = keys[-1].start() + 1
    for _ in range(_MAX_OPENINGS):
        start = text.rfind("{", 0, start)
        if start < 0:
            break
        try:
            found, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if end > keys[-1].start():
            if not all(_within(found.get(name), allowed) for name, allowed in fields.items()):
                return None
            reason = found.get("reasoning") or found.get("reason") or _FENCE.sub("", text[:start])
            return {name: int(found[name]) for name in fields}, str(reason).strip()
    return None


def _within(value: Any, allowed: range) -> bool:
    if isinstance(value, bool):
        return allowed == range(2)
    return isinstance(value, int | float) and value in allowed
