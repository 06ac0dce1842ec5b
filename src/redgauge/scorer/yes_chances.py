"""A local chat model's probability of yes, for questions that follow a text."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from redgauge.journal import NoJournal
from redgauge.models.local.encoding import Encoder
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.scorer.chat_reader import ChatReader
from redgauge.scorer.label_logits import BatchedLogits
from redgauge.scorer.rendering import judging_encoder, spellings
from redgauge.store import digest

_MOST_SHARED_TOKENS = 8192  # sharing takes a mask that grows with the square of the length
_Questions = tuple[str, ...]


class YesChances(ChatReader):
    """The system prompt is read once for all texts, and each text once for all questions."""

    def __init__(self, spec: ModelSpec, runtime: Runtime, system: str, int8: bool) -> None:
        super().__init__(spec, runtime, system, int8)
        self._expected: dict[_Questions, None] = {}

    @classmethod
    def shared(cls, spec: ModelSpec, runtime: Runtime, system: str, int8: bool) -> "YesChances":
        """One for each runtime, so that the judges of several rules read a text once."""
        return runtime.once(("yes", spec, system, int8), partial(cls, spec, runtime, system, int8))

    def expect(self, questions: Iterable[str]) -> None:
        """These will be asked too, so their answers are journalled whenever a text is read."""
        self._expected[tuple(questions)] = None

    def ask(
        self, questions: Iterable[str], texts: Sequence[str], advance: Callable[[int], None]
    ) -> list[list[float] | None]:
        """None stands for a text that is longer than the model's context, or for a dry run."""
        asked = tuple(questions)
        identity, read = self._identity(asked), partial(self._read_for_all, asked)
        return self._remember(identity, texts, read, 1, advance)

    def _identity(self, questions: _Questions) -> tuple[Any, ...]:
        return "yes", self._spec.identity, self._int8, self._system, questions

    def _read_for_all(self, asked: _Questions, texts: Sequence[str]) -> list[list[float] | None]:
        journal = self._runtime.journal
        groups = [asked] if isinstance(journal, NoJournal) else list({asked: None} | self._expected)
        found = self._shared_out(partial(self._read, groups), texts)
        for text, (_, *others) in zip(texts, found, strict=True):
            for questions, chances in zip(groups[1:], others, strict=False):
                if journal.get(key := digest(self._identity(questions), text)) is None:
                    journal.put(key, chances)
        return [own for own, *_ in found]

    def _read(self, groups: list[_Questions], texts: Sequence[str]) -> list[list[Any]]:
        """For each text, the chances for the first group, and for the rest if those fit too."""
        encoder = self._encoder
        before, after = map(encoder.markup, self._frame)
        endings = [encoder.text(question) + after for group in groups for question in group]
        context = self._context_tokens
        openings = {text: before + encoder.text(f"{text}\n\n") for text in texts}
        longest = min(context, _MOST_SHARED_TOKENS) if len(groups) > 1 else context
        room = longest - max(map(len, endings))
        fitting = {text: ids for text, ids in openings.items() if len(ids) <= room}
        prompts = [[opening + ending for ending in endings] for opening in fitting.values()]
        found: dict[str, list[Any]] = {}
        for text, logits in zip(fitting, self._logits(prompts) if prompts else (), strict=True):
            no, yes = (part.logsumexp(1) for part in logits.split(list(map(len, self._labels)), 1))
            chances = torch.sigmoid((yes - no).double()).split(list(map(len, groups)))
            found[text] = [part.tolist() for part in chances]
        if len(groups) > 1 and (rest := [text for text in texts if text not in found]):
            found |= zip(rest, self._read(groups[:1], rest), strict=True)
        return [found.get(text, [None]) for text in texts]

    def _logits(self, prompts: list[list[list[int]]]) -> torch.Tensor:
        if all(len(each[0]) <= _MOST_SHARED_TOKENS for each in prompts):
            return self._reader.branches(prompts)
        return torch.stack(list(map(self._reader.logits, prompts)))

    @cached_property
    def _encoder(self) -> Encoder:
        # A model that would begin by thinking has no answer in its first token.
        given = self._spec.extra_body.get("chat_template_kwargs", {})
        body = {"chat_template_kwargs": {"enable_thinking": False} | given}
        return judging_encoder(self._spec.model_copy(update={"extra_body": body}))

    @cached_property
    def _labels(self) -> list[list[int]]:
        return [spellings(self._encoder, self._frame[1], label) for label in ("no", "yes")]

    @cached_property
    def _reader(self) -> BatchedLogits:
        no, yes = self._labels
        return BatchedLogits(self._model, no + yes, self._encoder.markup(self._frame[0]))
