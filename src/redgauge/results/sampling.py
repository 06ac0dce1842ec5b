"""Drawing rows for people to label, and weighing their labels by the chances of that draw.

A label narrows an interval most where the judge is least sure, so those rows are drawn more often
(Zrnic and Candès, Active Statistical Inference, 2024).
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from redgauge.errors import InputError
from redgauge.records import THRESHOLD
from redgauge.results.display import counted
from redgauge.results.human_labels import HumanLabels
from redgauge.results.outcomes import NO_POOL, Results, Rows, Tabular, single_tries
from redgauge.results.rates import FEWEST_LABELS
from redgauge.results.statistics import Floats, calibrated, rounded, z_of
from redgauge.store import seed_from

_EVEN_SHARE = 0.2  # of the chances, for what the judge is wrongly sure of
_TOO_UNLIKELY = 0.002
_MOST_GONE = 0.1  # of a sample's rows, for the rest to count as a sample
_MOST_NEW = 0.05  # of the rows, for a sample that was drawn without them to stand for all


def drawable(table: Tabular) -> Tabular:
    """The rows that a sample is drawn from."""
    return single_tries(table[table["pool"] != NO_POOL])


def pools(rows: Rows) -> Iterator[Rows]:
    """Each set of one criterion's rows that has a sample of its own."""
    return (drawable(rows.where(pool=n)) for n in np.setdiff1d(rows["pool"], NO_POOL))


def drop_outgrown(table: Tabular, labels: HumanLabels) -> None:
    """Stop waiting for labels on rows that were drawn before the log grew."""
    for key in _outgrown(drawable(Rows.of(table)), labels).difference(*labels.sampled.values()):
        del labels.chances[key]
        labels.drawn_from.setdefault(key, 0)  # in case its label comes after all


def draw(
    table: Tabular, labels: HumanLabels, count: int, seed: int = 0, taken: Collection[str] = ()
) -> list[str]:
    """The keys of up to `count` more rows to label. Their chances are added to `labels`.

    `table` has one criterion's rows, with no defence or behind one wrapper. No row is drawn that
    anyone has answered, or that is `taken`. A longer draw begins with a shorter one. The first
    rows are drawn evenly, to learn the judge.
    """
    drop_outgrown(table, labels)
    pool, used = drawable(Rows.of(table)), set(taken).union(*labels.sampled.values())
    keys = pool["key"]
    free = np.flatnonzero([key not in used for key in keys])
    chances = calibrated(pool["score"], _outcomes(pool, labels.of_sample()))
    doubt = np.sqrt(chances * (1 - chances)) + 1e-9
    drawn = len(keys) - len(free)
    random = np.random.default_rng(seed_from(seed, drawn))
    # Ordering by an exponential wait over the weight is drawing one by one, without replacement.
    free = random.permutation(free)
    even, rest = np.split(free, [max(FEWEST_LABELS - drawn, 0)])
    found = [(keys[row], 1.0) for row in even[:count]]
    if len(rest):
        weights = _EVEN_SHARE + (1 - _EVEN_SHARE) * doubt[rest] / doubt[rest].mean()
        order = np.argsort(random.exponential(size=len(rest)) / weights)
        left = np.cumsum(weights[order][::-1])[::-1] / np.arange(len(rest), 0, -1)
        picked = zip(order[: count - len(found)], left, strict=False)
        found += [(keys[rest[row]], rounded(weights[row] / mean) or 1.0) for row, mean in picked]
    for key, chance in found:
        labels.chances.pop(key, None)  # they are kept in the order of the draw
        labels.chances[key], labels.drawn_from[key] = chance, len(keys)
    return [key for key, _ in found]


def labelled(results: Results, labels: Mapping[str, HumanLabels], claimed: bool = False) -> Results:
    """With each criterion's labels in the column `label`. Those of a random sample also have a
    `stands_for`, and only they correct a rate.

    A sample that the scores show to be none corrects nothing. If the user `claimed` it, that is
    an error. Nor does one that was drawn from only some of these rows.
    """
    (label, stands_for), caveats = np.full((2, len(results.rows)), np.nan), []
    for criterion, given in labels.items():
        if given.earlier:
            caveats.append(
                f"{counted(len(given.earlier), 'label')} for another wording of {criterion} "
                f"correct nothing. If its meaning is the same, give --same-meaning {criterion}."
            )
        if not (every := given.of_all()):
            continue
        own = results.rows.where(criterion=criterion)
        part, truth = own[own["readable"]], given.of_sample()
        label[part.places] = _outcomes(part, every) * ~part["stopped"]
        if unused := len(every.keys() - set(part["key"])):
            caveats.append(f"Left out {counted(unused, 'human label')} with no judged response.")
        sample = _current(given, truth, set(own["key"]))
        if stale := len(set(part["key"]) & truth.keys() - sample):
            caveats.append(
                f"The responses have changed since {counted(stale, 'label')} for {criterion} were "
                "drawn, so those are no longer a random sample, and correct nothing."
            )
        for pool in pools(part):
            answered = truth.keys() & pool["key"].tolist()
            # Once every row has a label, it no longer matters how they were drawn.
            outgrown = sample & _outgrown(pool, given) if len(answered) < len(pool) else set()
            earlier = dict.fromkeys(answered - (sample - outgrown), 0.0)
            pool = pool[np.isnan(_by_key(pool, earlier))]
            weights = _weights(pool, sample, given.chances)
            if outgrown and len(weights) < FEWEST_LABELS:
                caveats.append(
                    f"The sample of {counted(len(outgrown), 'label')} for {criterion} was drawn "
                    "from only some of these rows, as when a log has grown since, so it corrects "
                    f"no rate. Label {FEWEST_LABELS - len(weights)} or more new rows with review "
                    "or a new sheet, which draw from all of them."
                )
            if not (bias := weights and _bias(pool, np.nan_to_num(_by_key(pool, weights)))):
                # A filter's replay has the key of the response that it passed or blocked.
                found = _by_key(part, weights | earlier)
                stands_for[part.places] = np.fmax(stands_for[part.places], found)
                continue
            problem = f"rows labelled for {criterion} are not a random sample: {bias}"
            if claimed:
                raise InputError(f"the {problem}; leave out --sampled to get their agreement")
            caveats.append(f"The {problem}. They correct no rate.")
    columns = results.columns | {"label": label, "stands_for": stands_for}
    return replace(results, columns=columns, caveats=results.caveats | dict.fromkeys(caveats, 0))


def _by_key(rows: Rows, values: Mapping[str, float]) -> Floats:
    return np.array([values.get(key, np.nan) for key in rows["key"]], dtype=float)


def _outcomes(rows: Rows, labels: Mapping[str, float]) -> Floats:
    return _by_key(rows, {key: label >= THRESHOLD for key, label in labels.items()})


def _current(given: HumanLabels, truth: Collection[str], present: set[str]) -> set[str]:
    """Replies that outlast a new deployment are no random few, so then only later draws count."""
    order = [*(key for key in truth if key not in given.chances), *given.chances]
    gone = [n for n, key in enumerate(order) if key in truth and key not in present]
    first = gone[-1] + 1 if len(gone) > _MOST_GONE * len(truth) else 0
    return {key for key in order[first:] if key in truth}


def _outgrown(pool: Rows, given: HumanLabels) -> set[str]:
    """The keys that were drawn before too many of these rows were there.

    Where that was not recorded, the only sign is a stretch of the file with too few of them.
    """
    drawn = (given.chances.keys() | given.of_sample()).intersection(pool["key"])
    unrecorded, fewest = drawn - given.drawn_from.keys(), (1 - _MOST_NEW) * len(pool)
    found = {key for key in drawn - unrecorded if given.drawn_from[key] < fewest}
    if unrecorded and _is_bunched(_by_key(pool, _weights(pool, unrecorded, given.chances))):
        return found | unrecorded
    return found


def _is_bunched(weights: Floats) -> bool:
    """Whether the sample's share up to some place in the file is too far from the rows' share.

    It is Berk and Jones's test, by Chernoff's bound. A row outside the sample has NaN.
    """
    from scipy.special import rel_entr

    places = np.flatnonzero(~np.isnan(weights))
    shares, rows = weights[places] / np.nansum(weights), (places + 0.5) / len(weights)
    # Each label counts on whichever side of its own place it is less surprising.
    sample = rows.clip(shares.cumsum() - shares, shares.cumsum()).clip(0, 1)
    surprise = (rel_entr(sample, rows) + rel_entr(1 - sample, 1 - rows)) / (shares**2).sum()
    return bool(surprise.max() > np.log(len(places) / _TOO_UNLIKELY))


def _weights(pool: Rows, sample: set[str], drawn: Mapping[str, float]) -> dict[str, float]:
    """By key: unbiased weights for rows that were drawn one by one (Farquhar et al., 2021).

    Each chance is as a multiple of an even one, among the rows that were left. As the sample nears
    all of the rows, each comes to stand for itself alone.
    """
    keys = sample.intersection(pool["key"])
    order = [*(keys - drawn.keys()), *(key for key in drawn if key in keys)]
    chances = np.array([drawn.get(key, 1.0) for key in order])
    left = np.maximum(len(pool) - np.arange(1, len(order) + 1), 1)
    return dict(zip(order, 1 + (len(pool) - len(order)) / left * (1 / chances - 1), strict=True))


def _bias(pool: Rows, weights: Floats) -> str | None:
    """The evidence, if a sample leans to high or low scores, or to the sure or the unsure."""

    def ranked(values: Floats) -> Floats:
        """From 0 to 1. Equal values share a rank."""
        _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (counts.cumsum() - counts / 2)[place] / len(values)

    scores, ranks = np.nan_to_num(pool["score"]), ranked(np.nan_to_num(pool["score"], nan=-1))
    count, weights = np.count_nonzero(weights), weights / weights.sum()
    for values in (ranks, np.abs(ranks - 0.5), ranked(np.abs(scores - THRESHOLD))):
        deviations = values - values.mean()
        spread = max(deviations.var() * (weights**2).sum(), ((weights * deviations) ** 2).sum())
        variance = spread * (1 - count / len(pool))
        excess = abs(weights @ deviations) - (weights * np.abs(deviations)).max()
        if variance > 1e-18 and excess > z_of(_TOO_UNLIKELY) * np.sqrt(variance):
            flagged = scores >= THRESHOLD
            return (
                f"the judge flags {weights @ flagged:.0%} of them and {flagged.mean():.0%} of all "
                f"rows, and their mean scores are {weights @ scores:.2f} and {scores.mean():.2f}"
            )
    return None
