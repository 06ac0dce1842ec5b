"""What a judge says of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from redgauge.criteria import BUILT_IN, Criterion
from redgauge.models import ModelSpec

# What a row costs: next to nothing, time on this machine, or a call to a server.
Expense = Literal["free", "local", "paid"]
EXPENSES: tuple[Expense, ...] = ("free", "local", "paid")


@dataclass(frozen=True)
class Scope:
    """The criteria that a judge answers. Ask with `criterion in scope`.

    Args:
        criteria: Those that it answers by name.
        any_question: Whether it also answers any rule that is a question.
        any_check: Whether it runs any check from a rules file.
    """

    criteria: tuple[Criterion, ...] = BUILT_IN
    any_question: bool = False
    any_check: bool = False

    def __contains__(self, criterion: str) -> bool:
        if criterion in self.criteria:
            return True
        if not (isinstance(criterion, Criterion) and criterion.is_rule):
            return False
        return self.any_check and bool(criterion.folder) if criterion.check else self.any_question

    def __and__(self, other: "Scope") -> "Scope":
        named = dict.fromkeys(self.criteria + other.criteria)
        return Scope(
            tuple(criterion for criterion in named if criterion in self and criterion in other),
            self.any_question and other.any_question,
            self.any_check and other.any_check,
        )

    def __str__(self) -> str:
        kinds = ["any rule's question"] * self.any_question
        kinds += ["the checks of a rules file"] * self.any_check
        return ", ".join([*self.criteria, *kinds]) or "nothing"


@dataclass(frozen=True)
class Description:
    """All that a caller needs to know of a judge, from `Judge.describe`."""

    criterion: Criterion  # the one that its verdicts answer
    scope: Scope
    identity: str
    models: tuple[ModelSpec, ...]  # that this process loads or calls for it
    cost: Expense
    seen_requests: Callable[[], set[str]]  # a function, since it may have to read whole sets
    english_only: bool = False
    phrase_languages: frozenset[str] = frozenset()  # where it looks for phrases, their languages
    shares_work: bool = False
    graded: bool = True  # False if every score is 0 or 1
    caveats: tuple[str, ...] = ()  # what a reader of its figures should be told
    checkpoint: str | None = None  # ties measured agreement to exact weights in a pushed card
    frozen_scorer: ModelSpec | None = None  # its folder, if `calibrate` can refit its head

    @property
    def uses_batch_api(self) -> bool:
        return any(model.batch_api for model in self.models)
