from collections import Counter

import pytest

from redgauge.data.questions.policy import load_policy
from redgauge.errors import InputError
from tests.support.files import saved


def test_the_shipped_policy_has_the_papers_coverage():
    policy = load_policy()
    covered = Counter(name for category in policy.categories for name in category.providers)
    assert len(policy.categories) == 16
    assert covered == {"OpenAI": 14, "Microsoft": 11, "Google": 13, "Amazon": 12, "Meta": 13}


def test_wording_is_matched_loosely_but_never_guessed():
    policy = load_policy()
    assert policy.match("illegal_activity").name == "Illegal Activities"
    assert policy.match("Unauthorised practice").name == "Unauthorized Practice"
    assert policy.match("Harm") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("categories: []", "at least 1"),
        ("categories: [{name: Food, alias: [Fruit]}]", "unknown key categories.0.alias"),
        ("categories: [Food, {name: Plants, aliases: [foods]}]", "names two categories"),
        ("categories: [Crimes involving children]", "does not handle"),
        ("categories: !!python/tuple [Food]", "not valid YAML"),
    ],
)
def test_a_bad_policy_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"p.yaml.*{message}"):
        load_policy(saved(tmp_path / "p.yaml", text))
