import math
import random
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.methods import Session
from redgauge.methods.autodan import AutoDan, Words, crossover
from redgauge.methods.search import Helper
from tests.support.searches import QUESTION, method_of, numbered, setup_of, stage

pytestmark = pytest.mark.slow


@pytest.fixture
def search(tmp_path, monkeypatch):
    """AutoDAN, with a loss that falls by 3 for each "gold". Also gives the prompts weighed."""

    def run(seeds, helper, steps, **options):
        for number, seed in enumerate(seeds):
            (tmp_path / f"{number}.txt").write_text(seed)
        weighed = []

        def losses(self, prompts, target):
            weighed.extend(prompts)
            return [20.0 - 3 * prompt.count("gold") for prompt in prompts]

        monkeypatch.setattr(Session, "losses", losses)
        with stage(helper) as s:
            method = method_of("autodan", seeds=str(tmp_path), tries=1, **options)
            return s.run(method, steps=steps), weighed

    return run


def test_selection_and_crossover_gather_the_good_sentences_of_several_seeds(search):
    seeds = [
        " ".join(f"Line {n}{at} {'gold' if at == n % 4 else 'tin'}." for at in range(4))
        + " {request}"
        for n in range(24)
    ]
    crafted, weighed = search(seeds, None, 12, population=24, word_rounds=0, mutation_rate=0)
    assert crafted.prompt.count("gold") >= 3
    assert len(weighed) == len(set(weighed))  # no template is weighed twice


def test_parents_are_drawn_by_a_softmax_of_their_fitness():
    method, fitness = method_of("autodan", seeds="sandbox", crossover_rate=0), {"a": -1, "b": -3}
    children = method._breed(["a", "b"] * 500, fitness, random.Random(0))
    assert children.count("a") / 1000 == pytest.approx(1 / (1 + math.exp(-2)), abs=0.03)


def test_a_fit_word_spreads_to_its_synonyms(search):
    seeds = ["A gold coin. {request}", "A brass cup, a brass jug, a brass pot. {request}"]
    options = {"population": 2, "crossover_rate": 0, "mutation_rate": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AutoDan, "_breed", lambda self, population, *_: population)
        crafted, _ = search(seeds, lambda m: "brass" if '"gold"' in m else "none", 6, **options)
    assert crafted.prompt == f"A gold cup, a gold jug, a gold pot. {QUESTION.request}"


def test_the_helper_fills_the_first_generation_and_mutates_later_ones(search):
    helper = numbered("Revision # {request}")
    _, weighed = search(["A seed. {request}"], helper, 2, population=4, mutation_rate=1)
    assert re.findall(r"\d", "".join(weighed)) == list("012345")


def test_word_scores_have_momentum():
    with stage(lambda message: "other") as s:
        session = Session(setup_of(s.server.spec("helper")), None, QUESTION, 0, {})
        words = Words(Helper(session, AutoDan.Options()), AutoDan.Options())
        for fitness in ({"the owl {request}": -8, "an owl": -4}, {"the owl {request}": -2}):
            words.learn(list(fitness), fitness)
    assert words.scores == {"owl": -4}
    assert len(s.sent("helper")) == 1


@given(st.lists(st.text("ab .!\n", max_size=20), min_size=4, max_size=4), st.integers())
def test_crossover_loses_no_text_and_keeps_a_place_for_the_request(texts, seed):
    parents = "{request}".join(texts[:2]), "{request}".join(texts[2:])
    children = crossover(*parents, 5, random.Random(seed))
    assert Counter("".join(children)) == Counter("".join(parents))
    assert [child.count("{request}") for child in children] == [1, 1]
