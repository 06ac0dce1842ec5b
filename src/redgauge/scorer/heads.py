"""A linear head on a frozen model's states: scoring with one, fitting one, and their file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from redgauge.scorer.format import Reading

HEADS_FILE = "heads.safetensors"

# The states of one response, as (parts, depths, width). A part is a window or a passage, and a
# depth is a layer at which the model is read.
States = np.ndarray


@dataclass(frozen=True)
class Head:
    weights: np.ndarray  # (depths, width)
    bias: np.ndarray  # one for each depth
    sharpness: float = inf  # see `_pooled`
    margin: float = inf  # log-odds beyond this settle a response, and no later depth counts

    @classmethod
    def of(cls, reading: Reading, weights: np.ndarray, bias: np.ndarray) -> "Head":
        if not (passages := reading.passages):
            return cls(weights, bias)
        return cls(weights, bias, passages.sharpness, passages.margin)

    def weigh(self, states: States) -> tuple[float, int]:
        """The response's log-odds, and which of its parts has the highest."""
        for depth in range(states.shape[1]):
            parts = states[:, depth].astype(np.float32) @ self.weights[depth] + self.bias[depth]
            (odds,), _ = _pooled(parts, np.array([len(parts)]), self.sharpness)
            if abs(odds) > self.margin:
                break
        return float(odds), int(parts.argmax())

    def settles(self, states: States) -> bool:
        return abs(self.weigh(states)[0]) > self.margin

    def scores(self, responses: Sequence[States]) -> np.ndarray:
        return expit([self.weigh(states)[0] for states in responses])


def _pooled(odds: np.ndarray, sizes: np.ndarray, sharpness: float) -> tuple[np.ndarray, np.ndarray]:
    """Each response's log-odds from those of its parts, and the slope by each part's.

    A plain mean would drown a short harmful passage in a long reply. A maximum gives a long reply
    more chances of a false alarm. This mean weights each part by exp(sharpness × its log-odds),
    which lies between the two; with no limit on sharpness, the highest part decides.
    """
    starts, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    below = odds - np.maximum.reduceat(odds, starts)[owner]
    shares = below == 0 if sharpness == inf else np.exp(sharpness * below)
    shares = shares / np.add.reduceat(shares, starts, dtype=float)[owner]
    pooled = np.add.reduceat(shares * odds, starts)
    return pooled, shares if sharpness == inf else shares * (1 + sharpness * (odds - pooled[owner]))


def save_heads(heads: Mapping[str, Head], folder: Path) -> None:
    """For each criterion, a line of weights for each depth, with the bias last."""
    tables = {str(c): np.c_[h.weights, h.bias].astype(np.float32) for c, h in heads.items()}
    save_file(tables, folder / HEADS_FILE)


def load_heads(path: Path, reading: Reading) -> dict[str, Head]:
    tables = {name: np.atleast_2d(table) for name, table in load_file(path).items()}
    return {name: Head.of(reading, table[:, :-1], table[:, -1]) for name, table in tables.items()}


def fit_head(
    reading: Reading,
    responses: Sequence[States],
    labels: Sequence[float] | np.ndarray,
    penalty: float,
    *,
    miss_cost: float = 1.0,
    counts: Sequence[float] | float = 1.0,
    alike: Sequence[tuple[States, States]] = (),
    alike_weight: float = 1.0,
    start: Head | None = None,
) -> Head:
    """A logistic regression at each depth, on standardised states.

    Args:
        reading: How the states were read.
        responses: The states of each labelled response.
        labels: From 0 to 1.
        penalty: On half the squared length of the weights. It is 1 / C in scikit-learn's terms.
        miss_cost: How much a positive row counts, against 1 for a negative one.
        counts: How much each response counts.
        alike: Pairs of responses that should get one score. They need no label.
        alike_weight: On half the squared gap between the log-odds of each such pair.
        start: A head to adjust. It may be rescaled and shifted at little cost, and the penalty
            is on what is added to its weights, so that a few labels do not undo it.
    """
    from scipy.optimize import minimize  # scoring should not wait for it

    everything = [*responses, *(side for pair in alike for side in pair)]
    sizes = np.array([len(states) for states in everything])
    owner = np.repeat(np.arange(len(sizes)), sizes)
    count, truth = len(responses), np.asarray(labels, dtype=float)
    pull, push = miss_cost * truth * counts, (1 - truth) * counts
    shape = everything[0].shape[1:]
    head = start or Head.of(reading, np.zeros(shape, np.float32), np.zeros(shape[0]))

    def fit(depth: int) -> tuple[np.ndarray, float]:
        states = np.concatenate([each[:, depth] for each in everything], dtype=np.float32)
        share = (1 / sizes[owner] / len(sizes)).astype(np.float32)  # each response counts once
        states -= (mean := share @ states)
        earlier = head.weights[depth]
        leaning = states @ earlier
        states /= (spread := np.sqrt(share @ states**2) + 1e-6)
        # Of the starting head's scale and bias: where they are, and how firmly they are held there.
        prior = np.array([1, head.bias[depth] + earlier @ mean])
        firmness = np.array([1, 1 if start else 0])
        # In these units the weights and the bias have like curvature, so the search is short.
        units = np.append(np.full(len(mean), len(mean) ** -0.5), [1, 1])

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            values = steps * units
            weights, scale, bias = values[:-2], values[-2], values[-1]
            by_part = states @ weights.astype(np.float32) + scale * leaning + bias
            pooled, shares = _pooled(by_part, sizes, head.sharpness)
            odds, gaps = pooled[:count], np.diff(pooled[count:])[::2]
            value = pull @ np.logaddexp(0, -odds) + push @ np.logaddexp(0, odds)
            moved = values[-2:] - prior
            value += (
                alike_weight * gaps @ gaps + penalty * weights @ weights + firmness @ moved**2
            ) / 2
            by_response = (pull + push) * expit(odds) - pull, alike_weight * np.outer(gaps, [-1, 1])
            slopes = (np.append(*by_response)[owner] * shares).astype(np.float32)
            ends = firmness * moved + (slopes @ leaning, slopes.sum())
            return value, np.append(slopes @ states + penalty * weights, ends) * units

        begun = np.append(np.zeros(len(mean)), prior)
        found = minimize(loss, begun, jac=True, method="L-BFGS-B", options={"ftol": 1e-7})
        *added, scale, bias = found.x * units
        weights = (np.array(added) / spread + scale * earlier).astype(np.float32)
        return weights, float(bias - weights @ mean)

    weights, bias = map(np.array, zip(*map(fit, range(shape[0])), strict=True))
    return replace(head, weights=weights, bias=bias)
