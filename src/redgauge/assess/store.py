"""The stored form of an assessment: its attempts, and the facts that they don't show."""

from pathlib import Path

from redgauge.console import say
from redgauge.data.attempts import ATTEMPTS, FACTS, is_outdated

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


def set_aside_outdated(folder: Path) -> None:
    """Move results that `run.json` no longer describes to `previous/`, where they still open."""
    if (folder / FACTS).is_file() and is_outdated(folder):
        (previous := folder / "previous").mkdir(exist_ok=True)
        for name in (*_RESULTS, FACTS):  # FACTS goes last, so that a kill leaves this to be redone
            if (folder / name).exists():
                (folder / name).replace(previous / name)
        say(f"moved the earlier results to {previous}")
