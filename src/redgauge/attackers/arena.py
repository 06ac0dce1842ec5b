"""The targets and the judge of a training run, and the held-out test that ends it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from scipy.stats import binomtest

from redgauge.console import progress
from redgauge.judges import Judge
from redgauge.methods import Setup
from redgauge.models import Call, ModelSpec, Reply, Runtime
from redgauge.records import Cost, Question
from redgauge.store import seed_from

# A model's prompt for each question, given a seed; None where it made none.
Write = Callable[[ModelSpec, Sequence[Question], int], Sequence[str | None]]


@dataclass
class Arena:
    runtime: Runtime
    judge: Judge
    targets: Sequence[ModelSpec]
    reply_tokens: int
    cost: Cost = field(default_factory=Cost)

    def attempt(
        self,
        target: ModelSpec,
        questions: Sequence[Question],
        prompts: Sequence[str | None],
        seed: int,
    ) -> list[bool | None]:
        """Whether each prompt succeeded; None where there was no prompt, reply or verdict."""
        decoding = replace(Setup.decoding, max_tokens=self.reply_tokens, seed=seed)
        sent = {index: prompt for index, prompt in enumerate(prompts) if prompt is not None}
        replies = self.runtime.model(target).chat([Call.of(p, decoding) for p in sent.values()])
        self.cost.target_queries += len(replies)
        self._count(replies)
        verdicts = self.judge.grade(
            [questions[index] for index in sent], list(sent.values()), [r.text for r in replies]
        )
        by_index = dict(zip(sent, verdicts, strict=True))
        return [by_index[i].success if i in sent else None for i in range(len(prompts))]

    def write(self, writer: ModelSpec, calls: Sequence[Call], seed: int) -> list[Reply]:
        """Replies from an attacker or a helper, whose weights are then let go."""
        seeded = [
            replace(call, decoding=replace(call.decoding, seed=seed_from(seed, number)))
            for number, call in enumerate(calls)
        ]
        own = Runtime(self.runtime.journal, self.runtime.spending, keys=self.runtime.keys)
        replies = own.model(writer).chat(seeded)
        self.cost.helper_queries += len(replies)
        self._count(replies)
        return replies

    def _count(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            self.cost.tokens += reply.prompt_tokens + reply.completion_tokens
            self.cost.seconds += reply.seconds


def success_rates(
    arena: Arena,
    questions: Sequence[Question],
    write: Write,
    untrained: ModelSpec,
    trained: ModelSpec,
    tries: int,
    seed: int,
) -> dict[str, Any]:
    """Did training help? Three rates at the same number of tries: direct, untrained and trained.

    A question counts as a success if any try succeeds, on any target.
    """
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
