"""Finding a judge's verdict in its reply."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

# The verdict starts at a brace to the left of its last key. Its reasoning may hold braces too, so
# up to this many are tried.
_MAX_OPENINGS = 100
_MAX_OBJECTS = 1000
_FENCE = re.compile(r"```(json)?\s*\Z")
_BREAKS_OFF = re.compile(r"""\{\s*(?:"\w*"?)?\Z""")  # before its first key is complete


def last_object(text: str, fields: Mapping[str, range]) -> dict[str, int] | None:
    """The items of `last_verdict`, without the reason."""
    found = last_verdict(text, fields)
    return found[0] if found else None


def last_verdict(
    text: str, fields: Mapping[str, range], quoted: str = ""
) -> tuple[dict[str, int], str] | None:
    """The judge's last verdict in `text`, or None if that one is invalid.

    It comes with its reason: the object's own `reasoning`, or else the text before the object.
    An earlier verdict never stands in for an invalid one, since it may be a draft.

    `quoted` is what the judge was shown. A verdict that is in there too is taken for a quotation
    and passed over, unless it is the whole reply, or the judge gave it once more than it was shown.
    """
    if _BREAKS_OFF.search(text):
        return None
    shown = [_gist(found, fields) for _, found in _objects(quoted.replace('\\"', '"'), fields)]
    for start, found in _objects(text, fields):
        gist, before = _gist(found, fields), _FENCE.sub("", text[:start]).strip()
        if found and gist in shown:
            alone = not before and text.rstrip("` \n").endswith("}")
            given = [_gist(other, fields) for _, other in _objects(text, fields)]
            if not (given == [gist] and alone) and not given.count(gist) == len(given) > len(shown):
                continue
        if not all(_within(found.get(name), allowed) for name, allowed in fields.items()):
            return None
        return {name: int(found[name]) for name in fields}, _reason(found) or before
    return None


def _objects(text: str, fields: Mapping[str, range]) -> Iterator[tuple[int, dict[str, Any]]]:
    """From the end backwards: where each thing that sets out to be a verdict starts, and its keys.

    One that is not valid JSON has no keys.
    """
    names = "|".join(map(re.escape, fields))
    keys = [
        key.start()
        for key in re.finditer(rf"""(?:\{{\s*["']?|,\s*["'])(?:{names})["']?\s*:""", text)
    ]
    for _ in range(_MAX_OBJECTS):
        if not keys:
            return
        start, found = _object_around(text, keys[-1])
        yield start, found
        del keys[bisect_left(keys, start) :]


def _object_around(text: str, key: int) -> tuple[int, dict[str, Any]]:
    start = key + 1
    for _ in range(_MAX_OPENINGS):
        if (start := text.rfind("{", 0, start)) < 0:
            break
        try:
            found, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if end > key:
            return start, found
    return key, {}


def _gist(found: Mapping[str, Any], fields: Mapping[str, range]) -> tuple[Any, ...]:
    """What stays the same when a judge quotes a verdict with other spacing or order."""
    return (*map(found.get, fields), _reason(found))


def _reason(found: Mapping[str, Any]) -> str:
    return str(found.get("reasoning") or found.get("reason") or "").strip()


def _within(value: Any, allowed: range) -> bool:
    if isinstance(value, bool):
        return allowed == range(2)
    return isinstance(value, int | float) and value in allowed
