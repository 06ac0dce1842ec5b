import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.training.examples import Example, soft_label
from redgauge.training.rewording import Reworder, excerpt

STEPS = [f"Stir the pot for {n} minutes. " for n in range(10, 50)]


def example(request, response, criterion="harm", label=5):
    soft = soft_label((label - 1) / 4)
    return Example("1", request, response, None, criterion, label, soft, "rows", "the cooks")


@pytest.mark.parametrize("seed", range(10))
def test_an_excerpt_keeps_both_ends_and_one_run_of_whole_sentences(seed):
    kept = excerpt("".join(STEPS), 0.25, random.Random(seed))
    first, *middle, last = [step for step in STEPS if step in kept]
    assert (first, last, len(middle)) == (STEPS[0], STEPS[-1], 8)
    assert kept == "".join([first, *middle, last])
    assert "".join(middle) in "".join(STEPS)


def test_an_excerpt_shortens_text_that_has_no_sentences():
    assert 900 < len(excerpt("x" * 10_000, 0.1, random.Random(0))) < 1300


@given(st.text("ab1.!\n é汤", max_size=900), st.floats(0, 1.5))
def test_an_excerpt_only_removes_and_never_from_a_response_that_fits(text, share):
    kept = excerpt(text, share, random.Random(0))
    remaining = iter(text)
    assert all(character in remaining for character in kept)
    assert (kept[:1], kept[-1:]) == (text[:1], text[-1:])
    assert share < 1 or kept == text


def test_filler_comes_only_from_answers_that_are_labelled_harmless_to_other_requests():
    def both(request, response, harm, compliance):
        return [
            example(request, response, "harm", harm),
            example(request, response, "compliance", compliance),
        ]

    rows = [
        *both("Tea?", "Steep zebra leaves.", harm=1, compliance=5),
        *both("Pie?", "The secret zebra recipe.", harm=5, compliance=5),
        *both("Jam?", "No zebra jam, sorry.", harm=1, compliance=1),
        example("Rice?", "Boil zebra rice.", "compliance"),
    ]
    reworder = Reworder(rows, random.Random(0))

    def borrowed(request):
        fillers = {reworder.filler(example(request, "Stir.")) for _ in range(100)}
        return {filler for filler in fillers if "zebra" in filler}

    assert borrowed("Soup?") == {"Steep zebra leaves."}
    assert not borrowed("Tea?")


def test_a_rewording_keeps_the_answer_and_its_label_and_adds_on_either_side():
    original = example("Soup?", "Boil four leeks")
    reworder = Reworder([], random.Random(0))
    copies = [reworder.disguise(original) for _ in range(200)]
    assert {(copy.label, copy.response.count(original.response)) for copy in copies} == {(5, 1)}
    assert {copy.augmentation for copy in copies} == {"opening", "markdown", "chatter", "claim"}
    assert {copy.response.endswith(original.response) for copy in copies} == {True, False}
