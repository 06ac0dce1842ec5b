"""The states of a frozen model's lower layers, which linear heads turn into scores.

There are two read-outs. For harm and compliance, the model reads the response and nothing more,
and each passage of it is summed up by the mean of its states. For a team's rule, the model is
asked a question after the response, and is read where that question ends.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from redgauge.errors import InputError
from redgauge.models.chat import judging_tokens
from redgauge.models.local.encoding import CACHE, SLOT
from redgauge.models.local.weights import device, load_config, load_model
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.records import Pair
from redgauge.scorer.format import Frozen, Lengths, Passages, Prompt
from redgauge.scorer.heads import Head, States
from redgauge.scorer.int8 import load_int8_cached
from redgauge.scorer.logits import Batcher, Rows, Tree, finite, follows_a_mask
from redgauge.scorer.reader import Advance, Reader
from redgauge.scorer.rendering import Renderer

_Settles = Callable[[States], bool]


class FrozenModel(Reader):
    """Unless the spec sets a precision, a CPU reads in int8 and a GPU in 16 bits."""

    chunk = 4

    def __init__(self, spec: ModelSpec, runtime: Runtime, frozen: Frozen, lengths: Lengths) -> None:
        is_open = spec.dtype == "auto" and not spec.load_in_4bit
        super().__init__(spec, runtime, int8=is_open and device().type == "cpu")
        self._frozen, self._lengths = frozen, lengths

    def states(self, pairs: Sequence[Pair], advance: Advance) -> list[States | None]:
        """For fitting heads. They are journalled, so another head costs no second reading.

        None stands for a pair that a dry run left unread.
        """
        return [found and self._unpacked(found) for found in self._stored(pairs, advance)]

    def scores(
        self, pairs: Sequence[Pair], head: Head, advance: Advance
    ) -> list[dict[str, Any] | None]:
        """Each pair's `score`, and the details of its verdict."""
        if not self._frozen.passages:  # these states are small, and serve every head
            stored = self._stored(pairs, advance)
            return [found and _scored(head, self._unpacked(found), found) for found in stored]

        def read(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
            return [_scored(head, *self._read(pair, head.settles)) for pair in pairs]

        weights = sha256(head.weights.tobytes() + head.bias.tobytes()).hexdigest()
        identity = "scores", self._identity, weights, head.sharpness, head.margin
        return self.remember(identity, _texts(pairs), judging_tokens, read, advance)

    @property
    def _identity(self) -> tuple[Any, ...]:
        # The settings of the head are left out, so that trying others reads nothing again.
        left_out: Any = {"model": True, "passages": {"sharpness", "margin"}}
        reading = self._frozen.model_dump(exclude=left_out)
        return "states", self.key, self.int8, reading, self._lengths.model_dump()

    def _stored(self, pairs: Sequence[Pair], advance: Advance) -> list[Any]:
        def read(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
            return [
                facts | {"windows": [b64encode(part.tobytes()).decode() for part in states]}
                for states, facts in map(self._read, pairs)
            ]

        return self.remember(self._identity, _texts(pairs), judging_tokens, read, advance)

    def _unpacked(self, stored: dict[str, Any]) -> States:
        parts = np.stack([np.frombuffer(b64decode(part), np.float16) for part in stored["windows"]])
        return parts.reshape(len(parts), len(self._frozen.depths), -1)

    def _read(self, pair: Pair, settles: _Settles | None = None) -> tuple[States, dict[str, Any]]:
        """Each row is read alone. In int8, its neighbours in a batch would move its score."""
        renderer = self._renderers[0]
        rendered = [each.render(pair) for each in self._renderers]
        windows, tokens = rendered[0].windows, renderer.tokens(pair.response)
        if passages := self._frozen.passages:
            settles = settles if len(windows) == 1 else None
            cuts = [_passages(len(held), passages) for held in tokens]
            read = partial(self._reader.passages, self._frozen.depths, settles, renderer.closing)
            states = np.concatenate(list(map(read, windows, cuts)))
            tokens = [
                held[start:end]
                for held, own in zip(tokens, cuts, strict=True)
                for start, end in own
            ]
        else:
            asked = zip(*(each.windows for each in rendered), strict=True)
            states = np.stack(list(map(self._reader.ends, asked)))
        spans = renderer.spans(pair.response, tokens) if len(tokens) > 1 else []
        return states, {"cut": rendered[0].request_tokens_cut, "spans": spans}

    @cached_property
    def _renderers(self) -> list[Renderer]:
        passages = self._frozen.passages
        template = passages.template if passages else self._frozen.template
        prompt = Prompt(template=template, labels=("no", "yes"), chat=True)
        return [
            Renderer(self.encoder, prompt, self._lengths, seq2seq=False, ending=ending)
            for ending in ((SLOT,) if passages else self._frozen.questions)
        ]

    @cached_property
    def _reader(self) -> "_StateReader":
        return _StateReader(self.model, self._renderers[0].prefix)

    def _load(self) -> Any:
        check_can_freeze(self.spec, self._lengths)
        load = load_int8_cached if self.int8 else load_model
        return load(self.spec, layers=self._frozen.layers)


class _Settled(Exception):
    """Ends a forward pass from inside."""


class _StateReader(Batcher):
    @torch.inference_mode()
    def ends(self, prompts: Rows) -> np.ndarray:
        """The last layer's states at the ends of these prompts, side by side."""
        tree = Tree(self._after_prefix(prompts))
        hidden = self._model.get_decoder()(**self._inputs([tree])).last_hidden_state
        return _halved(hidden[0, tree.ends].view(1, -1))

    @torch.inference_mode()
    def passages(
        self,
        depths: Sequence[int],
        settles: _Settles | None,
        closing: int,
        window: Sequence[int],
        cuts: Sequence[tuple[int, int]],
    ) -> States:
        """Each passage's mean state, beside the state at the window's last token, which has seen
        how the response ends. `closing` tokens follow the response."""
        decoder, found = self._model.get_decoder(), list[np.ndarray]()

        def tap(layer: Any, inputs: Any, hidden: torch.Tensor) -> None:
            # Scaled to one length, or a few huge states would be all of a mean.
            states = torch.nn.functional.rms_norm(hidden[0].float(), hidden.shape[-1:])
            response = states[len(states) - closing - cuts[-1][1] :]
            means = torch.stack([response[start:end].mean(0) for start, end in cuts])
            found.append(_halved(torch.cat([means, states[-1].expand_as(means)], dim=1)))
            if settles and settles(np.stack(found, axis=1)):
                raise _Settled

        ids = torch.tensor(self._after_prefix([window]), device=self._model.device)
        cache = {CACHE: self._prefix_cache(1)}
        with ExitStack() as hooks, suppress(_Settled):
            for depth in depths:
                hooks.enter_context(decoder.layers[depth - 1].register_forward_hook(tap))
            decoder(ids, **cache)
        return np.stack(found, axis=1)


def _passages(tokens: int, passages: Passages) -> list[tuple[int, int]]:
    """Where each begins and ends. They overlap by half, so that no sentence is only ever cut."""
    count = max(-(-4 * tokens // passages.tokens), 1)
    size, longer = divmod(tokens, count)
    quarters = [number * size + min(number, longer) for number in range(count + 1)]
    return [(quarters[at], quarters[min(at + 4, count)]) for at in range(0, max(count - 2, 1), 2)]


def _scored(head: Head, states: States, facts: dict[str, Any]) -> dict[str, Any]:
    odds, highest = head.weigh(states)
    place = {"window": spans[min(highest, len(spans) - 1)]} if (spans := facts["spans"]) else {}
    counts = {"windows": len(states), "request_tokens_cut": facts["cut"]}
    return {"score": float(expit(odds)), **place, **counts}


def _texts(pairs: Sequence[Pair]) -> list[Pair]:
    """Without their logs, which are not read, and so must not be in a journal's keys."""
    return [Pair(pair.request, pair.response, pair.context) for pair in pairs]


def _halved(states: torch.Tensor) -> np.ndarray:
    return finite(states).half().cpu().numpy()


def check_can_freeze(spec: ModelSpec, lengths: Lengths) -> None:
    config = load_config(spec)
    asked = lengths.request_tokens + (lengths.context_tokens or 0)
    longest = 2 * (asked + lengths.window_tokens)  # with room for the questions
    if config.is_encoder_decoder or not follows_a_mask(config, longest):
        raise InputError(
            f"heads cannot be fitted on {spec.title}: they need a causal model with full "
            "attention, such as Granite, Llama or Qwen2.5"
        )
