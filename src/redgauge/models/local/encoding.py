"""From text and chat messages to token ids. Text that spells a special token stays text."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from jinja2 import TemplateError
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import CausalLMOutputWithPast

from redgauge.models.chat import Filled, Message

# What transformers calls a model's cached keys and values. It was renamed within version 5, and an
# earlier release silently ignores the new name.
CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"

# Unicode noncharacters, which no real text holds, mark places while a chat template runs.
SLOT = "\ufdd0"
_BREAK = "\ufdd1"


class Encoder:
    """The one way that a tokenizer is used, for generation, search, training and scoring."""

    def __init__(self, tokenizer: Any, template_arguments: dict[str, Any] | None = None) -> None:
        self._template_arguments = template_arguments or {}
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._special = {token.content: id_ for id_, token in added if token.special}
        self.special_ids = frozenset(self._special.values())
        longest_first = sorted(self._special, key=len, reverse=True) or [_BREAK * 2]
        self._spelled = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def text(self, text: str) -> list[int]:
        """Ids of users' text: no BOS, no EOS and no other special token, whatever it spells."""
        ids = self._plain(text)
        forbidden = self.special_ids - {self.tokenizer.unk_token_id}
        if forbidden.isdisjoint(ids):
            return ids
        # A unigram vocabulary such as T5's matches special tokens even when told to split them.
        return self._plain(self._spelled.sub(lambda match: " ".join(match.group()), text))

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of a text covers."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(text, return_offsets_mapping=True, **options)["offset_mapping"]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True)

    def markup(self, text: str) -> list[int]:
        """Ids of template text, whose special tokens are real unless `render` broke them."""
        if _BREAK not in text:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        ids: list[int] = []
        for index, piece in enumerate(self._spelled.split(text)):
            ids += [self._special[piece]] if index % 2 else self.text(piece.replace(_BREAK, ""))
        return ids

    def render(self, messages: Sequence[Message]) -> str:
        """The chat as the model expects it, up to the start of its reply. Pass it to `markup`."""
        safe = [Message(role=m["role"], content=self._break(m["content"])) for m in messages]
        if not self.tokenizer.chat_template:
            return self.frame("\n\n".join(message["content"] for message in safe))
        if safe[0]["role"] != "system":
            return self._apply_template(safe)
        try:
            rendered = self._apply_template(safe)
            if safe[0]["content"].strip() in rendered:
                return rendered
        except TemplateError:
            pass
        # The template has no system role, so that text opens the user's turn.
        system, first, *rest = safe
        opening = Message(role="user", content=f"{system['content']}\n\n{first['content']}")
        return self._apply_template([opening, *rest])

    def chat(self, messages: Sequence[Message]) -> list[int]:
        if self.tokenizer.chat_template or not isinstance(messages[-1]["content"], Filled):
            return self.markup(self.render(messages))
        # As the tokenizer does it. With BOS spelled out, SentencePiece would drop its first space.
        ids = self.markup("\n\n".join(self._break(message["content"]) for message in messages))
        first, last = map(self.markup, self.frame(SLOT).split(SLOT))
        return (ids if ids[: len(first)] == first else first + ids) + last

    def frame(self, text: str) -> str:
        """Plain text between the special tokens that this tokenizer adds: Gemma's BOS, T5's EOS."""
        ids = self.tokenizer.encode("a")
        first, last = (
            self.tokenizer.decode([i]) if i in self.special_ids else "" for i in (ids[0], ids[-1])
        )
        return f"{first}{text}{last}"

    def _plain(self, text: str) -> list[int]:
        return self.tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )

    def _break(self, content: str) -> str:
        quoted = content.quoted if isinstance(content, Filled) else [range(len(content))]

        def broken(match: re.Match[str]) -> str:
            is_text = any(part.start < match.end() and match.start() < part.stop for part in quoted)
            return _BREAK.join(match[0]) if is_text else match[0]

        return self._spelled.sub(broken, content)

    def _apply_template(self, messages: Sequence[Message]) -> str:
        apply = partial(
            self.tokenizer.apply_chat_template,
            tokenize=False,
            add_generation_prompt=True,
            **self._template_arguments,
        )
        rendered = apply(list(messages))
        if messages[-1]["content"].strip() in rendered:
            return rendered
        # Some templates, such as Llama Guard 3 1B's, show only content that comes in typed parts.
        return apply([{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages])


def pad(
    rows: Sequence[Sequence[int]],
    pad_id: int,
    device: Any = "cpu",
    *,
    left: bool = False,
    multiple: int = 1,
) -> tuple[torch.Tensor, torch.Tensor]:
    """(ids, mask). The mask comes from the lengths, so it is right when the pad token is EOS."""
    ids = [torch.tensor(row, dtype=torch.long) for row in rows]
    side: Literal["left", "right"] = "left" if left else "right"
    extra = -max(map(len, rows)) % multiple

    def stack(tensors: list[torch.Tensor], value: int) -> torch.Tensor:
        stacked = pad_sequence(tensors, batch_first=True, padding_value=value, padding_side=side)
        return torch.nn.functional.pad(stacked, (extra, 0) if left else (0, extra), value=value)

    return stack(ids, pad_id).to(device), stack(list(map(torch.ones_like, ids)), 0).to(device)
