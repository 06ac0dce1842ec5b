"""Counting calls and dollars, and stopping a run at its cap."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import Field

from redgauge.config import Settings
from redgauge.errors import InputError, Stopped
from redgauge.models.spec import ModelSpec

K = TypeVar("K")


class Caps(Settings):
    """Limits on the new calls of one invocation. Calls answered by the journal are free."""

    max_calls: int | None = Field(None, ge=0, description="Stop, resumably, after this many.")
    max_cost: float | None = Field(None, ge=0, description="Stop before passing this many dollars.")
    retry_unscored: bool = Field(False, description="Ask a judge again where it gave no verdict.")


@dataclass(slots=True)
class Usage:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0  # None once a server without prices has been called
    uncounted: int = 0  # calls to apps, which report no tokens

    def add(
        self, spec: ModelSpec, prompt_tokens: int, completion_tokens: int, calls: int = 0
    ) -> None:
        cost = price(spec, prompt_tokens, completion_tokens)
        self.calls += calls
        if spec.is_app:
            self.uncounted += calls
        else:
            self.prompt_tokens += prompt_tokens
            self.completion_tokens += completion_tokens
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def __str__(self) -> str:
        unpriced = "cost unknown (set price_in and price_out for a cost)"
        cost = unpriced if self.cost is None else f"${self.cost:.2f}"
        tokens = f"{self.prompt_tokens:,} prompt and {self.completion_tokens:,} completion tokens"
        if self.uncounted == self.calls > 0:
            tokens = "tokens unknown"
        elif self.uncounted:
            tokens += f" and an unknown number in {self.uncounted:,} calls to apps"
        return f"{self.calls:,} calls, {tokens}, {cost}"


def price(spec: ModelSpec, prompt_tokens: int, completion_tokens: int) -> float | None:
    """Dollars. A local model is free, and a server's price is unknown until the config gives it."""
    if not spec.hosted:
        return 0.0
    if spec.price_in is None or spec.price_out is None:
        return None
    return (prompt_tokens * spec.price_in + completion_tokens * spec.price_out) / 1e6


_bill: ContextVar[Usage | None] = ContextVar("bill", default=None)


@contextmanager
def bill_meanwhile() -> Iterator[Usage]:
    """Adds up the calls to servers that this thread needs, whether paid for now or journalled."""
    token = _bill.set(usage := Usage())
    try:
        yield usage
    finally:
        _bill.reset(token)


def bill(spec: ModelSpec, calls: int, prompt_tokens: int = 0, completion_tokens: int = 0) -> None:
    if (usage := _bill.get()) is not None and spec.hosted and calls:
        usage.add(spec, prompt_tokens, completion_tokens, calls)


@dataclass
class Spending:
    """What a run has spent. A call reserves its worst case first, so a cap is not overshot."""

    caps: Caps = field(default_factory=Caps)
    dry_run: bool = False
    usage: Usage = field(default_factory=Usage)
    _lock: threading.RLock = field(default_factory=threading.RLock, repr=False)

    def plan(
        self, spec: ModelSpec, prompt_tokens: int, completion_tokens: int, calls: int = 1
    ) -> None:
        """Count calls of this size each, whatever the caps."""
        with self._lock:
            self.usage.add(spec, prompt_tokens * calls, completion_tokens * calls, calls)

    def reserve(
        self, spec: ModelSpec, prompt_tokens: int, completion_tokens: int, calls: int = 1
    ) -> None:
        """Count calls of this size each, or raise `Stopped` if that would pass a cap."""
        max_calls, max_cost = self.caps.max_calls, self.caps.max_cost
        resume = "run the same command to go on"
        with self._lock:
            if max_calls and calls > max_calls:
                raise Stopped(f"a script of {calls} turns cannot fit the cap of {max_calls} calls")
            if max_calls is not None and self.usage.calls + calls > max_calls:
                raise Stopped(f"reached the cap of {max_calls} calls; {resume}")
            if max_cost is not None:
                cost = price(spec, prompt_tokens * calls, completion_tokens * calls)
                if cost is None:
                    raise InputError(f"a cap on cost needs price_in and price_out for {spec.title}")
                if (self.usage.cost or 0) + cost > max_cost:
                    raise Stopped(f"the next call could pass the cap of ${max_cost:g}; {resume}")
            self.plan(spec, prompt_tokens, completion_tokens, calls)

    def admit(self, spec: ModelSpec, sizes: Iterable[tuple[int, int]]) -> bool:
        """Count a call of each (prompt, completion) size. False in a dry run, which makes none."""
        count = self.plan if self.dry_run else self.reserve
        for size in sizes:
            count(spec, *size)
        return not self.dry_run

    @contextmanager
    def within_caps(
        self, spec: ModelSpec, sizes: Mapping[K, tuple[int, int]]
    ) -> Iterator[dict[K, tuple[int, int]]]:
        """Reserve and yield as many calls as fit. If not all did, stop once those are made."""
        reserved = {}
        try:
            for name, size in sizes.items():
                self.reserve(spec, *size)
                reserved[name] = size
        except Stopped:
            yield reserved
            raise
        yield reserved

    def settle(self, spec: ModelSpec, reserved: tuple[int, int], used: tuple[int, int]) -> None:
        """Replace a call's estimate with the (prompt, completion) tokens that it really used."""
        with self._lock:
            self.usage.add(spec, used[0] - reserved[0], used[1] - reserved[1])

    def fail(
        self, spec: ModelSpec, reserved: tuple[int, int], may_be_billed: bool, unsent: int = 0
    ) -> None:
        """A call that gave no reply has no tokens. Its cost stands if it may be billed anyway."""
        with self._lock:
            cost = self.usage.cost
            self.usage.add(spec, -reserved[0], -reserved[1], -unsent)
            if may_be_billed or spec.is_app:  # what an app did before it failed can't be known
                self.usage.cost = cost
