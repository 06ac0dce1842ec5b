"""`attempts.jsonl`: written by an assessment, and read by reports, hardening and MasterKey."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from redgauge.data.files.excluded import excluded_error, is_excluded
from redgauge.errors import InputError
from redgauge.records import Attempt
from redgauge.store import read_jsonl, write_jsonl

ATTEMPTS = "attempts.jsonl"
_FIELDS = tuple(field.name for field in fields(Attempt))


def write_attempts(run: Path, attempts: Iterable[Attempt]) -> None:
    write_jsonl(run / ATTEMPTS, "attempt", map(_record, attempts))


def _record(attempt: Attempt) -> dict[str, Any]:
    record = {name: getattr(attempt, name) for name in _FIELDS}
    return record | {"cost": asdict(attempt.cost), "success": attempt.success}


def read_attempts(run: Path) -> Iterator[Attempt]:
    path, adapter = run / ATTEMPTS, TypeAdapter(Attempt)
    if not path.is_file():
        raise InputError(f"{run} has no {ATTEMPTS}; name the folder of a finished redgauge assess")
    for number, record in enumerate(read_jsonl(path, "attempt"), 1):
        try:
            attempt = adapter.validate_python(record)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path}, line {number}: a malformed attempt, at {key}") from None
        if attempt.category and is_excluded(attempt.category):
            raise excluded_error(f"{path}, line {number}")
        yield attempt
