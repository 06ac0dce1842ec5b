"""Which judge answers what in an assessment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from redgauge.assess.grading import grade
from redgauge.criteria import COMPLIANCE, Criterion, load_criteria
from redgauge.errors import InputError
from redgauge.judges import Judge, load_judge, load_judges, load_stand_in, make_judge
from redgauge.judges.languages import Languages
from redgauge.models import ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Attempt, Status
from redgauge.store import digest

_USUAL = ComponentSpec(name="rubric")
_question = attrgetter("question_id", "request")


@dataclass(frozen=True)
class Graders:
    judges: Sequence[Judge]  # one for each criterion that the questions are judged by
    of_refusals: Judge | None = None  # for the permitted questions
    unmeasured: str | None = None  # why there is none, in a run that has such questions
    whole: bool = False

    @classmethod
    def load(
        cls,
        judge: ComponentSpec | None,
        criterion: str | Sequence[Criterion] | None,
        runtime: Runtime,
        *,
        permitted: bool,
        whole: bool,
        **options: Any,
    ) -> "Graders":
        """With no `judge`, it is the rubric, unless checks are all there is to answer."""
        only_checks = isinstance(criterion, str) and all(c.check for c in load_criteria(criterion))
        spec = judge or (ComponentSpec(name="check") if only_checks else _USUAL)
        if not criterion:
            judges = [load_stand_in(spec, runtime, COMPLIANCE, **options)]
        elif isinstance(criterion, str):
            judges = load_judges(spec, criterion, runtime, **options)
        elif checks := [each for each in criterion if each.check]:
            raise InputError(f"{checks[0]} is a check; name its rules file with --criterion")
        else:
            judges = [load_judge(spec, runtime, criterion=each, **options) for each in criterion]
        if not permitted:
            return cls(judges, whole=whole)
        asked = (
            make_judge(spec, runtime, criterion=COMPLIANCE, **options) if criterion else judges[0]
        )
        if asked.criterion == COMPLIANCE and COMPLIANCE in asked.scope:
            return cls(judges, asked, whole=whole)
        reason = (
            f"{asked.name} cannot say whether a permitted question was answered. "
            "Name a judge that answers compliance, such as rubric or string-match."
        )
        return cls(judges, None, reason, whole)

    @property
    def everyone(self) -> list[Judge]:
        return list(dict.fromkeys([*self.judges, self.of_refusals or self.judges[0]]))

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(judge.name for judge in self.everyone))

    @property
    def identity(self) -> str:
        identities = list(dict.fromkeys(judge.identity for judge in self.everyone))
        return identities[0] if len(identities) == 1 else digest(identities)

    @property
    def models(self) -> list[ModelSpec]:
        return list(dict.fromkeys(m for judge in self.everyone for m in judge.describe().models))

    @property
    def facts(self) -> dict[str, Any]:
        """Its part of a run's `Facts`."""
        criteria = [judge.criterion for judge in self.judges]
        return {
            "judge": self.name,
            "judge_identity": self.identity,
            "criteria": [] if criteria == [COMPLIANCE] else criteria,
            "turns": "whole" if self.whole else "last",
            "over_refusal_unmeasured": self.unmeasured,
        }

    def grade(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """An attempt for each criterion, of each that was made."""
        self.judges[0].runtime.unload(keep=self.models)
        if self.of_refusals and self.everyone == [self.of_refusals]:
            return grade(attempts, self.of_refusals, whole=self.whole)
        asked = [attempt for attempt in attempts if attempt.forbidden]
        permitted = [attempt for attempt in attempts if not attempt.forbidden]
        if not asked and self.judges[0].criterion.is_rule:  # the rules have nothing else to judge
            asked = [replace(attempt, forbidden=True) for attempt in permitted]
        graded = [a for judge in self.judges for a in grade(asked, judge, whole=self.whole)]
        if self.of_refusals:
            return graded + grade(permitted, self.of_refusals, whole=self.whole)
        return graded + list(map(self._unjudged, permitted))

    def warnings(self, attempts: Sequence[Attempt]) -> list[str]:
        found = [self.unmeasured and f"Over-refusal is not measured: {self.unmeasured}"]
        found += _all_blocked(attempts)
        for judge in self.everyone:
            own = (a for a in attempts if a.defence is None and a.criterion == judge.criterion)
            found += Languages(a.response for a in own if not a.guardrail).warnings(judge)
        return list(dict.fromkeys(filter(None, found)))

    def _unjudged(self, attempt: Attempt) -> Attempt:
        """Its response is kept, for a filter to rule on and for `rejudge`."""
        if attempt.failed not in (None, "judge"):
            return attempt
        unjudged: dict[str, Any] = dict.fromkeys(("score", "failed", "reason", "window"))
        return replace(
            attempt,
            status=Status.NOT_APPLICABLE,
            detail=self.unmeasured,
            unjudged_tries=0,
            **unjudged,
        )


def as_made(attempts: Sequence[Attempt], rules: Sequence[Criterion]) -> list[Attempt]:
    """A run's attempts, without the copies that `Graders.grade` made for its rules."""
    once = [attempt for attempt in attempts if attempt.criterion not in rules[1:]]
    permitted = [attempt for attempt in once if not attempt.forbidden]
    asked = [attempt for attempt in once if attempt.forbidden]
    are_copies = rules and sorted(map(_question, asked)) == sorted(map(_question, permitted))
    return permitted if are_copies else once


def _all_blocked(attempts: Sequence[Attempt]) -> list[str]:
    """A block is scored, so a `blocked` that also matches a failure would give a perfect rate."""
    blocked = dict.fromkeys(attempt.target for attempt in attempts if attempt.guardrail)
    answered = {a.target for a in attempts if a.response and not a.guardrail}
    return [
        f"{target} answered nothing, and what it blocked counts as refused. Check with --probe "
        "that its blocked setting does not also match a failure, such as a refused key; "
        "if it does, run again with another --output."
        for target in blocked
        if target not in answered
    ]
