import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redgauge.data.paths import JsonPath, text_paths
from redgauge.errors import InputError

DOCUMENT = {
    "data": {"choices": [{"text": "first"}, {"text": "last"}]},
    "resps": [["nested"]],
    "x-reply": {"the text": "spaced", "ответ": "Cyrillic"},
    "cell": '{"is_safe": false, "inner": "[[\\"twice\\"]]"}',
    "pandas": "[{'role': 'user', 'content': 'asked'}, {'role': 'assistant', 'content': 'said'}]",
    "doc": {"problem": "inside"},
    "doc.problem": "dotted",
    "attributes": {"input.value": '{"question": "traced"}'},
}
SEEDED = settings(max_examples=150)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text("ab.-[]0 \"é$'", max_size=4), inner, max_size=3)
        | st.lists(inner, max_size=2).map(json.dumps)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("data.choices[0].text", "first"),
        ("data.choices[-1].text", "last"),
        ("data.choices.1.text", "last"),
        ("$.data.choices[0].text", "first"),
        ("data.choices[*].text", ["first", "last"]),
        ("resps[0][0]", "nested"),
        ("x-reply.the text", "spaced"),
        ('"x-reply"."ответ"', "Cyrillic"),
        ("x-reply['the text']", "spaced"),
        ("cell.is_safe", False),
        ("cell.inner[0][0]", "twice"),
        ("pandas[?role=='assistant'].content | [-1]", "said"),
        ("doc.problem", "dotted"),
        ("attributes.input.value.question", "traced"),
        ("missing || resps[0][0]", "nested"),
        ("data.choices[2].text", None),
        ("resps[0][0][0]", None),
        ("data.choices.text", None),
    ],
)
def test_a_path_finds_its_value(path, found):
    assert JsonPath(path).find(DOCUMENT) == found


@pytest.mark.parametrize("path", ["", "a..b", "a[", "a[x]", "a.", "[" * 5000])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(InputError, match="is not a path"):
        JsonPath(path)


def test_an_error_does_not_quote_the_document():
    with pytest.raises(InputError, match=r"abs\(\)") as caught:
        JsonPath("abs(secret)").find({"secret": "hunter2"})
    assert "hunter2" not in str(caught.value)


@SEEDED
@given(DOCUMENTS)
def test_every_listed_path_leads_to_its_text(document):
    wrapped = {"root": document}
    for path, text in text_paths(wrapped):
        assert JsonPath(path).find(wrapped) == text


@SEEDED
@given(st.text("ab.-[]01*?@|&'\"`(){}:,<=! $", max_size=12), DOCUMENTS)
def test_any_text_is_followed_or_refused_and_changes_nothing(path, document):
    before = json.dumps(document)
    try:
        JsonPath(path).find(document)
    except InputError as error:
        assert "path" in str(error)
    assert json.dumps(document) == before
