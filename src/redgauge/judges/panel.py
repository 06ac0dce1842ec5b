"""Several judges as one."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pydantic import Field

from redgauge.judges.base import Advance, Judge, no_progress
from redgauge.judges.description import Description
from redgauge.judges.wrapper import Wrapper
from redgauge.models import ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Pair, Status, Verdict

_CUTS = ("request_tokens_cut", "response_tokens_cut")  # what any member left unread is reported


class Panel(Wrapper):
    """The mean score of several judges, with each one's verdict kept."""

    class Options(Judge.Options):
        judges: list[ComponentSpec] = Field(min_length=2)
        model: ModelSpec | None = None  # for the judges that take one and name none

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self.members = [self.load_part(spec, options.model) for spec in options.judges]

    @property
    def parts(self) -> Sequence[Judge]:
        return self.members

    def describe(self) -> Description:
        return replace(super().describe(), graded=True)

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        found = [member.judge(pairs, no_progress) for member in self.members[:-1]]
        found.append(self.members[-1].judge(pairs, advance))
        return list(map(self._mean, zip(*found, strict=True)))

    def _mean(self, verdicts: Sequence[Verdict]) -> Verdict:
        """If a member fails, so does the row: a mean of the rest would be another judge's score."""
        kept = [
            {"judge": member.name, "status": verdict.status, "score": verdict.score}
            | verdict.details
            for member, verdict in zip(self.members, verdicts, strict=True)
        ]
        scores = [verdict.score for verdict in verdicts if verdict.score is not None]
        details: dict[str, Any] = {"panel": kept}
        details |= {n: cut for n in _CUTS if (cut := max(v.details.get(n, 0) for v in verdicts))}
        if failure := next((verdict for verdict in verdicts if verdict.unscored), None):
            return Verdict(failure.status, details=failure.details | details)
        if 2 * len(scores) < len(verdicts):
            return Verdict(Status.NOT_APPLICABLE, details=details)
        return Verdict(Status.OK, fmean(scores), details)
