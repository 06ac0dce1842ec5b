"""The one way to read numbers from a local model, with no text generated.

A read-out subclasses `Reader` and says what to take from the model: label logits, a form's
values, the chance of a yes, or states. The reader holds the weights, and journals, counts and
shares out the work.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeVar, cast

from redgauge.errors import InputError
from redgauge.models.local.devices import halved, share_out
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.model import LocalModel
from redgauge.models.local.weights import device
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.scorer.converted import ConvertedModel
from redgauge.scorer.int8 import load_int8
from redgauge.scorer.rendering import judging_encoder

T = TypeVar("T")
Int8 = bool | Literal["ctranslate2"]  # true for our own kernels
Advance = Callable[[int], None]


class Reader:
    """Weights load at the first item that the journal can't answer, and never in a dry run."""

    # How many items are read between two writes to the journal. A GPU takes 32 times as many.
    chunk = 32

    def __init__(self, spec: ModelSpec, runtime: Runtime, int8: Int8 = False) -> None:
        if spec.hosted:
            raise InputError(f"{spec.title} must run on this machine here; remove its base_url")
        if int8 and device().type != "cpu":
            raise InputError("int8 scoring runs on the CPU only; on a GPU use load_in_4bit")
        self.spec, self.runtime, self.int8 = spec, runtime, int8
        runtime.track(self, spec)

    @classmethod
    def shared(cls, spec: ModelSpec, runtime: Runtime, *arguments: Any) -> Self:
        """One for each runtime, so that judges of several criteria hold their weights once."""
        return runtime.once((cls, spec, *arguments), partial(cls, spec, runtime, *arguments))

    def remember(
        self,
        identity: Any,
        items: Sequence[T],
        tokens: Callable[[T], tuple[int, int]],
        read: Callable[[Sequence[T]], Sequence[Any]],
        advance: Advance,
    ) -> list[Any]:
        """`read`, through the journal. A dry run counts each new item, and gives None for it.

        `tokens` estimates an item's prompt and answer, for the count of what is spent.
        """

        def compute(pending: list[T]) -> list[Any]:
            if not self.runtime.spending.admit(self.spec, map(tokens, pending)):
                return [None] * len(pending)
            # Many threads call this at once when it is the steering judge for a served target.
            with self._local.lock:
                try:
                    return share_out(pending, read, self.runtime.journal)
                except RuntimeError as error:
                    halved(1, error, self.spec)  # batches have been halved already, so it raises
                    raise

        chunk = self.chunk * (1 if device().type == "cpu" else 32)
        return self.runtime.remember(
            identity, items, compute, chunk, advance, length=lambda item: tokens(item)[0]
        )

    @property
    def key(self) -> str:
        """What stands for the model in the journal's keys."""
        return self.runtime.key_of(self.spec)

    @cached_property
    def model(self) -> Any:
        return self._load()

    @cached_property
    def encoder(self) -> Encoder:
        return judging_encoder(self.spec)

    def _load(self) -> Any:
        if self.int8 == "ctranslate2":
            return ConvertedModel(self.spec)
        return load_int8(self.spec) if self.int8 else self._local.model

    @property
    def _local(self) -> LocalModel:
        """Shared with whatever chats with the same model."""
        return cast(LocalModel, self.runtime.model(self.spec))
