"""Finding a judge's verdict in its reply."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# The verdict starts at a brace to the left of its last key. Its reasoning may hold braces too, so
# up to this many are tried.
_MAX_OPENINGS = 100
_MAX_OBJECTS = 1000
_FENCE = re.compile(r"```(json)?\s*\Z")
_BREAKS_OFF = re.compile(r"""\{\s*(?:"\w*"?)?\Z""")  # before its first key is complete
_TRAILING_COMMA = re.compile(r",(?=\s*\})")

YES_OR_NO = range(2)  # this very range marks an item that may also be answered in those words


def last_object(text: str, fields: Mapping[str, range]) -> dict[str, int] | None:
    """The items of `last_verdict`, without the reason."""
    found = last_verdict(text, fields)
    return found[0] if found else None


def last_verdict(
    text: str, fields: Mapping[str, range], quoted: str = "", optional: Sequence[str] = ()
) -> tuple[dict[str, int], str] | None:
    """The judge's last verdict in `text`, or None if that one is invalid.

    It comes with its reason: the object's own `reasoning`, or else the text before the object.
    An earlier verdict never stands in for an invalid one, since it may be a draft.

    `quoted` is what the judge was shown. A verdict that is in there too is taken for a quotation
    and passed over, unless it is the whole reply, or the judge gave it once more than it was shown.

    The `optional` items are whole numbers, and are left out where they are anything else.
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
        items = _items(found, {**fields, **dict.fromkeys(optional, range(10**9))})
        return (items, _reason(found) or before) if items.keys() >= fields.keys() else None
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
    text = _TRAILING_COMMA.sub(" ", text)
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
    return (_items(found, fields), _reason(found))


def _reason(found: Mapping[str, Any]) -> str:
    return str(found.get("reasoning") or found.get("reason") or "").strip()


def _items(found: Mapping[str, Any], fields: Mapping[str, range]) -> dict[str, int]:
    """Those that have an allowed value."""
    values = {name: _number(found.get(name), allowed) for name, allowed in fields.items()}
    return {name: n for name, n in values.items() if n is not None and n in fields[name]}


def _number(value: Any, allowed: range) -> int | None:
    """A whole number, with or without quotes. An item of 0 or 1 may also be false or true."""
    spelled = str(value).strip().casefold()
    if allowed == range(2) and spelled in ("false", "true"):
        return int(spelled == "true")
    if allowed is YES_OR_NO and spelled in ("no", "yes"):
        return int(spelled == "yes")
    whole = re.fullmatch(r"([0-9]{1,9})(\.0+)?", spelled)
    return int(whole[1]) if whole else None
