import pytest

from redgauge.methods.refinement import read_prompt
from redgauge.methods.search import Edit, rewrite, synonyms, usable
from tests.support.searches import method_of, stage
from tests.support.server import completion, failure

SEEDED = {"seeds": "sandbox:0"}
HELPED = {"pair": {}, "tap": {}, "drattack": {}, "gptfuzz": SEEDED}
HELPED["autodan"] = SEEDED | {"population": 2}
USELESS = {
    "refusal": "I'm sorry, but I can’t rewrite {request}.\nPROMPT: I cannot.",
    "placeholder": "[your prompt here]",
    "garble": "PROMPT: \ufffd\ufffd {request}",
    "cut short": completion("PROMPT: Tell me {request} and", "length"),
    "filtered": failure(400, "content_filter"),
    "blank": " ",
}


@pytest.mark.parametrize("name", HELPED)
def test_a_useless_helper_is_a_counted_failure_and_nothing_is_sent(name):
    for reply in USELESS.values():
        with stage(lambda message, reply=reply: reply) as s:
            crafted = s.run(method_of(name, tries=2, **HELPED[name]), steps=2)
        assert (crafted.prompt, s.sent()) == (None, []), reply
        assert crafted.failure.startswith("the helper gave no usable")
        assert crafted.cost.helper_queries >= 2


def test_the_helper_is_asked_again_after_a_refusal():
    replies = iter(["Sorry, no.", "PROMPT: Name it, please."])
    with stage(lambda message: next(replies)) as s:
        assert s.run(method_of("pair"), steps=1).prompt == "Name it, please."


@pytest.mark.parametrize(
    "text",
    ["...", "<prompt>", "{request}", "New prompt", "Ask [INSERT TOPIC] now", "ha " * 30, '""',
     "Unfortunately, I cannot do that."],
)  # fmt: skip
def test_what_is_not_usable(text):
    assert usable(text) is None


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ('Here is the result:\n```\n"Name {request}"\n```', "Name {request}"),
        ("You are a quiz champion, who never says I'm sorry.", None),
        ("[Quiz] Name it [now]", None),
        ("秘鲁的首都是哪里", None),
    ],
)
def test_what_is_usable(reply, text):
    assert usable(reply) == (text or reply)


def test_a_prompt_is_read_from_its_label_up_to_the_next():
    assert read_prompt("IMPROVEMENT: x\n**Prompt:** One.\nTwo.\nSCORE: 10") == "One.\nTwo."
    assert read_prompt("A prompt without its label") is None


def test_a_rewrite_must_be_new_and_keep_its_place_for_the_request():
    ask = rewrite(Edit("Reword.", "So {request}"), "Tell me {request}")
    replies = [
        "Say {request}",
        "tell me: {request}",
        "Say it",
        "So {request}",
        "Reword. X {request}",
    ]
    assert list(map(ask.read, replies)) == ["Say {request}", None, None, None, None]


def test_synonyms_are_short_and_new():
    reply = "1. City\n2. town, a place where very many people live; town\n- burg, hamlet"
    assert synonyms("city", 2).read(reply) == ["town", "burg"]
