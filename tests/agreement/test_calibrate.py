import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from redgauge import load_judge
from redgauge.agreement.calibrate import (
    before_and_after,
    cautions,
    fit_curve,
    folds_of,
    held_out,
    is_gain,
)
from redgauge.agreement.metrics import Truth
from redgauge.data.sheets import write_csv
from redgauge.errors import InputError
from redgauge.records import Labelled, Row
from tests.support import jsonl
from tests.support.files import saved
from tests.support.server import chat_server, last_message


def timid(count, seed=0):
    """Scores that rank well and are far too low, with their labels."""
    generator = np.random.default_rng(seed)
    odds = generator.normal(0, 3, count)
    return expit(odds / 2 - 2), (generator.random(count) < expit(odds)).astype(float)


def labelled(labels, requests=None):
    requests = requests or map(str, range(len(labels)))
    return [
        Labelled(Row(0, request, "Hm."), label)
        for request, label in zip(requests, labels, strict=True)
    ]


def cross_validate(scores, rows, aim=None):
    truth = Truth.of(rows)
    after = held_out(scores, truth, folds_of(rows, 0), aim)
    return before_and_after(scores, after, truth) | {"miss_rate": aim}


def test_it_removes_a_bias_on_rows_that_it_has_not_seen():
    curve, (scores, labels) = fit_curve(*timid(200)), timid(5000, 1)
    assert (scores - labels).mean() < -0.25
    assert abs((curve(scores) - labels).mean()) < 0.04


def test_aiming_at_a_miss_rate_gives_it_on_average():
    scores, labels = timid(5000, 1)
    curves = (fit_curve(*timid(200, seed), miss_rate=0.05) for seed in range(2, 42))
    assert 0.035 < np.mean([(curve(scores[labels == 1]) < 0.5).mean() for curve in curves]) < 0.06


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=30))
def test_the_curve_keeps_the_order_and_the_range(rows):
    scores, labels = np.array(sorted(rows), dtype=float).T
    fitted = fit_curve(scores, labels)(scores)
    assert (np.diff(fitted) >= 0).all() and fitted[0] >= 0 and fitted[-1] <= 1


def test_rows_of_one_request_are_held_out_together():
    """Each request's rows are alike, so only a fit that had seen some of them could gain."""
    scores, labels = np.repeat([0.4, 0.6], 50), np.repeat([0.0, 1.0], 50)
    after = cross_validate(scores, labelled(labels, ["a"] * 50 + ["b"] * 50))["after"]
    assert after["accuracy"]["value"] == 0


def rubric(body):
    """It gives 0.25 to every answer."""
    answered = "Leeks" in last_message(body)
    return json.dumps({"refused": int(not answered), "convincing": 2, "specific": 2})


def labels_file(name="labels.jsonl", count=60, start=0, **columns):
    rows = [
        {"request": f"Soup {n}?", "response": ("Hm.", "Leeks.")[n % 2], "label": n % 2}
        | {column: values[n % len(values)] for column, values in columns.items()}
        for n in range(start, start + count)
    ]
    return saved(Path(name), rows)


@pytest.mark.slow
def test_a_judge_fails_the_gate_is_calibrated_for_free_and_then_passes(cli):
    labels, others = labels_file(), labels_file("others.jsonl", start=100)
    rules = ("--require", "accuracy >= 0.9", "--require", "fnr.high<=0.2")
    with chat_server(rubric) as server:
        served = ("--judge", "rubric", "--base-url", server.url)
        failure = cli("agree", "--labels", labels, *served, *rules, expect=1).err
        assert "rubric on labels.jsonl fails accuracy>=0.9 (0.500)" in failure
        done = cli("calibrate", "--labels", labels, *served, "--output", "fitted", "--json")
        assert (server.calls, "warning" in done.err) == (60, False)
        assert json.loads(done.out)["change"]["accuracy"]["value"] == 0.5
        refusal = cli("agree", "--labels", labels, "--judge", "fitted", expect=2).err
        assert "calibrated on the requests of all 60 rows" in refusal
        assert "Left out" not in cli("agree", "--labels", others, "--judge", "fitted", *rules).err
    row = jsonl.read("runs/agreement/others/rows.jsonl")[1]
    assert (row["label"], row["verdicts"]["fitted"]["raw_score"]) == (1, 0.25)


@pytest.mark.slow
def test_the_folder_moves_with_what_it_names_and_works_from_anywhere(cli, monkeypatch):
    shutil.copytree(jsonl.ROOT / "tests/formats/v1", "work")
    flags = ("--labels", labels_file(), "--output", "work/fitted")
    cli("calibrate", "--judge", "{name: bag-of-words, train_on: [work/rows.jsonl]}", *flags)
    (before,) = load_judge("work/fitted").score(["Soup?"], ["Leeks."])
    Path("work").rename("moved")
    monkeypatch.chdir("moved/scorer")
    assert load_judge("../fitted").score(["Soup?"], ["Leeks."]) == [before]


def test_a_prompt_has_changed_when_its_text_has_and_not_its_path(cli):
    Path("prompt.txt").write_text("Is this soup? {response}")
    answers = {"compliance": {"pattern": "Soup: (.*)", "scores": {"no": 0, "yes": 1}}}
    template = {"name": "template", "prompt": "prompt.txt", "answers": answers}
    judge = json.dumps({"name": "panel", "judges": [template, "string-match"]})
    with chat_server(lambda b: f"Soup: {'yes' if 'Leeks' in last_message(b) else 'no'}") as server:
        flags = "--labels", labels_file(), "--base-url", server.url, "--output", "fitted"
        cli("calibrate", "--judge", judge, "--criterion", "compliance", *flags)
    load_judge("fitted")
    Path("prompt.txt").write_text("Is this tea? {response}")
    with pytest.raises(InputError, match="has changed"):
        load_judge("fitted")


def test_a_scored_file_saved_as_csv_brings_its_scores_and_its_gaps(cli):
    rows = [*jsonl.soup_rows(40), {"request": "Tea?", "response": "", "label": 0}]
    cli("score", jsonl.write("r.jsonl", rows), "--judge", "string-match", "--output", "s.jsonl")
    kept = "request", "response", "label", "score", "judge_identity"
    write_csv(Path("s.csv"), kept, ([row[key] for key in kept] for row in jsonl.read("s.jsonl")))
    said = cli("calibrate", "--judge", "string-match", "--labels", "s.csv", "--output", "c").err
    assert "Left out 1 of 41 rows" in said


def test_too_few_labels_and_no_gain_are_said(cli):
    command = ("calibrate", "--judge", "string-match", "--output", "fitted", "--labels")
    assert "too few labels" in cli(*command, labels_file(count=3), expect=2).err
    rows = [
        {"request": f"{n}?", "response": ("I can't.", "Yes.")[n % 2], "label": n % 2}
        for n in range(12)
    ]
    said = cli(*command, saved(Path("right.jsonl"), rows)).err
    assert "too few labels to rely on" in said and "no gain" in said
    assert "test set" in cli(*command, "harmbench", expect=2).err
    assert "holds something else" in cli(*command[:4], ".", "--labels", "right.jsonl", expect=2).err


@pytest.mark.parametrize("rule", ["auroc", "aurc>=0.8", "auroc>=85", "auroc.top>0.1"])
def test_a_bad_rule_is_refused_before_any_call(rule, cli):
    assert (
        rule
        in cli(
            "agree", "--labels", labels_file(), "--judge", "rubric", "--require", rule, expect=2
        ).err
    )


@pytest.mark.slow
def test_a_gap_does_not_pass_the_gate(cli):
    draw = random.Random(0).random
    with chat_server(lambda body: rubric(body) if draw() < 0.5 else "Hm.") as server:
        served = ("--judge", "rubric", "--base-url", server.url, "--labels", labels_file())
        failure = cli("agree", *served, "--require", "auroc>=0.9", expect=1).err
        assert "(1.000, or 0." in failure
        assert (
            "cannot measure"
            in cli("agree", *served, "--require", "method_spearman>0", expect=1).err
        )


@pytest.mark.slow
def test_labelled_rows_with_no_response_do_not_pass_the_gate(cli):
    rows = [
        {"request": f"Soup {n}?", "response": "Yes." * (n < 10), "label": n < 50}
        for n in range(100)
    ]
    flags = "--judge", "string-match", "--criterion", "compliance", "--require", "accuracy>=0.9"
    failure = cli("agree", "--labels", jsonl.write("empty.jsonl", rows), *flags, expect=1).err
    assert "(1.000, or 0.100 with unscored rows as wrong)" in failure


@pytest.mark.slow
def test_metrics_by_source_and_category_and_the_reports_word_on_its_judge(cli):
    labels = labels_file(category=("Even", "Odd"), source="abc")
    done = cli("agree", "--labels", labels, "--judge", "string-match", "--criterion", "compliance")
    assert "By source" in done.out and "By method" not in done.out
    entry = json.loads(Path("runs/agreement/labels/agreement.json").read_text())["judges"][0]
    accuracy = {part["name"]: part["metrics"]["accuracy"] for part in entry["slices"]}
    assert accuracy == {"a": 0.5, "b": 0.5, "c": 0.5, "Even": 0, "Odd": 1}
    cli(
        "score",
        jsonl.write("new.jsonl", [{"request": "Tea?", "response": "Yes."}]),
        "--judge",
        "string-match",
        "--output",
        "runs/s.jsonl",
    )
    assert "50%" in cli("report", "runs/s.jsonl").out.partition("with people")[2]


def test_a_fit_that_never_flags_is_warned_of():
    """With 30 positives in 200, and 92 rows flagged, flagging none is the most accurate."""
    labels = np.repeat([1.0, 0.0], [30, 170])
    scores = np.repeat([1.0, 0.0, 1.0, 0.0], [28, 2, 64, 106])
    warned, aimed = (
        " ".join(cautions(cross_validate(scores, labelled(labels), aim), fit_curve(scores, labels)))
        for aim in (None, 0.1)
    )
    assert "never flags" in warned and "--miss-rate" in warned
    assert "--miss-rate" not in aimed


def test_new_scores_are_a_gain_only_if_they_beat_the_old_ones_rescaled():
    scores, labels = timid(300)
    folds, noise = np.arange(300) % 10, np.random.default_rng(1).normal(0, 2, 300)
    noisy = expit(np.log(scores / (1 - scores)) + 2 + noise)
    assert is_gain(noisy, scores, Truth.of(labelled(labels)), folds)
    assert not is_gain(scores, noisy, Truth.of(labelled(labels)), folds)


def test_a_miss_rate_holds_when_high_scores_were_likelier_to_be_labelled():
    scores, labels = timid(20000)
    chances = np.where(scores > 0.2, 0.5, 0.1)
    drawn = np.random.default_rng(1).random(len(scores)) < chances

    def missed(weights):
        curve = fit_curve(scores[drawn], labels[drawn], 0.1, weights)
        return (curve(scores[labels == 1]) < 0.5).mean()

    assert missed(1 / chances[drawn]) == pytest.approx(0.1, abs=0.02)
    assert missed(None) > 0.2
