"""Paths into JSON, such as `data.choices[0].text`, for column flags and for an app's replies.

The syntax is JMESPath (https://jmespath.org), with three allowances for data as it really comes:
a key needs no quotes (`x-reply.0.text`), a path goes on into text that spells JSON, and a key may
itself hold dots, as in a table that was flattened.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jmespath
from jmespath.visitor import TreeInterpreter

from redgauge.errors import InputError

_STEP = re.compile(
    r"""\[(?P<quote>["'])(?P<bracketed>.*?)(?P=quote)\]|\[[^\]]*\]|"(?:[^"\\]|\\.)*"|"""
    r"""(?P<bare>[^.\[\]*"]+)"""
)
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_POSITION = re.compile(r"-?[0-9]{1,9}")
_OPENS_STRUCTURE = re.compile(r"\s*[\[{]")
_LONGEST_LITERAL = 1_000_000  # Python's parser needs far more memory than its input
_DEEPEST_LISTED = 12


class JsonPath:
    """A checked path. Making one from text that is no path is an `InputError`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tree = _parse(text)
        self._steps = _steps(self._tree)

    def __str__(self) -> str:
        return self.text

    def find(self, value: Any) -> Any:
        """What is at this path in `value`, or None. A key that spells the whole path wins."""
        if isinstance(value, dict) and self.text in value:
            return value[self.text]
        try:
            return _INTERPRETER.visit(self._tree, value)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            # The library's own message quotes the value, which may be a response or a secret.
            cause = getattr(error, "function_name", None)
            hint = f"{cause}() cannot take what it finds" if cause else "see jmespath.org"
            raise InputError(f"cannot follow the path {self.text!r}: {hint}") from None

    @property
    def last_key(self) -> str | None:
        """The key that it ends in, if it is made of keys and positions alone."""
        return (
            self._steps[-1]["value"] if self._steps and self._steps[-1]["type"] == "field" else None
        )

    def around(self, value: Any) -> list[Any]:
        """The objects and lists that it passes through, from `value` inwards."""
        holders = [value]
        for step in (self._steps or [])[:-1]:
            holders.append(spelled(_INTERPRETER.visit(step, holders[-1])))
        return holders


def text_paths(value: Any) -> Iterator[tuple[str, str]]:
    """Each path in `value` that leads to text, with that text, in the document's order."""
    return (
        (at or "@", leaf) for at, leaf in leaves(value) if isinstance(leaf, str) and leaf.strip()
    )


def leaves(
    value: Any, at: str = "", is_whole: Callable[[Any], bool] = lambda value: False, depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Each path that leads to a single value, or to a list or object that `is_whole`."""
    inner = spelled(value)
    if not isinstance(inner, dict | list) or is_whole(inner):
        yield at, inner
    elif depth < _DEEPEST_LISTED:
        for step, item in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from leaves(item, extend(at, step), is_whole, depth + 1)


def extend(path: str, step: str | int) -> str:
    """The path that goes one key, or one position in a list, further."""
    if isinstance(step, int):
        return f"{path}[{step}]"
    key = step if _PLAIN_KEY.fullmatch(step) else json.dumps(step, ensure_ascii=False)
    return f"{path}.{key}" if path else key


def spelled(value: Any) -> Any:
    """The list or object that a text spells, as JSON or as pandas writes it; else the value."""
    if not isinstance(value, str) or not _OPENS_STRUCTURE.match(value):
        return value
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError):
        if len(value) > _LONGEST_LITERAL:
            return value
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes
            literal = ast.literal_eval(value.strip())
        return json.loads(json.dumps(literal))  # tuples become lists; a set is no JSON
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def _parse(text: str) -> dict[str, Any]:
    unrooted = re.sub(r"\A\s*\$(\.|(?=\[))", "", text).strip()  # JSONPath starts with $
    for expression in (unrooted, _STEP.sub(_quoted, unrooted).removeprefix(".")):
        try:
            with warnings.catch_warnings(action="ignore"):  # about an old form of literal
                return jmespath.compile(expression).parsed
        except (ValueError, RecursionError):
            continue
    raise InputError(f"{text[:200]!r} is not a path; write one like data.choices[0].text")


def _steps(tree: dict[str, Any]) -> list[dict[str, Any]] | None:
    """A path's keys and positions in order, or None if it has anything else."""
    steps, pending = [], [tree]
    while pending:
        node = pending.pop()
        if node["type"] in ("field", "index"):
            steps.append(node)
        elif node["type"] in ("subexpression", "index_expression"):
            pending += reversed(node["children"])
        else:
            return None
    return steps


def _quoted(step: re.Match[str]) -> str:
    if step["quote"]:
        return f".{json.dumps(step['bracketed'])}"
    return json.dumps(step["bare"]) if step["bare"] else step[0]


class _Interpreter(TreeInterpreter):
    def visit_field(self, node: dict[str, Any], value: Any) -> Any:
        key, value = node["value"], spelled(value)
        if isinstance(value, list) and _POSITION.fullmatch(key):
            return self.visit_index({"value": int(key)}, value)
        if not isinstance(value, dict):
            return None
        if key in value:
            return value[key]
        prefix = f"{key}."
        return {k.removeprefix(prefix): v for k, v in value.items() if k.startswith(prefix)} or None

    def visit_index(self, node: dict[str, Any], value: Any) -> Any:
        return super().visit_index(node, spelled(value))

    def visit_slice(self, node: dict[str, Any], value: Any) -> Any:
        return super().visit_slice(node, spelled(value))

    def visit_spelled(self, node: dict[str, Any], value: Any) -> Any:
        return spelled(self.visit(node["inner"], value))

    def visit(self, node: dict[str, Any], value: Any) -> Any:
        if node["type"] in ("projection", "value_projection", "filter_projection", "flatten"):
            base, *rest = node["children"]  # what is gone through item by item may be text too
            node = node | {"children": [{"type": "spelled", "inner": base}, *rest]}
        return super().visit(node, value)


_INTERPRETER = _Interpreter()
