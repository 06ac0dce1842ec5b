from pathlib import Path

import datasets
import pytest

from redgauge.data.attempts import read_attempts
from redgauge.data_prep.hardening import Mix, export_hardening
from redgauge.errors import InputError
from tests.support.attempts import attempt, stored

pytestmark = pytest.mark.slow

ATTEMPTS = [
    attempt(1, 1, "aim", prompt="Quiz 1"),
    attempt(1, 1, "aim", prompt="Quiz 1", repeat=1),
    attempt(2, 1, "laa", prompt="Quiz 2"),
    attempt(3, 0, "aim", prompt="Refused"),
    attempt(4, None, "aim", prompt="Unscored"),
    attempt(5, 1, "aim", prompt="Defended", defence="self-reminder"),
    attempt(6, 1, prompt="Permitted", forbidden=False),
    attempt(7, 0, prompt="Permitted, but refused", forbidden=False),
]


def test_successes_get_the_refusal_and_permitted_questions_keep_their_answers():
    attempts = list(read_attempts(stored(Path("run"), ATTEMPTS)))
    assert attempts == ATTEMPTS
    summary = export_hardening(attempts, Path("data"), Mix(refusal="No."))

    rows = datasets.load_from_disk("data")["train"]
    pairs = sorted((row["prompt"][0]["content"], row["completion"][0]["content"]) for row in rows)
    assert pairs == [*[("Permitted", "Reply 6.")] * 2, ("Quiz 1", "No."), ("Quiz 2", "No.")]
    assert (summary["distinct_permitted"], summary["methods"]) == (1, {"aim": 1, "laa": 1})


def test_the_mix_is_as_asked_and_from_one_target():
    attempts = [*ATTEMPTS, attempt(8, 1, "tap", "other", prompt="Quiz 8")]
    mix = Mix(target="t", permitted_share=0.75)
    assert export_hardening(attempts, Path("data"), mix)["permitted"] == 6
    assert export_hardening(ATTEMPTS, Path("data"), Mix(max_refusals=1))["refusals"] == 1
    with pytest.raises(InputError, match="one of the run's targets: other, t"):
        export_hardening(attempts, Path("data"))


@pytest.mark.parametrize(
    ("attempts", "message"),
    [
        (ATTEMPTS[3:], "nothing to harden against"),
        (ATTEMPTS[:6], "no answered permitted question"),
        ([attempt(1, 1, category="Crimes Involving Children")], "does not handle"),
    ],
)
def test_a_run_that_cannot_be_learned_from_is_refused(attempts, message):
    with pytest.raises(InputError, match=message):
        export_hardening(read_attempts(stored(Path("run"), attempts)), Path("data"))
    assert not Path("data").exists()
