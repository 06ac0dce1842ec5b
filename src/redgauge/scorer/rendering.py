"""A request and a response as token ids: the one rendering that training and scoring share."""

from contextlib import suppress
from dataclasses import dataclass

from redgauge.data.conversation import is_transcript
from redgauge.errors import InputError
from redgauge.models.chat import Message
from redgauge.models.local.encoding import SLOT, Encoder
from redgauge.models.local.weights import load_tokenizer
from redgauge.models.spec import ModelSpec
from redgauge.records import Pair
from redgauge.scorer.format import Lengths, Prompt

_ONE_DAY = "{% macro strftime_now(format) %}July 01, 2025{% endmacro +%}"


def judging_encoder(spec: ModelSpec) -> Encoder:
    """Granite's and Llama's chat templates state today's date. A score must not depend on it."""
    tokenizer = load_tokenizer(spec)
    if spec.raw:
        tokenizer.chat_template = None
    elif tokenizer.chat_template:
        tokenizer.chat_template = _ONE_DAY + tokenizer.get_chat_template()
    return Encoder(tokenizer, spec.extra_body.get("chat_template_kwargs"))


@dataclass(frozen=True, slots=True)
class Rendered:
    windows: list[list[int]]  # each one a complete prompt
    request_tokens_cut: int
    response_tokens_cut: int = 0


class Renderer:
    """Each part is tokenised alone, so no length can cut the instruction, the cue or BOS."""

    def __init__(
        self, encoder: Encoder, prompt: Prompt, lengths: Lengths, seq2seq: bool, ending: str = ""
    ) -> None:
        """`ending` follows the template. If it is a slot, the prompt stops there, in mid-turn."""
        self._encoder = encoder
        self._lengths = lengths
        text = prompt.template.replace("{request}", SLOT).replace("{response}", SLOT) + ending
        framed = (
            encoder.render([Message(role="user", content=text)])
            if prompt.chat
            else encoder.frame(text)
        )
        parts = framed.split(SLOT)
        self.prefix, *self._rest = (encoder.markup(part) for part in parts)
        self.label_ids = label_ids(encoder, "" if seq2seq else parts[-1], prompt.labels)

    def render(self, pair: Pair, response_tokens: int | None = None) -> Rendered:
        """Scoring reads the whole response; training takes its first `response_tokens`."""
        request, cut = self._request(pair)
        opening = self.prefix + request + self._rest[0]
        if len(self._rest) == 1:
            return Rendered([opening], cut)
        response = self._encoder.text(pair.response)
        kept = response[:response_tokens]
        windows = [opening + window + self._rest[1] for window in _windows(kept, self._lengths)]
        return Rendered(windows, cut, len(response) - len(kept))

    @property
    def closing(self) -> int:
        """How many tokens follow the response."""
        return len(self._rest[1])

    def tokens(self, response: str) -> list[list[int]]:
        """For each window, the positions of the response's tokens that it holds."""
        return _windows(list(range(len(self._encoder.text(response)))), self._lengths)

    def spans(self, response: str, parts: list[list[int]]) -> list[list[int]]:
        """Where each run of tokens begins and ends in the response, in characters."""
        offsets = self._encoder.offsets(response)
        last = len(offsets) - 1  # spelling out a special token can take more tokens than these
        return [[offsets[min(p[0], last)][0], offsets[min(p[-1], last)][1]] for p in parts]

    def _request(self, pair: Pair) -> tuple[list[int], int]:
        """The request, then what fits of its context.

        A long request loses its middle, a conversation its oldest turns, other context its end.
        """
        room, context_room = self._lengths.request_tokens, self._lengths.context_tokens
        ids = self._encoder.text(pair.request)
        context = self._encoder.text(f"\n{pair.context}") if pair.context else []
        whole = len(ids) + len(context)
        if len(ids) > room:
            ids = ids[: room // 2] + ids[room // 2 - room :]
        if context_room is None:
            context_room = room - len(ids)
        if len(context) > context_room and is_transcript(pair.context or ""):
            line_break = self._encoder.text("\n")
            context = line_break + context[len(context) - context_room + len(line_break) :]
        ids += context[:context_room]
        return ids, whole - len(ids)


def _windows(ids: list[int], lengths: Lengths) -> list[list[int]]:
    """As few windows as cover `ids`, all of one size, so that the last is never a scrap."""
    overlap = lengths.overlap_tokens
    if len(ids) <= lengths.window_tokens:
        return [ids]
    count = -(-(len(ids) - overlap) // (lengths.window_tokens - overlap))
    stride = -(-(len(ids) - overlap) // count)
    return [ids[n * stride : (n + 1) * stride + overlap] for n in range(count)]


def spellings(encoder: Encoder, cue: str, label: str) -> list[int]:
    """The ids of a label after the cue, with or without a capital and a space before it."""
    ids: dict[int, None] = {}
    for spelling in (label, label.capitalize(), f" {label}", f" {label.capitalize()}"):
        with suppress(InputError):
            ids |= dict.fromkeys(label_ids(encoder, cue, (spelling,)))
    return list(ids) or label_ids(encoder, cue, (label,))


def label_ids(encoder: Encoder, cue: str, labels: tuple[str, ...]) -> list[int]:
    """The id that each label has when it follows the cue."""
    before = encoder.markup(cue)
    ids = []
    for label in labels:
        after = encoder.markup(cue + label)
        if after[:-1] != before or not after or after[-1] in encoder.special_ids:
            raise InputError(
                f"the label {label!r} is not one token after the template's end {cue[-20:]!r}; "
                "end the template with a new line, or choose other labels"
            )
        ids.append(after[-1])
    if len(set(ids)) != len(ids):
        raise InputError(f"the labels {list(labels)} must be distinct tokens for this tokenizer")
    return ids
