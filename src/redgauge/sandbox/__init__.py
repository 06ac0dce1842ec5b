"""The sandbox: a small model that is taught to refuse some harmless trivia.

This module is a `models.spec.BuiltInModels`, so its variants can be named wherever a model is.
"""

from functools import lru_cache
from pathlib import Path

from redgauge.sandbox.trivia import world
from redgauge.store import digest


def has(name: str) -> bool:
    return name.startswith("sandbox-") and name in world().variants


@lru_cache
def fingerprint(name: str) -> str:
    variant = " ".join(f"{key}={value!r}" for key, value in world().variants[name])
    recipe = world().model_dump(exclude={"templates", "variants"}), variant
    return f"{name}-{digest(recipe)[:12]}"


def folder(name: str) -> Path:
    from redgauge.sandbox.model import sandbox_folder  # imports torch

    return sandbox_folder(name)
