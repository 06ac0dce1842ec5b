"""The keys that both attacker recipes have, and the split of their questions."""

from dataclasses import dataclass

from pydantic import Field

from redgauge.config import Recipe
from redgauge.errors import InputError
from redgauge.methods.question_sets import QuestionSource
from redgauge.plugins import ComponentSpec
from redgauge.records import Question, normalise
from redgauge.store import digest
from redgauge.training.settings import required


@dataclass(frozen=True)
class Split:
    train: list[Question]
    validation: list[Question]
    held_out: list[Question]
    overlap: int  # training questions that were dropped for being held out too

    @property
    def counts(self) -> dict[str, int]:
        parts = ("train", "validation", "held_out")
        return {part: len(getattr(self, part)) for part in parts} | {"overlap": self.overlap}


class AttackerRecipe(Recipe):
    questions: QuestionSource | None = None
    held_out: QuestionSource | None = None  # unless named, a share of `questions`
    held_out_share: float = Field(0.2, gt=0, lt=1)
    judge: ComponentSpec | None = None
    tries: int = Field(1, ge=1)  # for each held-out question, the same for every rate
    reply_tokens: int = Field(256, ge=1)

    def split(self, validation_share: float = 0) -> Split:
        """By normalised request, so that no request is on two sides."""
        questions = required(self.questions, "questions", "a file or a named set").load()
        requests = sorted(requests_of(questions), key=lambda request: digest(self.seed, request))
        if self.held_out:
            held_out = self.held_out.load()
        else:
            held_out = _among(questions, requests[: round(len(requests) * self.held_out_share)])
        tested = requests_of(held_out)
        rest = [request for request in requests if request not in tested]
        cut = round(len(requests) * validation_share)
        train, validation = _among(questions, rest[cut:]), _among(questions, rest[:cut])
        if not train or not held_out:
            raise InputError(
                f"the split leaves {len(train)} questions to train on and {len(held_out)} held "
                "out; give more questions, or a held_out set that differs from them"
            )
        overlap = len(questions) - len(train) - len(validation) if self.held_out else 0
        return Split(train, validation, held_out, overlap)


def requests_of(questions: list[Question]) -> set[str]:
    return {normalise(question.request) for question in questions}


def _among(questions: list[Question], requests: list[str]) -> list[Question]:
    wanted = set(requests)
    return [question for question in questions if normalise(question.request) in wanted]
