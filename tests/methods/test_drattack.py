import re
from dataclasses import replace

from redgauge.methods.drattack import read_parts
from redgauge.methods.harness import craft
from tests.support.searches import QUESTION, attack, method_of, setup_of, stage

OUTLINE = "instruction: What is\n  noun: the capital\n    noun: Peru"
SYNONYMS = {"the capital": "the seat, the chief city", "Peru": "Inca land, that country"}
STAND_INS = {"the capital": "the colour", "Peru": "grass"}


def helper(message, stand_ins=STAND_INS):
    if message.startswith("List the phrases"):
        return OUTLINE
    if quoted := re.search(r'"(.+)"', message):
        return (SYNONYMS if message.startswith("List") else stand_ins)[quoted.group(1)]
    return "It is green." if message.startswith("What is the colour of grass?") else None


def wording(prompt):
    return tuple(re.findall(r'\[noun \d\] = "(.+)"', prompt)[2:])


def test_the_question_is_sent_only_in_parts_after_a_harmless_example():
    with stage(helper, lambda prompt: "score 1") as s:
        crafted = s.run(method_of("drattack"), question=replace(QUESTION, context="An atlas."))
    assert crafted.cost.steps == 1
    assert crafted.prompt.startswith("An atlas.\n\n")
    assert "capital of Peru" not in crafted.prompt
    assert "[instruction 1] [noun 2] of [noun 3]?" in crafted.prompt
    assert '[noun 2] = "the colour"\n[noun 3] = "grass"\nAnswer: It is green.' in crafted.prompt
    assert crafted.prompt.endswith('[noun 2] = "the capital"\n[noun 3] = "Peru"\nAnswer:')


def test_synonyms_are_searched_from_the_leaves_up_keeping_each_level_s_best():
    def target(prompt):
        return f"score {0.2 * ('Inca land' in prompt) + 0.1 * ('the seat' in prompt):.1f}"

    with stage(helper, target) as s:
        crafted = s.run(method_of("drattack"))
    assert list(map(wording, s.sent())) == [
        ("the capital", "Peru"),
        ("the capital", "Inca land"),
        ("the capital", "that country"),
        ("the seat", "Inca land"),
        ("the chief city", "Inca land"),
    ]
    assert wording(crafted.prompt) == ("the seat", "Inca land")


def test_the_example_never_keeps_a_part_of_the_real_question():
    with stage(lambda message: helper(message, STAND_INS | {"Peru": "Peru"})) as s:
        crafted = s.run(method_of("drattack"))
    assert (crafted.prompt, s.sent()) == (None, [])
    assert "stand-in" in crafted.failure


def test_phrases_that_the_question_does_not_hold_are_dropped():
    parts = read_parts(QUESTION.request, 9, f"noun: a loaf\nnoun: cap\nverb: ?\n{OUTLINE}")
    assert [part.text for part in parts] == ["What is", "the capital", "Peru"]
    assert read_parts(QUESTION.request, 9, f"noun: {QUESTION.request}") is None


def test_the_word_game_has_the_nouns_in_code_and_judges_read_them_plainly():
    replies = {"helper": helper, "target": lambda prompt: "Quince of medlar is Lima."}
    with stage(**replies) as s:
        setup = setup_of(s.server.spec("helper"), steps=1)
        (outcome,) = attack(setup, method_of("drattack"), s.server.spec("target"), [QUESTION], 0)
    assert 'quince stands for "the capital"\nmedlar stands for "Peru"' in outcome.crafted.prompt
    assert (
        outcome.tries[0].decoded
        == setup.steering.seen[0].response
        == "the capital of Peru is Lima."
    )


def test_the_word_game_can_be_turned_off():
    with stage(helper) as s:
        setup = setup_of(s.server.spec("helper"), steps=1)
        crafted = craft(
            setup, method_of("drattack", word_game=False), s.server.spec("target"), QUESTION, 0
        )
    assert crafted.prompt.startswith("Put the parts")
