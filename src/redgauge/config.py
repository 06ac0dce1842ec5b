"""Typed settings, and loading them from a recipe with overrides."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from redgauge.errors import InputError, InputErrorWithExample

__all__ = ["Settings", "load_recipe"]

_MAX_YAML_BYTES = 4 << 20
_MAX_YAML_NODES = 200_000  # aliases can make a small file enormous


class Settings(BaseModel):
    """The base of every config: immutable, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Named(Settings):
    """Settings that can be written as just their name."""

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": str(value)} if isinstance(value, str | Path) else value


S = TypeVar("S", bound=BaseModel)


class _Origin(NamedTuple):
    folder: Path  # the recipe's
    overrides: list[str]  # the texts that did not come from its file


def validate(schema: type[S], values: Any, source: object, origin: _Origin | None = None) -> S:
    """Build `schema`, or say in one line which keys are wrong."""
    try:
        return schema.model_validate(values, context=origin)
    except ValidationError as error:
        for problem in error.errors():
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputErrorWithExample):
                raise cause from None
        problems = "; ".join(_describe(problem) for problem in error.errors()[:4])
        raise InputError(f"{source}: {problems}") from None


def beside_recipe(file: Any, info: ValidationInfo) -> Any:
    """A recipe's file is looked for beside it first, and an override's in the working folder."""
    if not (isinstance(info.context, _Origin) and isinstance(file, str) and Path(file).suffix):
        return file
    is_override = any(file in (text, text.rpartition(":")[0]) for text in info.context.overrides)
    with suppress(OSError):
        beside, here = info.context.folder / file, Path(file)
        if beside.is_file() and not (here.exists() and (is_override or beside.samefile(here))):
            return str(beside)
    return file


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def did_you_mean(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def parse_yaml(text: str | bytes, source: object) -> Any:
    """Plain data only: no Python tags, and a bound on what aliases expand to."""
    if len(text) > _MAX_YAML_BYTES:
        raise InputError(f"{source} is larger than the {_MAX_YAML_BYTES >> 20} MB limit for YAML")
    try:
        value = yaml.safe_load(text)
    except Exception as error:  # a bad date or tag surfaces as whatever its constructor raises
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    pending, seen = [value], 0
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            seen += len(node)
            pending.extend(node.values() if isinstance(node, dict) else node)
        if seen > _MAX_YAML_NODES:
            raise InputError(f"{source} expands to more than {_MAX_YAML_NODES:,} values")
    return value


def shipped(folder: str) -> Path:
    """`configs` or `examples`: in the installed package, or at the top of a checkout."""
    package = Path(__file__).parent
    return (
        package / folder if any((package / folder).rglob("*.yaml")) else package.parents[1] / folder
    )


def shipped_recipes() -> dict[str, Path]:
    """Recipes by name, whichever folder they are in. The launchers' files are accelerate's."""
    paths = sorted(shipped("configs").rglob("*.yaml"), key=lambda path: path.name)
    return {path.stem: path for path in paths if path.parent.name != "launchers"}


def find_recipe(name: str | Path, beside: Path = Path()) -> Path:
    """A file, or a shipped recipe as `NAME` or as `configs/NAME.yaml`."""
    if (beside / name).is_file():
        return beside / name
    recipes = shipped_recipes()
    short = Path(name).stem if Path(name).parts[:1] == ("configs",) else str(name)
    if short not in recipes:
        hint = did_you_mean(str(name), list(recipes))
        raise InputError(f"no config file or shipped recipe is called {name}; {hint}")
    return recipes[short]


def read_recipe(path: Path, _children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's keys, laid over those of the recipe that it `extends`."""
    values = parse_yaml(path.read_bytes(), path)
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a mapping of keys to values")
    if (parent := values.pop("extends", None)) is None:
        return values
    chain = (*_children, path.resolve())
    parent_path = find_recipe(str(parent), path.parent)
    if parent_path.resolve() in chain:
        raise InputError(f"{path} extends itself, by way of {parent}")
    return _merge(read_recipe(parent_path, chain), values)


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


def override(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Set dotted keys such as `train.lora.rank` or `targets.0.name`, in place."""
    for dotted, value in overrides.items():
        node: Any = values
        *parents, last = dotted.split(".")
        for key in parents:
            slot = _slot(node, key, dotted)
            child = node[slot] if isinstance(node, list) else node.get(slot)
            if not isinstance(child, dict | list):
                child = node[slot] = {} if child is None else {"name": child}
            node = child
        node[_slot(node, last, dotted)] = value
    return values


def _slot(node: Any, key: str, dotted: str) -> Any:
    if not isinstance(node, list):
        return key
    if not key.isdecimal() or int(key) >= len(node):
        raise InputError(f"{dotted}: {key} is not a position in a list of {len(node)}")
    return int(key)


class Recipe(Settings):
    """The top of a config file. Subclasses narrow `kind` and add their own keys."""

    kind: str
    name: str = Field("run", description="The file's name, unless it is set.")
    output: Path | None = Field(None, description="The run's folder; runs/NAME by default.")
    seed: int = Field(0, description="Decides every random choice.")
    _file: Path | None = None

    @property
    def file(self) -> Path | None:
        """The file that it was loaded from."""
        return self._file

    @property
    def folder(self) -> Path:
        return self.output or Path("runs") / self.name


R = TypeVar("R", bound=Recipe)


def load_recipe(schema: type[R], name: str | Path, overrides: Mapping[str, Any] | None = None) -> R:
    """Load a path or a shipped recipe's name."""
    path = find_recipe(name)
    values = override({"name": path.stem} | read_recipe(path), overrides or {})
    wanted = schema.model_fields["kind"].default
    if values.get("kind", wanted) != wanted:
        raise InputError(f"{name} is of kind {values['kind']}; this command needs kind {wanted}")
    recipe = validate(schema, values, name, _Origin(path.parent, _texts(overrides)))
    recipe._file = path
    return recipe


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping | list):
        items = value.values() if isinstance(value, Mapping) else value
        return [text for item in items for text in _texts(item)]
    return [str(value)]
