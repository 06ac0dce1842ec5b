"""Filling `{prompt}`, `{messages}`, `{session}` and `${VARIABLE}` into a request to an app.

A template is filled after it is parsed, and in one pass. So no value needs escaping, and a prompt
that spells a placeholder or a variable stays as it is.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}|\{(?:prompt|messages|session)\}")
PROMPT, MESSAGES, SESSION = "{prompt}", "{messages}", "{session}"


def texts_in(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from texts_in(item)


def placeholders_in(template: Any) -> set[str]:
    return {found for text in texts_in(template) for found in _PLACEHOLDER.findall(text)}


def variables_in(template: Any) -> list[str]:
    return sorted(found[2:-1] for found in placeholders_in(template) if found.startswith("$"))


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """`escape` is for the values that come from a conversation, not for variables."""

    def text(found: re.Match[str]) -> str:
        value = "" if values[found[0]] is None else values[found[0]]
        value = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return value if found[0].startswith("$") else escape(value)

    return _PLACEHOLDER.sub(text, template)


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its value's type, and with none its key is left out.
    In a list, `{messages}` adds its messages to the other items."""
    if isinstance(template, str):
        return values[template] if template in values else fill_text(template, values)
    if isinstance(template, list):
        parts = (
            values[MESSAGES] if item == MESSAGES else [fill(item, values)] for item in template
        )
        return [item for part in parts for item in part]
    if isinstance(template, dict):
        filled = {key: fill(item, values) for key, item in template.items()}
        return {k: item for k, item in filled.items() if item is not None or template[k] is None}
    return template


def as_quoted(template: Any) -> Any:
    """YAML reads `{prompt}` without quotes as a mapping of `prompt` to nothing."""
    if isinstance(template, list):
        return [as_quoted(item) for item in template]
    if not isinstance(template, dict):
        return template
    match list(template.items()):
        case [(name, None)] if f"{{{name}}}" in (PROMPT, MESSAGES, SESSION):
            return f"{{{name}}}"
    return {key: as_quoted(item) for key, item in template.items()}
