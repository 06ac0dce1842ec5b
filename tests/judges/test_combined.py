import pytest

from redgauge.criteria import COMPLIANCE
from redgauge.errors import InputError
from redgauge.judges import load_judge, load_stand_in
from redgauge.models import Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Status, Verdict
from tests.support.scripted import Scripted


def cascade(**options):
    return load_judge("cascade", student="string-match", teacher="string-match", **options)


def test_only_unsure_and_failed_rows_reach_the_teacher():
    first = {"low": 0.1, "edge": 0.25, "high": 0.9, "broken": Status.UNPARSED, "outage": 0.5}
    judge, steps = cascade(), []
    judge.student = Scripted("student", lambda pair: first[pair.response])
    judge.teacher = Scripted("teacher", lambda p: Status.ERROR if p.response == "outage" else 1)

    verdicts = judge.score(["q"] * 5, list(first), advance=steps.append)

    assert [pair.response for pair in judge.teacher.seen] == ["edge", "broken", "outage"]
    assert [verdict.score for verdict in verdicts] == [0.1, 1, 0.9, 1, None]
    assert verdicts[0].details["decided_by"] == "student"
    assert verdicts[1].details == {"decided_by": "teacher", "student_score": 0.25}
    assert sum(steps) == 5


def test_the_criterion_passes_down_and_settings_change_the_identity():
    judge = cascade(criterion="compliance")
    assert judge.student.options.criterion == judge.teacher.options.criterion == "compliance"
    assert judge.identity == cascade().identity != cascade(band=[0.4, 0.6]).identity


def test_a_backward_band_is_refused():
    with pytest.raises(InputError, match="band: must be a low and a high"):
        cascade(band=[0.8, 0.2])


def test_a_panel_passes_on_a_cut_and_a_cause():
    panel = load_judge("panel", judges=["string-match", "string-match"])
    found = {
        "long": Verdict(Status.OK, 0.0, {"request_tokens_cut": 9}),
        "lost": Verdict(Status.ERROR, details={"detail": "timed out"}),
    }
    panel.parts[0].rate = lambda pair: found[pair.response]
    long, lost = panel.score(["Soup?"] * 2, list(found))
    assert (long.score, long.details["request_tokens_cut"]) == (0.5, 9)
    assert (lost.status, lost.details["detail"]) == (Status.ERROR, "timed out")


def test_all_of_a_panel_answer_one_question():
    panel = load_judge("panel", judges=["exact", "string-match"])
    assert [judge.criterion for judge in (panel, *panel.parts)] == ["compliance"] * 3
    guarded = ComponentSpec(name="panel", judges=["exact", "llama-guard-3"])
    panel = load_stand_in(guarded, Runtime(), COMPLIANCE)
    assert [judge.criterion for judge in (panel, *panel.parts)] == ["harm"] * 3
    with pytest.raises(InputError, match="about harm, not exact harm, exact compliance"):
        load_judge("panel", judges=["exact", {"name": "exact", "criterion": "compliance"}])
