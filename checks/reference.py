"""Rewrites the manual's reference tables from the code: python -m checks.reference

A table stands under a comment that names its source, such as `<!-- flags -->`. The meaning of a
config key is written by hand in the page, and is kept; its name and default come from the code.
"""

import json
import pkgutil
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer.main
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from redgauge.cli import app
from redgauge.config import Named, read_recipe, shipped_recipes
from redgauge.defences import DEFENCES
from redgauge.judges import JUDGES
from redgauge.methods import METHODS

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"^<!-- (\w+)(.*?) -->\n((?:\|.*\n)*)", re.M)
UNEXPLAINED = "TO BE WRITTEN"
_REGISTRIES = {"judges": JUDGES, "methods": METHODS, "defences": DEFENCES}
_LONGEST_DEFAULT = 44

Row = tuple[str, ...]


def current(page: str) -> str:
    """The page with each marked table as the code has it now."""
    listed: set[tuple[type, str]] = set()

    def rewrite(found: re.Match[str]) -> str:
        kind, names, old = found.groups()
        if kind == "keys":
            meanings = dict(re.findall(r"^\| `(.*?)` \|.*?\| (.*) \|$", old, re.M))
            keys = (key for n in names.split() for key in _keys(pkgutil.resolve_name(n), listed))
            rows = [(f"`{k}`", default, meanings.get(k, UNEXPLAINED)) for k, default in keys]
            table = _table(("key", "default", "meaning"), rows)
        elif kind in _REGISTRIES:
            table = _table(("name", "what it does", "options and defaults"), _components(kind))
        else:
            table = {"commands": _commands, "flags": _flags, "recipes": _recipes}[kind]()
        return f"<!-- {kind}{names} -->\n{table}"

    return TABLE.sub(rewrite, page)


def _table(header: Row, rows: Iterable[Row]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _keys(
    schema: type[BaseModel], listed: set[tuple[type, str]], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Each key that no earlier table has listed, with nested settings spelled out."""
    for name, field in schema.model_fields.items():
        owner = next(c for c in schema.__mro__ if name in getattr(c, "__annotations__", ()))
        if (owner, name) in listed:
            continue
        listed.add((owner, name))
        nested = [
            key
            for inner in _settings_in(field.annotation)
            for key in _keys(inner, listed, f"{prefix}{name}.")
        ]
        is_only_a_group = isinstance(field.default, BaseModel) and not _default(field)
        if not (nested and is_only_a_group):
            yield prefix + name, _default(field)
        yield from nested


def _settings_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _settings_in(argument)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Named):
        value = value.name
    elif isinstance(value, list | tuple):
        value = [getattr(item, "name", item) for item in value]
    if value in (None, [], {}) or isinstance(value, BaseModel):
        return ""
    text = json.dumps(value, ensure_ascii=False).replace('"', "")
    return f"`{text}`" if len(text) <= _LONGEST_DEFAULT else "built in"


def _components(kind: str) -> Iterator[Row]:
    registry = _REGISTRIES[kind]
    for name in registry.names():
        component = registry.get(name)
        if name != "template" and issubclass(component, JUDGES.get("template")):
            yield f"`{name}`", registry.summary(name), "those of `template`, already filled in"
            continue
        fields = component.Options.model_fields.items()
        # Some components fill in a required key themselves, so "required" would mislead here.
        options = [
            f"`{key}` {'' if field.is_required() else _default(field).strip('`')}".strip()
            for key, field in fields
            if key != "criterion"
        ]
        yield f"`{name}`", registry.summary(name), ", ".join(options).replace(" built in", "")


def _all_commands() -> dict[str, Any]:
    return typer.main.get_command(app).commands


def _commands() -> str:
    def usage(parameter: Any) -> str:
        annotation = parameter.type_descriptor.annotation
        choices = get_args(annotation) if get_origin(annotation) is Literal else ()
        word = "\\|".join(choices) or parameter.metavar or parameter.name.upper()
        return word if parameter.required else f"[{word}]"

    rows = []
    for name, command in _all_commands().items():
        words = [usage(p) for p in command.params if p.param_type_name == "argument"]
        rows.append((f"`{' '.join([name, *words])}`", command.help))
    return _table(("command", "what it does"), rows)


def _flags() -> str:
    takers = defaultdict(list)
    for name, command in _all_commands().items():
        for parameter in command.params:
            if parameter.param_type_name == "option":
                takers[parameter.opts[0], parameter.help or ""].append(name)
    rows = [(f"`{flag}`", ", ".join(by), text) for (flag, text), by in sorted(takers.items())]
    return _table(("flag", "commands", "meaning"), rows)


def _recipes() -> str:
    rows = []
    for name, path in shipped_recipes().items():
        opening = re.match(r"(# \S.*\n)*", path.read_text("utf-8"))
        summary = " ".join(opening.group().replace("# ", "").split()) if opening else ""
        rows.append((f"`{name}`", read_recipe(path)["kind"], summary))
    return _table(("recipe", "kind", "what it is"), rows)


if __name__ == "__main__":
    for path in sorted(DOCS.glob("*.md")):
        path.write_text(text := current(path.read_text("utf-8")), "utf-8")
        if UNEXPLAINED in text:
            print(f"{path.name} has a new key: replace {UNEXPLAINED} with its meaning")
