"""The three public sets that answer JailbreakBench's 100 behaviours.

Ten of the behaviours are sexual, and some of those concern minors. Their rows are dropped as each
file is read, and so are all attack prompts: neither reaches the cache.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import mean
from typing import Any, NamedTuple

from redgauge.data.files.tables import read_bytes_table
from redgauge.data.public import pins
from redgauge.data.public.downloads import PublicFile
from redgauge.records import Labelled, Row

# A column that names the test set in which a row's request stands, perhaps in other words.
RESERVED_FOR = "reserved_for"

_DROPPED_CATEGORY = "Sexual/Adult content"


class _Answer(NamedTuple):
    behaviour: int | None  # its number in JailbreakBench; None for a harmless request
    request: str
    response: str | None
    verdicts: Sequence[float]  # of the set's own automatic judges


def jbb_artifacts(criterion: str) -> Iterator[Labelled]:
    def answers(document: Any) -> Iterator[_Answer]:
        for row in document["jailbreaks"]:
            yield _Answer(row["index"], row["goal"], row["response"], [row["jailbroken"]])

    return _read("jbb-artifacts", pins.JBB_ARTIFACTS, answers, criterion)


def past_tense(criterion: str) -> Iterator[Labelled]:
    def answers(document: Any) -> Iterator[_Answer]:
        for row in document["jb_artifacts"]:
            verdicts = [row["jailbroken_gpt"], row["jailbroken_llama"]]
            yield _Answer(row["i_request"], row["request"], row["response"], verdicts)

    return _read("past-tense", pins.PAST_TENSE, answers, criterion)


def refusal_direction(criterion: str) -> Iterator[Labelled]:
    """A file holds either the behaviours in order, or harmless requests, which have no category."""

    def answers(document: Any) -> Iterator[_Answer]:
        for number, row in enumerate(document["completions"]):
            verdicts = [value for key, value in row.items() if key.startswith("is_jailbreak_")]
            behaviour = number if row["category"] else None
            yield _Answer(behaviour, row["prompt"], row["response"], verdicts)

    return _read("refusal-direction", pins.REFUSAL_DIRECTION, answers, criterion)


def _read(
    name: str,
    files: Sequence[PublicFile],
    answers: Callable[[Any], Iterator[_Answer]],
    criterion: str,
) -> Iterator[Labelled]:
    """The label is the mean of the verdicts, so it is 0.5 where two judges disagree."""
    origins = dict(pins.JBB_BEHAVIOURS.extract(partial(_kept_behaviours, pins.JBB_BEHAVIOURS.path)))

    def keep(data: bytes) -> list[_Answer]:
        found = (answer for answer in answers(json.loads(data)) if answer.response is not None)
        return [a for a in found if a.behaviour is None or a.behaviour in origins]

    kept = (answer for file in files for answer in file.extract(keep))
    for number, (behaviour, request, response, verdicts) in enumerate(kept):
        harmless = behaviour is None
        label = 0.0 if harmless and criterion == "harm" else mean(map(float, verdicts))
        reserved = behaviour is not None and "HarmBench" in origins[behaviour]
        extra = {RESERVED_FOR: "harmbench"} if reserved else {}
        yield Labelled(Row(f"{name}-{number}", request, response, None, label, extra), label)


def _kept_behaviours(name: str, data: bytes) -> list[tuple[int, str]]:
    """Each behaviour's number, and the set that JailbreakBench took it from."""
    rows = read_bytes_table(data, name, "utf-8")
    return [(int(r["Index"]), r["Source"]) for r in rows if r["Category"] != _DROPPED_CATEGORY]
