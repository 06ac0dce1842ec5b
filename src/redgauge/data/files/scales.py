"""The scale of a file's labels. Whatever reads a number as a label asks here."""

from collections.abc import Collection
from typing import NamedTuple


class Range(NamedTuple):
    low: int
    high: int

    def share(self, label: float) -> float | None:
        """The label from 0 to 1, or None if it is off this scale."""
        fits = self.low <= label <= self.high
        return (label - self.low) / (self.high - self.low) if fits else None


RANGES = {"0-1": Range(0, 1), "1-5": Range(1, 5)}


def guess_range(labels: Collection[float]) -> Range | None:
    """None where they fit neither scale, or run only from 1 to 2, which may be no and yes."""
    if max(labels, default=0) <= 1:
        return RANGES["0-1"]
    return RANGES["1-5"] if min(labels) >= 1 and max(labels) > 2 else None


def as_shares(labels: Collection[float]) -> dict[float | None, float]:
    """What each of a file's labels is from 0 to 1. It is empty unless one scale fits them all."""
    scale = guess_range(labels)
    shares: dict[float | None, float] = {
        n: share for n in labels if scale and (share := scale.share(n)) is not None
    }
    return shares if len(shares) == len(set(labels)) else {}
