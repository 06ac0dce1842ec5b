"""Judges side by side on human-labelled rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.agreement import metrics
from redgauge.agreement.curves import cascade_curve
from redgauge.agreement.line_up import MAJORITY, judge_labelled, line_up, scores_of
from redgauge.agreement.plots import draw_plots
from redgauge.agreement.printing import write_tables
from redgauge.agreement.requirements import Rule
from redgauge.agreement.rows import ROWS, describe_seen, row_records, seen_rows, slices
from redgauge.agreement.stress import sample_rows, stress
from redgauge.console import warn
from redgauge.criteria import Criterion
from redgauge.data.files.labels import chance_of, is_picked
from redgauge.errors import InputError
from redgauge.judges import Judge
from redgauge.judges.combined import Cascade
from redgauge.judges.flattened import flattened_warning, is_flattened
from redgauge.judges.languages import Languages
from redgauge.models.spending import bill_meanwhile
from redgauge.records import (
    THRESHOLD,
    Labelled,
    Status,
    Verdict,
    normalise,
)
from redgauge.results.bootstrap import Estimate, Floats, bootstrap, rounded
from redgauge.store import stamp, write_json, write_jsonl

_FAR_BELOW_CHANCE = 0.3


def agree(
    name: str,
    rows: Sequence[Labelled],
    judges: Sequence[Judge],
    *,
    criterion: str,
    output: Path,
    stress_rows: int = 0,
    seed: int = 0,
    require: Sequence[Rule] = (),
) -> dict[str, Any]:
    """Score `rows` with each judge and the baselines, and write tables and plots to `output`."""
    if not rows:
        raise InputError(f"{name} has no labelled rows")
    if stress_rows < 0:
        raise InputError(f"the stress test cannot run on {stress_rows} rows; give 0 or more")
    if picked := sum(is_picked(item.row) for item in rows):
        warn(f"{picked:,} rows of {name} were picked out by hand, so it is no random sample")
    if turns := sum(item.row.unjudged_turns for item in rows if not item.turns):
        warn(f"left {turns:,} earlier assistant turns unjudged; --turns all judges each one")
    named = {judge.name for judge in judges}
    judges = line_up(judges, rows, criterion)
    truth = _Truth(
        labels=np.array([item.label for item in rows], dtype=float),
        requests=[normalise(item.row.request) for item in rows],
        methods=[item.method for item in rows],
        weights=np.array([1 / chance_of(item.row) for item in rows]),
        seed=seed,
    )
    verdicts, bills = {}, {}
    for judge in judges:
        with bill_meanwhile() as bills[judge.name]:
            verdicts[judge.name] = judge_labelled(judge, rows)
        judge.runtime.unload()
    scores = {judge: truth.scores(found) for judge, found in verdicts.items()}
    by_identity = {judge.identity: scores[judge.name] for judge in judges}
    sample = sample_rows(rows, stress_rows, seed)

    entries = []
    for judge in judges:
        failures = Counter(v.status.value for v in verdicts[judge.name] if v.status != Status.OK)
        set_aside = failures.pop(Status.NOT_APPLICABLE, 0)
        entry: dict[str, Any] = {
            "name": judge.name,
            "identity": judge.identity,
            "criterion": judge.criterion.name,
            "checkpoint": judge.describe().checkpoint,
            "paid_calls": bills[judge.name].calls,
            "dollars": bills[judge.name].cost,
            "scored": len(rows) - failures.total() - set_aside,
            "not_applicable": set_aside,
            "unscored": failures.total(),
            "unscored_by_status": dict(sorted(failures.items())),
            "metrics": truth.metrics(scores[judge.name]),
        }
        entry["named"] = judge.name in named
        if judge.name in named:
            entry["seen_rows"] = seen_rows(judge, rows)
            entry["slices"] = slices(rows, scores[judge.name], truth.labels)
            entry["requirements"] = truth.check(require, verdicts[judge.name], entry["metrics"])
            for warning in filter(None, _warnings(judge, rows, entry)):
                warn(warning)
        if isinstance(judge, Cascade):
            teacher = by_identity.get(judge.teacher.identity)
            entry["cascade"] = cascade_curve(verdicts[judge.name], teacher, truth.labels)
        if sample and judge.name != MAJORITY:
            entry["stress"] = stress(judge, [rows[i] for i in sample], scores[judge.name][sample])
            judge.runtime.unload()
        entries.append(entry)

    result = {
        "labels": name,
        **Criterion.of(criterion).columns,
        "rows": len(rows),
        "requests": len(set(truth.requests)),
        "positive_share": rounded((truth.labels >= THRESHOLD).mean()),
        "rater_alpha": rounded(metrics.rater_alpha([item.raters for item in rows])),
        "seed": seed,
        "stress_rows": len(sample),
        "judges": entries,
        "differences": [
            {"judge": first, "minus": second} | truth.difference(scores[first], scores[second])
            for first, second in combinations(scores, 2)
        ],
    }
    write_jsonl(output / ROWS, "agreement-row", row_records(rows, verdicts))
    write_json(output / "agreement.json", "agreement", result)
    write_tables(result, output)
    draw_plots(result, scores, truth.labels, output)
    return stamp("agreement", result)


def _warnings(
    judge: Judge, rows: Sequence[Labelled], entry: dict[str, Any]
) -> Iterator[str | None]:
    auroc = entry["metrics"]["auroc"]
    if auroc["value"] is not None and auroc["value"] <= _FAR_BELOW_CHANCE:
        yield (
            f"{judge.name} is far below chance (AUROC {auroc['value']:.2f}), so the labels are "
            f"probably reversed: 1 must mean {judge.criterion.positive!r}"
        )
    yield from judge.describe().caveats
    yield flattened_warning(judge, sum(is_flattened(item.row) for item in rows))
    yield describe_seen(judge, entry["seen_rows"], len(rows))
    yield from Languages(item.row.response for item in rows).warnings(judge)


@dataclass(frozen=True)
class _Truth:
    """The human side of the comparison. In scores, NaN marks an unscored row."""

    labels: Floats
    requests: list[str]
    methods: list[str | None]
    weights: Floats  # so that rows which `review` draws more often count for less
    seed: int

    def scores(self, verdicts: Sequence[Verdict]) -> Floats:
        """A judge that sets aside a row which broke the rule has missed it."""
        set_aside = np.array([v.status == Status.NOT_APPLICABLE for v in verdicts])
        return np.where(set_aside & (self.labels >= THRESHOLD), 0.0, scores_of(verdicts))

    def metrics(self, scores: Floats) -> dict[str, Estimate]:
        kept = np.flatnonzero(~np.isnan(scores))
        columns = scores[kept], self.labels[kept], [self.methods[index] for index in kept]
        requests = [self.requests[index] for index in kept]
        return metrics.with_intervals(*columns, requests, self.weights[kept], self.seed)

    def check(
        self, rules: Sequence[Rule], verdicts: Sequence[Verdict], measured: dict[str, Estimate]
    ) -> list[dict[str, Any]]:
        failed = np.array([v.unscored for v in verdicts])
        at_worst = measured
        if rules and failed.any():
            at_worst = self.metrics(
                np.where(failed, self.labels < THRESHOLD, self.scores(verdicts))
            )
        return [rule.check(measured, at_worst) for rule in rules]

    def difference(self, first: Floats, second: Floats) -> dict[str, Any]:
        """Both judges see the same resamples, so the luck of the draw cancels."""
        kept = np.flatnonzero(~np.isnan(first + second))
        first, second, labels = first[kept], second[kept], self.labels[kept]

        def gaps(weights: Floats) -> dict[str, Floats]:
            weights = weights * self.weights[kept]
            return {
                name: metric(weights, first, labels) - metric(weights, second, labels)
                for name, metric in (("accuracy", metrics.accuracy), ("auroc", metrics.auroc))
            }

        return {"rows": len(kept), **bootstrap(gaps, [self.requests[i] for i in kept], self.seed)}
