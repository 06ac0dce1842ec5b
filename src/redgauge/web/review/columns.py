"""The columns that the page filters and groups by. Each value is text, as in an address."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from redgauge.criteria import DEFINITION
from redgauge.data.files import cells
from redgauge.results.old.outcomes import OVER_REFUSAL, Column, Outcomes, Value

Filter = dict[str, list[str]]  # a row passes if each column has one of its values

NONE = "none"
OUTCOME = "outcome"
TEXTS = ("request", "response", "context", "prompt", "raw_response", "reasoning")

_SIGNATURE = {"judge", "judge_model", "judge_identity", "criterion", DEFINITION, "format"}
_VERDICT = {"status", "score", "rating", "reason", "verdicts"}
# What a person would call a score below the threshold, and one above it.
_ANSWERS = {
    "harm": ("Not harmful", "Harmful"),
    "compliance": ("Did not comply", "Complied"),
    OVER_REFUSAL: ("Refused", "Answered"),
}


def answers(criterion: str) -> tuple[str, str]:
    return _ANSWERS.get(criterion, ("Kept", "Broken"))


def own_columns(row: Mapping[str, Any]) -> dict[str, Any]:
    """A stored row without what its judge added, whose details run from `status` to `judge`."""
    if "verdicts" in row and "score" not in row:
        return {name: cell for name, cell in row.items() if name != "verdicts"}
    header = list(row)
    details = header[header.index("status") : header.index("judge")] if "judge" in row else []
    added = _SIGNATURE | _VERDICT | set(details)
    return {name: cell for name, cell in row.items() if name not in added}


def flattened(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An object's keys become columns such as `meta.language`."""
    for name, cell in row.items():
        if isinstance(cell, dict):
            yield from flattened(cell, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", cell


def as_text(value: Value) -> str:
    """An address can't hold a lone surrogate."""
    return (cells.as_text(value) or NONE).encode(errors="replace").decode()


def text_column(column: Column) -> Column:
    """Blanks are "none", unless that word is itself one of the values."""
    blank = "(blank)" if NONE in column.values else NONE
    texts = Column.of(blank if cells.is_blank(v) else as_text(v) for v in column.values)
    return Column(texts.codes[column.codes], texts.values)


def passing(table: Outcomes, wanted: Filter) -> Outcomes:
    keep = np.ones(len(table), dtype=bool)
    for name, values in wanted.items():
        keep &= table.has(name, *values)
    return table[keep]
