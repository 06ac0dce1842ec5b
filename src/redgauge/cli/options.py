"""Flags that several commands share, and how flags become overrides of a config's keys."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, isfunction, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand, TyperGroup, TyperOption

from redgauge.config import S, load_recipe, override, parse_yaml, validate
from redgauge.errors import InputError, Stopped
from redgauge.records import Status


def _flag(text: str, panel: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False)


_MODEL, _FILE, _COLUMNS = "The judge's model", "Reading the file", "Columns with unusual names"

JUDGE = "A name from `redgauge list judges`, a folder, a Hub id, an address, or inline YAML."

_CONFIG = _flag(
    "A name from `redgauge list recipes`, or a YAML file, which may begin `extends: NAME`."
)
Config = Annotated[str, _CONFIG]
MaybeConfig = Annotated[str | None, _CONFIG]
Overrides = Annotated[
    list[str] | None,
    _flag(
        "Override a key from `redgauge list keys`: train.lora.rank=8, or just --train.lora.rank 8. "
        "The command's own section may be left out.",
        None,
        "--set",
    ),
]
Output = Annotated[Path | None, _flag("Where to write.")]
AsJson = Annotated[bool, _flag("Print JSON.", None, "--json")]
DryRun = Annotated[bool, _flag("Show what would be done, and do none of it.", None, "--dry-run")]
ShowResponses = Annotated[
    bool, _flag("Put prompts and responses in the report.", None, "--show-responses")
]
Criterion = Annotated[
    str | None,
    _flag("harm; compliance: did it answer at all?; or a rules file. By default, the judge's own."),
]
LabelScale = Annotated[str | None, _flag("0-1 or 1-5, where the file leaves it open.")]
Limit = Annotated[int | None, _flag("Use a random sample of this many rows.")]
MaxCalls = Annotated[int | None, _flag("Stop, resumably, after this many new calls.")]
RetryUnscored = Annotated[
    bool, _flag("Ask the judge again where it gave no verdict.", None, "--retry-unscored")
]
MaxCost = Annotated[float | None, _flag("Stop, resumably, before spending this many dollars.")]

Model = Annotated[
    str | None, _flag("A Hub id or folder; with --base-url, the server's name for it.", _MODEL)
]
BaseUrl = Annotated[
    str | None, _flag("An OpenAI-compatible server, to which the rows are sent.", _MODEL)
]
Concurrency = Annotated[int | None, _flag("Calls at once (16).", _MODEL)]
PriceIn = Annotated[float | None, _flag("Dollars for a million prompt tokens.", _MODEL)]
PriceOut = Annotated[float | None, _flag("Dollars for a million completion tokens.", _MODEL)]
BatchApi = Annotated[bool, _flag("Use the server's Batch API.", _MODEL, "--batch-api")]
LabelWords = Annotated[str | None, _flag("What your own label words mean: PASS=1,FAIL=0.", _FILE)]
Rows = Annotated[str | None, _flag("The path to the list of rows in a JSON document.", _FILE)]
Column = Annotated[
    str | None, _flag("The column's name, or a path such as doc.texts[0].", _COLUMNS)
]

_FOR_SEVERAL = {
    "judge": "for the mean of several, give --judge '{name: panel, judges: [A, B]}'",
    "criterion": "run it once for each, or list several rules in one rules file",
}


def _reading(
    encoding: Annotated[
        str | None, _flag("The encoding, if it is not found rightly.", _FILE)
    ] = None,
    turns: Annotated[
        str | None, _flag("Judge the last assistant turn (default), all, or whole.", _FILE)
    ] = None,
    requests: Annotated[
        str | None, _flag("The requests, for results with only ids.", _FILE)
    ] = None,
    rows: Rows = None,
    request_column: Column = None,
    response_column: Column = None,
    context_column: Column = None,
    id_column: Column = None,
    label_column: Column = None,
    conversation_column: Annotated[
        str | None, _flag("The id that the rows of one conversation share, or none.", _COLUMNS)
    ] = None,
    label_words: LabelWords = None,
    roles: Annotated[
        str | None, _flag("Who speaks in an unknown role: customer=user,clerk=assistant.", _FILE)
    ] = None,
) -> dict[str, Any]:
    return {
        "encoding": encoding,
        "turns": turns,
        "requests": requests,
        "rows": rows,
        "columns.request": request_column,
        "columns.response": response_column,
        "columns.context": context_column,
        "columns.id": id_column,
        "columns.label": label_column,
        "columns.conversation": conversation_column,
        "label_words": label_words,
        "roles": roles,
    }


# A group of flags. A command that takes one gets all of its function's flags, as config keys.
Reading = Annotated[dict[str, Any], _reading]


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with each group among its parameters replaced by that group's own flags."""
    groups, flags = {}, list[Parameter]()
    for name, parameter in signature(command, eval_str=True).parameters.items():
        group = getattr(parameter.annotation, "__metadata__", [None])[0]
        if isfunction(group):
            groups[name] = group
        flags += signature(group).parameters.values() if name in groups else [parameter]

    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{flag: given.pop(flag) for flag in signature(group).parameters})
        command(**given)

    run.__doc__ = command.__doc__
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    run.__signature__ = Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])  # type: ignore[attr-defined]
    return run


class _PlainSwitches:
    """Help shows no type beside a flag that takes no value."""

    def get_params(self, ctx: Any) -> list[Any]:
        flags = super().get_params(ctx)  # type: ignore[misc]
        for flag in flags:
            if getattr(flag, "is_flag", False):
                flag.metavar = ""
        return flags


class Group(_PlainSwitches, TyperGroup):
    pass


class Command(_PlainSwitches, TyperCommand):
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
    out `model.` too. A flag that is None or False was not given.
    """
    given = {
        key: value
        for key, value in (flags or {}).items()
        if value is not None and value is not False
    }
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


def model_flags(
    model: str | None, base_url: str | None, config: str | None, **others: Any
) -> dict[str, Any]:
    """A config keeps its own model's name unless --model is given."""
    if not (model or base_url or config) and any(others.values()):
        raise InputError("--concurrency, --batch-api and prices need a server; give --base-url")
    return {
        f"model.{key}": value
        for key, value in {"name": model, "base_url": base_url, **others}.items()
    }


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
