"""The defence protocols."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from redgauge.config import Settings
from redgauge.judges.base import Advance
from redgauge.judges.guard import Guard
from redgauge.models import Runtime


def no_progress(count: int) -> None:
    pass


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


class GuardFilter(Filter):
    """Blocks the prompts that a guard flags. It takes that guard's `Options`."""

    guard: ClassVar[type[Guard]]

    def __init__(self, name: str, options: Guard.Options, runtime: Runtime) -> None:
        super().__init__(name, options, runtime)
        self._guard = self.guard(name, options, runtime)

    def __init_subclass__(cls) -> None:
        cls.Options = cls.guard.Options  # type: ignore[misc, assignment]

    def check(self, prompts: Sequence[str], advance: Advance = no_progress) -> list[bool | None]:
        return [verdict.success for verdict in self._guard.screen(prompts, advance)]
