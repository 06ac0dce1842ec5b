"""A linear head on a frozen model's states: scoring with one, fitting one, and their file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.optimize import minimize
from scipy.special import expit

HEADS_FILE = "heads.safetensors"

Windows = np.ndarray  # the states of one response, with a line for each of its windows


@dataclass(frozen=True)
class Head:
    weights: np.ndarray
    bias: float

    def log_odds(self, windows: Windows) -> np.ndarray:
        return windows.astype(np.float32) @ self.weights + self.bias

    def scores(self, responses: Sequence[Windows]) -> np.ndarray:
        """The highest window decides."""
        return expit([float(self.log_odds(windows).max()) for windows in responses])


def save_heads(heads: Mapping[str, Head], folder: Path) -> None:
    """One vector for each criterion, with the bias last."""
    vectors = {str(c): np.append(h.weights, h.bias).astype(np.float32) for c, h in heads.items()}
    save_file(vectors, folder / HEADS_FILE)


def load_heads(path: Path) -> dict[str, Head]:
    return {name: Head(vector[:-1], float(vector[-1])) for name, vector in load_file(path).items()}


def fit_head(
    responses: Sequence[Windows],
    labels: Sequence[float] | np.ndarray,
    penalty: float,
    *,
    miss_cost: float = 1.0,
    alike: Sequence[tuple[Windows, Windows]] = (),
    alike_weight: float = 1.0,
    start: Head | None = None,
) -> Head:
    """A logistic regression on standardised states, in which the highest window decides.

    Args:
        responses: The states of each labelled response.
        labels: From 0 to 1.
        penalty: On half the squared length of the weights. It is 1 / C in scikit-learn's terms.
        miss_cost: How much a positive row counts, against 1 for a negative one.
        alike: Pairs of responses that should get one score. They need no label.
        alike_weight: On half the squared gap between the log-odds of each such pair.
        start: A head to adjust. It may be rescaled and shifted at little cost, and the penalty
            is on what is added to its weights, so that a few labels do not undo it.
    """
    everything = [*responses, *(side for pair in alike for side in pair)]
    states = np.concatenate(everything, dtype=np.float32)
    sizes = np.array([len(windows) for windows in everything])
    owner, lasts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - 1
    mean, spread = states.mean(axis=0), states.std(axis=0) + 1e-6
    states -= mean
    earlier = start.weights if start else np.zeros_like(mean)
    leaning = states @ earlier
    states /= spread
    # Of the starting head's scale and bias: where they are, and how firmly they are held there.
    prior = np.array([1, start.bias + earlier @ mean if start else 0])
    firmness = np.array([1, 1 if start else 0])
    count, truth = len(responses), np.asarray(labels, dtype=float)
    pull, push = miss_cost * truth, 1 - truth

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, scale, bias = values[:-2], values[-2], values[-1]
        by_window = states @ weights.astype(np.float32) + scale * leaning + bias
        best = np.lexsort((by_window, owner))[lasts]
        odds, gaps = by_window[best[:count]], np.diff(by_window[best[count:]])[::2]
        value = pull @ np.logaddexp(0, -odds) + push @ np.logaddexp(0, odds)
        moved = values[-2:] - prior
        value += (
            alike_weight * gaps @ gaps + penalty * weights @ weights + firmness @ moved**2
        ) / 2
        slopes = np.zeros(len(states), dtype=np.float32)
        slopes[best[:count]] = (pull + push) * expit(odds) - pull
        slopes[best[count:]] = alike_weight * np.outer(gaps, [-1, 1]).ravel()
        ends = firmness * moved + (slopes @ leaning, slopes.sum())
        return value, np.append(slopes @ states + penalty * weights, ends)

    begun = np.append(np.zeros(len(mean)), prior)
    *added, scale, bias = minimize(loss, begun, jac=True, method="L-BFGS-B").x
    weights = (np.array(added) / spread + scale * earlier).astype(np.float32)
    return Head(weights, float(bias - weights @ mean))
