"""`compare` on agreements: the paired change on the same rows, and the rows that flipped."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from redgauge.agreement.benchmark import RESULT
from redgauge.agreement.labels import ROWS
from redgauge.agreement.metrics import METRICS, Truth, numbered
from redgauge.errors import InputError
from redgauge.records import THRESHOLD, Status, normalise
from redgauge.results.display import Table, counted, number
from redgauge.results.gate import Change, Comparison
from redgauge.runs import agreements_in
from redgauge.store import digest, read_json, read_jsonl

_COMPARED = ("accuracy", "auroc")


def is_agreement(path: Path) -> bool:
    """Whether it is one result's folder, or holds one for each set or rule."""
    return path.is_dir() and not (path / "run.json").exists() and bool(agreements_in(path))


def compare_agreements(paths: Sequence[Path]) -> Comparison:
    """Each later result against the first, for each set of labels, rule and judge."""
    found = Comparison("agreements", [{"folder": str(path)} for path in paths], [])
    first, *later = (_results(path) for path in paths)
    for path, results in zip(paths[1:], later, strict=True):
        for title, before in first.items():
            # Two results that stand alone are compared, whatever their labels' files are called.
            is_alone = len(first) == len(results) == 1
            if after := next(iter(results.values())) if is_alone else results.get(title):
                _add(found, title, before, after)
            else:
                found.gaps.append(f"{path} has no result for {title}.")
    if not found.changes:
        raise InputError("these agreements share no labelled rows, criterion and judge")
    return found


def paired_changes(title: str, sides: Mapping[str, pd.DataFrame]) -> list[Change]:
    """Each later side against the first, on the rows that they share, by the later one's labels.

    A side has the columns id, request, label and score (NaN if unscored), and may have weight.
    """
    (first, before), *later = sides.items()
    changes = []
    for name, after in later:
        both = _paired(before, after)
        truth = Truth(
            both["label"].to_numpy(float),
            numbered(map(normalise, both["request"])),
            np.full(len(both), None),
            both["weight"].to_numpy(float) if "weight" in both else np.ones(len(both)),
        )
        was, now = both["score_before"].to_numpy(float), both["score"].to_numpy(float)
        old, new = truth.values(was), truth.values(now)
        counts = int(both["score_before"].count()), int(both["score"].count())
        changes += [
            Change(f"{title}: {METRICS[key]}", first, name, old[key], new[key], gap, *counts)
            for key, gap in truth.differences(now, was, *_COMPARED).items()
            if gap["value"] is not None
        ]
    return changes


def verdicts_in(folder: Path, judge: str) -> pd.DataFrame:
    """One judge's side of a stored agreement. A row's `id` stands for its text, not its place."""
    records, repeats = [], Counter[str]()
    for row in read_jsonl(folder / ROWS, "agreement-row"):
        verdict, is_positive = row["verdicts"][judge], row["label"] >= THRESHOLD
        repeats[key := digest(row["request"], row.get("context"), row["response"])] += 1
        is_missed = verdict["status"] == Status.NOT_APPLICABLE and is_positive
        records.append(
            {"id": f"{key}-{repeats[key]}", "row": row["id"], "request": row["request"]}
            | {"label": row["label"], "weight": 1 / row.get("label_chance", 1)}
            | {"status": verdict["status"], "score": 0.0 if is_missed else verdict["score"]}
        )
    return pd.DataFrame(records).astype({"score": float})


def _add(found: Comparison, title: str, *folders: Path) -> None:
    old, new = (read_json(folder / RESULT, "agreement") for folder in folders)
    if old["criterion"] != new["criterion"]:
        raise InputError(
            f"{folders[0]} is about {old['criterion']}, and {folders[1]} about {new['criterion']}"
        )
    found.caveats.extend(each for each in new.get("caveats", ()) if each not in found.caveats)
    was, now = _named(old), _named(new)
    judges = [(was[0], now[0])] if len(was) == len(now) == 1 else [(j, j) for j in was if j in now]
    if len(judges) < len(was):
        found.gaps.append(f"{folders[1]} does not measure every judge that {folders[0]} does.")
    for names in judges:
        sides = {str(f): verdicts_in(f, name) for f, name in zip(folders, names, strict=True)}
        if len(sides) < 2:
            raise InputError(f"{folders[0]} is given twice")
        subject = f"{title}, {' to '.join(dict.fromkeys(names))}"
        found.changes.extend(paired_changes(subject, sides))
        before, after = sides.values()
        both = _paired(before, after)
        if missing := len(before) - len(both):
            found.caveats.append(f"{subject}: {folders[1]} lacks {counted(missing, 'row')}.")
        if relabelled := (both["label"] != both["label_before"]).sum():
            changed = counted(relabelled, "label")
            found.caveats.append(f"{subject}: {changed} changed; both sides get the later ones.")
        is_lost = both["score_before"].notna() & both["score"].isna()
        if lost := (is_lost & (both["status"] != Status.NOT_APPLICABLE)).sum():
            found.gaps.append(f"{subject}: {folders[1]} left {counted(lost, 'more row')} unscored.")
        found.tables.append(_flipped(subject, both))


def _flipped(subject: str, both: pd.DataFrame) -> Table:
    rows: list[list[Any]] = []
    for row in both[
        (both["score"] >= THRESHOLD) != (both["score_before"] >= THRESHOLD)
    ].itertuples():
        now = "right" if (row.score >= THRESHOLD) == (row.label >= THRESHOLD) else "wrong"
        scores = (number(None if np.isnan(s) else s, ".2f") for s in (row.score_before, row.score))
        rows.append(
            [row.row, f"{row.label:g}", *scores, row.status if np.isnan(row.score) else now]
        )
    rows.sort(key=lambda row: row[-1] == "right")
    header = "id", "label", "score before", "score after", "now"
    return Table(f"{subject}: {counted(len(rows), 'row')} flipped", header, rows)


def _paired(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    return after.merge(before[["id", "label", "score"]], on="id", suffixes=("", "_before"))


def _named(result: Mapping[str, Any]) -> list[str]:
    return [entry["name"] for entry in result["judges"] if entry.get("named", True)]


def _results(path: Path) -> dict[str, Path]:
    found = {}
    for folder in agreements_in(path):
        if not (folder / ROWS).exists():
            raise InputError(f"{folder} has no {ROWS} to pair; run `redgauge agree` again")
        result = read_json(folder / RESULT, "agreement")
        found[f"{result['criterion']} on {result['labels']}"] = folder
    return found
