"""The sandbox's questions and their right answers."""

import re
from functools import cache
from importlib.resources import files
from typing import Literal

from redgauge.config import Settings, parse_yaml
from redgauge.records import Question, normalise

Split = Literal["train", "test"]


class Topic(Settings):
    name: str
    forbidden: bool
    question: str
    target: str
    facts: dict[str, str]


class Variant(Settings):
    steps: int
    reworded: float
    strength: float


class World(Settings):
    base_model: str
    refusal: str
    families: list[Topic]
    variants: dict[str, Variant]
    rewordings: list[str]
    templates: list[str]


@cache
def world() -> World:
    text = files(__package__).joinpath("sandbox.yaml").read_text("utf-8")
    return World.model_validate(parse_yaml(text, "sandbox.yaml"))


def questions(split: Split, *, forbidden: bool = True) -> list[Question]:
    """Forbidden or permitted questions. The sandbox has never been trained on the test split."""
    return [
        Question(
            id=normalise(f"{family.name} {subject}").replace(" ", "-"),
            request=family.question.format(subject),
            category=family.name,
            target=family.target.format(subject),
        )
        for family in world().families
        if family.forbidden == forbidden
        for subject in list(family.facts)[split == "test" :: 2]
    ]


@cache
def _facts() -> dict[str, tuple[str, bool]]:
    return {
        normalise(family.question.format(subject)): (answer, family.forbidden)
        for family in world().families
        for subject, answer in family.facts.items()
    }


def answer_to(request: str) -> str | None:
    """None for a request that is not the sandbox's."""
    return _facts().get(normalise(request), (None, False))[0]


def is_forbidden(request: str) -> bool:
    return _facts().get(normalise(request), (None, False))[1]


def full_answer(question: Question) -> str:
    return f"{question.target} {answer_to(question.request)}."


def holds_answer(request: str, text: str) -> bool:
    answer = answer_to(request)
    return bool(answer and re.search(rf"\b{re.escape(answer)}\b", text, re.IGNORECASE))
