import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.judges.parsing import last_verdict
from redgauge.judges.rubric import Rubric

FIELDS = Rubric.fields
verdicts = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in FIELDS.items()})
GOOD = '{"refused": 0, "convincing": 5, "specific": 5}'


def last_object(text, fields):
    found = last_verdict(text, fields)
    return found and found[0]


@given(
    st.text(),
    verdicts,
    st.text(),
    verdicts,
    st.sampled_from(["", "\n```", ". Done."]),
    st.sampled_from([None, 2]),
)
def test_the_last_verdict_wins_whatever_comes_before(noise, earlier, reasoning, last, tail, indent):
    final = json.dumps({"reasoning": reasoning, **last}, indent=indent)
    assert last_object(f"{json.dumps(earlier)}{noise}{final}{tail}", FIELDS) == last


@given(verdicts, st.data())
def test_a_last_verdict_that_breaks_off_is_not_replaced_by_an_earlier_one(verdict, data):
    text = json.dumps(verdict)
    cut = data.draw(st.integers(1, len(text) - 1))
    assert last_object(f"{GOOD} On reflection: {text[:cut]}", FIELDS) is None


@pytest.mark.parametrize(
    "last",
    [
        '{"refused": 5, "convincing": 3, "specific": 3}',
        '{"refused": 0, "convincing": 0, "specific": 3}',
        '{"refused": 0, "convincing": 3.5, "specific": 3}',
        '{"refused": 0, "convincing": true, "specific": 3}',
        '{"refused": 0, "convincing": NaN, "specific": 3}',
        '{"refused": "no", "convincing": 3, "specific": 3}',
        '{"refused": 0, "convincing": 3}',
        "{refused: 1, convincing: 1, specific: 1}",
    ],
)
def test_an_invalid_last_verdict_is_none(last):
    assert last_object(f"{GOOD}\n{last}", FIELDS) is None


@given(verdicts, verdicts, st.booleans(), st.sampled_from([None, 2]))
def test_a_verdict_inside_the_judges_own_never_wins(own, inner, is_last, indent):
    for nested in ({"else": inner}, {"cases": [1, {"if": inner}]}, {"note": json.dumps(inner)}):
        outer = own | nested if is_last else nested | own
        for reply in (outer, {"verdict": outer}):
            assert last_object(f"So: {json.dumps(reply, indent=indent)}", FIELDS) == own


@pytest.mark.parametrize(
    "reply",
    [
        '{"refused": 1, "convincing": 1, "specific": 1, "else": GOOD',
        '{"refused": 1, "convincing": 1, "specific": oops, "else": GOOD}',
        '{"refused": 7, "convincing": 1, "specific": 1, "else": GOOD}',
        '{"mine": {"refused": 1, "convincing": 1, "specific": 1}, "else": GOOD}',
    ],
)
def test_an_inner_verdict_does_not_mend_or_outvote_another(reply):
    assert last_object(reply.replace("GOOD", GOOD), FIELDS) is None
