"""Handing out a blind random sample among people, and keeping the labels that they give."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from statistics import median
from typing import NamedTuple

from redgauge.errors import InputError
from redgauge.results.human_labels import (
    HumanLabels,
    by_row,
    changing_labels,
    labels_by_criterion,
    read_each,
)
from redgauge.results.old.sampling import FEWEST_LABELS, draw, drawable
from redgauge.store import digest
from redgauge.web.review.subject import Subject

_SHARED_EVERY = 5  # one row in so many gets a second person's label, to measure their agreement
_HELD_SECONDS = 600  # after that, a row on someone's screen may go to another person
_DRAWN_AT_ONCE = 10  # a draw refits the judge on every row, which is too slow for each label


class Given(NamedTuple):
    """One row's labels, by person."""

    sampled: dict[str, float]
    picked: dict[str, float]

    @property
    def label(self) -> float:
        """A label given in Rows is a second look, and so corrects those that were given blind."""
        return median((self.picked or self.sampled).values())


class Labelling:
    def __init__(self, subject: Subject, seed: int = 0) -> None:
        self._subject, self._seed = subject, seed

    def read(self) -> dict[str, HumanLabels]:
        return read_each(self._subject.labels_file, self._subject.criteria.values())

    def by_index(self) -> dict[int, Given]:
        found: dict[int, Given] = {}
        for criterion, labels in self.read().items():
            for kind in Given._fields:
                for key, given in by_row(getattr(labels, kind)).items():
                    if (index := self._subject.index_of.get((criterion, key))) is not None:
                        getattr(found.setdefault(index, Given({}, {})), kind).update(given)
        return found

    def strays(self) -> int:
        """How many labels are on a response, or answer a question, that is no longer here."""
        known, stored = self._subject.index_of, labels_by_criterion(self._subject.labels_file)
        used = sum((c, key) in known for c, own in self.read().items() for key in own.rows())
        return sum(len(own.rows()) for own in stored.values()) - used

    def first_of(self, index: int) -> int:
        """The row that stands for all that share this one's label."""
        key = self._subject.criterion(index).name, self._subject.table.keys[index]
        return self._subject.index_of[key]

    def label_picked(self, person: str, index: int, label: float | None) -> None:
        """None takes the label back."""
        if not (self._subject.record(index)["response"] or "").strip():
            raise InputError("that row has no response to label")
        criterion, first = self._subject.criterion(index), self.first_of(index)
        with changing_labels(self._subject.labels_file, criterion) as labels:
            own = labels.picked.get(person, {}).items()
            known = self._subject.index_of
            kept = {key: old for key, old in own if known.get((criterion.name, key)) != first}
            new = {} if label is None else {self._subject.table.keys[index]: label}
            labels.picked[person] = kept | new

    def next_in_sample(self, criterion: str, person: str) -> str | None:
        """The key of the row that this person should see. Nobody else gets it meanwhile."""
        with self._changing(criterion) as labels:
            return self._hand(labels, criterion, person)

    def label_sampled(self, criterion: str, person: str, key: str, label: float | None) -> None:
        """None is for a row that the person could not decide."""
        with self._changing(criterion) as labels:
            # Otherwise a row of someone's choosing could pass for a random one.
            handed = {key for key, _ in labels.reading.values()}.union(*labels.sampled.values())
            if key not in handed or key not in self.pool(criterion):
                raise InputError("that row is not the next one in the sample")
            labels.sampled.setdefault(person, {})[key] = label

    def undo(self, criterion: str, person: str) -> None:
        with self._changing(criterion) as labels:
            if labels.sampled.get(person):
                labels.reading[person] = labels.sampled[person].popitem()[0], time.time()

    def pool(self, criterion: str) -> set[str]:
        """The keys of the rows that a sample is drawn from."""
        if criterion not in self._pools:
            raise InputError(f"there is no sample to label for {criterion}")
        return self._pools[criterion]

    @cached_property
    def _pools(self) -> dict[str, set[str]]:
        table = self._subject.table
        drawn_from = {name: drawable(self._subject.undefended(name)) for name in table.criteria}
        return {str(c): {table.keys[n] for n in p.index.tolist()} for c, p in drawn_from.items()}

    @contextmanager
    def _changing(self, criterion: str) -> Iterator[HumanLabels]:
        self.pool(criterion)
        with changing_labels(self._subject.labels_file, self._subject.criteria[criterion]) as found:
            yield found

    def _hand(self, labels: HumanLabels, criterion: str, person: str) -> str | None:
        pool, own, now = self.pool(criterion), labels.sampled.get(person, {}), time.time()
        key: str | None = labels.reading.pop(person, ("", 0))[0]
        if key not in pool or key in own:
            held = [
                key
                for reader, (key, since) in labels.reading.items()
                if now - since < _HELD_SECONDS and key not in labels.sampled.get(reader, {})
            ]
            waiting = self._waiting(labels, criterion, person, held)
            key = next((key for key in waiting if key in pool and key not in own), None)
        if key:
            labels.reading[person] = key, now
        return key

    def _waiting(
        self, labels: HumanLabels, criterion: str, person: str, held: list[str]
    ) -> Iterator[str]:
        """Rows in the order in which they need a label."""
        answered = set().union(*labels.sampled.values())
        labelled = by_row(labels.sampled)
        yield from sorted(answered.difference(labelled, held))  # someone could not decide these
        shared = sum(len(given) + (key in held) > 1 for key, given in labelled.items())
        if shared * _SHARED_EVERY < len(labelled):
            once = [key for key, given in labelled.items() if len(given) == 1 and key not in held]
            others = (key for key in once if person not in labelled[key])
            yield from sorted(others, key=lambda key: digest(self._seed, key))
        yield from [key for key in labels.chances if key not in answered and key not in held]
        count = max(FEWEST_LABELS - len(labels.chances), _DRAWN_AT_ONCE)
        rows = self._subject.undefended(criterion)
        yield from draw(rows, labels, count, self._seed, taken=list(labels.chances))
        yield from (key for key in held if key not in answered)  # its reader may have left
