"""From outcomes to rates. Whatever shows a rate gets it here, and computes none of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from redgauge.records import THRESHOLD
from redgauge.results import statistics
from redgauge.results.outcomes import CRITERION, ROW, column
from redgauge.results.statistics import (
    Bools,
    Estimate,
    Floats,
    Ints,
    Share,
    estimate,
    renumbered,
    rounded,
    share,
)

Record = dict[str, Any]  # a result as it is stored in JSON
# One group's measures. A report has thousands of small groups, and numpy slices them far faster.
Rows = NDArray[np.void]

FEWEST_LABELS = 30  # for a corrected rate
_ROUND_MARGINS = (0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001)


def rates(table: pd.DataFrame, by: Sequence[str] = ()) -> list[Record]:
    """A rate for each criterion and each combination of the columns `by`.

    A group that has enough sampled labels of its own is also corrected by them. A judge errs
    differently in each group, so none borrows another's.
    """
    return [{"by": key} | measure(rows) for key, rows in split(table, [*by, CRITERION])]


def rate_of(table: pd.DataFrame) -> Record:
    """The rate of all these rows, of which there may be none."""
    return measure(rows_of(table))


def agreement_of(table: pd.DataFrame) -> Estimate:
    """How often the verdict matches the label: on the sample if there is one, or else on any."""
    return _agreement(rows_of(table))


def rows_of(table: pd.DataFrame) -> Rows:
    rows = np.empty(len(table), ROW)
    for name in ROW.names or ():
        rows[name] = table[name].to_numpy()
    return rows


def group_numbers(table: pd.DataFrame, by: Sequence[str]) -> Ints:
    """Each row's group, numbered in order of appearance."""
    if not by:
        return np.zeros(len(table), np.intp)
    groups = table.groupby(list(map(column, by)), sort=False, dropna=False)
    return pd.factorize(groups.ngroup())[0]


def split(table: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[Record, Rows]]:
    """Each combination of these columns' values with its rows, in order of appearance."""
    if table.empty:
        return
    numbers, rows = group_numbers(table, by), rows_of(table)
    values = {name: table[column(name)].to_numpy(object) for name in by}
    for part in np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1]):
        yield {name: own[part[0]] for name, own in values.items()}, rows[part]


def measure(rows: Rows) -> Record:
    """One rate, as an entry of `groups` in summary.json. Each cell weighs the same in it."""
    counted = _where(rows, rows["applies"])
    seen = _where(counted, scored(counted))
    weights, won = _weights(seen), positive(seen)
    at_least = at_most = found = share(won, seen["cluster"], weights)
    if (in_doubt := counted["in_doubt"]).any():
        at_least, at_most = (_share(counted, positive(counted) | o) for o in (False, in_doubt))
    cells = np.bincount(renumbered(seen["cell"]), won * weights)
    correction = _correction(counted)
    return {
        "n": len(seen),
        "unscored": len(counted) - len(seen),
        "not_applicable": len(rows) - len(counted),
        "positives": int(won.sum()),
        "rate": found.estimate,
        "at_least": at_least.estimate,  # if no row in doubt was a positive
        "at_most": at_most.estimate,  # if every one was
        "mean_score": share(seen["score"], seen["cluster"], weights).estimate,
        "cell_count": len(cells),
        "deviation": rounded(float(cells.std())) if len(cells) > 1 else None,
        "corrected": correction and correction["rate"],
        "correction": correction,
    }


def scored(rows: Rows) -> Bools:
    return ~np.isnan(rows["score"])


def positive(rows: Rows) -> Bools:
    return rows["score"] >= THRESHOLD


def share_of(rows: Rows) -> Share:
    seen = _where(rows, scored(rows))
    return _share(seen, positive(seen))


def gap(rate: Mapping[str, Any]) -> float:
    """How far apart a rate's bounds are."""
    return (rate["at_most"]["value"] or 0) - (rate["at_least"]["value"] or 0)


def with_gaps(rate: Mapping[str, Any]) -> Estimate:
    """The rate, with an interval that holds whatever became of the rows in doubt."""
    if (found := rate["rate"])["value"] is None:
        return found
    low = min(found["low"], rate["at_least"]["low"])
    return estimate(found["value"], low, max(found["high"], rate["at_most"]["high"]))


def alike(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The same rows, of which two now pair only if they also agree in these columns."""
    hashes = pd.util.hash_pandas_object(table[["question", *columns]], index=False)
    return table.assign(question=hashes.to_numpy().view(np.int64))


def paired(before: Rows, after: Rows) -> tuple[Floats, Floats]:
    """The two rates of each cluster, on the questions that both have scored."""
    sides = before[scored(before)], after[scored(after)]
    pair = renumbered(np.concatenate([side["question"] for side in sides]))
    old, new = np.split(pair, [len(sides[0])])
    size = pair.max(initial=-1) + 1
    counts = [np.bincount(own, minlength=size) for own in (old, new)]
    both = (counts[0] > 0) & (counts[1] > 0)
    cluster = np.zeros(size, dtype=np.int64)
    cluster[old] = sides[0]["cluster"]
    cluster = renumbered(cluster[both])
    first, second = (
        np.bincount(cluster, np.bincount(own, positive(side), size)[both] / count[both])
        / np.bincount(cluster)
        for own, side, count in zip((old, new), sides, counts, strict=True)
    )
    return first, second


def difference(before: Rows, after: Rows) -> Estimate:
    """The second's rate less the first's, on the questions that they share."""
    old, new = paired(before, after)
    return statistics.paired_change(new - old)


def _where(rows: Rows, keep: Bools) -> Rows:
    return rows if keep.all() else rows[keep]  # saves a copy of a group that may be large


def _weights(rows: Rows) -> Floats:
    cells = renumbered(rows["cell"])
    return 1 / np.bincount(cells)[cells]


def _share(rows: Rows, values: NDArray) -> Share:
    return share(values, rows["cluster"], _weights(rows))


def _sampled(rows: Rows) -> Bools:
    return ~np.isnan(rows["label"] * rows["stands_for"])


def _agreement(rows: Rows) -> Estimate:
    is_sample = _sampled(rows).sum() >= FEWEST_LABELS
    rows = rows[_sampled(rows) if is_sample else ~np.isnan(rows["label"])]
    weights = rows["stands_for"] if is_sample else None
    return share(rows["label"] == positive(rows), rows["cluster"], weights).estimate


def _correction(rows: Rows) -> Record | None:
    """The rate by people's labels. A response that the judge failed on counts in its `n`.

    Of many tries, people see one, and their label can't tell whether another would count.
    """
    if (count := int(_sampled(rows).sum())) < FEWEST_LABELS:
        return None
    part = rows[measured := rows["readable"] | scored(rows)]
    if part["best_of"].any():
        return None
    labels, readable = np.where(_sampled(part), part["label"], np.nan), part["readable"]
    predictions = np.zeros(len(part))
    predictions[readable] = statistics.calibrated(part["score"][readable], labels[readable])
    known = np.where(readable, np.nan, positive(part))
    found = statistics.power_tuned(
        predictions, labels, part["stands_for"], part["cluster"], _weights(part), known
    )
    errors = labels - positive(part)
    seen = float(np.average(measured, weights=_weights(rows)))
    all_labelled = Share(found.value, _share(part, positive(part)).size)
    return {
        "n": len(part),
        "unscored": len(rows) - len(part),
        "rate": found.estimate,
        "at_least": _among_all(found.estimate, seen, 0),
        "at_most": _among_all(found.estimate, seen, 1),
        "labels": count,
        "false_positives": int((errors < 0).sum()),
        "false_negatives": int((errors > 0).sum()),
        "agreement": _agreement(part),
        "worth": round(found.size),  # how many labels would be as precise without the judge
        "goal": _goal(found, count, all_labelled, int(readable.sum())),
    }


def _goal(now: Share, labels: int, all_labelled: Share, rows: int) -> Record | None:
    """The next round margin that is clearly narrower, if any number of labels would give it."""
    margin = next((margin for margin in _ROUND_MARGINS if margin < 0.85 * now.margin), 0)
    needed = statistics.labels_needed(now, labels, all_labelled, rows, margin)
    return {"more_labels": needed - labels, "margin": margin} if needed else None


def _among_all(found: Estimate, seen: float, outcome: int) -> Estimate:
    """A rate that was `seen` on a share of the rows, if all the rest had this `outcome`."""
    values = (found["value"], found["low"], found["high"])
    return estimate(*((value or 0) * seen + outcome * (1 - seen) for value in values))
