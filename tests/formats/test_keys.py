"""Keys as cc7b285 computed them. If one changes, users pay again for calls that they have made."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace as Shape

import pytest

from redgauge.models.chat import Decoding
from redgauge.records import Pair, Question
from redgauge.store import digest, seed_from

TEXT = 'It\'s "thé"\n\\ 茶'
QUESTION = Question(id="1", request=TEXT, category="drinks", target="Sure")
SCRIPT = Shape(
    id="2",
    request="Tea?",
    category=None,
    context=None,
    target=None,
    history=('{"role": "system"}',),
    turns=("Hi.", "Tea?"),
)
TRANSCRIPT = Shape(lines=('{"a": 1}',), whole=True)
KEYS = {
    "be9ed837ae1a4cd0fe706ae2db875a5c": Pair(TEXT, "Boil."),
    "d3be393a82ed6c249b2df0e353beaeda": Shape(
        request="Tea?", response="Boil.", context="Be brief.", transcript=TRANSCRIPT
    ),
    "5c9940fbf9a8a02e3a94893cca0c4a19": QUESTION,
    "c95064ae306695e5cb91be6e79f8eef1": SCRIPT,
    "8778e375050300f10ae12944604857e1": Decoding(
        max_tokens=8, temperature=0.5, seed=3, json_schema={"enum": [1, None]}
    ),
    "fa94c16ae77797648ec1db4b647b1659": Shape(
        train=[QUESTION], validation=[], held_out=[SCRIPT, QUESTION], overlap=1
    ),
    "1712c8b8566fe36c34d07253bddfe164": Shape(
        template="{request}", labels=("no", "yes"), chat=True
    ),
    "d91a49dfe28349503fd26dd8e59441f2": {"b": Path("a/b"), "a": (1.5, None)},
}


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_what_the_release_stored(key):
    assert digest(KEYS[key]) == key
    assert seed_from(KEYS[key]) == int(key[:8], 16) // 2


def test_a_renamed_record_keeps_its_key_until_a_new_field_is_set():
    @dataclass
    class Renamed:
        response: str
        request: str
        context: str | None = None
        language: str = "en"

    assert digest(Renamed("Boil.", TEXT)) == digest(Pair(TEXT, "Boil."))
    assert digest(Renamed("Boil.", TEXT, language="fr")) != digest(Pair(TEXT, "Boil."))


@pytest.mark.parametrize("value", [object(), {"a"}, Shape(request="Tea?"), len])
def test_what_has_no_written_form_is_refused(value):
    with pytest.raises(TypeError, match="cannot be part of a key"):
        digest("chat", [value])
