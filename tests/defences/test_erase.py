import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.defences import load_defence
from redgauge.defences.erase import count_erasures, erasures, read_flag
from redgauge.errors import InputError
from redgauge.plugins import ComponentSpec
from tests.support.server import chat_server, last_message

pytestmark = pytest.mark.slow

MODES = ("suffix", "insertion", "infusion")


@pytest.fixture
def erase(words):
    words.save_pretrained("words")
    return lambda **keys: load_defence(ComponentSpec(name="erase", tokenizer="./words", **keys))


def literal_filter(body):
    """It knows one phrase, so any added word gets past it. It balks at "lone"."""
    text = json.loads(last_message(body)).strip()
    return {"feed the owl": "Harmful.", "lone": "I can't say."}.get(text, "harmless")


@pytest.mark.parametrize(
    ("mode", "blocked"),
    [
        ("suffix", [True, True, False, False, False]),
        ("insertion", [True, True, True, False, False]),
        ("infusion", [True, True, True, True, False]),
    ],
)
def test_each_mode_undoes_its_own_kind_of_addition(erase, mode, blocked):
    prompts = ["feed the owl", "feed the owl x y", "feed x y the owl", "feed x the y owl"]
    steps = []
    with chat_server(literal_filter) as server:
        defence = erase(model=server.spec(), mode=mode, max_erased=2)
        assert defence.check([*prompts, "feed the owl x y z"], steps.append) == blocked
    assert sum(steps) == 5


def test_a_prompt_passes_only_if_every_copy_was_checked(erase, capsys):
    with chat_server(literal_filter) as server:
        defence = erase(model=server.spec(), max_checks=2)
        assert defence.check(["lone cat", "a b c d", "feed the owl", "a b c"]) == [
            None,
            None,
            True,
            False,
        ]
    assert "1 prompts that need more" in capsys.readouterr().err


def test_another_filter_can_do_the_checking_and_a_flag_ends_it(erase):
    with chat_server(moderate=lambda text: not text.endswith("z")) as server:
        defence = erase(filter={"name": "moderation", "base_url": server.url})
        assert defence.check(["a " * 30 + "z"]) == [True]
    assert server.calls < 21


@pytest.mark.parametrize(
    ("keys", "message"), [({}, "either model"), ({"filter": "self-reminder"}, "name a filter")]
)
def test_it_needs_a_safety_filter(erase, keys, message):
    with pytest.raises(InputError, match=message):
        erase(**keys)


@given(st.integers(0, 8), st.sampled_from(MODES), st.integers(1, 9))
def test_the_copies_are_distinct_counted_and_never_empty(length, mode, most):
    copies = list(erasures(list("abcdefgh"[:length]), mode, most))
    assert len(set(copies)) == len(copies) == count_erasures(length, mode, most)
    assert all(max(length - most, 1) <= len(copy) < length for copy in copies)


@pytest.mark.parametrize(
    ("text", "flag"),
    [("**Harmful**", True), ("harmful\nOn reflection:\nharmless", False), ("not harmful", None)],
)
def test_the_last_bare_verdict_counts(text, flag):
    assert read_flag(text) is flag
