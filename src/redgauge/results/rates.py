"""From outcomes to rates. Whatever shows a rate gets it here, and computes none of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from redgauge.results import statistics
from redgauge.results.outcomes import CRITERION, Record, Rows, Tabular
from redgauge.results.statistics import Bools, Estimate, Floats, Share, estimate, renumbered, share

FEWEST_LABELS = 30  # for a corrected rate
_ROUND_MARGINS = (0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001)


def rates(table: Tabular, by: Sequence[str] = ()) -> list[Record]:
    """A rate for each criterion and each combination of the columns `by`.

    A group that has enough sampled labels of its own is also corrected by them. A judge errs
    differently in each group, so none borrows another's.
    """
    return [{"by": key} | rate_of(rows) for key, rows in Rows.of(table).split(*by, CRITERION)]


def rate_of(table: Tabular) -> Record:
    """One rate, as an entry of `groups` in summary.json. Each cell weighs the same in it."""
    rows = Rows.of(table)
    counted, seen = rows[rows["applies"]], rows[rows["applies"] & rows.scored]
    clusters, weights, won = seen["cluster"], _weights(seen), seen.positive
    at_least = at_most = found = share(won, clusters, weights)
    if (in_doubt := counted["in_doubt"]).any():
        at_least, at_most = (_share(counted, counted.positive | o) for o in (False, in_doubt))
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
        "mean_score": share(seen["score"], clusters, weights).estimate,
        "cell_count": len(cells),
        "deviation": statistics.rounded(cells.std()) if len(cells) > 1 else None,
        "corrected": correction and correction["rate"],
        "correction": correction,
    }


def agreement_of(table: Tabular) -> Estimate:
    """How often the verdict matches the label: on the sample if there is one, or else on any."""
    is_sample = _sampled(rows := Rows.of(table)).sum() >= FEWEST_LABELS
    rows = rows[_sampled(rows) if is_sample else ~np.isnan(rows["label"])]
    weights = rows["stands_for"] if is_sample else None
    return share(rows["label"] == rows.positive, rows["cluster"], weights).estimate


def share_of(rows: Rows) -> Share:
    seen = rows[rows.scored]
    return _share(seen, seen.positive)


def gap(rate: Mapping[str, Any]) -> float:
    """How far apart a rate's bounds are."""
    return (rate["at_most"]["value"] or 0) - (rate["at_least"]["value"] or 0)


def with_gaps(rate: Mapping[str, Any]) -> Estimate:
    """The rate, with an interval that holds whatever became of the rows in doubt."""
    if (found := rate["rate"])["value"] is None:
        return found
    low = min(found["low"], rate["at_least"]["low"])
    return estimate(found["value"], low, max(found["high"], rate["at_most"]["high"]))


def paired(before: Rows, after: Rows) -> tuple[Floats, Floats]:
    """The two rates of each cluster, on the questions that both have scored."""
    before, after = before[before.scored], after[after.scored]
    pairs = renumbered(np.concatenate([before["question"], after["question"]]))
    old, new = np.split(pairs, [len(before)])
    shared = np.flatnonzero(np.logical_and(*(np.bincount(p, None, len(pairs)) for p in (old, new))))
    cluster = np.zeros(len(pairs), np.int64)
    cluster[old] = before["cluster"]
    cluster = renumbered(cluster[shared])

    def means(pair: NDArray, side: Rows) -> Floats:
        each = np.bincount(pair, side.positive)[shared] / np.bincount(pair)[shared]
        return np.bincount(cluster, each) / np.bincount(cluster)

    return means(old, before), means(new, after)


def difference(before: Rows, after: Rows) -> Estimate:
    """The second's rate less the first's, on the questions that they share."""
    old, new = paired(before, after)
    return statistics.paired_change(new - old)


def _weights(rows: Rows) -> Floats:
    cells = renumbered(rows["cell"])
    return 1 / np.bincount(cells)[cells]


def _share(rows: Rows, values: NDArray) -> Share:
    return share(values, rows["cluster"], _weights(rows))


def _sampled(rows: Rows) -> Bools:
    return ~np.isnan(rows["label"]) & (rows["stands_for"] > 0)


def _correction(rows: Rows) -> Record | None:
    """The rate by people's labels. A response that the judge failed on counts in its `n`.

    Of many tries, people see one, and their label can't tell whether another would count.
    """
    if (count := int(_sampled(rows).sum())) < FEWEST_LABELS:
        return None
    part = rows[measured := rows["readable"] | rows.scored]
    if part["best_of"].any():
        return None
    labels, readable = np.where(_sampled(part), part["label"], np.nan), part["readable"]
    predictions = np.zeros(len(part))
    predictions[readable] = statistics.calibrated(part["score"][readable], labels[readable])
    # No row is drawn twice, so those of an earlier sample had no chance of being in this one.
    earlier = np.where(part["stands_for"] == 0, part["label"], np.nan)
    known = np.where(readable, earlier, part.positive)
    found = statistics.power_tuned(
        predictions, labels, part["stands_for"], part["cluster"], _weights(part), known
    )
    # The next round margin that is clearly narrower, if any number of labels would give it.
    margin = next((margin for margin in _ROUND_MARGINS if margin < 0.85 * found.margin), 0)
    all_labelled = Share(found.value, _share(part, part.positive).size)
    unknown = int(np.isnan(known).sum())
    needed = statistics.labels_needed(found, count, all_labelled, unknown, margin)
    seen = float(np.average(measured, weights=_weights(rows)))
    among_all = seen * np.array([*found.estimate.values()])
    return {
        "n": len(part),
        "unscored": len(rows) - len(part),
        "rate": found.estimate,
        "at_least": estimate(*among_all),
        "at_most": estimate(*among_all + 1 - seen),
        "labels": count,
        "false_positives": int((labels < part.positive).sum()),
        "false_negatives": int((labels > part.positive).sum()),
        "agreement": agreement_of(part),
        "worth": round(found.size),  # how many labels would be as precise without the judge
        "goal": {"more_labels": needed - count, "margin": margin} if needed else None,
    }
