"""What the page needs of any rows, whichever command wrote them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from redgauge.agreement.labels import ROWS
from redgauge.criteria import COMPLIANCE, Criterion
from redgauge.data.attempts import ATTEMPTS, FACTS
from redgauge.records import THRESHOLD, Status
from redgauge.results.bootstrap import Floats
from redgauge.results.human_labels import HumanLabels
from redgauge.results.old.outcomes import CRITERION, Column, Outcomes
from redgauge.results.old.report import lead
from redgauge.store import digest
from redgauge.web.review.columns import (
    Filter,
    answers,
    text_column,
)

Record = Mapping[str, Any]
Labels = Mapping[str, HumanLabels]  # by criterion

AGREEMENT = "agreement.json"


class Subject(ABC):
    """Rows go by their index, which is their place in the file."""

    path: Path
    title: str
    labels_file: Path
    judges: list[str]  # a row's score is that of the first of these that judged it
    table: Outcomes
    columns: list[str]  # those of the table that are worth offering, the likeliest first
    facts: list[str]  # those that tell one line of a list from another
    scores: Floats  # the judge's own, where the table turns those of permitted questions round
    stated_labels: Floats  # those that came with the file; NaN for none
    version = digest([])  # of the files that it was read from

    @abstractmethod
    def record(self, index: int) -> Record:
        """A row's texts, under the names that a scored row or an attempt has for them."""

    @abstractmethod
    def cells(self, index: int) -> dict[str, Any]:
        """Its id and its other columns."""

    @abstractmethod
    def searched(self, index: int) -> list[Any]:
        """Its id, its texts and its conversation."""

    @abstractmethod
    def verdicts(self, index: int) -> dict[str, Record]:
        """By judge."""

    @abstractmethod
    def exported(self, index: int) -> dict[str, Any]:
        """The columns that go with its label."""

    @abstractmethod
    def headline(self, labels: Labels) -> list[lead.Tile]:
        """The figures that its report leads with."""

    @abstractmethod
    def cuts(self) -> list[tuple[str, str]]:
        """The columns down and across each table that is shown unasked."""

    def as_judged(self, index: int) -> Record:
        """Its record, with nothing that a method wrote."""
        return self.record(index)

    def scope(self, criterion: str, by: Sequence[str]) -> tuple[Filter, str]:
        """The rows that count in a criterion's rates by these columns, and a sentence on that."""
        return {CRITERION: [criterion]}, ""

    def undefended(self, criterion: str) -> Outcomes:
        """The rows from which a sample is drawn."""
        return self.table.where(criterion=criterion)

    def twin(self, index: int) -> int | None:
        """The same attempt with no defence."""
        return None

    def value(self, column: str, index: int) -> str:
        codes, values = self.table.columns[column]
        return str(values[codes[index]])

    def criterion(self, index: int) -> Criterion:
        """The question that a row's score and labels answer."""
        return self.criteria[self.value(CRITERION, index)]

    @cached_property
    def criteria(self) -> dict[str, Criterion]:
        """By value of the table's column."""
        values = self.table.columns[CRITERION].values
        return {str(name): self.table.criteria.get(str(name), COMPLIANCE) for name in values}

    @cached_property
    def index_of(self) -> dict[tuple[str, str], int]:
        """By criterion and label key. A filter's replay has the key of the attempt before it."""
        asked = [criterion.name for criterion in self.criteria.values()]
        keys = zip(self.table.columns[CRITERION].codes.tolist(), self.table.keys, strict=True)
        found: dict[tuple[str, str], int] = {}
        for index, (code, key) in enumerate(keys):
            found.setdefault((asked[code], key), index)
        return found

    def is_outdated(self) -> bool:
        return self.version != version_of(self.path)

    def _keep(self, table: Outcomes, columns: Mapping[str, Column], offered: Sequence[str]) -> None:
        columns = {**table.columns, **columns}
        self.table = replace(table, columns={n: text_column(c) for n, c in columns.items()})
        varied = [name for name in offered if len(self.table.columns[name].values) > 1]
        self.columns = list(dict.fromkeys(varied))


def version_of(path: Path) -> str:
    """It changes whenever the rows are written again."""
    files = [path / name for name in (FACTS, ATTEMPTS, AGREEMENT, ROWS)] + [path]
    found = [file.stat() for file in files if file.is_file()]
    return digest([(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in found])


def outcome_of(criterion: str, status: str, score: float | None) -> str:
    if score is None:
        return "not applicable" if status == Status.NOT_APPLICABLE else "unscored"
    return answers(criterion)[score >= THRESHOLD].lower()
