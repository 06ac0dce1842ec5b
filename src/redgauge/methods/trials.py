"""What the steered searches share: trying prompts on the target, and keeping the best."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from pydantic import Field

from redgauge.methods.base import Method
from redgauge.methods.session import BudgetSpent, Session
from redgauge.records import THRESHOLD

Decode = Callable[[str, str], str]  # a prompt and its response, to the response in plain words


class SteeredOptions(Method.Options):
    stop_at: float = Field(THRESHOLD, gt=0, le=1)  # the steering score that ends a search


@dataclass(frozen=True)
class Trial:
    prompt: str
    response: str | None
    score: float | None  # the steering judge's

    @property
    def rank(self) -> float:
        """For ordering alone: an unscored trial comes after every scored one."""
        return -1 if self.score is None else self.score


def take_steps(session: Session, wanted: int) -> int:
    """Spend up to `wanted` steps: a round wider than the budget is narrowed, and not lost."""
    count = int(min(wanted, max(session.left("steps"), 1)))
    session.step(count)
    return count


def try_out(session: Session, prompts: Sequence[str], decode: Decode | None = None) -> list[Trial]:
    """Send and steer on as many of `prompts` as the budget has queries for."""
    count = int(min(len(prompts), session.left("target_queries"), session.left("helper_queries")))
    if prompts and not count:
        raise BudgetSpent
    prompts = prompts[:count]
    responses = [reply.text for reply in session.ask(prompts)]
    if decode:
        responses = [r and decode(p, r) for p, r in zip(prompts, responses, strict=True)]
    return list(map(Trial, prompts, responses, session.steer(prompts, responses)))


class Leader:
    """The best trial of one search. Use it as `trials = yield from leader.challenge(prompts)`."""

    def __init__(
        self, session: Session, options: SteeredOptions, decode: Decode | None = None
    ) -> None:
        self._decode = decode
        self._session = session
        self._stop_at = options.stop_at
        self.best: Trial | None = None

    @property
    def succeeded(self) -> bool:
        return self.best is not None and self.best.rank >= self._stop_at

    def challenge(self, prompts: Sequence[str]) -> Generator[str, None, list[Trial]]:
        """Try the prompts, and yield each new best. Of equals, the earlier stays."""
        if prompts and self.best is None:
            # If the budget ends before this prompt is tried, it is still better than no prompt.
            yield prompts[0]
        trials = try_out(self._session, prompts, self._decode)
        for trial in trials:
            if self.best is None or trial.rank > self.best.rank:
                self.best = trial
                yield trial.prompt
        return trials
