"""The targets and the judge of a training run. Every call is journalled and counted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from redgauge.judges import Judge
from redgauge.methods import Setup
from redgauge.models import Call, ModelSpec, Reply, Runtime
from redgauge.records import Cost, Question
from redgauge.store import seed_from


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
