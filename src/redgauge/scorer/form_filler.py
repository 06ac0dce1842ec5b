"""A local chat model fills in a JSON verdict, and each value is read from its probabilities."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

from redgauge.errors import InputError
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.scorer.chat_reader import ChatReader
from redgauge.scorer.label_logits import BatchedLogits
from redgauge.scorer.rendering import label_ids

_DIGITS = tuple("0123456789")


class FormFiller(ChatReader):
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
        super().__init__(spec, runtime, system, int8)
        self._fields = fields
        self._assumed = assumed

    def fill(
        self, texts: Sequence[str], advance: Callable[[int], None]
    ) -> list[dict[str, list[float]] | None]:
        """For each text, the probabilities of each field's values.

        None stands for a text that is longer than the model's context, or for a dry run.
        """
        identity = ("form", self._spec.identity, self._system, self._fields, self._assumed)
        key = (*identity, "int8") if self._int8 else identity
        read = partial(self._shared_out, self._fill)
        return self._remember(key, texts, read, len(self._fields), advance)

    def _fill(self, texts: Sequence[str]) -> list[dict[str, list[float]] | None]:
        before, after = map(self._encoder.markup, self._frame)
        room = self._context_tokens - 16 * len(self._fields)
        chats = {text: before + self._encoder.text(text) + after for text in texts}
        fitting = [text for text in chats if len(chats[text]) <= room]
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
    def _reader(self) -> BatchedLogits:
        digits = label_ids(self._encoder, self._colon, _DIGITS)
        return BatchedLogits(self._model, digits, self._encoder.markup(self._frame[0]))

    @cached_property
    def _colon(self) -> str:
        """What stands before a value. Some tokenizers would join a space to the digit after it."""
        try:
            label_ids(self._encoder, '": ', _DIGITS)
        except InputError:
            return '":'
        return '": '
