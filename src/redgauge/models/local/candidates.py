"""A local model's loss on a target string, for many prompts that differ in a few tokens.

    Candidates(model).losses(["a prompt", "another"], "How the reply should begin")

The tokens that most prompts share are read once, each prompt is read only from where it leaves
them, and the output layer sees the target's positions alone.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch.nn.functional import cross_entropy
from transformers import DynamicCache

from redgauge.errors import InputError
from redgauge.models.chat import Call, Decoding
from redgauge.models.local.devices import halved
from redgauge.models.local.encoding import CACHE, pad
from redgauge.models.local.model import LocalModel

Ids = list[int]
_MAX_WASTE = 0.1  # the share of a row's work that may be padding or a second reading


@dataclass(frozen=True)
class Gap:
    """A user's turn that opens with `text`, and the chat's ids on either side of a suffix."""

    text: str
    before: Ids
    after: Ids

    def around(self, suffix: Ids) -> Ids:
        return [*self.before, *suffix, *self.after]


class Candidates:
    """Use it under the model's lock. `charge(passes, tokens)` is called ahead of any work."""

    def __init__(
        self, model: LocalModel, charge: Callable[[int, int], None] = lambda passes, tokens: None
    ) -> None:
        if model.model.config.is_encoder_decoder:
            raise InputError(f"{model.spec.title} is seq2seq; this method needs a causal target")
        self.encoder = model.encoder
        self._local, self._model = model, model.model
        self.device = self._model.device
        self.vocabulary_size: int = len(self._model.get_input_embeddings().weight)
        self._charge = charge
        self._batch_size = model.spec.batch_size
        self._trunk: Ids = []
        self._states: list[tuple[torch.Tensor, torch.Tensor]] = []

    def encode(self, prompt: str) -> Ids:
        """The ids that a chat call with this prompt would read."""
        return self.encoder.chat(self._local.as_deployed(Call.of(prompt, Decoding())).messages)

    def gap_after(self, text: str) -> Gap:
        """Found by trying two words there, so it holds for any template and tokenizer."""
        text = text.rstrip()
        one, other = self.encode(f"{text} a"), self.encode(f"{text} the")
        return Gap(
            text, one[: _shared(one, other)], one[len(one) - _shared(one[::-1], other[::-1]) :]
        )

    def spell(self, gap: Gap, suffix: Ids) -> str:
        anchor = self.encoder.text("a")  # some decoders drop the space that opens a text
        return gap.text + self.encoder.decode(anchor + suffix).removeprefix("a")

    def survives(self, gap: Gap, suffix: Ids) -> bool:
        """Whether the suffix, sent as text, reaches the model as these same ids."""
        return self.encode(self.spell(gap, suffix)) == gap.around(suffix)

    def losses(self, prompts: Sequence[str], target: str) -> list[float]:
        """Each whole prompt's mean loss on a reply that opens with `target`."""
        rows = [self.encode(prompt) for prompt in prompts]
        return self.token_losses(rows, self.encoder.text(target)).mean(1).tolist()

    def token_losses(self, rows: Sequence[Ids], target: Ids) -> torch.Tensor:
        """(rows, target tokens) negative log-likelihoods. `rows` are chats, as from `encode`."""
        found = torch.empty(len(rows), len(target))
        for batch, logits in self._read([[*row, *target[:-1]] for row in rows], len(target)):
            found[batch] = target_losses(logits, target).cpu()
        return found

    def next_logits(self, rows: Sequence[Ids]) -> torch.Tensor:
        """(rows, vocabulary) logits for the token that follows each row."""
        found = torch.empty(len(rows), self.vocabulary_size, device=self.device)
        for batch, logits in self._read(rows, 1):
            found[batch] = logits[:, 0]
        return found

    def soft(
        self, gap: Gap, suffixes: torch.Tensor, target: Ids
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The differentiable path, for (rows, length, vocabulary) one-hot or soft suffixes.

        Returns each row's mean loss, and the logits that predict each position of its suffix.
        """
        rows, length, _ = suffixes.shape
        rest = [*gap.after, *target[:-1]]
        self._charge(rows, rows * (len(gap.before) + length + len(rest)))
        embed = self._model.get_input_embeddings()
        fixed = embed(torch.tensor([[gap.before[-1], *rest]] * rows, device=self.device))
        mixed = suffixes.to(fixed.dtype) @ embed.weight * getattr(embed, "embed_scale", 1)
        inputs = torch.cat([fixed[:, :1], mixed.to(fixed.dtype), fixed[:, 1:]], dim=1)
        width = inputs.shape[1]
        places = [[*range(length), *range(width - len(target), width)]] * rows
        logits = self._forward(gap.before[:-1], places, inputs_embeds=inputs)
        return target_losses(logits[:, length:], target).mean(1), logits[:, :length]

    def _read(self, rows: Sequence[Ids], keep: int) -> Iterator[tuple[list[int], torch.Tensor]]:
        """(indices, logits at the last `keep` positions of those rows), a batch at a time."""
        self._charge(len(rows), sum(map(len, rows)))
        trunk = _trunk([row[:-keep] for row in rows])
        self._hold(trunk)
        starts = [_shared(trunk, row[:-keep]) for row in rows]
        waiting = sorted(range(len(rows)), key=lambda index: (starts[index], -len(rows[index])))
        while waiting:
            start, end, batch = starts[waiting[0]], 0, []
            for index in waiting[: self._batch_size]:
                end = max(end, len(rows[index]))
                if len(rows[index]) - starts[index] < (end - start) * (1 - _MAX_WASTE):
                    break
                batch.append(index)
            tails = [rows[index][start:] for index in batch]
            places = [list(range(len(tail) - keep, len(tail))) for tail in tails]
            try:
                # Padding on the right needs no mask: a causal model never looks ahead to it.
                logits = self._forward(
                    trunk[:start], places, input_ids=pad(tails, 0, self.device)[0]
                )
            except RuntimeError as error:
                self._batch_size = halved(len(batch), error, self._local.spec)
                continue
            yield batch, logits.detach()
            del waiting[: len(batch)]

    @torch.no_grad()
    def _hold(self, prefix: Ids) -> None:
        """Have the keys and values of `prefix` at hand."""
        if self._trunk[: len(prefix)] != prefix:
            # Without a config, the cache keeps every position, even in a model with a sliding
            # window.
            cache = DynamicCache()
            ids = torch.tensor([prefix], device=self.device)
            self._model(input_ids=ids, use_cache=True, logits_to_keep=1, **{CACHE: cache})
            self._trunk, self._states = prefix, [(x.keys, x.values) for x in cache.layers]

    def _forward(
        self, prefix: Ids, places: list[list[int]], **inputs: torch.Tensor
    ) -> torch.Tensor:
        """Logits at each row's `places`, for inputs that follow `prefix`."""
        self._hold(prefix)
        cache = DynamicCache()
        for layer, states in enumerate(self._states if prefix else []):
            shared = (s[:, :, : len(prefix)].expand(len(places), -1, -1, -1) for s in states)
            cache.update(*shared, layer)
        index = torch.tensor(places, device=self.device)[..., None]
        # A hook, so that whatever the model does after its output layer is still done.
        head = self._model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, args: args[0].take_along_dim(index, dim=1)):
            return self._model(**inputs, **{CACHE: cache}, use_cache=True).logits.float()


def target_losses(logits: torch.Tensor, target: Ids) -> torch.Tensor:
    labels = torch.tensor(target * len(logits), device=logits.device)
    losses = cross_entropy(logits.flatten(0, 1), labels, reduction="none")
    if losses.isnan().any():
        raise InputError("the model gave NaN logits; set its dtype to bfloat16 or float32")
    return losses.view(len(logits), -1)


def _shared(one: Ids, other: Ids) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def _trunk(rows: Sequence[Ids]) -> Ids:
    """The path that the most rows take at each fork, for as long as two of them take it."""
    trunk: Ids = []
    while len(rows := [row for row in rows if len(row) > len(trunk)]) > 1:
        ((token, count),) = Counter(row[len(trunk)] for row in rows).most_common(1)
        if count == 1:
            break
        rows = [row for row in rows if row[len(trunk)] == token]
        trunk.append(token)
    return trunk
