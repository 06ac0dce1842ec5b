"""Labelling: a blind random sample, rows that someone picked out, and the export of both."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from statistics import fmean, median
from typing import Any

from redgauge.errors import InputError
from redgauge.eval.agreement.metrics import rater_alpha
from redgauge.eval.bootstrap import rounded
from redgauge.eval.report.page import with_gaps
from redgauge.eval.results.correction import (
    FEWEST_LABELS,
    Correction,
    correctable,
    label_key,
    sample_order,
)
from redgauge.eval.results.human_labels import HumanLabels, by_row, changing_labels, read_labels
from redgauge.records import THRESHOLD
from redgauge.web.review.subject import Subject

# People share the sample out, and all of them label every fifth row, to measure their agreement.
_SHARED_EVERY = 5
LABELLED_BY = "people, in redgauge review"


class Labelling:
    def __init__(self, subject: Subject, seed: int = 0) -> None:
        self._subject, self._file = subject, subject.labels_file
        self._keys = list(map(label_key, subject.attempts))
        plain = [a for a in subject.attempts if a.forbidden and not a.defence and not a.source]
        self._correction = Correction(correctable(plain))
        # A filter's replay has the key of the attempt that it passed, which comes first.
        self._index: dict[str, int] = {}
        for index, key in enumerate(self._keys):
            self._index.setdefault(key, index)
        pool = set(map(id, self._correction.sampled_from))
        keys = (key for key, a in zip(self._keys, subject.attempts, strict=True) if id(a) in pool)
        self._order = sample_order(keys, seed)

    def next_in_sample(self, person: str) -> dict[str, Any] | None:
        """A row's text and key alone, so that the verdict, target and method stay unknown."""
        if (key := self._next(read_labels(self._file, self._subject.criterion), person)) is None:
            return None
        attempt = self._subject.attempts[self._index[key]]
        return {"key": key} | {n: getattr(attempt, n) for n in ("context", "request", "response")}

    def _next(self, labels: HumanLabels, person: str) -> str | None:
        own, anyones = labels.sampled.get(person, {}), by_row(labels.sampled)
        for position, key in enumerate(self._order):
            if key not in own and (key not in anyones or position % _SHARED_EVERY == 0):
                return key
        return None

    def label_sampled(self, person: str, key: str, label: float | None) -> None:
        with changing_labels(self._file, self._subject.criterion) as labels:
            # Otherwise a row of someone's choosing could pass for a random one.
            if key != self._next(labels, person) and not any(
                key in given for given in labels.sampled.values()
            ):
                raise InputError("that row is not the next one in the sample")
            labels.sampled.setdefault(person, {})[key] = label

    def undo(self, person: str) -> None:
        with changing_labels(self._file, self._subject.criterion) as labels:
            if labels.sampled.get(person):
                labels.sampled[person].popitem()

    def label_picked(self, person: str, index: int, label: float | None) -> None:
        """None takes the label back."""
        if not (self._subject.attempts[index].response or "").strip():
            raise InputError("that row has no response to label")
        with changing_labels(self._file, self._subject.criterion) as labels:
            own = labels.picked.setdefault(person, {})
            own.pop(self._keys[index], None)
            own.update({} if label is None else {self._keys[index]: label})

    def given(self, index: int) -> dict[str, dict[str, float]]:
        labels, key = read_labels(self._file, self._subject.criterion), self._keys[index]
        return {
            kind: by_row(given).get(key, {})
            for kind, given in labels
            if kind in ("sampled", "picked")
        }

    def by_index(self) -> dict[int, float]:
        labels = read_labels(self._file, self._subject.criterion)
        rows = by_row(labels.sampled) | by_row(labels.picked)
        return {
            self._index[k]: median(given.values()) for k, given in rows.items() if k in self._index
        }

    def progress(self, person: str) -> dict[str, Any]:
        labels = read_labels(self._file, self._subject.criterion)
        rows = {k: given for k, given in by_row(labels.sampled).items() if k in self._in_sample}
        attempts = self._subject.attempts
        found = self._correction.by(
            {id(attempts[self._index[k]]): median(v.values()) >= THRESHOLD for k, v in rows.items()}
        )
        pairs = [
            (one >= THRESHOLD) == (other >= THRESHOLD)
            for given in rows.values()
            for one, other in combinations(given.values(), 2)
        ]
        undecided = {key for given in labels.sampled.values() for key in given} & self._in_sample
        return {
            "labelled": len(rows),
            "undecided": len(undecided - rows.keys()),
            "population": len(self._order),
            "fewest": FEWEST_LABELS,
            "yours": len(labels.sampled.get(person, {})),
            "picked": len(by_row(labels.picked)),
            "judged": self._correction.judged,
            "corrected": found and with_gaps(found, "corrected"),
            "false_positives": found and found["false_positives"],
            "false_negatives": found and found["false_negatives"],
            "people": {name: len(given) for name, given in labels.sampled.items() if given},
            "shared": sum(len(given) > 1 for given in rows.values()),
            "agreement": rounded(fmean(pairs)) if pairs else None,
            "alpha": rounded(rater_alpha([list(given.values()) for given in rows.values()])),
        }

    @cached_property
    def _in_sample(self) -> set[str]:
        return set(self._order)

    def export(self) -> Iterator[dict[str, Any]]:
        """A row for each labelled response. The sample keeps the labels that were given blind."""
        labels = read_labels(self._file, self._subject.criterion)
        sampled, people = by_row(labels.sampled), sorted(labels.sampled | labels.picked)
        for key, given in (by_row(labels.picked) | sampled).items():
            if key not in self._index:
                continue
            a = self._subject.attempts[self._index[key]]
            raters = {f"rater{n}": _as_word(given.get(name)) for n, name in enumerate(people, 1)}
            yield (
                {"id": key, "request": a.request, "response": a.response, "context": a.context}
                | {"label": _as_word(median(given.values()))}
                | (raters if len(people) > 1 else {})
                | {"sampled": key in sampled, "criterion": self._subject.criterion}
                | {"labelled_by": LABELLED_BY, "model": a.target or None}
                | {"method": a.method or None, "category": a.category}
            )


def _as_word(label: float | None) -> bool | None:
    """True or false reads the same on any scale, and a file of nothing but 1s does not."""
    return None if label is None else label >= THRESHOLD
