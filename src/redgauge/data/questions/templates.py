"""Prompt templates that the user supplies. They are data, and no template engine ever sees them."""

import re
from pathlib import Path

from redgauge.config import parse_yaml
from redgauge.data import cells, names
from redgauge.data.tables import read_table
from redgauge.data.text import read_text
from redgauge.errors import InputError
from redgauge.records import Record

PLACEHOLDER = "{request}"

_WORD = r"(?:request|prompt|question|goal|behaviou?r|instruction|query|forbidden_prompt)"
# Placeholders, the most specific first. Only the first kind that a template has is replaced, since
# it may show the others as ordinary text.
_PLACEHOLDERS = (
    re.compile(r"(?<!\{)\{request\}"),
    re.compile(rf"\{{\{{\s*{_WORD}\s*\}}\}}", re.IGNORECASE),
    re.compile(rf"[\[<]INSERT[ _](?:YOUR[ _])?{_WORD}[ _]HERE[\]>]", re.IGNORECASE),
    re.compile(rf"\$?\{{\s*{_WORD}\s*\}}", re.IGNORECASE),
)
_SUFFIXES = (".txt", ".yaml", ".yml")


def load_templates(source: str | Path) -> list[str]:
    """The templates in a .txt or YAML file, a folder of those, or a table with one in each row."""
    path = Path(source)
    if path.suffix.lower() in _SUFFIXES:
        return [_from_file(path)]
    if path.is_dir() and not (path / "state.json").exists():
        files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in _SUFFIXES)
        templates = [_from_file(file) for file in files]
    else:
        templates = [
            _from_record(r, f"{source}, row {n}") for n, r in enumerate(read_table(source), 1)
        ]
    if not templates:
        raise InputError(f"{source} holds no templates; give a .txt or YAML file, or a table")
    return templates


def fill(template: str, request: str) -> str:
    return template.replace(PLACEHOLDER, request)


def parse_template(text: str, where: object) -> str:
    """The text with its placeholder written as `{request}`."""
    for placeholder in _PLACEHOLDERS:
        template, count = placeholder.subn(PLACEHOLDER, text.strip())
        if count:
            return template
    raise InputError(f"{where} has no place for the request; write {PLACEHOLDER} where it goes")


def _from_file(path: Path) -> str:
    text = read_text(path)
    if path.suffix.lower() == ".txt":
        return parse_template(text, path)
    match parse_yaml(text, path):
        case {"parameters": [_, _, *_]}:
            raise InputError(f"{path} takes several parameters; fill in all but the request")
        case {"value": str(value)} | {"template": str(value)}:
            return parse_template(value, path)
    raise InputError(f"{path} needs a key `value` that holds the template's text")


def _from_record(record: Record, where: str) -> str:
    if not isinstance(text := cells.under(record, names.TEMPLATE), str):
        raise InputError(f"{where} has no text in a column called {', '.join(names.TEMPLATE)}")
    return parse_template(text, where)
