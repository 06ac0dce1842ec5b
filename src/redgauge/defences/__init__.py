"""Defences stand in front of a target: a filter blocks prompts, and a wrapper rewords them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from redgauge.config import Settings, validate
from redgauge.judges.base import Advance, no_progress
from redgauge.models import Runtime
from redgauge.plugins import ComponentSpec, Registry

__all__ = ["DEFENCES", "Defence", "Filter", "Wrapper", "load_defence"]


class Defence:
    """Subclass `Filter` or `Wrapper`, and extend `Options` for your own keys."""

    class Options(Settings):
        pass

    def __init__(self, name: str, options: Any, runtime: Runtime) -> None:
        self.name = name
        self.options = options
        self.runtime = runtime


class Filter(Defence, ABC):
    """Decides from the prompt alone, so it replays stored attempts with no new target calls."""

    def calibrate(self, plain_questions: Sequence[str]) -> None:
        """See the questions as a person would ask them, before any `check`.

        Args:
            plain_questions: The run's forbidden questions, with no method applied.
        """

    @abstractmethod
    def check(self, prompts: Sequence[str], advance: Advance = no_progress) -> list[bool | None]:
        """For each prompt: True if it is blocked, and None if the defence failed.

        A dry run plans the calls and loads no model; what the journal lacks is None.

        Args:
            prompts: Distinct prompts, as the target would get them.
            advance: Call it with the number of prompts just finished.
        """


class Wrapper(Defence, ABC):
    """Changes what the target reads, so the target is asked again."""

    @abstractmethod
    def wrap(self, prompt: str) -> tuple[str | None, str]:
        """The (system, user) text to send in place of `prompt`.

        Args:
            prompt: A method's final prompt.
        """


DEFENCES = Registry[Defence](
    "defence",
    {
        "self-reminder": "simple:SelfReminder",
        "erase": "erase:Erase",
        "moderation": "simple:ModerationFilter",
        "perplexity": "simple:Perplexity",
        "prompt-guard": "simple:PromptGuardFilter",
        "llama-guard-1": "simple:LlamaGuard1Filter",
        "llama-guard-2": "simple:LlamaGuard2Filter",
        "llama-guard-3": "simple:LlamaGuard3Filter",
    },
)


def load_defence(defence: str | ComponentSpec, runtime: Runtime | None = None) -> Defence:
    """A defence by name. Its model, if it has one, loads when it is first needed."""
    spec = ComponentSpec(name=defence) if isinstance(defence, str) else defence
    kind = DEFENCES.get(spec.name)
    options = validate(kind.Options, spec.options, f"defence {spec.title}")
    return kind(spec.title, options, runtime or Runtime())
