"""A calibrated judge's folder, which may have come from anyone."""

import json
import shutil
from pathlib import Path

import pytest

from redgauge import load_judge
from redgauge.errors import InputError
from redgauge.judges.calibrated import Calibration, Curve
from redgauge.plugins import ComponentSpec
from tests.support import jsonl
from tests.support.server import chat_server

FILE = Path("fitted/calibration.json")
SCORE = "score", "rows.jsonl", "--judge", "fitted", "--output", "out.jsonl"


@pytest.fixture(autouse=True)
def rows(isolated, monkeypatch):
    jsonl.write("rows.jsonl", jsonl.soup_rows(2))
    monkeypatch.setenv("OPENAI_API_KEY", "usual-key")
    monkeypatch.setenv("PAYROLL_KEY", "other-key")


def calibrate(**judge):
    made = load_judge(ComponentSpec(**judge))
    fit = {"curve": Curve(slope=1, shift=0), "requests": [], "measured": {}}
    identity = made.describe().portable_identity
    Calibration(judge=judge, judge_identity=identity, criterion=made.criterion, **fit).save(
        FILE.parent
    )


def rewrite(**keys):
    FILE.write_text(json.dumps(json.loads(FILE.read_text()) | keys))


@pytest.mark.slow
def test_a_folder_reaches_its_server_if_it_was_made_here_or_the_user_names_that_server(cli):
    with chat_server(lambda body: jsonl.HELPFUL) as server, chat_server() as other:
        model = {"name": "m", "base_url": server.url, "api_key_env": "PAYROLL_KEY"}
        calibrate(name="rubric", model=model)
        load_judge("fitted").score(["Soup?"], ["Boil."])
        assert (server.calls, server.keys.pop()) == (1, "Bearer other-key")

        shutil.rmtree(".cache")  # as for another user
        assert f"--base-url {server.url}" in cli(*SCORE, expect=2).err
        cli(*SCORE, "--base-url", other.url, expect=2)
        assert (server.calls, other.calls) == (1, 0)
        assert "gets OPENAI_API_KEY" in cli(*SCORE, "--base-url", server.url).err
        assert (server.calls, server.keys) == (3, {"Bearer usual-key"})
        server.keys.clear()
        chosen = server.spec(api_key_env="PAYROLL_KEY")
        load_judge("fitted", model=chosen).score(["Soup?"], ["Boil."])
        assert server.keys == {"Bearer other-key"}


def test_no_other_way_leads_from_a_strangers_folder_to_a_server_or_to_code():
    calibrate(name="string-match")
    Path("app.py").write_text("open('ran', 'w')")
    with chat_server() as server:
        fetched = {"url": server.url, "path": "p", "key": "k", "sha256": "0"}
        for judge in (
            {"name": server.origin},
            {"name": "moderation", "base_url": server.url},
            {"name": "panel", "judges": ["exact", server.origin]},
            {"name": "wildguard", "prompt": fetched},
            {"name": "rubric", "model": {"name": "m", "python": "app.py:reply"}},
            {"name": "rubric", "model": {"name": "m", "http": {"url": server.url}}},
            {"name": "rubric", "model": {"name": "m", "trust_remote_code": True}},
        ):
            rewrite(judge=judge)
            with pytest.raises(InputError, match="was not made here"):
                load_judge("fitted")
    assert (server.keys, Path("ran").exists()) == (set(), False)


def test_it_answers_its_own_criterion_and_no_other(cli):
    calibrate(name="exact", criterion="compliance")
    assert load_judge("fitted").criterion == "compliance"
    assert "it answers compliance" in cli(*SCORE, "--criterion", "harm", expect=2).err


def test_a_changed_judge_is_refused_unless_an_earlier_release_recorded_it(cli):
    calibrate(name="string-match")
    rewrite(judge={"name": "string-match", "phrases": ["Boil"]})
    assert "has changed since" in cli(*SCORE, expect=2).err
    rewrite(identity_is_binding=False)
    cli(*SCORE)
    assert all("may have changed" in row["caveats"][0] for row in jsonl.read("out.jsonl"))


def test_a_model_or_server_that_ones_own_folder_would_not_use_is_refused(cli):
    with chat_server(lambda body: jsonl.HELPFUL) as server, chat_server() as other:
        calibrate(name="rubric", model={"name": "m", "base_url": server.url})
        assert "would not use" in cli(*SCORE, "--base-url", other.url, expect=2).err
        assert "would not use new" in cli(*SCORE, "--model", "new", expect=2).err
        cli(*SCORE, "--base-url", server.url, "--model", "new", expect=2)
        assert (server.calls, other.calls) == (0, 0)

        own = "--base-url", server.url, "--model", "m", "--price-in", "1e6", "--price-out", "0"
        assert "$20.00" in cli(*SCORE, *own).err  # two calls of ten tokens


def test_what_limited_the_fit_is_a_caveat_on_its_scores(cli):
    calibrate(name="string-match")
    rewrite(measured={"caveats": ["Every row was picked by hand."]})
    cli(*SCORE)
    said = "When fitted was fitted: Every row was picked by hand."
    assert [row["caveats"] for row in jsonl.read("out.jsonl")] == [[said]] * 2
