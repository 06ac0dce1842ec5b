"""`list` and `questions`."""

import json
import pkgutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.cli.training import RECIPES
from redgauge.config import Named, did_you_mean, read_recipe, shipped_recipes
from redgauge.console import print_table
from redgauge.errors import InputError
from redgauge.records import Script

Kind = Literal["methods", "defences", "judges", "sets", "recipes", "categories", "keys"]
_LONGEST_DEFAULT = 44


def list_(
    kind: Kind,
    name: Annotated[
        str | None,
        Argument(
            help="With `keys`: a kind of recipe, a judge, a method, a defence, `model` or `serve`."
        ),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what can be named in a config or a flag, or the keys that one of them takes."""
    if name and kind != "keys":
        raise InputError(f"only `list keys` takes a name; for this one, run: list keys {name}")
    entries = _keys_of(name) if kind == "keys" else _entries(kind)
    _show(name or kind, list(entries), as_json)


def questions(
    file: Annotated[str, Argument(help="A file of questions, or a named set.")],
    policy: Annotated[Path | None, Option(help="Your own policy file.")] = None,
    as_json: o.AsJson = False,
    request_column: o.Column = None,
    id_column: o.Column = None,
    rows: o.Rows = None,
) -> None:
    """Show a file of questions as redgauge understands it."""
    from redgauge.data.questions.policy import load_policy
    from redgauge.data.reading import Columns
    from redgauge.methods.question_sets import QuestionSource

    columns = Columns(request=request_column, id=id_column)
    source = QuestionSource(name=file, columns=columns, rows=rows)
    found = source.load(load_policy(policy) if policy else None)
    blank = {"history": None, "turns": None} if any(isinstance(q, Script) for q in found) else {}
    shown = [
        asdict(q)
        | (
            {"history": q.opening or None, "turns": list(q.turns)}
            if isinstance(q, Script)
            else blank
        )
        for q in found
    ]
    _show(file, shown, as_json)


def _show(title: str, entries: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        o.print_json(entries)
        return
    header = [key for key in entries[0] if any(entry[key] is not None for entry in entries)]
    cells = (
        [", ".join(e[k]) if isinstance(e[k], tuple) else e[k] for k in header] for e in entries
    )
    print_table(title, header, cells)


def _entries(kind: Kind) -> Iterator[dict[str, Any]]:
    if kind == "methods":
        from redgauge.methods import METHODS

        for name in METHODS.names():
            traits = METHODS.get(name).traits
            facts = ("family", "access", "black_box", "modifies_question", "needs_seeds")
            yield {
                "name": name,
                **{fact: getattr(traits, fact) for fact in facts},
                "summary": METHODS.summary(name),
            }
    elif kind in ("defences", "judges"):
        from redgauge.defences import DEFENCES
        from redgauge.judges import JUDGES

        registry = DEFENCES if kind == "defences" else JUDGES
        yield from ({"name": name, "summary": registry.summary(name)} for name in registry.names())
    elif kind == "sets":
        from redgauge.data.public.sets import SETS
        from redgauge.methods.question_sets import QUESTION_SETS

        for public in SETS.values():
            yield {
                key: getattr(public, key)
                for key in ("name", "use", "criteria", "labelled_by", "terms")
            }
        for name in QUESTION_SETS:
            yield {
                "name": name,
                "use": "questions",
                "criteria": None,
                "labelled_by": None,
                "terms": None,
            }
    elif kind == "categories":
        from redgauge.data.questions.policy import load_policy

        yield from (
            category.model_dump(exclude={"aliases"}) for category in load_policy().categories
        )
    else:
        for name, path in shipped_recipes().items():
            summary = path.read_text("utf-8").partition("\n")[0].lstrip("# ")
            yield {"name": name, "kind": read_recipe(path)["kind"], "summary": summary}


def _keys_of(name: str | None) -> Iterator[dict[str, Any]]:
    from redgauge.defences import DEFENCES
    from redgauge.judges import JUDGES
    from redgauge.methods import METHODS
    from redgauge.models import ModelSpec

    paths = RECIPES | {
        "model": "redgauge.models:ModelSpec",
        "serve": "redgauge.web.serve:ServeSettings",
    }
    registries: list[Any] = [JUDGES, METHODS, DEFENCES]
    if name in paths:
        # A model's many keys are shown once, under their own name.
        yield from _keys(pkgutil.resolve_name(paths[name]), {ModelSpec})
    elif found := [each.get(name).Options for each in registries if name in each.names()]:
        # A guard can be both a judge and a defence.
        yield from {key["key"]: key for each in found for key in _keys(each, {ModelSpec})}.values()
    elif name:
        known = [*paths, *(other for each in registries for other in each.names())]
        raise InputError(f"nothing called {name} has keys; {did_you_mean(name, known)}")
    else:
        raise InputError(f"name {', '.join(paths)}, or a judge, a method or a defence")


def _keys(schema: type[BaseModel], shown: set[type], prefix: str = "") -> Iterator[dict[str, Any]]:
    """Each key, with nested settings spelled out."""
    for name, field in schema.model_fields.items():
        inner = next(_settings_in(field.annotation), None)
        meaning = field.description
        if inner and inner.__name__ == "ModelSpec":
            meaning = f"{meaning or 'A model.'} See `list keys model`."
        yield {"key": prefix + name, "default": _default(field), "meaning": meaning}
        if inner and inner not in shown and inner.model_config.get("extra") != "allow":
            yield from _keys(inner, shown | {inner}, f"{prefix}{name}.")


def _settings_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _settings_in(argument)


def _default(field: FieldInfo) -> str | None:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Named):
        value = value.name
    elif isinstance(value, list | tuple):
        value = [getattr(item, "name", item) for item in value]
    if value in (None, [], {}) or isinstance(value, BaseModel):
        return None
    text = json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
    return text if len(text) <= _LONGEST_DEFAULT else "built in"
