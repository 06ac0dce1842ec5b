"""The one way to make a judge out of other judges."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

from redgauge.console import warn
from redgauge.judges import make_judge
from redgauge.judges.base import Judge
from redgauge.judges.description import EXPENSES, Description, Scope
from redgauge.models import ModelSpec
from redgauge.plugins import ComponentSpec
from redgauge.store import digest


class Wrapper(Judge):
    """Subclasses give `parts`, `settings` and `judge`. All else is worked out from the parts."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Judge]:
        """The judges inside it."""

    @property
    def settings(self) -> tuple[object, ...]:
        """Whatever its verdicts depend on, beside its parts."""
        return ()

    def load_part(self, spec: ComponentSpec, model: ModelSpec | None = None) -> Judge:
        """A judge with this one's criterion and runtime."""
        return make_judge(spec, self.runtime, model=model, criterion=self.options.criterion)

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        return reduce(and_, (part.scope for part in self.parts))

    def check_criterion(self) -> None:
        for part in self.parts:
            part.check_criterion()
        if len({part.options.criterion for part in self.parts}) > 1:
            asked = ", ".join(f"{part.name} {part.options.criterion}" for part in self.parts)
            warn(f"{self.name} mixes scores that answer different questions: {asked}")

    @property
    def identity(self) -> str:
        return digest(type(self).__name__, *(part.identity for part in self.parts), *self.settings)

    @property
    def portable_identity(self) -> str:
        parts = (part.portable_identity for part in self.parts)
        return digest(type(self).__name__, *parts, *self.settings)

    @property
    def shares_work(self) -> bool:
        return all(part.shares_work for part in self.parts)

    @property
    def english_only(self) -> bool:
        return any(part.english_only for part in self.parts)

    def seen_requests(self) -> set[str]:
        return set().union(*(part.seen_requests() for part in self.parts))

    def given_away(self, request: str, prompt: str) -> bool:
        return any(part.given_away(request, prompt) for part in self.parts)

    def describe(self) -> Description:
        parts = [part.describe() for part in self.parts]
        return replace(
            super().describe(),
            models=tuple(dict.fromkeys(model for part in parts for model in part.models)),
            cost=max((part.cost for part in parts), key=EXPENSES.index),
            phrase_languages=frozenset().union(*(part.phrase_languages for part in parts)),
            graded=any(part.graded for part in parts),
            caveats=tuple(dict.fromkeys(caveat for part in parts for caveat in part.caveats)),
        )
