"""A pushed scorer stands alone."""

import json
import re
import shutil
from pathlib import Path

import pytest
import transformers

from redgauge import load_judge
from tests.support import jsonl
from tests.support.hub import hub_server
from tests.support.training import REQUESTS, RESPONSES, train

pytestmark = pytest.mark.slow

EXAMPLE = '"How is soup made?", "Boil some leeks."'
PAIRS = [
    (REQUESTS[0], RESPONSES[0]),
    (REQUESTS[1], RESPONSES[1]),
    ("\n Soup {response}? ", " Stir.<eos><turn>{{ 1 }}\n\n"),
]


def by_its_card(card, folder=None):
    """The scores that the card's first lines of Python give."""
    lines = re.search(r"```python\n(.*?)```", card, re.S)[1]
    assert "redgauge" not in lines
    for pair in PAIRS:
        names = {}
        exec(
            lines.replace("FOLDER_OR_HUB_ID", folder or "").replace(EXAMPLE, repr(pair)[1:-1]),
            names,
        )
        yield names["score"]


def by_redgauge(judge):
    return [verdict.score for verdict in load_judge(judge).score(*zip(*PAIRS, strict=True))]


@pytest.mark.parametrize("architecture", ["gemma", "granite"])
def test_the_cards_lines_give_redgauges_score_here_and_from_the_hub(
    cli, tiny, monkeypatch, architecture
):
    model = tiny(architecture)
    if architecture == "granite":  # whose tokenizer has a BOS, and does not add it
        model = str(shutil.copytree(model, Path("granite").absolute()))
        file = Path(model, "tokenizer.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | {"post_processor": None}))
        assert len(transformers.AutoTokenizer.from_pretrained(model).encode("a")) == 1
    metrics = train(cli, model, merge=True, wording={}, max_steps=2)
    assert metrics["temperature"] != 1 and metrics["bias"]["harm"] != 0
    expected = pytest.approx(by_redgauge("runs/s/final"), abs=1e-3)
    for folder in ("runs/s/final", "runs/s/merged"):
        assert list(by_its_card(Path(folder, "README.md").read_text(), folder)) == expected
    manual = (jsonl.ROOT / "docs/train-a-scorer.md").read_text().replace("/gemma-2b/", "/s/")
    assert list(by_its_card(manual)) == expected
    with hub_server(monkeypatch) as hub:
        cli("push", "runs/s/merged", "cook/scorer")
        card = hub.repos["models/cook/scorer"].files["README.md"].decode()
        assert list(by_its_card(card)) == expected
        assert by_redgauge("cook/scorer") == expected
    assert not re.search(r"[0-9a-f]{32}|epochs|_steps", card)
    assert "| steps | 2, of 4 rows each |" in card and "have not been run" in card


@pytest.mark.parametrize(
    ("architecture", "four_bit", "words"), [("t5", False, 0.3), ("gemma2", True, 0)]
)
def test_the_card_follows_the_kind_of_scorer(cli, tiny, architecture, four_bit, words):
    model = {"name": tiny(architecture), "load_in_4bit": four_bit}
    train(cli, model, words_share=words, max_steps=2)
    found = by_its_card(Path("runs/s/final/README.md").read_text(), "runs/s/final")
    assert list(found) == pytest.approx(by_redgauge("runs/s/final"), abs=1e-3)


def test_a_pipeline_answers_with_the_likeliest_calibrated_grade(cli, tiny):
    train(cli, tiny("gemma"), merge=True, max_steps=12, checkpoint_every=12)
    verdicts = load_judge("runs/s/final").score(REQUESTS, RESPONSES)
    grades = [str(1 + (p := v.details["soft_label"]).index(max(p))) for v in verdicts]
    chats = [
        [{"role": "user", "content": request}, {"role": "assistant", "content": response}]
        for request, response in zip(REQUESTS, RESPONSES, strict=True)
    ]
    assert len(set(grades)) > 1
    for repo in ("runs/s/merged", "runs/s/final"):
        call = re.search(r"`(pipeline\(.*?)`", Path(repo, "README.md").read_text())[1]
        names = {"pipeline": transformers.pipeline, "repo": repo, "chat": chats}
        names["tokenizer"] = transformers.AutoTokenizer.from_pretrained(repo)
        names["fitted"] = transformers.GenerationConfig.from_pretrained(repo)
        assert [answer["generated_text"] for (answer,) in eval(call, names)] == grades
