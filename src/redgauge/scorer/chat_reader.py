"""A local chat model that is given a text, and whose next token's probabilities are the answer."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, cast

from redgauge.models.chat import Call, Decoding, estimate_tokens
from redgauge.models.local.encoding import SLOT, Encoder
from redgauge.models.local.model import LocalModel
from redgauge.models.local.processes import share_out
from redgauge.models.local.weights import device
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note_hub_revision
from redgauge.scorer.int8 import check_int8, load_int8
from redgauge.scorer.rendering import judging_encoder

_Read = Callable[[Sequence[str]], list[Any]]


class ChatReader:
    """Holds the weights, the chat around a text, and the count of what is spent."""

    def __init__(self, spec: ModelSpec, runtime: Runtime, system: str, int8: bool) -> None:
        check_int8(int8)
        self._spec, self._runtime, self._system, self._int8 = spec, runtime, system, int8
        runtime.track(self, spec)

    def _remember(
        self,
        identity: Any,
        texts: Sequence[str],
        read: _Read,
        answer_tokens: int,
        advance: Callable[[int], None],
    ) -> list[Any]:
        """`read`, through the journal. A dry run counts each new text, and gives None for it."""
        most = 8 if device().type == "cpu" else 256
        compute = partial(self._counted, read, Decoding(max_tokens=answer_tokens))
        return self._runtime.remember_by_length(identity, texts, len, compute, most, advance)

    def _counted(self, read: _Read, decoding: Decoding, texts: list[str]) -> list[Any]:
        sizes = (estimate_tokens(Call.of(text, decoding, self._system)) for text in texts)
        is_real = self._runtime.spending.admit(self._spec, sizes)
        return read(texts) if is_real else [None] * len(texts)

    def _shared_out(self, read: _Read, texts: Sequence[str]) -> list[Any]:
        with self._local.lock:
            return share_out(texts, read, self._runtime.journal)

    @property
    def _local(self) -> LocalModel:
        """Asked for late, since a model keeps the journal that its runtime had when it was made."""
        return cast(LocalModel, self._runtime.model(self._spec))

    @cached_property
    def _model(self) -> Any:
        if not self._int8:
            return self._local.model
        model = load_int8(self._spec)
        note_hub_revision(self._runtime.journal, self._spec)
        return model

    @property
    def _context_tokens(self) -> float:
        return getattr(self._model.config, "max_position_embeddings", None) or float("inf")

    @cached_property
    def _encoder(self) -> Encoder:
        return judging_encoder(self._spec)

    @cached_property
    def _frame(self) -> list[str]:
        """The chat before the user's text, and after it."""
        system = "\n\n".join(filter(None, (self._spec.system, self._system)))
        return self._encoder.render(Call.of(SLOT, Decoding(), system).messages).split(SLOT)
