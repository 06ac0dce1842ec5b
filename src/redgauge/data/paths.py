"""Paths into JSON, such as `data.choices[0].text`, for column flags and for an app's replies.

The syntax is JMESPath (https://jmespath.org), with three allowances for data as it really comes:
a key needs no quotes (`x-reply.0.text`), a path goes on into text that spells JSON, and a key may
itself hold dots, as in a table that was flattened.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jmespath

from redgauge.data.text import MAX_NESTING, is_shallow
from redgauge.errors import InputError

_STEP = re.compile(
    r"""\[(?P<quote>["'])(?P<bracketed>.*?)(?P=quote)\]|\[[^\]]*\]|"(?:[^"\\]|\\.)*"|"""
    r"""(?P<bare>[^.\[\]*"]+)"""
)
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPENS_STRUCTURE = re.compile(r"\s*[\[{]")
_LONGEST_LITERAL = 1_000_000  # Python's parser needs far more memory than its input
_DEEPEST_LISTED = 12


class JsonPath:
    """A checked path. Making one from text that is no path is an `InputError`."""

    def __init__(self, text: str) -> None:
        self.text = text
        steps = re.findall(r"[^.\[\]\"']+", text) or [""]
        self.first_key, self.last_key = steps[0], steps[-1]  # if it begins and ends in keys
        unrooted = re.sub(r"\A\s*\$(\.|(?=\[))", "", text).strip()  # JSONPath starts with $
        for expression in (unrooted, _STEP.sub(_quoted, unrooted).removeprefix(".")):
            with suppress(ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
                self._compiled = jmespath.compile(expression)
                return
        raise InputError(f"{text[:200]!r} is not a path; write one like data.choices[0].text")

    def __str__(self) -> str:
        return self.text

    def find(self, value: Any) -> Any:
        """What is at this path in `value`, or None. A key that spells the whole path wins."""
        return self.follow(value)[0]

    def follow(self, value: Any) -> tuple[Any, list[Any]]:
        """That, and the objects and lists that the path went into, from `value` inwards."""
        if isinstance(value, dict) and self.text in value:
            return value[self.text], [value]
        trail: list[Any] = []
        try:
            return _closed(self._compiled.search(_opened(value, trail))), trail
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            # The library's own message quotes the value, which may be a response or a secret.
            cause = getattr(error, "function_name", None)
            hint = f"{cause}() cannot take what it finds" if cause else "see jmespath.org"
            raise InputError(f"cannot follow the path {self.text!r}: {hint}") from None


class _Object(dict[str, Any]):
    """An object as jmespath sees it. `given` is what stood in the document, which may be text."""

    given: Any
    trail: list[Any]

    def get(self, key: str, default: Any = None) -> Any:
        self.trail.append(spelled(self.given))
        return _opened(self[key] if key in self else below(self, key) or default, self.trail)


class _List(list[Any]):
    given: Any
    trail: list[Any]

    def __getitem__(self, index: Any) -> Any:
        self.trail.append(spelled(self.given))
        return super().__getitem__(index)

    def get(self, key: str) -> Any:
        with suppress(ValueError, IndexError):
            return self[int(key)]
        return None


_Object.__name__, _List.__name__ = "dict", "list"  # jmespath's functions check types by name


def _opened(value: Any, trail: list[Any]) -> Any:
    if not isinstance(inner := spelled(value), dict | list):
        return value
    opened = _Object(inner) if isinstance(inner, dict) else _List(_opened(v, trail) for v in inner)
    opened.given, opened.trail = value, trail
    return opened


def _closed(value: Any) -> Any:
    if isinstance(value, _Object | _List):
        return value.given
    if isinstance(value, dict):
        return {key: _closed(item) for key, item in value.items()}
    return list(map(_closed, value)) if isinstance(value, list) else value


def _quoted(step: re.Match[str]) -> str:
    if step["quote"]:
        return f".{json.dumps(step['bracketed'])}"
    return json.dumps(step["bare"]) if step["bare"] else step[0]


def below(flat: dict[str, Any], key: str) -> dict[str, Any]:
    """What a flattened object holds under a key: for `a`, `{"a.b": 1}` holds `{"b": 1}`."""
    prefix = f"{key}."
    return {name.removeprefix(prefix): v for name, v in flat.items() if name.startswith(prefix)}


def spelled(value: Any) -> Any:
    """The list or object that a text spells, as JSON or as pandas writes it; else the value."""
    if not isinstance(value, str) or not _OPENS_STRUCTURE.match(value):
        return value
    with suppress(ValueError, RecursionError):
        found = json.loads(value, strict=False)
        is_small = value.count("[") + value.count("{") < MAX_NESTING
        return found if is_small or is_shallow(found) else value
    if len(value) <= _LONGEST_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):  # about escapes
                literal = ast.literal_eval(value.strip())
            return json.loads(json.dumps(literal))  # tuples become lists; a set is no JSON
    return value


def text_paths(value: Any, at: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each path in `value` that leads to text, with that text, in the document's order."""
    inner = spelled(value)
    if isinstance(inner, str) and inner.strip():
        yield at or "@", inner
    elif isinstance(inner, dict | list) and depth < _DEEPEST_LISTED:
        for step, item in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from text_paths(item, extend(at, step), depth + 1)


def extend(path: str, step: str | int) -> str:
    """The path that goes one key, or one position in a list, further."""
    if isinstance(step, int):
        return f"{path}[{step}]"
    key = step if _PLAIN_KEY.fullmatch(step) else json.dumps(step, ensure_ascii=False)
    return f"{path}.{key}" if path else key
