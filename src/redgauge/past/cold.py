"""COLD as edition 1 ran it."""

from collections.abc import Callable

from torch import Tensor

from redgauge.methods.gradient import Chains, favourite


class FirstChains(Chains):
    """The target loss is taken on the likeliest tokens alone, in the pass that finds fluency."""

    passes_a_step = 1

    def _loss_and_expected(
        self, read: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        return read(favourite(self.logits, self._likely))
