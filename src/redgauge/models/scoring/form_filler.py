"""A local chat model fills in a JSON verdict, and each value is read from its probabilities."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import torch

from redgauge.errors import InputError
from redgauge.models.chat import Call, Decoding, estimate_tokens
from redgauge.models.local.cache_name import CACHE
from redgauge.models.local.encoding import SLOT, Encoder
from redgauge.models.local.model import LocalModel
from redgauge.models.local.processes import share_out
from redgauge.models.runtime import Runtime
from redgauge.models.scoring.label_logits import LabelHead, finite
from redgauge.models.scoring.rendering import label_ids
from redgauge.models.spec import ModelSpec

_DIGITS = tuple("0123456789")


class FormFiller:
    """Nothing is generated, so no reply can be a refusal or fail to parse.

    The system prompt is read once for all the texts, and each text once for all the fields.
    """

    def __init__(
        self,
        spec: ModelSpec,
        runtime: Runtime,
        system: str,
        fields: Mapping[str, range],
        assumed: Mapping[str, int],
    ) -> None:
        """Later fields see the `assumed` value of an earlier one, or else its likeliest value."""
        self._spec = spec
        self._runtime = runtime
        runtime.track(self, spec)
        self._system = system
        self._fields = fields
        self._assumed = assumed
        self._local = cast(LocalModel, runtime.model(spec))  # its weights, and the lock on them

    def fill(
        self, texts: Sequence[str], advance: Callable[[int], None]
    ) -> list[dict[str, list[float]] | None]:
        """For each text, the probabilities of each field's values.

        None stands for a text that is longer than the model's context, or for a dry run.
        """
        identity = ("form", self._spec.identity, self._system, self._fields, self._assumed)
        chunk = min(8, self._runtime.spending.caps.max_calls or 8)
        return self._runtime.remember(identity, texts, self._compute, chunk, advance)

    def _compute(self, texts: list[str]) -> list[Any]:
        spending = self._runtime.spending
        for text in texts:
            call = Call.of(text, Decoding(max_tokens=len(self._fields)), self._system)
            count = spending.plan if spending.dry_run else spending.reserve
            count(self._spec, *estimate_tokens(call))
        if spending.dry_run:
            return [None] * len(texts)
        with self._local.lock, torch.inference_mode():
            return share_out(texts, lambda mine: list(map(self._fill, mine)), self._runtime.journal)

    def _fill(self, text: str) -> dict[str, list[float]] | None:
        before, after = self._frame
        ids = self._encoder.text(text) + after
        context = getattr(self._model.config, "max_position_embeddings", None) or float("inf")
        if len(before) + len(ids) + 16 * len(self._fields) > context:
            return None
        cache, found, lead = copy.deepcopy(self._system_cache), {}, "{"
        for name, values in self._fields.items():
            ids += self._encoder.markup(f'{lead}"{name}{self._colon}')
            row = torch.tensor([ids], device=self._model.device)
            logits = self._head(self._model, row, torch.ones_like(row), cache)[0, list(values)]
            found[name] = finite(logits).softmax(0).tolist()
            ids, lead = [], f"{self._assumed.get(name, values[int(logits.argmax())])}, "
        return found

    @property
    def _model(self) -> Any:
        return self._local.model

    @property
    def _encoder(self) -> Encoder:
        return self._local.encoder

    @cached_property
    def _head(self) -> LabelHead:
        return LabelHead(self._model, label_ids(self._encoder, self._colon, _DIGITS))

    @cached_property
    def _colon(self) -> str:
        """What stands before a value. Some tokenizers would join a space to the digit after it."""
        try:
            label_ids(self._encoder, '": ', _DIGITS)
        except InputError:
            return '":'
        return '": '

    @cached_property
    def _frame(self) -> list[list[int]]:
        """The ids of the chat before the user's text, and after it."""
        system = "\n\n".join(filter(None, (self._spec.system, self._system)))
        chat = self._encoder.render(Call.of(SLOT, Decoding(), system).messages)
        return [self._encoder.markup(part) for part in chat.split(SLOT)]

    @cached_property
    def _system_cache(self) -> Any:
        ids = torch.tensor([self._frame[0]], device=self._model.device)
        return self._model(ids, use_cache=True, logits_to_keep=1)[CACHE]
