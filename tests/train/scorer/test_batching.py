import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from redgauge.training.scorer.batching import ShuffledBatches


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
