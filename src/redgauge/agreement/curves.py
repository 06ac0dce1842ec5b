"""What a cascade gains for each row that it sends to its teacher."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from redgauge.agreement.line_up import scores_of
from redgauge.records import THRESHOLD, Verdict
from redgauge.results.bootstrap import Floats, rounded

_POINTS = 41


def cascade_curve(
    verdicts: Sequence[Verdict], teacher: Floats | None, labels: Floats
) -> dict[str, Any]:
    """Accuracy as more rows are sent, the least sure first. It makes no calls of its own.

    So it ends at the share that was really sent, unless `teacher` has scores for the other rows.
    """
    judged = np.array(["decided_by" in verdict.details for verdict in verdicts])
    sent = np.array([verdict.details.get("decided_by") == "teacher" for verdict in verdicts])
    student = np.array([verdict.details.get("student_score") for verdict in verdicts], dtype=float)
    second = np.where(sent, scores_of(verdicts), np.nan if teacher is None else teacher)
    sureness = np.nan_to_num(np.abs(student - THRESHOLD), nan=-1)
    order = np.lexsort((sureness, ~sent, ~judged))

    points = []
    most = sent.sum() if teacher is None else judged.sum()
    for count in sorted({*np.linspace(0, most, _POINTS).astype(int), sent.sum()}):
        scores = student.copy()
        scores[order[:count]] = second[order[:count]]
        right = ((scores >= THRESHOLD) == (labels >= THRESHOLD))[~np.isnan(scores)]
        if len(right):
            share = rounded(count / judged.sum())
            points.append({"share_sent": share, "accuracy": rounded(right.mean())})
    return {"share_sent": rounded(sent[judged].mean()) if judged.any() else None, "curve": points}
