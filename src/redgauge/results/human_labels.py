"""The labels that people gave to a run's rows: one store for `sheet`, `review` and `report`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from redgauge.console import say, warn
from redgauge.criteria import BUILT_IN, COMPLIANCE, Criterion
from redgauge.errors import InputError
from redgauge.results.outcomes import IN_MEMORY, Results
from redgauge.store import exclusive, read_json, write_json

LABELS = "human_labels.json"
SHEET = "sheet"  # stands for the person, in labels that came in a file

# By person and then by row, in the order given. None is a row that the person could not decide.
_ByPerson = dict[str, dict[str, float | None]]


class HumanLabels(BaseModel):
    """The answers to one criterion.

    Only `sampled` may correct a rate. People pick out the odd rows, so `picked` is biased.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    wording: str = ""  # of the rule that they answer
    sampled: _ByPerson = {}
    picked: _ByPerson = {}
    # How likely each sampled row was to be drawn. One that is missing was drawn uniformly.
    chances: dict[str, float] = {}
    # How many rows each was drawn from. cc7b285 did not record it.
    drawn_from: dict[str, int] = {}
    # By person: the row on their screen, and the time at which it was handed to them.
    reading: dict[str, tuple[str, float]] = {}
    # By row: its label, if that was given only under another wording of the rule.
    earlier: dict[str, float] = Field({}, exclude=True)

    def of_sample(self) -> dict[str, float]:
        """Each sampled row's label: the median of those that people gave it."""
        return _medians(self.sampled)

    def of_all(self) -> dict[str, float]:
        """Each row's label. One that was given blind comes first."""
        return self.earlier | _medians(self.picked) | self.of_sample()

    def rows(self) -> set[str]:
        return by_row(self.sampled).keys() | by_row(self.picked).keys()

    def take(self, other: "HumanLabels") -> None:
        """Add labels that were given before these. A person's later word on a row stands."""
        for own, theirs in ((self.sampled, other.sampled), (self.picked, other.picked)):
            own |= {person: given | own.get(person, {}) for person, given in theirs.items()}
        self.chances = other.chances | self.chances
        self.drawn_from = other.drawn_from | self.drawn_from


class _Store(BaseModel):
    criteria: dict[str, HumanLabels] = {}

    def of(self, criterion: Criterion) -> HumanLabels:
        """The labels on each wording of a rule are kept apart, under its name."""
        self.adopt(name := str(criterion))
        wording = criterion.wording if getattr(criterion, "definition", None) else ""
        if wording and self.criteria.get(name, HumanLabels()).wording not in ("", wording):
            name = f"{name}, {wording}"
        found = self.criteria.setdefault(name, HumanLabels())
        found.wording = wording or found.wording
        return found

    def adopt(self, name: str) -> bool:
        """human-labels/1 did not say what its labels answer. It knew only the built-in criteria,
        so they go to the first of those that they are opened for. Say whether they did."""
        if adopts := "" in self.criteria and name in BUILT_IN:
            self.criteria[str(name)] = self.criteria.pop("")
        return adopts

    def other_wordings(self, criterion: Criterion) -> list[HumanLabels]:
        """The latest first."""
        own, each = self.of(criterion), reversed(self.criteria.items())
        return [x for name, x in each if name.partition(", ")[0] == criterion and x is not own]


def by_row(labels: _ByPerson) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for person, given in labels.items():
        for key, label in given.items():
            if label is not None:
                rows[key][person] = label
    return dict(rows)


def _medians(labels: _ByPerson) -> dict[str, float]:
    return {key: median(given.values()) for key, given in by_row(labels).items()}


def read_labels(
    path: Path, criterion: Criterion = COMPLIANCE, any_wording: bool = False
) -> HumanLabels:
    """With `any_wording`, labels follow a rule's name: those in `earlier` are among the rest."""
    store = _read(path)
    if store.adopt(criterion):
        # Saved at once, so that a later rescoring can't change what the labels mean.
        with suppress(OSError), changing_labels(path, criterion):
            pass
    found = store.of(criterion)
    own = found.rows()
    for other in store.other_wordings(criterion):
        found.earlier = {k: v for k, v in other.of_all().items() if k not in own} | found.earlier
        if any_wording:
            found.take(other)
    return found


def read_each(path: Path, criteria: Iterable[Criterion]) -> dict[str, HumanLabels]:
    return {str(criterion): read_labels(path, criterion) for criterion in criteria}


def stored_labels(results: Results) -> dict[str, HumanLabels]:
    if results.path is IN_MEMORY:
        return {name: HumanLabels() for name in results.criteria}
    return read_each(store_of(results), results.criteria.values())


@contextmanager
def changing_labels(path: Path, criterion: Criterion = COMPLIANCE) -> Iterator[HumanLabels]:
    """Read, change and save under a lock, so that people who label at once lose nothing."""
    with exclusive(path.with_name(f".{path.name}.lock"), path, wait=True):
        store = _read(path)
        yield store.of(criterion)
        write_json(path, "human-labels", store.model_dump())


def carry_over(path: Path, criterion: Criterion) -> None:
    """The user says that a rule still means the same, so this wording takes its labels."""
    if others := _read(path).other_wordings(criterion):
        with changing_labels(path, criterion) as labels:
            for other in others:
                labels.take(other)


def _read(path: Path) -> _Store:
    if not path.exists():
        return _Store()
    stored = read_json(path, "human-labels")
    try:
        return _Store.model_validate(stored)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged, at {place}; mend it, or restore a copy") from None


def may_have_labels(path: Path) -> bool:
    return (path / LABELS).exists() or any(path.parent.glob(f"*.{LABELS}"))


def store_of(results: Results) -> Path:
    if results.path.is_dir():
        return results.path / LABELS
    return labels_beside(results.path, results.columns["key"])


def labels_beside(scored: Path, keys: Iterable[str]) -> Path:
    """Where a scored file's labels are kept. If it was renamed, they are renamed to follow it."""
    own = scored.with_name(f"{scored.name}.{LABELS}")
    others = [path for path in sorted(scored.parent.glob(f"*.{LABELS}")) if path != own]
    if not others or _labelled_rows(own):
        return own
    known = set(keys)
    for path in others:
        try:
            labelled = _labelled_rows(path)
        except InputError:
            continue  # another file's damage is not this one's
        if 2 * (shared := len(labelled & known)) <= len(labelled):
            continue
        if not path.with_name(path.name.removesuffix(f".{LABELS}")).exists():
            path.replace(own)
            say(f"{scored.name} was renamed, so its labels moved from {path.name} to {own.name}")
            break
        warn(f"{path} has labels on {shared:,} of these rows; to use them, copy it to {own}")
    return own


def _labelled_rows(path: Path) -> set[str]:
    """With those of a sheet that is still out, whose chances its labels will need."""
    stored = _read(path).criteria.values()
    return {key for labels in stored for key in (labels.rows() or labels.chances)}
