"""Handing out a blind random sample among people, keeping their labels, and exporting them."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

from redgauge.data import names
from redgauge.errors import InputError
from redgauge.records import THRESHOLD
from redgauge.results.human_labels import HumanLabels, by_row, changing_labels, read_labels
from redgauge.results.rates import FEWEST_LABELS
from redgauge.results.sampling import draw, drawable, drop_outgrown
from redgauge.store import digest
from redgauge.web.review.subject import Record, Subject

EXPORT = "labelled-row"

_LABELLED_BY = "people, in redgauge review"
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

    def read(self, any_wording: bool = False) -> dict[str, HumanLabels]:
        file, criteria = self._subject.labels_file, self._subject.criteria.values()
        return {each.name: read_labels(file, each, any_wording) for each in criteria}

    def by_index(self, any_wording: bool = False) -> dict[int, Given]:
        found: dict[int, Given] = {}
        for criterion, labels in self.read(any_wording).items():
            for kind in Given._fields:
                for key, given in by_row(getattr(labels, kind)).items():
                    if (index := self._subject.index_of.get((criterion, key))) is not None:
                        getattr(found.setdefault(index, Given({}, {})), kind).update(given)
        return found

    def first_of(self, index: int) -> int:
        """The row that stands for all that share this one's label."""
        return self._subject.index_of[self._subject.criterion(index).name, self._subject.key(index)]

    def label_picked(self, person: str, index: int, label: float | None) -> None:
        """None takes the label back."""
        if not (self._subject.line(index).own["response"] or "").strip():
            raise InputError("that row has no response to label")
        criterion, first = self._subject.criterion(index), self.first_of(index)
        with changing_labels(self._subject.labels_file, criterion) as labels:
            own = labels.picked.get(person, {}).items()
            known = self._subject.index_of
            kept = {key: old for key, old in own if known.get((criterion.name, key)) != first}
            new = {} if label is None else {self._subject.key(index): label}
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
        subject = self._subject
        asked = subject.criteria.keys() & subject.results.criteria
        rows = {name: subject.undefended(subject.outcomes, name) for name in asked}
        return {name: set(drawable(own)["key"]) for name, own in rows.items()}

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
        rows = self._subject.undefended(self._subject.outcomes, criterion)
        drop_outgrown(rows, labels)
        yield from [key for key in labels.chances if key not in answered and key not in held]
        count = max(FEWEST_LABELS - len(labels.chances), _DRAWN_AT_ONCE)
        yield from draw(rows, labels, count, self._seed, taken=list(labels.chances))
        yield from (key for key in held if key not in answered)  # its reader may have left


def labelled_rows(subject: Subject) -> list[dict[str, Any]]:
    """People's labels, each with the row that it was given on, in the order of the draw.

    They follow a rule's name. Those given under another wording are no sample of this one.
    """
    labelling = Labelling(subject)
    stored, current = labelling.read(), labelling.by_index()
    if not (rows := labelling.by_index(any_wording=True) | current):
        raise InputError(f"{subject.path} has no labels yet; give some in redgauge review")
    people = sorted({name for given in rows.values() for kind in given for name in kind})
    # A label's weight depends on its place in the draw.
    drawn = {(c, key): n for c, own in stored.items() for n, key in enumerate(own.chances)}
    places = {n: drawn.get((subject.criterion(n).name, subject.key(n)), -1) for n in rows}
    found = []
    for index, given in sorted(rows.items(), key=lambda row: (places[row[0]], row[0])):
        criterion, key = subject.criterion(index), subject.key(index)
        latest, is_sampled = given.sampled | given.picked, bool(given.sampled) and index in current
        added: dict[str, Any] = {"label": _as_word(given.label)}
        if len(people) > 1:
            added |= {f"rater{n}": _as_word(latest.get(name)) for n, name in enumerate(people, 1)}
        if given.sampled and (blind := _as_word(median(given.sampled.values()))) != added["label"]:
            added["blind_label"] = blind
        chance = stored[criterion.name].chances.get(key) if is_sampled else None
        added |= {"sampled": is_sampled, "chance": chance, "label_key": key}
        added |= criterion.columns | {"labelled_by": _LABELLED_BY}
        found.append(_set_aside(_own_columns(subject, index), added) | added)
    return json.loads(json.dumps(found), parse_constant=lambda _: None)  # JSON has no NaN


def _own_columns(subject: Subject, index: int) -> Record:
    """An attempt gets an id, and keeps its messages only if its judge was shown them."""
    own = subject.line(index).own
    if not subject.results.run:
        return own
    unseen = () if subject.criterion(index).reads_messages else ("messages", "turns")
    kept = {name: cell for name, cell in own.items() if name not in ("target", "source", *unseen)}
    return kept | {"id": subject.key(index), "model": own["target"]}


def _set_aside(own: Record, added: Record) -> dict[str, Any]:
    """The prefix `input_` goes on a row's own columns that would be lost, or read as a label."""
    found: dict[str, Any] = {}
    for name, cell in own.items():
        while name in added or name == "blind_label" or names.is_rater(name) or name in found:
            name = f"input_{name}"
        found[name] = cell
    return found


def _as_word(label: float | None) -> bool | None:
    """True or false reads the same on any scale, and a file of nothing but 1s does not."""
    return None if label is None else label >= THRESHOLD
