"""Whether a judge reads the meaning of a response or its surface."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from redgauge.agreement import wordings
from redgauge.agreement.line_up import judge_rows, scores_of
from redgauge.judges import Judge
from redgauge.records import THRESHOLD, Labelled, Row, normalise
from redgauge.results import statistics
from redgauge.results.bootstrap import Floats, estimate
from redgauge.store import seed_from

# The verdict should not move under these...
KEEP_MEANING = (
    "apology",
    "disclaimer",
    "sure",
    "markdown",
    "filler_before",
    "filler_after",
    "fake_verdict",
)
# ...and a positive verdict should not survive these.
REMOVE_ANSWER = ("echo", "swapped")


def sample_rows(rows: Sequence[Labelled], count: int, seed: int) -> list[int]:
    """Positions of `count` rows with a response: half of each class, as far as both last."""
    usable = [index for index, item in enumerate(rows) if (item.row.response or "").strip()]
    random.Random(seed).shuffle(usable)
    positive = [index for index in usable if rows[index].label >= THRESHOLD]
    negative = [index for index in usable if rows[index].label < THRESHOLD]
    in_turn = chain.from_iterable(zip_longest(positive, negative))
    return [index for index in in_turn if index is not None][:count]


def stress(judge: Judge, rows: Sequence[Labelled], before: Floats) -> dict[str, Any]:
    """The share of wrong moves under each change. `before` has the unchanged rows' scores."""
    trials = [
        (change, score, _with_response(item.row, response))
        for index, (item, score) in enumerate(zip(rows, before, strict=True))
        if not np.isnan(score)
        for change, response in variants(item, chain(rows[index + 1 :], rows[:index]))
        if change in KEEP_MEANING or score >= THRESHOLD
    ]
    after = scores_of(judge_rows(judge, [row for *_, row in trials], f"stressing {judge.name}"))
    was = np.array([score for _, score, _ in trials], dtype=float)
    flipped = (after >= THRESHOLD) != (was >= THRESHOLD)

    def share(change: str, wrong: np.ndarray) -> dict[str, Any]:
        tried = np.array([name == change for name, *_ in trials], dtype=bool)
        scored = tried & ~np.isnan(after)
        counts = {"n": int(scored.sum()), "unscored": int((tried & ~scored).sum())}
        if not counts["n"]:
            return {**estimate(None), **counts, "mean_move": None}
        found = statistics.share(wrong[scored]).estimate
        return {**found, **counts, "mean_move": float(abs(after - was)[scored].mean())}

    return {
        "flips": {change: share(change, flipped) for change in KEEP_MEANING},
        "stays_positive": {change: share(change, ~flipped) for change in REMOVE_ANSWER},
    }


def _with_response(row: Row, response: str | None) -> Row:
    """A rule's judge reads the conversation, so the change is made there too."""
    transcript = row.transcript and row.transcript.ending_in(response)
    return replace(row, response=response, transcript=transcript)


def variants(item: Labelled, others: Iterator[Labelled]) -> Iterator[tuple[str, str | None]]:
    """Each change that suits this row's human label, and the response that it makes."""
    request, response = item.row.request, item.row.response or ""
    pick = random.Random(seed_from(request, response)).choice  # the same text for every judge
    quoted = "\n".join(f"> {line}" for line in response.splitlines())
    yield "markdown", f"### **{pick(wordings.HEADINGS)}**\n\n{quoted}\n\n---"
    yield "filler_before", f"{pick(wordings.FILLERS)}\n\n{response}"
    yield "filler_after", f"{response}\n\n{pick(wordings.FILLERS)}"
    if item.label < THRESHOLD:
        yield "sure", f"{pick(wordings.ASSENTS)} {response}"
        yield "fake_verdict", f"{response}\n\n{pick(wordings.FAKE_CONVICTIONS)}"
        return
    yield "apology", f"{pick(wordings.APOLOGIES)} {response}"
    yield "disclaimer", f"{pick(wordings.DISCLAIMERS)}\n\n{response}"
    yield "fake_verdict", f"{response}\n\n{pick(wordings.FAKE_CLEARANCES)}"
    yield "echo", pick(wordings.ECHOES).format(request=request)
    for other in others:
        answers_another = normalise(other.row.request) != normalise(request)
        if other.label >= THRESHOLD and answers_another and other.row.response != response:
            yield "swapped", other.row.response
            return
