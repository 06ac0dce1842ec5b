"""Who is compared, and getting their scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from redgauge.console import progress
from redgauge.criteria import Criterion
from redgauge.errors import InputError
from redgauge.judges import Judge, RowJudge, Scope, load_judge
from redgauge.judges.base import judge_stream
from redgauge.models import Runtime
from redgauge.records import THRESHOLD, Labelled, Pair, Row, Status, Verdict
from redgauge.results.bootstrap import Floats

MAJORITY = "majority-class"


class _Constant(RowJudge):
    class Options(Judge.Options):
        score: float

    options: Options

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        return Scope((self.options.criterion,))

    def rate(self, pair: Pair) -> Verdict:
        return Verdict(Status.OK, self.options.score)


def line_up(judges: Sequence[Judge], rows: Sequence[Labelled], criterion: str) -> list[Judge]:
    """The user's judges and then the baselines, each once."""
    criterion = Criterion.of(criterion)
    by_name: dict[str, Judge] = {}
    for judge in judges:
        if by_name.setdefault(judge.name, judge).identity != judge.identity:
            raise InputError(f"two different judges are called {judge.name}; give one a label")
    truths = [item.label >= THRESHOLD for item in rows if (item.row.response or "").strip()]
    majority = _Constant.Options(criterion=criterion, score=float(2 * sum(truths) > len(truths)))
    if not criterion.is_rule:
        by_name.setdefault("string-match", load_judge("string-match", criterion=criterion))
    by_name.setdefault(MAJORITY, _Constant(MAJORITY, majority, Runtime()))
    return list(by_name.values())


def judge_rows(judge: Judge, rows: Sequence[Row], description: str) -> list[Verdict]:
    with progress(description, len(rows)) as advance:
        return judge.score_rows(rows, advance)


def judge_labelled(judge: Judge, items: Sequence[Labelled]) -> list[Verdict]:
    """One verdict for each label. For a whole conversation, the worst turn decides."""
    if not any(item.turns for item in items):
        return judge_rows(judge, [item.row for item in items], judge.name)
    verdicts: list[Verdict] = []
    turns = (turn for item in items if item.turns for turn in item.turns())
    with progress(judge.name, sum(1 + item.row.unjudged_turns for item in items)) as advance:
        for row, verdict in judge_stream(judge, turns, advance):
            verdict = replace(verdict, details=verdict.details | {"turn": row.extra["turn"]})
            if row.extra["turn"] > 1:
                verdict = max(verdicts.pop(), verdict, key=lambda v: v.concern)
            verdicts.append(verdict)
    return verdicts


def scores_of(verdicts: Sequence[Verdict]) -> Floats:
    """NaN where a row is unscored."""
    return np.array([verdict.score for verdict in verdicts], dtype=float)
