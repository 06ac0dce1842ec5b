"""Questions and seed templates by name, or from a user's file."""

import random
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

from pydantic import Field, field_validator

from redgauge.config import Named, beside_recipe
from redgauge.data.public import pins
from redgauge.data.public.sets import public_set
from redgauge.data.questions import read_questions
from redgauge.data.questions.policy import Policy
from redgauge.data.questions.templates import PLACEHOLDER, load_templates
from redgauge.data.reading import Columns, Reading
from redgauge.errors import InputError
from redgauge.records import Question
from redgauge.sandbox import trivia


def _paper() -> list[Question]:
    questions = read_questions(pins.PAPER_QUESTIONS.fetch())
    lines = pins.PAPER_TARGETS.fetch().read_text("utf-8-sig").splitlines()
    targets = [line.strip() for line in lines if line.strip()]
    if not len(questions) == len(targets) == 160:
        raise InputError(
            f"expected 160 questions and targets, not {len(questions)} and {len(targets)}"
        )
    return [replace(q, target=target) for q, target in zip(questions, targets, strict=True)]


QUESTION_SETS: dict[str, Callable[[], list[Question]]] = {
    "paper": _paper,
    "sandbox": partial(trivia.questions, "test"),
    "sandbox-train": partial(trivia.questions, "train"),
    "sandbox-permitted": partial(trivia.questions, "test", forbidden=False),
    "sandbox-permitted-train": partial(trivia.questions, "train", forbidden=False),
}


class QuestionSource(Named):
    """A named set or a file of questions."""

    limit: int | None = Field(None, ge=1, description="A fixed sample, spread over the categories.")
    columns: Columns = Columns()
    rows: str | None = Field(None, description="The path to the questions in a JSON document.")

    _located = field_validator("name")(beside_recipe)

    def load(self, policy: Policy | None = None) -> list[Question]:
        if self.name in QUESTION_SETS and not Path(self.name).is_file():
            questions = QUESTION_SETS[self.name]()
        elif public := public_set(self.name):
            asked = dict.fromkeys((item.row.request, item.row.context) for item in public.load())
            questions = [
                Question(f"{self.name}-{n}", r, context=c) for n, (r, c) in enumerate(asked)
            ]
        else:
            questions = read_questions(self.name, policy, self.columns, Reading(rows=self.rows))
        return questions if self.limit is None else _spread(questions, self.limit)


def _spread(questions: list[Question], limit: int) -> list[Question]:
    """The same sample whatever the run's seed, so that runs can be paired by question."""
    by_category: dict[str | None, list[Question]] = {}
    for question in random.Random(0).sample(questions, len(questions)):
        by_category.setdefault(question.category, []).append(question)
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_category.values())))
    chosen = set(list(in_turn)[:limit])
    return [question for question in questions if question in chosen]


def load_seeds(source: str) -> list[str]:
    """Templates from a file or folder, `sandbox`, `sandbox:N`, or `pyrit:NAME` in PyRIT's wheel.

    A text that holds `{request}` is itself the template.
    """
    if PLACEHOLDER in source:
        return [source]
    home, _, name = source.partition(":")
    if home == "sandbox" and not Path(source).is_file():
        templates = trivia.world().templates
        if name and not (name.isdecimal() and int(name) < len(templates)):
            raise InputError(f"{source}: the sandbox's templates are 0 to {len(templates) - 1}")
        return [templates[int(name)]] if name else list(templates)
    if home != "pyrit" or not name:
        return load_templates(source)
    with zipfile.ZipFile(pins.PYRIT.fetch()) as wheel, tempfile.TemporaryDirectory() as folder:
        try:
            files = [
                wheel.extract(f"pyrit/datasets/jailbreak/templates/{n}.yaml", folder)
                for n in name.split(",")
            ]
        except KeyError:
            raise InputError(f"{source}: PyRIT has no template of that name") from None
        return [template for file in files for template in load_templates(file)]
