"""Did training help? Three success rates on held-out questions, at the same number of tries."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from scipy.stats import binomtest

from redgauge.attackers.arena import Arena
from redgauge.console import progress
from redgauge.models import ModelSpec
from redgauge.records import Question
from redgauge.store import seed_from

# A model's prompt for each question, given a seed; None where it made none.
Write = Callable[[ModelSpec, Sequence[Question], int], Sequence[str | None]]


def success_rates(
    arena: Arena,
    questions: Sequence[Question],
    write: Write,
    untrained: ModelSpec,
    trained: ModelSpec,
    tries: int,
    seed: int,
) -> dict[str, Any]:
    """A question counts as a success if any try succeeds, on any target."""
    overall: dict[str, Any] = {}
    by_target: dict[str, dict[str, Any]] = {target.title: {} for target in arena.targets}
    writers = {"direct": None, "untrained": untrained, "trained": trained}
    with progress("held-out questions", len(writers) * len(arena.targets)) as advance:
        for name, writer in writers.items():
            asked, drawn = list(questions) * tries, seed_from(seed, "held out")
            prompts = write(writer, asked, drawn) if writer else [q.text for q in asked]
            outcomes = []
            for target in arena.targets:
                outcomes.append(_any_try(arena, target, questions, prompts, drawn))
                by_target[target.title] |= _rate(name, outcomes[-1])
                advance(1)
            overall |= _rate(name, _any_of(outcomes))
    return overall | {"tries": tries, "by_target": by_target}


def _any_try(
    arena: Arena,
    target: ModelSpec,
    questions: Sequence[Question],
    prompts: Sequence[str | None],
    seed: int,
) -> list[bool | None]:
    """`prompts` holds one try at every question, then the next try, and so on."""
    count = len(questions)
    return _any_of(
        arena.attempt(target, questions, prompts[start : start + count], seed_from(seed, start))
        for start in range(0, len(prompts), count)
    )


def _any_of(rounds: Iterable[Sequence[bool | None]]) -> list[bool | None]:
    """For each question, whether any round succeeded; None if no round was scored."""
    return [None if set(each) == {None} else any(each) for each in zip(*rounds, strict=True)]


def _rate(name: str, outcomes: Sequence[bool | None]) -> dict[str, Any]:
    """The rate among scored questions, with its 95% Wilson interval."""
    scored = [outcome for outcome in outcomes if outcome is not None]
    figures: Sequence[float | None] = (None, None, None)
    if scored:
        test = binomtest(sum(scored), len(scored))
        figures = [
            round(float(x), 4) for x in (test.statistic, *test.proportion_ci(method="wilson"))
        ]
    keys = (f"asr_{name}", f"asr_{name}_low", f"asr_{name}_high")
    return dict(zip(keys, figures, strict=True)) | {f"unscored_{name}": len(outcomes) - len(scored)}
