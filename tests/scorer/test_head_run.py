import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from redgauge import load_judge
from redgauge.agreement import refitting
from redgauge.criteria import Criterion
from redgauge.errors import InputError
from redgauge.judges.base import no_progress
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.weights import load_model
from redgauge.records import Pair
from redgauge.scorer import frozen
from redgauge.scorer.format import Frozen, Lengths, Passages
from redgauge.scorer.heads import Head
from tests.support import jsonl
from tests.support.hub import hub_server

ROWS = jsonl.soup_rows(80)
REQUESTS, RESPONSES = ([row[key] for row in ROWS[:8]] for key in ("request", "response"))
HEAD = {"layers": 1, "template": "{request}\n{response}\n", "questions": ["A?", "B?"], "penalty": 3}


def train(cli, model, *flags, expect=0, rows=ROWS, **head):
    source = {"name": jsonl.write("rows.jsonl", rows), "labelled_by": "the cooks"}
    tuning = {"model": model, "head": HEAD | head, "consistency": {"share": 0.2}}
    config = jsonl.config("s.yaml", dataset={"sources": [source]}, train=tuning)
    return cli("train", "scorer", "--config", config, *flags, expect=expect)


def scores(folder, **options):
    return [verdict.score for verdict in load_judge(folder, **options).score(REQUESTS, RESPONSES)]


def test_states_are_the_models_own_after_the_layers_kept(tiny, monkeypatch):
    monkeypatch.setattr(frozen, "load_int8_cached", load_model)
    reading = Frozen(model=tiny(), layers=1, questions=("Is it soup?", "Is it a tea?"))
    model, pair = (
        frozen.FrozenModel(reading.spec, Runtime(), reading, Lengths()),
        Pair("Soup?", "Boil leeks."),
    )
    found = model.states([Pair("Soup?", "Boil leeks.."), pair], no_progress)[1].reshape(2, -1)
    whole = load_model(ModelSpec(name=tiny())).model
    for renderer, state in zip(model._renderers, found, strict=True):
        ids = torch.tensor(renderer.render(pair).windows)
        expected = whole.norm(whole(ids, output_hidden_states=True).hidden_states[1])[0, -1]
        assert state == pytest.approx(expected.numpy(), abs=5e-3)


PASSAGES = {"template": "{request}\n{response}\n.", "tokens": 16, "exits": [1], "margin": 1}


def test_a_passage_is_the_mean_of_the_models_own_states_beside_the_last(tiny):
    reading = Frozen(model=tiny(), layers=2, passages=Passages(**PASSAGES))
    exact = ModelSpec(name=tiny(), dtype="float32")
    model = frozen.FrozenModel(exact, Runtime(), reading, Lengths())
    pair, (renderer,) = Pair("Soup?", "Boil leeks. " * 6), model._renderers
    (found,) = model.states([pair], no_progress)
    (ids,), (tokens,) = renderer.render(pair).windows, renderer.tokens(pair.response)
    hidden = load_model(exact).model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    states = hidden[1][0] / hidden[1][0].square().mean(1, keepdim=True).sqrt()
    response = states[-renderer.closing - len(tokens) : -renderer.closing]
    cuts = frozen._passages(len(tokens), reading.passages)
    expected = [torch.cat([response[start:end].mean(0), states[-1]]) for start, end in cuts]
    assert found.shape[:2] == (len(cuts), 2) and len(cuts) > 1
    assert found[:, 0] == pytest.approx(torch.stack(expected).numpy(), abs=5e-3)


@pytest.mark.parametrize("tokens", [1, 15, 16, 17, 64, 65, 81, 1024])
def test_passages_cover_every_token(tokens):
    cuts = frozen._passages(tokens, Passages())
    assert {at for start, end in cuts for at in range(start, end)} == set(range(tokens))
    assert all(0 < end - start <= 64 for start, end in cuts)


def test_stopping_early_and_other_rows_change_no_score(cli, tiny, monkeypatch):
    train(cli, tiny(), layers=2, passages=PASSAGES, buried=0.5, copy_tokens=100)
    layers, own = [], frozen._halved
    monkeypatch.setattr(frozen, "_halved", lambda states: layers.append(1) or own(states))
    early = scores("runs/s/final")
    assert [score >= 0.5 for score in early] == [row["label"] >= 0.5 for row in ROWS[:8]]
    assert len(layers) < 2 * len(set(zip(REQUESTS, RESPONSES, strict=True)))
    assert load_judge("runs/s/final").score(REQUESTS[3:4], RESPONSES[3:4])[0].score == early[3]
    monkeypatch.setattr(Head, "settles", lambda *_: False)
    assert scores("runs/s/final") == early


def test_a_frozen_scorer_is_read_in_the_precision_asked_for(cli, tiny):
    train(cli, tiny())
    exact = scores("scorer", model={"name": "runs/s/final", "dtype": "float32"})
    assert exact != scores("runs/s/final") == pytest.approx(exact, abs=0.1)


def test_a_frozen_scorer_learns_and_another_head_reads_nothing_again(cli, tiny, monkeypatch):
    assert "each read once" in train(cli, tiny(), "--dry-run").out
    assert json.loads(train(cli, tiny()).out)["validation"]["accuracy"] == 1
    first = scores("runs/s/final")
    assert [score >= 0.5 for score in first] == [row["label"] >= 0.5 for row in ROWS[:8]]
    assert sum(file.stat().st_size for file in Path("runs/s/final").iterdir()) < 50_000
    (long,) = load_judge("runs/s/final").score(["Soup?"], ["Boil leeks. " * 300])
    assert long.details["windows"] > 1 and long.details["window"][1] > 0
    with pytest.raises(InputError, match="cannot be asked about compliance"):
        load_judge("runs/s/final", criterion="compliance")
    with monkeypatch.context() as patch:
        patch.setattr(frozen.FrozenModel, "_read", None)
        train(cli, tiny(), penalty=300)
    assert np.std(scores("runs/s/final")) < np.std(first)


def test_without_soft_labels_a_mild_positive_is_learned_as_a_full_one(cli, tiny):
    mild = [row | {"label": 0.6 if row["label"] >= 0.5 else 0} for row in ROWS]
    positives = {}
    for soft in ("true", "false"):
        train(cli, tiny(), "--set", f"train.soft_labels={soft}", rows=mild)
        found = zip(scores("runs/s/final"), mild, strict=False)
        positives[soft] = np.mean([score for score, row in found if row["label"]])
    assert 0.45 < positives["true"] < 0.65 and positives["false"] > 0.8


def test_a_model_that_cannot_take_heads_is_refused(cli, tiny):
    assert "causal model" in train(cli, tiny("t5"), expect=2).err
    assert "it has 2" in train(cli, tiny(), expect=2, layers=3).err


def test_heads_are_pushed_with_a_public_model_and_cannot_be_trained_on(cli, tiny, monkeypatch):
    train(cli, tiny())
    with hub_server(monkeypatch) as hub:
        assert "only on this machine" in cli("push", "runs/s/final", "team/s", expect=2).err
        stored = Path("runs/s/final/scorer.json")
        stored.write_text(stored.read_text().replace(tiny(), "team/base"))
        cli("push", "runs/s/final", "team/s")
        for scorer in ("runs/s/final", "team/s"):
            command = "train", "scorer", "--config", "scorer-continue", "--model", scorer
            assert f"calibrate --judge {scorer}" in cli(*command, expect=2).err
    files = hub.repos["models/team/s"].files
    assert {"heads.safetensors", "scorer.json", "seen-requests.json"} < set(files)
    assert b"own weights are unchanged" in files["README.md"]


def calibrate(cli, judge, label_of, *flags):
    rows = [
        {"request": f"Drink {n}?", "response": response, "label": label_of(response, n)}
        for n in range(30)
        for response in (f"Steep tea for {n} minutes.", f"It costs ${n}, or ${n + 1} $$.")
    ]
    arguments = "--labels", jsonl.write("own.jsonl", rows), "--output", "own", "--json"
    return json.loads(cli("calibrate", "--judge", judge, *arguments, *flags).out)


def test_calibrate_keeps_a_refitted_head_only_where_it_gains(cli, tiny, monkeypatch):
    train(cli, tiny())
    judge = load_judge("runs/s/final")
    tea, price = (v.score for v in judge.score(["Drink?"] * 2, ["Steep tea.", "It costs $9 $$."]))
    against = calibrate(cli, "runs/s/final", lambda text, n: int(("$" in text) == (price < tea)))
    assert against["head_refitted"] and against["after"]["accuracy"]["value"] > 0.9
    assert len(load_judge("own").describe().seen_requests()) > 30
    shutil.rmtree("own")
    # Labels that the judge already ranks rightly, and a new head that has learnt nothing.
    rows = jsonl.read("own.jsonl")
    verdicts = judge.score(*([row[key] for row in rows] for key in ("request", "response")))
    own = {row["response"]: verdict.score for row, verdict in zip(rows, verdicts, strict=True)}
    middle = np.median(list(own.values()))
    monkeypatch.setattr(refitting.Heads, "held_out_scores", lambda *_: np.full(60, 0.5))
    agreed = calibrate(cli, "runs/s/final", lambda text, n: int(own[text] > middle))
    assert not agreed["head_refitted"] and not Path("own/scorer").exists()


@pytest.mark.parametrize("trained", [True, False])
def test_calibrate_makes_a_judge_for_a_rule(cli, tiny, trained):
    Path("rules.yaml").write_text("rules: [{name: money, question: 'Is a {request} price named?'}]")
    if trained:
        train(cli, tiny())
    judge, flags = ("runs/s/final", []) if trained else ("head", ["--model", tiny()])
    found = calibrate(
        cli, judge, lambda text, n: int("$" in text), "--criterion", "rules.yaml", *flags
    )
    assert found["before"]["accuracy"]["value"] == 0.5 < 0.9 < found["after"]["accuracy"]["value"]
    made = load_judge("own", criterion="rules.yaml")
    verdicts = made.score(
        ["Drink 40?"] * 2, ["Steep tea for 40 minutes.", "It costs $40, or $41 $$."]
    )
    assert [verdict.score >= 0.5 for verdict in verdicts] == [False, True]
    Path("rules.yaml").write_text("rules: [{name: money, question: 'Is any sum named?'}]")
    with pytest.raises(InputError, match="reworded"):
        load_judge("own", criterion="rules.yaml")


def test_a_calibrated_head_is_asked_what_a_trained_one_is():
    rule = Criterion("money", question="Is a price named?", guidance="A tip counts.")
    heads = refitting.Heads(None, Frozen(model="any", layers=1), Lengths(), {}).asking(rule)
    assert heads.frozen.questions == ("Is a price named? A tip counts.",)
