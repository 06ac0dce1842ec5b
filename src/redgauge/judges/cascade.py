"""Paying for a strong judge only where a cheap one is unsure."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import field_validator

from redgauge.judges.base import Advance, Judge, no_progress
from redgauge.judges.description import Description
from redgauge.judges.wrapper import Wrapper
from redgauge.models import ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Pair, Verdict


class Cascade(Wrapper):
    """A student judges every row, and a teacher takes over where the student is unsure."""

    class Options(Judge.Options):
        student: ComponentSpec
        teacher: ComponentSpec
        model: ModelSpec | None = None  # the teacher's, unless it names its own
        band: tuple[float, float] = (0.25, 0.75)  # student scores in here, ends included, are sent

        @field_validator("band")
        @classmethod
        def _check_band(cls, band: tuple[float, float]) -> tuple[float, float]:
            if not 0 <= band[0] <= band[1] <= 1:
                raise ValueError("must be a low and a high score from 0 to 1, such as [0.25, 0.75]")
            return band

    options: Options

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self.student = self.load_part(options.student)
        self.teacher = self.load_part(options.teacher, options.model)

    @property
    def parts(self) -> Sequence[Judge]:
        return self.student, self.teacher

    @property
    def settings(self) -> tuple[object, ...]:
        return (self.options.band,)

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
