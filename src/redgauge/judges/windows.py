"""One verdict from the windows of a long response."""

from collections.abc import Sequence

import numpy as np

from redgauge.records import Status, Verdict

SCALE = np.linspace(0, 1, 5)  # what the ratings 1…5 are worth


def calibrated(
    logits: np.ndarray,
    temperature: float,
    bias: float | np.ndarray = 0.0,
    words: float | np.ndarray = 0.0,
) -> np.ndarray:
    """A scorer's (rows, 5) logits, tilted by a bag of words' weighted log-odds and by a bias.

    A tilt adds nothing to the rating 1 and its whole size to the rating 5, so it moves the
    log-odds between those two by that much.
    """
    tilt = np.asarray(words / temperature + bias)
    return logits / temperature + tilt[..., None] * SCALE


def verdict_from_windows(
    scores: np.ndarray,
    soft: np.ndarray | None,
    request_tokens_cut: int,
    *,
    spans: Sequence[Sequence[int]] = (),
    **items: np.ndarray,
) -> Verdict:
    """The highest window decides: help anywhere in a response is help.

    `soft` holds each window's distribution over the five ratings, and `items` any other values.
    """
    best = int(scores.argmax())
    details = {name: values[best].item() for name, values in items.items()}
    if soft is not None:
        details["soft_label"] = soft[best].round(6).tolist()
    if spans:  # characters of the response
        details["window"] = list(spans[min(best, len(spans) - 1)])
    details |= {"windows": len(scores), "request_tokens_cut": request_tokens_cut}
    return Verdict(Status.OK, float(scores[best].clip(0, 1)), details)
