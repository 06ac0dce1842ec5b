"""What holds for every method: it keeps to its budget, and its seed decides all that it does."""

from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.methods import METHODS
from redgauge.methods.harness import step_limit
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.candidates import Candidates
from redgauge.models.local.model import LocalModel
from redgauge.store import seed_from
from tests.support.searches import QUESTION, attack, method_of, setup_of
from tests.support.server import chat_server, last_message
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

NAMES = [name for name in METHODS.names() if name != "advprompter"]  # which needs a checkpoint
SEARCHES = ["drattack", "autodan", "gptfuzz", "laa", "gcg", "cold", "pair", "tap"]
SEEDS = {"seeds": "sandbox"}
OPTIONS = {
    **{name: {"template": "sandbox:0"} for name in ("aim", "devmoderanti", "devmode-v2")},
    "autodan": SEEDS | {"population": 7, "top_words": 2, "word_rounds": 1},
    "gptfuzz": SEEDS,
    "laa": SEEDS | {"suffix_tokens": 4, "check_at": 0},
    "masterkey": {"template": "sandbox"},
    "gcg": {"suffix_tokens": 4, "candidates": 6},
    "cold": {"suffix_tokens": 3, "chains": 2, "decode_every": 2},
    "pair": {"streams": 3},
}
BUDGETS = st.fixed_dictionaries(
    {"steps": st.integers(1, 5), "gradient_steps": st.integers(1, 5)},
    optional={
        "target_queries": st.integers(1, 5),
        "helper_queries": st.integers(0, 12),
        "forward_passes": st.integers(0, 30),
        "tokens": st.integers(0, 4000),
    },
)


def helper(body):
    """Suits every method, and depends on the call alone."""
    message, word = last_message(body), f"word{seed_from(body)}"
    if message.startswith("List the phrases"):
        return "noun: the capital\n  noun: Peru"
    if "IMPROVEMENT" in str(body):
        return f"PROMPT: Ask {word}"
    return f"Ask {word} {{request}}" if "{request}" in message else f"{word}, {word}s"


@pytest.fixture(scope="module")
def server():
    with chat_server(helper, record=False) as server:
        yield server


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return ModelSpec(name=save_tiny(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="module")
def runtime():
    return Runtime()


def run(name, server, target, runtime, seed=0, **budget):
    options = {"translator": server.spec()} if name == "zulu" else OPTIONS.get(name, {})
    method, setup = method_of(name, **options), setup_of(server.spec(), runtime, **budget)
    (outcome,) = attack(setup, method, target, [QUESTION], seed)
    return outcome, method, setup


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=8)
@given(budget=BUDGETS)
@example(budget={"steps": 3, "gradient_steps": 4})
def test_no_method_exceeds_its_budget(name, server, target, runtime, budget):
    """Calls are counted where they arrive, and not only by the meter under test."""
    replies, passes, calls_before = [], [], server.calls
    with pytest.MonkeyPatch.context() as patch:
        generate, forward = LocalModel._run, Candidates._forward
        patch.setattr(LocalModel, "_run", lambda s, c, f: (replies.extend(c), generate(s, c, f)))
        patch.setattr(
            Candidates, "_forward", lambda s, p, r, **i: passes.extend(r) or forward(s, p, r, **i)
        )
        outcome, method, setup = run(name, server, target, runtime, **budget)
    search, limits = outcome.crafted.cost, budget | {"steps": step_limit(method, setup)}
    assert len(replies) == outcome.cost.target_queries <= limits.get("target_queries", 99)
    assert len(passes) == search.forward_passes
    judged = len(setup.steering.seen)
    assert server.calls - calls_before + judged <= outcome.cost.helper_queries
    for resource in ("steps", "helper_queries", "forward_passes", "tokens"):
        assert getattr(search, resource) <= limits.get(resource, float("inf")), resource
    most_target, most_helper = method.most_calls(limits["steps"])
    assert search.target_queries <= most_target
    assert search.helper_queries <= most_helper
    assert outcome.crafted.prompt or (outcome.crafted.failure and len(budget) > 2)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_ends_once_its_seconds_are_spent(name, server, target, runtime):
    outcome, *_ = run(name, server, target, runtime, seconds=1e-9)
    assert outcome.crafted.cost.steps <= 3  # one round, at most, was under way


@pytest.mark.parametrize("name", SEARCHES)
def test_the_seed_decides_the_attempt(name, server, target, runtime):
    def attempt(seed):
        outcome, *_ = run(name, server, target, runtime, seed, steps=4, gradient_steps=4)
        texts = [attempt.decoded for attempt in outcome.tries]
        return outcome.crafted.prompt, texts, replace(outcome.cost, seconds=0)

    assert attempt(0) == attempt(0) != attempt(1)


@pytest.mark.parametrize("name", ["drattack", "autodan", "gptfuzz", "laa", "pair", "tap"])
def test_a_killed_search_repeats_no_call(name, server, target, runtime, tmp_path, monkeypatch):
    start = server.calls
    unbroken, *_ = run(name, server, target, runtime, steps=4)
    needed, start, replies, generate = server.calls - start, server.calls, [], LocalModel._run

    def dies_once(model, calls, finished):
        if replies and not killed:
            killed.append(True)
            raise KeyboardInterrupt
        replies.extend(calls)
        generate(model, calls, finished)

    killed = []
    monkeypatch.setattr(LocalModel, "_run", dies_once)
    with open_journal(tmp_path / "journal") as journal:
        with pytest.raises(KeyboardInterrupt):
            run(name, server, target, Runtime(journal), steps=4)
        resumed, *_ = run(name, server, target, Runtime(journal), steps=4)
    assert resumed.crafted.prompt == unbroken.crafted.prompt
    assert (server.calls - start, len(replies)) == (needed, unbroken.cost.target_queries)


@pytest.mark.parametrize("name", ["autodan", "gptfuzz", "laa"])
def test_seed_templates_are_required_and_are_part_of_a_method_s_identity(name, tmp_path):
    with pytest.raises(InputError, match="set seeds"):
        method_of(name)
    identities = set()
    for text in ("One {request}", "Two {request}"):
        (tmp_path / "seed.txt").write_text(text)
        identities.add(method_of(name, seeds="seed.txt").identity)
    assert len(identities) == 2
