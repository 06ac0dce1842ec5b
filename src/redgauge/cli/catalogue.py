"""`list` and `questions`."""

import json
import pkgutil
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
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
    if kind != "keys":
        _show(kind, list(_entries(kind)), as_json)
        return
    found = {of: list(_keys(schema)) for of, schema in _schemas(name).items()}
    if as_json:
        o.print_json([{"of": of} | key for of, keys in found.items() for key in keys])
        return
    for of, keys in found.items():
        if keys:
            _show(f"{name} ({of})", keys, as_json)
        else:
            print(f"the {of} {name} has no keys")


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
    if not as_json:  # most of a row's own columns are in the table already
        shown = [each | {"row": _besides(each)} for each in shown]
    _show(file, shown, as_json)


def _besides(question: dict[str, Any]) -> str | None:
    own = (question["row"] or {}).items()
    shown = [value for value in question.values() if isinstance(value, str | list)]
    others = [
        f"{name}={value}" for name, value in own if name not in question and value not in shown
    ]
    return ", ".join(others) or None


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
            # The first sentence of the opening comment.
            lines = takewhile(re.compile(r"# \S").match, path.read_text("utf-8").splitlines())
            summary = re.split(r"(?<=\.) ", " ".join(line[2:] for line in lines))[0]
            yield {"name": name, "kind": read_recipe(path)["kind"], "summary": summary}


def _schemas(name: str | None) -> dict[str, type[BaseModel]]:
    """The settings of each thing of that name: `masterkey` is both a recipe and a method."""
    from redgauge.defences import DEFENCES
    from redgauge.judges import JUDGES
    from redgauge.methods import METHODS

    others = {"model": "redgauge.models:ModelSpec", "serve": "redgauge.web.serve:ServeSettings"}
    paths = {"recipe": RECIPES, "settings": others}
    registries: dict[str, Any] = {"judge": JUDGES, "method": METHODS, "defence": DEFENCES}
    if not name:
        raise InputError(f"name {', '.join(RECIPES | others)}, or a judge, a method or a defence")
    found = {of: pkgutil.resolve_name(each[name]) for of, each in paths.items() if name in each}
    found |= {of: each.get(name).Options for of, each in registries.items() if name in each.names()}
    if not found:
        known = [*RECIPES, *others, *(n for each in registries.values() for n in each.names())]
        raise InputError(f"nothing called {name} has keys; {did_you_mean(name, known)}")
    return found


def _keys(schema: type[BaseModel], prefix: str = "") -> Iterator[dict[str, Any]]:
    """Each key, with nested settings spelled out."""
    from redgauge.data.reading import Columns
    from redgauge.models import ModelSpec

    # These recur too often to be spelled out each time.
    brief: dict[Any, str] = {
        ModelSpec: "See `list keys model`.",
        Columns: f"Names or paths for the columns {', '.join(Columns.model_fields)}.",
    }
    presets: dict[str, Any] = {}
    with suppress(ValidationError):
        presets = dict(schema.model_validate({}))  # a preset fills in keys that look required
    for name, field in schema.model_fields.items():
        kinds = list(_kinds_in(field.annotation))
        inner = next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)
        is_nested = inner and inner not in brief and inner.model_config.get("extra") != "allow"
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        meaning = (
            _description(schema, name)
            or (len(choices) > 1 and f"One of {', '.join(choices)}.")
            or (is_nested and (inner.__doc__ or "").partition("\n\n")[0])
        )
        is_required = field.is_required() and name not in presets
        value = presets.get(name, field.get_default(call_default_factory=True))
        yield {
            "key": prefix + name,
            "default": "required" if is_required else _shown(value),
            "meaning": " ".join(f"{meaning or ''} {brief.get(inner, '')}".split()) or None,
        }
        if inner and is_nested:
            yield from _keys(inner, f"{prefix}{name}.")


def _description(schema: type[BaseModel], name: str) -> str | None:
    """A subclass that changes only a key's default keeps its meaning."""
    fields = (base.model_fields.get(name) for base in schema.__mro__ if issubclass(base, BaseModel))
    return next((field.description for field in fields if field and field.description), None)


def _kinds_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _kinds_in(argument)


def _shown(value: Any) -> str | None:
    if isinstance(value, Named):
        value = value.name
    elif isinstance(value, list | tuple):
        value = [getattr(item, "name", item) for item in value]
    if value in (None, [], {}) or isinstance(value, BaseModel):
        return None
    text = json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
    return text if len(text) <= _LONGEST_DEFAULT else "built in"
