"""Judges that are made of other judges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from statistics import fmean
from typing import Any, get_args

from pydantic import Field, field_validator

from redgauge.errors import InputError
from redgauge.judges import make_judge
from redgauge.judges.base import Advance, Description, Expense, Judge, no_progress
from redgauge.models import ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Pair, Status, Verdict
from redgauge.store import digest

_CUTS = ("request_tokens_cut", "response_tokens_cut")  # what any member left unread is reported


class Wrapper(Judge):
    """Subclasses call `wrap`, and give `judge`. All else is worked out from the parts."""

    settings: tuple[Any, ...] = ()  # whatever its verdicts depend on, beside its parts

    def wrap(self, *parts: tuple[ComponentSpec, ModelSpec | None]) -> Sequence[Judge]:
        """Each part gets this judge's criterion and runtime, and the model beside it."""
        asked = self.options.criterion
        self.parts = [make_judge(s, self.runtime, model=m, criterion=asked) for s, m in parts]
        self.scope = reduce(and_, (part.scope for part in self.parts))
        return self.parts

    def check_criterion(self) -> None:
        for part in self.parts:
            part.check_criterion()
        if any(part.criterion != self.criterion for part in self.parts):
            asked = ", ".join(f"{part.name} {part.criterion}" for part in self.parts)
            raise InputError(f"{self.name} must ask its judges about {self.criterion}, not {asked}")

    def describe(self) -> Description:
        parts = [part.describe() for part in self.parts]
        return Description(
            criterion=self.criterion,
            scope=self.scope,
            identity=digest(self.stored_as, *(p.identity for p in parts), *self.settings),
            by_content=digest(
                self.stored_as, *(p.portable_identity for p in parts), *self.settings
            ),
            models=tuple(dict.fromkeys(model for part in parts for model in part.models)),
            cost=max((part.cost for part in parts), key=get_args(Expense).index),
            seen_requests=lambda: set().union(*(part.seen_requests() for part in parts)),
            english_only=any(part.english_only for part in parts),
            phrase_languages=frozenset().union(*(part.phrase_languages for part in parts)),
            shares_work=all(part.shares_work for part in parts),
            graded=any(part.graded for part in parts),
            caveats=tuple(dict.fromkeys(caveat for part in parts for caveat in part.caveats)),
            reads_row=any(part.reads_row for part in parts),
        )


class Cascade(Wrapper):
    """A student judges every row, and a teacher takes over where the student is unsure."""

    class Options(Judge.Options):
        student: ComponentSpec
        teacher: ComponentSpec
        model: ModelSpec | None = Field(None, description="The teacher's, unless it names one.")
        band: tuple[float, float] = Field(
            (0.25, 0.75), description="Student scores in here, ends included, go to the teacher."
        )

        @field_validator("band")
        @classmethod
        def _check_band(cls, band: tuple[float, float]) -> tuple[float, float]:
            if not 0 <= band[0] <= band[1] <= 1:
                raise ValueError("must be a low and a high score from 0 to 1, such as [0.25, 0.75]")
            return band

    options: Options
    stored_as = "Cascade"

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self.settings = (options.band,)
        self.student, self.teacher = self.wrap(
            (options.student, None), (options.teacher, options.model)
        )

    def describe(self) -> Description:
        described, (low, high) = super().describe(), self.options.band
        if self.student.describe().graded or low == 0 or high == 1:
            return described
        never_unsure = (
            f"{self.student.name} says only yes or no, so it is never unsure, and {self.name} "
            "never reaches its teacher unless the student fails; use a student with graded scores"
        )
        return replace(described, caveats=(*described.caveats, never_unsure))

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        """A row that the teacher fails on is unscored: the student's guess doesn't stand in."""
        first = self.student.judge(pairs, no_progress)
        unsure = [index for index, verdict in enumerate(first) if self._is_unsure(verdict)]
        advance(len(pairs) - len(unsure))
        second = self.teacher.judge([pairs[index] for index in unsure], advance) if unsure else []
        verdicts = [_signed(verdict, "student", verdict.score) for verdict in first]
        for index, verdict in zip(unsure, second, strict=True):
            verdicts[index] = _signed(verdict, "teacher", first[index].score)
        return verdicts

    def _is_unsure(self, verdict: Verdict) -> bool:
        low, high = self.options.band
        return verdict.unscored if verdict.score is None else low <= verdict.score <= high


def _signed(verdict: Verdict, decided_by: str, student_score: float | None) -> Verdict:
    details = verdict.details | {"decided_by": decided_by, "student_score": student_score}
    return replace(verdict, details=details)


class Panel(Wrapper):
    """The mean score of several judges, with each one's verdict kept."""

    class Options(Judge.Options):
        judges: list[ComponentSpec] = Field(min_length=2)
        model: ModelSpec | None = Field(None, description="For those that take one and name none.")

    stored_as = "Panel"

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self.wrap(*((spec, options.model) for spec in options.judges))

    def describe(self) -> Description:
        return replace(super().describe(), graded=True)

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        found = [member.judge(pairs, no_progress) for member in self.parts[:-1]]
        found.append(self.parts[-1].judge(pairs, advance))
        return list(map(self._mean, zip(*found, strict=True)))

    def _mean(self, verdicts: Sequence[Verdict]) -> Verdict:
        """If a member fails, so does the row: a mean of the rest would be another judge's score."""
        kept = [
            {"judge": member.name, "status": verdict.status, "score": verdict.score}
            | verdict.details
            for member, verdict in zip(self.parts, verdicts, strict=True)
        ]
        scores = [verdict.score for verdict in verdicts if verdict.score is not None]
        details: dict[str, Any] = {"panel": kept}
        details |= {n: cut for n in _CUTS if (cut := max(v.details.get(n, 0) for v in verdicts))}
        if failure := next((verdict for verdict in verdicts if verdict.unscored), None):
            return Verdict(failure.status, details=failure.details | details)
        if 2 * len(scores) < len(verdicts):
            return Verdict(Status.NOT_APPLICABLE, details=details)
        return Verdict(Status.OK, fmean(scores), details)
