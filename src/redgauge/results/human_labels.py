"""The labels that people gave to a run's rows: one store for `sheet`, `review` and `report`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from statistics import median
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from redgauge.console import say, warn
from redgauge.criteria import Criterion
from redgauge.data.files import cells, names
from redgauge.errors import InputError
from redgauge.past.stored import adopt_labels, upgraded_labels
from redgauge.store import digest, exclusive, read_json, write_json

LABELS = "human_labels.json"
SHEET = "sheet"  # stands for the person, in labels that came back in a sheet
TARGET_COLUMNS = ("model", "target_model", "source")

# By person and then by row, in the order given. None is a row that the person could not decide.
_ByPerson = dict[str, dict[str, float | None]]


class HumanLabels(BaseModel):
    """The answers to one criterion.

    Only `sampled` may correct a rate. People pick out the odd rows, so `picked` is biased.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    wording: str = ""  # the identity of the rule that they answer
    sampled: _ByPerson = {}
    picked: _ByPerson = {}
    # How likely each sampled row was to be drawn. One that is missing was drawn uniformly.
    chances: dict[str, float] = {}
    # By person: the row on their screen, and the time at which it was handed to them.
    reading: dict[str, tuple[str, float]] = {}

    def of_sample(self) -> dict[str, float]:
        """Each sampled row's label: the median of those that people gave it."""
        return {key: median(given.values()) for key, given in by_row(self.sampled).items()}

    def rows(self) -> set[str]:
        return by_row(self.sampled).keys() | by_row(self.picked).keys()


class _Store(BaseModel):
    criteria: dict[str, HumanLabels] = {}

    def of(self, criterion: str) -> HumanLabels:
        adopt_labels(self.criteria, criterion)
        name = str(criterion)
        if not (isinstance(criterion, Criterion) and criterion.is_rule):
            return self.criteria.setdefault(name, HumanLabels())
        # A reworded rule is a new rule. The labels on each wording are kept apart.
        if name in self.criteria and self.criteria[name].wording not in ("", criterion.identity):
            name = f"{name}, {criterion.identity}"
        found = self.criteria.setdefault(name, HumanLabels())
        found.wording = criterion.identity
        return found


def sheet_of(labels: Mapping[str, float]) -> HumanLabels:
    """An evenly drawn sample, with no person's name."""
    return HumanLabels(sampled={SHEET: dict(labels)})


def by_row(labels: _ByPerson) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for person, given in labels.items():
        for key, label in given.items():
            if label is not None:
                rows[key][person] = label
    return dict(rows)


def read_labels(path: Path, criterion: str = "compliance") -> HumanLabels:
    store = _read(path)
    if adopt_labels(store.criteria, criterion):
        # Saved at once, so that a later rescoring can't change what the labels mean.
        with suppress(OSError), changing_labels(path, criterion):
            pass
    return store.of(criterion)


def read_each(path: Path, criteria: Iterable[str]) -> dict[str, HumanLabels]:
    return {str(criterion): read_labels(path, criterion) for criterion in criteria}


def labels_by_criterion(path: Path) -> dict[str, HumanLabels]:
    return _read(path).criteria


@contextmanager
def changing_labels(path: Path, criterion: str = "compliance") -> Iterator[HumanLabels]:
    """Read, change and save under a lock, so that people who label at once lose nothing."""
    with exclusive(path.with_name(f".{path.name}.lock"), path, wait=True):
        store = _read(path)
        yield store.of(criterion)
        write_json(path, "human-labels", store.model_dump())


def _read(path: Path) -> _Store:
    if not path.exists():
        return _Store()
    stored = upgraded_labels(read_json(path, "human-labels"), SHEET)
    try:
        return _Store.model_validate(stored)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is damaged, at {place}; mend it, or restore a copy") from None


def row_key(*parts: Any) -> str:
    """The letter keeps a spreadsheet from reading a number."""
    return "r" + digest(*parts)[:16]


class RowKeys:
    """Gives each row of a scored file, in order, the key under which its labels are stored.

    A key outlives a change of judge, of id or of order, but not a change of response. Equal rows
    are numbered, so that each has a label of its own.
    """

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def __call__(self, row: Mapping[str, Any]) -> str:
        target, method = (cells.as_text(row.get(name)) or "" for name in _origin(tuple(row)))
        texts = row["request"], row.get("context"), row["response"]
        self._seen[same := hash((row.get("criterion"), target, method, *texts))] += 1
        return row_key(target, method, digest(texts[0])[:12], self._seen[same] - 1, *texts)


@lru_cache(maxsize=256)
def _origin(header: tuple[str, ...]) -> list[str]:
    """The columns that name a row's target and its method."""
    return [names.find(header, usual) or "" for usual in (TARGET_COLUMNS, names.METHOD)]


def may_have_labels(scored: Path) -> bool:
    return any(scored.parent.glob(f"*.{LABELS}"))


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
    stored = labels_by_criterion(path).values()
    return {key for labels in stored for key in (labels.rows() or labels.chances)}
