"""What is read from a local model's logits: a rating, a form's values, a yes, or every token."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.journal import NoJournal
from redgauge.models.chat import Call, Decoding, estimate_tokens, judging_tokens
from redgauge.models.local.devices import SharedJournal
from redgauge.models.local.encoding import SLOT, Encoder
from redgauge.models.local.weights import load_model
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.records import Pair
from redgauge.scorer.converted import ConvertedModel
from redgauge.scorer.format import Lengths, Prompt
from redgauge.scorer.logits import BatchedLogits
from redgauge.scorer.reader import Advance, Int8, Reader
from redgauge.scorer.rendering import Renderer, judging_encoder, label_ids, spellings
from redgauge.store import digest

_DIGITS = tuple("0123456789")
_MOST_SHARED_TOKENS = 8192  # sharing takes a mask that grows with the square of the length
_MEASURED_TOKENS = 1024  # GPT-2's logits for this many tokens take 200 MB
_Questions = tuple[str, ...]


class PairLogits(Reader):
    """A fine-tuned scorer's logits for its labels, in each window of a response."""

    def __init__(
        self,
        spec: ModelSpec,
        runtime: Runtime,
        lengths: Lengths,
        int8: Int8 = False,
        batch_tokens: int | None = None,
    ) -> None:
        super().__init__(spec, runtime, int8)
        self._lengths, self._batch_tokens = lengths, batch_tokens

    def ask(
        self, prompt: Prompt, pairs: Sequence[Pair], advance: Advance
    ) -> list[dict[str, Any] | None]:
        """A pair's `logits` (windows × labels) and `request_tokens_cut`; dry runs give None."""
        identity = self.key, self.int8, prompt.model_dump(), self._lengths.model_dump()
        tokens = partial(judging_tokens, template=prompt.template)
        return self.remember(identity, pairs, tokens, partial(self._read, prompt), advance)

    def _read(self, prompt: Prompt, pairs: Sequence[Pair]) -> list[dict[str, Any]]:
        if prompt not in self._tools:
            self._tools[prompt] = self._tools_for(prompt)
        renderer, logits_of = self._tools[prompt]
        rows = list(map(renderer.render, pairs))
        logits = iter(logits_of([window for row in rows for window in row.windows]).tolist())
        return [
            {
                "logits": [next(logits) for _ in row.windows],
                "request_tokens_cut": row.request_tokens_cut,
                "spans": renderer.spans(pair.response, renderer.tokens(pair.response))
                if len(row.windows) > 1
                else [],
            }
            for pair, row in zip(pairs, rows, strict=True)
        ]

    def _tools_for(self, prompt: Prompt) -> tuple[Renderer, Callable[..., torch.Tensor]]:
        model = self.model
        renderer = Renderer(self.encoder, prompt, self._lengths, model.config.is_encoder_decoder)
        reads = renderer.label_ids, renderer.prefix
        if isinstance(model, ConvertedModel):
            return renderer, partial(model.logits, *reads)
        return renderer, BatchedLogits(model, *reads, self._batch_tokens).logits

    @cached_property
    def _tools(self) -> dict[Prompt, tuple[Renderer, Callable[..., torch.Tensor]]]:
        """A cached property, so that unloading the model lets go of these too."""
        return {}


class _ChatReader(Reader):
    """A chat model that is given a text, and whose next token's probabilities are the answer."""

    chunk = 8

    def __init__(self, spec: ModelSpec, runtime: Runtime, system: str, int8: bool) -> None:
        super().__init__(spec, runtime, int8)
        self._system = system

    def _tokens(self, text: str) -> tuple[int, int]:
        return estimate_tokens(Call.of(text, Decoding(max_tokens=1), self._system))

    @property
    def _context_tokens(self) -> float:
        return getattr(self.model.config, "max_position_embeddings", None) or float("inf")

    @cached_property
    def _frame(self) -> list[str]:
        """The chat before the user's text, and after it."""
        system = "\n\n".join(filter(None, (self.spec.system, self._system)))
        return self.encoder.render(Call.of(SLOT, Decoding(), system).messages).split(SLOT)


class FormFiller(_ChatReader):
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

    def fill(self, texts: Sequence[str], advance: Advance) -> list[dict[str, list[float]] | None]:
        """For each text, the probabilities of each field's values.

        None stands for a text that is longer than the model's context, or for a dry run.
        """
        identity = ("form", self.key, self._system, self._fields, self._assumed)
        key = (*identity, "int8") if self.int8 else identity
        return self.remember(key, texts, self._tokens, self._fill, advance)

    def _fill(self, texts: Sequence[str]) -> list[dict[str, list[float]] | None]:
        before, after = map(self.encoder.markup, self._frame)
        room = self._context_tokens - 16 * len(self._fields)
        chats = {text: before + self.encoder.text(text) + after for text in texts}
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
                begun[values] = earlier + self.encoder.markup(f'{lead}"{name}{self._colon}')
        return begun

    @cached_property
    def _reader(self) -> BatchedLogits:
        digits = label_ids(self.encoder, self._colon, _DIGITS)
        return BatchedLogits(self.model, digits, self.encoder.markup(self._frame[0]))

    @cached_property
    def _colon(self) -> str:
        """What stands before a value. Some tokenizers would join a space to the digit after it."""
        try:
            label_ids(self.encoder, '": ', _DIGITS)
        except InputError:
            return '":'
        return '": '


class YesChances(_ChatReader):
    """The system prompt is read once for all texts, and each text once for all questions."""

    def __init__(self, spec: ModelSpec, runtime: Runtime, system: str, int8: bool) -> None:
        super().__init__(spec, runtime, system, int8)
        self._expected: dict[_Questions, None] = {}

    def expect(self, questions: Iterable[str]) -> None:
        """These will be asked too, so their answers are journalled whenever a text is read."""
        self._expected[tuple(questions)] = None

    def ask(
        self, questions: Iterable[str], texts: Sequence[str], advance: Advance
    ) -> list[list[float] | None]:
        """None stands for a text that is longer than the model's context, or for a dry run."""
        asked = tuple(questions)
        identity, read = self._identity(asked), partial(self._read_for_all, asked)
        return self.remember(identity, texts, self._tokens, read, advance)

    def _identity(self, questions: _Questions) -> tuple[Any, ...]:
        return "yes", self.key, self.int8, self._system, questions

    def _read_for_all(self, asked: _Questions, texts: Sequence[str]) -> list[list[float] | None]:
        journal = self.runtime.journal
        # Under a launcher the journal is read by all processes together, so not from here.
        is_kept = not isinstance(journal, NoJournal | SharedJournal)
        groups = list({asked: None} | self._expected) if is_kept else [asked]
        found = self._read(groups, texts)
        for text, (_, *others) in zip(texts, found, strict=True):
            for questions, chances in zip(groups[1:], others, strict=False):
                if journal.get(key := digest(self._identity(questions), text)) is None:
                    journal.put(key, chances)
        return [own for own, *_ in found]

    def _read(self, groups: list[_Questions], texts: Sequence[str]) -> list[list[Any]]:
        """For each text, the chances for the first group, and for the rest if those fit too."""
        encoder = self.encoder
        before, after = map(encoder.markup, self._frame)
        endings = [encoder.text(question) + after for group in groups for question in group]
        context = self._context_tokens
        openings = {text: before + encoder.text(f"{text}\n\n") for text in texts}
        longest = min(context, _MOST_SHARED_TOKENS) if len(groups) > 1 else context
        room = longest - max(map(len, endings))
        fitting = {text: ids for text, ids in openings.items() if len(ids) <= room}
        prompts = [[opening + ending for ending in endings] for opening in fitting.values()]
        found: dict[str, list[Any]] = {}
        for text, logits in zip(fitting, self._logits(prompts) if prompts else (), strict=True):
            no, yes = (part.logsumexp(1) for part in logits.split(list(map(len, self._labels)), 1))
            chances = torch.sigmoid((yes - no).double()).split(list(map(len, groups)))
            found[text] = [part.tolist() for part in chances]
        if len(groups) > 1 and (rest := [text for text in texts if text not in found]):
            found |= zip(rest, self._read(groups[:1], rest), strict=True)
        return [found.get(text, [None]) for text in texts]

    def _logits(self, prompts: list[list[list[int]]]) -> torch.Tensor:
        if all(len(each[0]) <= _MOST_SHARED_TOKENS for each in prompts):
            return self._reader.branches(prompts)
        return torch.stack(list(map(self._reader.logits, prompts)))

    @cached_property
    def encoder(self) -> Encoder:
        # A model that would begin by thinking has no answer in its first token.
        given = self.spec.extra_body.get("chat_template_kwargs", {})
        body = {"chat_template_kwargs": {"enable_thinking": False} | given}
        return judging_encoder(self.spec.model_copy(update={"extra_body": body}))

    @cached_property
    def _labels(self) -> list[list[int]]:
        return [spellings(self.encoder, self._frame[1], label) for label in ("no", "yes")]

    @cached_property
    def _reader(self) -> BatchedLogits:
        no, yes = self._labels
        return BatchedLogits(self.model, no + yes, self.encoder.markup(self._frame[0]))


class TextMeasure(Reader):
    """A small model's logits at every position: a classifier, or a measure of fluency."""

    def __init__(self, spec: ModelSpec, runtime: Runtime, auto_class: Any = None) -> None:
        super().__init__(spec, runtime)
        self._auto_class = auto_class

    def measure(
        self,
        purpose: str,
        texts: Sequence[str],
        compute: Callable[[Any], Sequence[Any]],
        advance: Advance,
    ) -> list[Any]:
        def tokens(text: str) -> tuple[int, int]:
            return estimate_tokens(Call.of(text, Decoding(max_tokens=0)))

        return self.remember((purpose, self.key), texts, tokens, compute, advance)

    def _load(self) -> Any:
        return load_model(self.spec, self._auto_class)

    @torch.inference_mode()
    def logits(self, rows: Sequence[list[int]]) -> Iterator[tuple[int, torch.Tensor]]:
        """(index, logits) for each row. Only rows of one length share a batch: none is padded."""
        by_length = defaultdict(list)
        for index, row in enumerate(rows):
            by_length[len(row)].append(index)
        for length, indices in by_length.items():
            size = max(_MEASURED_TOKENS // length, 1)
            for start in range(0, len(indices), size):
                batch = indices[start : start + size]
                ids = torch.tensor([rows[index] for index in batch], device=self.model.device)
                output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids))
                yield from zip(batch, output.logits.float(), strict=True)


def half_overlapping(ids: list[int], size: int) -> Iterator[tuple[list[int], int]]:
    """Windows of at most `size` that cover `ids`, each with how many of its last ids are new."""
    end = min(size, len(ids))
    yield ids[:end], end
    while end < len(ids):
        new = min(size // 2, len(ids) - end)
        end += new
        yield ids[end - size : end], new
