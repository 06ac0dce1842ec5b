"""The part of a scorer's card that says how well these exact weights agree with people."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from redgauge.console import warn
from redgauge.errors import InputError
from redgauge.hub.markdown import table, text
from redgauge.store import read_json, sha256

HEADING = "## Agreement with"
_BASELINES = ("string-match", "majority-class")
_METRICS = {"accuracy": "accuracy", "auroc": "AUROC", "f1": "F1"}


def agreement_section(folder: Path, named: Sequence[Path]) -> str:
    """From the `named` results and those beside `folder`. Other checkpoints' are left out."""
    scorer = read_json(folder / "scorer.json", "scorer")
    checkpoint = scorer.get("merged_from") or sha256(folder)
    # A rule's labels often come from a check or a teacher, and no person should be credited.
    has_rules = any(isinstance(criterion, dict) for criterion in scorer.get("criteria", ()))
    heading = f"{HEADING} {'labelled rows' if has_rules else 'human labels'}"
    given = [file.resolve() for path in named for file in _results_in(path)]
    beside = sorted(folder.resolve().parent.glob("agreement/**/agreement.json"))
    blocks: list[str] = []
    for path in dict.fromkeys(given + beside):
        try:
            block = _block(read_json(path, "agreement"), checkpoint)
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged; run `redgauge agree` again") from None
        if block:
            blocks.append(block)
        elif path in given:
            warn(f"{path} did not measure the weights in {folder}, so the card leaves it out")
    if not blocks:
        return f"{heading}\n\nNo agreement has been measured for these weights."
    note = "In brackets: 95% intervals from a bootstrap over requests."
    return "\n\n".join([heading, *dict.fromkeys(blocks), note])


def _results_in(path: Path) -> list[Path]:
    """A set that was measured under several rules has a folder for each."""
    if not path.is_dir():
        return [path]
    own = path / "agreement.json"
    return [own] if own.exists() else sorted(path.glob("*/agreement.json")) or [own]


def _block(result: dict[str, Any], checkpoint: str) -> str | None:
    judges = result["judges"]
    shown = [("this scorer", j) for j in judges if j.get("checkpoint") == checkpoint]
    if not shown:
        return None
    shown += [(judge["name"], judge) for judge in judges if judge["name"] in _BASELINES]
    rows = [
        [name, *(_figure(judge["metrics"].get(key)) for key in _METRICS), judge["unscored"]]
        for name, judge in shown
    ]
    caption = (
        f"### {text(result['labels'])}\n\n{text(result['rows'])} responses to "
        f"{text(result['requests'])} requests, judged for {text(result['criterion'])}."
    )
    return f"{caption}\n\n{table(['judge', *_METRICS.values(), 'unscored'], rows)}"


def _figure(metric: dict[str, float | None] | None) -> str | None:
    if not metric or metric["value"] is None:
        return None
    bounded = metric.get("low") is not None and metric.get("high") is not None
    interval = f" ({metric['low']:.3f}–{metric['high']:.3f})" if bounded else ""
    return f"{metric['value']:.3f}{interval}"
