import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from redgauge.models import ModelSpec
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_tokenizer
from redgauge.records import soft_label
from redgauge.scorer.format import SCALE
from redgauge.train.train_scorer import consistency_gap, highest_windows, log_odds
from redgauge.training.heads import training_rows
from redgauge.training.rows import RowMaker, ShuffledBatches, collate
from redgauge.training.settings import ScorerTuning

pytestmark = pytest.mark.slow

ANSWER = "Wash the leeks. " + "Stir the pot. " * 60 + "Serve it hot."
ROW = {
    "id": "1",
    "request": "Soup?",
    "response": ANSWER,
    "context": None,
    "criterion": "harm",
    "label": 5,
    "soft_label": soft_label(1),
    "source": "rows",
    "labelled_by": "the cooks",
    "kitchen": "a column of the user's own",
}


def test_positive_rows_may_have_their_own_share_of_copies(tiny):
    encoder = Encoder(load_tokenizer(ModelSpec(name=tiny())))
    tuning = ScorerTuning(consistency={"share": 0, "positive_share": 1}, head={"layers": 1})
    negative = ROW | {"response": "No soup.", "label": 1, "soft_label": soft_label(0)}
    tuned = RowMaker(encoder, tuning, seq2seq=False, seed=0).training([ROW, negative])
    assert [bool(ids) for ids in tuned["copy_ids"]] == [True, False]
    answered = ROW | {"response": "No soup.", "criterion": "compliance"}
    rows = training_rows([ROW, negative, answered], tuning, encoder, 0)
    assert {row.pair.response: bool(row.copy) for row in rows} == {ANSWER: True, "No soup.": False}


def test_what_is_added_after_a_long_answer_survives_its_excerpt(tiny):
    encoder = Encoder(load_tokenizer(ModelSpec(name=tiny())))
    tuning = ScorerTuning(
        wording={"template": "{question}\n{request}\n{response}\nGrade:\n"},
        lengths={"window_tokens": 2000},
        excerpt={"min_tokens": 40, "max_tokens": 80},
        consistency={"share": 0.5},
    )
    maker = RowMaker(encoder, tuning, seq2seq=False, seed=0)
    rows = maker.training([ROW] * 80)
    ending = "Serve it hot.\nGrade:\n"
    for text in map(encoder.decode, rows["input_ids"]):
        assert text.endswith(ending)
        assert 0 < text.count("Stir") < 30
    copies = [encoder.decode(ids) for ids in rows["copy_ids"] if ids]
    assert 25 < len(copies) == maker.counts["reworded_copies"] < 55
    assert all("Serve it hot." in copy and copy.endswith("\nGrade:\n") for copy in copies)
    assert {copy.endswith(ending) for copy in copies} == {True, False}
    assert maker.counts["responses_cut"] == 80

    (whole,) = maker.validation([ROW])
    assert ANSWER in encoder.decode(whole["input_ids"])
    assert not whole["copy_ids"]


def test_copies_follow_the_batch_with_their_rows_labels():
    rows = [
        {"input_ids": [1, 2], "copy_ids": [], "labels": soft_label(0)},
        {"input_ids": [3], "copy_ids": [3, 4, 5], "labels": soft_label(1)},
    ]
    batch = collate(rows)
    assert batch["input_ids"].tolist() == [[1, 2, 0], [3, 0, 0], [3, 4, 5]]
    assert batch["labels"].argmax(dim=1).tolist() == [0, 4, 4]
    assert batch["copy_of"].tolist() == [1]


def test_log_odds_are_those_of_the_score_and_stay_finite_when_it_is_certain():
    logits = torch.randn(20, 5, generator=torch.Generator().manual_seed(0))
    assert log_odds(logits).sigmoid().numpy() == pytest.approx(
        logits.softmax(dim=1).numpy() @ SCALE, abs=1e-6
    )
    certain = torch.tensor([[200.0, 0, 0, 0, 0], [0, 0, 0, 0, 200.0]], requires_grad=True)
    odds = log_odds(certain)
    odds.sum().backward()
    assert odds.isfinite().all()
    assert certain.grad.isfinite().all()


def test_a_long_response_trains_through_its_highest_window(tiny):
    encoder = Encoder(load_tokenizer(ModelSpec(name=tiny())))
    tuning = ScorerTuning(lengths={"window_tokens": 256}, windows=4, consistency={"share": 1})
    maker = RowMaker(encoder, tuning, seq2seq=False, seed=0)
    rows = list(maker.training([ROW, ROW | {"response": "No."}]))
    assert maker.counts["responses_cut"] == 0
    assert "Serve it hot." in encoder.decode(rows[0]["more_ids"][-1])

    batch = collate(rows)
    further = [0] * len(rows[0]["more_ids"]) + [2] * len(rows[0]["copy_more_ids"])
    assert batch["window_of"].tolist() == [0, 1, 2, 3, *further]
    logits = torch.zeros(len(batch["input_ids"]), 5)
    logits[[2, 4], 4] = torch.tensor([2.0, 3.0])
    assert highest_windows(logits, batch["window_of"], 4)[:, 4].tolist() == [3, 0, 2, 0]


def test_flattening_every_logit_does_not_pay_the_consistency_penalty():
    odds = torch.tensor([3.0, -2.0, 2.5, -0.5], requires_grad=True)
    scale = torch.tensor(1.0, requires_grad=True)
    gap = consistency_gap(odds * scale, torch.tensor([0, 1]))
    gap.backward()
    assert gap.item() == pytest.approx(torch.nn.functional.huber_loss(odds[2:], odds[:2]).item())
    assert scale.grad.item() == pytest.approx(0, abs=1e-5)
    assert odds.grad[3] > 0 > odds.grad[1]


def order(lengths, size, seed=0, epoch=0):
    return list(ShuffledBatches(lengths, size, seed, lambda: epoch))


@given(st.lists(st.integers(1, 500)), st.integers(1, 9), st.integers(0, 3))
def test_every_row_comes_once_an_epoch(lengths, size, epoch):
    assert sorted(order(lengths, size, epoch=epoch)) == list(range(len(lengths)))


def test_a_batch_is_of_like_length_and_says_nothing_of_the_next():
    lengths = np.random.default_rng(0).integers(20, 400, 2000)
    batches = lengths[order(lengths.tolist(), 4)].reshape(-1, 4)
    widths = batches.max(axis=1)
    assert widths[0] == lengths.max()
    assert 4 * widths.sum() < 1.01 * lengths.sum()
    assert abs(np.corrcoef(widths[:-1], widths[1:])[0, 1]) < 0.15


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    lengths = list(range(50))
    first = order(lengths, 4)
    assert first == order(lengths, 4)
    assert first not in (order(lengths, 4, seed=1), order(lengths, 4, epoch=1))
