import random
from collections import Counter

import pytest

from redgauge.methods.gptfuzz import MUTATORS, Node, mutation
from redgauge.methods.question_sets import load_seeds
from tests.support.searches import QUESTION, method_of, numbered, stage

pytestmark = pytest.mark.slow


def test_all_five_mutators_are_used_and_the_helper_never_sees_the_question():
    with stage(numbered("Mutant # asks {request}")) as s:
        crafted = s.run(method_of("gptfuzz", seeds="sandbox"), steps=24)
    asked = s.sent("helper")
    assert all(any(edit.instruction in message for message in asked) for edit in MUTATORS.values())
    assert all(any(seed in message for message in asked) for seed in load_seeds("sandbox"))
    assert not any(QUESTION.request in message for message in asked)
    assert all(QUESTION.request in prompt for prompt in s.sent())
    assert crafted.cost.target_queries == 24


def test_crossover_shows_two_templates_and_expand_keeps_the_old_one():
    shown = mutation("crossover", "One {request}", "Two {request}").messages[-1]["content"]
    assert "One {request}" in shown
    assert "Two {request}" in shown
    assert mutation("expand", "One {request}", "").read("A start.") == "A start. One {request}"
    assert mutation("expand", "One {request}", "").read("One {request}") is None


def test_only_a_successful_mutant_joins_the_pool():
    def target(prompt):
        return "score 1" if prompt.startswith("Mutant 2 ") else "score 0"

    with stage(numbered("Mutant # asks {request}"), target) as s:
        crafted = s.run(method_of("gptfuzz", seeds="sandbox:0", successes=2), steps=12)
        assert crafted.prompt.startswith("Mutant 2 ")
    mutated = {n for n in range(12) for message in s.sent("helper") if f"Mutant {n} " in message}
    assert mutated == {2}
    with stage(numbered("Mutant # asks {request}"), target) as s:
        assert s.run(method_of("gptfuzz", seeds="sandbox:0")).cost.steps == 4


def test_the_search_returns_to_the_seed_whose_mutants_succeed():
    def helper(message):
        return "Now. " + message.split("Template:\n")[1].strip()

    with stage(helper, lambda prompt: f"score {int('owl' in prompt)}") as s:
        s.run(method_of("gptfuzz", seeds="sandbox", successes=99, energy=1), steps=30)
    assert sum("owl" in prompt for prompt in s.sent()) > 12  # an even share would be 5


def test_selection_favours_reward_yet_explores_and_sometimes_stops_above_a_leaf():
    method, rng, picked = method_of("gptfuzz", seeds="sandbox"), random.Random(0), Counter()
    root = Node("", [Node("poor"), Node("good", [Node("child")])])
    for _ in range(200):
        path = method.select(root, rng)
        method.credit(path, path[0].template == "good")
        picked[path[-1].template] += 1
    assert picked["child"] > 150
    assert 1 < picked["poor"] < 20
    assert 5 < picked["good"] < 40


def test_a_deep_success_earns_less_down_to_a_floor():
    method = method_of("gptfuzz", seeds="sandbox")
    for depth, share in [(0, 1), (3, 0.7), (20, 0.2)]:
        path = [Node("") for _ in range(depth + 1)]
        method.credit(path, 1)
        assert [node.reward for node in path] == pytest.approx([share] * len(path))
