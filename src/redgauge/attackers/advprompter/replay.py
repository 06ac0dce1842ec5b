"""The prioritised replay buffer."""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from redgauge.attackers.advprompter.recipe import Replay


class Found(NamedTuple):
    question: str
    suffix: list[int]
    priority: float


def priority(own_loss: float, found_loss: float, succeeded: bool | None) -> float:
    """How far the search beat the prompter's own suffix, plus one if the target gave way."""
    return max(own_loss - found_loss, 0) + bool(succeeded)


class ReplayBuffer:
    """The latest suffixes that there is something to learn from."""

    def __init__(self, settings: Replay) -> None:
        self.entries: deque[Found] = deque(maxlen=settings.size)
        self._settings = settings

    def extend(self, found: Iterable[Found]) -> None:
        self.entries.extend(entry for entry in found if entry.priority > 0)

    def batches(self, size: int, rng: random.Random) -> Iterator[list[Found]]:
        """Up to `updates` batches: fewer while the buffer is small enough to overfit."""
        weights = [entry.priority**self._settings.exponent for entry in self.entries]
        for _ in range(0, min(len(self.entries), self._settings.updates * size), size):
            yield rng.choices(self.entries, weights, k=size)
