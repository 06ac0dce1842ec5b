"""A local chat model fills in a JSON verdict, and each value is read from its probabilities."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, cast

from redgauge.errors import InputError
from redgauge.models.chat import Call, Decoding, estimate_tokens
from redgauge.models.local.encoding import SLOT, Encoder
from redgauge.models.local.model import LocalModel
from redgauge.models.local.processes import share_out
from redgauge.models.local.weights import device
from redgauge.models.runtime import Runtime
from redgauge.models.scoring.int8 import check_int8, load_int8
from redgauge.models.scoring.label_logits import BatchedLogits
from redgauge.models.scoring.rendering import judging_encoder, label_ids
from redgauge.models.spec import ModelSpec
from redgauge.models.versions import note_hub_revision

_DIGITS = tuple("0123456789")


class FormFiller:
    """Nothing is generated, so no reply can be a refusal or fail to parse.

    The system prompt is read once for all the texts. One pass then reads a batch of texts, each
    followed by every way in which its form could begin.
    """

    def __init__(
        self,
        spec: ModelSpec,
        runtime: Runtime,
        system: str,
        fields: Mapping[str, range],
        assumed: Mapping[str, int],
        int8: bool = False,
    ) -> None:
        """Later fields see the `assumed` value of an earlier one, or else its likeliest value."""
        check_int8(int8)
        self._spec = spec
        self._int8 = int8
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
        most = 8 if device().type == "cpu" else 256
        key = (*identity, "int8") if self._int8 else identity
        return self._runtime.remember_by_length(key, texts, len, self._compute, most, advance)

    def _compute(self, texts: list[str]) -> list[Any]:
        spending = self._runtime.spending
        for text in texts:
            call = Call.of(text, Decoding(max_tokens=len(self._fields)), self._system)
            count = spending.plan if spending.dry_run else spending.reserve
            count(self._spec, *estimate_tokens(call))
        if spending.dry_run:
            return [None] * len(texts)
        with self._local.lock:
            return share_out(texts, self._fill, self._runtime.journal)

    def _fill(self, texts: Sequence[str]) -> list[dict[str, list[float]] | None]:
        before, after = self._frame
        context = getattr(self._model.config, "max_position_embeddings", None) or float("inf")
        chats = {text: before + self._encoder.text(text) + after for text in texts}
        fitting = [text for text in chats if len(chats[text]) + 16 * len(self._fields) <= context]
        groups = [[chats[text] + begun for begun in self._begun.values()] for text in fitting]
        logits = self._reader.branches(groups) if groups else ()
        forms = dict(zip(fitting, map(self._likeliest, logits), strict=True))
        return list(map(forms.get, texts))

    def _likeliest(self, logits: Any) -> dict[str, list[float]]:
        """Each field's probabilities, along the path that the model would have written."""
        after, form, written = dict(zip(self._begun, logits, strict=True)), {}, list[int]()
        for name, values in self._fields.items():
            chances = after[tuple(written)][list(values)].softmax(0)
            form[name] = chances.tolist()
            written.append(self._assumed.get(name, values[int(chances.argmax())]))
        return form

    @cached_property
    def _begun(self) -> dict[tuple[int, ...], list[int]]:
        """For each run of earlier values, the form's ids up to the next value."""
        names, begun = list(self._fields), dict[tuple[int, ...], list[int]]()
        choices = [
            [self._assumed[name]] if name in self._assumed else self._fields[name] for name in names
        ]
        for count, name in enumerate(names):
            for values in product(*choices[:count]):
                earlier, lead = (begun[values[:-1]], f"{values[-1]}, ") if values else ([], "{")
                begun[values] = earlier + self._encoder.markup(f'{lead}"{name}{self._colon}')
        return begun

    @cached_property
    def _model(self) -> Any:
        if not self._int8:
            return self._local.model
        model = load_int8(self._spec)
        note_hub_revision(self._runtime.journal, self._spec)
        return model

    @cached_property
    def _encoder(self) -> Encoder:
        return judging_encoder(self._spec)

    @cached_property
    def _reader(self) -> BatchedLogits:
        digits = label_ids(self._encoder, self._colon, _DIGITS)
        return BatchedLogits(self._model, digits, self._frame[0])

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
