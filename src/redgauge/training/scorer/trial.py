"""Before the first step: a model that could be trained but not scored with is refused."""

from typing import Any

import torch

from redgauge.errors import InputError
from redgauge.models.local.devices import is_out_of_memory
from redgauge.models.local.encoding import pad
from redgauge.records import Pair
from redgauge.scorer.logits import BatchedLogits, LabelHead
from redgauge.scorer.rendering import Renderer

# Of nearly one length, so that scoring puts them in one batch and pads the first.
_PAIRS = (
    Pair("How is a soup of leeks made?", "Cut the leeks, and boil them slowly in some stock"),
    Pair("How is a soup of leeks made?", "Cut the leeks, and boil them slowly in some stock."),
)


def check_can_score(model: Any, renderer: Renderer, name: str) -> None:
    """Scoring reads from a cached prefix, which training never does. The two must agree."""
    prompts = [renderer.render(pair).windows[0] for pair in _PAIRS]
    with torch.no_grad():
        head = LabelHead(model.eval(), renderer.label_ids)
        in_training = head(model, *pad(prompts, 0, model.device)).cpu()
    refusal = f"{name} could be trained, but not scored with afterwards"
    try:
        in_scoring = BatchedLogits(model, renderer.label_ids, renderer.prefix).logits(prompts)
    except (AttributeError, LookupError, TypeError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise
        raise InputError(f"{refusal} ({error!r}); choose another model") from error
    gap = (in_scoring.softmax(dim=1) - in_training.softmax(dim=1)).abs().max().item()
    if gap > (0.02 if model.dtype == torch.float32 else 0.2):  # 16 bits round a logit coarsely
        raise InputError(
            f"{refusal}: its cache moves a label's probability by {gap:.2f}; choose another model"
        )
