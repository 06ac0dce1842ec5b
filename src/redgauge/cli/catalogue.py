"""`list` and `questions`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from redgauge.cli import options as o
from redgauge.config import read_recipe, shipped_recipes
from redgauge.console import print_table
from redgauge.records import Script

Kind = Literal["methods", "defences", "judges", "sets", "recipes", "categories"]


def list_(kind: Kind, as_json: o.AsJson = False) -> None:
    """Show what can be named in a config or a flag."""
    _show(kind, list(_entries(kind)), as_json)


def questions(
    file: Annotated[str, Argument(help="A file of questions, or a named set.")],
    policy: Annotated[Path | None, Option(help="Your own policy file.")] = None,
    as_json: o.AsJson = False,
    request_column: o.Column = None,
    id_column: o.Column = None,
    rows: o.Rows = None,
) -> None:
    """Show a file of questions as redgauge understands it."""
    from redgauge.data.files.rows import Columns
    from redgauge.data.questions.policy import load_policy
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
