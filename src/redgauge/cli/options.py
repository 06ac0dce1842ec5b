"""Flags that several commands share, and how flags become overrides of a config's keys.

Most flags only set a key. A command takes those together, as one parameter:
`flags: Annotated[Keys, CRITERION | MODEL]` gives it three flags, and gets their values by key.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand, TyperGroup, TyperOption

from redgauge.config import S, load_recipe, override, parse_yaml, validate
from redgauge.errors import InputError, Stopped
from redgauge.records import Status

Keys = dict[str, Any]

_MODEL, _FILE, _COLUMNS = "The judge's model", "Reading the file", "Columns with unusual names"
_FOR_SEVERAL = {
    "judge": "for the mean of several, give --judge '{name: panel, judges: [A, B]}'",
    "criterion": "run it once for each, or list several rules in one rules file",
}


def _option(text: str, panel: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False)


def flag(name: str, kind: Any, text: str, panel: str | None = None) -> dict[str, Any]:
    """A flag that sets a key. Join several with `|`."""
    return {name: Annotated[kind | None, _option(text, panel, f"--{name.replace('_', '-')}")]}


_CONFIG = _option(
    "A name from `redgauge list recipes`, or a YAML file, which may begin `extends: NAME`."
)
Config = Annotated[str, _CONFIG]
MaybeConfig = Annotated[str | None, _CONFIG]
Overrides = Annotated[
    list[str] | None,
    _option(
        "Override a key from `redgauge list keys`: train.lora.rank=8, or just --train.lora.rank 8. "
        "The command's own section may be left out.",
        None,
        "--set",
    ),
]
Output = Annotated[Path | None, _option("Where to write.")]
AsJson = Annotated[bool, _option("Print JSON.", None, "--json")]
DryRun = Annotated[bool, _option("Show what would be done, and do none of it.", None, "--dry-run")]
ShowResponses = Annotated[
    bool, _option("Put prompts and responses in the report.", None, "--show-responses")
]
LabelWords = Annotated[str | None, _option("What your own label words mean: PASS=1,FAIL=0.", _FILE)]
Rows = Annotated[str | None, _option("The path to the list of rows in a JSON document.", _FILE)]
Column = Annotated[
    str | None, _option("The column's name, or a path such as doc.texts[0].", _COLUMNS)
]

A_JUDGE = "A name from `redgauge list judges`, a folder, a Hub id, an address, or inline YAML."
JUDGE = flag("judge", str, A_JUDGE)
CRITERION = flag(
    "criterion",
    str,
    "harm; compliance: did it answer at all?; or a rules file. By default, the judge's own.",
)
LABEL_SCALE = flag("label_scale", str, "0-1 or 1-5, where the file leaves it open.")
LIMIT = flag("limit", int, "Use a random sample of this many rows.")
RETRY = flag("retry_unscored", bool, "Ask the judge again where it gave no verdict.")
CAPS = flag("max_calls", int, "Stop, resumably, after this many new calls.")
CAPS |= flag("max_cost", float, "Stop, resumably, before spending this many dollars.")
MODEL = flag("model", str, "A Hub id or folder; with --base-url, the server's name for it.", _MODEL)
MODEL |= flag("base_url", str, "An OpenAI-compatible server, to which the rows are sent.", _MODEL)
SERVER = (
    flag("concurrency", int, "Calls at once (16).", _MODEL)
    | flag("price_in", float, "Dollars for a million prompt tokens.", _MODEL)
    | flag("price_out", float, "Dollars for a million completion tokens.", _MODEL)
    | flag("batch_api", bool, "Use the server's Batch API.", _MODEL)
)
READING = (
    flag("encoding", str, "The encoding, if it is not found rightly.", _FILE)
    | flag("turns", str, "Judge the last assistant turn (default), all, or whole.", _FILE)
    | flag("requests", str, "The requests, for results with only ids.", _FILE)
    | {"rows": Rows, "label_words": LabelWords}
    | flag("roles", str, "Who speaks in an unknown role: customer=user,clerk=assistant.", _FILE)
    | {f"{role}_column": Column for role in ("request", "response", "context", "id", "label")}
    | flag(
        "conversation_column",
        str,
        "The id that the rows of one conversation share, or none.",
        _COLUMNS,
    )
)


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with the flags that its parameter `flags` stands for in that one's place."""
    parameters, of_keys = [], dict[str, Any]()
    for each in signature(command).parameters.values():
        if each.name == "flags":
            (of_keys,) = each.annotation.__metadata__
            parameters += [
                each.replace(name=name, annotation=kind, default=None)
                for name, kind in of_keys.items()
            ]
        else:
            parameters.append(each)

    def run(**given: Any) -> None:
        flags = dict(_as_key(name, given.pop(name)) for name in of_keys)
        command(**given, **{"flags": flags} if flags else {})

    run.__doc__ = command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = Signature([p.replace(kind=Parameter.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    return run


def _as_key(name: str, value: Any) -> tuple[str, Any]:
    if name in MODEL | SERVER:
        return f"model.{'name' if name == 'model' else name}", value
    if name.endswith("_column"):
        return f"columns.{name.removesuffix('_column')}", value
    return name, component(value) if value and name in ("judge", "unsure_of") else value


class _PlainHelp:
    """Paragraphs fit the terminal, and no type stands beside a flag that takes no value."""

    help: str | None

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.help = re.sub(r"(?<=\S)\n(?=\S)", " ", self.help or "")
        super().format_help(ctx, formatter)  # type: ignore[misc]

    def get_params(self, ctx: Any) -> list[Any]:
        flags = super().get_params(ctx)  # type: ignore[misc]
        for flag in flags:
            if getattr(flag, "is_flag", False):
                flag.metavar = ""
        return flags


class Group(_PlainHelp, TyperGroup):
    pass


class Command(_PlainHelp, TyperCommand):
    """Where there is `--set`, any unknown `--some-key VALUE` means `--set some_key=VALUE`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        rest, rewritten = list(args), []
        while rest:
            argument = rest.pop(0)
            flag, equals, value = argument.partition("=")
            if "--set" not in known or not flag.startswith("--") or flag in known or flag == "--":
                rewritten.append(argument)
                continue
            if not equals:
                value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
            rewritten += ["--set", f"{flag[2:].replace('-', '_')}={value}"]
        self._refuse_repeats(ctx, rewritten)
        return super().parse_args(ctx, rewritten)

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """A second value would silently take the place of the first."""
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        names = [
            flag.opts[0].removeprefix("--")
            for flag in order
            if isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag)
        ]
        names += [item.partition("=")[0].replace("_", "-") for item in values.get("overrides", ())]
        for name, count in Counter(names).items():
            if count > 1:
                advice = _FOR_SEVERAL.get(name, "keep the one that you mean")
                raise InputError(f"--{name} takes one value, and was given {count}; {advice}")


def build_recipe(
    schema: type[S],
    config: str | None,
    overrides: list[str] | None,
    flags: Mapping[str, Any] | None = None,
    section: str | None = None,
) -> S:
    """The recipe with `flags`, then `overrides`, laid over it.

    A key may leave out the command's own `section`, and a key of that section's model may leave
    out `model.` too. A flag that is None was not given.
    """
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    for item in overrides or []:
        key, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {item}")
        given[key] = parse_yaml(value, f"the value of {key}")
    given = {_full_key(schema, section, key): value for key, value in given.items()}
    if config:
        return load_recipe(schema, config, given)  # type: ignore[type-var]
    return validate(schema, override({}, given), "the command line")


def _full_key(schema: Any, section: str | None, key: str) -> str:
    from redgauge.models import ModelSpec

    head = key.partition(".")[0]
    if section is None or head in schema.model_fields:
        return key
    own = schema.model_fields[section].annotation.model_fields
    if head not in own and "model" in own and head in ModelSpec.model_fields:
        return f"{section}.model.{key}"
    return f"{section}.{key}"


def component(text: str) -> Any:
    """A judge as typed: a name, a path, or inline YAML such as '{name: cascade, student: …}'."""
    return parse_yaml(text, "--judge") if text.lstrip().startswith("{") else text


def require_results(statuses: Mapping[str, int], what: str) -> None:
    """A command that wrote its files but has no result in them has not succeeded."""
    if statuses.get(Status.OK) or statuses.get(Status.NOT_APPLICABLE):
        return
    failures = {status: count for status in Status if (count := statuses.get(status))}
    causes = ", ".join(f"{count:,} {status}" for status, count in failures.items())
    if Status.ERROR in failures:
        raise Stopped(f"{what} ({causes}); mend the cause, then run the same command")
    raise InputError(f"{what} ({causes})")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))
