"""A frozen scorer that is asked for in 4 bits is trained and read in them."""

import json
from pathlib import Path

import pytest

from tests.scorer.test_head_run import scores, train

pytestmark = pytest.mark.slow


def test_load_in_4bit_reaches_the_frozen_model(cli, tiny):
    train(cli, tiny())
    exact = scores("runs/s/final")
    rounded = scores("scorer", model={"name": "runs/s/final", "load_in_4bit": True})
    assert rounded != exact
    train(cli, tiny(), "--model.load-in-4bit")
    assert json.loads(Path("runs/s/final/scorer.json").read_text())["load_in_4bit"]
    assert scores("runs/s/final") not in (exact, rounded)
