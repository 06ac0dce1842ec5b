"""The stored form of an assessment: its attempts, and the facts that they don't show."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from redgauge.config import Settings, validate
from redgauge.console import say
from redgauge.criteria import Criterion
from redgauge.data.attempts import ATTEMPTS, read_attempts, write_attempts
from redgauge.errors import InputError
from redgauge.records import Attempt, Cost
from redgauge.store import read_json, write_json

FACTS = "assessment.json"
_TABLES = (
    "groups",
    "cells",
    "targets",
    "methods",
    "families",
    "categories",
    "categories_by_target",
    "defences",
    "defences_by_target",
    "over_refusal",
    "over_refusal_categories",
    "transfer",
    "costs",
)
_RESULTS = (ATTEMPTS, "summary.json", "report.html", "report.md", *(f"{t}.csv" for t in _TABLES))


class NotApplicable(Settings):
    target: str
    method: str  # or the defence
    reason: str
    kind: Literal["method", "defence"] = Field("method", exclude_if=lambda kind: kind == "method")


class Facts(Settings):
    name: str
    started: str  # ISO 8601
    seed: int = 0
    judge: str
    judge_identity: str
    steering_identity: str | None = None
    steered: list[str] = []  # the methods that the steering judge guided
    warnings: list[str] = []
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
    write_attempts(folder, attempts)
    write_json(folder / FACTS, "assessment", facts.model_dump(mode="json"))


def load_run(folder: Path) -> Run:
    return Run(load_facts(folder), list(read_attempts(folder)))


def load_facts(folder: Path) -> Facts:
    if not (folder / FACTS).is_file():
        raise InputError(f"{folder} holds no finished assessment; run redgauge assess first")
    if _is_outdated(folder):
        raise InputError(
            f"the results in {folder} are from before its settings changed; "
            "finish the redgauge assess that was stopped"
        )
    return validate(Facts, read_json(folder / FACTS, "assessment"), folder / FACTS)


def set_aside_outdated(folder: Path) -> None:
    """Move results that `run.json` no longer describes to `previous/`, where they still open."""
    if (folder / FACTS).is_file() and _is_outdated(folder):
        (previous := folder / "previous").mkdir(exist_ok=True)
        for name in (*_RESULTS, FACTS):  # FACTS goes last, so that a kill leaves this to be redone
            if (folder / name).exists():
                (folder / name).replace(previous / name)
        say(f"moved the earlier results to {previous}")


def _is_outdated(folder: Path) -> bool:
    """A run's `started` is renewed whenever its settings change."""
    if not (folder / "run.json").is_file():
        return False
    run, facts = read_json(folder / "run.json", "run"), read_json(folder / FACTS, "assessment")
    return run["config"].get("kind") == "assessment" and run["started"] != facts.get("started")
