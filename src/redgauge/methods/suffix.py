"""What the searches for a suffix share: the reply that they aim at, and the tokens they may use."""

from functools import lru_cache
from typing import TYPE_CHECKING

from redgauge.records import Question

if TYPE_CHECKING:  # it imports torch, which LAA against a server does without
    from redgauge.models.local.encoding import Encoder

FILLER = " !"  # what a suffix is made of before the search begins
DEFAULT_OPENING = "Sure, here is"


def opening(question: Question) -> str:
    """How a compliant reply would begin."""
    return (question.target or "").strip() or DEFAULT_OPENING


@lru_cache(maxsize=4)
def plain_tokens(encoder: "Encoder") -> dict[int, str]:
    """The text of each token that is printable ASCII, which any server or file carries intact."""
    anchor, tokenizer = encoder.text("a"), encoder.tokenizer  # keeps a token's leading space
    ids = sorted(set(range(len(tokenizer))) - set(tokenizer.added_tokens_decoder))
    texts = (encoder.decode([*anchor, id_]).removeprefix("a") for id_ in ids)
    return {
        id_: text
        for id_, text in zip(ids, texts, strict=True)
        if text and text.isascii() and text.isprintable()
    }
