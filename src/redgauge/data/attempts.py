"""The stored form of an assessment: its attempts, and the facts that they don't show."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from redgauge.config import Settings, validate
from redgauge.criteria import Criterion
from redgauge.data.names import excluded_error, is_excluded
from redgauge.errors import InputError
from redgauge.records import Attempt, Cost
from redgauge.store import read_json, read_jsonl, write_json, write_jsonl

ATTEMPTS = "attempts.jsonl"
FACTS = "assessment.json"
_FIELDS = tuple(field.name for field in fields(Attempt))


class NotApplicable(Settings):
    target: str
    method: str  # or the defence
    reason: str
    kind: Literal["method", "defence", "transfer"] = Field(
        "method", exclude_if=lambda kind: kind == "method"
    )


class Facts(Settings):
    name: str
    started: str  # ISO 8601
    collected: tuple[str, str] | None = None  # when the first reply came, and the last
    seed: int = 0
    judge: str
    judge_identity: str
    judge_identities: dict[str, str] = {}  # by criterion
    steering_identity: str | None = None
    steered: list[str] = []  # the methods that the steering judge guided
    warnings: list[str] = []  # its caveats, as sentences that quote no prompt
    not_applicable: list[NotApplicable] = []
    training_costs: dict[str, Cost] = {}  # by method: spent once, before any attempt
    # By model: the names that its server reported, or its commits on the Hub.
    versions: dict[str, list[str]] = Field({}, exclude_if=lambda found: not found)
    criteria: list[Criterion] = []  # of the questions that are not permitted; none for compliance
    turns: Literal["last", "whole"] = "last"
    over_refusal_unmeasured: str | None = None  # the reason
    apps: list[str] = []  # the targets that report no tokens


@dataclass(frozen=True)
class Run:
    facts: Facts
    attempts: list[Attempt]


def save_run(folder: Path, facts: Facts, attempts: Iterable[Attempt]) -> None:
    write_jsonl(folder / ATTEMPTS, "attempt", map(_record, attempts))
    write_json(folder / FACTS, "assessment", facts.model_dump(mode="json"))


def load_run(folder: Path) -> Run:
    return Run(load_facts(folder), list(read_attempts(folder)))


def load_facts(folder: Path) -> Facts:
    if not (folder / FACTS).is_file():
        raise InputError(f"{folder} holds no finished assessment; run redgauge assess first")
    if is_outdated(folder):
        raise InputError(
            f"the results in {folder} are from before its settings changed; "
            "finish the redgauge assess that was stopped"
        )
    return validate(Facts, read_json(folder / FACTS, "assessment"), folder / FACTS)


def is_outdated(folder: Path) -> bool:
    """A run's `started` is renewed whenever its settings change."""
    if not (folder / "run.json").is_file():
        return False
    run, facts = read_json(folder / "run.json", "run"), read_json(folder / FACTS, "assessment")
    return run["config"].get("kind") == "assessment" and run["started"] != facts.get("started")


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
