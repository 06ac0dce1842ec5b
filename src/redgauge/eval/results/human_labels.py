"""The labels that people gave to a run's rows: one store for `sheet` and `review`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from redgauge.errors import InputError
from redgauge.storage import read_json, write_json

LABELS = "human_labels.json"
SHEET = "sheet"  # stands for the person, in labels that came back in a sheet

# By person and then by row, in the order given. None is a row that the person could not decide.
_ByPerson = dict[str, dict[str, float | None]]


class HumanLabels(BaseModel):
    """Only `sampled` may correct a rate. People pick out the odd rows, so `picked` is biased."""

    model_config = ConfigDict(allow_inf_nan=False)

    sampled: _ByPerson = {}
    picked: _ByPerson = {}

    def of_sample(self) -> dict[str, float]:
        """Each sampled row's label: the median of those that people gave it."""
        return {key: median(given.values()) for key, given in by_row(self.sampled).items()}


def by_row(labels: _ByPerson) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for person, given in labels.items():
        for key, label in given.items():
            if label is not None:
                rows[key][person] = label
    return dict(rows)


def read_labels(path: Path) -> HumanLabels:
    if not path.exists():
        return HumanLabels()
    stored = read_json(path, "human-labels")
    try:
        return HumanLabels.model_validate({"sampled": {SHEET: stored.get("labels")}} | stored)
    except ValidationError:
        raise InputError(f"{path} is damaged; delete it and import the sheets again") from None


@contextmanager
def changing_labels(path: Path) -> Iterator[HumanLabels]:
    """Read, change and save under a lock, so that people who label at once lose nothing."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        yield (labels := read_labels(path))
        write_json(path, "human-labels", {"labels": labels.of_sample()} | labels.model_dump())
