"""The order in which a scorer sees its training rows."""

import random
from collections.abc import Callable, Iterator, Sequence

from torch.utils.data import Sampler


class ShuffledBatches(Sampler[int]):
    """Rows of like length share a batch, and the batches come in random order.

    transformers' own grouping runs from long to short, again and again. Refusals are short, so a
    scorer would swing with each run of one label, and end on a run of refusals.
    """

    def __init__(
        self, lengths: Sequence[int], batch_size: int, seed: int, epoch: Callable[[], int]
    ) -> None:
        self._lengths = lengths
        self._size = batch_size
        self._seed = seed
        # Not `set_epoch`, which accelerate does not pass on to a resumed run on several processes.
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        rng = random.Random(f"{self._seed}/{self._epoch()}")
        rows = rng.sample(range(len(self)), len(self))
        whole = len(rows) - len(rows) % self._size
        ordered = sorted(rows[:whole], key=self._lengths.__getitem__, reverse=True)
        batches = [ordered[start : start + self._size] for start in range(0, whole, self._size)]
        # The longest batch stays first, so that a run that will not fit in memory fails at once.
        for batch in (*batches[:1], *rng.sample(batches[1:], len(batches[1:])), rows[whole:]):
            yield from batch
