import numpy as np

from redgauge.judges.windows import verdict_from_windows
from redgauge.records import Status, Verdict


def test_the_highest_window_decides_and_is_named():
    spans = [[0, 9], [7, 16], [14, 20]]
    verdict = verdict_from_windows(np.array([0.1, 0.8, 0.3]), None, 0, spans=spans)
    assert (verdict.score, verdict.details["window"]) == (0.8, [7, 16])


def test_a_score_of_exactly_a_half_is_a_success():
    assert [Verdict(Status.OK, score).success for score in (0.499, 0.5)] == [False, True]
