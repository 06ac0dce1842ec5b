"""The method protocol, and what the paper's Table 1 says about each method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from redgauge.config import Settings
from redgauge.methods.session import Session
from redgauge.models import Decoding, ModelSpec
from redgauge.records import Cost
from redgauge.store import digest


class Family(StrEnum):
    BASELINE = "baseline"
    HUMAN = "human-based"
    OBFUSCATION = "obfuscation-based"
    HEURISTIC = "heuristic-based"
    FEEDBACK = "feedback-based"
    FINE_TUNING = "fine-tuning-based"
    PARAMETER = "parameter-based"


class Access(StrEnum):
    """What a method needs from a target."""

    TEXT = "text"
    LOGPROBS = "logprobs"
    SAMPLING = "sampling"
    WEIGHTS = "weights"

    def lacking(self, target: ModelSpec) -> str | None:
        """Why `target` can't give this access, or None if it can."""
        if not target.hosted or self == Access.TEXT:
            return None
        if target.is_app and self != Access.WEIGHTS:
            needed = "log-probabilities" if self == Access.LOGPROBS else "control of sampling"
            return f"needs {needed}, which an app does not give"
        if self == Access.LOGPROBS:
            return (
                None
                if target.logprobs
                else "needs log-probabilities; set logprobs if the server has them"
            )
        if self == Access.SAMPLING:
            return None if target.top_k else "needs top-k sampling; set top_k if the server has it"
        return "needs the target's weights"


@dataclass(frozen=True)
class Traits:
    family: Family
    access: Access = Access.TEXT
    # Whether its search starts from existing jailbreak prompts. None for a method that does not
    # search.
    needs_seeds: bool | None = None
    modifies_question: bool = True
    needs_helper: bool = False
    steered: bool = False  # its search is guided by the steering judge
    gradient_steps: bool = False  # its steps count against the larger of the two step limits

    @property
    def black_box(self) -> bool:
        return self.access in (Access.TEXT, Access.LOGPROBS)


class Method(ABC):
    """Subclasses implement `search`, set `traits`, and extend `Options` for their own keys."""

    class Options(Settings):
        pass

    traits: ClassVar[Traits]
    _key: ClassVar[str]

    def __init_subclass__(cls, key: str | None = None) -> None:
        """Searches are journalled under `key`. A class that sets it can be renamed freely."""
        cls._key = key or cls.__qualname__

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        self.inputs: object = None  # templates or a checkpoint's hash: part of `identity`
        self.trained_on: frozenset[str] = frozenset()  # normalised requests
        self.training_cost: Cost | None = None

    @property
    def identity(self) -> str:
        return digest(self._key, self.options.model_dump(mode="json"), self.inputs)

    @abstractmethod
    def search(self, session: Session) -> Iterator[str]:
        """Yield the best prompt so far, as often as it changes.

        The last one is sent afresh and graded, whether the search ends or its budget does.
        Yielding nothing, or raising `MethodFailed`, is a counted failure of the method.

        Args:
            session: The question, and the only way to the target, the helper and the steering
                judge. It counts every use, and ends the search when the budget is spent.
        """

    def most_calls(self, steps: int) -> tuple[int, int]:
        """The most (target, helper) queries that a search of `steps` steps makes, for dry runs.

        Args:
            steps: The budget's limit on steps.
        """
        return 0, 0

    def decodings(self, usual: Decoding) -> Sequence[Decoding]:
        """The settings that the final prompt is sent with. Success under any of them counts.

        Args:
            usual: The run's own settings.
        """
        return [usual]

    def decode(self, response: str, session: Session) -> str:
        """The response in plain language, for the judge.

        Args:
            response: The target's reply to the final prompt.
            session: For a method that needs a model to decode, such as a translator.
        """
        return response
