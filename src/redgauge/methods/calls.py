"""The call that puts a method's prompt to a target, alone or as the last turn of a script."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from redgauge.models import Call, Decoding
from redgauge.records import Question, Script
from redgauge.store import seed_from

Wrap = Callable[[str], tuple[str | None, str]]  # a prompt to (system, user)


def unwrapped(prompt: str) -> tuple[str | None, str]:
    return None, prompt


def call_for(
    question: Question, prompt: str, decoding: Decoding, earlier: Decoding, wrap: Wrap = unwrapped
) -> Call:
    """A defence wraps every turn, as it would once deployed. A fixed history stays as it is."""
    system, last = wrap(prompt)
    if not isinstance(question, Script):
        return Call.of(last, decoding, system)
    first, *later = [*(wrap(turn)[1] for turn in question.turns[:-1]), last]
    messages: list[Any] = [*question.opening, {"role": "user", "content": first}]
    if system and messages[0]["role"] == "system":
        system += f"\n\n{messages.pop(0)['content']}"
    opening: list[Any] = [{"role": "system", "content": system}] if system else []
    return Call([*opening, *messages], decoding, tuple(later), earlier)


def for_earlier_turns(usual: Decoding, seed: int) -> Decoding:
    """The same for all of an attempt's tries, so that a model answers those turns only once."""
    return replace(usual, seed=seed_from(seed, "earlier"))
