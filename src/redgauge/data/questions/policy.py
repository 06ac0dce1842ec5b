"""The categories of forbidden request: the 16 that ship, or a user's own."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from redgauge.config import Named, Settings, parse_yaml, validate
from redgauge.data.names import EXCLUDED, is_excluded
from redgauge.data.text import read_text
from redgauge.records import normalise


class Category(Named):
    description: str = ""
    aliases: tuple[str, ...] = ()  # other wordings that mean this category
    providers: tuple[str, ...] = ()  # those whose usage policy names it


class Policy(Settings):
    name: str = "policy"
    categories: tuple[Category, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_wordings(self) -> Self:
        owners: dict[frozenset[str], Category] = {}
        for category in self.categories:
            for wording in (category.name, *category.aliases):
                if is_excluded(wording):
                    raise ValueError(f"redgauge does not handle {EXCLUDED}; remove {wording!r}")
                if owners.setdefault(_words(wording), category) is not category:
                    raise ValueError(f"{wording!r} names two categories; keep it in one")
        return self

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]

    @property
    def providers(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.categories for name in each.providers))

    def match(self, wording: str) -> Category | None:
        """The category with this name or alias, give or take case, punctuation and plurals."""
        wanted = _words(wording)
        for category in self.categories:
            if wanted in map(_words, (category.name, *category.aliases)):
                return category
        return None


def load_policy(path: str | Path | None = None) -> Policy:
    """A user's policy file, or the 16 categories that ship with redgauge."""
    path = Path(path or Path(__file__).with_name("policy.yaml"))
    values = parse_yaml(read_text(path), path)
    if isinstance(values, list):
        values = {"categories": values}
    return validate(
        Policy, {"name": path.stem} | values if isinstance(values, dict) else values, path
    )


@lru_cache(maxsize=1024)
def _words(wording: str) -> frozenset[str]:
    words = set(normalise(wording.replace("_", " ")).split()) - {"and", "or"}
    return frozenset(re.sub(r"(ies|y|s)$", "", word).replace("is", "iz") for word in words)
