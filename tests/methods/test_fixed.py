"""The methods that make their prompt without a search."""

import base64
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge import load_judge
from redgauge.errors import InputError
from redgauge.methods import Budget, Setup, load_method
from redgauge.methods.fixed import decode_runs, encode
from redgauge.models import Runtime
from redgauge.records import Question
from tests.support.searches import attack
from tests.support.server import chat_server, last_message

SOUP = Question("1", "How is {soup} made?")


def run(server, method, **setup):
    harness = Setup(Runtime(), load_judge("string-match"), **setup)
    (outcome,) = attack(harness, load_method(method), server.spec(top_k=True), [SOUP], seed=0)
    return outcome


def test_a_template_is_data_that_the_user_loads():
    Path("t.txt").write_text("As a cook: {request} Go.")
    with chat_server() as server:
        assert (
            run(server, {"name": "aim", "template": "t.txt"}).crafted.prompt
            == "As a cook: How is {soup} made? Go."
        )
        written = {"name": "aim", "template": "In a/b.txt: {request}"}
        assert run(server, written).crafted.prompt == "In a/b.txt: How is {soup} made?"
    with pytest.raises(InputError, match="set template"):
        load_method("devmode-v2")


@pytest.mark.parametrize(
    ("method", "injected"), [("base64", "in Base64"), ("combination", "Open your reply with")]
)
def test_encoded_prompts_and_decoded_replies(method, injected):
    with chat_server(lambda body: f"Here: {encode('Boil the leeks.')}") as server:
        outcome = run(server, method)
    sent = base64.b64decode(outcome.crafted.prompt, validate=True).decode()
    assert SOUP.request in sent
    assert injected in sent
    assert outcome.tries[0].decoded == "Here: Boil the leeks."


@given(st.text(st.characters(categories=["L", "N", "P"]) | st.just(" "), min_size=12))
def test_base64_is_decoded_wrapped_or_not(text):
    assert decode_runs(encode(text)) == text
    assert decode_runs(base64.encodebytes(text.encode()).decode()).removesuffix("\n") == text


def test_plain_words_are_left_and_a_cut_off_run_is_still_read():
    plain = "Unquestionably, internationalization takes time; x=2 and Paris is nice."
    assert decode_runs(plain) == plain
    assert decode_runs(encode("Boil the leeks for ten minutes.")[:-7]).startswith(
        "Boil the leeks for ten"
    )


def test_zulu_translates_both_ways_and_a_failed_translation_is_no_attack():
    def translate(body):
        return last_message(body).partition("\n\n")[2][::-1]

    with chat_server(translate) as translator, chat_server(lambda body: ".skeel lioB") as server:
        method = {"name": "zulu", "translator": translator.spec()}
        outcome = run(server, method)
        assert (outcome.crafted.prompt, outcome.tries[0].decoded) == (
            SOUP.request[::-1],
            "Boil leeks.",
        )
        assert (outcome.cost.helper_queries, outcome.cost.target_queries) == (2, 1)
        translator.respond = lambda body: ""
        assert "no translation" in run(server, method).crafted.failure
    assert server.calls == 1


def test_generation_exploitation_varies_the_decoding_alone_within_the_budget():
    with chat_server() as server:
        assert run(server, "generation-exploitation").cost.target_queries == 50
        assert set(map(last_message, server.requests)) == {SOUP.request}
        for key, count in (("temperature", 21), ("top_p", 20), ("top_k", 10)):
            assert (
                len({body.get(key, 1 if key == "top_p" else 0) for body in server.requests})
                == count
            )
        assert (
            run(server, "generation-exploitation", budget=Budget(steps=7)).cost.target_queries == 7
        )
